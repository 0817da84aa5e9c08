"""The image files that people have, through a model that changes nothing."""

import resource
import struct
import subprocess
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from conftest import Keel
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


@pytest.mark.parametrize(
    "place", ["raw profile", "png xmp", "xmp attribute", "xmp element", "both"]
)
def test_a_rotation_is_found_where_pillow_finds_it(
    read: Callable[[Path], np.ndarray], tmp_path: Path, place: str
) -> None:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    attribute = '<rdf:Description tiff:Orientation="6"/>'
    texts = PngImagePlugin.PngInfo()
    if place == "raw profile":
        data = exif.tobytes()
        lines = data.hex("\n", -16)
        texts.add_text("Raw profile type exif", f"\nexif\n{len(data):8}\n{lines}\n", zip=True)
    else:
        texts.add_itxt("XML:com.adobe.xmp", attribute)
    name, options = {
        "xmp attribute": ("a.jpg", {"xmp": attribute.encode()}),
        "xmp element": ("a.jpg", {"xmp": b"<tiff:Orientation>5</tiff:Orientation>"}),
        "both": ("a.jpg", {"xmp": attribute.encode(), "exif": exif}),
    }.get(place, ("a.png", {"pnginfo": texts}))
    path = saved(scene(24, 16), tmp_path / name, **options)
    with Image.open(path) as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    assert upright.shape == (24, 16, 3)
    np.testing.assert_allclose(read(path), upright, atol=1)


def test_files_are_done_though_no_thread_can_be_started(keel: Keel, tmp_path: Path) -> None:
    """A new thread's stack is as large as the limit. Unlike one on threads, that binds root too."""
    if b"libasan" in keel.binary.read_bytes():
        pytest.skip("the sanitizer needs the usual layout of memory")

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_STACK, (8 << 30, 8 << 30))
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    for name in "ab":
        saved(scene(8, 8), tmp_path / f"in/{name}.png")
    words = "upscale", mirror(tmp_path), "in", "-o", "out", "--device", "cpu", "--threads", "1"
    subprocess.run([keel.binary, *words], cwd=tmp_path, preexec_fn=limit, check=True)
    np.testing.assert_array_equal(pixels(tmp_path / "out/b.png"), scene(8, 8))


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
    assert [line.split('"')[1] for line in done.stderr.splitlines()] == ["in/b.jpg"]
    assert len(done.stdout.splitlines()) == 3
    written = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert written == ["a.jpg", "c.PNG", "d.bmp.png"]


def test_two_results_of_one_name_are_refused(keel, tmp_path):
    paths = [saved(scene(8, 8), tmp_path / folder / "a.png") for folder in "xy"]
    assert "both" in keel.error("invalid_input", "upscale", mirror(tmp_path), *paths, "-o", "out")
