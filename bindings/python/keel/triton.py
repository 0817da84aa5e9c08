"""A model for Triton's Python backend. A model.py has only to import it."""

import json
from collections import defaultdict
from typing import Any

import numpy as np
import triton_python_backend_utils as backend

from keel._arrays import Array
from keel.errors import Error, InvalidInputError, InvalidModelError, UnsupportedError
from keel.onnxruntime import InferenceSession, SessionOptions
from keel.runtime import Model, Port

__all__ = ["TritonPythonModel"]

Arrays = dict[str, Array]

# By name, as the backend's module has no classes yet when a config is completed.
_CODES = {
    "invalid_input": "INVALID_ARG",
    "unsupported": "UNSUPPORTED",
    "out_of_memory": "UNAVAILABLE",
}


def _declaration(port: Port, is_batched: bool) -> dict[str, Any]:
    if port.dtype is None or port.shape is None or port.dtype == "bfloat16":
        raise UnsupportedError(f'"{port.name}" has no type and rank that Triton can be told of')
    sizes = [size if isinstance(size, int) else -1 for size in port.shape]
    if is_batched and sizes[:1] != [-1]:
        raise InvalidModelError(
            f'max_batch_size must be 0, as the first axis of "{port.name}" is not open'
        )
    return {
        "name": port.name,
        "data_type": "TYPE_" + port.dtype.upper().replace("FLOAT", "FP"),
        "dims": sizes[is_batched:] or [1],  # Triton has no scalars.
    }


class TritonPythonModel:
    """Serves the model in its version's folder. The config's parameters are an Engine's options."""

    @staticmethod
    def auto_complete_config(config: Any) -> Any:
        given = config.as_dict()
        is_batched = given.get("max_batch_size", 0) > 0
        model = Model(backend.get_model_dir())
        for kind, ports, add in [
            ("input", model.inputs, config.add_input),
            ("output", model.outputs, config.add_output),
        ]:
            if not given.get(kind):
                for port in ports:
                    add(_declaration(port, is_batched))
        if is_batched and not given.keys() & {"dynamic_batching", "sequence_batching"}:
            config.set_dynamic_batching()
        return config

    def initialize(self, arguments: dict[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        self._is_batched = config["max_batch_size"] > 0
        options = SessionOptions()
        if arguments["model_instance_kind"] == "GPU":
            device = f"cuda:{arguments['model_instance_device_id']}"
            options.add_session_config_entry("keel.device", device)
        for key, value in config.get("parameters", {}).items():
            if not key.isupper():  # Those are the backend's own.
                options.add_session_config_entry(f"keel.{key}", value["string_value"])
        self._session = InferenceSession(backend.get_model_dir(), options)
        self._ranks = {port.name: len(port.shape) for port in self._session.get_inputs()}
        self._outputs = [port["name"] for port in config["output"]]

    def execute(self, requests: list[Any]) -> list[Any]:
        feeds = [self._feed(request) for request in requests]
        # Only requests whose rows have the same shapes can be one run.
        groups = defaultdict(list)
        for index, feed in enumerate(feeds):
            shapes = frozenset((name, array.shape[1:]) for name, array in feed.items())
            groups[shapes if self._is_batched else index].append(index)
        responses: dict[int, Any] = {}
        for group in groups.values():
            answers = self._answer([requests[i] for i in group], [feeds[i] for i in group])
            responses |= dict(zip(group, answers, strict=True))
        return [responses[index] for index in range(len(requests))]

    def _feed(self, request: Any) -> Arrays:
        feed = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        # One number for each row comes as [rows, 1].
        return {
            name: array[:, 0] if self._ranks.get(name) == 1 and array.shape[1:] == (1,) else array
            for name, array in feed.items()
        }

    def _answer(self, requests: list[Any], feeds: list[Arrays]) -> list[Any]:
        """If a run fails, each half of it is tried alone, so that only the bad requests fail."""
        asked = [request.requested_output_names() or self._outputs for request in requests]
        try:
            results = self._run(sorted(set().union(*asked)), feeds)
        except Error as error:
            if half := len(requests) // 2:
                return [
                    *self._answer(requests[:half], feeds[:half]),
                    *self._answer(requests[half:], feeds[half:]),
                ]
            code = getattr(backend.TritonError, _CODES.get(error.code, "INTERNAL"))
            failure = backend.TritonError(f"{error.code}: {error}", code)
            return [backend.InferenceResponse(error=failure)]
        return [
            backend.InferenceResponse([self._tensor(name, result[name]) for name in names])
            for names, result in zip(asked, results, strict=True)
        ]

    def _run(self, outputs: list[str], feeds: list[Arrays]) -> list[Arrays]:
        if not self._is_batched:
            return [dict(zip(outputs, self._session.run(outputs, feeds[0]), strict=True))]
        batch = feeds[0]
        if len(feeds) > 1:
            batch = {name: np.concatenate([feed[name] for feed in feeds]) for name in batch}
        *starts, rows = np.cumsum([len(next(iter(feed.values()))) for feed in feeds])
        results: list[Arrays] = [{} for _ in feeds]
        for name, array in zip(outputs, self._session.run(outputs, batch), strict=True):
            if array.shape[:1] != (rows,):
                raise InvalidInputError(
                    f'output "{name}" has shape {array.shape}, which is no batch of {rows}'
                )
            for result, part in zip(results, np.split(array, starts), strict=True):
                result[name] = part
        return results

    def _tensor(self, name: str, array: Array) -> Any:
        return backend.Tensor(name, array[..., None] if array.ndim == self._is_batched else array)
