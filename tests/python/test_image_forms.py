"""Every form in which Python's pipelines take images, and videos."""

import shutil
import threading

import numpy as np
import pytest
from PIL import Image

import keel
import loopback
from keel import vision
from pictures import mirror, saved, scene

SETTINGS = {"scores": "probabilities", "resize": "stretch", "mean": 0, "std": 1, "top": 10}
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")


@pytest.fixture
def classify(tmp_path, device):
    model = loopback.write_reader(tmp_path / "reader.onnx")
    return vision.Classifier(model, device=device, concurrency=3, **SETTINGS)


def number_in(classes):
    return sum(1 << bit.number for bit in classes if bit.score > 0.5)


def test_each_form_of_one_image_gives_one_answer(classify, tmp_path):
    grey = scene(40, 30).convert("L")
    rgb, flat = np.asarray(grey.convert("RGB")), np.asarray(grey)
    forms = [
        flat,
        flat[..., None],
        flat.astype(">u2") * 257,
        np.dstack([flat, flat // 2]),
        np.dstack([rgb, flat]),
        grey,
        grey.convert("P"),
        grey.convert("RGBA"),
        Image.fromarray(flat * np.uint16(257)),
        saved(grey, tmp_path / "a.png"),
        (tmp_path / "a.png").read_bytes(),
        bytearray((tmp_path / "a.png").read_bytes()),
    ]
    assert classify(forms) == [classify(rgb)] * len(forms)
    for bad in (b"", b"no picture", [rgb, None], np.zeros((4, 4, 5), np.uint8), flat / 255):
        with pytest.raises(keel.InvalidInputError):
            classify(bad)


def test_batches_and_iterators_keep_their_order(classify, tmp_path, device):
    batch = np.stack([scene(20, 10, seed) for seed in range(20)])
    expected = [classify(image) for image in batch]
    assert (classify(batch), classify([])) == (expected, [])

    def refilled():
        buffer = np.empty_like(batch[0])
        for buffer[:] in batch:
            yield buffer

    assert list(classify.map(refilled())) == expected
    np.testing.assert_array_equal(vision.Upscaler(mirror(tmp_path), device=device)(batch), batch)


def test_threads_that_share_a_pipeline_keep_to_its_budget(tmp_path, device):
    model = loopback.write_reader(tmp_path / "reader.onnx")
    image = np.asarray(scene(500, 500))
    alone = vision.Classifier(model, device=device, **SETTINGS)
    expected = alone(image)
    budget = alone.statistics()["peak_bytes"] * 3 // 2
    classify = vision.Classifier(model, device=device, concurrency=4, memory=budget, **SETTINGS)
    answers = []
    threads = [
        threading.Thread(target=lambda: answers.extend(classify([image] * 4))) for _ in range(4)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert answers == [expected] * 16
    assert classify.statistics()["peak_bytes"] <= budget


@needs_ffmpeg
def test_bytes_may_be_of_a_format_that_ffmpeg_reads(classify, tmp_path):
    image = scene(40, 30)
    assert classify(saved(image, tmp_path / "a.tif").read_bytes()) == classify(image)


@needs_ffmpeg
def test_a_video_gives_each_frame_with_its_answer(classify, tmp_path):
    clip = tmp_path / "clip.mkv"
    clip.write_bytes(loopback.encoded(20, (160, 16), "-pix_fmt", "yuv420p", "-f", "matroska"))
    pairs = list(classify.stream(clip))
    assert [(frame.number, number_in(classes)) for frame, classes in pairs] == [
        (number, number) for number in range(20)
    ]
    frame = pairs[5][0]
    assert frame.time == pytest.approx(5 / 30, abs=1e-3)
    np.testing.assert_allclose(frame.image[8, 8:64:16, 0], [255, 0, 255, 0], atol=8)
    frame.image[:] = 0
    assert number_in(classify(frame)) == 0
    assert len(list(vision.frames(str(clip)))) == 20


@needs_ffmpeg
def test_a_live_source_gives_its_newest_frame(classify):
    camera = loopback.Camera("rtsp", 300, (160, 48))
    with camera.running():
        stream = classify.stream(camera.address)
        for frame, classes in stream:
            assert number_in(classes) == frame.number + frame.dropped
            threading.Event().wait(0.1)
            if frame.number > 0 and frame.dropped > 0:
                break
        stream.close()
