"""Times Keel and ONNX Runtime in turn on the CPU, in FP32 with equal threads, and prints ratios.

Each side's figure is its best of the rounds. Keel's load time is all that a first answer takes
beyond a warm run. The workloads are exported first, which needs torch, torchvision and timm;
agreement.py and `keel check` judge the answers.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import agreement
import keel_cli

WORKLOADS = [
    "resnet50-b1",
    "vit384-b2",
    "yolov4-tiny",
    "lightglue-1024",
    "faster-rcnn",
    "rife-1080p",
]


@dataclass(frozen=True)
class Figures:
    milliseconds: float
    load_seconds: float
    process_mib: float


def best(rounds: Sequence[Figures]) -> Figures:
    return Figures(
        min(each.milliseconds for each in rounds),
        min(each.load_seconds for each in rounds),
        min(each.process_mib for each in rounds),
    )


def time_keel(model: Path, inputs: Sequence[Path], options: argparse.Namespace) -> Figures:
    flags = ["--device=cpu", f"--threads={options.threads}", "--seconds=1"]
    report, resident = keel_cli.measured_report(options.keel, "bench", model, inputs, *flags)
    milliseconds = report["median_ms"]
    return Figures(milliseconds, report["build_s"] - milliseconds / 1e3, resident / 2**20)


def time_peer(model: Path, inputs: Sequence[Path], options: argparse.Namespace) -> Figures:
    peer = [sys.executable, "-B", options.workloads / "ort_peer.py"]
    report = json.loads(subprocess.check_output([*peer, model, str(options.threads), *inputs]))
    return Figures(report["median_ms"], report["build_s"], report["max_rss_mib"])


def compare(name: str, model: Path, inputs: Sequence[Path], options: argparse.Namespace) -> float:
    rounds = [
        (time_keel(model, inputs, options), time_peer(model, inputs, options))
        for _ in range(options.rounds)
    ]
    keel, peer = map(best, zip(*rounds, strict=True))
    lead = peer.milliseconds / keel.milliseconds
    print(
        f"| {name} | {keel.milliseconds:.4g} | {peer.milliseconds:.4g} | {lead:.2f} "
        f"| {keel.load_seconds:.3f} | {peer.load_seconds:.2f} "
        f"| {keel.process_mib:.0f} | {peer.process_mib:.0f} |",
        flush=True,
    )
    return lead


def compare_folder(folder: Path, options: argparse.Namespace) -> float:
    data = (folder / "test_data_set_0").glob("input_*.pb")
    inputs = sorted(data, key=lambda path: int(path.stem.removeprefix("input_")))
    return compare(folder.name, folder / "model.onnx", inputs, options)


def compare_workload(name: str, options: argparse.Namespace) -> float:
    case = agreement.CASES[name]
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        # A process of its own, as a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as worker:
            worker.submit(agreement.export, {case.model}, options.workloads, options.work).result()
            inputs = worker.submit(case.write_inputs, Path(folder)).result()
        return compare(name, options.work / f"{case.model}.onnx", inputs, options)


def main() -> None:
    shared = keel_cli.ROOT.parent / "shared"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads, or folders of the zoo (default: all)")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    for flag, default in (
        ("--workloads", shared / "workloads"),
        ("--zoo", shared / "zoo"),
        ("--work", keel_cli.ROOT / "build/workloads"),
    ):
        parser.add_argument(flag, type=Path, default=default, help="default: %(default)s")
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()
    zoo = sorted(model.parent.name for model in options.zoo.glob("*/model.onnx"))
    names = options.names or [*zoo, *WORKLOADS]
    if unknown := set(names) - {*zoo, *agreement.CASES}:
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    options.work.mkdir(parents=True, exist_ok=True)

    print("| Model | Keel, ms | Peer, ms | Lead | Load, s | Peer's, s | Process, MiB | Peer's |")
    print("| --- " * 8 + "|")
    leads = {
        "zoo": [compare_folder(options.zoo / name, options) for name in names if name in zoo],
        "workloads": [compare_workload(name, options) for name in names if name not in zoo],
    }
    for group, ratios in leads.items():
        if ratios:
            print(f"\nGeometric mean lead on the {group}: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
