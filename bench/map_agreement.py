"""Compares `keel segment`, `depth`, `embed` and `detect` with transformers and torchvision.

Each peer prepares the photo, runs its own model in PyTorch, and applies its own post-processing.
DINOv2 has trained weights, which are downloaded. The others are seeded.
"""

import argparse
import json
import os
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # Read when huggingface_hub is imported.

import numpy as np
import torch
import torchvision
import transformers
from PIL import Image
from pycocotools import mask as coco_mask

import keel_cli

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
# Runs a command on the photo, and gives its line of JSON.
Keel = Callable[..., Any]


def export(model: Any, processor: Any, outputs: list[str], photo: Any, folder: Path) -> Any:
    """Writes the folder as optimum does, and gives PyTorch's outputs for the photo."""
    pixels = processor(photo, return_tensors="pt")["pixel_values"]
    if not (folder / "model.onnx").exists():
        model.config.save_pretrained(folder)
        processor.save_pretrained(folder)
        torch.onnx.export(
            model.eval(),
            (pixels,),
            folder / "model.onnx",
            input_names=["pixel_values"],
            output_names=outputs,
            dynamic_axes={"pixel_values": {0: "batch", 2: "height", 3: "width"}},
            opset_version=17,
            dynamo=False,
        )
    return model.eval()(pixels)


def dinov2(keel: Keel, photo: Any, folder: Path) -> tuple[str, bool]:
    name = "facebook/dinov2-small"
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    theirs = export(model, processor, ["last_hidden_state", "pooler_output"], photo, folder)
    ours = torch.tensor([keel("embed", folder)["embedding"]])
    cosine = torch.cosine_similarity(ours, theirs.pooler_output).item()
    return f"cosine {cosine:.6f}", cosine >= 0.999


def segformer(keel: Keel, photo: Any, folder: Path) -> tuple[str, bool]:
    config = transformers.SegformerConfig(num_labels=150)
    model = transformers.SegformerForSemanticSegmentation(config)
    processor = transformers.SegformerImageProcessor()
    outputs = export(model, processor, ["logits"], photo, folder)
    theirs = processor.post_process_semantic_segmentation(outputs, [photo.size[::-1]])[0].numpy()
    ours = np.load(keel("segment", folder, "-o", folder / "map.npy")["output"])
    same = (ours == theirs).mean()
    return f"{same:.3%} of pixels alike, in {len(np.unique(theirs))} classes", same >= 0.99


def depth_anything(keel: Keel, photo: Any, folder: Path) -> tuple[str, bool]:
    model = transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig())
    model.head.conv3.weight.data.abs_()  # Or its last ReLU may leave only zeros.
    processor = transformers.DPTImageProcessor(
        size={"height": 518, "width": 518},
        keep_aspect_ratio=True,
        ensure_multiple_of=14,
        **IMAGENET,
    )
    outputs = export(model, processor, ["predicted_depth"], photo, folder)
    theirs = processor.post_process_depth_estimation(outputs, [photo.size[::-1]])[0]
    wanted = theirs["predicted_depth"].numpy()
    ours = np.load(keel("depth", folder, "-o", folder / "map.npy")["output"])
    apart = np.abs(ours - wanted).max() / np.ptp(wanted)
    return f"at most {apart:.3%} of the range apart", apart <= 0.01


def rcnn(keel: Keel, photo: Any, folder: Path) -> tuple[str, bool]:
    build = getattr(torchvision.models.detection, f"{folder.name}_resnet50_fpn")
    limits = {"box_detections_per_img": 8, "rpn_post_nms_top_n_test": 50, "box_score_thresh": 0}
    model = build(weights_backbone=None, min_size=256, max_size=448, **limits).eval()
    pixels = torchvision.transforms.functional.to_tensor(photo)
    if not (folder / "model.onnx").exists():
        folder.mkdir(exist_ok=True)
        torch.onnx.export(model, ([pixels],), folder / "model.onnx", opset_version=17, dynamo=False)
    theirs = model([pixels])[0]
    ours = keel("detect", folder, "--threshold=0")["detections"]
    apart, overlap = 0.0, 1.0
    for index, found in enumerate(ours):
        apart = max(apart, np.abs(theirs["boxes"][index].numpy() - found["box"]).max())
        if "keypoints" in theirs:
            points = theirs["keypoints"][index].numpy() - found["keypoints"]
            apart = max(apart, np.abs(points[:, :2]).max())
        else:
            mask, other = coco_mask.decode(found["mask"]), theirs["masks"][index, 0].numpy() > 0.5
            overlap = min(overlap, ((mask & other).sum() + 1) / ((mask | other).sum() + 1))
    is_alike = len(ours) == len(theirs["boxes"]) > 0 and apart <= 1 and overlap >= 0.98
    return f"{len(ours)} objects, {apart:.2f} pixels apart, least IoU {overlap:.4f}", is_alike


CHECKS = {
    "dinov2": dinov2,
    "segformer": segformer,
    "depth-anything": depth_anything,
    "maskrcnn": rcnn,
    "keypointrcnn": rcnn,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the exports, which are kept")
    parser.add_argument("photo", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(CHECKS)} (default: all)")
    keel_cli.add_keel_argument(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)

    def keel(command: str, model: Path, *flags: Any) -> Any:
        words = [arguments.keel, command, model, arguments.photo, *flags, "--json"]
        return json.loads(subprocess.check_output(words))

    photo = Image.open(arguments.photo).convert("RGB")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    agreements = []
    for name in arguments.names or CHECKS:
        torch.manual_seed(0)
        finding, agrees = CHECKS[name](keel, photo, arguments.folder / name)
        print(f"{name}: {finding}", flush=True)
        agreements.append(agrees)
    sys.exit(not all(agreements))


if __name__ == "__main__":
    main()
