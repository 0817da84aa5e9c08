"""Masks, keypoints, oriented boxes, choices of classes, and tracks."""

import numpy as np
import pytest
from onnx import helper
from PIL import Image
from pycocotools import mask as coco_mask

from models import value, write_model
from pictures import constant_outputs, saved, scene, ultralytics_export

# The photo is 128x96, so in a 64x64 input it is halved, and lies 8 pixels down.
CENTRE = [24, 24, 32, 16]
CORNERS = [8, 16, 40, 32]
IN_PHOTO = [16, 16, 80, 48]


@pytest.fixture
def photo(tmp_path):
    return saved(scene(128, 96), tmp_path / "photo.png")


def detections(keel, *words):
    return keel.json("detect", *words)["detections"]


@pytest.mark.parametrize("start", [[*CENTRE, 0.1, 0.9], [*CORNERS, 0.9, 1]], ids=["raw", "listed"])
def test_a_mask_is_a_sum_of_prototypes_inside_its_box(keel, tmp_path, photo, start):
    """The prototypes are each cell's x, y and 1, so the sum is positive on one side of a line."""
    centres = np.arange(16) * 4 + 2
    prototypes = np.float32([*np.meshgrid(centres, centres), np.ones((16, 16))])
    empty = np.add([*start, 0, 0, -1], [0, 20, 0, 20 * (start[5] == 1), 0, 0, 0, 0, 0])
    rows = [[*start, -1, -2, 70.1], empty]
    model = ultralytics_export(tmp_path, "segment", rows, start[5] == 1, prototypes=prototypes)
    (found,) = detections(keel, model, photo)
    y, x = np.mgrid[:96, :128] + 0.5
    in_box = (x > 16) & (x < 80) & (y > 16) & (y < 48)
    expected = np.uint8(in_box & (x / 2 + 2 * (y / 2 + 8) < 70.1))
    assert found["box"] == IN_PHOTO
    encoded = coco_mask.encode(np.asfortranarray(expected))
    assert found["mask"] == {"size": [96, 128], "counts": encoded["counts"].decode()}


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([[10, 20, 0.75], [70, 2, 0.25]], [[20, 24, 0.75], [128, 0, 0.25]]),
        ([[10, 20], [30, 40]], [[20, 24, 1], [60, 64, 1]]),
    ],
)
def test_keypoints_are_in_the_image(keel, tmp_path, photo, points, expected):
    rows = [[*CENTRE, 0, 0.9, *np.ravel(points)]]
    model = ultralytics_export(tmp_path, "pose", rows, kpt_shape=str(list(np.shape(points))))
    assert [found["keypoints"] for found in detections(keel, model, photo)] == [expected]


def test_oriented_boxes_that_only_cross_are_both_kept(keel, tmp_path, photo):
    """Their upright boxes are the same. The last is a near copy of the first."""
    angle = np.arctan2(3, 4)
    turns = [(0.9, angle), (0.8, -angle), (0.7, angle + 0.02)]
    rows = [[32, 32, 40, 5, score, 0, turn] for score, turn in turns]
    first, second = detections(keel, ultralytics_export(tmp_path, "obb", rows), photo)
    assert first["corners"] == [[93, 76], [99, 68], [35, 20], [29, 28]]
    assert first["box"] == second["box"] == [29, 20, 99, 76]


LISTS = {"7": np.float32([CORNERS] * 2), "8": np.int64([1, 1]), "9": np.float32([0.1, 0.9])}


@pytest.mark.parametrize("side", [64, 8], ids=["of the image", "of the box"])
def test_an_rcnn_gives_masks(keel, tmp_path, side):
    masks = np.full((2, 1, side, side), 0.4, np.float32)
    masks[1, :, : side // 2] = 0.6
    model = constant_outputs(tmp_path / "m.onnx", LISTS | {"10": masks})
    (found,) = detections(keel, model, saved(scene(64, 64), tmp_path / "a.png"))
    expected = np.zeros((64, 64))
    expected[np.s_[:32] if side == 64 else np.s_[16:24, 8:40]] = 1
    np.testing.assert_array_equal(coco_mask.decode(found["mask"]), expected)


def test_an_rcnn_gives_keypoints(keel, tmp_path):
    points = np.float32([[[0, 0, 1]] * 2, [[9, 20, 1], [30, 31, 1]]])
    outputs = LISTS | {"10": points, "end_scores.7": np.float32([[0, 0], [0, np.log(3)]])}
    image = saved(scene(64, 64), tmp_path / "a.png")
    (found,) = detections(keel, constant_outputs(tmp_path / "m.onnx", outputs), image)
    assert found["keypoints"] == [[9, 20, 0.5], [30, 31, 0.75]]


@pytest.mark.parametrize(
    ("flags", "labels"),
    [
        ([], ["cat", "dog"]),
        (["--agnostic"], ["cat"]),
        (["--classes", "Dog", "--agnostic"], ["dog"]),
        (["--classes", "0, dog", "--max-boxes", "1"], ["cat"]),
    ],
)
def test_classes_are_chosen_before_suppression(keel, tmp_path, photo, flags, labels):
    model = ultralytics_export(tmp_path, "detect", [[*CENTRE, 0.9, 0], [*CENTRE, 0, 0.8]])
    assert [found["label"] for found in detections(keel, model, photo, *flags)] == labels


@pytest.mark.parametrize("classes", ["bird", "2", "cat,", "-1"])
def test_a_class_that_the_model_lacks_is_refused(keel, tmp_path, photo, classes):
    model = ultralytics_export(tmp_path, "detect", [[*CENTRE, 0.9, 0]])
    assert "cat, dog" in keel.error("usage", "detect", model, photo, f"--classes={classes}")


def tracks_of(keel, folder, frames, names=None):
    """Each frame's objects are (x, y, score), and its pixels spell them out for the model."""
    for number, objects in enumerate(frames):
        rows = np.zeros((50, 6), np.uint8)
        for row, (x, y, score) in zip(rows, objects, strict=False):
            row[:5] = x, y, x + 30, y + 30, score * 250
        saved(
            Image.fromarray(rows), folder / f"frames/{names[number] if names else 100 + number}.png"
        )
    nodes = [
        helper.make_node("Mul", ["x", "scales"], ["scaled"]),
        helper.make_node("Reshape", ["scaled", "shape"], ["y"]),
    ]
    weights = {"scales": np.float32([255] * 4 + [1.02, 0]), "shape": np.int64([1, 50, 6])}
    ports = [value("x", [1, 1, 50, 6])], [value("y", [1, 50, 6])]
    model = write_model(folder / "reader.onnx", nodes, *ports, weights)
    lines = keel.lines("detect", model, "frames", "--track", "--concurrency=3", "--head=yolov10")
    return [[found["track"] for found in line["detections"]] for line in lines]


def test_tracks_survive_a_crossing_and_a_gap(keel, tmp_path):
    """The first is doubtful while they cross, the second is then hidden, and a third comes late."""
    frames, expected = [], []
    for time in range(24):
        objects = {1: (8 * time, 50, 0.16 if 10 <= time < 13 else 0.9)}
        if not 14 <= time < 19:
            objects[2] = 184 - 8 * time, 54, 0.8
        if time >= 20:
            objects[3] = 100, 200, 0.7
        frames.append(objects.values())
        expected.append([track for track, (_, _, score) in objects.items() if score > 0.25])
    assert tracks_of(keel, tmp_path, frames) == expected


def test_tracks_are_assigned_together(keel, tmp_path):
    """The best single pair would leave one track and one object alone."""
    frames = [[(20, 9, 0.9), (36, 9, 0.8)], [(10, 9, 0.9), (27, 9, 0.8)]]
    assert tracks_of(keel, tmp_path, frames) == [[1, 2], [1, 2]]


def test_objects_that_fit_alike_keep_their_tracks_in_order(keel, tmp_path):
    assert tracks_of(keel, tmp_path, [[(20, 9, 0.9)] * 3] * 8) == [[1, 2, 3]] * 8


def test_a_folder_keeps_its_tracks_past_a_subfolder(keel, tmp_path):
    first, second = (20, 9, 0.9), (120, 9, 0.8)
    frames = [[first, second], [second], [second]]
    assert tracks_of(keel, tmp_path, frames, ["a", "b/a", "c"]) == [[1, 2], [1], [2]]
