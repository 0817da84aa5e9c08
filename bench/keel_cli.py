"""Drives the `keel` command."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import processes

ROOT = Path(__file__).resolve().parents[1]
DEFAULT = str(ROOT / "build/bin/keel")

# A child's peak starts from its parent's, so a small process in between measures it.
MEASURE = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)

Array = NDArray[Any]


class KeelError(processes.ProcessError):
    pass


def program(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} does not exist; `make` builds it")
    return Path(text).resolve()


def add_keel_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keel", type=program, default=DEFAULT, help="default: %(default)s")


def gpu_bytes_in_use() -> int:
    """By the driver's count, over all programs on the first GPU."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query)) << 20


def measured_report(
    keel: Path,
    command: str,
    model: Path,
    inputs: Sequence[Path],
    *flags: str,
    settings: Mapping[str, str] | None = None,
    cores: Sequence[int] = (),
    timeout: float = processes.TIMEOUT,
) -> tuple[Any, int]:
    """What the command prints with --json, and its peak resident bytes.

    `settings` add to its environment, and `cores`, if any, are all that it may use.
    """
    words = [keel, command, model, *(f"--input={path}" for path in inputs), *flags, "--json"]
    held = ["taskset", "--cpu-list", ",".join(map(str, cores))] if cores else []
    measured = [*held, sys.executable, "-S", "-c", MEASURE, *words]
    with processes.Process(measured, settings, timeout) as process:
        try:
            process.finish()
        except processes.ProcessError as error:
            raise KeelError(f"keel {command} {error}") from None
        printed, kibibytes = process.printed().splitlines()
    return json.loads(printed), int(kibibytes) * 1024


def report(
    keel: Path, command: str, model: Path, inputs: Sequence[Path], *flags: str, **how: Any
) -> Any:
    return measured_report(keel, command, model, inputs, *flags, **how)[0]


def outputs(
    keel: Path, model: Path, inputs: Sequence[Path], device: str, precision: str, **how: Any
) -> list[Array]:
    with tempfile.TemporaryDirectory() as folder:
        flags = (f"--device={device}", f"--precision={precision}", f"--output={folder}")
        written = report(keel, "run", model, inputs, *flags, **how)["outputs"]
        return [np.load(output["file"]) for output in written]
