"""`keel classify`, and the preprocessing and labels that it shares with `detect`."""

import json

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from models import value, write_model
from pictures import constant_outputs, saved, scene, with_metadata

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


def cut(image, size, box, resample=BICUBIC):
    return np.float64(image.resize(size, resample).crop(box))


WHOLE = 0, 0, 8, 8
PLAIN = {"do_rescale": False, "do_normalize": False}


@pytest.mark.parametrize(
    ("family", "keys", "expected"),
    [
        ("ViT", {"size": 8}, lambda x: cut(x, (8, 8), WHOLE, BILINEAR) / 127.5 - 1),
        *(
            ("ViT", {"size": 8, "resample": n} | PLAIN, lambda x, n=n: cut(x, (8, 8), WHOLE, n))
            for n in (0, 1, 4, 5)
        ),
        (
            "MobileViT",
            {"size": 10, "crop_size": 8, "do_rescale": False} | IMAGENET,
            lambda x: cut(x, (16, 10), (4, 1, 12, 9))[..., ::-1],
        ),
        (
            "EfficientNet",
            {"size": 8, "rescale_factor": 1 / 127.5, "rescale_offset": True},
            lambda x: (cut(x, (8, 8), WHOLE) / 127.5 - 1.5) / 0.25,
        ),
        ("Levit", {"size": 8, "crop_size": 8} | PLAIN, lambda x: cut(x, (14, 9), (3, 0, 11, 8))),
        (
            "PoolFormer",
            {"size": 8, "crop_size": 8, "crop_pct": 0.8} | PLAIN,
            lambda x: cut(x, (16, 10), (4, 1, 12, 9)),
        ),
        ("CLIP", {"size": 5, "crop_size": 8} | PLAIN, lambda x: cut(x, (8, 5), (0, -1, 8, 7))),
        (
            "Detr",
            {"size": {"max_height": 8, "max_width": 8}, "pad_size": {"height": 8, "width": 8}}
            | {"do_rescale": False, "image_mean": 100, "image_std": 1},
            lambda x: np.pad(
                cut(x, (8, 4), (0, 0, 8, 4), BILINEAR) - 100, [(0, 4), (0, 0), (0, 0)]
            ),
        ),
    ],
)
def test_each_processor_has_its_own_ways(seen, tmp_path, family, keys, expected):
    config = keys | {"image_processor_type": f"{family}ImageProcessor"}
    (tmp_path / "net/preprocessor_config.json").write_text(json.dumps(config))
    image = scene(97, 60)
    level = np.max(
        expected(Image.new("RGB", (97, 60), "white")) - expected(image.point(lambda _: 0))
    )
    fed, assumed = seen(image)
    np.testing.assert_allclose(fed, expected(image), atol=1.01 * level / 255)
    assert assumed == {}


def test_pillows_roundings_are_kept(seen):
    """At twice the size, a quarter of the sums end in a half."""
    image = scene(4, 4)
    flags = "--resize stretch --filter bilinear --range 255 --mean 0 --std 1"
    fed, _ = seen(image, *flags.split())
    np.testing.assert_array_equal(fed, image.resize((8, 8), BILINEAR))


def test_timm_and_ultralytics_crop_as_torchvision_does(seen, tmp_path):
    """It rounds an offset of 3.5 up."""
    image = scene(113, 60)
    timm = {
        "input_size": [3, 8, 8],
        "crop_pct": 1,
        "interpolation": "bilinear",
        "mean": 0,
        "std": 1,
    }
    (tmp_path / "net/config.json").write_text(json.dumps({"pretrained_cfg": timm}))
    expected = cut(image, (15, 8), (4, 0, 12, 8), BILINEAR)
    np.testing.assert_allclose(seen(image)[0] * 255, expected, atol=1.01)
    (tmp_path / "net/config.json").unlink()
    with_metadata(tmp_path / "net/onnx/model.onnx", {"task": "classify", "imgsz": "[8, 8]"})
    np.testing.assert_allclose(seen(image)[0] * 255, expected, atol=1.01)


@pytest.mark.parametrize(
    ("config", "phrase"),
    [
        ({"image_processor_type": "NovelImageProcessor"}, "NovelImageProcessor"),
        ({"image_processor_type": "ViTImageProcessor", "do_sharpen": True}, "do_sharpen"),
        ({"size": 8, "antialias": False}, "antialias"),
        ({"size": {"longest_edge": 8}, "image_mean": 0, "image_std": 1}, '"size"'),
    ],
)
def test_what_keel_cannot_follow_is_left_to_flags(keel, seen, tmp_path, config, phrase):
    (tmp_path / "net/processor_config.json").write_text(json.dumps({"image_processor": config}))
    message = keel.error("unsupported", "classify", "net", saved(scene(8, 8), tmp_path / "a.png"))
    assert phrase.strip('"') in message
    assert "--resize" in message
    fed, _ = seen(scene(8, 8), "--resize", "stretch", "--mean", 0, "--std", 1)
    np.testing.assert_allclose(fed * 255, scene(8, 8), atol=0.01)


def test_a_value_of_the_wrong_type_is_named(keel, tmp_path, ranked):
    (tmp_path / "preprocessor_config.json").write_text('{"size": {"height": "9", "width": 9}}')
    assert '"size.height" in "preprocessor_config.json"' in keel.error("invalid_input", *ranked)


def test_a_model_that_takes_bytes_is_not_given_normalised_ones(keel, tmp_path):
    nodes = [
        helper.make_node("Cast", ["x"], ["t"], to=1),
        helper.make_node("Flatten", ["t"], ["y"]),
    ]
    write_model(
        tmp_path / "m.onnx", nodes, [value("x", [1, 3, 1, 1], np.uint8)], [value("y", None)]
    )
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"size": 1} | IMAGENET))
    photo = saved(Image.new("RGB", (1, 1), (200, 90, 7)), tmp_path / "a.png")
    classes = keel.json("classify", "m.onnx", photo, "--scores", "probabilities")["classes"]
    assert [each["score"] for each in classes] == [200, 90, 7]


def test_a_saved_engine_answers_as_its_folder_does(keel, seen, tmp_path):
    config = {"size": 8, "do_flip_channel_order": True} | IMAGENET
    (tmp_path / "net/preprocessor_config.json").write_text(json.dumps(config))
    (tmp_path / "net/labels.txt").write_text("".join(f"name {i}\n" for i in range(192)))
    keel.text("build", "net", "-o", "saved.keel")
    photo = saved(scene(20, 10), tmp_path / "a.png")
    before, after = (keel.json("classify", model, photo) for model in ("net", "saved.keel"))
    assert after == before
    assert after["classes"][0]["label"].startswith("name")


@pytest.mark.parametrize(
    ("name", "shape"),
    [("last_hidden_state", (1, 1, 16)), ("pooler_output", (1, 16)), ("y", (1, 5, 16))],
)
def test_features_are_not_taken_for_classes(keel, tmp_path, name, shape):
    model = constant_outputs(tmp_path / "m.onnx", {name: np.ones(shape, np.float32)})
    photo = saved(scene(9, 9), tmp_path / "a.png")
    assert name in keel.error("unsupported", "classify", model, photo)


def test_tokens_of_an_open_number_are_not_taken_for_classes(keel, tmp_path):
    nodes = [helper.make_node("Reshape", ["x", "rows"], ["y"])]
    inputs, weights = [value("x", [1, 3, "h", "w"])], {"rows": np.int64([1, -1, 16])}
    model = write_model(tmp_path / "m.onnx", nodes, inputs, [value("y", None)], weights)
    photo = saved(scene(9, 9), tmp_path / "a.png")
    assert "no classifier" in keel.error("unsupported", "classify", model, photo)


def test_a_hidden_softmax_is_not_applied_again(keel, tmp_path):
    outputs = {"features": np.float32([[9, 8]]), "y": np.float32([[0.2, 0.7, 0.1]])}
    model = constant_outputs(tmp_path / "m.onnx", outputs)
    answer = keel.json("classify", model, saved(scene(9, 9), tmp_path / "a.png"))
    assert [each["score"] for each in answer["classes"]] == [0.7, 0.2, 0.1]
    assert answer["assumed"]["--scores"] == "probabilities"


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
        ("config.json", '{"loss": NaN, "label_names": ["ant", "bée", "cat"]}'),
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
