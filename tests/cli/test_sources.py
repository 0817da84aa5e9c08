"""Streams, cameras, standard input and subfolders. Every server is the test's own, on loopback."""

import contextlib
import functools
import http.server
import itertools
import json
import os
import signal
import socket
import subprocess
import threading

import numpy as np
import pytest

import loopback
from conftest import command_for
from pictures import boxer, mirror, pixels, saved, scene
from videos import environment_with_ffmpeg, frames_of, pan, times, write_video

PASSWORD = "open-sesame"


@pytest.fixture
def reader(tmp_path):
    return "classify", loopback.write_reader(tmp_path / "reader.onnx"), *loopback.READER_FLAGS


@contextlib.contextmanager
def started(keel, *words, **options):
    command = [*command_for(keel.binary), *map(str, words), "--device", keel.device, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell's background jobs ignore Ctrl-C, and so would their children.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=keel.folder, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def piped(keel, data, *words):
    with started(keel, *words, stdin=subprocess.PIPE) as process:
        printed, errors = process.communicate(data)
    return [json.loads(line) for line in printed.splitlines()], errors.decode(), process.returncode


@pytest.fixture
def website(tmp_path):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    requests = []
    handler = functools.partial(Quiet, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_a_live_source_is_followed_through_a_restart_and_recorded(keel, tmp_path, reader, scheme):
    camera = loopback.Camera(scheme, 60, (160, 48), PASSWORD)
    with contextlib.ExitStack() as stack:
        with camera.running():
            process = stack.enter_context(started(keel, *reader, camera.address, "-o", "out"))
            lines = list(itertools.islice(process.stdout, 3))
        assert b"reconnecting" in process.stderr.readline()
        with camera.running():
            assert b"is back" in process.stderr.readline()
            # More than can have waited in the pipe.
            lines += itertools.islice(process.stdout, 12)
            process.send_signal(signal.SIGINT)
            lines += process.stdout.readlines()
            errors = process.stderr.read()
            assert process.wait() == 0, errors
    answers = [json.loads(line) for line in lines]
    assert answers[0]["image"] == camera.address.replace(PASSWORD, "***")
    assert [answer["frame"] for answer in answers] == list(range(len(answers)))
    recording = tmp_path / answers[0]["output"]
    moments = np.float64([answer["time"] for answer in answers])
    np.testing.assert_allclose(times(recording), moments - moments[0], atol=2e-3)
    assert PASSWORD.encode() not in b"".join([*lines, errors, recording.read_bytes()])


@pytest.mark.parametrize("is_live", ["yes", "no"])
def test_each_frame_is_answered_or_counted_as_dropped(keel, tmp_path, is_live):
    model = loopback.write_reader(tmp_path / "slow.onnx", layers=int(is_live == "yes"))
    data = loopback.encoded(100, (160, 16), "-pix_fmt", "yuv420p", "-f", "yuv4mpegpipe")
    words = "classify", model, "-", *loopback.READER_FLAGS, "--live", is_live, "--concurrency", 3
    answers, errors, status = piped(keel, data, *words)
    assert status == 0, errors
    numbers = [loopback.number_in(answer) for answer in answers]
    assert numbers == [answer["frame"] + answer.get("dropped", 0) for answer in answers]
    assert numbers[-1] == 99
    assert (f"{100 - len(answers)} were dropped" in errors) == (len(answers) < 100)
    assert is_live == "yes" or len(answers) == 100


@pytest.mark.parametrize("name", ["index last.mp4", "clip.ts", "clip.mjpeg"])
def test_a_piped_video_is_like_its_file(keel, tmp_path, name):
    frames = pan(12, 96, 64)
    tags = ["-vf", "scale=out_color_matrix=bt709", "-colorspace", "bt709", "-pix_fmt", "yuv420p"]
    clip = write_video(tmp_path / name, frames, *([] if "mjpeg" in name else tags))
    words = "upscale", mirror(tmp_path), "-", "-o", "copy.mkv", "--codec", "ffv1"
    _, errors, status = piped(keel, clip.read_bytes(), *words)
    assert status == 0, errors
    copy = tmp_path / "copy.mkv"
    np.testing.assert_array_equal(frames_of(copy, frames[0]), frames_of(clip, frames[0]))
    np.testing.assert_allclose(times(copy), times(clip) - times(clip)[0], atol=1e-3)


def test_a_piped_picture_is_one_and_anything_else_is_refused(keel, tmp_path):
    data = saved(scene(300, 200), tmp_path / "a.png").read_bytes()
    words = "upscale", mirror(tmp_path), "-", "-o", "out"
    ((answer,), _, _) = piped(keel, data, *words)
    np.testing.assert_array_equal(pixels(tmp_path / answer["output"]), scene(300, 200))
    for bad in (b"", b"no picture", data[:2000]):
        answers, errors, status = piped(keel, bad, *words)
        assert (answers, status) == ([], 1)
        assert errors.startswith("error[invalid_input]")


def test_a_file_that_is_standard_input_is_not_replaced(keel, tmp_path):
    words = "upscale", mirror(tmp_path), "-", "-o", "a.png", "--overwrite"
    with (
        saved(scene(8, 8), tmp_path / "a.png").open("rb") as file,
        started(keel, *words, stdin=file) as process,
    ):
        assert b"which is an input" in process.communicate()[1]


def test_a_servers_files_are_read_whole_and_once(keel, tmp_path, website):
    saved(scene(20, 10), tmp_path / "a.jpg")
    write_video(tmp_path / "b.ts", pan(30), "-c:v", "libx264", "-pix_fmt", "yuv420p")
    addresses = [f"{website[0]}/{name}?v=1&token={PASSWORD}" for name in ("a.jpg", "b.ts")]
    answers = keel.lines("detect", boxer(tmp_path), *addresses, "-o", "out")
    assert [answer.get("frame") for answer in answers] == [None, *range(30)]
    assert answers[0]["image"].endswith("a.jpg?v=1&token=***")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.jpg", "b.ts"]


@pytest.mark.parametrize("command", ["detect", "match"])
def test_no_error_shows_a_password(keel, tmp_path, command):
    with socket.socket() as closed:  # It is bound, and does not listen.
        closed.bind(("127.0.0.1", 0))
        address = f"rtsp://user:{PASSWORD}@127.0.0.1:{closed.getsockname()[1]}/?pwd={PASSWORD}"
        message = keel.error("io", command, boxer(tmp_path), address, address)
    assert "user:***@127.0.0.1" in message
    assert PASSWORD not in message


@pytest.mark.parametrize("secret", ["open sesame", 'open" sesame'])
def test_a_mistyped_address_keeps_its_password(keel, tmp_path, secret):
    message = keel.error("io", "detect", boxer(tmp_path), f"rtps://user:{secret}@nowhere/?pwd=a b")
    assert '"rtps://user:***@nowhere/?pwd=***"' in message


def test_an_address_is_not_split_as_a_named_input(keel, tmp_path):
    address = f"http://127.0.0.1/a.jpg?pwd={PASSWORD}"
    assert "a.jpg?pwd=***" in keel.error("io", "run", mirror(tmp_path), "-i", address, "-o", "out")


def test_a_source_that_stays_away_is_an_error_and_its_recording_is_kept(keel, tmp_path, reader):
    camera = loopback.Camera("http", 30, (160, 48))
    with contextlib.ExitStack() as stack:
        with camera.running():
            words = camera.address, "-o", "kept.avi", "--reconnect", 0.1
            process = stack.enter_context(started(keel, *reader, *words))
            process.stdout.readline()
        assert b"not back within 0.1 s" in process.communicate()[1]
    assert process.returncode == 1
    assert len(frames_of(tmp_path / "kept.avi", np.zeros((48, 160, 3)))) > 0


def test_files_and_the_network_are_kept_apart(keel, tmp_path, website):
    address, requests = website
    model = boxer(tmp_path)
    write_video(tmp_path / "part.ts", pan(3))
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:0.3,\n{}\n#EXT-X-ENDLIST\n"
    (tmp_path / "local.m3u8").write_text(playlist.format(f"{address}/part.ts"))
    keel.error("invalid_input", "detect", model, "local.m3u8")
    assert piped(keel, (tmp_path / "local.m3u8").read_bytes(), "detect", model, "-")[2] == 1
    saved(scene(8, 8), tmp_path / address.replace("//", "/") / "a.png")
    assert keel.json("detect", model, f"{address}/a.png")["detections"]
    assert requests == []
    (tmp_path / "remote.m3u8").write_text(playlist.format(f"file:{tmp_path}/part.ts"))
    keel.error("io", "detect", model, f"{address}/remote.m3u8")
    assert len(keel.lines("detect", model, f"{address}/local.m3u8")) == 3


def test_a_camera_is_opened_as_a_device_and_is_live(keel, tmp_path):
    clip = write_video(tmp_path / "clip.nut", pan(3), "-c:v", "rawvideo", "-pix_fmt", "yuyv422")
    stand_in = (
        "for word; do shift; case $word in v4l2) word=nut;; "
        f"/dev/video7) word=pipe:5; exec 5<{clip};; esac; "
        'set -- "$@" "$word"; done'
    )
    env = environment_with_ffmpeg(tmp_path, stand_in)
    last = keel.lines("detect", boxer(tmp_path), "camera:7", "--reconnect", 0, env=env)[-1]
    assert (last["image"], last["frame"] + last["dropped"]) == ("camera:7", 2)


def test_results_keep_the_shape_of_a_folder(keel, tmp_path):
    names = ["a.png", "cats/a.png", "cats/old/b.jpg", "dogs/a.png"]
    for name in (*names, ".hidden/a.png"):
        saved(scene(8, 8), tmp_path / "in" / name)
    (tmp_path / "in/cats/up").symlink_to("..")
    for _ in range(2):  # The results of the first are no inputs of the second.
        answers = keel.lines("detect", boxer(tmp_path), "in", "-o", "in/out")
        assert [(answer["image"], answer["output"]) for answer in answers] == [
            (f"in/{name}", f"in/out/{name}") for name in names
        ]
    assert all((tmp_path / "in/out" / name).is_file() for name in names)


def test_a_subfolder_that_cannot_be_read_is_left_out(keel, tmp_path):
    if keel.binary.suffix == ".exe":
        pytest.skip("needs POSIX permissions")
    saved(scene(8, 8), tmp_path / "in/z.png")
    (tmp_path / "in/lost+found").mkdir(0)
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    words = [*as_user, keel.binary, "detect", boxer(tmp_path), "in", "--json"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["image"] == "in/z.png"
    assert "lost+found" in done.stderr
