"""`keel classify`, and the preprocessing and labels that it shares with `detect`."""

import json

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from models import value, write_model
from pictures import constant_outputs, saved, scene

SIDE = 8
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC


@pytest.fixture
def seen(keel, tmp_path):
    """What the model is fed, [side, side, 3]: each of its elements is a class's score."""
    nodes = [helper.make_node("Flatten", ["x"], ["y"])]
    write_model(
        tmp_path / "net/onnx/model.onnx",
        nodes,
        [value("x", ["n", 3, SIDE, SIDE])],
        [value("y", None)],
    )

    def fed(image, *flags):
        path = saved(image, tmp_path / "photo.png")
        answer = keel.json(
            "classify", "net", path, "--top", 999, "--scores", "probabilities", *flags
        )
        scores = [
            each["score"] for each in sorted(answer["classes"], key=lambda each: each["class"])
        ]
        return np.reshape(scores, (3, SIDE, SIDE)).transpose(1, 2, 0), answer["assumed"]

    return fed


@pytest.mark.parametrize(
    ("config", "size", "box", "resample"),
    [
        ({"size": 8}, (8, 8), (0, 0, 8, 8), BILINEAR),
        ({"size": [8, 8]}, (8, 8), (0, 0, 8, 8), BILINEAR),
        ({"size": {"height": 8, "width": 8}, "resample": 3}, (8, 8), (0, 0, 8, 8), BICUBIC),
        ({"size": 8, "crop_pct": 0.8, "resample": 3}, (16, 10), (4, 1, 12, 9), BICUBIC),
        (
            {
                "size": {"shortest_edge": 12},
                "do_center_crop": True,
                "crop_size": {"height": 8, "width": 8},
            },
            (19, 12),
            (5, 2, 13, 10),
            BILINEAR,
        ),
    ],
)
def test_a_hugging_face_folder_says_how_to_preprocess(seen, tmp_path, config, size, box, resample):
    (tmp_path / "net/preprocessor_config.json").write_text(
        json.dumps(config | IMAGENET), "utf-8-sig"
    )
    image = scene(97, 60)
    fed, assumed = seen(image)
    levels = (fed * IMAGENET["image_std"] + IMAGENET["image_mean"]) * 255
    np.testing.assert_allclose(levels, image.resize(size, resample).crop(box), atol=1.01)
    assert assumed == {}


def test_guesses_are_said_and_flags_replace_them(seen):
    image = scene(16, 8)
    assert seen(image)[1].items() >= {"--mean": "0.485,0.456,0.406", "--crop": "0.875"}.items()
    flags = "--resize letterbox --fill 114 --filter linear --channels bgr --range 255"
    fed, assumed = seen(image, *flags.split(), "--mean", "1,2,3", "--std", 2)
    expected = np.full((SIDE, SIDE, 3), 114.0)
    expected[2:6] = np.reshape(image, (4, 2, 8, 2, 3)).mean((1, 3))
    np.testing.assert_allclose(fed * 2 + [1, 2, 3], expected[..., ::-1], atol=0.51)
    assert assumed == {}


@pytest.mark.parametrize("size", [(1, 1), (3, 1500), (1100, 2)])
def test_any_shape_of_image_will_do(seen, size):
    fed, _ = seen(Image.new("RGB", size, (51, 102, 255)), "--mean", 0, "--std", 1)
    np.testing.assert_allclose(fed, np.broadcast_to([0.2, 0.4, 1], fed.shape), atol=1e-5)


@pytest.fixture
def ranked(keel, tmp_path):
    logits = np.log(np.float32([[0.2, 0.7, 0.1]] * 2))
    constant_outputs(
        tmp_path / "model.onnx", {"logits": logits}, [value("x", [2, 9, 9, 3], np.uint8)]
    )
    return "classify", "model.onnx", saved(scene(9, 9), tmp_path / "photo.jpg")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.txt", "ant\nbée\ncat"),
        ("labels.txt", "\ufeffant \r\nbée\r\ncat\r\n\r\n"),
        ("model.names", "ant\rbée\rcat\r"),
        ("labels.txt", "background\nant\nbée\ncat\n"),
        ("config.json", '{"id2label": {"2": "cat", "0": "ant", "1": "bée"}}'),
    ],
)
def test_labels_beside_the_model_name_the_classes(keel, tmp_path, ranked, name, text):
    (tmp_path / name).write_bytes(text.encode())
    classes = keel.json(*ranked)["classes"]
    assert [(each["label"], round(each["score"], 3)) for each in classes] == [
        ("bée", 0.7),
        ("ant", 0.2),
        ("cat", 0.1),
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a\nb\nc".encode("utf-16"), "UTF-8"),
        ("a\nbé\nc".encode("latin-1"), "UTF-8"),
        (b"a\nb", "2 names"),
    ],
)
def test_labels_that_do_not_fit_are_refused(keel, tmp_path, ranked, data, cause):
    (tmp_path / "names.txt").write_bytes(data)
    assert cause in keel.error("invalid_input", *ranked, "--labels", "names.txt")


@pytest.mark.parametrize(
    "flags", [("--top", "0"), ("--mean", "1,2"), ("--fill", "3"), ("--resize", "x")]
)
def test_a_bad_setting_is_wrong_usage(keel, ranked, flags):
    assert flags[0] in keel.error("usage", *ranked, *flags)


def test_a_folder_without_a_model_says_how_to_make_one(keel, tmp_path):
    (tmp_path / "net").mkdir()
    assert "export onnx" in keel.error("invalid_model", "classify", "net", "photo.jpg")


def test_a_trained_model_knows_a_cat(keel, shared):
    flags = "--channels bgr --range 255 --mean 0 --std 1"
    model, photo = shared / "zoo/squeezenet-fp16", shared / "zoo/photos/chelsea.png"
    assert keel.json("classify", model, photo, *flags.split())["classes"][0]["class"] == 285
