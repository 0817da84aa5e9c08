"""Measures of how far two sets of outputs differ, and the limits within which they agree."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps

import numpy as np

from keel_cli import Array

Outputs = Sequence[Array]
Measure = Callable[[Outputs, Outputs], float]


def largest_error(actual: Outputs, expected: Outputs) -> float:
    pairs = same_shapes(actual, expected)
    return float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))


def relative_l2(actual: Outputs, expected: Outputs) -> float:
    pairs = same_shapes(actual, expected)
    squares = [[np.square(x).sum(dtype=np.float64) for x in (a - b, b)] for a, b in pairs]
    return float(np.sqrt(np.max([error / size for error, size in squares])))


def psnr(actual: Outputs, expected: Outputs) -> float:
    ((a, b),) = same_shapes(actual, expected)
    error = float(np.square(a - b).mean(dtype=np.float64))
    return -10 * math.log10(error) if error != 0 else math.inf


def same_shapes(actual: Outputs, expected: Outputs) -> list[tuple[Array, Array]]:
    if [x.shape for x in actual] != [x.shape for x in expected]:
        raise ValueError(f"shapes {[x.shape for x in actual]}, not {[x.shape for x in expected]}")
    return list(zip(actual, expected, strict=True))


def common_keypoints(actual: Outputs, expected: Outputs) -> float:
    """The least share among the images. Keypoints are the outputs of shape [images, count, 2]."""

    def points(outputs: Outputs) -> list[set[tuple[int, ...]]]:
        return [set(map(tuple, image.tolist())) for x in outputs if x.ndim == 3 for image in x]

    pairs = zip(points(actual), points(expected), strict=True)
    return min(len(a & b) / max(len(a), len(b)) if a or b else 1.0 for a, b in pairs)


def partnered_boxes(actual: Outputs, expected: Outputs) -> float:
    """The smaller of the two sides' shares. Outputs are boxes, labels and scores."""
    a, b = actual[0][:, None], expected[0][None]
    if not a.size or not b.size:
        return float(a.size == b.size)
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
    partners = (shared > 0.9 * union) & (actual[1][:, None] == expected[1])
    return float(min(partners.any(0).mean(), partners.any(1).mean()))


def nearest_partners(distances: Array) -> Array:
    """A different column for each row. The nearest pairs are made first."""
    partners = np.full(len(distances), -1)
    is_taken = np.zeros(len(distances), bool)
    for index in distances.argsort(axis=None):
        row, column = divmod(int(index), len(distances))
        if partners[row] < 0 and not is_taken[column]:
            partners[row], is_taken[column] = column, True
    return partners


def with_rows_paired(measure: Measure) -> Measure:
    """For outputs [images, rows, values] whose rows a TopK ordered, so that near ties may swap.

    Each row has one partner, so a row that only one side has still counts as an error.
    """

    @wraps(measure)
    def paired(actual: Outputs, expected: Outputs) -> float:
        a, b = (np.concatenate(x, -1) for x in zip(*same_shapes(actual, expected), strict=True))
        distances = np.square(b[:, :, None] - a[:, None]).sum(-1)
        order = np.stack([nearest_partners(image) for image in distances])
        return measure([np.take_along_axis(x, order[..., None], 1) for x in actual], expected)

    return paired


@dataclass(frozen=True)
class Limit:
    measure: Measure
    least: float = -np.inf
    most: float = np.inf


# The first limit is for FP32 against ONNX Runtime, and the others for FP16 against FP32.
DENSE = (Limit(largest_error, most=1e-3), Limit(relative_l2, most=1e-2))
QUERIES = tuple(replace(limit, measure=with_rows_paired(limit.measure)) for limit in DENSE)
VIDEO = (*DENSE, Limit(psnr, least=60))
KEYPOINTS = (Limit(common_keypoints, least=0.99), Limit(common_keypoints, least=0.97))
BOXES = (Limit(partnered_boxes, least=0.95), Limit(partnered_boxes, least=0.8))
