"""Checks that trained models give PyTorch's answers in Keel.

`fetch` stores weights and configs, and `check` works from those files alone, so it can run on a
machine with no network. Needs torch, timm, transformers, onnx and pillow.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # Read when huggingface_hub is imported.

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.numpy import load_file, save_file

import keel_cli
from keel_cli import Array

LEAST_COSINE = 0.999


@dataclass(frozen=True)
class Source:
    repository: str
    classifies: bool

    @property
    def is_timm(self) -> bool:
        return self.repository.startswith("timm/")


MODELS = {
    "resnet18": Source("timm/resnet18.a1_in1k", classifies=True),
    "dinov2-small": Source("facebook/dinov2-small", classifies=False),
    "vit-base": Source("google/vit-base-patch16-224", classifies=True),
}


def fetch(source: Source, folder: Path, half: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in ["config.json"] + ([] if source.is_timm else ["preprocessor_config.json"]):
        shutil.copyfile(hf_hub_download(source.repository, name), folder / name)
    weights = load_file(hf_hub_download(source.repository, "model.safetensors"))
    if half:  # Only matrices and kernels: a batch norm's variance can be out of float16's range.
        weights = {key: x.astype(np.float16) if x.ndim > 1 else x for key, x in weights.items()}
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


def load_network(source: Source, folder: Path, photo: Image.Image) -> tuple[Any, Any]:
    """The network in float32, and the photo prepared as its makers say."""
    if source.is_timm:
        import safetensors.torch
        import timm

        config = json.loads((folder / "config.json").read_bytes())
        network = timm.create_model(config["architecture"], num_classes=config["num_classes"])
        network.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
        recipe = timm.data.resolve_data_config(pretrained_cfg=config["pretrained_cfg"])
        return network.eval(), timm.data.create_transform(**recipe)(photo)[None]

    import transformers

    transformers.logging.disable_progress_bar()
    kind = "AutoModelForImageClassification" if source.classifies else "AutoModel"
    network = getattr(transformers, kind).from_pretrained(folder, dtype="float32")
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return network.eval(), processor(photo, return_tensors="pt")["pixel_values"]


def write_onnx(network: Any, pixels: Any, path: Path, open_batch: bool = False) -> None:
    import torch

    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (pixels,),
            path,
            input_names=["image"],
            dynamic_axes={"image": {0: "batch"}} if open_batch else None,
            opset_version=17,
            dynamo=False,
        )


def export(source: Source, folder: Path, photo: Image.Image, work: Path) -> None:
    """Writes model.onnx, input.npy and expected.npy, which is PyTorch's first output."""
    import torch

    network, pixels = load_network(source, folder, photo)
    work.mkdir(parents=True, exist_ok=True)
    write_onnx(network, pixels, work / "model.onnx")
    with torch.no_grad():
        result = network(pixels)
    np.save(work / "input.npy", pixels.numpy())
    np.save(work / "expected.npy", (result if source.is_timm else result[0]).numpy())


def judge(source: Source, actual: Array, expected: Array) -> tuple[bool, str]:
    if actual.shape != expected.shape:
        return False, f"shape {actual.shape}, PyTorch {expected.shape}"
    ours, theirs = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (actual, expected))
    cosine = float((ours.astype(np.float64) * theirs).sum(axis=-1).min())
    if not source.classifies:
        return cosine > LEAST_COSINE, f"least cosine over all tokens {cosine:.6f}"
    top, expected_top = (np.argsort(-x[0])[:5].tolist() for x in (actual, expected))
    return top == expected_top, f"top five {top}, PyTorch {expected_top}, cosine {cosine:.6f}"


def check(name: str, photo: Image.Image, work: Path, arguments: argparse.Namespace) -> bool:
    source, device, precision = MODELS[name], arguments.device, arguments.precision
    export(source, arguments.folder / name, photo, work)
    try:
        model, inputs = work / "model.onnx", [work / "input.npy"]
        actual = keel_cli.outputs(arguments.keel, model, inputs, device, precision)[0]
        passed, detail = judge(source, actual, np.load(work / "expected.npy"))
    except keel_cli.KeelError as error:
        passed, detail = False, str(error)
    verdict = "passed" if passed else "failed"
    print(f"{verdict}  {source.repository} on {device} in {precision}: {detail}", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    fetching = commands.add_parser("fetch", help="store models from Hugging Face")
    checking = commands.add_parser("check", help="compare Keel with PyTorch on stored models")
    for command in (fetching, checking):
        command.add_argument("folder", type=Path, help="holds a folder for each model")
        command.add_argument("names", nargs="*", help=f"of {', '.join(MODELS)} (default: all)")
    fetching.add_argument("--half", action="store_true", help="store weights as float16")
    checking.add_argument("--device", default="cpu")
    checking.add_argument("--precision", default="fp32")
    default_photo = keel_cli.ROOT.parent / "shared/zoo/photos/chelsea.png"
    checking.add_argument("--photo", type=Path, default=default_photo)
    checking.add_argument("--work", type=Path, help="keep the exports in this folder")
    keel_cli.add_keel_argument(checking)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MODELS):
        parser.error(f"no model is named {min(unknown)}; there are {', '.join(MODELS)}")

    if arguments.command == "fetch":
        for name in arguments.names or MODELS:
            fetch(MODELS[name], arguments.folder / name, arguments.half)
        return

    stored = [name for name in MODELS if (arguments.folder / name / "model.safetensors").exists()]
    names = arguments.names or stored
    if not names or not set(names) <= set(stored):
        sys.exit(f"{arguments.folder} holds {', '.join(stored) or 'no model'}; run `fetch` first")
    try:
        photo = Image.open(arguments.photo).convert("RGB")
    except OSError as error:
        sys.exit(f"cannot read the photo: {error}")
    with tempfile.TemporaryDirectory() as scratch:
        work = arguments.work or Path(scratch)
        verdicts = [check(name, photo, work / name, arguments) for name in names]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
