import warnings
from collections.abc import Mapping, Sequence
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


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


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
        self._source = path_or_bytes
        self._options = sess_options or SessionOptions()
        for lacking in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self._options, lacking):
                warnings.warn(f"Keel ignores {lacking}", RuntimeWarning, stacklevel=2)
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
        self._providers = usable
        for warning in self._inference.warnings():
            warnings.warn(warning, RuntimeWarning, stacklevel=3)
        inputs, outputs, optional = self._inference.ports()
        self._ports = inputs, outputs, optional
        self._dtypes = {name: dtype for name, dtype, _, _ in inputs + optional}
        self._output_names = [name for name, _, _, _ in outputs]

    def _open(self, providers: dict[str, dict[str, str]]) -> _native.Inference:
        source, options = self._source, self._options
        path, onnx = ("", source) if isinstance(source, bytes) else (path_text(source), b"")
        threads = options.intra_op_num_threads
        return _native.Inference(
            path, onnx, [*providers.items()], threads, options._config, options._sizes
        )

    def _describe(self, which: int) -> list[NodeArg]:
        return [
            NodeArg(
                name,
                type_name(dtype),
                [
                    size if size >= 0 else text or None
                    for size, text in zip(sizes, names, strict=True)
                ],
            )
            for name, dtype, sizes, names in self._ports[which]
        ]

    def get_inputs(self) -> list[NodeArg]:
        return self._describe(0)

    def get_outputs(self) -> list[NodeArg]:
        return self._describe(1)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._describe(2)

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
        return dict(self._providers)

    def get_session_options(self) -> SessionOptions:
        return self._options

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
