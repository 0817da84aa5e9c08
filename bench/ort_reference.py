"""Saves ONNX Runtime's FP32 outputs from the CPU, unless those of the same files are there."""

import argparse
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import processes


def digest(paths: Sequence[Path]) -> str:
    hashed = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 24):
                hashed.update(block)
    return hashed.hexdigest()


def write(result: Path, model: Path, inputs: Sequence[Path]) -> None:
    source = digest([model, *inputs])
    if result.exists() and np.load(result).get("source") == source:
        return
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(8, len(processes.CORES))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Seeded networks can fade into denormals, which are a hundred times slower.
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    options.enable_cpu_mem_arena = False
    options.enable_mem_reuse = model.stem != "lightglue-end2end"  # It misnames a dimension.
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [declared.name for declared in session.get_inputs()]
    outputs = session.run(None, dict(zip(names, map(np.load, inputs), strict=True)))
    partial = result.with_suffix(".partial.npz")
    np.savez(partial, *outputs, source=source)
    partial.replace(result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path, help="an .npz file")
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, nargs="+", help=".npy, in the model's order")
    options = parser.parse_args()
    write(options.result, options.model, options.inputs)


if __name__ == "__main__":
    main()
