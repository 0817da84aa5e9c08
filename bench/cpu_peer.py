"""Times Keel and a peer in turn on the CPU, in FP32 with equal threads, and prints ratios.

Each side's figure is its best of the rounds. Its load time is all that a first answer takes beyond
a warm run, as Keel packs weights and plans only then. The peer's constructor alone is in brackets.
The workloads are exported first, which needs torch, torchvision and timm; agreement.py and
`keel check` judge the answers.
"""

import argparse
import statistics
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path

import arguments
import cases
import export
import keel_cli
import processes

WORKLOADS = [
    "resnet50-b1",
    "vit384-b2",
    "yolov4-tiny",
    "lightglue-1024",
    "faster-rcnn",
    "rife-1080p",
]
PEERS = {"onnxruntime": "ort_cpu_peer", "openvino": "openvino_peer"}


@dataclass(frozen=True)
class Figures:
    milliseconds: float
    load_seconds: float
    process_mib: float
    constructor_seconds: float = 0


def best(rounds: Sequence[Figures]) -> Figures:
    return Figures(*map(min, zip(*map(astuple, rounds), strict=True)))


def time_keel(model: Path, inputs: Sequence[Path], options: argparse.Namespace) -> Figures:
    flags = ["--device=cpu", f"--threads={options.threads}", "--seconds=1"]
    report, resident = keel_cli.measured_report(options.keel, "bench", model, inputs, *flags)
    milliseconds = report["median_ms"]
    return Figures(milliseconds, report["build_s"] - milliseconds / 1e3, resident / 2**20)


def time_peer(model: Path, inputs: Sequence[Path], options: argparse.Namespace) -> Figures:
    script = PEERS[options.peer]
    report = processes.run_script(script, model, *inputs, f"--threads={options.threads}")
    load = report["first_answer_s"] - report["median_ms"] / 1e3
    return Figures(
        report["median_ms"], max(load, report["build_s"]), report["max_rss_mib"], report["build_s"]
    )


def compare(name: str, model: Path, inputs: Sequence[Path], options: argparse.Namespace) -> float:
    rounds = [
        (time_keel(model, inputs, options), time_peer(model, inputs, options))
        for _ in range(options.rounds)
    ]
    keel, peer = map(best, zip(*rounds, strict=True))
    lead = peer.milliseconds / keel.milliseconds
    print(
        f"| {name} | {keel.milliseconds:.4g} | {peer.milliseconds:.4g} | {lead:.2f} "
        f"| {keel.load_seconds:.3f} | {peer.load_seconds:.3f} ({peer.constructor_seconds:.2f}) "
        f"| {keel.process_mib:.0f} | {peer.process_mib:.0f} |",
        flush=True,
    )
    return lead


def compare_folder(folder: Path, options: argparse.Namespace) -> float:
    data = (folder / "test_data_set_0").glob("input_*.pb")
    inputs = sorted(data, key=lambda path: int(path.stem.removeprefix("input_")))
    return compare(folder.name, folder / "model.onnx", inputs, options)


def compare_workload(name: str, options: argparse.Namespace) -> float:
    case = cases.find(name)
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        # A process of its own, as a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as worker:
            inputs = worker.submit(case.write_inputs, Path(folder)).result()
        return compare(name, export.ensure(case.model, options.work), inputs, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads, or folders of the zoo (default: all)")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--peer", choices=PEERS, default="onnxruntime", help="default: %(default)s")
    arguments.add_folders(parser)
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()
    zoo = sorted(model.parent.name for model in options.zoo.glob("*/model.onnx"))
    names = options.names or [*zoo, *WORKLOADS]
    if unknown := set(names) - {*zoo, *cases.NAMES}:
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
