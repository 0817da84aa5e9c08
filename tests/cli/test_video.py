"""`keel interpolate`, and video through the other commands."""

import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from conftest import Keel
from pictures import blender, boxer, mirror, pixels, saved, scene
from videos import (
    environment_with_ffmpeg,
    ffmpeg,
    fps_mode,
    frames_of,
    pan,
    probe,
    times,
    write_video,
)


def tint(height, width):
    """What the 11-channel blender adds, at the size that it is padded to."""
    ys, xs = np.meshgrid(
        *(np.linspace(-1, 1, -(-side // 4) * 4) for side in (height, width)), indexing="ij"
    )
    steps = np.full_like(xs, (xs[0, 1] - xs[0, 0]) - 2 * (ys[1, 0] - ys[0, 0]))
    return np.stack([xs / 10, ys / 10, steps], -1)[:height, :width] * 255


@pytest.mark.parametrize("form", [2, 7, 11])
def test_each_form_gives_the_frame_between_two_images(keel, tmp_path, form):
    paths = [saved(scene(45, 30, seed), tmp_path / f"{seed}.png") for seed in (0, 1)]
    keel.text("interpolate", blender(tmp_path, form), *paths, "-o", "between.png", "--time", 0.25)
    expected = (
        0.75 * pixels(paths[0]) + 0.25 * pixels(paths[1]) + (tint(30, 45) if form == 11 else 0)
    )
    np.testing.assert_allclose(pixels(tmp_path / "between.png"), expected.clip(0, 255), atol=0.76)


def test_frames_that_a_model_cannot_make_are_refused(keel, tmp_path):
    a, b = (saved(scene(side, 8), tmp_path / f"{side}.png") for side in (8, 9))
    words = "interpolate", blender(tmp_path, 2), "-o", "o.png"
    assert "8x8 and 9x8" in keel.error("invalid_input", *words, a, b)
    assert "takes no time" in keel.error("invalid_input", *words, a, a, "--time", 0.3)


@pytest.mark.parametrize("dimming", [1, 3])
def test_a_video_is_doubled_and_not_blended_across_a_cut(keel, tmp_path, dimming):
    frames = np.int64(pan(3) + pan(2, seed=1)) // dimming
    clip = write_video(tmp_path / "-a: 'clip'.mkv", frames, "-c:v", "ffv1")
    answer = keel.json("interpolate", blender(tmp_path, 7), clip, "-o", "b:%d.mkv")
    assert (answer["frames_out"], answer["cuts"]) == (10, [3])
    result = frames_of(tmp_path / "b:%d.mkv", frames[0])
    np.testing.assert_array_equal(result[::2], frames)
    np.testing.assert_allclose(result[1::2], (frames + frames[[1, 2, 2, 4, 4]]) / 2, atol=0.51)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "mov", "avi", "webm", "ts"])
def test_sound_and_rate_are_kept(keel, tmp_path, suffix):
    sound = "-f lavfi -i sine=duration=0.6 -pix_fmt yuv420p"
    clip = write_video(tmp_path / f"clip.{suffix}", pan(6), *sound.split())
    result = tmp_path / f"result.{suffix}"
    keel.text("interpolate", blender(tmp_path, 7), clip, "-o", result, "--factor", 3)
    assert probe(result, "stream=r_frame_rate")["streams"][0]["r_frame_rate"] == "30/1"
    assert len(frames_of(result, pan(1)[0])) == 18
    if suffix != "avi":
        lag = [
            times(path)[0]
            - float(probe(path, "stream=start_time", "a")["streams"][0]["start_time"])
            for path in (clip, result)
        ]
        assert lag[1] == pytest.approx(lag[0], abs=0.01)
    packets = [
        ffmpeg("-i", path, "-map", "a", "-c", "copy", "-f", "data", "-") for path in (clip, result)
    ]
    assert packets[0] == packets[1]


def test_a_variable_rate_keeps_each_time(keel, tmp_path):
    options = f"-vf settb=1/1000,setpts=N*N*30+N*20 {fps_mode()} passthrough -enc_time_base 1/1000"
    clip = write_video(tmp_path / "clip.mp4", pan(5), *options.split())
    keel.text("interpolate", blender(tmp_path, 2), clip, "-o", "result.mp4")
    expected = np.interp(np.arange(9) / 2, np.arange(5), times(clip))
    np.testing.assert_allclose(times(tmp_path / "result.mp4")[:9], expected, atol=1e-4)


def test_a_variable_rate_passes_through_matroska(keel, tmp_path):
    """Unlike the last, this can be run with FFmpeg 4.2, which cannot write such an MP4 file."""
    options = f"-vf settb=1/1000,setpts=N*N*30+N*20 {fps_mode()} passthrough -enc_time_base 1/1000"
    clip = write_video(tmp_path / "clip.mkv", pan(5), *options.split())
    keel.text("upscale", mirror(tmp_path), clip, "-o", "result.mkv")
    assert times(tmp_path / "result.mkv").tolist() == [0, 0.05, 0.16, 0.33, 0.56]


@pytest.mark.parametrize(
    ("size", "pixel_format", "space", "primaries", "transfer", "levels"),
    [
        ((46, 30), "yuv420p", "bt709", "bt709", "bt709", "tv"),
        ((46, 30), "yuv420p10le", "bt2020nc", "bt2020", "smpte2084", "tv"),
        ((45, 31), "yuv444p10le", "smpte170m", "bt470bg", "smpte170m", "pc"),
    ],
)
def test_colours_and_their_tags_are_kept(
    keel, tmp_path, size, pixel_format, space, primaries, transfer, levels
):
    tags = f"setparams=range={levels}:colorspace={space}"
    tags += f":color_primaries={primaries}:color_trc={transfer}"
    filters = (
        f"scale=out_color_matrix={space.removesuffix('nc')}:out_range={levels},{tags},setsar=4/3"
    )
    frames = pan(3, *size)
    clip = write_video(
        tmp_path / "clip.mp4", frames, "-vf", filters, "-pix_fmt", pixel_format, "-crf", 5
    )
    keel.text("interpolate", blender(tmp_path, 2), clip, "-o", "result.mkv", "--codec", "ffv1")
    keel.text("interpolate", blender(tmp_path, 2), clip, "-o", "result.mp4")
    entries = "stream=width,height,pix_fmt,sample_aspect_ratio"
    entries += ",color_range,color_space,color_primaries,color_transfer"
    for name in ("result.mp4", "result.mkv"):
        assert probe(tmp_path / name, entries)["streams"] == probe(clip, entries)["streams"]
    error = frames_of(tmp_path / "result.mkv", frames[0])[::2] - frames_of(clip, frames[0])
    assert np.abs(error).mean() < 1.5


@pytest.mark.parametrize("words", ["a.avi", "a.avi --codec mpeg4", "a.y4m", "a.mp4", "a.gif"])
def test_full_range_keeps_its_levels_in_any_container(keel, tmp_path, words):
    frames = pan(2, 96, 64)
    clip = write_video(tmp_path / "camera.avi", frames, "-c:v", "mjpeg", "-q:v", 1)
    keel.text("upscale", mirror(tmp_path), clip, "-o", *words.split())
    result = frames_of(tmp_path / words.split()[0], frames[0])
    assert result.std() == pytest.approx(np.std(frames), rel=0.08 if "gif" in words else 0.03)


def test_an_odd_size_survives_a_codec_that_halves_its_colours(keel, tmp_path):
    clip = write_video(tmp_path / "clip.mkv", pan(2, 45, 31), "-c:v", "ffv1", "-pix_fmt", "yuv420p")
    keel.text("upscale", mirror(tmp_path), clip, "-o", "result.mp4")
    assert probe(tmp_path / "result.mp4", "stream=width,height")["streams"] == [
        {"width": 45, "height": 31}
    ]


def test_detections_have_their_frames_and_times(keel, tmp_path):
    model = boxer(tmp_path)
    lines = keel.lines(
        "detect", model, write_video(tmp_path / "clip.MP4", pan(3), "-f", "mp4"), "-o", "drawn"
    )
    assert [(line["frame"], line["time"], len(line["detections"])) for line in lines] == [
        (0, 0, 1),
        (1, 0.1, 1),
        (2, 0.2, 1),
    ]
    assert len(times(tmp_path / "drawn/clip.MP4")) == 3


def test_every_frame_is_done_whatever_the_name(keel: Keel, tmp_path: Path) -> None:
    forms = {
        "a.mjpeg": "-f mjpeg",
        "b.jpg": "-f mjpeg",
        "c.png": "-f apng",
        "d.png": "-f image2pipe -c png",
        "camera.mjpg": "-f mpjpeg",
    }
    outputs = [
        word for name, form in forms.items() for word in (*form.split(), f"file:{tmp_path / name}")
    ]
    write_video(tmp_path / "no ending", pan(4), *outputs, "-f", "matroska")
    names = [*forms, "no ending"]
    lines = keel.lines("detect", boxer(tmp_path), *names, "-o", "out")
    assert [(line["image"], line["frame"]) for line in lines] == [
        (name, frame) for name in names for frame in range(4)
    ]
    assert (tmp_path / "out/no ending.mkv").exists()
    assert len(keel.lines("detect", boxer(tmp_path), "out/a.mjpeg", "out/b.jpg", "out/c.png")) == 12


def test_several_frames_are_not_taken_for_one_image(keel: Keel, tmp_path: Path) -> None:
    first, second = map(Image.fromarray, pan(2))
    for name in ("a.png", "pages.tif", "stereo.mpo"):
        saved(first, tmp_path / name, save_all=True, append_images=[second])
    words = "interpolate", blender(tmp_path, 2), "a.png", "a.png", "-o", "b.png"
    assert "several frames" in keel.error("invalid_input", *words)
    assert "pages.tif" in keel.error("invalid_input", "detect", boxer(tmp_path), "pages.tif")
    # Cameras put previews and gain maps after a photo in this way.
    assert "frame" not in keel.json("detect", boxer(tmp_path), "stereo.mpo")


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_codec_gets_the_quality_of_its_encoder(keel: Keel, tmp_path: Path, codec: str) -> None:
    # Ubuntu 22.04's x265 crashes on a smaller one.
    clip = write_video(tmp_path / "clip.y4m", pan(2, 64, 64), "-pix_fmt", "yuv420p")
    keel.text("upscale", mirror(tmp_path), clip, "-o", "result.mp4", "--codec", codec)
    assert b" crf=18.0 " in (tmp_path / "result.mp4").read_bytes()


def test_nvenc_is_asked_for_a_quality_on_its_own_scale(keel: Keel, tmp_path: Path) -> None:
    if b"h264_nvenc" not in ffmpeg("-encoders"):
        pytest.skip("this FFmpeg has no NVENC")
    clip = write_video(tmp_path / "clip.y4m", pan(2), "-pix_fmt", "yuv420p")
    env = environment_with_ffmpeg(tmp_path, 'case "$*" in *pipe:0*) echo "$*" >words; exit 1; esac')
    words = "upscale", mirror(tmp_path), clip, "-o", "result.mp4", "--codec", "h264_nvenc"
    keel.error("io", *words, env=env)
    assert " -rc:v:0 vbr -cq:v:0 18 -b:v:0 0 " in (tmp_path / "words").read_text()


@pytest.mark.parametrize("pipe", ["pipe:0", "pipe:1"], ids=["encoder", "decoder"])
def test_a_killed_ffmpeg_is_reported_as_that(keel: Keel, tmp_path: Path, pipe: str) -> None:
    clip = write_video(tmp_path / "clip.y4m", pan(2), "-pix_fmt", "yuv420p")
    env = environment_with_ffmpeg(tmp_path, f'case "$*" in *{pipe}*) kill -KILL $$; esac')
    message = keel.error("io", "upscale", mirror(tmp_path), clip, "-o", "result.mp4", env=env)
    assert "`ffmpeg` was killed by signal 9" in message


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_failure_leaves_no_file(keel, tmp_path):
    clip = write_video(tmp_path / "clip.mkv", pan(40), "-c:v", "ffv1")
    words = "interpolate", blender(tmp_path, 2), clip
    before = names_in(tmp_path)
    assert "is an input" in keel.error("io", *words, "-o", clip)
    assert "nonesuch" in keel.error("io", *words, "-o", "result.mkv", "--codec", "nonesuch")
    assert "ffv1 back" in keel.error("io", *words, "-o", "result.ts", "--codec", "ffv1")
    assert "apt install ffmpeg" in keel.error(
        "unsupported", *words, "-o", "result.mkv", env={"PATH": ""}
    )
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    assert "damaged" in keel.error("invalid_input", *words, "-o", "result.mkv")
    assert names_in(tmp_path) == before
    assert keel.json(*words, "-o", "result.mkv", "--tolerate-damage")["frames_in"] < 40
    clip.write_text("no video")
    assert "not a video" in keel.error("invalid_input", *words, "-o", "other.mkv")


def test_an_interrupt_leaves_no_file(keel, tmp_path):
    ffmpeg(
        "-f",
        "lavfi",
        "-i",
        "color=size=64x64:rate=100:duration=200",
        "-c:v",
        "mpeg4",
        tmp_path / "long.mp4",
    )
    words = (
        keel.binary,
        "interpolate",
        blender(tmp_path, 7),
        "long.mp4",
        "-o",
        "result.mp4",
        "--factor",
        "64",
    )
    before = names_in(tmp_path)
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and names_in(tmp_path) == before:
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
        assert process.communicate()[1].startswith("error[cancelled]")
    assert process.returncode == 1
    assert names_in(tmp_path) == before
