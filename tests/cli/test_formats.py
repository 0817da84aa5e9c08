"""The pictures that FFmpeg decodes."""

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, features

from pictures import mirror, pixels, saved, scene
from videos import is_before_5_1


def test_each_format_is_upright_and_keeps_its_depth_alpha_and_profile(keel, tmp_path):
    picture = scene(24, 16)
    clear = picture.copy()
    clear.putalpha(scene(24, 16, 1).convert("L").point(lambda level: max(level, 1)))
    deep = Image.fromarray(np.arange(384, dtype=np.uint16).reshape(16, 24) * 170)
    exif = Image.Exif()
    exif[0x112] = 6
    turned = np.rot90(picture, -1)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    cases = {
        "a %d.bmp": (picture, {}, picture),
        "clear.tiff": (clear, {"compression": "tiff_lzw"}, clear),
        "turned.tif": (picture, {"exif": exif, "icc_profile": profile}, turned),
        "clear.webp": (clear, {"lossless": True}, clear),
        "turned.webp": (picture, {"lossless": True, "exif": exif, "icc_profile": profile}, turned),
        "misnamed.jpg.webp": (picture, {"format": "bmp"}, picture),
    }
    for name, (image, options, _) in cases.items():
        saved(image, tmp_path / "in" / name, **options)
    saved(deep, tmp_path / "in/deep.tif")
    keel.text("upscale", mirror(tmp_path), "in", "-o", "out")
    for name, (_, options, expected) in cases.items():
        np.testing.assert_array_equal(pixels(tmp_path / f"out/{name}.png"), expected, name)
        with Image.open(tmp_path / f"out/{name}.png") as result:
            assert result.info.get("icc_profile") == options.get("icc_profile"), name
    assert (tmp_path / "out/deep.tif.png").read_bytes()[24] == 16
    np.testing.assert_allclose(
        pixels(tmp_path / "out/deep.tif.png")[..., 0], np.asarray(deep) >> 8, atol=1
    )


def test_an_avif_is_upright_in_each_orientation(keel, tmp_path):
    if is_before_5_1() or not features.check("avif"):
        pytest.skip("needs AVIF in FFmpeg and in Pillow")
    exif = Image.Exif()
    for exif[0x112] in range(1, 9):
        path = tmp_path / f"in/{exif[0x112]}.avif"
        saved(scene(48, 32), path, exif=exif, quality=100, subsampling="4:4:4", speed=10)
    keel.text("upscale", mirror(tmp_path), "in", "-o", "out")
    for path in (tmp_path / "in").iterdir():
        with Image.open(path) as image:
            expected = ImageOps.exif_transpose(image)
        np.testing.assert_allclose(pixels(tmp_path / f"out/{path.name}.png"), expected, atol=2)


def test_a_file_that_is_cut_short_or_lacks_ffmpeg_is_refused(keel, tmp_path):
    for suffix in ("webp", "tif", "bmp"):
        path = saved(scene(200, 200), tmp_path / f"in/short.{suffix}")
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    words = "upscale", mirror(tmp_path), "in", "-o", "out"
    assert keel.error("invalid_input", *words).count("error[invalid_input]") == 3
    assert "apt install ffmpeg" in keel.error("unsupported", *words, env={"PATH": ""})
    assert list((tmp_path / "out").iterdir()) == []


def test_a_tiff_is_right_or_refused(keel, tmp_path):
    picture = scene(24, 16).convert("YCbCr")
    keel.text("upscale", mirror(tmp_path), saved(picture, tmp_path / "a.tif"), "-o", "a.png")
    np.testing.assert_allclose(pixels(tmp_path / "a.png"), picture.convert("RGB"), atol=2)
    for mode in ("L", "RGB", "YCbCr"):
        saved(picture.convert(mode), tmp_path / f"in/{mode}.tif", compression="jpeg")
    message = keel.error("invalid_input", "upscale", mirror(tmp_path), "in", "-o", "out")
    assert message.count("compressed as JPEG") == 3
