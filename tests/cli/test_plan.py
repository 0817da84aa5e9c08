import pytest

from models import difference_and_sum, identity


def test_peak_is_the_one_that_the_run_reports(keel, conv):
    plan = keel.json("plan", conv.model, "--shape", "image=2x3x16x16")
    run = keel.json("run", conv.model, "-i", conv.input, "-o", "out")
    assert plan["peak_bytes"] == run["peak_bytes"] >= conv.expected.nbytes
    assert plan["tiles"] == 1
    assert plan["outputs"] == [{"name": "features", "dtype": "float32", "shape": [2, 8, 16, 16]}]


def test_a_shape_can_come_from_a_flag_or_a_file(keel, conv):
    named = keel.json("plan", conv.model, "--shape", "image=2x3x16x16")
    assert keel.json("plan", conv.model, "--shape", "2x3x16x16") == named
    assert keel.json("plan", conv.model, "-i", conv.input) == named


def test_a_fixed_shape_needs_no_flag(keel, tmp_path):
    assert keel.json("plan", identity(tmp_path, [4, 5]))["outputs"][0]["shape"] == [4, 5]


def test_table_gives_the_peak_and_the_budget(keel, conv):
    words = "plan", conv.model, "-i", conv.input, "--memory", "1.5GiB"
    printed = keel.text(*words)
    assert f"({keel.json(*words)['peak_bytes']} bytes)" in printed
    assert "1.5 GiB (1610612736 bytes)" in printed


@pytest.mark.parametrize("command", ["plan", "bench"])
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--shape a=4", "needs --shape b="),
        ("--shape 4", "--shape needs a name"),
        ("--shape c=4", 'no input is named "c"'),
        ("--shape a=4 --shape a=5", "two shapes"),
    ],
)
def test_says_what_is_wrong_with_the_shapes(keel, tmp_path, command, flags, said):
    model = difference_and_sum(tmp_path)
    assert said in keel.error("invalid_input", command, model, *flags.split())
