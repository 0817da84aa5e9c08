"""Forms of operators that ONNX's node tests leave out, against ONNX Runtime.

Each runs twice: with fixed sizes, and with those of its first input left open.
"""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from models import value, write_pb

RANDOM = np.random.default_rng(0)
MICROSOFT = "com.microsoft"


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def octets(*shape, dtype=np.uint8):
    return RANDOM.integers(0, 256, shape).astype(dtype)


def case(op, x, *constants, opset=19, outputs=1, **attributes):
    """One node. Lists become int64 tensors, and None is an input that is left out."""
    domain, _, op = op.rpartition(".")
    weights = [
        numpy_helper.from_array(np.int64(c) if isinstance(c, list) else c, f"c{i}")
        for i, c in enumerate(constants)
        if c is not None
    ]
    inputs = ["x", *("" if c is None else f"c{i}" for i, c in enumerate(constants))]
    results = [f"y{i}" for i in range(outputs)]
    return helper.make_node(op, inputs, results, domain=domain, **attributes), x, weights, opset


def transposed_convolutions():
    for size, stride, dilation in itertools.product((1, 2, 3, 4), (1, 2, 3), (1, 2, 3)):
        yield case(
            "ConvTranspose",
            floats(2, 4, 5, 4),
            floats(4, 3, size, 3),
            floats(6),
            group=2,
            strides=[stride, 2],
            dilations=[dilation, 1],
            pads=[size - 1, 3, size // 2, 0],
            output_padding=[stride - 1, 0],
        )
    for mode in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        yield case("ConvTranspose", floats(1, 2, 5), floats(2, 1, 3), strides=[2], auto_pad=mode)
    yield case("ConvTranspose", floats(1, 2, 5), floats(2, 1, 4), strides=[2], output_shape=[9])


def windows():
    x = floats(2, 4, 7, 6)
    for mode in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        yield case("Conv", x, floats(2, 2, 3, 2), group=2, strides=[2, 3], auto_pad=mode)
        yield case("AveragePool", x, kernel_shape=[2, 3], strides=[2, 2], auto_pad=mode)
    for order in (0, 1):
        window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
        yield case("MaxPool", x.round(), outputs=2, storage_order=order, **window)
    overhanging = {"kernel_shape": [40000, 40000], "strides": [40000, 40000], "ceil_mode": 1}
    yield case("AveragePool", x, **overhanging)
    yield case("MaxPool", x, pads=[3, 0, 0, 2], **overhanging)
    yield case("LRN", x, size=3, alpha=0.5)
    yield case("GlobalLpPool", x, p=3)
    offsets, mask = floats(2, 24, 4, 5), floats(2, 12, 4, 5)
    window = {"strides": [2, 1], "pads": [1, 0, 1, 0], "group": 2, "offset_group": 2}
    yield case("DeformConv", x, floats(6, 2, 3, 2), offsets, floats(6), mask, **window)


def resizes():
    x = floats(1, 2, 6, 5)
    modes = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    roundings = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    filters = [{"nearest_mode": name} for name in roundings]
    filters += [{"mode": "linear"}, {"mode": "cubic"}]
    for mode, attributes in itertools.product(modes, filters):
        options = {"coordinate_transformation_mode": mode, **attributes}
        yield case("Resize", x, None, np.float32([1, 1, 2, 3]), **options)
        yield case("Resize", x, None, np.float32([1, 1, 0.7, 1.7]), **options)
        yield case("Resize", x, None, None, [1, 2, 1, 8], **options)
        yield case("Resize", x, None, np.float32([1, 1, 1.1, 1.15]), **options)
    yield case("Resize", x, None, None, [1, 2, 2, 3], mode="linear", antialias=1)
    for mode in ("nearest", "linear"):
        yield case("Resize", x, np.float32([1, 1, 0.6, 1.5]), opset=10, mode=mode)
        yield case("Upsample", x, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)


def movements():
    x = floats(2, 5, 4)
    bounds = (-(2**63), -7, -2, 0, 3, 9)
    for start, end, step in itertools.product(bounds, bounds, (2, -1)):
        yield case("Slice", x, [start], [end], [1], [step])
    yield case("Slice", x, opset=9, starts=[1, -3], ends=[2**63 - 1, -1])
    for indices in (-1, [1, 3], [4, 2, 0], [-1, 0], [0, 1, 3], [2, 2], [[0, 1]], []):
        yield case("Gather", x, np.array(indices, np.int64), axis=1)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case("Pad", x, [0, 2, 1, 0, 3, 2], np.array(7, "f4"), mode=mode)
        yield case("Pad", x, [0, -1, 1, 0, 2, 0], mode=mode)
    yield case("Pad", x, opset=10, pads=[0, 1, 0, 0, 0, 2], value=1.5)
    yield case("Reshape", x, [0, -1, 2])
    yield case("Split", x, opset=11, outputs=2, axis=1, split=[2, 3])
    yield case("Split", x, outputs=3, axis=1, num_outputs=3)
    yield case("Tile", x, [2, 1, 3])
    yield case("Expand", x[:, :1], [3, 1, 4, 1])
    yield case("SpaceToDepth", floats(1, 3, 4, 6), blocksize=2)


def rows():
    x = floats(2, 4, 3)
    for op in ("Softmax", "LogSoftmax", "Hardmax"):
        yield case(op, x, opset=11)
    yield case("Clip", x, opset=10, min=-0.5)
    yield case("ReduceMean", x, opset=11, axes=[-1, 0], keepdims=0)
    yield case("ArgMax", x.round(), axis=1, select_last_index=1)
    yield case("CumSum", floats(2, 11), np.array(1), exclusive=1, reverse=1)
    yield case("BatchNormalization", x, floats(4), floats(4), floats(4), floats(4) ** 2, opset=9)
    statistics = floats(4), floats(4), floats(4), floats(4) ** 2
    yield case("BatchNormalization", x, *statistics, training_mode=1, momentum=0.7, outputs=3)
    yield case("SimplifiedLayerNormalization", x, floats(3), opset=16)
    yield case("InstanceNormalization", x, floats(4), floats(4))
    yield case("LayerNormalization", x, floats(4, 3), axis=1, outputs=3)


def products():
    x = floats(2, 3, 4)
    for shape in ((4,), (1, 4, 2), (5, 1, 4, 2)):
        yield case("MatMul", x, floats(*shape))
    yield case("Einsum", x, floats(4, 5), floats(2, 5), equation="bij,jk,bk->ib")
    yield case("Einsum", x, floats(2, 4, 5), equation="...ij,...jk")
    yield case("Einsum", floats(3, 3, 2), floats(4), equation="iij,k->kji")


def quantised():
    image, kernel = octets(1, 2, 5, 5), octets(3, 2, 3, 3, dtype=np.int8)
    scale, zero = np.array(0.5, "f4"), np.array(100, "u1")
    scales, zeros = np.float32([1, 2, 4]) / 1024, np.zeros(3, "i1")
    bias = np.int32([500, -500, 0])
    yield case(
        "QLinearConv",
        image,
        scale,
        zero,
        kernel // 2,
        scales,
        zeros,
        scale,
        zero,
        bias,
        pads=[1] * 4,
    )
    yield case("ConvInteger", image, octets(3, 2, 2, 2), zero, zero, pads=[1] * 4)
    yield case("MatMulInteger", image, octets(5, 3), zero, octets(3))
    yield case("QuantizeLinear", floats(2, 3), scales * 10, zeros)
    yield case("DequantizeLinear", bias, scales, axis=0)


def fused_case(op, *operands, **attributes):
    return case(f"{MICROSOFT}.{op}", *operands, **attributes)


def fused_quantised():
    def steps(scale, zero=100):
        return np.array(scale, "f4"), np.array(zero, "u1")

    a, b = (octets(2, 3, 2, 2), *steps(0.031)), (octets(3, 1, 2), *steps(0.017, 7))
    for op in ("QLinearAdd", "QLinearMul"):
        yield fused_case(op, *a, *b, *steps(0.0713))
    yield fused_case("QLinearSigmoid", *a, *steps(1 / 256, 0))
    yield fused_case("QLinearLeakyRelu", *a, *steps(0.0233), alpha=0.2)
    for last in (0, 1):
        yield fused_case("QLinearGlobalAveragePool", *a, *steps(0.0233), channels_last=last)
    other = octets(2, 1, 2, 2), *steps(0.017, 7)
    yield fused_case("QLinearConcat", *steps(0.0233), *a, *other, axis=1)

    rows, columns, scales = octets(4, 5), octets(5, 3), np.float32([0.011, 0.013, 0.007])
    scale, zero = steps(0.031)
    gemm = rows, scale, zero, columns.T.copy(), scales, octets(3), np.int32([900, -900, 0])
    yield fused_case("QGemm", *gemm, transB=1, alpha=0.5)
    yield fused_case("QGemm", *gemm, *steps(0.233), transB=1)
    yield fused_case("MatMulIntegerToFloat", rows, columns, scale, scales, zero, None, floats(3))
    yield fused_case("DynamicQuantizeMatMul", floats(2, 4, 5), columns, scale, zero, floats(3))


def attentions():
    heads = floats(2, 2, 3, 4), floats(2, 2, 5, 4), floats(2, 2, 5, 4)
    allowed = np.arange(5) < np.array([[2], [0], [5]])
    for cap in (0.0, 0.5):
        yield case("Attention", *heads, allowed, opset=23, softcap=cap)
        yield case("Attention", *heads, opset=23, softcap=cap, is_causal=1)
        yield case("Attention", *heads, floats(3, 5), opset=23, softcap=cap)
        for mode in range(4):
            shown = {"softcap": cap, "qk_matmul_output_mode": mode, "opset": 23, "outputs": 4}
            yield case("Attention", *heads, floats(3, 5), **shown)


def fused():
    x = floats(2, 3, 8)
    yield from (fused_case(op, x) for op in ("Gelu", "FastGelu", "QuickGelu"))
    yield from (fused_case(op, x, floats(8)) for op in ("BiasGelu", "FastGelu"))
    yield fused_case("SkipLayerNormalization", x, floats(2, 3, 8), floats(8), floats(8), floats(8))
    yield fused_case("SkipSimplifiedLayerNormalization", x, floats(2, 3, 8), floats(8), floats(8))
    yield fused_case("GridSample", floats(1, 2, 4, 4), floats(1, 3, 3, 2), mode="bicubic")
    convolution = floats(1, 2, 4, 4), floats(3, 2, 3, 3), floats(3)
    yield fused_case("FusedConv", *convolution, floats(1, 3, 2, 2), activation="Relu")
    yield fused_case("FusedConv", *convolution, activation="Clip", activation_params=[0.0, 1.0])
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.1}
    yield fused_case("FusedGemm", x[0], floats(5, 8), floats(5), transB=1, **leaky)
    selu = {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 1.1}
    yield fused_case("FusedGemm", x[0], floats(8, 5), **selu)
    yield fused_case("FusedMatMul", x, floats(2, 5, 8), transB=1, alpha=0.5)
    yield fused_case("FusedMatMul", x, floats(3, 2, 5), transBatchA=1, transA=1)

    keep = np.int32([[1, 1, 0], [1, 0, 0]])
    projection = x, floats(8, 24), floats(24)
    for mask in (None, np.int32([2, 3]), keep, np.int32(np.tril(np.ones((2, 3, 3))))):
        yield fused_case("Attention", *projection, mask, num_heads=2)
    yield fused_case("Attention", *projection, None, None, floats(1, 2, 3, 3), num_heads=2)
    yield fused_case("Attention", *projection, num_heads=2, unidirectional=1, scale=0.3)
    yield fused_case("Attention", *projection, num_heads=2, qkv_hidden_sizes=[6, 6, 12])
    heads = x, floats(2, 3, 8), floats(2, 3, 4)
    yield fused_case("MultiHeadAttention", *heads, floats(20), keep, num_heads=2)
    split = x, floats(2, 2, 5, 4), floats(2, 2, 5, 4)
    yield fused_case("MultiHeadAttention", *split, floats(24), num_heads=2)


def recurrences():
    x, lengths = floats(6, 2, 3), np.int32([6, 2])
    for op, gates, states in (("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)):
        for direction, count in (("reverse", 1), ("bidirectional", 2)):
            weights = [floats(count, gates * 4, 3), floats(count, gates * 4, 4)]
            rest = [floats(count, gates * 8), lengths, *floats(states, count, 2, 4)]
            options = {"hidden_size": 4, "direction": direction, "outputs": 1 + states}
            yield case(op, x, *weights, *rest, **options)
            yield case(op, x[:2], *weights, clip=0.5, **options)
    gru = x, floats(1, 12, 3), floats(1, 12, 4), floats(1, 24)
    yield case("GRU", *gru, hidden_size=4, linear_before_reset=1)
    both = x, floats(2, 12, 3), floats(2, 12, 4), floats(2, 24), lengths
    yield case("GRU", *both, hidden_size=4, direction="bidirectional", linear_before_reset=1)
    unlike = {"direction": "bidirectional", "activations": ["Sigmoid", "Tanh", "Sigmoid", "Relu"]}
    yield case("GRU", *both, hidden_size=4, outputs=2, **unlike)
    lstm = x, floats(1, 16, 3), floats(1, 16, 4), floats(1, 32), lengths, None, None, floats(1, 12)
    yield case("LSTM", *lstm, hidden_size=4, outputs=3)
    alphas = {"activation_alpha": [0.3], "activation_beta": [0.4]}
    yield case("GRU", *gru, hidden_size=4, activations=["HardSigmoid", "Softsign"], **alphas)


def selections():
    x = floats(3, 5, 2).round()
    for largest in (0, 1):
        yield case("TopK", x, [3], axis=1, largest=largest, outputs=2)
        yield case("Unique", x, axis=1, sorted=largest, outputs=4)
    yield case("Compress", x, np.array([True, False, True]), axis=1)
    yield case("Det", floats(2, 6, 6))
    unpooled = floats(1, 1, 2, 2), [[[[0, 3], [11, 24]]]], [1, 1, 5, 5]
    yield case("MaxUnpool", *unpooled, kernel_shape=[2, 2], strides=[2, 2])


def narrow_types():
    grid = np.float32([2.0**e * m / 32 for e in range(-19, 18) for m in range(32, 64)])
    x, one = np.concatenate([grid, -grid, np.float32([0, np.nan])]), np.float32(1)
    for code, saturate in itertools.product(range(17, 21), (0, 1)):
        yield round_trip(x if saturate else x[np.abs(x) < 240], one, code, saturate=saturate)
    for code in (21, 22):
        yield round_trip(floats(3, 5) * 3, np.float32(0.5), code, zero=3)
        dtype = helper.tensor_dtype_to_np_dtype(code)
        codes, zeros = (octets(*shape).astype(dtype) for shape in ((5, 3), (3, 3)))
        node, *rest = case("DequantizeLinear", floats(2, 5), codes, floats(3, 3), zeros, opset=21)
        node = helper.make_node(node.op_type, node.input[1:], ["w"], axis=0, block_size=2)
        yield [node, helper.make_node("MatMul", ["x", "w"], ["y"])], *rest


def round_trip(x, scale, code, zero=0, **attributes):
    zero = np.array(zero).astype(helper.tensor_dtype_to_np_dtype(code))
    node, *rest = case("QuantizeLinear", x, scale, zero, opset=21, **attributes)
    return [node, helper.make_node("DequantizeLinear", ["y0", "c0", "c1"], ["y"])], *rest


def packed_weights():
    for bits, depth in itertools.product((4, 8), (32, 41)):
        blocks = -(-depth // 16)
        operands = floats(2, 3, depth), octets(5, blocks, 2 * bits), floats(5, blocks) / 2**bits
        sizes = {"K": depth, "N": 5, "bits": bits, "block_size": 16}
        for zeros in (None, octets(5, -(-blocks * bits // 8))):
            yield fused_case("MatMulNBits", *operands, zeros, None, floats(5), **sizes)
        if bits == 4:
            yield fused_case("MatMulNBits", *operands, floats(5, blocks), **sizes)
            groups = np.int32(np.arange(depth) * 7 % blocks)
            # With `g_idx`, ONNX Runtime ignores zero points that are packed.
            yield fused_case("MatMulNBits", *operands, floats(5, blocks), groups, **sizes)
    for kind in (0, 1):
        sizes = {"K": 9, "N": 5, "block_size": 16, "quant_type": kind}
        yield fused_case("MatMulBnb4", floats(2, 9), octets(23), floats(3), **sizes)


def packed_tables():
    def lookup(table, *parameters, **attributes):
        node, *rest = fused_case(
            "GatherBlockQuantized", indices, table, *parameters, block_size=16, **attributes
        )
        node.input[:2] = node.input[1], node.input[0]
        return node, *rest

    indices = np.int64([[0, -1], [3, 99]])
    for bits in (4, 8):
        for zeros in (None, octets(5, -(-3 * bits // 8))):
            yield lookup(octets(5, 5 * bits), floats(5, 3), zeros, bits=bits)
    for code in (21, 22):
        dtype = helper.tensor_dtype_to_np_dtype(code)
        table, zeros = (octets(*shape).astype(dtype) for shape in ((20, 5), (2, 5)))
        yield lookup(table, floats(2, 5), zeros, quantize_axis=0, gather_axis=-1)
        yield lookup(table, floats(20, 1))


def exported():
    x = floats(2, 3, 7, 6)
    rois = np.float32([[0, 0, 0, 11, 13], [1, 3, 1, 5, 20], [1, -9, -9, -3, 4], [0, 7, 7, 3, 3]])
    yield case("MaxRoiPool", x, rois, pooled_shape=[2, 3], spatial_scale=0.5)
    for size in (2, 6):
        yield fused_case("Inverse", floats(2, size, size) + 3 * np.eye(size, dtype="f4")[::-1])
    yield case("Crop", x, border=[1, 2, 0, 1], opset=7)
    yield case("Crop", x, border=[1, 2, 0, 0], scale=[3, 4], opset=7)
    yield case("DynamicSlice", x, [1], [-1], [2], opset=9)
    for across in (0, 1):
        yield case("MeanVarianceNormalization", x, across_channels=across, opset=7)
    yield case("ScaledTanh", x, alpha=2.0, beta=0.5, opset=7)
    yield case("ParametricSoftplus", x, alpha=2.0, beta=0.5, opset=7)
    scales = np.float32(0.03), np.uint8(100), np.float32(0.0211), np.uint8(120)
    for last in (0, 1):
        window = {"kernel_shape": [3, 3], "pads": [1, 0, 0, 1], "channels_last": last}
        yield fused_case("QLinearAveragePool", octets(1, 4, 5, 6), *scales, **window)
        operands = octets(1, 4, 4, 4), *scales[:2], octets(3, 4, 2, 2), *scales[:2]
        yield fused_case("QLinearConv", *operands, np.float32(0.7), scales[3], channels_last=last)
    projection = octets(2, 3, 8), octets(8, 24), floats(24), np.float32(0.01), floats(24) / 100
    yield fused_case("QAttention", *projection, None, scales[1], octets(24), num_heads=2)


def write_case(folder, nodes, x, weights, opset, shape):
    outputs = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output]
    graph = helper.make_graph(nodes, "test", [value("x", shape, x.dtype)], outputs, weights)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    write_pb(folder / "test_data_set_0/input_0.pb", x, "x")
    (folder / "model.onnx").write_bytes(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    for i, y in enumerate(onnxruntime.InferenceSession(model, options).run(None, {"x": x})):
        write_pb(folder / f"test_data_set_0/output_{i}.pb", y)


@pytest.mark.parametrize(
    "family",
    [
        transposed_convolutions,
        windows,
        resizes,
        movements,
        rows,
        products,
        quantised,
        fused,
        fused_quantised,
        attentions,
        recurrences,
        selections,
        narrow_types,
        packed_weights,
        packed_tables,
        exported,
    ],
)
def test_agrees_with_onnx_runtime(keel, tmp_path, family):
    recent = windows, fused, attentions, packed_tables
    if onnxruntime.__version__.startswith("1.23.") and family in recent:
        pytest.skip("the last ONNX Runtime for Python 3.10 fails on some of these, or is wrong")
    for number, (node, x, weights, opset) in enumerate(family()):
        nodes = node if isinstance(node, list) else [node]
        for form, shape in (("fixed", x.shape), ("open", [None] * x.ndim)):
            folder = tmp_path / f"cases/{number}-{nodes[0].op_type}-{form}"
            write_case(folder, nodes, x, weights, opset, shape)
    results = keel.check("cases")
    assert not {
        name: case["detail"] for name, case in results.items() if case["status"] != "passed"
    }
