"""Joins MediaPipe's person detector and its landmark model into one graph.

The landmark model needs an upright crop with the hips at its centre, and on a whole photo gives
wrong points with high scores. So the graph finds the likeliest person, crops them, and maps the
answer back. It gives the outputs of `--head lists`, with COCO's 17 keypoints and a mask.

It is simpler than MediaPipe's own pipeline, which averages overlapping detections and moves each
point to the centre of its heat map. On a hard photo the two differ by tens of pixels.
"""

import numpy as np
import numpy.typing as npt
import onnx
from onnx import compose, helper, numpy_helper, parser

OPSET = 18
SIDE = 640  # What `--head lists` is guessed to take.
DETECTOR_SIDE = 224
CROP_SIDE = 256
# The side of each of the detector's grids, and the anchors in a cell.
GRIDS = [(28, 2), (14, 2), (7, 6)]
COCO_LANDMARKS = [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]

# A position is (x, y), from -1 to 1 across its image, as GridSample has it.
BEFORE_DETECTOR = """
    small = GridSample(images, detector_grid)
    doubled = Mul(small, two)
    signed = Sub(doubled, one)
    detector_input = Transpose <perm = [0, 2, 3, 1]> (signed)
"""

# An anchor has six pairs: a face's centre and size, the hips, a point above the head, and two more.
BETWEEN = """
    pairs = Reshape(detector_0, pairs_shape)
    offsets = Mul(pairs, detector_pixel)
    positions = Add(offsets, anchors)
    best = ArgMax <axis = 1, keepdims = 0> (detector_1)
    person = GatherND(positions, best)
    hips = Gather <axis = 1> (person, hips_pair)
    top = Gather <axis = 1> (person, top_pair)

    # The rows of `axes` are the crop's right and down, in the image.
    up = Sub(top, hips)
    turned = MatMul(up, turns)
    axes = Reshape(turned, axes_shape)
    crop_offsets = MatMul(crop_grid, axes)
    crop_positions = Add(crop_offsets, hips)
    crop = GridSample(images, crop_positions)
    landmarker_input = Transpose <perm = [0, 2, 3, 1]> (crop)
"""

# A landmark is x, y, z, and the logits of its being visible and of its being in the image.
AFTER_LANDMARKER = """
    best_logit = ReduceMax <keepdims = 0> (detector_1)
    likelihood = Sigmoid(best_logit)
    scores = Min(landmarker_1, likelihood)
    labels = Constant <value = int64[1, 1] {0}> ()

    all_landmarks = Reshape(landmarker_0, landmarks_shape)
    landmarks = Gather <axis = 2> (all_landmarks, coco_landmarks)
    in_pixels, z, visible, present = Split <axis = 3> (landmarks, landmark_parts)
    scaled = Mul(in_pixels, crop_pixel)
    in_crop = Sub(scaled, one)
    from_hips = MatMul(in_crop, axes)
    in_image = Add(from_hips, hips)
    from_corner = Add(in_image, one)
    points = Div(from_corner, image_pixel)
    seen_logit = Min(visible, present)
    seen = Sigmoid(seen_logit)
    keypoints = Concat <axis = 3> (points, seen)

    # The axes are at right angles and equally long, so their inverse is their scaled transpose.
    across = Transpose(axes)
    squares = ReduceSumSquare <keepdims = 0> (axes)
    squared_length = Div(squares, two)
    inverse = Div(across, squared_length)
    image_offsets = Sub(image_grid, hips)
    image_in_crop = MatMul(image_offsets, inverse)
    matte_logits = Transpose <perm = [0, 3, 1, 2]> (landmarker_2)
    matte = Sigmoid(matte_logits)
    masks = GridSample(matte, image_in_crop)

    # The box is around the mask.
    by_pixel = Transpose <perm = [0, 2, 3, 1]> (masks)
    is_inside = Greater(by_pixel, half)
    shifted_grid = Add(image_grid, one)
    pixels = Div(shifted_grid, image_pixel)
    lows = Where(is_inside, pixels, side)
    highs = Where(is_inside, pixels, zero)
    low = ReduceMin(lows, image_axes)
    highest = ReduceMax(highs, image_axes)
    high = Max(highest, low)
    corners = Concat <axis = 3> (low, high)
    boxes = Reshape(corners, boxes_shape)
"""


def centres(side: int) -> npt.NDArray[np.float32]:
    """The position of each cell of a square grid, as [1, side, side, 2]."""
    steps = (2 * np.arange(side, dtype=np.float32) + 1) / side - 1
    return np.stack(np.meshgrid(steps, steps), -1)[None].astype(np.float32)


def constants() -> list[onnx.TensorProto]:
    margin = 1.25
    anchors = [centres(side).reshape(-1, 1, 2).repeat(count, 0) for side, count in GRIDS]
    floats: dict[str, npt.ArrayLike] = {
        "zero": 0,
        "half": 0.5,
        "one": 1,
        "two": 2,
        "side": SIDE,
        "image_pixel": 2 / SIDE,
        "detector_pixel": 2 / DETECTOR_SIDE,
        "crop_pixel": 2 / CROP_SIDE,
        "image_grid": centres(SIDE),
        "detector_grid": centres(DETECTOR_SIDE),
        "crop_grid": centres(CROP_SIDE),
        "anchors": np.concatenate(anchors),
        "turns": margin * np.array([[0, 1, -1, 0], [-1, 0, 0, -1]]),
    }
    integers: dict[str, npt.ArrayLike] = {
        "hips_pair": 2,
        "top_pair": 3,
        "coco_landmarks": COCO_LANDMARKS,
        "landmark_parts": [2, 1, 1, 1],
        "image_axes": [1, 2],
        "pairs_shape": [-1, 6, 2],
        "axes_shape": [2, 2],
        "landmarks_shape": [1, 1, -1, 5],
        "boxes_shape": [1, 1, 4],
    }
    return [
        numpy_helper.from_array(np.asarray(value, dtype), name)
        for dtype, values in [(np.float32, floats), (np.int64, integers)]
        for name, value in values.items()
    ]


def parsed(nodes: str) -> list[onnx.NodeProto]:
    return list(parser.parse_graph(f"part () => () {{ {nodes} }}").node)


def call(network: onnx.GraphProto, name: str) -> list[onnx.NodeProto]:
    """A network's nodes, such that they read NAME_input and give NAME_0, NAME_1 and so on."""
    return [
        helper.make_node("Identity", [f"{name}_input"], [network.input[0].name]),
        *network.node,
        *(
            helper.make_node("Identity", [output.name], [f"{name}_{i}"])
            for i, output in enumerate(network.output)
        ),
    ]


def join(detector: onnx.ModelProto, landmarker: onnx.ModelProto) -> onnx.ModelProto:
    """Both are at OPSET, with their outputs in MediaPipe's order."""
    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": {OPSET}]>
        pose (float[1, 3, {SIDE}, {SIDE}] images)
          => (float[1, 1, 4] boxes, int64[1, 1] labels, float[1, 1] scores,
              float[1, 1, {SIDE}, {SIDE}] masks, float[1, 1, 17, 3] keypoints) {{}}
    """)
    first = compose.add_prefix_graph(detector.graph, "detector/")
    second = compose.add_prefix_graph(landmarker.graph, "landmarker/")
    model.graph.initializer.extend([*constants(), *first.initializer, *second.initializer])
    model.graph.node.extend(
        parsed(BEFORE_DETECTOR)
        + call(first, "detector")
        + parsed(BETWEEN)
        + call(second, "landmarker")
        + parsed(AFTER_LANDMARKER)
    )
    onnx.checker.check_model(model, full_check=True)
    return model
