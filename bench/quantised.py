"""Measures what INT8 and FP8 cost trained models in accuracy, and what they gain in speed.

`prepare` needs what pretrained.py does. The other commands need only numpy and pillow, and no
network.
"""

import argparse
import random
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import keel_cli
from keel_cli import Array

SIZE = 224
BATCH = 8
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
LEAST_SPEEDUP = 1.3
WORKLOADS = {"resnet50-b64": "int8", "vit384-b32": "fp8"}


def judge_classes(actual: Array, expected: Array) -> tuple[bool, str]:
    share = float((actual.argmax(axis=1) == expected.argmax(axis=1)).mean())
    return share >= 0.95, f"FP32's top class on {share:.1%}"


def judge_tokens(actual: Array, expected: Array) -> tuple[bool, str]:
    def cosines(a: Array, b: Array) -> Array:
        a, b = (x.reshape(len(x), -1).astype(np.float64) for x in (a, b))
        return np.asarray((a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1)))

    parts = {
        "all tokens": cosines(actual, expected),
        "class": cosines(actual[:, 0], expected[:, 0]),
    }
    words = [f"{name} {x.mean():.4f} (least {x.min():.4f})" for name, x in parts.items()]
    return all(x.mean() >= 0.98 for x in parts.values()), "mean cosine: " + ", ".join(words)


@dataclass(frozen=True)
class Task:
    precision: str
    judge: Callable[[Array, Array], tuple[bool, str]]


TASKS = {"resnet18": Task("int8", judge_classes), "dinov2-small": Task("fp8", judge_tokens)}


def store_as_halves(path: Path) -> None:
    """Halves the file. Keel widens the weights again as it loads them."""
    import onnx

    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 1:
            name, half = tensor.name, onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(half, f"{name}.half"))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    onnx.save(model, path)


def prepare(name: str, folder: Path) -> None:
    import pretrained

    source = pretrained.MODELS[name]
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        pretrained.fetch(source, work, half=False)
        network, pixels = pretrained.load_network(source, work, Image.new("RGB", (SIZE, SIZE)))
    folder.mkdir(parents=True, exist_ok=True)
    pretrained.write_onnx(network, pixels, folder / f"{name}.onnx", open_batch=True)
    store_as_halves(folder / f"{name}.onnx")


def crops(folder: Path, count: int, seed: int) -> Array:
    """Squares of 40% to 100% of a photo's shorter side, from each colour photo in turn."""
    paths = sorted(path for path in folder.iterdir() if path.suffix in {".png", ".jpg"})
    photos = [photo for photo in map(Image.open, paths) if photo.mode == "RGB"]
    if not photos:
        sys.exit(f"{folder} has no colour photo")
    chance = random.Random(seed)
    pixels = []
    for index in range(count):
        photo = photos[index % len(photos)]
        side = min(photo.size) * chance.uniform(0.4, 1)
        left, top = (chance.uniform(0, length - side) for length in photo.size)
        box = (left, top, left + side, top + side)
        pixels.append(np.asarray(photo.resize((SIZE, SIZE), Image.Resampling.BILINEAR, box)))
    scaled = (np.stack(pixels).astype(np.float32) / 255 - MEAN) / DEVIATION
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2))


def summary(report: Any) -> str:
    found = report["calibration"]
    layers = len(found["quantised"])
    return f"{layers} of {layers + len(found['kept'])} layers, error {found['error']:.3f}"


def accuracy(name: str, work: Path, arguments: argparse.Namespace) -> bool:
    task, model, inputs = TASKS[name], arguments.folder / f"{name}.onnx", [work / "crops.npy"]
    np.save(inputs[0], crops(arguments.photos, arguments.crops, seed=0))
    (work / "samples").mkdir()
    samples = crops(arguments.calibration_photos or arguments.photos, arguments.samples, seed=1)
    for start in range(0, len(samples), BATCH):
        np.save(work / f"samples/{start:04}.npy", samples[start : start + BATCH])

    expected = keel_cli.outputs(arguments.keel, model, inputs, arguments.device, "fp32")[0]
    flags = [f"--device={arguments.device}", f"--precision={task.precision}", f"--output={work}"]
    flags.append(f"--calibration={work / 'samples'}")
    if arguments.max_error is not None:
        flags.append(f"--max-error={arguments.max_error}")
    report = keel_cli.report(arguments.keel, "run", model, inputs, *flags)
    passed, detail = task.judge(np.load(work / "output_0.npy"), expected)
    print(
        f"{'passed' if passed else 'failed'}  {name} in {task.precision} on {report['device']}, "
        f"{arguments.crops} crops: {detail}; {summary(report)}",
        flush=True,
    )
    return passed


def speed(name: str, arguments: argparse.Namespace) -> bool:
    model, precision = arguments.folder / f"{name}.onnx", WORKLOADS[name]
    half, narrow = (
        keel_cli.report(arguments.keel, "bench", model, [], "--device=cuda", f"--precision={each}")
        for each in ("fp16", precision)
    )
    ratio = float(half["median_ms"] / narrow["median_ms"])
    print(
        f"{'passed' if ratio >= LEAST_SPEEDUP else 'failed'}  {name}: {half['median_ms']:.3f} ms "
        f"in fp16, {narrow['median_ms']:.3f} ms in {precision}, {ratio:.2f}x; {summary(narrow)}",
        flush=True,
    )
    return ratio >= LEAST_SPEEDUP


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    preparing = commands.add_parser("prepare", help="export trained models from Hugging Face")
    comparing = commands.add_parser("accuracy", help="compare those with FP32 on crops of photos")
    timing = commands.add_parser("speed", help="time exported workloads beside FP16")
    for command, known in ((preparing, TASKS), (comparing, TASKS), (timing, WORKLOADS)):
        command.add_argument("folder", type=Path, help="holds NAME.onnx")
        command.add_argument("--names", nargs="+", choices=known, default=list(known))
    default_photos = keel_cli.ROOT.parent / "shared/zoo/photos"
    comparing.add_argument("--photos", type=Path, default=default_photos)
    comparing.add_argument("--calibration-photos", type=Path, help="default: other crops of those")
    comparing.add_argument("--crops", type=int, default=300, help="to compare on")
    comparing.add_argument("--samples", type=int, default=64, help="crops to calibrate on")
    comparing.add_argument("--max-error", type=float)
    comparing.add_argument("--device", default="cuda")
    for command in (comparing, timing):
        keel_cli.add_keel_argument(command)
    arguments = parser.parse_args()

    verdicts = []
    for name in arguments.names:
        try:
            if arguments.command == "prepare":
                prepare(name, arguments.folder)
            elif arguments.command == "speed":
                verdicts.append(speed(name, arguments))
            else:
                with tempfile.TemporaryDirectory() as work:
                    verdicts.append(accuracy(name, Path(work), arguments))
        except (keel_cli.KeelError, OSError) as error:
            sys.exit(f"{name}: {error}")
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
