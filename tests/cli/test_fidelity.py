"""What is made from a picture or a video keeps its depth, alpha, colour profile and field order."""

import io
import itertools
import struct
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from conftest import Keel
from models import value, write_model
from pictures import blender, boxer, mirror, picture_commands, pixels, saved, scene
from videos import ffmpeg, frames_of, is_before_5_1, pan, probe, write_video

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PICTURE_COMMANDS = ["classify", "detect", "match", "interpolate", "upscale"]


def info_of(path: Path) -> dict:
    with Image.open(path) as image:
        return image.info


def shown(path: Path) -> np.ndarray:
    """In sRGB, as Little CMS follows its profile."""
    with Image.open(path) as image:
        profile = io.BytesIO(image.info["icc_profile"])
        srgb = ImageCms.profileToProfile(
            image, profile, io.BytesIO(SRGB), outputMode="RGB", flags=ImageCms.Flags.NOOPTIMIZE
        )
    return np.asarray(srgb).astype(int)


def icc_profile(kind: bytes, tags: dict[bytes, bytes]) -> bytes:
    """`kind` is its class, its colours and its connection space."""
    table, data = struct.pack(">I", len(tags)), b""
    for name, content in tags.items():
        table += struct.pack(">4sII", name, 132 + 12 * len(tags) + len(data), len(content))
        data += content
    header = struct.pack(">I4xI12s12x4s", 128 + len(table + data), 0x2100000, kind, b"acsp")
    return header.ljust(128, b"\0") + table + data


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 65536, shape, np.uint16)


@pytest.mark.parametrize(("source", "result"), [("jpg", "png"), ("png", "jpg")])
@pytest.mark.parametrize("command", PICTURE_COMMANDS)
def test_a_picture_keeps_its_profile(
    keel: Keel, tmp_path: Path, command: str, source: str, result: str
) -> None:
    model, count = picture_commands(tmp_path)[command]
    photo = saved(scene(16, 16), tmp_path / f"a.{source}", icc_profile=SRGB)
    keel.text(command, model, *[photo] * count, "-o", f"b.{result}")
    assert info_of(tmp_path / f"b.{result}")["icc_profile"] == SRGB


def test_a_picture_keeps_its_bits_and_alpha(keel: Keel, tmp_path: Path) -> None:
    deep = noise(64, 64, 4)
    photo = write_video(tmp_path / "a.png", [deep])
    for command, (model, count) in picture_commands(tmp_path).items():
        keel.text(command, model, *[photo] * count, "-o", "b.png")
        like = np.hstack([deep, deep]) if command == "match" else deep
        # The last rows have nothing drawn on them.
        rows = slice(None if command in ("interpolate", "upscale") else -8, None)
        np.testing.assert_array_equal(frames_of(tmp_path / "b.png", like)[0, rows], like[rows])


def test_a_folder_may_mix_depths(keel: Keel, tmp_path: Path) -> None:
    grey = noise(9, 12)
    for name, image in {"a": scene(8, 8), "b": Image.fromarray(grey), "c": scene(8, 8)}.items():
        saved(image, tmp_path / f"in/{name}.png")
    keel.text("upscale", mirror(tmp_path), "in", "-o", "out")
    like = np.dstack([grey] * 3)
    np.testing.assert_array_equal(frames_of(tmp_path / "out/b.png", like)[0], like)
    np.testing.assert_array_equal(pixels(tmp_path / "out/c.png"), scene(8, 8))


def test_a_png_keeps_its_gamma_in_either_format(keel: Keel, tmp_path: Path) -> None:
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 100_000))
    photo = saved(Image.new("RGB", (8, 8), (55, 55, 55)), tmp_path / "a.png", pnginfo=chunks)
    for name in ("b.png", "b.jpg"):
        keel.text("upscale", mirror(tmp_path), photo, "-o", name)
    assert info_of(tmp_path / "b.png")["gamma"] == 1
    np.testing.assert_allclose(shown(tmp_path / "b.jpg"), 128, atol=1)


def test_a_cameras_adobe_rgb_becomes_a_profile(keel: Keel, tmp_path: Path) -> None:
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"}}
    photo = saved(Image.new("RGB", (8, 8), (144, 200, 100)), tmp_path / "a.jpg", exif=exif)
    keel.text("upscale", mirror(tmp_path), photo, "-o", "b.png")
    red, green, blue = (pixels(photo)[0, 0] / 255) ** (563 / 256)
    light = np.array([1.39836 * red - 0.39836 * green, green, 1.04293 * blue - 0.04293 * green])
    expected = 255 * (1.055 * light ** (1 / 2.4) - 0.055)
    np.testing.assert_allclose(shown(tmp_path / "b.png")[0, 0], expected, atol=1)


def test_a_grey_profile_is_kept_also_under_colours(keel: Keel, tmp_path: Path) -> None:
    profile = icc_profile(b"mntrGRAYXYZ ", {b"kTRC": struct.pack(">4s4xIH2x", b"curv", 1, 300)})
    photo = saved(scene(64, 64).convert("L"), tmp_path / "a.png", icc_profile=profile)
    keel.text("upscale", mirror(tmp_path), photo, "-o", "b.png")
    assert info_of(tmp_path / "b.png")["icc_profile"] == profile
    np.testing.assert_array_equal(pixels(tmp_path / "b.png"), pixels(photo))
    keel.text("detect", boxer(tmp_path), photo, "-o", "c.png")
    np.testing.assert_allclose(shown(tmp_path / "c.png")[-8:], shown(photo)[-8:], atol=1)


@pytest.mark.parametrize("bits", [8, 16])
def test_inks_are_seen_through_their_profile(keel: Keel, tmp_path: Path, bits: int) -> None:
    inks = np.array(list(itertools.product([0, 0.5, 1], repeat=4)))
    effects = [[-0.1, -0.02, -0.04], [-0.2, 0.04, 0], [0, -0.02, 0.04], [-0.3, 0, 0]]
    lab = [1, 0.502, 0.502] + inks @ effects
    line = np.linspace(0, 1, 256)
    values = np.concatenate([*[line**0.9] * 4, lab.ravel(), *[line] * 3])
    table = struct.pack(
        ">4s4x4B9I", b"mft%d" % (bits // 8), 4, 3, 3, 0, *np.eye(3, dtype=int).ravel() << 16
    )
    table += struct.pack(">HH", 256, 256) if bits == 16 else b""
    table += (values * (2**bits - 1)).round().astype(f">u{bits // 8}").tobytes()
    profile = icc_profile(b"scnrCMYKLab ", {b"A2B0": table})
    image = Image.merge("CMYK", [*scene(24, 16).split(), scene(24, 16, seed=1).split()[0]])
    photo = saved(image, tmp_path / "a.jpg", icc_profile=profile)
    keel.text("upscale", mirror(tmp_path), photo, "-o", "b.png")
    np.testing.assert_allclose(shown(tmp_path / "b.png"), shown(photo), atol=2)


def fading(count: int) -> list[np.ndarray]:
    alphas = pan(count, seed=1)
    return [
        np.dstack([frame, alpha[..., 0]]) for frame, alpha in zip(pan(count), alphas, strict=True)
    ]


@pytest.mark.parametrize(
    ("source", "options", "result", "tolerance"),
    [
        ("a.mov", "-c qtrle", "b.mkv", 0),
        ("a.mov", "-c prores_ks -pix_fmt yuva444p10le", "b.mov", 1),
        ("a.webm", "-c libvpx-vp9 -pix_fmt yuva420p", "b.webm", 12),
        ("a.apng", "", "b.apng", 0),
    ],
)
def test_a_video_keeps_its_alpha(
    keel: Keel, tmp_path: Path, source: str, options: str, result: str, tolerance: int
) -> None:
    frames = fading(2)
    clip = write_video(tmp_path / source, frames, *options.split())
    keel.text("upscale", mirror(tmp_path), clip, "-o", result)
    decoder = ("-c", "libvpx-vp9") if source.endswith("webm") else ()
    before, after = (frames_of(path, frames[0], *decoder) for path in (clip, tmp_path / result))
    np.testing.assert_allclose(after[..., 3], before[..., 3], atol=tolerance)


def test_new_frames_and_drawings_have_alpha(keel: Keel, tmp_path: Path) -> None:
    frames = np.int64(fading(2))
    clip = write_video(tmp_path / "a.mov", frames, "-c", "qtrle")
    keel.text("interpolate", blender(tmp_path, 2), clip, "-o", "b.mov")
    np.testing.assert_allclose(
        frames_of(tmp_path / "b.mov", frames[0])[1], frames.mean(0), atol=0.51
    )
    keel.text("detect", boxer(tmp_path), clip, "-o", "c.mov")
    np.testing.assert_array_equal(frames_of(tmp_path / "c.mov", frames[0])[:, -8:], frames[:, -8:])


def test_a_format_that_would_lose_transparency_is_refused(keel: Keel, tmp_path: Path) -> None:
    clip = write_video(tmp_path / "a.mov", fading(2), "-c", "qtrle")
    photo = saved(Image.fromarray(fading(1)[0]), tmp_path / "a.png")
    for path, name in {clip: "b.mp4", photo: "b.jpg"}.items():
        words = "upscale", mirror(tmp_path), path, "-o", name
        assert "transparency" in keel.error("invalid_input", *words)
        assert not (tmp_path / name).exists()
    keel.text("upscale", mirror(tmp_path), saved(scene(8, 8).convert("RGBA"), photo), "-o", "b.jpg")


@pytest.mark.parametrize(
    "options",
    [
        "-c ffv1 -pix_fmt yuv420p",
        "-c ffv1 -pix_fmt yuva422p10le",
        "-c ffv1 -pix_fmt gray16le",
        "-c libx264rgb -qp 0",
    ],
)
def test_a_lossless_video_keeps_each_sample(keel: Keel, tmp_path: Path, options: str) -> None:
    clip = write_video(tmp_path / "a.mkv", noise(2, 18, 26, 4), *options.split())
    keel.text("upscale", mirror(tmp_path), clip, "-o", "b.mkv")
    before, after = (ffmpeg("-i", tmp_path / f"{name}.mkv", "-f", "rawvideo", "-") for name in "ab")
    assert before == after


def test_colour_that_comes_to_a_grey_video_is_not_dropped(keel: Keel, tmp_path: Path) -> None:
    frames = [np.zeros_like(pan(1)[0]), *pan(1)]
    clip = write_video(tmp_path / "a.mkv", frames, "-c", "ffv1", "-pix_fmt", "gray")
    nodes, ports = [helper.make_node("Mul", ["x", "tint"], ["y"])], [1, 3, "height", "width"]
    tint = {"tint": np.float32([1, 0.5, 0]).reshape(3, 1, 1)}
    model = write_model(tmp_path / "m.onnx", nodes, [value("x", ports)], [value("y", ports)], tint)
    keel.text("upscale", model, clip, "-o", "b.mkv")
    expected = frames_of(clip, frames[0]) * tint["tint"].ravel()
    np.testing.assert_allclose(frames_of(tmp_path / "b.mkv", frames[0]), expected, atol=0.51)


def test_a_video_keeps_its_profile_from_one_container_to_the_next(
    keel: Keel, tmp_path: Path
) -> None:
    if is_before_5_1():
        pytest.skip("this FFmpeg does not hand over the profile of an MP4 file")
    first, second = map(Image.fromarray, pan(2))
    saved(first, tmp_path / "a.apng", save_all=True, append_images=[second], icc_profile=SRGB)
    for source, result in itertools.pairwise(["a.apng", "b.mp4", "c.mkv"]):
        assert keel("upscale", mirror(tmp_path), source, "-o", result).stderr == ""
    ffmpeg("-i", tmp_path / "c.mkv", "-frames", 1, "-c", "copy", tmp_path / "d.png")
    assert info_of(tmp_path / "d.png")["icc_profile"] == SRGB


def test_hdr_keeps_its_metadata(keel: Keel, tmp_path: Path) -> None:
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    settings = f"log-level=error:master-display={display}:max-cll=900,300"
    options = f"-pix_fmt yuv420p10le -x265-params {settings}"
    clip = write_video(tmp_path / "a.mp4", pan(2, 64, 64), "-c", "libx265", *options.split())
    keel.text("upscale", mirror(tmp_path), clip, "-o", "b.mp4")
    before, after = (probe(path, "frame")["frames"][0] for path in (clip, tmp_path / "b.mp4"))
    assert after["pix_fmt"] == "yuv420p10le"
    wanted = [data for data in before["side_data_list"] if {"max_content", "green_x"} & set(data)]
    assert len(wanted) == 2
    assert all(data in after["side_data_list"] for data in wanted)


def interlaced(path: Path, order: str, *options: str) -> tuple[Path, np.ndarray]:
    """Each field is of one grey, which is lighter than the last."""
    greys = np.arange(40, 160, 20).reshape(3, 2)[:, :: 1 if order == "tff" else -1]
    frames = np.uint8(np.tile(greys[..., None, None], (1, 16, 48, 3)))
    return write_video(path, frames, "-vf", f"setfield={order}", *options), frames


def field_orders(path: Path) -> set[tuple[int, int]]:
    frames = probe(path, "frame=interlaced_frame,top_field_first")["frames"]
    return {(frame["interlaced_frame"], frame["top_field_first"]) for frame in frames}


@pytest.mark.parametrize(("name", "order"), [("a.mp4", "tff"), ("a.ts", "bff")])
def test_a_video_keeps_its_fields(keel: Keel, tmp_path: Path, name: str, order: str) -> None:
    options = "-flags +ildct+ilme -q 1 -pix_fmt yuv420p -muxrate 200k"
    clip, frames = interlaced(tmp_path / name, order, *options.split())
    keel.text("upscale", mirror(tmp_path), clip, "-o", "out")
    assert field_orders(tmp_path / "out" / name) == {(1, order == "tff")}
    if not is_before_5_1():  # An older ffprobe does not say this of MP4.
        (stream,) = probe(tmp_path / "out" / name, "stream=field_order")["streams"]
        assert stream["field_order"] == order[0] * 2
    np.testing.assert_allclose(frames_of(tmp_path / "out" / name, frames[0]), frames, atol=3)


def test_fields_are_interpolated_in_the_order_of_time(keel: Keel, tmp_path: Path) -> None:
    clip, frames = interlaced(tmp_path / "a.mkv", "bff", "-c", "ffv1")
    answer = keel.json("interpolate", blender(tmp_path, 2), clip, "-o", "b.mkv", "--cut", 1)
    assert (answer["frames_in"], answer["frames_out"]) == (3, 6)
    assert field_orders(tmp_path / "b.mkv") == {(1, 0)}
    greys = frames_of(tmp_path / "b.mkv", frames[0])[:, [1, 0], 0, 0]
    assert greys.ravel().tolist() == [*range(40, 141, 10), 140]
