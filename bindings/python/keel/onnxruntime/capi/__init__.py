"""The modules within ONNX Runtime's package that scripts import its classes from."""

from keel.onnxruntime.capi import _pybind_state as _pybind_state
from keel.onnxruntime.capi import (
    onnxruntime_inference_collection as onnxruntime_inference_collection,
)
from keel.onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_pybind11_state
