"""ONNX Runtime's names for its exceptions, which scripts import from here."""

from keel import errors

Fail = RuntimeException = errors.Error
InvalidArgument = errors.InvalidInputError
InvalidGraph = InvalidProtobuf = errors.InvalidModelError
NoSuchFile = errors.FileError
NotImplemented = errors.UnsupportedError
EPFail = errors.DeviceUnavailableError
