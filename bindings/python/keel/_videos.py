"""The frames of videos, streams and cameras."""

import functools
import math
import os
import warnings
from collections.abc import Generator

from keel import _native
from keel._arrays import Array
from keel._options import PathLike, path_text
from keel.errors import InvalidInputError

Source = PathLike | int


class Frame:
    """A pipeline takes it as an image, and then converts its colours on the device."""

    def __init__(self, native: _native.Frame, number: int) -> None:
        self._native = native
        self.number = number  # Among those that were not dropped, from 0.
        self.time = native.time  # In seconds.
        self.dropped = native.dropped  # How many frames of a live source have been, so far.

    @functools.cached_property
    def image(self) -> Array:
        """uint8 [height, width, 3], in RGB order."""
        return self._native.rgb()

    def _for_model(self) -> Array | _native.Frame:
        # An image that has been handed out may have been changed.
        return self.image if "image" in vars(self) else self._native


def open_video(
    source: Source, live: bool | None, reconnect: float, tolerate_damage: bool
) -> _native.Video:
    if not 0 <= reconnect <= math.inf:
        raise InvalidInputError(f"`reconnect` must be seconds, and not {reconnect}")
    word = f"camera:{source}" if isinstance(source, int) else path_text(source)
    return _native.Video(word, isinstance(source, os.PathLike), live, reconnect, tolerate_damage)


def frames_of(video: _native.Video) -> Generator[Frame, None, None]:
    number = 0
    while True:
        native = video.next()
        for warning in video.take_warnings():
            warnings.warn(warning, RuntimeWarning, stacklevel=2)
        if native is None:
            return
        yield Frame(native, number)
        number += 1


def frames(
    source: Source,
    *,
    live: bool | None = None,
    reconnect: float = 30,
    tolerate_damage: bool = False,
) -> Generator[Frame, None, None]:
    """Of a video's file, an address, a camera's number, or "-" for standard input.

    A live source gives its newest frame each time, and is tried again for `reconnect` seconds if it
    is lost. A `pathlib.Path` is always a file.
    """
    return frames_of(open_video(source, live, reconnect, tolerate_damage))
