import functools
import os
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from keel import _native
from keel._options import PathLike, path_text
from keel.errors import DeviceUnavailableError, InvalidInputError
from keel.onnxruntime.binding import IOBinding, OrtValue, type_name
from keel.onnxruntime.options import CPU, CUDA, TENSORRT, RunOptions, SessionOptions

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

_DEFAULTS = {CPU: {}, CUDA: {"device_id": "0", "use_tf32": "1"}, TENSORRT: {"device_id": "0"}}


class NodeArg:
    def __init__(self, name: str, dtype: str, sizes: list[int], size_names: list[str]) -> None:
        self.name = name
        self.type = type_name(dtype)
        self._shape = [
            size if size >= 0 else text or None
            for size, text in zip(sizes, size_names, strict=True)
        ]

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, as scripts fill in its open sizes."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self._shape})"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _usable(
    providers: Providers | None, options: Sequence[Mapping[str, Any]] | None
) -> dict[str, dict[str, str]]:
    """As in ONNX Runtime, a provider that is not available is passed over with a warning."""
    if isinstance(options, Mapping):
        options = [options]
    if providers and options and len(providers) != len(options):
        raise InvalidInputError("`providers` and `provider_options` must be of one length")
    usable = {}
    for position, entry in enumerate(
        [providers] if isinstance(providers, str) else providers or []
    ):
        name, given = (
            (entry, options[position] if options else {}) if isinstance(entry, str) else entry
        )
        try:
            _native.require_provider(name)
            usable[name] = dict(_DEFAULTS[name])
            usable[name] |= {key: str(value) for key, value in (given or {}).items()}
        except DeviceUnavailableError as error:
            warnings.warn(f"passing over {name}: {error}", RuntimeWarning, stacklevel=4)
    return usable | {CPU: {}}


@functools.cache
def _async_runs(process: int) -> ThreadPoolExecutor:
    """For each process, as a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(4, "keel")


class InferenceSession:
    """Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: PathLike | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        # Libraries read these and the other private attributes that ONNX Runtime's class has.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else path_text(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()
        if self._sess_options.enable_profiling:
            warnings.warn("Keel ignores enable_profiling", RuntimeWarning, stacklevel=2)
        self.set_providers(providers, provider_options)

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        usable = _usable(providers, provider_options)
        try:
            self._inference = self._open(usable)
        except DeviceUnavailableError as error:
            # Only starting CUDA shows some faults. ONNX Runtime then goes on with the CPU too.
            if len(usable) == 1:
                raise
            warnings.warn(f"running on the CPU: {error}", RuntimeWarning, stacklevel=3)
            usable = {CPU: {}}
            self._inference = self._open(usable)
        self._providers = list(usable)
        self._provider_options = usable
        for warning in self._inference.warnings():
            warnings.warn(warning, RuntimeWarning, stacklevel=3)
        inputs, outputs, optional = self._inference.ports()
        self._inputs_meta = [NodeArg(*port) for port in inputs]
        self._outputs_meta = [NodeArg(*port) for port in outputs]
        self._overridable_initializers = [NodeArg(*port) for port in optional]
        self._dtypes = {name: dtype for name, dtype, _, _ in inputs + optional}
        self._output_names = [name for name, _, _, _ in outputs]

    def _open(self, providers: dict[str, dict[str, str]]) -> _native.Inference:
        return _native.Inference(
            self._model_path or "",
            self._model_bytes or b"",
            [*providers.items()],
            self._sess_options,
        )

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable_initializers)

    def get_modelmeta(self) -> ModelMetadata:
        about = self._inference.about()
        producer, name, domain, description, of_graph = (
            about.get(key, "")
            for key in ("producer", "graph_name", "domain", "description", "graph_description")
        )
        version = int(about.get("version", 2**63 - 1))
        return ModelMetadata(
            producer, name, domain, description, of_graph, version, self._inference.metadata()
        )

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return dict(self._provider_options)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def disable_fallback(self) -> None:
        """A failed run is never tried again on another device."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """No file is written; `keel bench --profile` times the kernels."""
        return ""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        return self._run(output_names or self._output_names, input_feed, [], [], run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls back with the outputs, `user_data` and a failure's message or ""."""
        names, feed = list(output_names or []), dict(input_feed)

        def run() -> None:
            try:
                outputs, failure = self.run(names, feed, run_options), ""
            except Exception as error:
                outputs, failure = [], str(error) or type(error).__name__  # Empty means success.
            try:
                callback(outputs, user_data, failure)
            except Exception:
                traceback.print_exc()  # Nobody is there to catch it.

        _async_runs(os.getpid()).submit(run)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        outputs = iobinding._outputs.values()
        results = self._run(
            [*iobinding._outputs],
            iobinding._inputs,
            [output.place for output in outputs],
            [output.is_made for output in outputs],
            run_options,
        )
        for output, result in zip(outputs, results, strict=True):
            output.place = result

    def _run(
        self,
        outputs: Sequence[str],
        feed: Mapping[str, Any],
        places: list[Any],
        replaceable: list[bool],
        options: RunOptions | None,
    ) -> list[Any]:
        arrays = [
            value if type(value) is np.ndarray else self._array_of(name, value)
            for name, value in feed.items()
        ]
        cancellation = options._cancellation if options else None
        waits = not options or options._waits
        return self._inference.run(
            arrays, list(feed), outputs, places, replaceable, cancellation, waits
        )

    def _array_of(self, name: str, value: Any) -> Any:
        if isinstance(value, OrtValue):
            return value._array
        is_plain = isinstance(value, list | tuple | int | float)
        return np.asarray(value, self._dtypes.get(name)) if is_plain else value
