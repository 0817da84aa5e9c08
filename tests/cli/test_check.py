import numpy as np
import pytest
from numpy import float16, float32, inf, int32, int64, nan, uint64

from models import difference_and_sum, identity, unknown_operators, write_pb


def write_case(folder, actual, expected, data_set=0):
    """A folder whose model gives `actual`."""
    identity(folder, ["n"], actual.dtype)
    write_pb(folder / f"test_data_set_{data_set}/input_0.pb", actual, "x")
    write_pb(folder / f"test_data_set_{data_set}/output_0.pb", expected, "y")
    return folder


@pytest.mark.parametrize(
    ("actual", "expected", "flags", "complaint"),
    [
        (float32([0.00009, 100.09]), float32([0, 100]), "", None),
        (float32([0, 100.11]), float32([0, 100]), "", "1 of 2 values differ; the first, at [1]"),
        (float32([0.00011]), float32([0]), "", "differ"),
        (float16([1.015]), float16([1]), "", None),
        (float16([1.03]), float16([1]), "", "differ"),
        (float32([nan, inf, -inf]), float32([nan, inf, -inf]), "", None),
        (float32([nan, 1, -inf, 1e38]), float32([1, nan, inf, inf]), "", "4 of 4"),
        (int64([2**62 + 1]), int64([2**62]), "--atol 9", f"is {2**62 + 1}, expected {2**62}"),
        (uint64([2**64 - 1]), uint64([2**64 - 2]), "", f"is {2**64 - 1}"),
        (int32([1]), int64([1]), "", "the type is int32, expected int64"),
        (float32([1]), float32([[1]]), "", "the shape is [1], expected [1, 1]"),
        (float32([]), float32([]), "", None),
        (float32([1.4]), float32([1]), "--atol 0.5", None),
        (float32([14]), float32([10]), "--rtol 0.5", None),
        (float32([0.9, 1000]), float32([0, 1000]), "--of-largest 1e-3", None),
        (float32([1001.5, inf]), float32([1000, inf]), "--of-largest 1e-3", "1 of 2"),
    ],
)
def test_comparison(keel, tmp_path, actual, expected, flags, complaint):
    result = keel.check(write_case(tmp_path / "case", actual, expected), *flags.split())["case"]
    assert result["status"] == ("failed" if complaint else "passed"), result["detail"]
    assert (complaint or "") in result["detail"]


def test_counts_a_folder_of_folders(keel, tmp_path):
    write_case(tmp_path / "all/good", float32([1]), float32([1]))
    write_case(tmp_path / "all/wrong", float32([1]), float32([2]))
    unknown_operators(tmp_path / "all/exotic")
    done = keel("check", "all")
    assert done.returncode == 1
    lines = done.stdout.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["unsupported", "passed", "failed"]
    assert lines[-1] == "1 passed, 1 failed, 1 unsupported"
    assert keel.text("check", "all/good").endswith("\n1 passed, 0 failed\n")


def test_runs_every_data_set(keel, tmp_path):
    write_case(tmp_path / "case", float32([1]), float32([1]))
    write_case(tmp_path / "case", float32([1, 2]), float32([1, 3]), data_set=10)
    assert keel.check("case")["case"]["detail"].startswith("test_data_set_10")


def test_binds_inputs_by_the_names_inside(keel, tmp_path):
    difference_and_sum(tmp_path / "case")
    files = {"input_0": (1, "b"), "input_1": (5, "a"), "output_0": (4, ""), "output_1": (6, "")}
    for file, (number, name) in files.items():
        write_pb(tmp_path / f"case/test_data_set_0/{file}.pb", float32([number]), name)
    assert keel.check("case")["case"]["status"] == "passed"


def test_nothing_to_compare_is_no_pass(keel, tmp_path):
    identity(tmp_path / "no_data", [1])
    case = write_case(tmp_path / "no_outputs", float32([1]), float32([1]))
    (case / "test_data_set_0/output_0.pb").unlink()
    assert [result["status"] for result in keel.check(".").values()] == ["failed", "failed"]
    (tmp_path / "empty").mkdir()
    assert "empty" in keel.error("io", "check", "empty")
    assert "absent" in keel.error("io", "check", "absent")


@pytest.mark.parametrize(
    ("expectation", "rank", "status"),
    [
        (b"invalid_input\ncamera\n", 2, "passed"),
        (b"\xef\xbb\xbfinvalid_input\r\ncamera\r\n\r\n", 2, "passed"),
        (b"invalid_input\ncamera\nsomething else", 2, "failed"),
        (b"invalid_model\n", 2, "failed"),
        (b"invalid_input\n", 1, "failed"),
        (b"", 2, "failed"),
    ],
)
def test_expected_error(keel, tmp_path, expectation, rank, status):
    identity(tmp_path / "case", [2], name="camera")
    write_pb(tmp_path / "case/test_data_set_0/input_0.pb", np.zeros([2] * rank, float32))
    (tmp_path / "case/expect_error.txt").write_bytes(expectation)
    assert keel.check("case")["case"]["status"] == status
