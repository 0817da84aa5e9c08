"""What the peers' scripts share: how they take samples, and how they talk to their caller.

Each prints lines of JSON. With --wait, one says {"ready": true} once it is built and warm, and
times only after a line on its standard input, so that many can get ready at once.
"""

import argparse
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

SLOW_MS = 250  # On a GPU, a run this long has fallen back to the CPU, and two samples will do.


def say(**message: object) -> None:
    print(f"\n{json.dumps(message)}", flush=True)


def add_gpu_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=1, help="to time for (default: 1)")
    parser.add_argument("--wait", action="store_true", help="for a line of input, before timing")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for trying the script"
    )


def wait_for_turn(options: argparse.Namespace) -> None:
    if options.wait:
        say(ready=True)
        if not sys.stdin.readline():
            sys.exit("the caller has gone")


def host_ms(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return (time.perf_counter() - began) * 1e3


def median_ms(sample: Callable[[], float], seconds: float, least_count: int) -> float:
    samples: list[float] = []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(samples) < least_count:
        samples.append(sample())
    return statistics.median(samples)


def gpu_median_ms(sample: Callable[[], float], seconds: float) -> float:
    """Warms up for a tenth of the time first, as `keel bench` does."""
    if (first := sample()) > SLOW_MS:
        return min(first, sample())
    median_ms(sample, seconds / 10, 2)
    return median_ms(sample, seconds, 10)


def load(path: Path) -> Any:
    if path.suffix == ".npy":
        return np.load(path)
    import onnx

    return onnx.numpy_helper.to_array(onnx.load_tensor(path))


def time_on_cpu(
    description: str, build: Callable[[Path, list[Any], int], Callable[[], object]]
) -> None:
    """A CPU peer's program. `build` takes a model, its inputs and a count of threads."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, nargs="+", help=".npy or .pb, in the model's order")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1, help="to time for (default: 1)")
    options = parser.parse_args()
    inputs = [load(path) for path in options.inputs]
    began = time.perf_counter()
    run = build(options.model, inputs, options.threads)
    build_s = time.perf_counter() - began
    first_s = host_ms(run) / 1e3
    say(
        median_ms=median_ms(lambda: host_ms(run), options.seconds, 3),
        build_s=build_s,
        first_answer_s=build_s + first_s,
        max_rss_mib=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    )
