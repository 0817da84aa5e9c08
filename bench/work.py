"""The work folder's files. Each is made in the background, once, when it is first asked for."""

import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import cases
import export
import processes
import workloads

T = TypeVar("T")


@dataclass(frozen=True)
class Variant:
    """One way to run Keel."""

    precision: str
    card: str = ""  # For KEEL_CUDA_CARD.

    def __str__(self) -> str:
        return f"{self.precision}-{self.card}" if self.card else self.precision


class Work:
    def __init__(self, folder: Path, timeout: float = processes.TIMEOUT) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._timeout = folder, timeout
        self._jobs: dict[tuple[str, str], Future[Any]] = {}
        self._lock = threading.Lock()
        # These bound the host's memory: a reference for 8K frames takes over 10 GiB.
        self._exporters = threading.Semaphore(max(len(processes.CORES) * 3 // 4, 1))
        self._helpers = threading.Semaphore(max(len(processes.CORES) // 3, 1))

    def model(self, name: str) -> Future[Path]:
        model = cases.find(name).model

        def make() -> Path:
            with self._exporters:
                return export.ensure(model, self.folder, self._timeout)

        return self._once("model", model, make)

    def inputs(self, name: str) -> Future[list[Path]]:
        def make() -> list[Path]:
            folder = self.folder / "inputs" / workloads.stem(name)
            folder.mkdir(parents=True, exist_ok=True)
            return cases.find(name).write_inputs(folder)

        return self._once("inputs", name, make)

    def float16_model(self, name: str) -> Future[Path]:
        def make() -> Path:
            model = self.model(name).result()
            result = model.with_suffix(".fp16.onnx")
            if not result.exists() or result.stat().st_mtime < model.stat().st_mtime:
                self._run_helper("to_float16", model, result)
            return result

        return self._once("float16", cases.find(name).model, make)

    def reference(self, name: str) -> Future[Path]:
        def make() -> Path:
            result = self.folder / f"{workloads.stem(name)}.expected.npz"
            self._run_helper(
                "ort_reference", result, self.model(name).result(), *self.inputs(name).result()
            )
            return result

        return self._once("reference", name, make)

    def keel_settings(
        self, name: str, variant: Variant, owner: str = "keel", empty: bool = False
    ) -> dict[str, str]:
        """Each timing keeps its own cache, so that a later check runs the kernels that it chose."""
        cache = self.folder / "caches" / f"{workloads.stem(name)}.{variant}.{owner}"
        if empty:
            shutil.rmtree(cache, ignore_errors=True)
        return {
            "KEEL_CUDA_CARD": variant.card,
            "KEEL_CACHE_DIR": str(cache),
            "CUDA_CACHE_DISABLE": "1",  # NVRTC would otherwise remember earlier builds.
        }

    def wait(self) -> None:
        """Returns once nothing is being made. Failures show where each file is asked for."""
        while pending := [job for job in list(self._jobs.values()) if not job.done()]:
            wait(pending)

    def _run_helper(self, script: str, *words: object) -> None:
        with self._helpers:
            processes.run_script(script, *words, niceness=8, timeout=self._timeout)

    def _once(self, kind: str, name: str, make: Callable[[], T]) -> Future[T]:
        def fulfil(job: Future[T]) -> None:
            try:
                job.set_result(make())
            except Exception as error:
                job.set_exception(error)

        with self._lock:
            if (kind, name) not in self._jobs:
                job = self._jobs[kind, name] = Future()
                threading.Thread(target=fulfil, args=[job], daemon=True).start()
            return self._jobs[kind, name]
