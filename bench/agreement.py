"""Checks that Keel agrees with ONNX Runtime on the workloads, and on the forms that users bring.

In FP32, dense outputs must be within 1e-3 of their largest magnitude, 99% of keypoints must be in
common, and 95% of boxes must have a partner of the same label with an IoU above 0.9. On a GPU, FP16
or TF32 is also held against FP32: a relative L2 under 1e-2, 97% of keypoints, 80% of boxes, and a
PSNR of 60 dB for RIFE at 4K. Needs torch, torchvision, timm, onnx and onnxruntime.
"""

import argparse
import importlib
import math
import multiprocessing
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np

import keel_cli
from keel_cli import Array

Outputs = Sequence[Array]


def largest_error(actual: Outputs, expected: Outputs) -> float:
    pairs = same_shapes(actual, expected)
    return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))


def relative_l2(actual: Outputs, expected: Outputs) -> float:
    pairs = same_shapes(actual, expected)
    squares = [[np.square(x).sum(dtype=np.float64) for x in (a - b, b)] for a, b in pairs]
    return float(np.sqrt(np.max([error / size for error, size in squares])))


def psnr(actual: Outputs, expected: Outputs) -> float:
    ((a, b),) = same_shapes(actual, expected)
    error = float(np.square(a - b).mean(dtype=np.float64))
    return -10 * math.log10(error) if error != 0 else math.inf


def same_shapes(actual: Outputs, expected: Outputs) -> list[tuple[Array, Array]]:
    if [x.shape for x in actual] != [x.shape for x in expected]:
        raise ValueError(f"shapes {[x.shape for x in actual]}, not {[x.shape for x in expected]}")
    return list(zip(actual, expected, strict=True))


def common_keypoints(actual: Outputs, expected: Outputs) -> float:
    """The least share among the images. Keypoints are the outputs of shape [images, count, 2]."""

    def points(outputs: Outputs) -> list[set[tuple[int, ...]]]:
        return [set(map(tuple, image.tolist())) for x in outputs if x.ndim == 3 for image in x]

    pairs = zip(points(actual), points(expected), strict=True)
    return min(len(a & b) / max(len(a), len(b)) if a or b else 1.0 for a, b in pairs)


def partnered_boxes(actual: Outputs, expected: Outputs) -> float:
    """The smaller of the two sides' shares. Outputs are boxes, labels and scores."""
    a, b = actual[0][:, None], expected[0][None]
    if not a.size or not b.size:
        return float(a.size == b.size)
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
    partners = (shared > 0.9 * union) & (actual[1][:, None] == expected[1])
    return float(min(partners.any(0).mean(), partners.any(1).mean()))


@dataclass(frozen=True)
class Limit:
    measure: Callable[[Outputs, Outputs], float]
    least: float = -np.inf
    most: float = np.inf


# The first limit is for FP32 against ONNX Runtime, and the others for FP16 against FP32.
DENSE = (Limit(largest_error, most=1e-3), Limit(relative_l2, most=1e-2))
VIDEO = (*DENSE, Limit(psnr, least=60))
KEYPOINTS = (Limit(common_keypoints, least=0.99), Limit(common_keypoints, least=0.97))
BOXES = (Limit(partnered_boxes, least=0.95), Limit(partnered_boxes, least=0.8))


def lit_pixel(images: list[Array], count: int) -> None:
    images[0][:] = 0
    images[0][..., 40, 50] = count


def grid_channels(inputs: list[Array]) -> None:
    x = inputs[0][0]
    height, width = x.shape[1:]
    x[7], x[8] = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
    x[9], x[10] = 2 / (width - 1), 2 / (height - 1)


@dataclass(frozen=True)
class Case:
    model: str
    shapes: Sequence[tuple[int, ...]]
    limits: Sequence[Limit] = DENSE
    adjust: Callable[[list[Array]], None] | None = None  # Changes the random inputs.
    needs_gpu: bool = False

    def write_inputs(self, folder: Path) -> list[Path]:
        random = np.random.default_rng(0)
        inputs = [random.random(shape, np.float32) for shape in self.shapes]
        if self.adjust:
            self.adjust(inputs)
        paths = [folder / f"input_{index}.npy" for index in range(len(inputs))]
        for path, array in zip(paths, inputs, strict=True):
            np.save(path, array)
        return paths


TWO_SIZES = [(1, 1, 240, 320), (1, 1, 200, 152)]
# The slowest come first. One RIFE file serves every frame size.
CASES = {
    "rife-8k": Case("rife-1080p", [(1, 3, 4320, 7680)] * 2, needs_gpu=True),
    "vit384-b32": Case("vit384-b32", [(32, 3, 384, 384)]),
    "rife-4k": Case("rife-1080p", [(1, 3, 2176, 3840)] * 2, VIDEO),
    "rife-7-4k": Case("rife-7", [(1, 7, 2167, 3840)], needs_gpu=True),
    "resnet50-b64": Case("resnet50-b64", [(64, 3, 224, 224)]),
    "faster-rcnn": Case("faster-rcnn", [(1, 3, 800, 800)], BOXES),
    "lightglue-1024": Case("lightglue-1024", [(2, 1, 1024, 1024)], KEYPOINTS),
    "vit384-b2": Case("vit384-b2", [(2, 3, 384, 384)]),
    "rife-1080p": Case("rife-1080p", [(1, 3, 1088, 1920)] * 2),
    "resnet50-b1": Case("resnet50-b1", [(1, 3, 224, 224)]),
    "yolov4-tiny": Case("yolov4-tiny", [(1, 3, 416, 416)]),
    "rife-7": Case("rife-7", [(1, 7, 203, 310)]),
    "rife-11": Case("rife-11", [(1, 11, 192, 320)], adjust=grid_channels),
    # Its later layers take a flow of 500 pixels as features, which float16 is too coarse for.
    "rife-far": Case("rife-far", [(1, 3, 704, 128)] * 2, DENSE[:1]),
    "lightglue-end2end": Case("lightglue-end2end", TWO_SIZES, KEYPOINTS),
    "lightglue-no-keypoint": Case(
        "lightglue-end2end", TWO_SIZES, KEYPOINTS, lambda images: lit_pixel(images, 0)
    ),
    "lightglue-one-keypoint": Case(
        "lightglue-end2end", TWO_SIZES, KEYPOINTS, lambda images: lit_pixel(images, 1)
    ),
}
FORMS = {"rife-7", "rife-11", "rife-far", "lightglue-end2end"}


def export(models: set[str], definitions: Path, work: Path) -> None:
    """Writes one workload, or all the forms, unless an earlier run has. Runs in a worker."""
    if all((work / f"{model}.onnx").exists() for model in models):
        return
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(definitions))
    warnings.simplefilter("ignore")  # The exporter's notes on tracing.
    importlib.import_module("torch").set_num_threads(min(4, len(os.sched_getaffinity(0))))
    with tempfile.TemporaryDirectory(dir=work) as partial:
        if models == FORMS:
            sys.argv[1:] = [partial]
            importlib.import_module("runpy").run_module("forms", run_name="__main__")
        else:
            importlib.import_module("export").export(*models, Path(partial))
        for model in models:
            Path(partial, f"{model}.onnx").rename(work / f"{model}.onnx")


def write_reference(model: Path, inputs: Sequence[Path], result: Path) -> None:
    """Does nothing if an earlier run has written it. Runs in a worker."""
    if result.exists():
        return
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(8, len(os.sched_getaffinity(0)))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = False
    options.enable_mem_reuse = model.stem != "lightglue-end2end"  # It misnames a dimension.
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [declared.name for declared in session.get_inputs()]
    partial = inputs[0].with_name(result.name)
    np.savez(partial, *session.run(None, dict(zip(names, map(np.load, inputs), strict=True))))
    partial.rename(result)


def judge(label: str, limit: Limit, actual: Outputs, expected: Outputs) -> bool:
    value = limit.measure(actual, expected)
    passed = limit.least <= value <= limit.most
    bound = f"at most {limit.most}" if np.isfinite(limit.most) else f"at least {limit.least}"
    verdict = "passed" if passed else "FAILED"
    print(
        f"{verdict}  {label}: {limit.measure.__name__} {value:.4g}, {bound}\n", end="", flush=True
    )
    return passed


def check(name: str, options: argparse.Namespace, workers: ProcessPoolExecutor) -> bool:
    case = CASES[name]
    model = options.work / f"{case.model}.onnx"
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        inputs = case.write_inputs(Path(folder))
        result = options.work / f"{name}.expected.npz"
        reference = workers.submit(write_reference, model, inputs, result)
        fp32 = keel_cli.outputs(options.keel, model, inputs, options.device, "fp32")
        verdicts = []
        for precision in options.precisions if options.device.startswith("cuda") else []:
            if precision == "fp32":
                continue
            rough = keel_cli.outputs(options.keel, model, inputs, options.device, precision)
            label = f"{name} {precision.upper()}"
            verdicts += [judge(label, limit, rough, fp32) for limit in case.limits[1:]]
        reference.result()
        expected = list(np.load(result).values())
        return judge(f"{name} FP32", case.limits[0], fp32, expected) and all(verdicts)


def check_all(names: Sequence[str], options: argparse.Namespace) -> bool:
    """Exports the models that are missing, and prints a verdict for each limit of each case."""
    options.work.mkdir(parents=True, exist_ok=True)
    jobs = max(len(os.sched_getaffinity(0)) * 3 // 4, 1)
    with (
        ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as workers,
        ThreadPoolExecutor(jobs) as threads,
    ):
        exports: dict[str, Future[None]] = {}
        for name in names:
            model = CASES[name].model
            if model not in exports:
                together = FORMS if model in FORMS else {model}
                exporting = workers.submit(export, together, options.workloads, options.work)
                exports |= dict.fromkeys(together, exporting)

        def attempt(name: str) -> bool:
            try:
                exports[CASES[name].model].result()
                return check(name, options, workers)
            except Exception as error:
                print(f"FAILED  {name}: {type(error).__name__}: {error}", flush=True)
                return False

        return all(list(threads.map(attempt, names)))


def add_folder_arguments(parser: argparse.ArgumentParser) -> None:
    shared = keel_cli.ROOT.parent / "shared"
    for flag, default, meaning in (
        ("--workloads", shared / "workloads", "the folder that defines the networks"),
        ("--zoo", shared / "zoo", "the folder of pretrained models"),
        (
            "--work",
            keel_cli.ROOT / "build/workloads",
            "where exports and their expected outputs are kept",
        ),
    ):
        parser.add_argument(
            flag, type=Path, default=default, help=f"{meaning} (default: %(default)s)"
        )


def parse_arguments(parser: argparse.ArgumentParser, known: Collection[str]) -> argparse.Namespace:
    """Adds the arguments that `check_all` needs, and parses them all."""
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(known)}")
    add_folder_arguments(parser)
    parser.add_argument("--device", default="cuda", help="default: %(default)s")
    parser.add_argument(
        "--precisions",
        nargs="+",
        choices=["fp16", "tf32", "fp32"],
        default=["fp16", "tf32"],
        help="on a GPU, beside FP32 (default: fp16 and tf32)",
    )
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if not (options.workloads / "export.py").is_file():
        parser.error(f"{options.workloads} has no export.py; give --workloads")
    return options


def main() -> None:
    options = parse_arguments(argparse.ArgumentParser(description=__doc__), CASES)
    on_gpu = options.device.startswith("cuda")
    names = options.names or [name for name, case in CASES.items() if on_gpu or not case.needs_gpu]
    sys.exit(0 if check_all(names, options) else 1)


if __name__ == "__main__":
    main()
