"""The graph that examples/pose puts around MediaPipe's models, with constants in their place."""

import numpy as np
import onnx
from pycocotools import mask as coco_mask

import two_stages
from models import value
from pictures import constant_outputs, saved, scene


def stand_in(path, side, outputs):
    named = {f"y{i}": np.float32(array) for i, array in enumerate(outputs)}
    return onnx.load(constant_outputs(path, named, [value("x", [1, side, side, 3])]))


def test_a_pose_comes_back_from_a_turned_crop(keel, tmp_path):
    """The hips are at (320, 320), and the head to the right. The crop covers 320 pixels."""
    rows, logits = np.zeros((1, 2254, 12)), np.full((1, 2254, 1), -9.0)
    middle = 2 * 28**2 + 2 * 14**2 + 6 * 24  # The anchors at the image's centre.
    rows[0, middle, 4:8] = 0, 0, 44.8, 0
    logits[0, middle] = np.log(3)

    landmarks = np.tile([128.0, 128, 0, 0, 9], (39, 1))
    landmarks[0, :2] = 128, 48  # The nose.
    landmarks[11, :2] = 168, 96  # The left shoulder.
    matte = np.full((1, 256, 256, 1), -9.0)
    matte[0, 32:192, 96:176] = 9

    detector = stand_in(tmp_path / "a.onnx", 224, [rows, logits])
    outputs = [landmarks.reshape(1, -1), [[0.9]], matte]
    model = two_stages.join(detector, stand_in(tmp_path / "b.onnx", 256, outputs))
    onnx.save(model, tmp_path / "pose.onnx")
    photo = saved(scene(640, 640), tmp_path / "photo.png")
    (found,) = keel.json("detect", tmp_path / "pose.onnx", photo)["detections"]

    assert (found["label"], found["score"]) == ("person", 0.75)
    expected = np.tile([320, 320, 0.5], (17, 1))
    expected[0, :2], expected[5, :2] = (420, 320), (360, 370)
    np.testing.assert_allclose(found["keypoints"], expected, atol=0.02)
    np.testing.assert_allclose(found["box"], [240.5, 280.5, 439.5, 379.5], atol=0.02)
    assert coco_mask.area(found["mask"]) == 200 * 100
