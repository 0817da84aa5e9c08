"""Runs models with and without a budget, and compares their results, times and memory.

Sizes are in MiB. On the CPU, in FP32, "Process" is the resident peak of `keel run`, which also
holds the program and the caller's inputs and outputs; a budget covers neither. On a GPU,
"Driver" is the most that nvidia-smi finds in use beyond the bare context, so the card must be
otherwise idle. Times include the transfers, from and to pinned memory. Exporting the workloads
needs what requirements/bench.txt lists.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import arguments
import export
import keel_cli
from measures import largest_error, psnr

MIB = 1 << 20
# What Keel allows, outside any budget, for the code of NVIDIA's libraries and for graphs.
LIBRARIES = 384 * MIB


@dataclass(frozen=True)
class Case:
    model: str  # A workload, or a folder of the zoo.
    shapes: Sequence[tuple[int, ...]]
    budget_mib: int
    brightest: float = 1
    gpu_precision: str = "fp16"
    is_conditioned: bool = True  # Otherwise rounding alone changes its result, which is not judged.


UHD = (1, 3, 2160, 3840)
CPU_CASES = {
    "rife-4k": Case("rife-1080p", [(1, 3, 2176, 3840)] * 2, 192),
    "rife-8k": Case("rife-1080p", [(1, 3, 4320, 7680)] * 2, 384),
    "yunet": Case("yunet", [(1, 3, 1088, 1920)], 32, brightest=255),
    "ppocr-det": Case("ppocr-det", [(1, 3, 1088, 1920)], 96),
    "espcn-x3": Case("espcn-x3", [(1, 1, 224, 224)], 8),
}
GPU_CASES = {
    "rife-8k": Case("rife-1080p", [(1, 3, 4320, 7680)] * 2, 512),
    "rife-far": Case("rife-far", [(1, 3, 4320, 7680)] * 2, 512, is_conditioned=False),
    "rife-far-fp32": Case("rife-far", [(1, 3, 4320, 7680)] * 2, 768, gpu_precision="fp32"),
    "esrgan": Case("esrgan-any-size", [(1, 3, 1080, 1920)], 1024),
    "swin2sr": Case("swin2sr-1024", [(1, 3, 1024, 1024)], 1024),
    "latent-decoder": Case("latent-decoder-2048", [(1, 4, 256, 256)], 2048),
    "style-transfer": Case("style-transfer", [UHD], 160),
    "u-net": Case("u-net", [UHD], 192),
    "shifted-windows": Case("shifted-windows", [UHD], 512),
    "channel-attention": Case("channel-attention", [UHD], 512),
}

# Cells by heading, and whether the case passed.
Row = tuple[dict[str, str], bool]


@dataclass(frozen=True)
class Result:
    outputs: list[keel_cli.Array]
    peak: int
    process: int
    callers: int  # The bytes of the inputs and outputs.
    milliseconds: float


def measure(keel: Path, model: Path, inputs: Sequence[Path], flags: Sequence[str]) -> Result:
    flags = ["--device=cpu", *flags]
    output = f"--output={inputs[0].parent}"
    report, resident = keel_cli.measured_report(keel, "run", model, inputs, *flags, output)
    outputs = [np.load(output["file"]) for output in report["outputs"]]
    callers = sum(path.stat().st_size for path in inputs) + sum(x.nbytes for x in outputs)
    timed = keel_cli.report(keel, "bench", model, inputs, *flags, "--transfers")
    return Result(outputs, report["peak_bytes"], resident, callers, timed["median_ms"])


def compare_on_cpu(keel: Path, model: Path, inputs: Sequence[Path], case: Case) -> Row:
    budget = case.budget_mib * MIB
    whole = measure(keel, model, inputs, [])
    tiled = measure(keel, model, inputs, [f"--memory={budget}"])
    error = largest_error(tiled.outputs, whole.outputs)
    cells = {
        "Peak with none": mebibytes(whole.peak),
        "Peak": mebibytes(tiled.peak),
        "Process": mebibytes(tiled.process),
        "Less the caller's": mebibytes(tiled.process - tiled.callers),
        "Time": f"{tiled.milliseconds / whole.milliseconds:.2f}",
        "Error": f"{error:.1g}",
    }
    return cells, error <= 1e-3 and tiled.peak <= budget


def compare_on_gpu(keel: Path, model: Path, inputs: Sequence[Path], case: Case) -> Row:
    budget = case.budget_mib * MIB

    def report(command: str, *flags: str) -> Any:
        return keel_cli.report(
            keel,
            command,
            model,
            inputs,
            "--device=cuda",
            f"--precision={case.gpu_precision}",
            *flags,
        )

    limit = f"--memory={budget}"
    context = report("plan")["context_bytes"]
    whole = report("run", f"--output={inputs[0].parent / 'whole'}")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(report, "run", limit, f"--output={inputs[0].parent / 'tiled'}")
        driver = 0
        while not running.done():
            driver = max(driver, keel_cli.gpu_bytes_in_use() - context)
    tiled = running.result()
    decibels = psnr(*([np.load(run["outputs"][0]["file"])] for run in (tiled, whole)))
    whole_ms, tiled_ms = (
        report("bench", "--seconds=0.5", "--transfers", *flags)["median_ms"]
        for flags in ([], [limit])
    )
    cells = {
        "Untiled": mebibytes(whole["peak_bytes"]),
        "Tiled": mebibytes(tiled["peak_bytes"]),
        "Driver": mebibytes(driver),
        "Untiled, ms": f"{whole_ms:.1f}",
        "Time": f"{tiled_ms / whole_ms:.2f}",
        "PSNR, dB": f"{decibels:.1f}",
    }
    agrees = decibels >= 60 or not case.is_conditioned
    return cells, agrees and tiled["peak_bytes"] <= budget and driver <= budget + LIBRARIES


def mebibytes(size: int) -> str:
    return f"{size / MIB:.1f}"


def model_of(case: Case, options: argparse.Namespace) -> Path:
    if (options.zoo / case.model).is_dir():
        return Path(options.zoo, case.model, "model.onnx")
    return export.ensure(case.model, options.work)


def compare(case: Case, options: argparse.Namespace) -> Row:
    model = model_of(case, options)
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        inputs = [Path(folder, f"input_{index}.npy") for index in range(len(case.shapes))]
        for path, shape in zip(inputs, case.shapes, strict=True):
            np.save(path, random.random(shape, np.float32) * np.float32(case.brightest))
        on_device = compare_on_cpu if options.device == "cpu" else compare_on_gpu
        return on_device(options.keel, model, inputs, case)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    listed = f"{', '.join(CPU_CASES)}; or on a GPU {', '.join(GPU_CASES)}"
    parser.add_argument("names", nargs="*", help=f"default: all of {listed}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments.add_folders(parser)
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()
    cases = CPU_CASES if options.device == "cpu" else GPU_CASES
    if unknown := set(options.names) - set(cases):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    options.work.mkdir(parents=True, exist_ok=True)
    verdicts: list[bool] = []
    for name in options.names or cases:
        cells, passed = compare(cases[name], options)
        cells = {"Model": name, "Budget": str(cases[name].budget_mib), **cells}
        if not verdicts:
            print(f"| {' | '.join(cells)} |\n{'| --- ' * len(cells)}|")
        print(f"| {' | '.join(cells.values())} |", flush=True)
        verdicts.append(passed)
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
