"""Rewrites and fast kernels must not change what plain float32 computes exactly."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node as node

from models import value, write_model, write_npy

pytestmark = pytest.mark.usefixtures("each_isa")
RANDOM = np.random.default_rng(0)
PADDED = {"pads": [1] * 4}


@pytest.fixture
def result(keel, tmp_path):
    def run(nodes, x, dtype=np.float32, **weights):
        weights = {name: np.asarray(array) for name, array in weights.items()}
        inputs, outputs = [value("x", x.shape, x.dtype)], [value("y", None, dtype)]
        model = write_model(tmp_path / "model.onnx", nodes, inputs, outputs, weights)
        return keel.outputs(model, "-i", write_npy(tmp_path / "x.npy", x))[0]

    return run


def mask(channels=64, side=48):
    """Large enough for Winograd's method, and all zero on the left."""
    bits = np.float32(RANDOM.random((1, channels, side, side)) > 0.5)
    bits[..., : side // 2] = 0
    return bits


def convolved(x, weights):
    padded = np.pad(np.float64(x), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    return np.float32(np.einsum("nchwij,kcij->nkhw", windows, weights, optimize=True))


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


STEPS = {
    "Floor": ([node("Floor", ["sum"], ["y"])], np.floor),
    "Ceil": ([node("Ceil", ["sum"], ["y"])], np.ceil),
    "Sign": ([node("Sign", ["sum"], ["y"])], np.sign),
    "Cast": ([node("Cast", ["sum"], ["y"], to=TensorProto.INT32)], np.int32),
    "Greater": ([node("Greater", ["sum", "zero"], ["y"])], lambda sums: sums > 0),
    "after others": (
        [
            node("Relu", ["sum"], ["a"]),
            node("Transpose", ["a"], ["b"], perm=[0, 1, 3, 2]),
            node("Equal", ["b", "zero"], ["y"]),
        ],
        lambda sums: sums.swapaxes(2, 3) <= 0,
    ),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_step_reads_exact_sums(result, step):
    nodes, function = STEPS[step]
    x, weights = mask(), np.float32(RANDOM.integers(-3, 4, (64, 64, 3, 3)))
    expected = function(convolved(x, weights))
    nodes = [node("Conv", ["x", "w"], ["sum"], **PADDED), *nodes]
    assert_same(result(nodes, x, expected.dtype, w=weights, zero=np.float32(0)), expected)


@pytest.mark.parametrize("is_inverted", [False, True])
def test_sums_of_zeros_stay_zero_with_any_weights(result, is_inverted):
    bits, weights = mask(), RANDOM.uniform(0.1, 1, (64, 64, 3, 3)).astype("f")
    nodes = [
        node("Sub", ["one", "x"], ["bits"]) if is_inverted else node("Relu", ["x"], ["bits"]),
        node("Conv", ["bits", "w"], ["a"], **PADDED),
        node("Conv", ["a", "w"], ["b"], **PADDED),
        node("Greater", ["b", "zero"], ["y"]),
    ]
    expected = convolved(convolved(bits, weights), weights) > 0
    constants = {"w": weights, "zero": np.float32(0), "one": np.float32(1)}
    assert_same(result(nodes, 1 - bits if is_inverted else bits, bool, **constants), expected)


def test_a_division_is_not_folded_into_weights_that_count(result):
    x, weights = mask(16, 24), np.ones((16, 16, 3, 3), "f")
    nodes = [
        node("Conv", ["x", "w"], ["sum"], **PADDED),
        node("Div", ["sum", "three"], ["third"]),
        node("Floor", ["third"], ["y"]),
    ]
    expected = np.floor(convolved(x, weights) / np.float32(3))
    assert_same(result(nodes, x, w=weights, three=np.float32(3)), expected)


@pytest.mark.parametrize("size", [3, 7, 192])
def test_the_mean_of_equal_numbers_is_that_number(result, size):
    x = np.arange(1, 65, dtype="f").reshape(1, 64, 1, 1) + np.zeros((size, size), "f")
    pool = node("AveragePool", ["x"], ["mean"], kernel_shape=[size] * 2)
    for mean in (pool, node("GlobalAveragePool", ["x"], ["mean"])):
        assert_same(result([mean, node("Floor", ["mean"], ["y"])], x), x[..., :1, :1])


@pytest.mark.parametrize("large", [12582912, -(2**23), 49152])
@pytest.mark.parametrize("first", ["MatMul", "Gemm", "Conv", "Identity"])
def test_adding_and_subtracting_a_large_number_rounds(result, first, large):
    x, c = RANDOM.normal(0, 9, (32, 32)).astype("f"), np.full(32, large, "f")
    weights = np.eye(32, dtype="f")
    nodes = [node(first, ["x", "w"][: 1 + (first != "Identity")], ["a"])]
    nodes.append(node("Add", ["a", "c"], ["b"]))
    if first == "Gemm":
        nodes = [node("Gemm", ["x", "w", "c"], ["b"])]
    if first == "Conv":
        x, weights, c = x[None, :, :, None], weights[..., None, None], c[:, None, None]
    nodes.append(node("Sub", ["b", "c"], ["y"]))
    assert_same(result(nodes, x, w=weights, c=c), x + c - c)


@pytest.mark.parametrize("groups", [1, 2, 24])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_quantised_layer_sums_integers(result, groups, dtype):
    """Pairs of such products overflow 16 bits, and no scale is a power of two."""
    limits = np.iinfo(dtype)
    x = RANDOM.choice(np.array([limits.min, limits.max, 3], dtype), (1, 24, 9, 9))
    weights = RANDOM.choice(np.int8([-128, 127, 5]), (24, 24 // groups, 3, 3))
    nodes = [
        node("DequantizeLinear", ["x", "scale"], ["real"]),
        node("DequantizeLinear", ["w", "weight_scale"], ["kernel"]),
        node("Conv", ["real", "kernel"], ["y"], group=groups, **PADDED),
    ]
    scales = {"scale": np.float32(0.013), "weight_scale": np.float32(0.007)}
    parts = zip(np.split(x, groups, 1), np.split(weights, groups), strict=True)
    sums = np.concatenate([convolved(*part) for part in parts], 1)
    expected = sums * (scales["scale"] * scales["weight_scale"])
    assert_same(result(nodes, x, w=weights, **scales), expected)


@pytest.mark.parametrize(
    ("op", "channels", "size", "stride"),
    [
        ("ConvTranspose", 16, 3, 2),
        ("ConvTranspose", 16, 2, 3),
        ("ConvTranspose", 16, 5, 3),
        ("Conv", 3, 3, 2),
        ("Conv", 3, 7, 2),
        ("Conv", 3, 11, 4),
    ],
)
def test_a_nan_reaches_only_its_windows(result, op, channels, size, stride):
    x = np.ones((1, channels, 32, 32), "f")
    x[0, 0, 15, 15] = np.nan
    weights = RANDOM.uniform(1, 2, (16, channels, size, size)).astype("f")
    y = result([node(op, ["x", "w"], ["y"], strides=[stride] * 2)], x, w=weights)
    at = np.arange(y.shape[2])
    tap = 15 - at * stride if op == "Conv" else at - 15 * stride
    reached = (tap >= 0) & (tap < size)
    assert_same(np.isnan(y), np.broadcast_to(reached[:, None] & reached, y.shape))


@pytest.mark.parametrize("shape", [(1, 4, 4, 4), (2, 3, 5, 3), (2, 3)])
def test_batch_norm_of_spatial_zero_takes_one_value_a_channel(keel, tmp_path, shape):
    x = RANDOM.normal(size=shape).astype("f")
    weights = {name: RANDOM.uniform(1, 2, shape[1]).astype("f") for name in "sbmv"}
    nodes = [node("BatchNormalization", ["x", *weights], ["y"], spatial=0)]
    inputs, outputs = [value("x", shape)], [value("y", shape)]
    model = write_model(tmp_path / "model.onnx", nodes, inputs, outputs, weights, opset=7)
    s, b, m, v = (w.reshape(-1, *[1] * (x.ndim - 2)) for w in weights.values())
    (y,) = keel.outputs(model, "-i", write_npy(tmp_path / "x.npy", x))
    np.testing.assert_allclose(y, (x - m) / np.sqrt(v + 1e-5) * s + b, atol=1e-5)
