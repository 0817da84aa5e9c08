"""Small ONNX models and tensor files for the tests."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


def value(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def write_model(path, nodes, inputs, outputs, weights=None, opset=17):
    initializers = [numpy_helper.from_array(x, name) for name, x in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    domains = {node.domain for node in nodes} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(name, 1) for name in domains)]
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        helper.make_model(graph, opset_imports=opsets, ir_version=8, producer_name="tests"), path
    )
    return path


def field(number, payload):
    """A length-delimited protobuf field: the `onnx` package refuses what is too deep or large."""
    header, size = bytearray([number << 3 | 2]), len(payload)
    while size > 127:
        header.append(size & 127 | 128)
        size >>= 7
    return bytes([*header, size]) + payload


def write_npy(path, array):
    np.save(path, array)
    return path


def write_pb(path, array, name=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(numpy_helper.from_array(array, name).SerializeToString())
    return path


def identity(folder, shape, dtype=np.float32, name="x"):
    node = helper.make_node("Identity", [name], ["y"])
    inputs, outputs = [value(name, shape, dtype)], [value("y", shape, dtype)]
    return write_model(folder / "model.onnx", [node], inputs, outputs)


def difference_and_sum(folder):
    """From `a` and `b`, of any one length, to a - b and a + b."""
    nodes = [
        helper.make_node("Add", ["a", "b"], ["sum"]),
        helper.make_node("Sub", ["a", "b"], ["difference"]),
    ]
    inputs = [value("a", ["n"]), value("b", ["n"])]
    outputs = [value("difference", ["n"]), value("sum", ["n"])]
    return write_model(folder / "model.onnx", nodes, inputs, outputs)


def unknown_operators(folder):
    nodes = [
        helper.make_node("Frobnicate", ["x"], ["t"], domain="com.example"),
        helper.make_node("Defenestrate", ["t"], ["y"], domain="com.example"),
    ]
    return write_model(folder / "model.onnx", nodes, [value("x", [2])], [value("y", [2])])


def endless_run(folder):
    """The model and inputs, as words of a command, of a Loop whose condition stays true."""
    body = helper.make_graph(
        [helper.make_node("Neg", ["before"], ["after"])],
        "body",
        [value("trip", [], np.int64), value("goes_on", [], bool), value("before", [1])],
        [value("goes_on", [], bool), value("after", [1])],
    )
    nodes = [helper.make_node("Loop", ["", "flag", "x"], ["y"], body=body)]
    inputs = [value("x", [1]), value("flag", [], bool)]
    model = write_model(folder / "model.onnx", nodes, inputs, [value("y", [1])])
    x = write_npy(folder / "x.npy", np.float32([1]))
    return model, "-i", x, "-i", write_npy(folder / "flag.npy", np.array(True))


@dataclass
class Example:
    model: Path
    input: Path
    expected: np.ndarray


def convolution(folder):
    """A padded 3x3 convolution, bias and ReLU over `image` [batch, 3, 16, 16], fed a batch of 2."""
    random = np.random.default_rng(0)
    image, kernel, bias = (
        random.standard_normal(shape, np.float32) for shape in ((2, 3, 16, 16), (8, 3, 3, 3), 8)
    )
    nodes = [
        helper.make_node("Conv", ["image", "kernel", "bias"], ["t"], "stem", pads=[1] * 4),
        helper.make_node("Relu", ["t"], ["features"], "activation"),
    ]
    model = write_model(
        folder / "conv.onnx",
        nodes,
        [value("image", ["batch", 3, 16, 16])],
        [value("features", ["batch", 8, 16, 16])],
        {"kernel": kernel, "bias": bias},
    )
    padded = np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    expected = np.maximum(np.einsum("nchwij,kcij->nkhw", windows, kernel) + bias[:, None, None], 0)
    return Example(model, write_npy(folder / "image.npy", image), expected)
