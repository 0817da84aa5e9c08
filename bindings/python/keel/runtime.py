"""Models, engines and sessions."""

import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from keel import _native
from keel._options import PathLike, as_flags, path_text
from keel.errors import InvalidInputError

# By name, in the model's order, or the only one. Each is a NumPy array or anything with DLPack.
Inputs = Mapping[str, Any] | Sequence[Any] | Any
Report = dict[str, Any]


def _report(text: str) -> Report:
    report: Report = json.loads(text)
    return report


def _arrays_and_names(inputs: Inputs) -> tuple[list[Any], list[str]]:
    if isinstance(inputs, list | tuple):
        return list(inputs), []
    if hasattr(inputs, "keys"):
        return list(inputs.values()), list(inputs)  # type: ignore[union-attr]
    return [inputs], []


def inspect(path: PathLike) -> Report:
    """Reports on a model's file, also on one that Keel cannot run."""
    return _report(_native.inspect(path_text(path)))


def inspect_system() -> Report:
    """Reports on the processor, and on the GPUs, driver and libraries that are found."""
    return _report(_native.inspect_system())


class Port(NamedTuple):
    name: str
    dtype: str | None
    shape: tuple[int | str, ...] | None  # A string stands for an open size.


class Model:
    """A checked ONNX or Darknet model, or a saved engine. Threads may share it."""

    def __init__(self, source: PathLike | bytes, *, weights: PathLike | None = None) -> None:
        """`source` is a file, its folder, or an ONNX model's bytes. `weights` are Darknet's."""
        if isinstance(source, bytes):
            if weights is not None:
                raise InvalidInputError("`weights` go with the path of a Darknet model")
            self._model = _native.Model.parse(source)
        elif weights is None:
            self._model = _native.Model(path_text(source))
        else:
            self._model = _native.Model(path_text(source), path_text(weights))
        report = self.inspect()
        self.inputs, self.outputs = (
            [
                Port(
                    port["name"],
                    port["dtype"],
                    None if port["shape"] is None else (*port["shape"],),
                )
                for port in report[key]
            ]
            for key in ("inputs", "inferred_outputs")
        )

    def inspect(self) -> Report:
        return _report(self._model.inspect())


class Budget:
    """Memory that several engines on one device share: give it to each as `memory`."""

    def __init__(self, size: str | int) -> None:
        self._budget = _native.Budget(str(size))

    @property
    def held_bytes(self) -> int:
        return self._budget.held_bytes()


class Engine:
    """A model optimised for one device and precision. Threads may share it.

    The options are the command's: device, precision, memory, threads, calibration, max_error and
    isolate. `samples` are inputs to calibrate int8 or fp8 on.
    """

    def __init__(self, model: Model, *, samples: Iterable[Inputs] = (), **options: Any) -> None:
        feeds = [_arrays_and_names(sample) for sample in samples]
        is_shared = isinstance(options.get("memory"), Budget)
        budget = options.pop("memory")._budget if is_shared else None
        self._engine = _native.Engine(model._model, as_flags(options), feeds, budget)
        self.inputs = model.inputs
        self.outputs = model.outputs
        self.device = self._engine.device()

    def plan(self, shapes: Sequence[Sequence[int]]) -> Report:
        """What a run would need, for a shape of each input."""
        return _report(self._engine.plan([list(shape) for shape in shapes]))

    def prepare(self, shapes: Sequence[Sequence[int]]) -> None:
        """Does ahead of time what a first run would, for a shape of each input."""
        self._engine.prepare([list(shape) for shape in shapes])

    def save(self, model: Model, path: PathLike) -> None:
        """Writes a .keel file. `model` is the one that the engine was made from."""
        self._engine.save(model._model, path_text(path))


class Session:
    """Runs an engine. Threads that share one take turns, so give each its own."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._session = _native.Session(engine._engine)
        self._gpu = int(engine.device.partition(":")[2] or -1)
        self._no_outputs: list[Any] = [None] * len(engine.outputs)
        for warning in self.statistics()["warnings"]:
            warnings.warn(warning, RuntimeWarning, stacklevel=2)

    def run(
        self,
        inputs: Inputs,
        *,
        out: Sequence[Any] | None = None,
        stream: Any = None,
        cancellation: _native.Cancellation | None = None,
    ) -> list[Any]:
        """Gives every output in the model's order, without holding the GIL.

        They are NumPy arrays, or DeviceArrays if an input is on the GPU. `out` has an array to
        fill, or None, for each. The run follows the work that is queued for the arrays and on
        `stream`, which is PyTorch's, CuPy's or an address, and has ended when this returns.
        """
        return self._start(*_arrays_and_names(inputs), out, stream, cancellation, False)

    def enqueue(
        self, inputs: Inputs, *, out: Sequence[Any] | None = None, stream: Any = None
    ) -> list[Any]:
        """As `run`, but it only queues the run on `stream`, which may be being captured.

        With no `stream`, it takes the current one of the first input's library, as PyTorch has one.
        The outputs are ready for later work on that stream, and for any other after `wait`.
        """
        arrays, names = _arrays_and_names(inputs)
        if stream is None and self._gpu >= 0 and arrays:
            stream = _native.current_stream(arrays[0], self._gpu)
        return self._start(arrays, names, out, stream, None, True)

    def wait(self) -> None:
        """Waits for the enqueued runs, and raises the first fault among them."""
        self._session.wait()

    def _start(
        self,
        arrays: list[Any],
        names: list[str],
        out: Sequence[Any] | None,
        stream: Any,
        cancellation: _native.Cancellation | None,
        is_enqueued: bool,
    ) -> list[Any]:
        if stream is not None and not isinstance(stream, int):
            stream = stream.cuda_stream if hasattr(stream, "cuda_stream") else stream.ptr
        if out is not None and not isinstance(out, list | tuple):
            raise InvalidInputError("`out` must be a list, with an entry for each output")
        given = self._no_outputs if out is None else list(out)
        return self._session.run(
            arrays, names, given, self._gpu, stream or 0, cancellation, is_enqueued
        )

    def time_ms(self) -> float:
        """Repeats the last run, timed by the device's clock."""
        return self._session.time_ms()

    def profile(self) -> Report:
        """Repeats the last run kernel by kernel."""
        return _report(self._session.profile())

    def statistics(self) -> Report:
        return _report(self._session.statistics())


def load(source: PathLike | bytes, *, weights: PathLike | None = None, **options: Any) -> Session:
    """A session of a new engine, which takes the options, for a model."""
    return Session(Engine(Model(source, weights=weights), **options))
