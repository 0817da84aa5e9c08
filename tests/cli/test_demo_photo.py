"""The demo's handling of the photos that people bring."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from photo import load_rgb, preprocess


@pytest.mark.parametrize(
    ("mode", "colour", "shown"),
    [
        ("L", 100, (100, 100, 100)),
        ("I;16", 100 * 257, (100, 100, 100)),
        ("RGBA", (10, 20, 30, 255), (10, 20, 30)),
        ("RGBA", (10, 20, 30, 0), (255, 255, 255)),
    ],
)
def test_any_mode_becomes_rgb(tmp_path, mode, colour, shown):
    Image.new(mode, (4, 2), colour).save(tmp_path / "photo.png")
    assert load_rgb(tmp_path / "photo.png").getpixel((0, 0)) == shown


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (4, 2)).save(tmp_path / "photo.jpg", exif=exif)
    assert load_rgb(tmp_path / "photo.jpg").size == (2, 4)


def test_the_centre_is_cropped_and_normalised():
    image = Image.new("RGB", (300, 100), "blue")
    image.paste("red", (100, 0, 200, 100))
    config = {"size": 8, "crop_pct": 0.5, "resample": 3, "image_mean": 0.5, "image_std": 0.25}
    expected = np.broadcast_to(np.float32([2, -2, -2])[:, None, None], (1, 3, 8, 8))
    np.testing.assert_array_equal(preprocess(image, config), expected, strict=True)
