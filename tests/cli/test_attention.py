"""Forms near to those that the passes rewrite as attention or as a norm, beside ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.helper import make_node

from models import value, write_model, write_npy

LOWEST = np.finfo(np.float32).min


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.fixture
def check(keel, tmp_path):
    def run(nodes, inputs, weights, tolerance=1e-4):
        declared = [value(name, x.shape, x.dtype) for name, x in inputs.items()]
        dtype = next(iter(inputs.values())).dtype
        model = write_model(
            tmp_path / "m.onnx", nodes, declared, [value("y", None, dtype)], weights
        )
        (expected,) = onnxruntime.InferenceSession(model).run(None, inputs)
        files = [f"--input={write_npy(tmp_path / f'{name}.npy', x)}" for name, x in inputs.items()]
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(keel.outputs(model, *files)[0], expected, atol=tolerance)

    return run


def attention(*middle, weights="p"):
    """`middle` makes `masked` of `scores`."""
    return [
        make_node("MatMul", ["q", "k"], ["scores"]),
        *middle,
        make_node("Softmax", ["masked"], ["p"]),
        *([make_node("Cast", ["p"], [weights], to=TensorProto.FLOAT16)] * (weights != "p")),
        make_node("MatMul", [weights, "v"], ["y"]),
    ]


def heads(keys, dtype=np.float32):
    shapes = {"q": (1, 2, 6, 8), "k": (1, 2, 8, keys), "v": (1, 2, keys, 4)}
    return {name: normal(*shape).astype(dtype) for name, shape in shapes.items()}


def test_a_row_that_two_masks_hide_is_uniform(check):
    nodes = attention(
        make_node("Where", ["future", "fill", "scores"], ["causal"]),
        make_node("Where", ["padding", "fill", "causal"], ["masked"]),
    )
    masks = {"future": np.triu(np.ones((6, 6), bool), 1), "padding": np.arange(6) < 2}
    check(nodes, heads(6) | masks, {"fill": np.float32(LOWEST)})


@pytest.mark.parametrize("addend", [LOWEST, 1e5])
def test_a_half_model_keeps_a_float32_bias_wide(check, addend):
    nodes = attention(
        make_node("Cast", ["scores"], ["wide"], to=TensorProto.FLOAT),
        make_node("Add", ["wide", "bias"], ["masked"]),
        weights="narrow",
    )
    bias = np.zeros((6, 6), np.float32)
    bias[2] = addend
    check(nodes, heads(6, np.float16) | {"bias": bias}, {}, tolerance=2e-2)


def test_minus_infinity_in_a_decomposed_bias_hides_its_keys(check):
    nodes = attention(
        make_node("MatMul", ["ones", "by_row"], ["rows"]),
        make_node("MatMul", ["q", "by_column"], ["columns"]),
        make_node("Unsqueeze", ["rows", "four"], ["down"]),
        make_node("Unsqueeze", ["columns", "three"], ["across"]),
        make_node("Add", ["down", "across"], ["grid"]),
        make_node("Reshape", ["grid", "shape"], ["bias"]),
        make_node("Add", ["scores", "bias"], ["masked"]),
    )
    by_row = normal(1, 8)
    by_row[0, 3] = -np.inf
    sizes = {"three": np.int64([3]), "four": np.int64([4]), "shape": np.int64([1, 2, 6, 72])}
    inputs = heads(72) | {"ones": np.ones((1, 2, 6, 1), np.float32), "by_row": by_row}
    check(nodes, inputs, sizes | {"by_column": normal(8, 9)})


def test_padding_after_a_norm_is_not_divided_by(check):
    nodes = [
        make_node("LayerNormalization", ["x", "gain"], ["unit"]),
        make_node("Cast", ["unit"], ["whole"], to=TensorProto.INT32),
        make_node("Div", ["hundred", "whole"], ["quotient"]),
        make_node("Pad", ["quotient", "pads"], ["padded"]),
        make_node("Cast", ["padded"], ["y"], to=TensorProto.FLOAT),
    ]
    weights = {
        "gain": np.float32([10.5, 10.5]),
        "hundred": np.int32(100),
        "pads": np.int64([0, 0, 1, 0]),
    }
    check(nodes, {"x": np.float32([[1, 2], [5, 3], [0, 7], [2, 1]])}, weights)
