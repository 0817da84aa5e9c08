import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from pictures import constant_outputs, saved, scene, ultralytics_export


def by_pycocotools(annotations, results, kind="bbox"):
    truth = COCO(annotations)
    evaluation = COCOeval(truth, truth.loadRes(str(results)), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats


def write_annotations(path, images, names, truths):
    content = {
        "info": {},
        "images": [
            {"id": number, "file_name": name, "width": 200, "height": 160}
            for number, name in images.items()
        ],
        "categories": [{"id": number, "name": name} for number, name in names.items()],
        "annotations": [
            {"id": number + 1, "iscrowd": 0, "area": truth["bbox"][2] * truth["bbox"][3]} | truth
            for number, truth in enumerate(truths)
        ],
    }
    path.write_text(json.dumps(content))
    return path


@pytest.mark.parametrize(("seed", "longest"), [(0, 200), (1, 200), (2, 30)])
def test_the_twelve_figures_are_those_of_pycocotools(keel, tmp_path, seed, longest):
    """With crowds, empty images, tied scores and overlaps, and more results than count."""
    random = np.random.default_rng(seed)
    images = {int(number): f"{number}.jpg" for number in random.permutation(500)[:40]}

    def box(image):
        bounds = [*random.integers(0, 15, 2) * 8, *random.integers(1, longest // 4, 2) * 4]
        return {
            "image_id": image,
            "category_id": int(random.choice([7, 2, 90])),
            "bbox": np.float64(bounds).tolist(),
        }

    truths = [box(image) for image in list(images)[:30] for _ in range(random.integers(0, 12))]
    results = [
        truth | {"bbox": (truth["bbox"] + random.integers(0, 3, 4) * 2).tolist()}
        for truth in truths * 2
        if random.random() < 0.7
    ]
    results += [
        box(image) for image in images for _ in range(random.choice([0, 3, 400], p=[0.3, 0.6, 0.1]))
    ]
    results = [
        result | {"score": random.integers(1, 10) / 10} for result in random.permutation(results)
    ]
    for truth in truths:
        truth |= {
            "iscrowd": int(random.random() < 0.15),
            "area": truth["bbox"][2] * truth["bbox"][3] * random.choice([1, 0.5]),
        }
    annotations = write_annotations(
        tmp_path / "truth.json", images, {90: "a", 2: "b", 7: "c", 8: "unseen"}, truths
    )
    (tmp_path / "results.json").write_text(json.dumps(results))
    stats = keel.json("eval", "results.json", ".")["stats"]
    np.testing.assert_allclose(
        stats, by_pycocotools(annotations, tmp_path / "results.json"), atol=1e-9
    )


@pytest.mark.parametrize(
    ("labels", "names", "classes", "warning"),
    [
        ("cat dog motorbike", "dog cat motorcycle", [2, 1, 3], ""),
        ("cat dog bike", "cat dog bicycle", [1, 2, 3], "order"),
        ("cat dog bike", "dog cat bicycle", [2, 1, 3], "missed"),
        ("", "a b c", [1, 2, 3], "order"),
    ],
)
def test_classes_meet_categories_by_name_before_order(
    keel, tmp_path, labels, names, classes, warning
):
    boxes = np.float32([[0, 0, 10, 10], [20, 20, 30, 30], [40, 40, 50, 50]])
    outputs = {"boxes": boxes, "labels": np.int64(classes), "scores": np.float32([0.9, 0.8, 0.7])}
    saved(scene(64, 64), tmp_path / "a.png")
    truths = [
        {"image_id": 1, "category_id": 1 + n, "bbox": [20 * n, 20 * n, 10, 10]} for n in range(3)
    ]
    write_annotations(
        tmp_path / "truth.json", {1: "a.png"}, dict(enumerate(names.split(), 1)), truths
    )
    (tmp_path / "names").write_text(labels.replace(" ", "\n"))
    done = keel(
        "eval",
        constant_outputs(tmp_path / "m.onnx", outputs),
        ".",
        "--labels",
        "names" if labels else "numbers",
        "--json",
    )
    assert json.loads(done.stdout)["AP"] == pytest.approx(2 / 3 if warning == "missed" else 1)
    assert warning in done.stderr if warning else not done.stderr


def test_a_detector_is_measured_on_a_folder(keel, tmp_path, shared):
    names = {1: "astronaut.png", 2: "chelsea.png", 3: "coffee.png", 4: "page.png"}
    for name in names.values():
        with Image.open(shared / "zoo/photos" / name) as image:
            saved(image, tmp_path / "set/images" / name)
    truths = [
        {"image_id": 1, "category_id": 1, "bbox": [20, 20, 345, 490]},
        {"image_id": 2, "category_id": 17, "bbox": [0, 0, 400, 300]},
        {"image_id": 3, "category_id": 47, "bbox": [170, 16, 240, 280]},
    ]
    annotations = write_annotations(
        tmp_path / "set/boxes.json", names, {1: "person", 17: "Cat", 47: "cup"}, truths
    )
    words = "eval", shared / "zoo/yolo-fastest-1.1", "set"
    answer = keel.json(*words, "-o", "found.json")
    np.testing.assert_allclose(
        answer["stats"], by_pycocotools(annotations, tmp_path / "found.json"), atol=1e-9
    )
    assert answer["AP50"] == pytest.approx(1)

    assert "is an input" in keel.error("io", *words, "-o", annotations)
    (tmp_path / "set/images/coffee.png").unlink()
    done = keel(*words, "--json")
    assert (done.returncode, json.loads(done.stdout)["AP50"]) == (1, pytest.approx(2 / 3))
    annotations.write_text('{"images": []}')
    assert "categories" in keel.error("invalid_input", *words)


@pytest.fixture
def half_found(tmp_path):
    """Writes two objects, the second with these keys, and one result. Gives the command."""

    def write(keys):
        truths = [{"image_id": 1, "category_id": 1, "bbox": [99 * i, 0, 50, 50]} for i in (0, 1)]
        (tmp_path / "found.json").write_text(json.dumps([truths[0] | {"score": 0.9}]))
        path = write_annotations(tmp_path / "truth.json", {1: "a.jpg"}, {1: "x"}, truths)
        content = json.loads(path.read_text())
        content["annotations"][1] |= keys
        path.write_text(json.dumps(content))
        return "eval", "found.json", "."

    return write


@pytest.mark.parametrize(
    "keys",
    [
        *({"iscrowd": spelling} for spelling in (None, False, "0", "False", 0.0)),
        {"image_id": "1", "category_id": 1.0},
        {"area": None},
        {"area": float("nan")},
        {"id": 1},
    ],
)
def test_an_annotation_counts_however_it_is_spelled(keel, half_found, keys):
    assert keel.json(*half_found(keys))["AR100"] == 0.5


@pytest.mark.parametrize(
    "keys",
    [
        {"iscrowd": "maybe"},
        {"image_id": 2},
        {"category_id": 0},
        {"area": -1},
        {"area": "2500"},
        {"bbox": []},
        {"bbox": [9, 9, -5, 5]},
    ],
)
def test_an_annotation_that_cannot_count_is_named(keel, half_found, keys):
    assert f"annotations[1].{next(iter(keys))}" in keel.error("invalid_input", *half_found(keys))


def measured_alike(keel, tmp_path, truths, results, key, kind):
    annotations = write_annotations(
        tmp_path / "truth.json", {n: f"{n}.jpg" for n in range(12)}, {1: "a", 2: "b"}, truths
    )
    (tmp_path / "results.json").write_text(json.dumps(results))
    answer = keel.json("eval", "results.json", ".")
    assert 0.05 < answer[key]["AP"] < 0.95
    for figures, own_kind in ((answer[key], kind), (answer, "bbox")):
        expected = by_pycocotools(annotations, tmp_path / "results.json", own_kind)
        np.testing.assert_allclose(figures["stats"], expected, atol=1e-9)


@pytest.mark.parametrize("has_boxes", [False, True])
def test_the_figures_of_masks_are_those_of_pycocotools(keel, tmp_path, has_boxes):
    """Polygons are tiny to large, in parts, cross themselves and leave the image."""
    random = np.random.default_rng(0)
    truths, results = [], []
    for number in range(150):
        reach = random.choice([2, 20, 120])
        parts = random.uniform(0, 160, 2) + random.uniform(-reach, reach, (1 + number % 2, 6, 2))
        polygons = parts.round(number % 3).reshape(-1, 12).tolist()
        runs = coco_mask.merge(coco_mask.frPyObjects(polygons, 160, 200))
        inside = coco_mask.decode(runs)
        place = {"image_id": number % 12, "category_id": 1 + number % 5 // 3}
        box = {"bbox": coco_mask.toBbox(runs).tolist()}
        truths.append(place | box | {"segmentation": polygons, "area": int(inside.sum())})
        if number % 11 == 0:
            ends = np.flatnonzero(np.diff(inside.ravel("F"), prepend=0, append=2))
            counts = {"size": [160, 200], "counts": np.diff(ends, prepend=0).tolist()}
            truths[-1] |= {"iscrowd": 1, "segmentation": counts}
        for shift in random.integers(0, 4, 2):
            found = coco_mask.encode(np.asfortranarray(np.roll(inside, shift, 0)))
            found["counts"] = found["counts"].decode()
            score = {"segmentation": found, "score": random.integers(1, 10) / 10}
            results.append(place | score | (box if has_boxes else {}))
    measured_alike(keel, tmp_path, truths, results, "masks", "segm")


def test_the_figures_of_keypoints_are_those_of_pycocotools(keel, tmp_path):
    """With crowds, people with no labelled point, and more results than count."""
    random = np.random.default_rng(0)
    truths, results = [], []
    for number in range(100):
        corner, side = random.uniform(0, 300, 2), random.uniform(20, 150)
        points = corner + random.uniform(0, side, (17, 2))
        seen = random.integers(0, 3, (17, 1)) * (number % 7 > 0)
        place = {"image_id": number % 12, "category_id": 1}
        labels = {"keypoints": np.hstack([points, seen]).ravel().tolist()}
        labels |= {"num_keypoints": int((seen > 0).sum()), "iscrowd": int(number % 13 == 0)}
        truths.append(place | labels | {"bbox": [*corner, side, side]})
        for error in random.uniform(0, side / 8, 3):
            found = np.hstack([points + random.normal(0, error, (17, 2)), np.ones((17, 1))])
            results.append(place | {"keypoints": found.ravel().tolist(), "score": random.random()})
    measured_alike(keel, tmp_path, truths, results, "keypoints", "keypoints")


@pytest.fixture
def yolo_set(tmp_path):
    """Writes two images, each with this line, and a model of the task that finds it in both."""

    def write(task, line):
        for name in ("1", "street"):
            saved(scene(128, 96), tmp_path / f"set/images/val/{name}.png")
            (tmp_path / "set/labels/val").mkdir(parents=True, exist_ok=True)
            (tmp_path / f"set/labels/val/{name}.txt").write_text(line, encoding="utf-8")
        saved(scene(128, 96), tmp_path / "set/images/val/without labels.png")
        rest, extras = {
            "detect": ([], {}),
            "segment": ([1], {"prototypes": np.ones((1, 16, 16), np.float32)}),
            "pose": ([32, 32, 1], {"kpt_shape": "[1, 3]"}),
        }[task]
        return ultralytics_export(tmp_path, task, [[32, 32, 32, 24, 0, 0.9, *rest]], **extras)

    return write


POLYGON = "1 .25 .25 .75 .25 .75 .75 .25 .75\n"


@pytest.mark.parametrize(
    ("task", "line", "key", "folder"),
    [
        ("detect", "\ufeff1.0\t0.5 0.5  5e-1 0.5 \r\n\r\n", None, "set"),
        ("detect", POLYGON, None, "set/images/val"),
        ("segment", POLYGON, "masks", "set/images/val/"),
        ("pose", "1 .5 .5 .5 .5 .5 .5 2", "keypoints", "set/images"),
    ],
)
def test_yolo_labels_are_found_and_measured(keel, yolo_set, task, line, key, folder):
    """The third result is of an image with nothing in it, and comes last."""
    answer = keel.json("eval", yolo_set(task, line), folder, "-o", "found.json")
    assert (answer["images"], answer["AP"], answer[key]["AP"] if key else 1) == pytest.approx(
        (3, 1, 1)
    )
    assert keel.json("eval", "found.json", folder).items() <= answer.items()


@pytest.mark.parametrize(
    "line",
    [
        "1 .5 .5 .5 .5 .3 .3 2 .4 .4 1",
        "1 .5 .5 .5 .5 .3 .3 .7 .7 0 0",
        "1 .5 .5 .5 .5 .3 .3 .7 .3 .7 .7 .3 .7",
        "1 .5 .5 .5 .5 .4 .42 .6 .42 .5 .52 .41 .6 .59 .6",
        "1 .25 .25 .75 .25 .75 .75 .25 .75",
        "1 .75 .75 .5 .75 .25 .75 .25 .25 .75 .25",
    ],
)
def test_a_plain_detector_tells_poses_from_polygons(keel, yolo_set, line):
    assert keel.json("eval", yolo_set("detect", line), "set")["AP"] == pytest.approx(1)


@pytest.mark.parametrize(
    "line", ["dog .5 .5 .5 .5", "1 64 48 64 48", "1 .5 .5 .5", "2 .5 .5 .5 .5", "1 .5 .5 .5 .5 .9"]
)
def test_a_yolo_label_that_cannot_count_is_named(keel, yolo_set, line):
    message = keel.error("invalid_input", "eval", yolo_set("detect", "\n" + line), "set")
    assert "line 2 of" in message


def test_only_the_chosen_classes_are_measured(keel, yolo_set):
    model = yolo_set("detect", "1 .5 .5 .5 .5\n0 .1 .1 .1 .1")
    assert keel.json("eval", model, "set", "-o", "found.json")["AP"] == pytest.approx(0.5)
    assert keel.json("eval", model, "set", "--classes=dog")["AP"] == pytest.approx(1)
    assert "--classes" in keel.error("usage", "eval", "found.json", "set", "--classes=1")


@pytest.mark.parametrize(("number", "word"), [(0, "skip"), (1, "count")])
def test_yolo_labels_may_skip_or_count_a_background(keel, tmp_path, yolo_set, number, word):
    (tmp_path / "names").write_text("background\ndog\n")
    model = yolo_set("detect", f"{number} .5 .5 .5 .5")
    done = keel("eval", model, "set", "--labels=names", "--json")
    assert json.loads(done.stdout)["AP"] == pytest.approx(1)
    assert f"taken to {word}" in done.stderr
