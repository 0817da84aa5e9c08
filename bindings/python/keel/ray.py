"""Predictors for Ray Data's `map_batches`. Each actor makes its own engine, with its own budget.

Neither imports Ray: a batch is a dictionary of NumPy columns.
"""

from typing import Any, Literal

import numpy as np

from keel import vision
from keel._arrays import Array
from keel._options import PathLike
from keel.errors import FileError, InvalidInputError, OutOfMemoryError
from keel.runtime import load

__all__ = ["ImagePredictor", "Predictor"]

Batch = dict[str, Array]


def _objects(values: list[Any]) -> Array:
    column = np.empty(len(values), object)
    for row, value in enumerate(values):
        column[row] = value
    return column


class Predictor:
    """Feeds the columns that are named as the model's inputs, and adds one for each output.

    The first axis of every input and output is the batch. The options are an Engine's.
    """

    def __init__(
        self, model: PathLike | bytes, *, keep_inputs: bool = False, **options: Any
    ) -> None:
        self._session = load(model, **options)
        self._names = [port.name for port in self._session.engine.inputs]
        self._keeps_inputs = keep_inputs
        shape = self._session.engine.inputs[0].shape
        self._fixed_rows = shape[0] if shape and isinstance(shape[0], int) else None

    def __call__(self, batch: Batch) -> Batch:
        if missing := [name for name in self._names if name not in batch]:
            raise InvalidInputError(f"the model takes {missing}, but the columns are {list(batch)}")
        columns = [batch[name] for name in self._names]
        rows = len(columns[0])
        # Rows of different shapes come as objects, and run one by one.
        is_ragged = any(column.dtype == object for column in columns)
        step = 1 if is_ragged else self._fixed_rows or max(rows, 1)
        parts = [
            self._run([column[start : start + step] for column in columns])
            for start in range(0, rows, step)
        ]
        result = {
            name: column
            for name, column in batch.items()
            if self._keeps_inputs or name not in self._names
        }
        for index, port in enumerate(self._session.engine.outputs):
            pieces = [part[index] for part in parts]
            is_even = len({piece.shape[1:] for piece in pieces}) == 1
            result[port.name] = (
                np.concatenate(pieces)
                if is_even
                else _objects([row for piece in pieces for row in piece])
            )
        return result

    def _run(self, columns: list[Array]) -> list[Array]:
        rows = len(columns[0])
        # A fixed batch is filled up with copies of the last row.
        picks = np.minimum(np.arange(self._fixed_rows or rows), rows - 1)
        dense = [np.stack(list(column)) if column.dtype == object else column for column in columns]
        outputs = self._session.run(
            [column if len(picks) == rows else column[picks] for column in dense]
        )
        for port, output in zip(self._session.engine.outputs, outputs, strict=True):
            if output.shape[:1] != picks.shape:
                raise InvalidInputError(
                    f'output "{port.name}" has shape {output.shape}, '
                    f"and not one entry for each of {len(picks)} rows"
                )
        return [output[:rows] for output in outputs]


class ImagePredictor:
    """Classifies, or detects in, a column of images or of their paths.

    It adds `labels`, `numbers`, `scores`, for a detector `boxes`, and `error`, which is empty
    unless that image failed. A column of pixels is dropped. The settings are the pipeline's.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        task: Literal["classify", "detect"] = "detect",
        column: str = "image",
        **settings: Any,
    ) -> None:
        if task not in ("classify", "detect"):
            raise InvalidInputError(f'the task must be "classify" or "detect", not {task!r}')
        self._pipeline = (vision.Detector if task == "detect" else vision.Classifier)(
            model, **settings
        )
        self._has_boxes = task == "detect"
        self._column = column

    def __call__(self, batch: Batch) -> Batch:
        if self._column not in batch:
            raise InvalidInputError(f"`column` is {self._column!r}, but there are {list(batch)}")
        images = batch[self._column]
        answers: list[Any] = []
        errors = []
        for image in images:
            try:
                answers.append(self._pipeline(image))
                errors.append("")
            except (FileError, InvalidInputError, OutOfMemoryError) as error:
                answers.append([])
                errors.append(f"{error.code}: {error}")
        fields = {"labels": "label", "numbers": "number", "scores": "score"}
        if self._has_boxes:
            fields["boxes"] = "box"
        if taken := batch.keys() & {*fields, "error"}:
            raise InvalidInputError(
                f"the batch has the columns {sorted(taken)} already; rename them"
            )
        result = dict(batch)
        if any(isinstance(image, np.ndarray) for image in images):
            del result[self._column]
        for name, field in fields.items():
            result[name] = _objects(
                [[getattr(each, field) for each in answer] for answer in answers]
            )
        return result | {"error": np.array(errors, str)}
