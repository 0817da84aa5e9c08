"""The inputs that each workload is timed and checked on, and the limits that its outputs keep."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import workloads
from keel_cli import Array
from measures import BOXES, DENSE, KEYPOINTS, QUERIES, VIDEO, Limit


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


LIMITS = {"faster-rcnn": BOXES, "lightglue-1024": KEYPOINTS, "rife-4k": VIDEO, "rt-detr": QUERIES}
TWO_SIZES = [(1, 1, 240, 320), (1, 1, 200, 152)]
FORMS = {
    "rife-7-4k": Case("rife-7", [(1, 7, 2167, 3840)], needs_gpu=True),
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
NAMES = [*workloads.CORE, *workloads.WIDE, *FORMS]


def find(name: str) -> Case:
    """Raises LookupError for a name that is neither a workload's nor a form's."""
    if name in FORMS:
        return FORMS[name]
    workload = workloads.find(name)
    shapes, limits = list(workload.inputs.values()), LIMITS.get(name, DENSE)
    return Case(workload.served_by or name, shapes, limits, needs_gpu=name == "rife-8k")
