"""Writes what `keel check` expects of a model, as ONNX Runtime computes it."""

import os
from collections.abc import Sequence
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime

from keel_cli import Array


def write_data_sets(folder: Path, images: Sequence[Array]) -> None:
    """One data set for each image, the only input of `folder`/model.onnx."""
    session = onnxruntime.InferenceSession(
        folder / "model.onnx", providers=["CPUExecutionProvider"]
    )
    name = session.get_inputs()[0].name
    for number, image in enumerate(images):
        data = folder / f"test_data_set_{number}"
        data.mkdir(exist_ok=True)
        onnx.save_tensor(onnx.numpy_helper.from_array(image, name), data / "input_0.pb")
        for index, output in enumerate(session.run(None, {name: image})):
            onnx.save_tensor(onnx.numpy_helper.from_array(output), data / f"output_{index}.pb")
