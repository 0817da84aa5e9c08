"""One exception for each of Keel's error codes."""


class Error(Exception):
    code: str


class InvalidModelError(Error, ValueError):
    """The model is damaged, incomplete or contradicts itself."""

    code = "invalid_model"


class UnsupportedError(Error, NotImplementedError):
    """The model is valid, but Keel cannot run it."""

    code = "unsupported"


class InvalidInputError(Error, ValueError):
    """What was fed does not fit the model, or an option is wrong."""

    code = "invalid_input"


class OutOfMemoryError(Error, MemoryError):
    """It does not fit. The message gives the least budget that would."""

    code = "out_of_memory"


class DeviceUnavailableError(Error, RuntimeError):
    """There is no usable GPU, driver or library."""

    code = "device_unavailable"


class DeviceLostError(Error, RuntimeError):
    """The GPU context is broken, or an isolated engine's worker has died."""

    code = "device_lost"


class CancelledError(Error):
    """A Cancellation stopped it."""

    code = "cancelled"


class FileError(Error, OSError):
    """A named file cannot be read or written."""

    code = "io"


class InternalError(Error, RuntimeError):
    """A bug in Keel."""

    code = "internal"


BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}
