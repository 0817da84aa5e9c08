"""From images to answers.

An image is an array [height, width, 3] in RGB order, or grey, or with alpha; a Pillow image; the
path or the bytes of a picture's file; or one of a video's `frames`. Each
pipeline takes a model's file or folder, and its command's flags as keywords: `threshold=0.5`,
`max_boxes=10`, `size=(640, 480)`, `precision="fp16"`. `memory` may also be a `keel.Budget`, which
the pipeline then shares with others and with engines.
"""

from typing import Any, NamedTuple

from keel import _native
from keel._arrays import Array
from keel._images import Image, read_image, write_image
from keel._pipeline import ImagePipeline, Pipeline
from keel._videos import Frame, frames

__all__ = [
    "Class",
    "Classifier",
    "Detection",
    "Detector",
    "Frame",
    "Interpolator",
    "Match",
    "Matcher",
    "Upscaler",
    "frames",
    "read_image",
    "write_image",
]


class Class(NamedTuple):
    number: int
    label: str
    score: float


class Detection(NamedTuple):
    number: int
    label: str
    score: float
    box: tuple[float, float, float, float]  # x0, y0, x1, y1 in the image's pixels.


class Match(NamedTuple):
    first: tuple[float, float]  # x and y.
    second: tuple[float, float]
    score: float


class Classifier(ImagePipeline[list[Class]]):
    """It gives the likeliest first."""

    _kind = _native.Classifier

    def _answer(self, raw: Any) -> list[Class]:
        return list(map(Class._make, raw))


class Detector(ImagePipeline[list[Detection]]):
    """It gives the likeliest first."""

    _kind = _native.Detector

    def _answer(self, raw: Any) -> list[Detection]:
        return list(map(Detection._make, raw))


class Matcher(Pipeline):
    """An end-to-end model, or an extractor with `matcher=FILE`."""

    _kind = _native.Matcher

    def __call__(self, first: Image, second: Image) -> list[Match]:
        return list(map(Match._make, self._run(self._pixels(first), self._pixels(second))))


class Interpolator(Pipeline):
    """Frames may also be uint16 and have alpha, and the result is like them."""

    _kind = _native.Interpolator
    _reads_unchanged = True

    def __call__(self, first: Image, second: Image, time: float = 0.5) -> Array:
        frame: Array = self._run(self._pixels(first), self._pixels(second), time)
        return frame


class Upscaler(ImagePipeline[Array]):
    """An image may also be uint16 and have alpha, and the result is like it."""

    _kind = _native.Upscaler
    _reads_unchanged = True
