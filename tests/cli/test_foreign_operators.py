"""Operators that ONNX Runtime does not run: old forms, plugins, a user's own, and future ones."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper

from models import unknown_operators, value, write_model, write_npy

X = np.arange(-8, 10, dtype=np.float32).reshape(1, 2, 3, 3)
PAIR = np.float32([2, 3])


@pytest.fixture
def run(keel, tmp_path):
    def outputs(op, x, *constants, opset=17, count=1, **attributes):
        domain, _, op = op.rpartition(".")
        weights = {f"c{i}": constant for i, constant in enumerate(constants)}
        names = [f"y{i}" for i in range(count)]
        node = helper.make_node(op, ["x", *weights], names, domain=domain, **attributes)
        results = [onnx.ValueInfoProto(name=name) for name in names]
        write_model(
            tmp_path / "m.onnx", [node], [value("x", x.shape, x.dtype)], results, weights, opset
        )
        return keel.outputs("m.onnx", "-i", write_npy(tmp_path / "x.npy", x))

    return outputs


@pytest.mark.parametrize(
    ("op", "constants", "attributes", "expected"),
    [
        ("Sub", [PAIR], {"broadcast": 1, "axis": 1}, X - PAIR[:, None, None]),
        ("Less", [X[0, 0]], {"broadcast": 1}, np.less(X, X[0, 0])),
        ("PRelu", [PAIR], {}, np.where(X < 0, X * PAIR[:, None, None], X)),
        ("Cast", [], {"to": "INT32"}, np.int32(X)),
        ("Reshape", [], {"shape": [0, -1]}, X.reshape(1, -1)),
        ("Concat", [X], {}, np.hstack([X, X])),
        ("Tile", [np.float32(2), np.float32(3)], {}, np.tile(X, 2)),
        ("Pad", [], {"paddings": [0, 0, 0, 1, 0, 0, 0, 0]}, np.insert(X, 0, 0, 3)),
        ("Upsample", [], {"height_scale": 1.0, "width_scale": 2.0}, X.repeat(2, 3)),
        ("GlobalLpPool", [], {"p": 1.0}, np.abs(X).sum((2, 3), keepdims=True)),
    ],
)
def test_a_form_of_opset_1(run, op, constants, attributes, expected):
    (y,) = run(op, X, *constants, opset=1, **attributes)
    np.testing.assert_allclose(y, expected, rtol=1e-5, strict=True)


def test_concat_skips_a_part_with_no_elements(run):
    (y,) = run("Concat", X, np.zeros((0, 5, 0, 1), np.float32), X, axis=1)
    np.testing.assert_array_equal(y, np.hstack([X, X]))


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [(np.float32, [-8 / 3, 7, 110]), (np.float16, [-8 / 3, 7, 110]), (np.int8, [-3, 7, 110])],
)
def test_scatter_takes_the_mean_with_the_old_element(run, dtype, expected):
    x, at, updates = dtype([1, 7, 100]), np.int64([0, -1, 0]), dtype([-4, 120, -5])
    for op, indices in (("ScatterElements", at), ("ScatterND", at[:, None])):
        (y,) = run(op, x, indices, updates, opset=29, reduction="mean")
        np.testing.assert_allclose(y, dtype(expected), rtol=1e-6, strict=True)


def test_a_future_opset_refuses_only_what_has_changed(run, keel, tmp_path):
    np.testing.assert_array_equal(run("LeakyRelu", X, opset=99, alpha=1.0)[0], X)
    nodes = [helper.make_node("Relu", ["x"], ["t"]), helper.make_node("Elu", ["t"], ["y"], tilt=1)]
    write_model(tmp_path / "m.onnx", nodes, [value("x", [1])], [value("y", [1])], opset=99)
    assert keel.json("inspect", "m.onnx")["unsupported"] == ["operator Elu as opset 99 defines it"]


def test_the_blocked_layout_is_explained(keel, tmp_path):
    node = helper.make_node("ReorderInput", ["x"], ["y"], domain="com.microsoft.nchwc")
    write_model(tmp_path / "m.onnx", [node], [value("x", [1])], [value("y", [1])])
    assert "ORT_ENABLE_EXTENDED" in keel.error("unsupported", "plan", "m.onnx")


def test_functions_beside_a_model_define_its_operators(keel, tmp_path):
    model = unknown_operators(tmp_path / "net").rename(tmp_path / "net/net.onnx")
    assert "operators.onnx" in keel.error("unsupported", "plan", "net")
    library = tmp_path / "net/operators.onnx"
    header = '<domain: "com.example", opset_import: ["": 17]>'
    bodies = "Frobnicate(a) => (b) { b = Mul(a, a) }", "Defenestrate(a) => (b) { b = Neg(a) }"
    functions = [onnx.parser.parse_function(f"{header} {body}") for body in bodies]
    onnx.save(onnx.ModelProto(functions=functions), library)
    feed = "-i", write_npy(tmp_path / "x.npy", PAIR)
    np.testing.assert_array_equal(keel.outputs("net", *feed, "--isolate")[0], -PAIR * PAIR)
    keel.text("build", model, "-o", "net.keel")
    library.write_bytes(b"\xff")
    assert "operators.onnx" in keel.error("invalid_model", "plan", model)
    np.testing.assert_array_equal(keel.outputs("net.keel", *feed)[0], -PAIR * PAIR)


def greedy_suppression(boxes, scores, is_agnostic):
    """Of one image, with a box for each class, and class 1 as the background."""
    kept = []
    for flat in np.argsort(-scores, axis=None):
        at = np.unravel_index(flat, scores.shape)
        box, area = boxes[at], lambda x: np.prod(np.maximum(x[2:] - x[:2], 0))
        rivals = [other for other, _, label in kept if is_agnostic or label == at[1]]
        shared = [area(np.r_[np.maximum(box, x)[:2], np.minimum(box, x)[2:]]) for x in rivals]
        overlaps = [s / (area(box) + area(x) - s) for s, x in zip(shared, rivals, strict=True)]
        if scores[at] >= 0.6 and at[1] != 1 and max(overlaps, default=0) < 0.3:
            kept.append((box, scores[at], at[1]))
    return kept


@pytest.mark.parametrize(("by_class", "is_agnostic", "most"), [(0, 0, 40), (1, 0, 3), (0, 1, 9)])
def test_efficient_nms(run, by_class, is_agnostic, most):
    random = np.random.default_rng(0)
    centred = random.uniform(1, 3, (2, 10, 3 if by_class else 1, 4)).astype(np.float32)
    logits = random.standard_normal((2, 10, 3), np.float32)
    flags = {"box_coding": 1, "score_activation": 1, "class_agnostic": is_agnostic}
    limits = {"score_threshold": 0.6, "iou_threshold": 0.3, "max_output_boxes": most}
    counts, *results = run(
        "TRT.EfficientNMS_TRT", centred, logits, count=4, background_class=1, **flags, **limits
    )
    centres, halves = centred[..., :2], centred[..., 2:] / 2
    corners = np.broadcast_to(
        np.concatenate([centres - halves, centres + halves], 3), (2, 10, 3, 4)
    )
    for image in (0, 1):
        kept = greedy_suppression(corners[image], 1 / (1 + np.exp(-logits[image])), is_agnostic)
        kept = kept[:most]
        assert counts[image, 0] == len(kept) > 1
        for result, expected in zip(results, zip(*kept, strict=True), strict=True):
            np.testing.assert_allclose(result[image, : len(kept)], expected, atol=1e-5)
            assert result.shape[1] == most
            assert not result[image, len(kept) :].any()


@pytest.mark.parametrize(
    ("coding", "box", "expected"),
    [(0, [0, 1, 1, 2], [1, 3, 5, 8]), (1, [1, 1, 0, np.log(2)], [3, 2, 7, 14])],
)
def test_efficient_nms_decodes_anchors(run, coding, box, expected):
    limits = {"score_threshold": 0.5, "iou_threshold": 0.5, "max_output_boxes": 1}
    inputs = (np.float32([[x]]) for x in (box, [0.9], [1, 2, 4, 6]))
    _, boxes = run("EfficientNMS_TRT", *inputs, count=2, box_coding=coding, **limits)
    np.testing.assert_allclose(boxes, [[expected]], rtol=1e-5)


def test_mmdeploys_nodes_are_the_standard_ones(run):
    region, bins = np.float32([[0, 0.2, 0.5, 2, 2.5]]), {"output_height": 2, "output_width": 2}
    np.testing.assert_array_equal(
        run("mmcv.MMCVRoiAlign", X, region, aligned=1, **bins),
        run("RoiAlign", X, region[:, 1:], np.int64([0]), **bins),
    )
    random = np.random.default_rng(0)
    grid, offsets, weights = (
        random.standard_normal(shape, np.float32)
        for shape in ((1, 2, 2, 2), (1, 8, 4, 1), (2, 2, 2, 2))
    )
    np.testing.assert_array_equal(
        run("mmdeploy.grid_sampler", X, grid, interpolation_mode=1, padding_mode=2),
        run("GridSample", X, grid, mode="nearest", padding_mode="reflection"),
    )
    np.testing.assert_array_equal(
        run("mmdeploy.MMCVDeformConv2d", X, offsets, weights, padding=[1, 1, 0, 0], stride=[1, 2]),
        run("DeformConv", X, weights, offsets, pads=[1, 0, 1, 0], strides=[1, 2], opset=19),
    )
