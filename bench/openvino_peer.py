"""Times OpenVINO on the CPU in FP32.

Install it with `pip install --no-deps openvino`, which leaves out its telemetry package.
"""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

if importlib.util.find_spec("openvino_telemetry"):
    sys.exit("uninstall openvino-telemetry first")

import openvino

import peer


def build(model: Path, inputs: list[Any], threads: int) -> Callable[[], object]:
    core = openvino.Core()
    graph = core.read_model(str(model))
    graph.reshape({index: list(x.shape) for index, x in enumerate(inputs)})
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    for index, x in enumerate(inputs):
        request.set_input_tensor(index, openvino.Tensor(x.copy()))
    return lambda: request.infer()


if __name__ == "__main__":
    peer.time_on_cpu(__doc__, build)
