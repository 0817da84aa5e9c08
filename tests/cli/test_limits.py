"""What stops a model that asks for too much: the stated limits, and `--time-limit`."""

import os
from itertools import pairwise

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

from models import endless_run, field, value, write_model, write_pb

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
    nodes = [make_node("MatMul", [a, "0"], [b]) for a, b in pairwise(names)]
    model = write_model(tmp_path / "m.onnx", nodes, [value("0", [2, 2])], [value(names[-1], None)])
    assert "more than 20000 kernels" in keel.error("unsupported", "plan", model)


def test_a_huge_stride_expands_no_weights(keel, tmp_path):
    nodes = [make_node("ConvTranspose", ["x", "w"], ["y"], strides=[2**28])]
    inputs, weights = [value("x", [1, 1, 1])], {"w": np.ones((1, 1, 1), "f4")}
    model = write_model(tmp_path / "m.onnx", nodes, inputs, [value("y", None)], weights)
    assert keel.json("plan", model)["weight_bytes"] < 1024


def test_copies_in_other_types_count_as_expansion(keel, tmp_path):
    nodes = [make_node("Cast", ["w"], [str(i)], to=TensorProto.INT8) for i in range(400)]
    weights = {"w": np.ones(2**18, "u1")}
    model = write_model(tmp_path / "m.onnx", nodes, [], [value("0", None, "i1")], weights)
    assert "constants expand to more than" in keel.error("unsupported", "plan", model)


def test_scaled_copies_of_weights_count_as_expansion(keel, tmp_path):
    nodes = []
    for i in range(400):
        nodes.append(make_node("MatMul", [str(i), "w"], [f"product{i}"]))
        nodes.append(make_node("Mul", [f"product{i}", "scale"], [str(i + 1)]))
    trained = np.random.default_rng(0).random((512, 512), "f4")
    weights = {"w": trained, "scale": np.arange(512, dtype="f4")}
    inputs, outputs = [value("0", [1, 512])], [value("400", None)]
    model = write_model(tmp_path / "m.onnx", nodes, inputs, outputs, weights)
    message = keel.error("unsupported", "plan", model, "--device", "cpu")
    assert "constants expand to more than" in message


@pytest.mark.parametrize("operator", ["Expand", "Reshape", "Unsqueeze"])
def test_too_many_axes(keel, tmp_path, operator):
    nodes = [make_node(operator, ["x", "list"], ["y"])]
    weights = {"list": np.arange(60_000) if operator == "Unsqueeze" else np.ones(60_000, "i8")}
    model = write_model(tmp_path / "m.onnx", nodes, [value("x", [1])], [value("y", None)], weights)
    assert "more than 16 axes" in keel.error("unsupported", "plan", model)


def test_interpolating_along_too_many_axes(keel, tmp_path):
    nodes = [make_node("Resize", ["x", "", "scales"], ["y"], mode="cubic")]
    inputs, weights = [value("x", [2] * 12)], {"scales": np.full(12, 1.5, "f4")}
    model = write_model(tmp_path / "m.onnx", nodes, inputs, [value("y", None)], weights)
    assert "more than 1024 samples" in keel.error("unsupported", "plan", model)


@pytest.mark.parametrize("isolate", [[], ["--isolate"]])
@pytest.mark.parametrize("command", [["run", "-o", "out"], ["bench"]])
def test_a_time_limit_ends_an_endless_loop(keel, tmp_path, command, isolate):
    words = *command, *endless_run(tmp_path), *isolate, "--time-limit", 0.2
    assert "the time limit of 0.2 s has passed" in keel.error("cancelled", *words)


def test_a_time_limit_covers_the_making_of_inputs(keel, conv):
    words = "bench", conv.model, "--shape", "8x3x4096x4096", "--time-limit", 0.2
    assert "time limit" in keel.error("cancelled", *words)


def test_a_time_limit_fails_one_folder_of_a_check(keel, tmp_path):
    endless_run(tmp_path / "case")
    for i, array in enumerate([np.float32([1]), np.array(True)]):
        write_pb(tmp_path / f"case/test_data_set_0/input_{i}.pb", array)
    assert "error[cancelled]" in keel.check("case", "--time-limit", 0.2)["case"]["detail"]
