"""ONNX Runtime's names for its exceptions, and the classes that its own extension defines."""

from keel import errors
from keel.onnxruntime.options import *  # noqa: F403
from keel.onnxruntime.session import ModelMetadata as ModelMetadata
from keel.onnxruntime.session import NodeArg as NodeArg

Fail = RuntimeException = errors.Error
InvalidArgument = errors.InvalidInputError
InvalidGraph = InvalidProtobuf = errors.InvalidModelError
NoSuchFile = errors.FileError
NotImplemented = errors.UnsupportedError
EPFail = errors.DeviceUnavailableError
