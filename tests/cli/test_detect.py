import json

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from conftest import SANITIZED
from models import value, write_model
from pictures import constant_outputs, pixels, saved, scene, with_metadata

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


ULTRALYTICS = {"task": "detect", "imgsz": "[64, 64]", "names": "{0: 'a', 1: 'b\\'s \"c\"'}"}
BY_CLASS = [[24, 24, 32, 16, 0.6, 0.9]]
LISTED_ROW = [[8, 16, 40, 32, 0.9, 1]]
TOP_QUERY = [[0.375, 0.375, 0.5, 0.25, 0.9, 1]]


@pytest.mark.parametrize(
    ("metadata", "table"),
    [
        ({}, padded(BY_CLASS, 6).transpose(0, 2, 1)),
        ({"head": "Detect"}, padded(BY_CLASS, 300).transpose(0, 2, 1)),
        (
            {"description": "Ultralytics YOLO11n model trained on rtdetr/data.yaml"},
            padded(BY_CLASS, 84).transpose(0, 2, 1),
        ),
        (
            {"task": "pose", "head": "Pose", "kpt_shape": "[2, 2]"},
            padded([BY_CLASS[0] + [50] * 4], 84).transpose(0, 2, 1),
        ),
        ({"args": "{'batch': 1, 'nms': True}"}, padded([LISTED_ROW[0] + [9] * 51], 77)),
        ({"head": "Detect", "end2end": "True"}, padded(LISTED_ROW, 77)),
        ({"head": "v10Detect"}, padded(LISTED_ROW, 77)),
        ({"head": "RTDETRDecoder"}, padded(TOP_QUERY, 300)),
    ],
)
def test_ultralytics_metadata_settles_everything(keel, tmp_path, photo, metadata, table):
    """Each box has its best class alone, as in Ultralytics' own predictor."""
    inputs = [value("images", [1, 3, "height", "width"])]
    model = constant_outputs(tmp_path / "m.onnx", {"output0": table}, inputs)
    answer = keel.json("detect", with_metadata(model, ULTRALYTICS | metadata), photo)
    if "kpt_shape" in metadata:
        assert answer["detections"][0].pop("keypoints") == [[100, 100, 1]] * 2
    assert answer["detections"] == [
        {"label": 'b\'s "c"', "class": 1, "box": [16, 32, 80, 64], "score": 0.9}
    ]
    assert answer["assumed"] == {}


@pytest.mark.parametrize(
    ("version", "row", "head"),
    [("8.3.9", [*TOP_QUERY[0][:4], 0.6, 0.9], "queries"), ("8.4.60", TOP_QUERY[0], "top-queries")],
)
def test_two_classes_of_an_rt_detr_that_names_no_head(keel, tmp_path, photo, version, row, head):
    model = constant_outputs(tmp_path / "m.onnx", {"output0": padded([row], 300)})
    about = {"description": "Ultralytics rt-detr-l model", "version": version}
    answer = keel.json("detect", with_metadata(model, ULTRALYTICS | about), photo)
    assert [(each["class"], each["score"]) for each in answer["detections"]] == [(1, 0.9)]
    assert answer["assumed"] == {"--head": head}


@pytest.mark.parametrize(
    ("metadata", "phrase"), [({"head": "Novel"}, "--head"), ({"task": "classify"}, "classify")]
)
def test_an_unknown_head_is_not_guessed(keel, yolo, photo, metadata, phrase):
    model = with_metadata(yolo, ULTRALYTICS | metadata)
    assert phrase in keel.error("unsupported", "detect", model, photo)


def test_the_model_type_says_how_logits_are_read(keel, tmp_path, photo):
    """By their shape, these would have a class for "no object"."""
    outputs = {name: table[:, :100] for name, table in detr_sigmoid().items()}
    model = constant_outputs(tmp_path / "m.onnx", outputs)
    assert "no object" in keel.error("unsupported", "detect", model, photo)
    (tmp_path / "config.json").write_text('{"model_type": "conditional_detr", "loss": NaN}')
    answer = keel.json("detect", model, photo)
    assert [each["score"] for each in answer["detections"]] == pytest.approx([0.9, 0.6])
    assert "--head" not in answer["assumed"]
    (tmp_path / "config.json").write_text('{"model_type": "novel"}')
    assert "--head" in keel.error("unsupported", "detect", model, photo)


def noise(low, high, *shape):
    return np.float32(np.random.default_rng(0).uniform(low, high, (1, *shape)))


CONTRADICTIONS = {
    "score of": {"output0": noise(0, 64, 56, 84)},
    "below 0": {"boxes": padded(CORNERS, 3), "scores": noise(-9, -1, 3, 5)},
    "not a number": {"boxes": padded(CORNERS, 3), "scores": noise(0, 1, 3, 5) * np.nan},
    "end before": {"boxes": noise(-1, 1, 500, 4), "scores": noise(0, 0.1, 500, 5)},
    "the class 0.5": {"output0": padded([[24, 24, 32, 16, 0.9, 0.5]], 300)},
    "looks like a class": {"output0": padded([[8, 16, 40, 32, 0.9, 0]], 1200)},
    "looks like the background": {
        "boxes": padded(CORNERS, 200),
        "scores": np.tile(np.float32([0.98, 0.01, 0.01]), (1, 200, 1)),
    },
    "not look like the background": {"boxes": padded(CORNERS, 3), "scores": padded([[0.9, 0]], 3)},
    "in pixels already": {"output": padded([[24, 24, 32, 16, 1, *by_class()[0]]], 84)},
    "--units": {"output0": padded(LISTED / [64, 64, 64, 64, 1, 1], 300)},
}


@pytest.mark.parametrize("phrase", CONTRADICTIONS)
def test_a_guess_that_the_outputs_contradict_is_an_error(keel, tmp_path, photo, phrase):
    model = constant_outputs(tmp_path / "m.onnx", CONTRADICTIONS[phrase])
    assert phrase in keel.error("unsupported", "detect", model, photo)


def test_a_class_past_the_labels_is_an_error(keel, tmp_path, photo):
    model = constant_outputs(tmp_path / "m.onnx", {"output0": padded([[1, 1, 9, 9, 1, 99]], 300)})
    assert "--labels" in keel.error("invalid_input", "detect", model, photo)
    assert keel.json("detect", model, photo, "--labels", "numbers")["detections"][0]["class"] == 99


@pytest.mark.parametrize(("units", "scale"), [("shares", 1), ("pixels", 64)])
def test_no_candidate_of_an_image_changes_the_units(keel, tmp_path, units, scale):
    """The second box has no score, and grows with the image's brightness."""
    weights = {
        "steady": np.float32([[[0.05, 0.05, 0.1, 0.1], [0, 0, 0, 0]]]) * scale,
        "stray": np.float32([[[0, 0, 0, 0], [0, 0, 900, 900]]]),
        "likely": np.float32([[[0.9, 0, 0], [0, 0, 0]]]),
    }
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["brightness"], keepdims=0),
        helper.make_node("Mul", ["stray", "brightness"], ["grown"]),
        helper.make_node("Add", ["steady", "grown"], ["boxes"]),
        helper.make_node("Identity", ["likely"], ["scores"]),
    ]
    outputs = [value("boxes", None), value("scores", None)]
    model = write_model(tmp_path / "m.onnx", nodes, [value("x", [1, 3, 64, 64])], outputs, weights)
    for shade in ("black", "white"):
        saved(Image.new("RGB", (100, 100), shade), tmp_path / f"in/{shade}.png")
    lines = keel.lines("detect", model, "in")
    assert [line["detections"][0]["box"] for line in lines] == [[5, 5, 10, 10]] * 2
    assert lines[0]["assumed"]["--units"] == units


def test_a_confident_stray_does_not_decide_the_units(keel, tmp_path, photo):
    outputs = {
        "boxes": np.float32([[[0.25, 0.25, 0.75, 0.75], [0, 0, 9, 9]]]),
        "scores": np.float32([[[0.5, 0, 0], [0, 0.9, 0.9]]]),
    }
    answer = keel.json("detect", constant_outputs(tmp_path / "m.onnx", outputs), photo)
    assert answer["detections"][-1]["box"] == [32, 32, 96, 96]


def test_a_map_of_the_image_is_no_table_of_boxes(keel, tmp_path, photo):
    model = constant_outputs(tmp_path / "m.onnx", {"depth": noise(0, 1, 64, 64)})
    assert "no detector" in keel.error("unsupported", "detect", model, photo)


@pytest.mark.parametrize(
    ("flags", "count"), [((), 400), (("--max-boxes", 350), 350), (("--threshold", 0.01), 400)]
)
def test_every_object_of_a_crowd_is_found(keel, tmp_path, photo, flags, count):
    """Each has 60 candidates, which all score above the next one's."""
    at = np.arange(500)
    scores = np.where(at < 400, 0.95 - at / 1000, 0.1)
    rows = np.column_stack([at % 20 * 9, at // 20 * 9, *np.full((2, 500), 8), scores])
    table = np.hstack([rows, np.tile([0, 1, 0], (500, 1))]).repeat(60, 0)
    model = constant_outputs(tmp_path / "m.onnx", {"output0": np.float32(table[None])})
    found = keel.json("detect", model, photo, *flags)["detections"]
    np.testing.assert_allclose([each["score"] for each in found], scores[:count], atol=1e-5)


def test_the_mask_says_where_the_padding_is(keel, tmp_path):
    """The score is the share of the mask that is set."""
    nodes = [
        helper.make_node("Cast", ["pixel_mask"], ["mask"], to=1),
        helper.make_node("ReduceMean", ["mask"], ["share"], keepdims=0),
        helper.make_node("Mul", ["share", "one"], ["scores"]),
        helper.make_node("Identity", ["corners"], ["boxes"]),
    ]
    inputs = [value("x", [1, 3, 64, 64]), value("pixel_mask", [1, 8, 8], np.int64)]
    weights = {"one": np.float32([[[1]]]), "corners": CORNERS[None, :1]}
    outputs = [value("boxes", None), value("scores", None)]
    model = write_model(tmp_path / "m.onnx", nodes, inputs, outputs, weights)
    answer = keel.json(
        "detect", model, saved(scene(80, 60), tmp_path / "a.png"), "--resize", "corner"
    )
    assert answer["detections"][0]["score"] == 0.75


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
def test_darknet_models_find_what_opencv_does(keel, shared, tmp_path, name):
    """OpenCV resizes in its own way, and does not read `nms_kind`."""
    folder = shared / "zoo" / name
    expected = json.loads((folder / "detections.json").read_text())["photos"]
    (tmp_path / "m.cfg").write_text((folder / "model.cfg").read_text().replace("nms_kind", "#"))
    flags = "--weights", folder / "model.weights", "--labels", folder / "labels.txt"
    lines = keel.lines("detect", "m.cfg", shared / "zoo/photos", *flags, "--filter", "linear")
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
    if SANITIZED:  # A larger image only gives the same kernels more rows.
        flags += ["--size", 96]
    answer = keel.json("detect", zoo / "yolo-fastest-1.1", zoo / "photos/astronaut.png", *flags)
    assert answer["detections"][0]["label"] == "person"


def test_a_saved_engine_detects_alike(keel, shared):
    folder, photo = shared / "zoo/yolo-fastest-1.1", shared / "zoo/photos/coffee.png"
    keel.text("build", folder / "model.cfg", "-o", "yolo.keel")
    found = keel.json("detect", "yolo.keel", photo)["detections"]
    assert found == keel.json("detect", folder, photo)["detections"]
    assert [each["label"] for each in found] == ["cup", "diningtable", "cup"]


def test_a_darknet_model_takes_other_sizes_and_says_which(keel, shared):
    words = "detect", shared / "zoo/yolo-fastest-1.1", shared / "zoo/photos/astronaut.png", "--size"
    assert keel.json(*words, "384x256")["detections"][0]["label"] == "person"
    assert keel.json(*words, "300", "--resize", "fit")["assumed"] == {"--multiple": "32"}
    message = keel.error("invalid_input", *words, "400x400")
    assert "multiples of 32, such as 384x384 or 416x416" in message
