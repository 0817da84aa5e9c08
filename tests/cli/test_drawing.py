from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pictures import constant_outputs, pixels, saved, ultralytics_export

SYSTEM_FONTS = Path("/usr/share/fonts/truetype/dejavu")


@pytest.fixture
def black(tmp_path):
    return saved(Image.new("RGB", (640, 640)), tmp_path / "black.png")


@pytest.fixture
def label(keel, tmp_path, black):
    """The picture of a class with that name."""
    model = constant_outputs(tmp_path / "m.onnx", {"logits": np.float32([[9]])})

    def draw(name, *flags):
        (tmp_path / "names").write_text(name, encoding="utf-8")
        keel.text("classify", model, black, "--labels", "names", "-o", "drawn.png", *flags)
        return pixels(tmp_path / "drawn.png")

    return draw


def test_a_name_is_drawn_smoothly_if_the_font_has_its_letters(label):
    number = label("0")
    assert len(np.unique(number[..., 0])) > 50
    assert (label("\u043a\u043e\u0442") != number).any()
    assert (label("\u732b") == number).all()


def test_arabic_is_joined_and_runs_leftwards(label):
    """A beh, an alef and a beh. The alef is the tall one, and so shows which end comes first."""
    assert (label("\u0628\u0627\u0628") == label("\ufe91\ufe8e\ufe8f")).all()
    top_of_ink = (label("\u0627\u0628\u0628\u0628")[4:8, :45, 0] > 128).any(0)
    assert np.flatnonzero(top_of_ink).min() > 20


def test_another_font_is_used_if_it_is_whole(keel, tmp_path, label, black):
    font = SYSTEM_FONTS / "DejaVuSans-Bold.ttf"
    assert (label("cat", "--font", font) != label("cat")).any()
    whole = font.read_bytes()
    for damaged in (b"", whole[:9000], whole[:50000] + b"\xff" * 99 + whole[50099:]):
        (tmp_path / "bad.ttf").write_bytes(damaged)
        assert "font" in keel.error("invalid_input", "classify", "m.onnx", black, "--font=bad.ttf")


def test_classes_differ_in_colour(keel, tmp_path, black):
    rows = np.float32([[0, 2 + 3 * n, 30, 4 + 3 * n, 60, 4 * n, 0.9] for n in range(20)])
    keel.text("detect", constant_outputs(tmp_path / "m.onnx", {"y": rows}), black, "-o", "a.png")
    colours = pixels(tmp_path / "a.png")[600, 30:630:30]
    assert min(np.abs(a - b).max() for a, b in combinations([*colours, 0], 2)) > 40


def test_masks_and_keypoints_are_drawn_where_they_are(keel, tmp_path, black):
    box = [32, 32, 40, 40, 0.9, 0]
    left = np.float32([[[1] * 8 + [-1] * 8] * 16])
    masked = ultralytics_export(tmp_path, "segment", [[*box, 1]], prototypes=left)
    points = [[*box, 20, 30, 0.9, 40, 30, 0.1]]
    for model in (masked, ultralytics_export(tmp_path, "pose", points, kpt_shape="[2, 3]")):
        keel.text("detect", model, black, "-o", "a.png")
        assert pixels(tmp_path / "a.png")[300, [50, 200, 400]].any(-1).tolist() == [0, 1, 0]
