"""Options. Those that steer ONNX Runtime's own optimiser and memory are taken and do nothing."""

import warnings
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from keel import _native
from keel._arrays import Array
from keel._options import path_text
from keel.onnxruntime.binding import OrtValue

# The release whose API this follows, for scripts that check it.
RELEASE = "1.32.0"
CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"

_process_config: dict[str, str] = {}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class SessionOptions:
    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.enable_mem_reuse = True
        self.enable_profiling = False
        self.use_deterministic_compute = False
        self.use_per_session_threads = True
        self.profile_file_prefix = "onnxruntime_profile_"
        self.optimized_model_filepath = ""
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self._config: dict[str, str] = {}
        self._sizes_by_name: dict[str, int] = {}
        self._sizes_by_denotation: dict[str, int] = {}
        self._data_files: dict[str, Array] = {}
        self._initializers: dict[str, Any] = {}

    @property
    def _entries(self) -> dict[str, str]:
        return _process_config | self._config

    @property
    def _optimised_path(self) -> str:
        return path_text(self.optimized_model_filepath)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """An entry named keel.OPTION sets that option of the engine."""
        self._config[key] = str(value)

    def get_session_config_entry(self, key: str) -> str:
        return self._config[key]

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self._sizes_by_name[name] = int(value)

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        self._sizes_by_denotation[denotation] = int(value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self._initializers[name] = value._array

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._data_files[name] = np.frombuffer(buffer, np.uint8, length)


class RunOptions:
    def __init__(self) -> None:
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self._terminate = False
        self._waits = True
        self._cancellation = _native.Cancellation()

    @property
    def terminate(self) -> bool:
        """Setting it stops the runs that have these options."""
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        if value:
            self._cancellation.request()
        elif self._terminate:
            self._cancellation = _native.Cancellation()
        self._terminate = value

    def add_run_config_entry(self, key: str, value: str) -> None:
        if key == "disable_synchronize_execution_providers":
            self._waits = value != "1"


def get_available_providers() -> list[str]:
    """Those for the GPU are listed only if one seems usable. CUDA is not started."""
    names, warning = _native.available_providers()
    if warning:
        warnings.warn(warning, RuntimeWarning, stacklevel=2)
    return names


def get_all_providers() -> list[str]:
    return [TENSORRT, CUDA, CPU]


def get_device() -> str:
    return "CPU" if get_available_providers() == [CPU] else "GPU"


def get_version_string() -> str:
    return RELEASE


def get_build_info() -> str:
    return f"Keel {_native.version()}, with the API of ONNX Runtime {RELEASE}"


def set_default_logger_severity(severity: int) -> None:
    """Keel's few warnings go through Python's `warnings`."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Keel keeps no log."""


def set_seed(seed: int) -> None:
    """Of the random operators of each session that is made from now on."""
    _process_config["keel.seed"] = str(seed % 2**64)


def disable_telemetry_events() -> None:
    """Keel has none."""


def enable_telemetry_events() -> None:
    """Keel has none."""


def preload_dlls(*args: Any, **kwargs: Any) -> None:
    """Keel finds NVIDIA's libraries itself."""
