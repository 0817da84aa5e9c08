"""Makes a model folder of a pretrained ResNet-50, and runs `keel classify` on a photo with it."""

import argparse
import importlib.metadata
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # Read when huggingface_hub is imported.

import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from resnet import to_onnx

REPOSITORY = "microsoft/resnet-50"
BUILD = Path(__file__).resolve().parents[2] / "build"


def sample_photo() -> Path:
    """A cat, by Stefan van der Walt (CC0)."""
    wheel = importlib.metadata.distribution("scikit-image")
    return Path(
        shutil.copy(str(wheel.locate_file("skimage/data/chelsea.png")), BUILD / "demo/cat.png")
    )


def fetch(name: str) -> Path:
    try:
        return Path(hf_hub_download(REPOSITORY, name))
    except OSError as error:
        sys.exit(f"cannot fetch {name} of {REPOSITORY} from Hugging Face: {error}")


def write_model(folder: Path) -> None:
    print(f"Fetching {REPOSITORY} (100 MB) and writing it as ONNX", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    config, preprocessor = (
        json.loads(shutil.copyfile(fetch(name), folder / name).read_bytes())
        for name in ("config.json", "preprocessor_config.json")
    )
    weights = load_file(fetch("model.safetensors"))
    onnx.save(to_onnx(config["depths"], weights, preprocessor["size"]), folder / "model.partial")
    (folder / "model.partial").rename(folder / "model.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: a photo of a cat")
    photo = parser.parse_args().photo
    folder = BUILD / "demo/resnet-50"
    if not (folder / "model.onnx").exists():
        write_model(folder)

    paths = BUILD / "bin/keel", folder, (photo or sample_photo()).expanduser()
    keel, model, image = (os.path.relpath(path) for path in paths)
    command = [keel, "classify", model, f"./{image}" if image.startswith("-") else image]
    print("$", shlex.join(command), flush=True)
    sys.exit(subprocess.call(command))


if __name__ == "__main__":
    main()
