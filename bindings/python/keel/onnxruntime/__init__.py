"""ONNX Runtime's Python API for inference, over Keel: `import keel.onnxruntime as ort`."""

import importlib
import os
import sys
from pathlib import Path

from keel.onnxruntime import capi as capi
from keel.onnxruntime.binding import IOBinding, OrtDevice, OrtValue
from keel.onnxruntime.options import (
    RELEASE,
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from keel.onnxruntime.session import InferenceSession, ModelMetadata, NodeArg

__version__ = RELEASE
__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtDevice",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def install() -> None:
    """Makes each later `import onnxruntime` give Keel's, in this process and its children."""
    shim = str(Path(__file__).with_name("shim"))
    sys.path.insert(0, shim)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [shim, os.getenv("PYTHONPATH")]))
    sys.modules.pop("onnxruntime", None)
    importlib.import_module("onnxruntime")
