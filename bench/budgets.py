"""Runs models whole and within a budget, and compares their results, times and resident memory.

Sizes are in MiB. "Process" is the resident peak of `keel run`, which also holds the program and the
caller's inputs and outputs; a budget covers neither. Needs torch and onnx to export RIFE.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import keel_cli
from agreement import export, largest_error

MIB = 1 << 20
# A child's peak starts from its parent's, so a small process in between measures it.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@dataclass(frozen=True)
class Case:
    model: str  # A workload, or a folder of the zoo.
    shapes: Sequence[tuple[int, ...]]
    budget_mib: int
    brightest: float = 1


CASES = {
    "rife-1080p": Case("rife-1080p", [(1, 3, 1088, 1920)] * 2, 200),
    "rife-4k": Case("rife-1080p", [(1, 3, 2176, 3840)] * 2, 600),
    "yunet": Case("yunet", [(1, 3, 1088, 1920)], 32, brightest=255),
    "ppocr-det": Case("ppocr-det", [(1, 3, 1088, 1920)], 96),
    "espcn-x3": Case("espcn-x3", [(1, 1, 224, 224)], 8),
}


@dataclass(frozen=True)
class Result:
    outputs: list[keel_cli.Array]
    peak: int
    process: int
    callers: int  # The bytes of the inputs and outputs.
    milliseconds: float


def measure(keel: Path, model: Path, inputs: Sequence[Path], flags: Sequence[str]) -> Result:
    words = [str(model), "--device", "cpu", "--json", *flags]
    words += [word for path in inputs for word in ("-i", str(path))]
    command = [sys.executable, "-S", "-c", MEASURE, str(keel), "run", *words]
    printed = subprocess.check_output([*command, "-o", str(inputs[0].parent)], text=True)
    report, kibibytes = map(json.loads, printed.splitlines())
    outputs = [np.load(output["file"]) for output in report["outputs"]]
    callers = sum(path.stat().st_size for path in inputs) + sum(x.nbytes for x in outputs)
    timed = json.loads(subprocess.check_output([keel, "bench", *words, "--transfers"]))
    return Result(outputs, report["peak_bytes"], kibibytes * 1024, callers, timed["median_ms"])


def model_of(case: Case, options: argparse.Namespace) -> Path:
    if (options.zoo / case.model).is_dir():
        return Path(options.zoo, case.model, "model.onnx")
    export({case.model}, options.workloads, options.work)
    return Path(options.work, f"{case.model}.onnx")


def compare(name: str, options: argparse.Namespace) -> bool:
    case = CASES[name]
    model = model_of(case, options)
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        inputs = [Path(folder, f"input_{index}.npy") for index in range(len(case.shapes))]
        for path, shape in zip(inputs, case.shapes, strict=True):
            np.save(path, random.random(shape, np.float32) * np.float32(case.brightest))
        whole = measure(options.keel, model, inputs, [])
        tiled = measure(options.keel, model, inputs, ["--memory", f"{case.budget_mib}MiB"])
    error = largest_error(tiled.outputs, whole.outputs)
    sizes = whole.peak, tiled.peak, tiled.process, tiled.process - tiled.callers
    print(
        f"| {name} | {case.budget_mib} | {' | '.join(f'{size / MIB:.1f}' for size in sizes)} "
        f"| {tiled.milliseconds / whole.milliseconds:.2f} | {error:.1g} |",
        flush=True,
    )
    return error <= 1e-3 and tiled.peak <= case.budget_mib * MIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(CASES)}")
    shared = keel_cli.ROOT.parent / "shared"
    for flag, default in (
        ("--workloads", shared / "workloads"),
        ("--zoo", shared / "zoo"),
        ("--work", keel_cli.ROOT / "build/agreement"),
    ):
        parser.add_argument(flag, type=Path, default=default, help="default: %(default)s")
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    options.work.mkdir(parents=True, exist_ok=True)
    print("| Model | Budget | Untiled | Tiled | Process | Less the caller's | Time | Error |")
    print("| --- " * 8 + "|")
    verdicts = [compare(name, options) for name in options.names or CASES]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
