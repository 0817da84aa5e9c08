"""Times Keel beside its peers on one GPU, prints the tables, and then checks Keel's answers.

Keel runs with no vendor library, unless KEEL_CUDA_LIBRARIES is set and empty. In the tables that
are named after a card, it runs that card's code, while the peers have all of the real one. Needs
torch, torchvision, timm, onnx and onnxruntime, which for the fp32 table must be onnxruntime-gpu.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import agreement
import keel_cli

NAMES = [
    "resnet50-b1",
    "resnet50-b64",
    "vit384-b2",
    "vit384-b32",
    "yolov4-tiny",
    "lightglue-1024",
    "rife-1080p",
    "rife-4k",
    "rife-8k",
    "faster-rcnn",
]
# PyTorch cannot capture it and is bound by the host, so the lead on it is kept out of the mean.
UNCAPTURED = "faster-rcnn"
ORT = "onnxruntime"
PEER_TITLES = {
    "graph": "PyTorch graph",
    "compile": "torch.compile",
    "tf32": "torch.compile",
    "fp32": "PyTorch graph",
    ORT: "ONNX Runtime, in TF32",
}
MIB = 2**20


@dataclass(frozen=True)
class Table:
    precision: str
    peers: Sequence[str]
    names: Sequence[str]
    card: str = ""  # For KEEL_CUDA_CARD.


TABLES = {
    "fp16": Table("fp16", ["graph", "compile"], NAMES),
    "tf32": Table("tf32", ["tf32"], ["resnet50-b64", "vit384-b2", "rife-1080p"]),
    "fp32": Table("fp32", [ORT], [name for name in NAMES if name not in {"rife-4k", "rife-8k"}]),
    "sm_86": Table("fp16", ["compile"], [name for name in NAMES if name != UNCAPTURED], "sm_86"),
    "sm_61": Table(
        "fp32", ["fp32"], ["resnet50-b1", "resnet50-b64", "vit384-b2", "rife-1080p"], "sm_61"
    ),
}
STARTS = TABLES["fp16"]  # The table whose rows also time a second start.

PeerReports = dict[tuple[str, str], Any]  # By workload and peer.


@dataclass
class Row:
    name: str
    table: Table
    bench: Any = None  # What keel bench reports with empty caches,
    cached: Any = None  # in a second process,
    saved: Any = None  # and for a saved engine.


def progress(message: str) -> None:
    print(time.strftime("[%X]"), message, file=sys.stderr, flush=True)


@contextmanager
def torch_timed_on_exit(
    jobs: Sequence[tuple[str, str]], definitions: Path, reports: PeerReports
) -> Iterator[None]:
    """PyTorch gets ready during the block, and is timed after it on an otherwise idle machine.

    A peer waits until its folder has PEERS `ready-*` files, then times under a lock there. All
    modes are given one folder, and the last of those files is withheld until the block ends.
    """
    with ExitStack() as stack:
        meeting = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for mode in {mode for _, mode in jobs}:
            (meeting / f"torch-peer-{mode}").symlink_to(meeting)
        environment = os.environ | {
            "TMPDIR": str(meeting),
            "PEERS": str(len(jobs) + 1),
            "PYTHONPATH": str(definitions),
        }
        peers = []
        for name, mode in jobs:
            script = (
                Path(__file__).with_name("torch_float32.py")
                if mode in {"tf32", "fp32"}
                else definitions / "torch_peer.py"
            )
            peer = subprocess.Popen(
                [sys.executable, "-B", script, name, mode], stdout=subprocess.PIPE, env=environment
            )
            peers.append(stack.enter_context(peer))
            stack.callback(peer.kill)

        yield

        for peer in peers:
            while peer.poll() is None and not (meeting / f"ready-{peer.pid}").exists():
                time.sleep(0.1)
        for pid in [*(peer.pid for peer in peers), os.getpid()]:  # Stands in for any that died.
            (meeting / f"ready-{pid}").touch()
        for job, peer in zip(jobs, peers, strict=True):
            printed, _ = peer.communicate()
            if peer.returncode == 0:
                reports[job] = json.loads(printed.splitlines()[-1])
            progress(f"PyTorch {job}: {reports.get(job, 'FAILED')}")


def time_onnxruntime(name: str, options: argparse.Namespace, reports: PeerReports) -> None:
    case = agreement.CASES[name]
    script, model = options.workloads / "ort_cuda_peer.py", options.work / f"{case.model}.onnx"
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        words = [sys.executable, "-B", script, model, "default", *case.write_inputs(Path(folder))]
        done = subprocess.run(words, stdout=subprocess.PIPE)
    if done.returncode == 0:
        reports[name, ORT] = json.loads(done.stdout.splitlines()[-1])
    progress(f"ONNX Runtime {name}: {reports.get((name, ORT), 'FAILED')}")


def time_keel(row: Row, options: argparse.Namespace) -> None:
    case = agreement.CASES[row.name]
    model = options.work / f"{case.model}.onnx"
    flags = [f"--device={options.device}", f"--precision={row.table.precision}"]
    timing = [f"--seconds={options.seconds}"] + ["--profile"] * options.profile
    label = f"{row.name}.{row.table.card or row.table.precision}"
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        inputs = case.write_inputs(Path(folder))
        settings = {
            "KEEL_CUDA_CARD": row.table.card,
            "KEEL_CACHE_DIR": str(Path(folder, "cache")),
            "CUDA_CACHE_DISABLE": "1",  # NVRTC would otherwise remember earlier builds.
        }
        with mock.patch.dict(os.environ, settings):
            row.bench = keel_cli.report(options.keel, "bench", model, inputs, *flags, *timing)
            if row.table is STARTS:
                engine = Path(folder, "engine.keel")
                row.cached = keel_cli.report(
                    options.keel, "build", model, inputs, *flags, f"--output={engine}"
                )
                os.environ["KEEL_CACHE_DIR"] = "off"
                row.saved = keel_cli.report(options.keel, "bench", engine, inputs, "--seconds=0")
    progress(
        f"Keel {label}: {row.bench['median_ms']:.3f} ms, ready in {row.bench['build_s']:.1f} s"
    )
    if options.profile:
        lines = [
            f"{kernel['ms']:9.4f} ms  {kernel['kernel']}  {', '.join(kernel['nodes'])}\n"
            for kernel in row.bench["kernels"]
        ]
        (options.work / f"{label}.profile.txt").write_text("".join(lines))


def print_table(title: str, header: str, rows: Sequence[Sequence[str]]) -> None:
    names = ["Workload", *header.split("; ")]
    print(f"\n{title}\n")
    for cells in [names, ["---"] * len(names), *rows]:
        print(f"| {' | '.join(cells)} |", flush=True)


def print_speeds(title: str, rows: Sequence[Row], reports: PeerReports) -> None:
    peers = rows[0].table.peers
    cells, leads = [], []
    for row in rows:
        times = [row.bench["median_ms"], *(reports[row.name, peer]["ms"] for peer in peers)]
        lead = min(times[1:]) / times[0]
        ready = f"{row.bench['build_s']:.1f}"
        cells.append([row.name, *(f"{ms:#.3g}" for ms in times), f"{lead:.2f}", ready])
        if row.name != UNCAPTURED or ORT in peers:
            leads.append(lead)
    print_table(
        title, "; ".join(["Keel", *map(PEER_TITLES.__getitem__, peers), "Lead", "Cold, s"]), cells
    )
    if leads:
        print(f"\nGeometric mean of {len(leads)}: {statistics.geometric_mean(leads):.2f}")


def costs(row: Row, reports: PeerReports) -> list[str]:
    input_bytes = 4 * sum(map(math.prod, agreement.CASES[row.name].shapes))
    return [
        row.name,
        *(f"{run['build_s'] - run['context_s']:.2f}" for run in (row.cached, row.saved)),
        f"{reports[row.name, 'compile']['ready_s']:.0f}",
        f"{row.bench['peak_bytes'] / MIB:.0f}",
        f"{input_bytes / MIB:.0f}",
        str(reports[row.name, "graph"]["peak_mib"]),
    ]


def print_tables(card: str, rows: Sequence[Row], reports: PeerReports) -> None:
    for name, table in TABLES.items():
        if own := [row for row in rows if row.table is table]:
            title = f"{name}, {card}: median milliseconds, with inputs and outputs on the device"
            print_speeds(title, own, reports)
    if starts := [costs(row, reports) for row in rows if row.table is STARTS]:
        print_table(
            "fp16: seconds until the first answer, and memory",
            "Cached, s; Saved, s; torch.compile, s; Keel, MiB; Of that, inputs; Eager PyTorch, MiB",
            starts,
        )


def card_name() -> str:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True).splitlines()[0]
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"this needs an NVIDIA GPU: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="to time Keel for (default: 1)")
    parser.add_argument("--profile", action="store_true", help="write each kernel's time in WORK")
    parser.add_argument("--skip-agreement", action="store_true", help="time without checking")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, help="default: all")
    options = agreement.parse_arguments(parser, NAMES)
    os.environ.setdefault("KEEL_CUDA_LIBRARIES", "none")
    card = card_name()
    rows = [
        Row(name, TABLES[table])
        for table in options.tables
        for name in dict.fromkeys(options.names or TABLES[table].names)
    ]
    names = list(dict.fromkeys(row.name for row in rows))
    jobs = sorted({(row.name, peer) for row in rows for peer in row.table.peers})
    reports: PeerReports = {}

    progress("exporting, while PyTorch gets ready")
    options.work.mkdir(parents=True, exist_ok=True)
    with (
        torch_timed_on_exit([job for job in jobs if job[1] != ORT], options.workloads, reports),
        ProcessPoolExecutor(len(names)) as workers,
    ):
        models = {agreement.CASES[name].model for name in names}
        exports = [
            workers.submit(agreement.export, {model}, options.workloads, options.work)
            for model in models
        ]
        for export in exports:
            export.result()
    for name, peer in jobs:
        if peer == ORT:
            time_onnxruntime(name, options, reports)
    measured = []
    for row in rows:
        try:
            time_keel(row, options)
        except keel_cli.KeelError as error:
            progress(f"Keel {row.name} in {row.table.precision}: FAILED: {error}")
            continue
        if all((row.name, peer) in reports for peer in row.table.peers):
            measured.append(row)
    print_tables(card, measured, reports)
    print()
    agrees = options.skip_agreement or agreement.check_all(names, options)
    sys.exit(0 if agrees and measured == rows else 1)


if __name__ == "__main__":
    main()
