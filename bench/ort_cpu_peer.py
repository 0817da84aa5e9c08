"""Times ONNX Runtime on the CPU."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

import peer


def build(model: Path, inputs: list[Any], threads: int) -> Callable[[], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feed = {declared.name: x for declared, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)


if __name__ == "__main__":
    peer.time_on_cpu(__doc__, build)
