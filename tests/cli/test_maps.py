"""segment, depth, embed, and run on pictures."""

import json

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from PIL import Image

from models import value, write_model
from pictures import constant_outputs, mirror, pixels, saved, scene, with_metadata
from videos import write_video

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(0, 3, (1, 5, 8, 8)).astype(np.float32)


@pytest.fixture
def photo(tmp_path):
    return saved(scene(90, 50), tmp_path / "photo.png")


def enlarged(folder, planes, mode="linear", size=(50, 90)):
    """As PyTorch's `interpolate` does."""
    node = helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], mode=mode)
    sizes = {"sizes": np.int64([*planes.shape[:2], *size])}
    path = write_model(folder / "peer.onnx", [node], [value("x", None)], [value("y", None)], sizes)
    return onnxruntime.InferenceSession(path).run(None, {"x": planes})[0][0]


def array_of(keel, *words):
    answer = keel.json(*words, "-o", "map.npy")
    return np.load(keel.folder / "map.npy"), answer


@pytest.mark.parametrize("has_channels_last", [False, True])
def test_logits_are_enlarged_before_the_best_class_is_taken(
    keel, tmp_path, photo, has_channels_last
):
    order = [0, 2, 3, 1] if has_channels_last else [0, 1, 2, 3]
    inputs = [value("x", [[1, 3, 64, 64][axis] for axis in order])]
    model = constant_outputs(tmp_path / "m.onnx", {"y": LOGITS.transpose(order)}, inputs)
    (tmp_path / "labels.txt").write_text("a\nb\nc\nd\ne\n")
    expected = enlarged(tmp_path, LOGITS).argmax(0)
    found, answer = array_of(keel, "segment", model, photo)
    np.testing.assert_array_equal(found, expected)
    shares = {each["label"]: each["share"] for each in answer["classes"]}
    assert shares == pytest.approx({"abcde"[i]: (expected == i).mean() for i in range(5)}, abs=1e-6)
    keel.text("segment", model, photo, "--write", "grey", "-o", "map.png")
    np.testing.assert_array_equal(pixels(tmp_path / "map.png"), expected)
    assert ".png" in keel.error("invalid_input", "segment", model, photo, "--write=grey", "-oa.jpg")

    softmax = np.exp(LOGITS) / np.exp(LOGITS).sum(1)
    matte, _ = array_of(keel, "segment", model, photo, "--classes", "b,3")
    np.testing.assert_allclose(matte, enlarged(tmp_path, softmax)[[1, 3]].sum(0), atol=1e-4)


def test_a_map_of_numbers_loses_its_letterbox(keel, tmp_path):
    numbers = np.uint8(RANDOM.integers(0, 3, (1, 64, 64)))
    model = constant_outputs(tmp_path / "m.onnx", {"output0": numbers})
    with_metadata(model, {"task": "semantic", "imgsz": "[64, 64]"})
    found, _ = array_of(keel, "segment", model, saved(scene(128, 96), tmp_path / "a.png"))
    np.testing.assert_array_equal(found, numbers[0, 8:56].repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize("are_logits", [False, True])
def test_a_matte_cuts_out(keel, tmp_path, photo, are_logits):
    shares = 1 / (1 + np.exp(-LOGITS[:, :1]))
    model = constant_outputs(tmp_path / "m.onnx", {"y": LOGITS[:, :1] if are_logits else shares})
    matte = enlarged(tmp_path, shares)[0][..., None]
    assert keel.json("segment", model, photo, "-o", "cut")["share"] == pytest.approx(
        matte.mean(), abs=1e-4
    )
    expected = np.dstack([pixels(photo), 255 * matte])
    np.testing.assert_allclose(pixels(tmp_path / "cut/photo.png"), expected, atol=0.51)
    keel.text("segment", model, photo, "--background", "00ff00", "-o", "green.png")
    expected = pixels(photo) * matte + [0, 255, 0] * (1 - matte)
    np.testing.assert_allclose(pixels(tmp_path / "green.png"), expected, atol=0.51)


def test_the_selfie_model_cuts_out_the_astronaut(keel, shared):
    zoo = shared / "zoo"
    matte, _ = array_of(keel, "segment", zoo / "selfie-segmentation", zoo / "photos/astronaut.png")
    assert min(matte[80:160, 200:260].mean(), matte[260:400, 100:280].mean()) > 0.95
    assert max(matte[:120, :100].mean(), matte[:200, 340:].mean()) < 0.05


def test_depth_is_enlarged_bicubically(keel, tmp_path, photo):
    model = constant_outputs(tmp_path / "m.onnx", {"predicted_depth": LOGITS[:, 0]})
    expected = enlarged(tmp_path, LOGITS[:, :1], "cubic")[0]
    found, answer = array_of(keel, "depth", model, photo)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    keel.text("depth", model, photo, "--write", "grey", "-o", "depth.png")
    restored = answer["min"] + pixels(tmp_path / "depth.png") / 65535 * np.ptp(found)
    np.testing.assert_allclose(restored, found, atol=1e-3)
    keel.text("depth", model, photo, "-o", "colours.png")
    lightness = pixels(tmp_path / "colours.png") @ [0.3, 0.6, 0.1]
    assert np.corrcoef(lightness.ravel(), found.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("command", ["segment", "depth"])
def test_a_video_has_a_map_for_each_frame(keel, tmp_path, command):
    model = constant_outputs(tmp_path / "m.onnx", {"y": LOGITS[:, :1]})
    clip = write_video(tmp_path / "clip.mp4", [np.asarray(scene(64, 48, n)) for n in range(3)])
    for words in ([clip, "-o", "maps.mp4"], ["maps.mp4"]):
        assert [line["frame"] for line in keel.lines(command, model, *words)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["segment", "--write=cutout", "-oa.png"], "--classes"),
        (["segment", "--write=array", "-oa.png"], ".npy"),
        (["segment", "--resize=cover"], "without an answer"),
        (["segment", "--classes=1", "--background=green"], "RRGGBB"),
        (["depth"], "one depth for each pixel"),
    ],
)
def test_what_cannot_be_given_is_refused(keel, tmp_path, photo, words, phrase):
    model = constant_outputs(tmp_path / "m.onnx", {"y": LOGITS})
    code = "usage" if words[1:] else "unsupported"
    assert phrase in keel.error(code, words[0], model, photo, *words[1:])


@pytest.mark.parametrize("shape", [(1, 84, 300), (1, 384)])
def test_a_table_is_not_taken_for_a_map(keel, tmp_path, photo, shape):
    model = constant_outputs(tmp_path / "m.onnx", {"y": np.zeros(shape, np.float32)})
    assert "does not give a map" in keel.error("unsupported", "segment", model, photo)


TOKENS = LOGITS[:, 0]


@pytest.mark.parametrize(
    ("outputs", "flags", "expected"),
    [
        ({"last_hidden_state": TOKENS}, [], TOKENS[0, 0]),
        ({"last_hidden_state": TOKENS}, ["--pool=mean"], TOKENS[0].mean(0)),
        ({"last_hidden_state": TOKENS, "image_embeds": TOKENS[:, 3]}, [], TOKENS[0, 3]),
        ({"logits": np.float32([[3, 4]])}, ["--features=logits", "--normalise"], [0.6, 0.8]),
        ({"y": LOGITS}, [], LOGITS[0].mean((1, 2))),
    ],
)
def test_features_become_one_vector(keel, tmp_path, photo, outputs, flags, expected):
    answer = keel.json("embed", constant_outputs(tmp_path / "m.onnx", outputs), photo, *flags)
    np.testing.assert_allclose(answer["embedding"], expected, atol=1e-6)


def test_a_folders_embeddings_are_the_rows_of_a_matrix(keel, tmp_path):
    colours = {"a.png": (255, 0, 0), "b/c.png": (0, 51, 255)}
    for name, colour in colours.items():
        saved(Image.new("RGB", (20, 30), colour), tmp_path / "set" / name)
    (tmp_path / "set/b.png").write_text("damaged")
    done = keel("embed", mirror(tmp_path), "set", "--mean=0", "--std=1", "-o", "all.npy", "--json")
    rows = {line["image"]: line["row"] for line in map(json.loads, done.stdout.splitlines())}
    assert (done.returncode, rows) == (1, {"set/a.png": 0, "set/b/c.png": 1})
    np.testing.assert_allclose(np.load(tmp_path / "all.npy"), [[1, 0, 0], [0, 0.2, 1]], atol=1e-4)


def test_run_takes_a_picture_beside_a_tensor(keel, tmp_path, photo):
    inputs = [value("x", [1, "height", "width", 3]), value("gain", [1])]
    node = helper.make_node("Mul", ["x", "gain"], ["y"])
    model = write_model(tmp_path / "m.onnx", [node], inputs, [value("y", None)])
    np.save(tmp_path / "gain.npy", np.float32([2]))
    flags = "--channels=bgr", "--range=255", "--mean=100"
    answer = keel.json("run", model, "-i", photo, "-i", "gain.npy", "-o", "out", *flags)
    assert answer["assumed"] == {"--resize": "none", "--std": "1"}
    expected = (pixels(photo)[None, ..., ::-1] - 100) * 2
    np.testing.assert_allclose(np.load(tmp_path / "out/output_0.npy"), expected, atol=1e-3)
    words = "run", model, "-i", f"gain={photo}", "-o", "out"
    assert "does not take a picture" in keel.error("invalid_input", *words)


def test_run_takes_a_folder(keel, tmp_path):
    paths = [saved(scene(9 + n, 7, n), tmp_path / f"set/{n}/a.png") for n in range(2)]
    keel.text("run", mirror(tmp_path), "-i", "set", "-o", "out", "--range=255")
    for n, path in enumerate(paths):
        found = np.load(tmp_path / f"out/{n}/a.png/output_0.npy")
        np.testing.assert_allclose(found[0].transpose(1, 2, 0), pixels(path), atol=1e-3)


@pytest.mark.parametrize(
    ("flags", "height", "top"),
    [([], 64, 7), (["--resize=letterbox"], 128, 39), (["--size=128x100"], 100, 25)],
)
def test_a_dynamic_export_is_padded_only_to_its_stride(keel, tmp_path, flags, height, top):
    metadata = {"task": "detect", "imgsz": "[128, 128]", "stride": "32"}
    model = with_metadata(mirror(tmp_path), metadata | {"args": "{'dynamic': True}"})
    picture = scene(128, 49)
    (fed,) = keel.outputs(model, "-i", saved(picture, tmp_path / "a.png"), *flags)
    expected = np.full((height, 128, 3), 114)
    expected[top : top + 49] = picture
    np.testing.assert_array_equal((fed[0].transpose(1, 2, 0) * 255).round(), expected)


def test_pictures_that_differ_only_in_their_endings_each_get_a_map(keel, tmp_path):
    model = constant_outputs(tmp_path / "m.onnx", {"y": LOGITS})
    for name in ("a.jpg", "a.png", "b.jpg"):
        saved(scene(8, 8), tmp_path / "in" / name)
    for form, names in (("grey", "a.jpg.png a.png b.png"), ("array", "a.jpg.npy a.png.npy b.npy")):
        keel.text("segment", model, "in", "--write", form, "-o", form)
        assert sorted(path.name for path in (tmp_path / form).iterdir()) == names.split()
