"""Feeds one session a new image size at every run, and reports what that costs in time and memory.

The model takes float32 NCHW images. Sizes are drawn without repeats, after the largest has run.
"""

import argparse
import ctypes
import itertools
import json
import resource
import subprocess
import sys
import time
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

import keel_cli

FLOAT32 = 1


class Session:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.library = ctypes.CDLL(str(arguments.library))
        options = self.make("options_create")
        for key in ("device", "precision"):
            self.call("options_set", options, key.encode(), getattr(arguments, key).encode())
        model = self.make("model_load", bytes(arguments.model))
        self.handle = self.make("session_create", self.make("engine_create", model, options))
        self.input_count = self.library.keel_model_input_count(model)
        self.output_count = self.library.keel_model_output_count(model)

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self.library, f"keel_{name}")
        function.restype = c_void_p
        if status := function(*arguments):
            self.library.keel_status_message.restype = c_char_p
            sys.exit(self.library.keel_status_message(c_void_p(status)).decode())

    def make(self, name: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(name, *arguments, byref(handle))
        return handle

    def seconds_to_run(self, shape: tuple[int, ...]) -> float:
        image = self.make("tensor_create", FLOAT32, (c_int64 * 4)(*shape), c_size_t(4))
        inputs = (c_void_p * self.input_count)(*[image] * self.input_count)
        outputs = (c_void_p * self.output_count)()
        counts = c_size_t(len(inputs)), c_size_t(len(outputs))
        start = time.perf_counter()
        self.call("session_run", self.handle, None, inputs, counts[0], outputs, counts[1])
        seconds = time.perf_counter() - start
        for tensor in [image, *map(c_void_p, outputs)]:
            self.library.keel_tensor_free(tensor)
        return seconds

    def memory(self, on_gpu: bool) -> str:
        report = self.make("session_statistics", self.handle)
        held = json.loads(ctypes.string_at(report))["held_bytes"] >> 20
        self.library.keel_string_free(report)
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader"]
        card = f", card {subprocess.check_output(query, text=True).strip()}" if on_gpu else ""
        return f"held {held} MiB, host peak {host} MiB{card}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--library", type=Path, default=keel_cli.ROOT / "build/lib/libkeel.so")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--step", type=int, default=32, help="sizes are 2 to 33 times this")
    arguments = parser.parse_args()

    sides = range(2 * arguments.step, 34 * arguments.step, arguments.step)
    *shapes, largest = ((1, 3, *size) for size in itertools.product(sides, sides))
    session = Session(arguments)
    print(f"{arguments.model}: the first run takes {session.seconds_to_run(largest):.1f} s")
    extra = []
    for index in np.random.default_rng(0).permutation(len(shapes))[: arguments.count]:
        extra.append(session.seconds_to_run(shapes[index]) - session.seconds_to_run(shapes[index]))
        if len(extra) % max(arguments.count // 5, 1) == 0:
            print(
                f"{len(extra)} sizes: over a warm run, median {np.median(extra):.3f} s and at most "
                f"{max(extra):.3f} s; {session.memory(arguments.device.startswith('cuda'))}",
                flush=True,
            )


if __name__ == "__main__":
    main()
