import numpy as np
import pytest

from models import difference_and_sum, identity, write_npy, write_pb

A, B = np.float32([5, 7]), np.float32([1, 2])


def test_writes_the_right_values_into_a_new_folder(keel, conv, tmp_path):
    printed = keel.text("run", conv.model, "-i", conv.input, "-o", "new/folder")
    actual = np.load(tmp_path / "new/folder/output_0.npy")
    np.testing.assert_allclose(actual, conv.expected, atol=1e-4, strict=True)
    assert keel.device in printed
    assert "[2, 8, 16, 16]" in printed


@pytest.mark.parametrize("flags", [["--device", "reference"], ["--threads", 1], ["--threads", 3]])
def test_options_leave_the_values_alone(keel, conv, flags):
    (actual,) = keel.outputs(conv.model, "-i", conv.input, *flags)
    np.testing.assert_allclose(actual, conv.expected, atol=1e-4)


@pytest.mark.parametrize(
    "words",
    [
        "-i first.npy -i second.npy",
        "-i first.npy second.npy",
        "-i b=second.npy -i a=first.npy",
        "-i second.npy -i a=first.npy",
        "-i named_b.pb -i named_a.pb",
        "-i first.npy -i nameless.pb",
        "-i a=first.npy -i b=misnamed.pb",
        "-i first.npy -i rate=0.1.npy",
    ],
)
def test_binds_inputs_and_keeps_the_order_of_outputs(keel, tmp_path, words):
    for name, array in {"first": A, "second": B, "rate=0.1": B}.items():
        write_npy(tmp_path / f"{name}.npy", array)
    write_pb(tmp_path / "named_a.pb", A, "a")
    for file, name in {"named_b": "b", "nameless": "", "misnamed": "a"}.items():
        write_pb(tmp_path / f"{file}.pb", B, name)
    difference, total = keel.outputs(difference_and_sum(tmp_path), *words.split())
    assert (difference.tolist(), total.tolist()) == ([4, 5], [6, 9])


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("-i a=x.npy", '"b"'),
        ("-i a=x.npy -i a=x.npy", '"a" is given twice'),
        ("-i a=x.npy -i b=x.npy -i stray=x.npy", "stray"),
        ("-i x.npy -i x.npy -i x.npy", "no input is left for x.npy"),
    ],
)
def test_refuses_inputs_that_do_not_pair_up(keel, tmp_path, words, named):
    write_npy(tmp_path / "x.npy", A)
    model = difference_and_sum(tmp_path)
    assert named in keel.error("invalid_input", "run", model, *words.split(), "-o", "out")


BLOCK = np.arange(24).reshape(2, 3, 4)
FORMS = {
    "fortran": (np.asfortranarray(BLOCK, np.float32), None),
    "big-endian": (BLOCK.astype(">f4"), None),
    "big-endian-fortran": (np.asfortranarray(BLOCK, ">i8"), None),
    "version-2": (BLOCK.astype(np.float32), (2, 0)),
    "version-3": (BLOCK.astype(np.float32), (3, 0)),
    "scalar": (np.array(2.5, np.float32), None),
    "vector": (np.float32([1, 2, 3]), None),
    "empty": (np.zeros((0, 3), np.float32), None),
    **{name: (BLOCK.astype(name), None) for name in ("float16", "uint8", "int32", "bool")},
}


@pytest.mark.parametrize("form", FORMS)
def test_reads_npy_forms(keel, tmp_path, form):
    array, version = FORMS[form]
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    native = array.astype(array.dtype.newbyteorder("="))
    model = identity(tmp_path, [f"axis{i}" for i in range(array.ndim)], native.dtype)
    (actual,) = keel.outputs(model, "-i", "x.npy")
    np.testing.assert_array_equal(actual, native, strict=True)
