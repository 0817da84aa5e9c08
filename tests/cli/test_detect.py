import json

import numpy as np
import onnx
import pytest

from models import value
from pictures import constant_outputs, pixels, saved, scene

# In a 64x64 input: a dog, a near copy of it, and a cat. The photo is twice as large.
CORNERS = np.float32([[8, 16, 40, 32], [9, 16, 41, 32], [32, 36, 56, 60]])
CENTRES = np.hstack([(CORNERS[:, :2] + CORNERS[:, 2:]) / 2, CORNERS[:, 2:] - CORNERS[:, :2]])
SCORES = np.float32([0.9, 0.8, 0.6])
CLASSES = np.int64([16, 16, 15])
KEPT = [0, 2]


def padded(rows, count, fill=0):
    return np.pad(np.float32(rows), [(0, count - len(rows)), (0, 0)], constant_values=fill)[None]


def by_class(count=80, offset=0):
    return np.eye(count, dtype=np.float32)[CLASSES + offset] * SCORES[:, None]


def yolox():
    rows = np.zeros((1, 64 + 16 + 4, 85), np.float32)
    for (x, y, width, height), scores, row in zip(
        CENTRES / 16, by_class(), (5, 6, 10), strict=True
    ):
        rows[0, 64 + row] = [x - row % 4, y - row // 4, np.log(width), np.log(height), 1, *scores]
    return {"output": rows}


def detr():
    probabilities = by_class(92, 2)[KEPT] + 1e-9
    probabilities[:, -1] = 1 - SCORES[KEPT]
    return {
        "logits": padded(np.log(probabilities), 100),
        "pred_boxes": padded(CENTRES[KEPT] / 64, 100),
    }


def detr_sigmoid():
    scores = by_class()[KEPT] + 1e-9
    logits = padded(np.log(scores / (1 - scores)), 300, -20)
    return {"logits": logits, "pred_boxes": padded(CENTRES[KEPT] / 64, 300)}


LISTED = np.column_stack([CORNERS, SCORES, CLASSES])[KEPT]
HEADS = {
    "yolov5": {"output0": padded(np.column_stack([CENTRES, [0.5] * 3, by_class() * 2]), 252)},
    "yolov5 in shares": {
        "output0": padded(np.column_stack([CENTRES / 64, [1] * 3, by_class()]), 3)
    },
    "yolov8": {"output0": padded(np.hstack([CENTRES, by_class()]), 3).transpose(0, 2, 1)},
    "yolov8 with masks": {
        "output0": padded(np.hstack([CENTRES, by_class(), np.ones((3, 32))]), 3)
        .repeat(50, 1)
        .transpose(0, 2, 1),
        "output1": np.zeros((1, 32, 16, 16), np.float32),
    },
    "yolov10": {"output0": padded(LISTED, 300)},
    "yolov7": {"output": np.float32(np.column_stack([[0, 0], LISTED[:, [0, 1, 2, 3, 5, 4]]]))},
    "yolox": yolox(),
    "boxes": {"boxes": padded(CORNERS / 64, 3)[:, :, None], "confs": padded(by_class(), 3)},
    "queries": {"output0": padded(np.hstack([CENTRES / 64, by_class()])[KEPT], 300)},
    "detr": detr(),
    "detr-sigmoid": detr_sigmoid(),
    "lists": {
        "num_dets": np.int32([[2]]),
        "det_boxes": CORNERS[None, KEPT],
        "det_scores": SCORES[None, KEPT],
        "det_classes": np.int32(CLASSES[None, KEPT]),
    },
    "torchvision": {"7": CORNERS[KEPT], "8": CLASSES[KEPT] + 2, "9": SCORES[KEPT]},
    "tensorflow": {
        "detection_anchor_indices": np.float32([[5, 6]]),
        "detection_boxes": CORNERS[None, KEPT][..., [1, 0, 3, 2]] / 64,
        "detection_classes": np.float32(CLASSES[None, KEPT] + 2),
        "detection_scores": SCORES[None, KEPT],
        "num_detections": np.float32([2]),
    },
}


@pytest.fixture
def photo(tmp_path):
    return saved(scene(128, 128), tmp_path / "photo.png")


@pytest.mark.parametrize("head", HEADS)
def test_each_head_is_recognised_and_decoded(keel, tmp_path, photo, head):
    inputs = [value("images", [1, 64, 64, 3], np.uint8)] if head == "tensorflow" else None
    answer = keel.json("detect", constant_outputs(tmp_path / "m.onnx", HEADS[head], inputs), photo)
    assert answer["assumed"]["--head"] == head.split()[0]
    found = answer["detections"]
    assert [each["label"] for each in found] == ["dog", "cat"]
    np.testing.assert_allclose([each["score"] for each in found], SCORES[KEPT], atol=1e-4)
    np.testing.assert_allclose([each["box"] for each in found], CORNERS[KEPT] * 2, atol=0.02)


@pytest.mark.parametrize(
    ("metadata", "head", "width"),
    [
        ({"args": "{'batch': 1, 'nms': True}"}, "yolov10", 57),
        ({"description": "Ultralytics rt-detr-l model"}, "queries", 6),
        ({}, "yolov10", 6),
    ],
)
def test_ultralytics_metadata_settles_the_head_and_the_size(
    keel, tmp_path, photo, metadata, head, width
):
    inputs = [value("images", [1, 3, "height", "width"])]
    model = onnx.load(
        constant_outputs(
            tmp_path / "m.onnx", {"output0": np.zeros((1, 50, width), np.float32)}, inputs
        )
    )
    onnx.helper.set_model_props(
        model, metadata | {"task": "detect", "imgsz": "[32, 64]", "names": "{0: 'a', 1: \"b's\"}"}
    )
    onnx.save(model, tmp_path / "m.onnx")
    assumed = keel.json("detect", "m.onnx", photo)["assumed"]
    assert assumed["--head"] == head
    assert not assumed.keys() & {"--size", "--labels"}


def test_iou_also_suppresses_a_list_if_it_is_given(keel, tmp_path, photo):
    model = constant_outputs(
        tmp_path / "m.onnx", {"boxes": CORNERS, "labels": CLASSES, "scores": SCORES}
    )
    assert len(keel.json("detect", model, photo)["detections"]) == 3
    assert len(keel.json("detect", model, photo, "--iou", 0.5)["detections"]) == 2


@pytest.fixture
def yolo(tmp_path):
    return constant_outputs(tmp_path / "yolo.onnx", HEADS["yolov8"])


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        (("--iou", 0.99), 3),
        (("--threshold", 0.7), 1),
        (("--threshold", 1), 0),
        (("--max-boxes", 1), 1),
    ],
)
def test_flags_limit_the_boxes(keel, yolo, photo, flags, count):
    assert len(keel.json("detect", yolo, photo, *flags)["detections"]) == count


def test_a_letterbox_is_undone_for_each_size_in_a_folder(keel, tmp_path, yolo):
    for name, size in {"a.jpg": (128, 64), "b.jpg": (320, 640)}.items():
        saved(scene(*size), tmp_path / "in" / name)
    boxes = [line["detections"][0]["box"] for line in keel.lines("detect", yolo, "in")]
    assert boxes == [[16, 0, 80, 32], [-80, 160, 240, 320]]


def test_boxes_are_drawn(keel, tmp_path, yolo, photo):
    keel.text("detect", yolo, photo, "-o", "drawn.png")
    changed = (pixels(tmp_path / "drawn.png") != pixels(photo)).any(-1)
    assert changed[40:60, 16].all()
    assert not changed[40:60, 18:60].any()


def test_another_kind_of_model_is_refused_with_its_outputs(keel, conv, photo):
    assert '"features" float32 [?, 8, 16, 16]' in keel.error(
        "unsupported", "detect", conv.model, photo
    )


@pytest.mark.parametrize(
    "name", ["yolo-fastest-1.1", "mobilenetv2-yolov3-nano", "yoloface-500k-v2"]
)
def test_darknet_models_find_what_opencv_does(keel, shared, name):
    expected = json.loads((shared / "zoo" / name / "detections.json").read_text())["photos"]
    lines = keel.lines("detect", shared / "zoo" / name / "model.cfg", shared / "zoo/photos")
    assert len(lines) == len(expected)
    for line in lines:
        wanted = expected[line["image"].rpartition("/")[2]]
        assert [each["label"] for each in line["detections"]] == [each["label"] for each in wanted]
        for found, box in zip(line["detections"], wanted, strict=True):
            assert found["score"] == pytest.approx(box["score"], abs=0.02)
            assert found["box"] == pytest.approx(
                [box[key] for key in ("x0", "y0", "x1", "y1")], abs=2
            )


@pytest.mark.parametrize("flags", [(), ("--isolate",), ("--precision", "fp16")])
def test_deim_finds_the_cup(keel, shared, flags):
    answer = keel.json(
        "detect", shared / "zoo/deimv2-atto", shared / "zoo/photos/coffee.png", *flags
    )
    cup = next(each for each in answer["detections"] if each["label"] == "cup")
    assert cup["score"] > 0.7
    assert cup["box"] == pytest.approx([171, 16, 411, 293], abs=8)


@pytest.mark.parametrize("samples", [False, True])
def test_int8_is_calibrated_on_images(keel, shared, samples):
    zoo = shared / "zoo"
    flags = ["--precision", "int8", *(["--calibration", zoo / "photos"] if samples else [])]
    answer = keel.json("detect", zoo / "yolo-fastest-1.1", zoo / "photos/astronaut.png", *flags)
    assert answer["detections"][0]["label"] == "person"


def test_a_saved_engine_detects_alike(keel, shared):
    folder, photo = shared / "zoo/yolo-fastest-1.1", shared / "zoo/photos/coffee.png"
    keel.text("build", folder / "model.cfg", "-o", "yolo.keel")
    saved_answer = keel.json("detect", "yolo.keel", photo, "--labels", folder / "labels.txt")
    assert [each["label"] for each in saved_answer["detections"]] == ["cup", "diningtable"]
