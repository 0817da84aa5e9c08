"""The command, used as people use one on Windows."""

import shutil

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def detector(shared):
    return shared / "zoo/yolo-fastest-1.1/model.cfg"


def with_backslashes(path):
    return "Z:" + str(path).replace("/", "\\")


def test_wildcards_are_expanded(keel, shared, detector, tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("b é.PNG", "a.png", ".hidden.png", "c.pngx"):
        shutil.copy(shared / "zoo/photos/chelsea.png", tmp_path / "photos" / name)
    lines = keel.lines("detect", detector, "photos\\*.png", "-o", "drawn\\deep")
    assert [line["image"] for line in lines] == ["photos\\a.png", "photos\\b é.PNG"]
    assert lines[0]["detections"][0]["label"] == "cat"
    assert sorted(path.name for path in (tmp_path / "drawn/deep").iterdir()) == ["a.png", "b é.PNG"]
    assert "*.jpg" in keel("detect", detector, "photos\\*.jpg").stderr


@pytest.mark.parametrize("ending", ["jpg", "png"])
def test_a_picture_is_written_and_replaced_under_a_long_name(
    keel, shared, detector, tmp_path, ending
):
    output = tmp_path.joinpath(*["x" * 100] * 3, f"猫.{ending}")
    photo = shared / "zoo/photos/chelsea.png"
    for _ in range(2):
        keel.text(
            "detect", *map(with_backslashes, (detector, photo)), "-o", with_backslashes(output)
        )
    assert list(output.parent.iterdir()) == [output]
    assert Image.open(output).size == Image.open(photo).size


def test_a_file_of_the_users_is_not_replaced(keel, shared, detector, tmp_path):
    shutil.copy(shared / "zoo/photos/chelsea.png", tmp_path / "cat.png")
    assert "is an input" in keel.error("io", "detect", detector, "cat.png", "-o", ".\\CAT.PNG")


def test_results_whose_names_differ_only_in_case_are_refused(keel, shared, detector, tmp_path):
    for name in ("a/É.png", "b/é.png"):
        (tmp_path / name).parent.mkdir()
        shutil.copy(shared / "zoo/photos/chelsea.png", tmp_path / name)
    assert "both" in keel.error("invalid_input", "detect", detector, "a", "b", "-o", "out")


def test_a_missing_drive_is_not_made_as_a_folder(keel, shared, detector, tmp_path):
    keel.error("io", "detect", detector, shared / "zoo/photos/chelsea.png", "-o", "Q:\\out\\")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("flags", [[], ["--isolate"]])
def test_an_engine_is_saved_and_run(keel, conv, flags):
    keel.text("build", with_backslashes(conv.model), "-i", conv.input, "-o", "модель.keel")
    (features,) = keel.outputs("модель.keel", "-i", conv.input, *flags)
    np.testing.assert_allclose(features, conv.expected, atol=1e-4)


def test_a_missing_file_is_named_in_utf8(keel):
    assert '"нет.onnx"' in keel.error("io", "inspect", "нет.onnx")
