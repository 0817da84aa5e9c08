"""The image files that people have, through a model that changes nothing."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from pictures import mirror, pixels, saved, scene


@pytest.fixture
def read(keel, tmp_path):
    def decoded(path):
        keel.text("upscale", mirror(tmp_path), path, "-o", "read.png")
        return pixels(tmp_path / "read.png")

    return decoded


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("RGB", "plain.jpg", {}),
        ("RGB", "progressive.JPEG", {"progressive": True}),
        ("L", "grey.jpg", {}),
        ("CMYK", "inks.jpg", {}),
        ("RGB", "a JPEG, misnamed.png", {"format": "JPEG"}),
        ("RGB", "-Фото 写真.PNG", {}),
        ("P", "palette.png", {}),
        ("1", "bits.png", {}),
        ("L", "grey.png", {}),
    ],
)
def test_a_file_gives_the_pixels_that_pillow_shows(read, tmp_path, mode, name, options):
    path = saved(scene(37, 22).convert(mode), tmp_path / name, **options)
    with Image.open(path) as image:
        np.testing.assert_allclose(read(path), np.asarray(image.convert("RGB")), atol=1)


def test_sixteen_bits_are_scaled_and_not_brightened(read, tmp_path):
    grey = np.arange(256, dtype=np.uint16).reshape(16, 16)
    path = saved(Image.fromarray(grey * 257), tmp_path / "deep.png")
    np.testing.assert_array_equal(read(path)[..., 1], grey)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_alpha_passes_round_the_model(read, tmp_path, mode):
    image = scene(20, 9).convert(mode)
    image.putalpha(scene(20, 9, seed=1).convert("L"))
    np.testing.assert_array_equal(read(saved(image, tmp_path / "a.png")), image.convert("RGBA"))


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_turns_an_image_upright(read, tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[ExifTags.Base.Orientation] = orientation
    path = saved(scene(24, 16), tmp_path / f"turned.{suffix}", exif=exif)
    with Image.open(path) as image:
        np.testing.assert_allclose(read(path), np.asarray(ImageOps.exif_transpose(image)), atol=1)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_file_that_is_cut_short_is_refused(keel, tmp_path, suffix):
    path = saved(scene(200, 200), tmp_path / f"short.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert path.name in keel.error(
        "invalid_input", "upscale", mirror(tmp_path), path, "-o", "o.png"
    )
    assert not (tmp_path / "o.png").exists()


def test_a_huge_image_is_refused_from_its_header(keel, tmp_path):
    png = bytearray(saved(scene(8, 8), tmp_path / "huge.png").read_bytes())
    png[16:24] = struct.pack(">II", 2_000_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = bytearray(saved(scene(8, 8), tmp_path / "huge.jpg").read_bytes())
    at = jpeg.index(b"\xff\xc0") + 5
    jpeg[at : at + 4] = struct.pack(">HH", 60_000, 60_000)
    for name, data in {"huge.png": png, "huge.jpg": jpeg}.items():
        (tmp_path / name).write_bytes(data)
        message = keel.error("invalid_input", "upscale", mirror(tmp_path), name, "-o", "o.png")
        assert "x60000 pixels are more than the limit" in message


def test_a_bad_file_is_reported_and_the_others_are_done(keel, tmp_path):
    for name in ("a.jpg", "c.PNG", "d.bmp"):
        saved(scene(16, 16), tmp_path / "in" / name)
    for name in ("b.jpg", "notes.txt", "._a.jpg"):
        (tmp_path / "in" / name).write_text("no picture")
    done = keel("upscale", mirror(tmp_path), "in", "-o", "out", "--json")
    assert done.returncode == 1
    assert [line.split('"')[1] for line in done.stderr.splitlines()] == ["in/b.jpg", "in/d.bmp"]
    assert len(done.stdout.splitlines()) == 2
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.jpg", "c.PNG"]


@pytest.mark.parametrize("words", [("in/a.png", "-o", "in/../in/a.png"), ("in", "-o", "link")])
def test_an_input_is_never_replaced(keel, tmp_path, words):
    before = saved(scene(16, 16), tmp_path / "in/a.png").read_bytes()
    (tmp_path / "link").symlink_to("in")
    assert "is an input" in keel.error("io", "upscale", mirror(tmp_path), *words)
    assert (tmp_path / "in/a.png").read_bytes() == before


def test_two_results_of_one_name_are_refused(keel, tmp_path):
    paths = [saved(scene(8, 8), tmp_path / folder / "a.png") for folder in "xy"]
    assert "both" in keel.error("invalid_input", "upscale", mirror(tmp_path), *paths, "-o", "out")
