"""What makes the pipelines fast must not change their answers: runs in flight, batches, YUV
planes and the GPU's JPEG decoder."""

import itertools
import json

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from models import value, write_model
from pictures import boxer, constant_outputs, pixels, saved, scene, with_metadata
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


def pooler(path, channels, target, prototypes=False):
    """Mixes the colours of each of 8 x 8 cells. Its reshape has a batch of 1 written into it."""
    nodes = [
        helper.make_node("AveragePool", ["x"], ["cells"], kernel_shape=[8, 8], strides=[8, 8]),
        helper.make_node("Conv", ["cells", "mix"], ["mixed"]),
        helper.make_node("Sigmoid", ["mixed"], ["shares"]),
        helper.make_node("Mul", ["shares", "scales"], ["scaled"]),
        helper.make_node("Reshape", ["scaled", "target"], ["y"]),
    ]
    weights = {
        "mix": np.float32(np.random.default_rng(1).normal(0, 2, (channels, 3, 1, 1))),
        "scales": np.float32([64, 64, 30, 30, *[1] * channels][:channels]).reshape(-1, 1, 1),
        "target": np.int64(target),
    }
    outputs = [value("y", target)]
    if prototypes:
        nodes.append(helper.make_node("Sub", ["cells", "half"], ["prototypes"]))
        weights["half"] = np.float32(0.5)
        outputs.append(value("prototypes", [1, 3, 8, 8]))
    return write_model(path, nodes, [value("x", [1, 3, 64, 64])], outputs, weights)


def yolo(task, more, **metadata):
    def write(path):
        model = pooler(path, 6 + more, [1, 6 + more, 64], prototypes=task == "segment")
        names = "{0: 'cat', 1: 'dog'}"
        return with_metadata(model, metadata | {"task": task, "imgsz": "[64, 64]", "names": names})

    return write


BATCHED = {
    "boxes": ("detect", yolo("detect", 0)),
    "masks": ("detect", yolo("segment", 3)),
    "poses": ("detect", yolo("pose", 3, kpt_shape="[1, 3]")),
    "oriented": ("detect", yolo("obb", 1)),
    "guessed": ("detect", lambda path: pooler(path, 7, [1, 7, 64])),
    "classes": ("classify", lambda path: pooler(path, 1, [1, 64])),
    "tokens": ("embed", lambda path: pooler(path, 4, [1, 8, 32])),
    "maps": ("segment", lambda path: pooler(path, 3, [1, 3, 8, 8])),
    "depth": ("depth", lambda path: pooler(path, 1, [1, 8, 8])),
}


def leaves(answer):
    if isinstance(answer, dict | list):
        parts = answer.values() if isinstance(answer, dict) else answer
        return [leaf for part in parts for leaf in leaves(part)]
    return [answer]


@pytest.fixture
def mixed_folder(tmp_path):
    for number, size in enumerate([(90, 60), (60, 90), (700, 40), (64, 64)] * 3):
        saved(scene(*size, number), tmp_path / f"in/{number:02}.png")
    (tmp_path / "in/05.png").write_text("damaged")
    write_video(tmp_path / "in/07.mp4", pan(5), "-pix_fmt", "yuv420p")
    return "in"


@pytest.mark.parametrize("kind", BATCHED)
def test_a_batch_gives_each_image_its_own_answer(keel, tmp_path, mixed_folder, kind):
    command, write = BATCHED[kind]
    words = command, write(tmp_path / "m.onnx"), mixed_folder, "--json"
    one, many = (keel(*words, "--batch", size) for size in (1, 3))
    assert many.stderr == one.stderr
    alone, batched = ([json.loads(x) for x in done.stdout.splitlines()] for done in (one, many))
    assert len({str(leaves(answer)[1:]) for answer in alone}) > 10
    for got, wanted in zip(leaves(batched), leaves(alone), strict=True):
        # Positions are printed with two decimals.
        margin = 0.011 if isinstance(wanted, float) and abs(wanted) > 1 else 1e-4
        assert got == (pytest.approx(wanted, abs=margin) if isinstance(wanted, float) else wanted)


@pytest.mark.parametrize(
    "flags", ["--isolate", "--precision int8", "--precision int8 --calibration in", "--memory 8MiB"]
)
def test_a_batch_goes_with_the_engines_flags(keel, tmp_path, flags):
    for number in range(5):
        saved(scene(90, 60, number), tmp_path / f"in/{number}.png")
    words = "embed", pooler(tmp_path / "m.onnx", 4, [1, 8, 32]), "in", *flags.split()
    alone, batched = ([x["embedding"] for x in keel.lines(*words, "--batch", n)] for n in (1, 2))
    np.testing.assert_allclose(batched, alone, rtol=1e-4)


def test_a_model_whose_sizes_the_data_decide_is_not_batched(keel, tmp_path):
    nodes = [
        helper.make_node("NonZero", ["x"], ["n"]),
        helper.make_node("Cast", ["n"], ["y"], to=1),
    ]
    model = write_model(
        tmp_path / "m.onnx", nodes, [value("x", [1, 3, 8, 8])], [value("y", [4, "n"])]
    )
    photo = saved(scene(8, 8), tmp_path / "a.png")
    assert "cannot be batched" in keel.error("unsupported", "embed", model, photo, "--batch", 2)


def test_a_batch_of_large_pictures_is_refused(keel, tmp_path, sampler):
    photo = saved(Image.new("RGB", (3000, 2000)), tmp_path / "a.jpg")
    assert "smaller --batch" in keel.error("invalid_input", *sampler, photo, "--batch", 32)


def test_the_gpus_decoder_is_never_asked_for_in_vain(keel, tmp_path, sampler, device):
    words = *sampler, saved(scene(8, 8), tmp_path / "a.jpg"), "--decoder", "gpu"
    assert "--memory" in keel.error("usage", *words, "--memory", "1GiB")
    if device != "cuda":
        keel.error("device_unavailable", *words)


def test_the_gpu_decodes_as_the_cpu_does(keel, tmp_path, device):
    if device != "cuda":
        pytest.skip("needs KEEL_DEVICE=cuda")
    turned = Image.Exif()
    turned[274] = 6
    forms = [{"subsampling": number} for number in range(3)]
    forms += [
        {"progressive": True},
        {"keep_rgb": True},
        {"exif": turned},
        {"restart_marker_rows": 1},
    ]
    for number, (form, size) in enumerate(
        itertools.product(forms, [(1, 1), (7, 5), (333, 251), (640, 480)])
    ):
        saved(scene(*size, number), tmp_path / f"in/{number:02}.jpg", **form)
    saved(scene(99, 70).convert("L"), tmp_path / "in/grey.jpg")
    intact = (tmp_path / "in/11.jpg").read_bytes()
    (tmp_path / "in/cut.jpg").write_bytes(intact[: len(intact) // 2] + b"\xff\xd9")
    nothing = constant_outputs(tmp_path / "m.onnx", {"y": np.zeros((0, 7), np.float32)})
    cpu, gpu = (keel("detect", nothing, "in", "--decoder", x, "-o", x) for x in ("cpu", "gpu"))
    if "device_unavailable" in gpu.stderr:
        pytest.skip(gpu.stderr)
    assert gpu.stderr == cpu.stderr
    assert "cut.jpg" in gpu.stderr
    for path in (tmp_path / "cpu").iterdir():
        apart = np.abs(np.int16(pixels(path)) - pixels(tmp_path / "gpu" / path.name))
        assert apart.mean() < 0.05, path.name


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
