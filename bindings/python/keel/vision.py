"""From images to answers.

An image is a uint8 array [height, width, 3] in RGB order, or the path of a JPEG or PNG file. Each
pipeline takes a model's file or folder, and its command's flags as keywords: `threshold=0.5`,
`max_boxes=10`, `size=(640, 480)`, `precision="fp16"`. `memory` may also be a `keel.Budget`, which
the pipeline then shares with others and with engines.
"""

import json
import os
import warnings
from typing import Any, ClassVar, NamedTuple

from keel import _native
from keel._arrays import Array
from keel._options import PathLike, as_flags, path_text
from keel.errors import InvalidInputError
from keel.runtime import Budget

__all__ = [
    "Class",
    "Classifier",
    "Detection",
    "Detector",
    "Interpolator",
    "Match",
    "Matcher",
    "Upscaler",
    "read_image",
    "write_image",
]

Image = Array | PathLike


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


def read_image(path: PathLike, *, unchanged: bool = False) -> Array:
    """A JPEG or PNG file, turned upright. If `unchanged`, it keeps its 16 bits and its alpha."""
    return _native.read_image(path_text(path), unchanged)


def write_image(image: Array, path: PathLike, *, original: PathLike = "") -> None:
    """As PNG or JPEG, by the name's ending, and whole or not at all.

    It gets the colour profile of the file `original`, from which the image was made.
    """
    _native.write_image(image, path_text(path), path_text(original))


class _Pipeline:
    _kind: ClassVar[Any]
    _reads_unchanged: ClassVar[bool] = False

    def __init__(self, model: PathLike, **settings: Any) -> None:
        is_shared = isinstance(settings.get("memory"), Budget)
        budget = [settings.pop("memory")._budget] if is_shared else []
        self._pipeline = self._kind(path_text(model), as_flags(settings), *budget)
        self._has_warned = False
        self._warn(stacklevel=3)

    def _warn(self, stacklevel: int) -> None:
        # An 8-bit precision may have no engine until its first image.
        if not self._has_warned and (statistics := self.statistics()):
            self._has_warned = True
            for warning in statistics["warnings"]:
                warnings.warn(warning, RuntimeWarning, stacklevel=stacklevel)

    @property
    def assumed(self) -> dict[str, str]:
        """What neither the settings nor the model's files settled, and so was guessed."""
        return {key.replace("-", "_"): value for key, value in self._pipeline.assumed().items()}

    def statistics(self) -> dict[str, Any]:
        return dict(json.loads(self._pipeline.statistics()))

    def _run(self, *arguments: Any) -> Any:
        if any(argument is None for argument in arguments):
            raise InvalidInputError("an image is None")
        arrays = (
            read_image(x, unchanged=self._reads_unchanged)
            if isinstance(x, str | os.PathLike)
            else x
            for x in arguments
        )
        result = self._pipeline.run(*arrays)
        self._warn(stacklevel=4)
        return result


class Classifier(_Pipeline):
    _kind = _native.Classifier

    def __call__(self, image: Image) -> list[Class]:
        """The likeliest first."""
        return list(map(Class._make, self._run(image)))


class Detector(_Pipeline):
    _kind = _native.Detector

    def __call__(self, image: Image) -> list[Detection]:
        """The likeliest first."""
        return list(map(Detection._make, self._run(image)))


class Matcher(_Pipeline):
    """An end-to-end model, or an extractor with `matcher=FILE`."""

    _kind = _native.Matcher

    def __call__(self, first: Image, second: Image) -> list[Match]:
        return list(map(Match._make, self._run(first, second)))


class Interpolator(_Pipeline):
    """Frames may also be uint16 and have alpha, and the result is like them."""

    _kind = _native.Interpolator
    _reads_unchanged = True

    def __call__(self, first: Image, second: Image, time: float = 0.5) -> Array:
        frame: Array = self._run(first, second, time)
        return frame


class Upscaler(_Pipeline):
    """An image may also be uint16 and have alpha, and the result is like it."""

    _kind = _native.Upscaler
    _reads_unchanged = True

    def __call__(self, image: Image) -> Array:
        result: Array = self._run(image)
        return result
