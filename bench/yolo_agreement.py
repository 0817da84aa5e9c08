"""Compares `keel detect` with Ultralytics' own predictor, on exports of seeded models.

Both run the same ONNX file. Each photo is first made as large as the model's input, and is also
tried with each pixel doubled, so that both resize it to the same pixels. Ultralytics clips its
boxes to the image, and so Keel's are clipped here. Needs requirements/clients.txt.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

import keel_cli
from clients import OFFLINE

SIDE = 320
IOU = 0.7  # Ultralytics' default.
MOST_PIXELS = 1
LEAST_MASK_IOU = 0.98
# The value of `nms` for each form of export.
FORMS = {"raw": None, "dynamic-raw": None, "nms": True, "end-to-end": False}


def export(name: str, form: str, photos: list[Image.Image], path: Path) -> None:
    """Weights as they are initialised give one answer everywhere, so they are scaled first."""
    import torch
    from ultralytics import YOLO

    def standardise(layer: Any, _: Any, output: Any) -> None:
        layer.weight /= output.std((0, 2, 3)).reshape(-1, 1, 1, 1)
        layer.bias.zero_()

    def pass_few(layer: Any, inputs: Any, output: Any) -> None:
        standardise(layer, inputs, output)
        layer.bias -= layer.forward(*inputs).amax(1).quantile(0.98) + 1

    torch.manual_seed(0)
    model = YOLO(f"{name}.yaml")
    network = model.model
    hooks = []
    for layer_name, layer in network.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.weight.data.fill_(0.5)
        if isinstance(layer, torch.nn.Conv2d) and layer.bias is not None:
            gives_scores = "cv3" in layer_name and "proto" not in layer_name
            hooks.append(layer.register_forward_hook(pass_few if gives_scores else standardise))
    pixels = np.array([ImageOps.pad(photo, (SIDE, SIDE), color=(114,) * 3) for photo in photos])
    with torch.no_grad():
        network.train()(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
    for hook in hooks:
        hook.remove()
    network.eval()
    options = {"nms": FORMS[form], "dynamic": "dynamic" in form}
    written = model.export(format="onnx", imgsz=SIDE, simplify=False, opset=17, **options)
    Path(written).rename(path)


def pictures(photos: list[Image.Image], folder: Path) -> Iterator[Path]:
    for (number, photo), scale in product(enumerate(photos), (1, 2)):
        small = photo.copy()
        small.thumbnail((SIDE, SIDE))
        path = folder / f"{number}x{scale}.png"
        Image.fromarray(np.asarray(small).repeat(scale, 0).repeat(scale, 1)).save(path)
        yield path


def differences(ours: list[Any], theirs: Any) -> Iterator[tuple[float, float]]:
    """For each of their objects: pixels to the nearest of ours in its class, and the masks' IoU."""
    height, width = theirs.orig_shape
    boxes = theirs.boxes if theirs.obb is None else theirs.obb

    def points(found: Any) -> Any:
        if "corners" in found:
            return found["corners"]
        box = np.clip(np.reshape(found["box"], (2, 2)), 0, [width, height])
        return [*box, *(point[:2] for point in found.get("keypoints", []))]

    for index, number in enumerate(boxes.cls):
        wanted = (boxes.xyxy if theirs.obb is None else boxes.xyxyxyxy)[index].reshape(-1, 2)
        if theirs.keypoints is not None:
            wanted = np.vstack([wanted, theirs.keypoints.data[index, :, :2]])
        rivals = [
            found
            for found in ours
            if found["class"] == number and abs(found["score"] - boxes.conf[index]) < 1e-3
        ]
        if not rivals:
            yield np.inf, 0
            continue
        apart = [np.abs(np.subtract(points(found), wanted)).max() for found in rivals]
        overlap = 1
        if theirs.masks is not None:
            mask = coco_mask.decode(rivals[np.argmin(apart)]["mask"])
            other = theirs.masks.data[index] > 0
            overlap = (mask & other).sum() / (mask | other).sum()
        yield min(apart), overlap


def compare(keel: Path, model: Path, images: list[Path]) -> bool:
    from ultralytics import YOLO

    flags = ["--max-boxes=300", "--json"]
    if "raw" in model.stem:  # The others have chosen their boxes already.
        flags.append(f"--iou={IOU}")
    lines = subprocess.check_output([keel, "detect", model, *images, *flags]).splitlines()
    predictor = YOLO(model)
    counts = np.zeros(2, int)
    measures: list[tuple[float, float]] = []
    for image, line in zip(images, lines, strict=True):
        ours = json.loads(line)["detections"]
        theirs = predictor(image, imgsz=SIDE, iou=IOU, retina_masks=True, verbose=False)[0].numpy()
        counts += len(ours), len(theirs)
        measures += differences(ours, theirs)
    apart, overlaps = np.transpose(measures or [(np.inf, 0)])
    print(
        f"| {model.stem} | {counts[0]} | {counts[1]} | {apart.max():.2f} | {overlaps.min():.4f} |"
    )
    return bool(
        counts[0] == counts[1] and apart.max() <= MOST_PIXELS and overlaps.min() >= LEAST_MASK_IOU
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the exports, which are kept")
    parser.add_argument("photos", type=Path, nargs="+")
    keel_cli.add_keel_argument(parser)
    arguments = parser.parse_args()
    photos = [Image.open(path).convert("RGB") for path in arguments.photos]
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    os.environ |= OFFLINE | {"YOLO_CONFIG_DIR": str(folder), "YOLO_VERBOSE": "false"}

    models = []
    for family, task in product(("yolov8n", "yolo11n", "yolo26n"), ("", "-seg", "-pose", "-obb")):
        forms = ["raw", "end-to-end" if family == "yolo26n" else "nms"]
        for form in forms + ["dynamic-raw"] * (family == "yolo11n"):
            models.append(folder / f"{family}{task}-{form}.onnx")
            if not models[-1].exists():
                export(family + task, form, photos, models[-1])
    images = list(pictures(photos, folder))
    print("| Export | Keel's objects | Ultralytics' | Most pixels apart | Least IoU of masks |")
    agreements = [compare(arguments.keel, model, images) for model in models]
    sys.exit(not all(agreements))


if __name__ == "__main__":
    main()
