"""Drives the `keel` command."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[1]

# A child's peak starts from its parent's, so a small process in between measures it.
MEASURE = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)

Array = NDArray[Any]


class KeelError(Exception):
    pass


def add_keel_argument(parser: argparse.ArgumentParser) -> None:
    def program(text: str) -> Path:
        if not Path(text).is_file():
            raise argparse.ArgumentTypeError(f"{text} does not exist; `make` builds it")
        return Path(text).resolve()

    default = str(ROOT / "build/bin/keel")
    parser.add_argument("--keel", type=program, default=default, help="default: %(default)s")


def gpu_bytes_in_use() -> int:
    """By the driver's count, over all programs on the first GPU."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query)) << 20


def measured_report(
    keel: Path, command: str, model: Path, inputs: Sequence[Path], *flags: str
) -> tuple[Any, int]:
    """What the command prints with --json, and its peak resident bytes."""
    words = [str(keel), command, str(model), *(f"--input={path}" for path in inputs), *flags]
    done = subprocess.run(
        [sys.executable, "-S", "-c", MEASURE, *words, "--json"], capture_output=True, text=True
    )
    if done.returncode:
        raise KeelError(f"keel {command} exited with {done.returncode}: {done.stderr.strip()}")
    printed, kibibytes = done.stdout.splitlines()
    return json.loads(printed), int(kibibytes) * 1024


def report(keel: Path, command: str, model: Path, inputs: Sequence[Path], *flags: str) -> Any:
    return measured_report(keel, command, model, inputs, *flags)[0]


def outputs(
    keel: Path, model: Path, inputs: Sequence[Path], device: str, precision: str
) -> list[Array]:
    with tempfile.TemporaryDirectory() as folder:
        flags = (f"--device={device}", f"--precision={precision}", f"--output={folder}")
        written = report(keel, "run", model, inputs, *flags)["outputs"]
        return [np.load(output["file"]) for output in written]
