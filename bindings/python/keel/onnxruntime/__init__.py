"""ONNX Runtime's Python API for inference, over Keel: `import keel.onnxruntime as ort`."""

import os
import sys
from pathlib import Path

from keel.onnxruntime.binding import IOBinding, OrtValue
from keel.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from keel.onnxruntime.session import InferenceSession, ModelMetadata, NodeArg

# The release whose API this follows, for scripts that check it.
__version__ = "1.32.0"
__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def install() -> None:
    """Makes each later `import onnxruntime` give this module, in this process and its children."""
    sys.modules["onnxruntime"] = sys.modules[__name__]
    shim = str(Path(__file__).with_name("shim"))
    sys.path.insert(0, shim)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [shim, os.getenv("PYTHONPATH")]))
