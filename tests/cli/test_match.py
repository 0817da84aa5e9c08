import numpy as np
import onnx
import pytest

from models import value
from pictures import constant_outputs, pixels, saved, scene

POINTS = np.int64([[[1, 2], [3, 4], [5, 6]], [[7, 8], [9, 10], [11, 12]]])
TWO_IMAGES = [value(name, [1, 1, "height", "width"]) for name in ("image0", "image1")]
BATCH = [value("images", [2, 1, 32, 48])]
FORMS = {
    "pairs": (
        TWO_IMAGES,
        {
            "kpts0": POINTS[:1],
            "kpts1": POINTS[1:],
            "matches0": np.int64([[0, 2], [2, 1]]),
            "mscores0": np.float32([0.9, 0.4]),
        },
    ),
    "partners": (BATCH, {"a": POINTS, "b": np.int64([2, -1, 1]), "c": np.float32([0.9, 0, 0.4])}),
    "batched pairs": (
        BATCH,
        {
            "keypoints": POINTS,
            "matches": np.int64([[0, 0, 2], [0, 2, 1]]),
            "mscores": np.float32([0.9, 0.4]),
        },
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_end_to_end_forms(keel, tmp_path, form):
    inputs, outputs = FORMS[form]
    model = constant_outputs(tmp_path / "model.onnx", outputs, inputs)
    photo = saved(scene(48, 32), tmp_path / "photo.png")
    assert keel.json("match", model, photo, photo)["matches"] == [
        {"first": [1, 2], "second": [11, 12], "score": 0.9},
        {"first": [5, 6], "second": [9, 10], "score": 0.4},
    ]


def test_images_of_any_size_are_padded_to_multiples_of_eight(keel, tmp_path):
    inputs, outputs = FORMS["pairs"]
    model = onnx.load(constant_outputs(tmp_path / "model.onnx", outputs, inputs))
    model.graph.node.append(
        onnx.helper.make_node("SpaceToDepth", ["image1"], ["cells"], blocksize=8)
    )
    onnx.save(model, tmp_path / "model.onnx")
    photo = saved(scene(45, 30), tmp_path / "photo.png")
    assert keel.json("match", "model.onnx", photo, photo)["matches"][0]["second"] == [11, 12]


def test_a_stereo_pair_matches_along_its_rows(keel, tmp_path, shared):
    zoo = shared / "zoo"
    photos = [zoo / f"photos/motorcycle_{side}.png" for side in ("left", "right")]
    flags = "--matcher", zoo / "lighterglue/model.onnx", "-o", "lines.png"
    matches = keel.json("match", zoo / "xfeat/model.onnx", *photos, *flags)["matches"]
    rises = np.abs([each["first"][1] - each["second"][1] for each in matches])
    assert len(matches) >= 600
    assert np.mean(rises <= 5) >= 0.88
    assert pixels(tmp_path / "lines.png").shape == (500, 2 * 741, 3)
    assert "--matcher" in keel.error("unsupported", "match", zoo / "xfeat/model.onnx", *photos)
