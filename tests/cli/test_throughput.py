"""What makes the pipelines fast must not change their answers: runs in flight, and YUV planes."""

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from models import value, write_model
from pictures import boxer, pixels, saved, scene
from videos import ffmpeg, frames_of, pan, write_video

SIDE = 16


@pytest.fixture
def sampler(tmp_path):
    """The words of a command whose scores are the pixels that its model is given."""
    node = helper.make_node("Flatten", ["x"], ["y"])
    count = 3 * SIDE * SIDE
    ports = [value("x", [1, 3, SIDE, SIDE])], [value("y", [1, count])]
    model = write_model(tmp_path / "sampler.onnx", [node], *ports)
    return "classify", model, *f"--scores probabilities --mean 0 --std 1 --top {count}".split()


def levels(answer):
    return 255 * np.float32(
        [x["score"] for x in sorted(answer["classes"], key=lambda x: x["class"])]
    )


@pytest.mark.parametrize(
    ("pixel_format", "matrix", "span", "resize"),
    [
        ("yuv420p", "bt709", "tv", "--resize letterbox --fill 114 --filter linear"),
        ("yuv422p", "bt470bg", "pc", "--resize cover --filter bicubic"),
        ("yuv444p", "bt2020nc", "tv", "--resize letterbox --filter darknet"),
    ],
)
def test_planes_give_what_ffmpegs_rgb_does(
    keel, tmp_path, sampler, pixel_format, matrix, span, resize
):
    name = matrix.removesuffix("nc").removesuffix("bg")
    tags = f"-vf scale=out_color_matrix={name}:out_range={span} -colorspace {matrix} "
    tags += f"-color_range {span} -pix_fmt {pixel_format} -c:v ffv1"
    even = write_video(tmp_path / "even.mkv", pan(1, 322, 202), *tags.split())
    # At an odd size FFmpeg would stretch the chroma, so it converts before it crops.
    crop, clip = "crop=321:201:0:0:exact=1", tmp_path / "clip.mkv"
    ffmpeg("-i", even, "-vf", crop, "-c:v", "ffv1", clip)
    convert = "scale=flags=neighbor+accurate_rnd+full_chroma_int,format=rgb24"
    ffmpeg("-i", even, "-vf", f"{convert},{crop}", tmp_path / "frame.png")
    planes, rgb = map(levels, keel.lines(*sampler, clip, "frame.png", *resize.split()))
    assert np.abs(planes - rgb).mean() < 0.7
    np.testing.assert_allclose(planes, rgb, atol=4.01)


def test_runs_in_flight_keep_their_order_and_their_answers(keel, tmp_path, sampler):
    for number in range(24):
        saved(scene(20 + 40 * number, 30, number), tmp_path / f"in/{number:02}.png")
    (tmp_path / "in/07.png").write_text("damaged")
    write_video(tmp_path / "in/12.mp4", pan(20), "-pix_fmt", "yuv420p")
    one, many = (keel(*sampler, "in", "--json", "--concurrency", count) for count in (1, 6))
    assert len(one.stdout.splitlines()) == 43
    assert (many.stdout, many.stderr) == (one.stdout, one.stderr)


def test_runs_take_turns_in_a_budget_that_has_room_for_one(keel, tmp_path, sampler):
    for number in range(12):
        saved(Image.new("RGB", (500, 500), (number, 0, 0)), tmp_path / f"in/{number:02}.png")
    answers = keel.lines(*sampler, "in", "--concurrency", 4, "--memory", "1200KiB")
    assert [round(levels(answer)[0]) for answer in answers] == list(range(12))


def test_a_drawing_changes_only_its_own_pixels_of_a_video(keel, tmp_path):
    frames = pan(2, 321, 201)
    tags = "-vf scale=out_color_matrix=bt709 -colorspace bt709 -pix_fmt yuv420p -c:v ffv1"
    clip = write_video(tmp_path / "clip.mkv", frames, *tags.split())
    saved(Image.fromarray(frames[0]), tmp_path / "frame.png")
    keel.text("detect", boxer(tmp_path), clip, "frame.png", "-o", "out")
    drawn = pixels(tmp_path / "out/frame.png")
    is_drawn = (drawn != frames[0]).any(axis=2)
    before, after = (frames_of(path, frames[0])[0] for path in (clip, tmp_path / "out/clip.mkv"))
    assert np.median(np.abs(after - drawn)[is_drawn]) <= 8
    far = np.flatnonzero(is_drawn.any(axis=0))[-1] + 8
    assert far < 300
    np.testing.assert_array_equal(after[:, far:], before[:, far:])
