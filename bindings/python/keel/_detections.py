"""What a detector finds, and what can be done with that."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from keel import _native
from keel._arrays import Array
from keel._images import Image, pixels_of
from keel._options import PathLike, path_text


class Mask(NamedTuple):
    """An object's pixels, as COCO's compressed run-length encoding."""

    height: int
    width: int
    counts: str

    def pixels(self) -> Array:
        """bool [height, width]"""
        return _native.mask_pixels(self)

    def to_coco(self) -> dict[str, Any]:
        return {"size": [self.height, self.width], "counts": self.counts}


class _Box(NamedTuple):
    number: int
    label: str
    score: float
    box: tuple[float, float, float, float]  # x0, y0, x1, y1 in the image's pixels.


class Detection(_Box):
    """A tuple of those four. The rest are None unless the model or a tracker gives them."""

    mask: Mask | None = None
    keypoints: Array | None = None  # [keypoints, 3]: x, y and a score.
    corners: Array | None = None  # [4, 2], of an oriented box.
    track: int | None = None

    def _replace(self, **changes: Any) -> "Detection":
        """As a named tuple's, and it keeps the rest."""
        changed = super()._replace(**changes)
        vars(changed).update(vars(self))
        return changed

    __replace__ = _replace


def detection_of(fields: Any) -> Detection:
    number, label, score, box, mask, keypoints, corners, track = fields
    found = Detection(number, label, score, tuple(box))
    found.mask = Mask(*mask) if mask else None
    found.keypoints = np.array(keypoints, np.float32) if keypoints else None
    found.corners = np.array(corners, np.float32) if corners else None
    found.track = track or None
    return found


def _fields_of(found: Detection) -> tuple[Any, ...]:
    keypoints = [] if found.keypoints is None else found.keypoints.tolist()
    corners = None if found.corners is None else found.corners.tolist()
    return *found, found.mask, keypoints, corners, found.track or 0


class Tracker:
    """Follows objects through one video.

    Those that score no more than `threshold` only keep tracks alive. It helps to give the detector
    a lower one, such as 0.1.
    """

    def __init__(self, threshold: float = 0.25) -> None:
        self.threshold = threshold
        self._tracker = _native.Tracker(threshold)

    def __call__(self, detections: Iterable[Detection]) -> list[Detection]:
        """Takes each frame's in turn. Gives those above the threshold, each with its `track`."""
        return list(map(detection_of, self._tracker.run(list(map(_fields_of, detections)))))


def draw(image: Image, detections: Iterable[Detection], *, font: PathLike = "") -> Array:
    """A copy of the image with them drawn on it. `font` is a TrueType or OpenType file."""
    drawn = np.array(pixels_of(image, unchanged=True), order="C")
    _native.draw(drawn, list(map(_fields_of, detections)), path_text(font))
    return drawn
