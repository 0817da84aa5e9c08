"""Writes trained DETR and DINOv2, exported for any image size, as `keel check` folders.

Each has three data sets of different sizes, with ONNX Runtime's outputs. Downloads the weights from
Hugging Face. Needs torch, timm, transformers, onnx and onnxruntime.
"""

import argparse
import os
import warnings
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import torch
import transformers

from check_folder import write_data_sets

SIZES = [(224, 224), (182, 308), (331, 250)]
MODELS = {
    "dinov2-small": transformers.AutoModel,
    "detr-resnet-50": transformers.AutoModelForObjectDetection,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    warnings.simplefilter("ignore")  # The exporter's notes on tracing.
    random = np.random.default_rng(0)
    images = [random.standard_normal((1, 3, *size), np.float32) for size in SIZES]
    for name, kind in MODELS.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        torch.onnx.export(
            kind.from_pretrained(f"facebook/{name}").eval(),
            (torch.from_numpy(images[1]),),
            root / name / "model.onnx",
            input_names=["image"],
            dynamic_axes={"image": {2: "height", 3: "width"}},
            opset_version=17,
            dynamo=False,
        )
        write_data_sets(root / name, images)


if __name__ == "__main__":
    main()
