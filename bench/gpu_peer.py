"""Times Keel beside PyTorch on one GPU, prints the tables, and then checks Keel's answers.

In FP16 the peer is the faster of eager PyTorch and torch.compile, each replayed as a CUDA graph. In
TF32 it is torch.compile, and in FP32 eager PyTorch with TF32 off. KEEL_CUDA_CARD and
KEEL_CUDA_LIBRARIES apply to Keel alone. Needs torch, torchvision, timm, onnx and onnxruntime.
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
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
FLOAT32_NAMES = {"resnet50-b64", "vit384-b2", "rife-1080p"}
# PyTorch cannot capture it and is bound by the host, so the lead on it is kept out of the mean.
UNCAPTURED = "faster-rcnn"
MIB = 2**20


@dataclass
class Row:
    name: str
    precision: str
    peers: dict[str, Any] = field(default_factory=dict)
    build: Any = None  # What keel build reports,
    bench: Any = None  # keel bench for the engine that it saved,
    cached: Any = None  # and keel bench for the model, with the kernel cache that the build left.

    @property
    def modes(self) -> list[str]:
        return ["graph", "compile"] if self.precision == "fp16" else [self.precision]

    @property
    def lead(self) -> float:
        return float(min(peer["ms"] for peer in self.peers.values()) / self.bench["median_ms"])


def progress(message: str) -> None:
    print(time.strftime("[%X]"), message, file=sys.stderr, flush=True)


@contextmanager
def peers_timed_on_exit(rows: Sequence[Row], definitions: Path) -> Iterator[None]:
    """PyTorch gets ready during the block, and is timed after it on an otherwise idle machine.

    A peer waits until its folder has PEERS `ready-*` files, then times under a lock there. All
    modes are given one folder, and the last of those files is withheld until the block ends.
    """
    jobs = [(row, mode) for row in rows for mode in row.modes]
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
        for row, mode in jobs:
            script = (
                [str(Path(__file__).with_name("torch_float32.py")), row.name, mode]
                if mode == row.precision
                else [str(definitions / "torch_peer.py"), row.name, mode]
            )
            peer = subprocess.Popen(
                [sys.executable, "-B", *script], stdout=subprocess.PIPE, env=environment
            )
            peers.append(stack.enter_context(peer))
            stack.callback(peer.kill)

        yield

        for peer in peers:
            while peer.poll() is None and not (meeting / f"ready-{peer.pid}").exists():
                time.sleep(0.1)
        for pid in [*(peer.pid for peer in peers), os.getpid()]:  # Stands in for any that died.
            (meeting / f"ready-{pid}").touch()
        for (row, mode), peer in zip(jobs, peers, strict=True):
            printed, _ = peer.communicate()
            if peer.returncode == 0:
                row.peers[mode] = json.loads(printed.splitlines()[-1])
            progress(f"{row.name}: PyTorch {mode}: {row.peers.get(mode, 'FAILED')}")


def time_keel(row: Row, options: argparse.Namespace) -> None:
    case = agreement.CASES[row.name]
    model = options.work / f"{case.model}.onnx"
    flags = [f"--device={options.device}", f"--precision={row.precision}"]
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        inputs = case.write_inputs(Path(folder))
        engine = Path(folder, "engine.keel")
        os.environ["KEEL_CACHE_DIR"] = str(Path(folder, "cache"))
        row.build = keel_cli.report(
            options.keel, "build", model, inputs, *flags, f"--output={engine}"
        )
        row.cached = keel_cli.report(options.keel, "bench", model, inputs, *flags, "--seconds=0")
        os.environ["KEEL_CACHE_DIR"] = "off"
        timing = [f"--seconds={options.seconds}"] + ["--profile"] * options.profile
        row.bench = keel_cli.report(options.keel, "bench", engine, inputs, *timing)
    progress(f"{row.name}: Keel {row.precision}: {row.bench['median_ms']:.3f} ms")
    if options.profile:
        lines = [
            f"{kernel['ms']:9.4f} ms  {kernel['kernel']}  {', '.join(kernel['nodes'])}\n"
            for kernel in row.bench["kernels"]
        ]
        (options.work / f"{row.name}.{row.precision}.profile.txt").write_text("".join(lines))


def print_table(title: str, header: str, rows: Sequence[Sequence[str]]) -> None:
    names = ["Workload", *header.split("; ")]
    print(f"\n{title}\n")
    for cells in [names, ["---"] * len(names), *rows]:
        print(f"| {' | '.join(cells)} |", flush=True)


def speeds(row: Row) -> list[str]:
    times = [row.bench["median_ms"], *(row.peers[mode]["ms"] for mode in row.modes)]
    return [row.name, *(f"{ms:#.3g}" for ms in times), f"{row.lead:.2f}"]


def costs(row: Row) -> list[str]:
    input_bytes = 4 * sum(map(math.prod, agreement.CASES[row.name].shapes))
    return [
        row.name,
        f"{row.build['build_s']:.1f}",
        *(f"{run['build_s'] - run['context_s']:.2f}" for run in (row.cached, row.bench)),
        f"{row.peers['compile']['ready_s']:.0f}",
        f"{row.bench['peak_bytes'] / MIB:.0f}",
        f"{input_bytes / MIB:.0f}",
        str(row.peers["graph"]["peak_mib"]),
    ]


def print_tables(card: str, rows: Sequence[Row]) -> None:
    half = [row for row in rows if row.precision == "fp16"]
    title = f"{card}: median milliseconds, with inputs and outputs on the device"
    print_table(f"FP16, {title}", "Keel; PyTorch graph; torch.compile; Lead", [*map(speeds, half)])
    if leads := [row.lead for row in half if row.name != UNCAPTURED]:
        print(f"\nGeometric mean without {UNCAPTURED}: {statistics.geometric_mean(leads):.2f}")
    for precision, peer in [("tf32", "torch.compile"), ("fp32", "PyTorch graph")]:
        if wide := [speeds(row) for row in rows if row.precision == precision]:
            print_table(f"{precision.upper()}, {title}", f"Keel; {peer}; Lead", wide)
    print_table(
        "FP16: seconds until the first answer, and memory",
        "Keel, s; Cached, s; Saved, s; torch.compile, s; Keel, MiB; Of that, inputs; "
        "Eager PyTorch, MiB",
        [*map(costs, half)],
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
    options = agreement.parse_arguments(parser, NAMES)
    card = card_name()
    names = list(dict.fromkeys(options.names or NAMES))
    rows = [
        Row(name, precision)
        for precision in options.precisions
        for name in names
        if precision == "fp16" or name in FLOAT32_NAMES or options.names
    ]

    progress("exporting, while PyTorch gets ready")
    options.work.mkdir(parents=True, exist_ok=True)
    with peers_timed_on_exit(rows, options.workloads), ProcessPoolExecutor(len(names)) as workers:
        models = {agreement.CASES[name].model for name in names}
        exports = [
            workers.submit(agreement.export, {model}, options.workloads, options.work)
            for model in models
        ]
        for export in exports:
            export.result()
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # NVRTC would otherwise remember earlier builds.
    for row in rows:
        try:
            time_keel(row, options)
        except keel_cli.KeelError as error:
            progress(f"{row.name}: Keel {row.precision}: FAILED: {error}")
    del os.environ["CUDA_CACHE_DISABLE"]
    measured = [row for row in rows if row.bench and len(row.peers) == len(row.modes)]
    print_tables(card, measured)
    print()
    agrees = options.skip_agreement or agreement.check_all(names, options)
    sys.exit(0 if agrees and measured == rows else 1)


if __name__ == "__main__":
    main()
