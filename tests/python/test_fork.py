"""A forked child gets right answers and can end, whatever its parent's threads were doing."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")

PRELUDE = """
import os, signal, sys, threading, warnings
import numpy as np
import keel, keel.onnxruntime as ort

warnings.simplefilter("ignore", DeprecationWarning)
MODEL, image = sys.argv[1], np.load(sys.argv[2])

def inference(**config):
    options = ort.SessionOptions()
    for key, value in config.items():
        options.add_session_config_entry("keel." + key, value)
    session = ort.InferenceSession(MODEL, options)
    return lambda x: session.run(None, {"image": x})

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(60)
        work()
        sys.exit(0)
    return child

def await_all(*children):
    for child in children:
        assert os.waitpid(child, 0)[1] == 0

def batch(size):
    return np.concatenate([image * size] * size)

reference = keel.load(MODEL, device="reference")
expected = {size: reference.run(batch(size))[0] for size in range(1, 13)}

def check(size):
    np.testing.assert_allclose(run(batch(size))[0], expected[size], atol=1e-3)
"""
RUNNERS = [
    "keel.load(MODEL, device='cpu', threads=4).run",
    "keel.load(MODEL, device='cpu', isolate=True).run",
    "inference(threads='3')",
    "inference(memory='1MiB')",
]


def run_program(conv, runner, program):
    source = f"{PRELUDE}\nrun = {runner}\n{program}"
    command = sys.executable, "-c", source, conv.model, conv.input
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("runner", RUNNERS)
def test_children_and_their_parent_each_get_their_own_answers(conv, runner):
    program = """
check(1)
await_all(in_child(lambda: None))
children = [in_child(lambda: [check(size) for _ in range(20)]) for size in (2, 3, 4)]
for _ in range(20):
    check(5)
await_all(*children, in_child(lambda: await_all(in_child(lambda: check(6)))))
check(7)
"""
    run_program(conv, runner, program)


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_fork_may_come_while_other_threads_run(conv, runner):
    program = """
check(1)  # Python itself cannot fork while a thread imports numpy.testing.
stop = threading.Event()

def keep_running():
    # More sizes than a session keeps plans for.
    while not stop.is_set():
        for size in expected:
            check(size)

threads = [threading.Thread(target=keep_running) for _ in range(2)]
for thread in threads:
    thread.start()
try:
    for size in expected:
        await_all(in_child(lambda: check(size)))
finally:
    stop.set()
"""
    run_program(conv, runner, program)
