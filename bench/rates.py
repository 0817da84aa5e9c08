"""How many answers a second the `keel` command prints."""

import argparse
import subprocess
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import keel_cli

# The first answers wait for kernels to be prepared, once for each size and each run in flight.
WARM_UP = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path, nargs="+", help="to make the input from")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    keel_cli.add_keel_argument(parser)
    parser.epilog = "Any other flag, such as --precision=fp16, goes to `keel detect`."


def rate_of(results: Iterable[object]) -> float:
    moments = [time.perf_counter() for _ in results]
    timed = moments[int(WARM_UP * len(moments)) :]
    return (len(timed) - 1) / (timed[-1] - timed[0])


def detection_rate(keel: Path, model: Path, source: Path, flags: Sequence[str]) -> float:
    command = [str(keel), "detect", str(model), str(source), "--json", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        rate = rate_of(process.stdout or [])
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return rate


def print_best(rounds: Sequence[tuple[float, float]], unit: str) -> None:
    """Each round has the rate of decoding alone, and that of `keel detect`."""
    alone, whole = map(max, zip(*rounds, strict=True))
    print(f"decoding: {alone:.0f} {unit} a second")
    print(f"keel detect: {whole:.0f} {unit} a second, or {whole / alone:.0%} of that")
