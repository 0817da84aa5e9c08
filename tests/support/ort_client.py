"""Drives tests/drop_in/client.cpp, a program that is written for ONNX Runtime."""

import subprocess

import numpy as np
from onnx import helper

from zoo import in_order


def run_client(command, inputs, folder, environment=None):
    """Its library's version, what else it prints, and its outputs. It raises if the client fails.

    `command` ends in the model and the provider.
    """
    words = []
    for index, (name, array) in enumerate(inputs.items()):
        array.tofile(folder / f"input_{index}.bin")
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        words += [name, str(kind), "x".join(map(str, array.shape)), f"input_{index}.bin"]
    done = subprocess.run(
        [*command, "0", *words], cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{done.returncode}: {done.stderr}")
    version, *lines = done.stdout.splitlines()
    outputs = []
    for line in lines:
        if line.startswith("output "):
            kind, *shape = map(int, line.split()[2:])
            path = folder / f"output_{len(outputs)}.bin"
            outputs.append(np.fromfile(path, helper.tensor_dtype_to_np_dtype(kind)).reshape(shape))
    return version.removeprefix("version "), lines, outputs


def assert_agree(name, outputs, expected):
    share = 1e-2 if name == "squeezenet-fp16" else 1e-3
    for got, wanted in zip(in_order(name, outputs), in_order(name, expected), strict=True):
        np.testing.assert_allclose(
            got, wanted, rtol=0, atol=share * float(np.abs(wanted).max()), strict=True
        )
