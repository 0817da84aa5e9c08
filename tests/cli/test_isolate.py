"""`--isolate`. What happens when a worker dies is in tests/api."""

import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx

from models import endless_run


def test_gives_the_same_answer_and_plan(keel, conv):
    words = conv.model, "-i", conv.input
    np.testing.assert_allclose(keel.outputs(*words, "--isolate")[0], conv.expected, atol=1e-4)
    assert keel.json("plan", *words, "--isolate")["steps"] == keel.json("plan", *words)["steps"]
    assert keel.json("bench", *words, "--isolate", "--seconds", 0, "--profile")["kernels"]


def test_the_worker_gets_the_options(keel, conv):
    words = "run", conv.model, "-i", conv.input, "-o", "out", "--memory", 100
    assert keel.error("out_of_memory", *words, "--isolate") == keel.error("out_of_memory", *words)


def test_the_worker_gets_external_data(keel, conv):
    onnx.save(onnx.load(conv.model), conv.model, save_as_external_data=True, size_threshold=0)
    (y,) = keel.outputs(conv.model, "-i", conv.input, "--isolate")
    np.testing.assert_allclose(y, conv.expected, atol=1e-4)


def test_the_worker_gets_darknet_weights(keel, tmp_path):
    (tmp_path / "m.cfg").write_text(
        "[net]\nwidth=1\nheight=1\nchannels=1\n[conv]\nactivation=linear\n"
    )
    (tmp_path / "other").write_bytes(bytes(16) + np.float32([1, 2]).tobytes())
    np.save(tmp_path / "x.npy", np.float32([[[[3]]]]))
    (y,) = keel.outputs("m.cfg", "--weights", "other", "-i", "x.npy", "--isolate")
    assert y.item() == 7


def has_a_child(process):
    parent = f"\nPPid:\t{process.pid}\n"
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if parent in status.read_text():
                return True
    return False


def test_the_worker_ends_with_a_host_that_is_killed(keel, tmp_path):
    words = "run", *endless_run(tmp_path), "-o", tmp_path, "--device", keel.device, "--isolate"
    with subprocess.Popen([keel.binary, *words], stderr=subprocess.PIPE) as host:
        while host.poll() is None and not has_a_child(host):
            time.sleep(0.1)
        host.kill()
        # The worker holds this pipe open for as long as it lives.
        assert host.communicate(timeout=600)[1] == b""
    assert host.returncode == -signal.SIGKILL


def test_a_missing_worker_is_named(keel, conv, tmp_path):
    keel.binary = shutil.copy(keel.binary, tmp_path)
    words = "plan", conv.model, "-i", conv.input, "--isolate"
    assert "keel-worker" in keel.error("device_unavailable", *words)
