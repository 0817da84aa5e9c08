"""Turns a photo into a classifier's input."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps


def load_rgb(path: Path) -> Image.Image:
    """The photo as a viewer shows it: upright, in 8-bit colour, on white if it is transparent."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips these.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def preprocess(image: Image.Image, config: Mapping[str, Any]) -> NDArray[np.float32]:
    """Resizes, crops and normalises to [1, 3, size, size], as `preprocessor_config.json` says."""
    size = config["size"]
    short_side = int(size / config["crop_pct"])

    def centre(extent: int) -> tuple[float, float]:
        resized = short_side * extent // min(image.size)
        start = (resized - size) // 2
        return start * extent / resized, (start + size) * extent / resized

    (left, right), (top, bottom) = centre(image.width), centre(image.height)
    crop = image.resize((size, size), config["resample"], box=(left, top, right, bottom))
    pixels = (np.asarray(crop) / 255 - config["image_mean"]) / config["image_std"]
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[np.newaxis], dtype=np.float32)
