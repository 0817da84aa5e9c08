"""Tensors that stay where they are from one run to the next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keel import _native
from keel._arrays import Array, plain
from keel.errors import InvalidInputError

# By the number of ONNX's TensorProto.DataType.
_DTYPES = dict(
    enumerate(
        [
            "float32",
            "uint8",
            "int8",
            "uint16",
            "int16",
            "int32",
            "int64",
            "-",
            "bool",
            "float16",
            "float64",
            "uint32",
            "uint64",
        ],
        1,
    )
) | {16: "bfloat16"}
_NVIDIA = 0x10DE  # Its number as a PCI vendor.


def type_name(dtype: str) -> str:
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(dtype, dtype) })"


def _gpu_of(device_type: str, device_id: int) -> int:
    """Negative for the host."""
    if device_type not in ("cpu", "cuda"):
        raise InvalidInputError(f"Keel has no device of type {device_type!r}")
    return device_id if device_type == "cuda" else -1


def _dtype_name(element_type: Any) -> str:
    return (
        _DTYPES.get(element_type, "-")
        if isinstance(element_type, int)
        else np.dtype(element_type).name
    )


@dataclass(frozen=True)
class OrtDevice:
    _is_gpu: bool
    _number: int

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        return OrtDevice(_gpu_of(ort_device_name, device_id) >= 0, device_id)

    def device_id(self) -> int:
        return self._number

    def device_type(self) -> int:
        return int(self._is_gpu)

    def device_vendor_id(self) -> int:
        return _NVIDIA if self._is_gpu else 0

    def device_mem_type(self) -> int:
        """The device's own memory, and not the host's that it can reach."""
        return 0


class OrtValue:
    def __init__(self, array: Any) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        gpu = _gpu_of(device_type, device_id)
        if gpu >= 0:
            return cls(_native.DeviceArray(numpy_obj, gpu))
        return cls(numpy_obj if numpy_obj.flags.c_contiguous else plain(numpy_obj))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(
            np.zeros(shape, _dtype_name(element_type)), device_type, device_id
        )

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """Shares the memory of an array, or of its capsule."""
        return cls(_native.view(data))

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        device: tuple[int, int] = self._array.__dlpack_device__()
        return device

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is None:  # NumPy 1 knows no such value.
            return np.asarray(self.numpy(), dtype)
        return np.array(self.numpy(), dtype, copy=copy)

    def numpy(self) -> Array:
        array: Array = self._array.numpy() if self.device_name() == "cuda" else self._array
        return array

    def update_inplace(self, np_arr: "Array | OrtValue") -> None:
        _native.copy(np_arr._array if isinstance(np_arr, OrtValue) else np_arr, self._array)

    def device_name(self) -> str:
        return "cuda" if isinstance(self._array, _native.DeviceArray) else "cpu"

    def data_ptr(self) -> int:
        return int(self._array.address if self.device_name() == "cuda" else self._array.ctypes.data)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(str(self._array.dtype))

    def element_type(self) -> int:
        return next(number for number, name in _DTYPES.items() if name == str(self._array.dtype))

    def tensor_size_in_bytes(self) -> int:
        dtype = str(self._array.dtype).replace("bfloat", "float")
        return math.prod(self.shape()) * np.dtype(dtype).itemsize

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    has_value = is_tensor
    is_tensor_sequence = is_sparse_tensor


@dataclass
class _Output:
    place: Any  # An array, or until a run has made one, True for the GPU and None for the host.
    is_made: bool = False  # By the first run, and by any that gives it another shape.


class IOBinding:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, _Output] = {}

    def _bind_input(self, name: str, array: Any) -> None:
        """ONNX Runtime moves an input to the session's GPU now, so its buffer may be refilled."""
        moves = self._session._inference.gpu() >= 0 and isinstance(array, np.ndarray)
        self._inputs[name] = array.copy() if moves else array

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._bind_input(name, arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        gpu = _gpu_of(device_type, device_id)
        self._bind_input(
            name, _native.at_address(buffer_ptr, _dtype_name(element_type), list(shape), gpu)
        )

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_input(name, ortvalue._array)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        gpu = _gpu_of(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = _Output(gpu >= 0 or None, is_made=True)
        elif element_type is None or shape is None:
            raise InvalidInputError("a buffer needs its `element_type` and `shape`")
        else:
            self._outputs[name] = _Output(
                _native.at_address(buffer_ptr, _dtype_name(element_type), list(shape), gpu)
            )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = _Output(ortvalue._array)

    def get_outputs(self) -> list[OrtValue]:
        arrays = [output.place for output in self._outputs.values()]
        if any(isinstance(array, bool | None) for array in arrays):
            raise InvalidInputError("no run has made the outputs yet")
        return list(map(OrtValue, arrays))

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [np.array(value.numpy()) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        self._session._inference.synchronize()

    def synchronize_outputs(self) -> None:
        self._session._inference.wait()
