"""Converts a model to float16 with ONNX Runtime's tool. Its inputs and outputs keep their types."""

import argparse
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("result", type=Path)
    options = parser.parse_args()
    converted = OnnxModel(convert_float_to_float16(onnx.load(options.model), keep_io_types=True))
    converted.topological_sort()
    partial = options.result.with_suffix(".partial")
    partial.write_bytes(converted.model.SerializeToString())
    partial.replace(options.result)


if __name__ == "__main__":
    main()
