"""Keel runs vision models on NVIDIA GPUs and CPUs.

`keel.onnxruntime` serves a script that was written for ONNX Runtime. Its classes are here too.
"""

from keel import _native, vision
from keel._native import Cancellation, DeviceArray
from keel.errors import (
    CancelledError,
    DeviceLostError,
    DeviceUnavailableError,
    Error,
    FileError,
    InternalError,
    InvalidInputError,
    InvalidModelError,
    OutOfMemoryError,
    UnsupportedError,
)
from keel.onnxruntime import *  # noqa: F403
from keel.onnxruntime import __all__ as _onnxruntime_names
from keel.runtime import Budget, Engine, Model, Port, Session, inspect, inspect_system, load

__version__ = _native.version()
__all__ = [
    "Budget",
    "Cancellation",
    "CancelledError",
    "DeviceArray",
    "DeviceLostError",
    "DeviceUnavailableError",
    "Engine",
    "Error",
    "FileError",
    "InternalError",
    "InvalidInputError",
    "InvalidModelError",
    "Model",
    "OutOfMemoryError",
    "Port",
    "Session",
    "UnsupportedError",
    "inspect",
    "inspect_system",
    "load",
    "vision",
]
__all__ += _onnxruntime_names
