"""Quantises a model of one input with ONNX Runtime's tool: QDQ, with a scale for each channel."""

import argparse
import os
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quant_pre_process, quantize_static


class OneSample:
    """The reader of calibration data that the tool asks for."""

    def __init__(self, feed: dict[str, Any]) -> None:
        self._feeds = iter([feed])

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("sample", type=Path, help="an .npy file to calibrate on")
    parser.add_argument("result", type=Path)
    options = parser.parse_args()
    (declared,) = onnx.load(options.model).graph.input
    reader = OneSample({declared.name: np.load(options.sample)})
    quant_pre_process(options.model, options.result, skip_symbolic_shape=True)
    quantize_static(
        options.result, options.result, reader, per_channel=True, activation_type=QuantType.QUInt8
    )


if __name__ == "__main__":
    main()
