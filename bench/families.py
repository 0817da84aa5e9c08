"""Checks Keel against ONNX Runtime on each family in timm, torchvision and transformers.

A network is exported by PyTorch's default exporter, small and with an open batch, and is run on
batches of one and three. Outputs must be within 1e-3 of their largest magnitude. A family is
skipped if it cannot be built, exported or run by ONNX Runtime, and is unstable if Keel differs
where PyTorch and ONNX Runtime do too, as when seeded weights give near-equal scores to sort.

It uses every core, and downloads nothing. Verdicts are kept in the work folder with the models that
failed, and a later run does only the families that have not passed or been skipped. Needs what
requirements/bench.txt lists.
"""

import argparse
import json
import multiprocessing
import os
import resource
import shutil
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

os.environ |= {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}

import numpy as np
import onnxruntime
import timm
import torch

import arguments
import family_networks
import keel_cli
import processes
from measures import Outputs, same_shapes

TOLERANCE = 1e-3
BATCHES = 1, 3

Verdict = tuple[str, str]  # "passed", "FAILED", "unstable" or "skipped", and why.


def error_of(actual: Outputs, expected: Outputs) -> float:
    """Relative to each output's largest finite magnitude. What is not finite must be the same."""
    try:
        pairs = same_shapes(actual, expected)
    except ValueError:
        return np.inf
    errors = [0.0]
    for ours, theirs in pairs:
        finite = np.isfinite(theirs)
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return np.inf
        largest = np.abs(theirs[finite]).max(initial=np.finfo(np.float32).tiny)
        errors.append(np.abs(ours[finite] - theirs[finite]).max(initial=0) / largest)
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"


@contextmanager
def memory_limit() -> Iterator[None]:
    """Some networks' sizes cannot be told without building them."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (7 << 30, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def export(name: str, model: Path) -> tuple[Any, list[int]]:
    """The network, and the shape of one picture."""

    def attempt() -> tuple[Any, list[int]]:
        network, example = family_networks.instantiate(name)
        batch = [{0: torch.export.Dim.DYNAMIC}]
        torch.onnx.export(
            network, (example,), model, input_names=["image"], dynamic_shapes=batch, verbose=False
        )
        return network, example.shape[1:]

    try:
        return attempt()
    except torch.onnx.OnnxExporterError:
        if not name.startswith("timm:"):
            raise
    timm.layers.set_fused_attn(False)  # The exporter fails on some forms of fused attention.
    return attempt()


def judge(name: str, folder: Path, options: argparse.Namespace) -> Verdict:
    model, stage = folder / "model.onnx", "PyTorch"
    try:
        with memory_limit():
            network, shape = export(name, model)
        stage, settings = "ONNX Runtime", onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
        images = [torch.randn(batch, *shape) for batch in BATCHES]
        references = [session.run(None, {"image": image.numpy()}) for image in images]
    except Exception as error:
        traceback.print_exc()
        return "skipped", f"{stage}: {root_cause(error)}"
    if all(len(np.unique(output)) <= 1 for output in references[-1]):
        return "skipped", "each output is constant, so agreeing would show nothing"

    worst = 0.0
    for image, expected in zip(images, references, strict=True):
        np.save(folder / "image.npy", image.numpy())
        try:
            actual = keel_cli.outputs(
                options.keel, model, [folder / "image.npy"], options.device, "fp32"
            )
        except keel_cli.KeelError as error:
            return "FAILED", str(error)
        worst = max(worst, error_of(actual, expected))
        if worst > TOLERANCE:
            with torch.no_grad():
                theirs = error_of([each.numpy() for each in network(image)], expected)
            detail = f"error {worst:.2g} on a batch of {len(image)}, and PyTorch's is {theirs:.2g}"
            return "unstable" if theirs > TOLERANCE else "FAILED", detail
    return "passed", f"error {worst:.2g}"


def judge_in_child(name: str, folder: Path, core: int, options: argparse.Namespace) -> None:
    os.sched_setaffinity(0, [core])  # Keel then takes one thread.
    with (folder / "log.txt").open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    warnings.simplefilter("ignore")
    (folder / "verdict.json").write_text(json.dumps(judge(name, folder, options)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="families or their starts, such as timm:res")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one family")
    arguments.add_work(parser)
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()
    names = [name for name in family_networks.names() if name.startswith((*options.names,) or "")]
    if not names:
        parser.error("no family has such a name")
    # Each family has a process of its own, forked from one that has done the slow imports.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["families", "onnxscript", "torch._dynamo"])
    free_cores = list(processes.CORES)

    def check(name: str) -> str:
        folder = options.work / "families" / options.device / name.replace(":", "-")
        saved = folder / "verdict.json"
        if not saved.exists() or json.loads(saved.read_text())[0] not in ("passed", "skipped"):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            core = free_cores.pop()
            child = context.Process(target=judge_in_child, args=(name, folder, core, options))
            child.start()
            child.join(options.timeout)
            child.kill()
            free_cores.append(core)
        if saved.exists():
            word, why = json.loads(saved.read_text())
        else:  # Keel's turn comes once the picture has been written.
            word = "FAILED" if (folder / "image.npy").exists() else "skipped"
            why = "it ran out of time or memory"
        if word in ("passed", "skipped"):
            for model in folder.glob("model.onnx*"):
                model.unlink()
        print(f"{word:8}  {name}: {why}\n", end="", flush=True)
        return str(word)

    with ThreadPoolExecutor(len(free_cores)) as threads:
        counts = Counter(threads.map(check, names))
    print(", ".join(f"{count} {word}" for word, count in counts.most_common()))
    sys.exit(counts["FAILED"] > 0)


if __name__ == "__main__":
    main()
