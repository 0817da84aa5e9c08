"""Times Keel beside PyTorch in FP16 on one GPU, checks Keel's answers, and prints a table.

Keel's FP32 must be within 1e-3 of each output's largest magnitude in ONNX Runtime, and its FP16
within a relative L2 of 1e-2 of its FP32. That suits dense outputs only: give --skip-agreement for
workloads that return keypoints or boxes. Needs torch, torchvision, timm, onnx and onnxruntime.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np

import keel_cli
from keel_cli import Array

DEFAULT_NAMES = ["resnet50-b1", "resnet50-b64", "vit384-b2", "vit384-b32", "yolov4-tiny"]
FP32_LIMIT = 1e-3
FP16_LIMIT = 1e-2


@dataclass
class Workload:
    name: str
    folder: Path
    bench: Any = None
    peer_ms: dict[str, float] = field(default_factory=dict)
    fp32_error: float | None = None
    fp16_error: float | None = None
    problems: list[str] = field(default_factory=list)

    @property
    def model(self) -> Path:
        return self.folder / f"{self.name}.onnx"

    @property
    def inputs(self) -> list[Path]:
        return sorted(self.folder.glob("input_*.npy"))

    @contextmanager
    def step(self, what: str) -> Iterator[None]:
        """Records a failure and carries on, so that it does not cost the other measurements."""
        try:
            yield
        except Exception as error:
            self.problems.append(f"{what}: {type(error).__name__}: {error}")
            progress(f"{self.name}: {self.problems[-1]}")


def progress(message: str) -> None:
    print(time.strftime("[%X]"), message, file=sys.stderr, flush=True)


def export(workload: Workload, definitions: Path) -> None:
    """Writes the model and seeded inputs, unless an earlier run has. Runs in a worker process."""
    if workload.model.exists():
        return
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(definitions))
    warnings.simplefilter("ignore")  # The exporter's notes on tracing.
    shapes = importlib.import_module("nets").WORKLOADS[workload.name].inputs.values()
    workload.folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for index, shape in enumerate(shapes):
        np.save(workload.folder / f"input_{index}.npy", random.random(shape, np.float32))
    with tempfile.TemporaryDirectory(dir=workload.folder) as partial:
        importlib.import_module("export").export(workload.name, Path(partial)).rename(
            workload.model
        )


@contextmanager
def peers_timed_on_exit(
    workloads: Sequence[Workload], modes: Sequence[str], definitions: Path
) -> Iterator[None]:
    """PyTorch gets ready during the block, and is timed after it on an otherwise idle machine.

    torch_peer.py waits until its folder has PEERS `ready-*` files, then times under a lock there.
    All modes are given one folder, and the last of those files is withheld until the block ends.
    """
    jobs = [(workload, mode) for workload in workloads for mode in modes]
    with ExitStack() as stack:
        meeting = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for mode in set(modes):
            (meeting / f"torch-peer-{mode}").symlink_to(meeting)
        environment = os.environ | {"TMPDIR": str(meeting), "PEERS": str(len(jobs) + 1)}
        peers = []
        for workload, mode in jobs:
            command = [
                sys.executable,
                "-B",
                str(definitions / "torch_peer.py"),
                workload.name,
                mode,
            ]
            peer = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
            peers.append(stack.enter_context(peer))
            stack.callback(peer.kill)

        yield

        for peer in peers:
            while peer.poll() is None and not (meeting / f"ready-{peer.pid}").exists():
                time.sleep(0.1)
        for pid in [*(peer.pid for peer in peers), os.getpid()]:  # Stands in for any that died.
            (meeting / f"ready-{pid}").touch()
        for (workload, mode), peer in zip(jobs, peers, strict=True):
            printed, _ = peer.communicate()
            with workload.step(f"PyTorch {mode}"):
                if peer.returncode:
                    raise subprocess.CalledProcessError(peer.returncode, "torch_peer.py")
                workload.peer_ms[mode] = json.loads(printed.splitlines()[-1])["ms"]
                progress(f"{workload.name}: PyTorch {mode} {workload.peer_ms[mode]} ms")


def time_keel(workload: Workload, keel: Path, seconds: float, profile: bool) -> None:
    flags = ["--device=cuda", "--precision=fp16", f"--seconds={seconds}"] + ["--profile"] * profile
    workload.bench = keel_cli.report(keel, "bench", workload.model, workload.inputs, *flags)
    progress(f"{workload.name}: Keel {workload.bench['median_ms']:.3f} ms")
    if profile:
        lines = [
            f"{kernel['ms']:9.4f} ms  {kernel['kernel']}  {', '.join(kernel['nodes'])}\n"
            for kernel in workload.bench["kernels"]
        ]
        (workload.folder.parent / f"{workload.name}.profile.txt").write_text("".join(lines))


def onnxruntime_outputs(workload: Workload) -> list[Array]:
    import onnxruntime

    session = onnxruntime.InferenceSession(workload.model, providers=["CPUExecutionProvider"])
    names = [declared.name for declared in session.get_inputs()]
    return list(session.run(None, dict(zip(names, map(np.load, workload.inputs), strict=True))))


def worst_error(
    actual: Sequence[Array], expected: Sequence[Array], norm: Callable[[Array], Any]
) -> float:
    """The largest norm(difference) / norm(expected) among the outputs; NaN if any is NaN."""
    errors = []
    for got, wanted in zip(actual, expected, strict=True):
        if got.shape != wanted.shape:
            raise ValueError(f"an output has shape {got.shape}, expected {wanted.shape}")
        wide = wanted.astype(np.float64).ravel()
        errors.append(norm(got.ravel() - wide) / norm(wide))
    return float(np.max(errors))


def check_agreement(workload: Workload, keel: Path) -> None:
    with ThreadPoolExecutor() as pool:
        reference = pool.submit(onnxruntime_outputs, workload)
        fp32, fp16 = (
            pool.submit(keel_cli.outputs, keel, workload.model, workload.inputs, "cuda", precision)
            for precision in ("fp32", "fp16")
        )
    with workload.step("FP32 against ONNX Runtime"):
        error = worst_error(fp32.result(), reference.result(), lambda x: np.abs(x).max())
        workload.fp32_error = error
        if not error <= FP32_LIMIT:
            raise ValueError(f"{error:.1e} of the largest magnitude is over {FP32_LIMIT}")
    with workload.step("FP16 against FP32"):
        workload.fp16_error = error = worst_error(fp16.result(), fp32.result(), np.linalg.norm)
        if not error < FP16_LIMIT:
            raise ValueError(f"a relative L2 of {error:.1e} is over {FP16_LIMIT}")


def table(workloads: Sequence[Workload], modes: Sequence[str]) -> str:
    def cell(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    header = ["Workload", "Keel, ms"]
    for mode in modes:
        header += [f"PyTorch {mode}, ms", "Speed-up"]
    header += ["Build, s", "Peak, MiB", "FP32 error", "FP16 error"]
    rows = [header, ["---"] * len(header)]
    for workload in workloads:
        bench = workload.bench or {}
        ms, peak = bench.get("median_ms"), bench.get("peak_bytes")
        row = [workload.name, cell(ms, "{:.3f}")]
        for mode in modes:
            peer = workload.peer_ms.get(mode)
            row += [cell(peer, "{:.3f}"), cell(peer / ms if peer and ms else None, "{:.2f}x")]
        row += [cell(bench.get("build_s"), "{:.1f}"), cell(peak and peak / 2**20, "{:.0f}")]
        row += [cell(workload.fp32_error, "{:.1e}"), cell(workload.fp16_error, "{:.1e}")]
        rows.append(row)
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def card_name() -> str:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True).splitlines()[0]
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"this needs an NVIDIA GPU: {error}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=DEFAULT_NAMES, help="default: %(default)s")
    parser.add_argument(
        "--workloads",
        type=Path,
        default=keel_cli.ROOT.parent / "shared/workloads",
        help="the folder of nets.py, export.py and torch_peer.py (default: %(default)s)",
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=keel_cli.ROOT / "build/bench",
        help="where exports are kept (default: %(default)s)",
    )
    keel_cli.add_keel_argument(parser)
    parser.add_argument(
        "--modes",
        nargs="*",
        choices=["graph", "compile"],
        default=["graph"],
        help="how PyTorch runs (default: graph); give none to time Keel alone",
    )
    parser.add_argument("--seconds", type=float, default=1, help="to time Keel for (default: 1)")
    parser.add_argument("--profile", action="store_true", help="write WORK/NAME.profile.txt")
    parser.add_argument("--skip-agreement", action="store_true", help="time without checking")
    arguments = parser.parse_args()
    if not (arguments.workloads / "torch_peer.py").is_file():
        parser.error(f"{arguments.workloads} has no torch_peer.py; give --workloads")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    card = card_name()
    workloads = [Workload(name, arguments.work / name) for name in dict.fromkeys(arguments.names)]

    progress("exporting, while PyTorch gets ready")
    with (
        peers_timed_on_exit(workloads, arguments.modes, arguments.workloads),
        ProcessPoolExecutor(len(workloads)) as processes,
    ):
        exports = [
            processes.submit(export, workload, arguments.workloads) for workload in workloads
        ]
        for workload, exporting in zip(workloads, exports, strict=True):
            with workload.step("export"):
                exporting.result()

    exported = [workload for workload in workloads if workload.model.exists()]
    for workload in exported:
        with workload.step("timing Keel"):
            time_keel(workload, arguments.keel, arguments.seconds, arguments.profile)
    if not arguments.skip_agreement:
        progress("checking the answers")
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda workload: check_agreement(workload, arguments.keel), exported))

    print(f"{card}, FP16, medians with inputs and outputs on the device\n")
    print(table(workloads, arguments.modes))
    if problems := [f"{each.name}: {problem}" for each in workloads for problem in each.problems]:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
