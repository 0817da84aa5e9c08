"""Times Keel and its peers in turn on the CPU, with equal threads, and prints ratios.

Each one's figure is its best of the rounds, and the lead is over the faster peer. A load time is
all that a first answer takes beyond a warm run, as Keel packs weights and plans only then.
The workloads are exported first, which needs torch, torchvision and timm; agreement.py and
`keel check` judge the answers.
"""

import argparse
import statistics
import sys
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
import workloads
from results import brief, progress

# The others take over 5 s on two cores.
WIDE = [name for name in workloads.WIDE if name not in {"sam-b", "latent-decoder", "esrgan"}]
INT8 = {"resnet50-int8": "resnet50-b1"}  # What ONNX Runtime's quantiser makes each of.
PEERS = {"onnxruntime": "ort_cpu_peer", "openvino": "openvino_peer"}


@dataclass(frozen=True)
class Figures:
    milliseconds: float
    load_seconds: float
    process_mib: float


def best(rounds: Sequence[Figures]) -> Figures:
    return Figures(*map(min, zip(*map(astuple, rounds), strict=True)))


def time_keel(model: Path, inputs: Sequence[Path], options: argparse.Namespace) -> Figures:
    flags = ["--device=cpu", f"--threads={options.threads}", "--seconds=1"]
    report, resident = keel_cli.measured_report(options.keel, "bench", model, inputs, *flags)
    milliseconds = report["median_ms"]
    return Figures(milliseconds, report["build_s"] - milliseconds / 1e3, resident / 2**20)


def time_peer(
    peer: str, model: Path, inputs: Sequence[Path], options: argparse.Namespace
) -> Figures:
    report = processes.run_script(PEERS[peer], model, *inputs, f"--threads={options.threads}")
    load = report["first_answer_s"] - report["median_ms"] / 1e3
    return Figures(report["median_ms"], max(load, report["build_s"]), report["max_rss_mib"])


def compare(name: str, model: Path, inputs: Sequence[Path], options: argparse.Namespace) -> float:
    rounds: dict[str, list[Figures]] = {each: [] for each in ["keel", *options.peers]}
    for _ in range(options.rounds):
        rounds["keel"].append(time_keel(model, inputs, options))
        for peer in [peer for peer in options.peers if peer in rounds]:
            try:
                rounds[peer].append(time_peer(peer, model, inputs, options))
            except processes.ProcessError as error:
                progress(f"{peer} cannot run {name}: {brief(str(error))}")
                del rounds[peer]
    peers = {each: best(figures) for each, figures in rounds.items()}
    keel = peers.pop("keel")
    if not peers:
        sys.exit(f"no peer runs {name}")
    fastest = min(peers.values(), key=lambda figures: figures.milliseconds)
    lead = fastest.milliseconds / keel.milliseconds
    cells = [
        name,
        f"{keel.milliseconds:.4g}",
        *(f"{peers[peer].milliseconds:.4g}" if peer in peers else "" for peer in options.peers),
        f"{lead:.2f}",
        *(f"{figures.load_seconds:.3f}" for figures in (keel, fastest)),
        *(f"{figures.process_mib:.0f}" for figures in (keel, fastest)),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return lead


def compare_folder(folder: Path, options: argparse.Namespace) -> float:
    data = (folder / "test_data_set_0").glob("input_*.pb")
    inputs = sorted(data, key=lambda path: int(path.stem.removeprefix("input_")))
    return compare(folder.name, folder / "model.onnx", inputs, options)


def write_inputs(name: str, folder: Path) -> list[Path]:
    return cases.find(name).write_inputs(folder)


def compare_workload(name: str, options: argparse.Namespace) -> float:
    case = cases.find(INT8.get(name, name))
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        # A process of its own, as a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as worker:
            inputs = worker.submit(write_inputs, INT8.get(name, name), Path(folder)).result()
        model = export.ensure(case.model, options.work)
        if name in INT8:
            quantised = Path(folder, "int8.onnx")
            processes.run_script("to_int8", model, *inputs, quantised)
            model = quantised
        return compare(name, model, inputs, options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads, resnet50-int8, or folders of the zoo")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument(
        "--peers", nargs="+", choices=PEERS, default=list(PEERS), help="default: both"
    )
    arguments.add_folders(parser)
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()
    zoo = sorted(model.parent.name for model in options.zoo.glob("*/model.onnx"))
    names = options.names or [*zoo, *WIDE, *INT8]
    if unknown := set(names) - {*zoo, *cases.NAMES, *INT8}:
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    options.work.mkdir(parents=True, exist_ok=True)

    headings = ["Model", *(f"{each}, ms" for each in ["keel", *options.peers]), "Lead"]
    headings += ["Load, s", "Peer's, s", "Process, MiB", "Peer's"]
    print(f"| {' | '.join(headings)} |\n{'| --- ' * len(headings)}|")
    leads = {
        "zoo": [compare_folder(options.zoo / name, options) for name in names if name in zoo],
        "wide list": [compare_workload(name, options) for name in names if name in WIDE],
        "others": [compare_workload(name, options) for name in names if name not in zoo + WIDE],
    }
    for group, ratios in leads.items():
        if ratios:
            print(f"\nGeometric mean lead on the {group}: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
