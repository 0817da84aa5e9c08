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
from keel._detections import Detection, Mask, Tracker, detection_of, draw
from keel._images import Image, read_image, write_image
from keel._pipeline import ImagePipeline, Pipeline
from keel._videos import Frame, frames

__all__ = [
    "Class",
    "Classifier",
    "DepthEstimator",
    "Detection",
    "Detector",
    "Embedder",
    "Frame",
    "Interpolator",
    "Mask",
    "Match",
    "Matcher",
    "Segmenter",
    "Tracker",
    "Upscaler",
    "draw",
    "frames",
    "read_image",
    "write_image",
]


class Class(NamedTuple):
    number: int
    label: str
    score: float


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
    """It gives the likeliest first.

    With `track=True` its images are the frames of one video, and each `stream` is a new one.
    """

    _kind = _native.Detector
    _tracker: Tracker | None = None

    def _take_own(self, settings: dict[str, Any]) -> None:
        if settings.pop("track", False):
            threshold = settings.get("threshold")
            self._tracker = Tracker() if threshold is None else Tracker(float(threshold))
            # Doubtful objects help to keep tracks alive.
            settings["threshold"] = min(self._tracker.threshold, 0.1)

    @property
    def labels(self) -> list[str]:
        """By number, as far as the classes have names."""
        return list(self._pipeline.labels())

    def _start_video(self) -> None:
        if self._tracker:
            self._tracker = Tracker(self._tracker.threshold)

    def _answer(self, raw: Any) -> list[Detection]:
        detections = list(map(detection_of, raw))
        return self._tracker(detections) if self._tracker else detections


class Segmenter(ImagePipeline[Array]):
    """It gives [height, width]: each pixel's class in int32, or a matte in float32 from 0 to 1."""

    _kind = _native.Segmenter

    @property
    def labels(self) -> list[str]:
        """By number, as far as the classes have names."""
        return list(self._pipeline.labels())


class DepthEstimator(ImagePipeline[Array]):
    """It gives float32 [height, width], in the model's own units."""

    _kind = _native.DepthEstimator


class Embedder(ImagePipeline[Array]):
    """It gives float32 [features]."""

    _kind = _native.Embedder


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
