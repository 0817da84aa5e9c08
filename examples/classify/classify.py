"""Classifies a photo with a pretrained ResNet-50 and prints the five likeliest classes."""

import argparse
import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # Read when huggingface_hub is imported.

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.numpy import load_file

from photo import load_rgb, preprocess
from resnet import to_onnx

REPOSITORY = "microsoft/resnet-50"
BUILD = Path(__file__).resolve().parents[2] / "build"


def sample_photo() -> Path:
    """A cat, by Stefan van der Walt (CC0)."""
    wheel = importlib.metadata.distribution("scikit-image")
    return Path(str(wheel.locate_file("skimage/data/chelsea.png")))


def fetch(name: str) -> Path:
    try:
        return Path(hf_hub_download(REPOSITORY, name))
    except OSError as error:
        sys.exit(f"cannot fetch {name} of {REPOSITORY} from Hugging Face: {error}")


def fetch_json(name: str) -> Any:
    return json.loads(fetch(name).read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: a photo of a cat")
    photo = (parser.parse_args().photo or sample_photo()).expanduser()
    try:
        image = load_rgb(photo)
    except (OSError, Image.DecompressionBombError) as error:
        sys.exit(f"cannot read the photo {photo}: {error}")

    config, preprocessor = fetch_json("config.json"), fetch_json("preprocessor_config.json")
    work = BUILD / "demo"
    work.mkdir(parents=True, exist_ok=True)
    model = work / "resnet-50.onnx"
    if not model.exists():
        print(f"Fetching {REPOSITORY} (100 MB) and writing it as {model}", flush=True)
        weights = load_file(fetch("model.safetensors"))
        partial = model.with_suffix(".partial")
        onnx.save(to_onnx(config["depths"], weights, preprocessor["size"]), partial)
        partial.rename(model)
    np.save(work / "image.npy", preprocess(image, preprocessor))

    command = [BUILD / "bin/keel", "run", model, "-i", work / "image.npy", "-o", work]
    print("$", *(os.path.relpath(x) if isinstance(x, Path) else x for x in command), flush=True)
    if status := subprocess.call([str(word) for word in command]):
        sys.exit(status)

    probabilities = np.load(work / "output_0.npy")[0]
    print(f"\n{photo.name} is:")
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:7.1%}  {config['id2label'][str(index)]}")


if __name__ == "__main__":
    main()
