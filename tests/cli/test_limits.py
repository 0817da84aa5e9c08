"""What stops a model that asks for too much: the stated limits, and `--time-limit`."""

import os

import numpy as np
import pytest
from onnx import helper
from onnx.helper import make_node

from models import field, identity, value, write_model, write_npy, write_pb

NET = "[net]\nwidth=4\nheight=4\nchannels=1\n"


@pytest.mark.parametrize(
    ("name", "size", "limit"), [("m.onnx", 2**31, "2.00 GiB"), ("m.cfg", 2**24, "16.00 MiB")]
)
def test_a_file_that_is_too_large(keel, tmp_path, name, size, limit):
    (tmp_path / name).touch()
    os.truncate(tmp_path / name, size + 1)
    assert f"{size + 1} bytes; the limit is {limit}" in keel.error("unsupported", "inspect", name)


def test_weights_that_are_too_large(keel, tmp_path):
    (tmp_path / "m.cfg").write_text(NET + "[conv]\n")
    (tmp_path / "m.weights").touch()
    os.truncate(tmp_path / "m.weights", 2**36)
    assert "the limit is 64.00 GiB" in keel.error("unsupported", "plan", "m.cfg")


def test_too_many_nodes(keel, tmp_path):
    (tmp_path / "m.onnx").write_bytes(field(7, field(1, b"") * 1_000_001))
    assert "more than 1000000 nodes" in keel.error("unsupported", "inspect", "m.onnx")
    (tmp_path / "m.cfg").write_text(NET + "[avg]\n" * 1_000_001)
    assert "more than 1000000 layers" in keel.error("unsupported", "inspect", "m.cfg")


def test_too_many_entries(keel, tmp_path):
    (tmp_path / "m.onnx").write_bytes(field(7, field(1, field(1, b"") * 8_000_000)))
    assert "more than 8000000 names" in keel.error("unsupported", "inspect", "m.onnx")


def test_too_many_kernels(keel, tmp_path):
    names = [str(i) for i in range(20_002)]
    nodes = [make_node("MatMul", [a, "0"], [b]) for a, b in zip(names, names[1:], strict=False)]
    model = write_model(tmp_path / "m.onnx", nodes, [value("0", [2, 2])], [value(names[-1], None)])
    assert "more than 20000 kernels" in keel.error("unsupported", "plan", model)


def test_constants_that_expand_too_far(keel, tmp_path):
    nodes = [make_node("Concat", [str(i), str(i)], [str(i + 1)], axis=0) for i in range(40)]
    weights = {"0": np.ones(1024, "f4")}
    model = write_model(tmp_path / "m.onnx", nodes, [], [value("40", None)], weights)
    assert "constants expand to more than" in keel.error("unsupported", "plan", model)


def loop_on_a_flag(path):
    """Negates `x` for as long as `flag` is true, which nothing changes."""
    body = helper.make_graph(
        [make_node("Neg", ["before"], ["after"])],
        "body",
        [value("trip", [], np.int64), value("goes_on", [], bool), value("before", [1])],
        [value("goes_on", [], bool), value("after", [1])],
    )
    nodes = [make_node("Loop", ["", "flag", "x"], ["y"], body=body)]
    return write_model(path, nodes, [value("x", [1]), value("flag", [], bool)], [value("y", [1])])


@pytest.mark.parametrize("isolate", [[], ["--isolate"]])
@pytest.mark.parametrize("command", [["run", "-o", "out"], ["bench"]])
def test_a_time_limit_ends_an_endless_loop(keel, tmp_path, command, isolate):
    model = loop_on_a_flag(tmp_path / "m.onnx")
    x = write_npy(tmp_path / "x.npy", np.float32([1]))
    flag = write_npy(tmp_path / "flag.npy", np.array(True))
    words = *command, model, "-i", x, "-i", flag, *isolate, "--time-limit", 0.2
    assert "the time limit of 0.2 s has passed" in keel.error("cancelled", *words)


def test_check_gives_each_folder_its_own_time(keel, tmp_path):
    x = np.float32([1])
    loop_on_a_flag(tmp_path / "cases/endless/model.onnx")
    write_pb(tmp_path / "cases/endless/test_data_set_0/input_1.pb", np.array(True))
    identity(tmp_path / "cases/later", [1])
    write_pb(tmp_path / "cases/later/test_data_set_0/output_0.pb", x)
    for name in ("endless", "later"):
        write_pb(tmp_path / f"cases/{name}/test_data_set_0/input_0.pb", x)
    cases = keel.check("cases", "--device", "reference", "--time-limit", 2)
    assert "error[cancelled]" in cases["endless"]["detail"]
    assert cases["later"]["status"] == "passed"
