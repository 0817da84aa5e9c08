"""ONNX Runtime's Python API for inference, over Keel: `import keel.onnxruntime as ort`."""

import sys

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
]


def install() -> None:
    """Makes each later `import onnxruntime` in this process, a library's too, give this module."""
    sys.modules["onnxruntime"] = sys.modules[__name__]
