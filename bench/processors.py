"""Checks what Keel feeds a model against each image processor of transformers, and against timm.

A configuration passes if Keel is within LEVELS of 255 at every sampled position of three images,
or if it refuses with a message that names the processor. Needs transformers, torchvision and timm.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import timm
import transformers
from onnx import helper, numpy_helper
from PIL import Image

import keel_cli
from keel_cli import Array

# Pillow's own results differ by this much with the order of its two passes, which varies.
LEVELS = 3.05
POSITIONS = np.random.default_rng(0).integers(0, 1 << 40, 4000)
CROP = {"do_center_crop": True, "crop_size": {"height": 97, "width": 120}}
VARIATIONS: list[dict[str, Any]] = [
    {"size": 160},
    {"size": [130, 180]},
    {"size": {"height": 150, "width": 201}},
    {"size": {"shortest_edge": 171}},
    {"size": {"shortest_edge": 416}},
    {"size": {"shortest_edge": 200, "longest_edge": 270}},
    {"size": {"max_height": 200, "max_width": 230}},
    {"size": 200, "max_size": 270},
    {"size": 160, "crop_size": 140, "do_center_crop": True},
    {"size": {"shortest_edge": 110}, **CROP},
    {"size": {"height": 150, "width": 201}, **CROP},
    {"size": {"shortest_edge": 150}, "crop_pct": 0.95},
    {
        "size": {"max_height": 200, "max_width": 230},
        "do_pad": True,
        "pad_size": {"height": 240, "width": 256},
    },
    {"do_center_crop": False},
    {"do_resize": False},
    {"do_resize": False, **CROP},
    {"do_pad": False},
    {"do_rescale": False},
    {"do_normalize": False},
    {"do_normalize": True, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.6, 0.7]},
    {"rescale_factor": 1 / 127.5, "rescale_offset": True},
    {"include_top": False, "do_flip_channel_order": False, "size_divisor": 24},
    {"do_flip_channel_order": True},
    *({"resample": number} for number in range(6)),
]

Transform = Callable[[Image.Image], Array]


def write_sampler(path: Path) -> None:
    """A model whose scores are its input's height and width, and its elements at POSITIONS."""
    node = helper.make_node
    nodes = [
        node("Reshape", ["x", "flat"], ["all"]),
        node("Size", ["x"], ["count"]),
        node("Mod", ["positions", "count"], ["inside"]),
        node("Gather", ["all", "inside"], ["samples"]),
        node("Shape", ["x"], ["sides"], start=2),
        node("Cast", ["sides"], ["size"], to=onnx.TensorProto.FLOAT),
        node("Concat", ["size", "samples"], ["y"], axis=0),
    ]
    image = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, "height", "width"])
    scores = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    constants = {"flat": np.array([-1]), "positions": POSITIONS}
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "sampler", [image], [scores], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


class Bench:
    def __init__(self, keel: Path, photo: Path, folder: Path) -> None:
        self.keel, self.folder = keel, folder
        whole = Image.open(photo).convert("RGB")
        self.images = [whole, whole.crop((0, 0, 233, 377)), whole.resize((101, 74))]
        for number, image in enumerate(self.images):
            image.save(folder / f"{number}.png")
        write_sampler(folder / "model.onnx")

    def verdict(self, name: str, file: str, config: Any, transform: Transform) -> str:
        """`matched`, `refused`, `skipped` if the original takes no such setting, or a fault."""
        (self.folder / file).write_text(json.dumps(config))
        flags = f"--scores probabilities --top {len(POSITIONS) + 2} --device cpu --threads 1 --json"
        words = [str(self.keel), "classify", ".", "0.png", "1.png", "2.png", *flags.split()]
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
        (self.folder / file).unlink()
        if done.returncode and name in done.stderr:
            return "refused"
        try:
            wanted = [transform(image) for image in self.images]
        except (ValueError, TypeError, KeyError, AttributeError, RuntimeError):
            return "skipped"
        if done.returncode:
            return done.stderr.splitlines()[0]
        black, white = (transform(Image.new("RGB", (99, 99), shade)) for shade in ("#000", "#fff"))
        level = np.abs(white - black).max() / 255
        for line, want in zip(done.stdout.splitlines(), wanted, strict=True):
            answer = json.loads(line)
            scores = sorted((each["class"], each["score"]) for each in answer["classes"])
            got = np.array([score for _, score in scores])
            if want.shape != (3, *got[:2]):
                return f"the size is {got[:2]}, not {want.shape}"
            error = np.abs(got[2:] - want.ravel()[POSITIONS % want.size]).max() / level
            if error > LEVELS or answer["assumed"]:
                return f"{answer['image']} is {error:.1f} levels off, with {answer['assumed']}"
        return "matched"


def processor_verdicts(bench: Bench, name: str) -> Iterator[tuple[Any, str]]:
    """First with the class's defaults, and with its variations if it takes any."""
    kind = getattr(transformers, name)

    def verdict(config: dict[str, Any]) -> str:
        def transform(image: Image.Image) -> Array:
            processor = kind.from_dict(json.loads(json.dumps(config)))
            return np.asarray(processor(image, return_tensors="pt")["pixel_values"][0])

        return bench.verdict(name, "preprocessor_config.json", config, transform)

    named = {"image_processor_type": name}
    needed = {"pretrained_cfg": {"crop_pct": 0.9}} if name.startswith("TimmWrapper") else {}
    saved = json.loads(kind(**needed).to_json_string()) | named | needed
    yield "defaults", (first := verdict(saved))
    if first != "refused" and not needed:
        yield "no keys", verdict(named)
        yield from ((change, verdict(saved | change)) for change in VARIATIONS)


def timm_verdicts(bench: Bench) -> Iterator[tuple[Any, str]]:
    """Each kind of preprocessing among timm's pretrained models, at its smallest size."""
    kinds: dict[str, dict[str, Any]] = {}
    configs = [timm.get_pretrained_cfg(name).to_dict() for name in timm.list_pretrained()]
    for config in sorted(configs, key=lambda config: -config["input_size"][1]):
        if config["input_size"][0] == 3:
            is_square = config["input_size"][1] == config["input_size"][2]
            keys = [config[key] for key in ("interpolation", "crop_mode", "crop_pct", "mean")]
            kinds[str((keys, is_square))] = config
    extra = [
        {"input_size": size, "crop_mode": mode, "crop_pct": 0.9}
        for size in ([3, 160, 160], [3, 130, 190])
        for mode in ("center", "squash", "border")
    ]
    for config in [*kinds.values(), *extra]:
        steps = timm.data.create_transform(**timm.data.resolve_data_config({}, config))

        def transform(image: Image.Image, steps: Any = steps) -> Array:
            return np.asarray(steps(image))

        content = {"pretrained_cfg": config}
        yield config, bench.verdict("pretrained_cfg", "config.json", content, transform)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path, help="of at least 233x377 pixels")
    parser.add_argument("names", nargs="*", help="such as ViT or timm (default: all)")
    keel_cli.add_keel_argument(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    suffix = "ImageProcessor"
    families = sorted(
        name.removesuffix(suffix)
        for name in {*dir(transformers)} - {f"Base{suffix}"}
        if name.endswith(suffix)
        and issubclass(getattr(transformers, name), transformers.ImageProcessingMixin)
    )
    totals: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.keel, arguments.photo, Path(folder))
        for family in arguments.names or [*families, "timm"]:
            verdicts = (
                timm_verdicts(bench)
                if family == "timm"
                else processor_verdicts(bench, family + suffix)
            )
            counts: Counter[str] = Counter()
            for case, verdict in verdicts:
                if verdict not in ("matched", "refused", "skipped"):
                    print(f"FAILED {family} {case}: {verdict}")
                    verdict = "failed"
                counts[verdict] += 1
            print(family, dict(counts), flush=True)
            totals += counts
    print(dict(totals))
    sys.exit(bool(totals["failed"]))


if __name__ == "__main__":
    main()
