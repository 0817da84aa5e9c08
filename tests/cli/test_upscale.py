import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from PIL import Image

from models import value, write_model
from pictures import pixels, saved, scene

node = helper.make_node


def doubler(path, height, width):
    """A small U-Net with a pixel shuffle, as an exporter writes it for one size."""
    random = np.random.default_rng(0)
    weights = {
        "down": random.normal(0, 0.2, (4, 3, 3, 3)).astype(np.float32),
        "up": random.normal(0.01, 0.05, (12, 7, 3, 3)).astype(np.float32),
        "sizes": np.int64([1, 4, height, width]),
        "blocks": np.int64([-1, 3, 2, 2, height, width]),
        "image": np.int64([-1, 3, 2 * height, 2 * width]),
    }
    nodes = [
        node("Conv", ["x", "down"], ["small"], pads=[1] * 4, strides=[2, 2]),
        node("Resize", ["small", "", "", "sizes"], ["large"]),
        node("Concat", ["x", "large"], ["both"], axis=1),
        node("Conv", ["both", "up"], ["deep"], pads=[1] * 4),
        node("Reshape", ["deep", "blocks"], ["split"]),
        node("Transpose", ["split"], ["shuffled"], perm=[0, 1, 4, 2, 5, 3]),
        node("Reshape", ["shuffled", "image"], ["y"]),
    ]
    return write_model(
        path, nodes, [value("x", [1, 3, height, width])], [value("y", None)], weights
    )


def by_peer(model, planes):
    session = onnxruntime.InferenceSession(model)
    (result,) = session.run(None, {session.get_inputs()[0].name: np.float32(planes[None] / 255)})
    return np.clip(result[0] * 255, 0, 255)


@pytest.mark.parametrize(
    ("size", "flags"), [((6, 4), ()), ((37, 21), ()), ((300, 400), ("--memory", "3MiB"))]
)
def test_a_model_of_one_size_runs_at_any(keel, tmp_path, size, flags):
    photo = saved(scene(*size), tmp_path / "photo.png")
    answer = keel.json(
        "upscale", doubler(tmp_path / "fixed.onnx", 16, 16), photo, "-o", "large.png", *flags
    )
    even = np.pad(pixels(photo), [(0, size[1] % 2), (0, size[0] % 2), (0, 0)], "edge")
    expected = by_peer(doubler(tmp_path / "own.onnx", *even.shape[:2]), even.transpose(2, 0, 1))
    expected = expected.transpose(1, 2, 0)[: 2 * size[1], : 2 * size[0]]
    np.testing.assert_allclose(pixels(tmp_path / "large.png"), expected, atol=0.51)
    assert answer["peak_bytes"] <= 3 << 20


def test_windows_keep_their_size_though_there_are_few(keel, tmp_path):
    weights = {"windows": np.int64([1, 3, 2, 8, 2, 8]), "image": np.int64([1, 3, 16, 16])}
    nodes = [
        node("Reshape", ["x", "windows"], ["split"]),
        node("ReduceMax", ["split"], ["peaks"], axes=[3, 5]),
        node("Max", ["split", "peaks"], ["spread"]),
        node("Reshape", ["spread", "image"], ["y"]),
    ]
    model = write_model(
        tmp_path / "m.onnx", nodes, [value("x", [1, 3, 16, 16])], [value("y", None)], weights
    )
    photo = saved(scene(40, 24), tmp_path / "photo.png")
    keel.text("upscale", model, photo, "-o", "blocks.png")
    peaks = pixels(photo).reshape(3, 8, 5, 8, 3).max((1, 3))
    np.testing.assert_array_equal(pixels(tmp_path / "blocks.png"), peaks.repeat(8, 0).repeat(8, 1))


def test_a_model_that_has_its_size_built_in_says_so(keel, tmp_path):
    weights = {"vignette": np.zeros((16, 16), np.float32)}
    nodes = [node("Add", ["x", "vignette"], ["y"], "shade")]
    model = write_model(
        tmp_path / "m.onnx", nodes, [value("x", [1, 3, 16, 16])], [value("y", None)], weights
    )
    small = saved(scene(9, 16), tmp_path / "small.png")
    keel.text("upscale", model, small, "-o", "same.png")
    np.testing.assert_array_equal(pixels(tmp_path / "same.png"), pixels(small))
    message = keel.error(
        "unsupported", "upscale", model, saved(scene(17, 9), tmp_path / "l.png"), "-o", "o.png"
    )
    assert "16x16 built in" in message
    assert '"shade"' in message


def test_espcn_does_the_brightness_within_a_budget(keel, tmp_path, shared):
    model, photo = shared / "zoo/espcn-x3/model.onnx", shared / "zoo/photos/chelsea.png"
    answer = keel.json("upscale", model, photo, "-o", "large.png", "--memory", "12MiB")
    assert answer["peak_bytes"] <= 12 << 20

    opened = onnx.load(model)
    for axis in (2, 3):
        opened.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"side{axis}"
    opened.graph.output[0].type.tensor_type.ClearField("shape")
    weights = [0.299, 0.587, 0.114]
    brightness = by_peer(opened.SerializeToString(), (pixels(photo) @ weights)[None])[0]
    result = pixels(tmp_path / "large.png")
    unclipped = ((result > 0) & (result < 255)).all(-1)
    np.testing.assert_allclose((result @ weights)[unclipped], brightness[unclipped], atol=0.6)
    with Image.open(photo) as image:
        assert np.abs(result - image.resize((1353, 900), Image.Resampling.BICUBIC)).mean() < 3


@pytest.mark.parametrize(("mode", "name"), [("RGB", "a.png"), ("RGBA", "a.png"), ("RGB", "a.jpg")])
def test_a_large_result_is_the_same_when_it_is_written_by_rows(keel, tmp_path, mode, name):
    model = doubler(tmp_path / "fixed.onnx", 16, 16)
    photo = scene(700, 520).convert(mode)
    if mode == "RGBA":
        photo.putalpha(Image.linear_gradient("L").resize(photo.size))
    (tmp_path / "photos").mkdir()
    for each in (name, f"other-{name}"):
        photo.save(tmp_path / "photos" / each)
    keel.text("upscale", model, "photos", "-o", "whole")
    keel.text("upscale", model, f"photos/{name}", "-o", name, "--memory", "4MiB")
    by_rows, whole = (np.int16(Image.open(tmp_path / each)) for each in (name, f"whole/{name}"))
    assert by_rows.shape == (1040, 1400, len(mode))
    assert np.abs(by_rows - whole).mean() < 1e-3
