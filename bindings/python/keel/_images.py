"""Every form in which a pipeline takes an image."""

import os
import sys
from typing import Any, Protocol

import numpy as np

from keel import _native
from keel._arrays import Array
from keel._options import PathLike, path_text
from keel._videos import Frame
from keel.errors import InvalidInputError

_DLPACK_CPU = 1

Encoded = bytes | bytearray | memoryview


class PillowImage(Protocol):
    @property
    def mode(self) -> str: ...
    def getbands(self) -> tuple[str, ...]: ...


Image = Array | PathLike | Encoded | PillowImage | Frame


def read_image(path: PathLike | Encoded, *, unchanged: bool = False) -> Array:
    """A picture's file or its bytes, turned upright.

    If `unchanged`, it keeps its 16 bits and its alpha.
    """
    if isinstance(path, Encoded):
        return _native.decode_image(bytes(path), unchanged)
    return _native.read_image(path_text(path), unchanged)


def write_image(image: Array, path: PathLike, *, original: PathLike = "") -> None:
    """As PNG or JPEG, by the name's ending, and whole or not at all.

    It gets the colour profile of the file `original`, from which the image was made.
    """
    _native.write_image(image, path_text(path), path_text(original))


def is_batch(images: Any) -> bool:
    return isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4


def _of_pillow(image: Any) -> Array:
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits to 255.
        return np.asarray(image).clip(0, 65535).astype(np.uint16)
    if image.mode == "F":
        raise InvalidInputError("a Pillow image of floats has no known white; convert it")
    has_alpha = "transparency" in image.info or image.mode.endswith(("A", "a"))
    return np.asarray(image.convert("RGBA" if has_alpha else "RGB"))


def pixels_of(image: Any, *, unchanged: bool) -> Any:
    """As 8-bit RGB, or if `unchanged` with any 16 bits and alpha. Other types are left to fail."""
    if image is None:
        raise InvalidInputError("an image is None")
    if isinstance(image, Frame):
        return image.image
    if isinstance(image, str | os.PathLike | bytes | bytearray) or (
        isinstance(image, memoryview) and image.ndim == 1
    ):
        return read_image(image, unchanged=unchanged)
    # If Pillow has not been imported, nothing is one of its images.
    if (pillow := sys.modules.get("PIL.Image")) and isinstance(image, pillow.Image):
        image = _of_pillow(image)
    elif not isinstance(image, np.ndarray):
        if not hasattr(image, "__dlpack_device__") or image.__dlpack_device__()[0] != _DLPACK_CPU:
            return image
        image = np.from_dlpack(image)
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3:
        return image
    if image.shape[2] in (1, 2):
        image = image[..., [0, 0, 0, 1][: image.shape[2] + 2]]
    if unchanged:
        return image
    if image.shape[2] == 4:
        image = image[..., :3]
    is_deep = image.dtype.type is np.uint16
    return ((image.astype(np.uint32) + 128) // 257).astype(np.uint8) if is_deep else image
