"""Images, and models of them whose answers are known."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from PIL import Image

from models import value, write_model


def scene(width, height, seed=0):
    """Smooth colours, which survive JPEG."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def saved(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def pixels(path):
    with Image.open(path) as image:
        return np.asarray(image).astype(int)


def mirror(folder, channels=3):
    """Gives back an image of any size."""
    shape = [1, channels, "height", "width"]
    node = helper.make_node("Identity", ["x"], ["y"])
    return write_model(folder / "mirror.onnx", [node], [value("x", shape)], [value("y", shape)])


def constant_outputs(path, outputs, inputs=None):
    """Takes an image, and gives the arrays in `outputs` whatever it shows."""
    inputs = inputs or [value("images", [1, 3, 64, 64])]
    nodes = [helper.make_node("Identity", [f"{name}_value"], [name]) for name in outputs]
    declared = [value(name, list(array.shape), array.dtype) for name, array in outputs.items()]
    weights = {f"{name}_value": array for name, array in outputs.items()}
    return write_model(path, nodes, inputs, declared, weights)


def with_metadata(path, metadata):
    model = onnx.load(path)
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def boxer(folder: Path) -> Path:
    """Finds one object in any image."""
    rows = np.float32([[0, 8, 16, 40, 32, 0, 0.9]])
    return constant_outputs(folder / "boxer.onnx", {"y": rows})


def matcher(folder: Path) -> Path:
    """Finds one match in any two images."""
    inputs = [value(name, [1, 1, "height", "width"]) for name in ("image0", "image1")]
    points = np.int64([[[1, 2]]])
    outputs = {"kpts0": points, "kpts1": points, "matches0": np.int64([[0, 0]])}
    return constant_outputs(
        folder / "matcher.onnx", outputs | {"mscores0": np.float32([0.9])}, inputs
    )


def picture_commands(folder: Path) -> dict[str, tuple[Path, int]]:
    """For each command that writes a picture: a model in a folder of its own, and its inputs."""
    scores = {"logits": np.float32([[0, 3, 1]])}
    return {
        "classify": (constant_outputs(folder / "classify/classifier.onnx", scores), 1),
        "detect": (boxer(folder / "detect"), 1),
        "match": (matcher(folder / "match"), 2),
        "interpolate": (blender(folder / "interpolate", 2), 2),
        "upscale": (mirror(folder / "upscale"), 1),
    }


def blender(folder, form, size=("height", "width")):
    """Like RIFE in one of its forms: a cross-fade, whose sides must be multiples of 4.

    The 11-channel form also adds a little of each coordinate plane.
    """
    node = helper.make_node
    weights = {"half": np.float32(0.5), "twice": np.float32([1, 1, 4, 4]), "none": np.float32(0)}
    if form == 2:
        inputs = [value(name, [1, 3, *size]) for name in ("a", "b")]
        nodes = [node("Identity", ["half"], ["time"])]
    else:
        inputs = [value("x", [1, form, *size])]
        weights["split"] = np.int64([3, 3, 1, 4][: 3 if form == 7 else 4])
        nodes = [
            node(
                "Split", ["x", "split"], ["a", "b", "time", "grid"][: len(weights["split"])], axis=1
            )
        ]
    nodes += [
        node("Sub", ["b", "a"], ["change"]),
        node("Mul", ["change", "time"], ["step"]),
        node("Add", ["a", "step"], ["faded"]),
        node("MaxPool", ["a"], ["small"], kernel_shape=[4, 4], strides=[4, 4]),
        node("Resize", ["small", "", "twice"], ["large"]),
        node("Mul", ["large", "none"], ["nothing"]),
        node("Add", ["faded", "nothing"], ["blend" if form == 11 else "y"]),
    ]
    if form == 11:
        weights["mix"] = np.float32([[0.1, 0, 0, 0], [0, 0.1, 0, 0], [0, 0, 1, -2]])[
            ..., None, None
        ]
        nodes += [node("Conv", ["grid", "mix"], ["tint"]), node("Add", ["blend", "tint"], ["y"])]
    return write_model(folder / f"rife-{form}.onnx", nodes, inputs, [value("y", None)], weights)


def ultralytics_export(folder, task, rows, is_listed=False, prototypes=None, **metadata):
    """Finds these rows, of cats and dogs, in any image."""
    table = np.pad(np.float32(rows), [(0, 84 - len(rows)), (0, 0)])[None]
    outputs = {"output0": table if is_listed else table.transpose(0, 2, 1)}
    if prototypes is not None:
        outputs["output1"] = prototypes[None]
    metadata |= {"task": task, "imgsz": "[64, 64]", "names": "{0: 'cat', 1: 'dog'}"}
    path = constant_outputs(folder / f"{task}.onnx", outputs)
    return with_metadata(path, metadata | {"end2end": str(is_listed)})
