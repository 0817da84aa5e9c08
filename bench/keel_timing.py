"""Times the `keel` command for gpu_peer.py."""

import argparse
import queue
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keel_cli
import workloads
from gpu_tables import FEW_CORES
from processes import CORES, ProcessError
from results import Entry, Results
from work import Variant, Work


def figures(report: Any) -> Entry:
    entry = {"ms": report["median_ms"], "ready_s": report["build_s"]}
    entry |= {key: report[key] for key in ("context_s", "peak_bytes", "min_ms", "warnings")}
    if found := report.get("calibration"):
        layers = len(found["quantised"])
        entry["quantised"] = f"{layers} of {layers + len(found['kept'])}"
        entry["calibration_error"] = found["error"]
    return entry


@dataclass
class KeelTimer:
    work: Work
    results: Results
    options: argparse.Namespace

    def time(self, name: str, owner: str, variant: Variant, cores: Sequence[int] = ()) -> None:
        """`owner` is `keel`, `baseline`, `saved` for later starts, or `few-cores`."""
        try:
            if owner == "saved":
                entry = self._later_starts(name, variant)
            else:
                entry = self._from_cold(name, owner, variant, cores)
        except ProcessError as error:
            entry = {"error": str(error)}
        self.results.put(name, f"{owner}/{variant}", entry)

    def time_on_few_cores(self, wanted: Sequence[tuple[str, Variant]]) -> None:
        """Several start at once, on cores of their own. Sharing the GPU can only slow them."""
        free: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
        for index in range(max(len(CORES) // FEW_CORES, 1)):
            free.put(CORES[index * FEW_CORES :][:FEW_CORES])

        def start(job: tuple[str, Variant]) -> None:
            cores = free.get()
            try:
                self.time(job[0], "few-cores", job[1], cores)
            finally:
                free.put(cores)

        with ThreadPoolExecutor(free.qsize()) as threads:
            list(threads.map(start, wanted))

    def _report(
        self, keel: Path, command: str, model: Path, name: str, *flags: str, **how: Any
    ) -> Any:
        inputs, device = self.work.inputs(name).result(), f"--device={self.options.device}"
        timeout = self.options.timeout + 2 * self.options.seconds
        return keel_cli.report(keel, command, model, inputs, device, *flags, timeout=timeout, **how)

    def _from_cold(self, name: str, owner: str, variant: Variant, cores: Sequence[int]) -> Entry:
        options, model = self.options, self.work.model(name).result()
        keel = options.baseline if owner == "baseline" else options.keel
        flags = [f"--precision={variant.precision}", f"--seconds={0 if cores else options.seconds}"]
        flags += ["--profile"] if options.profile and not cores else []
        settings = self.work.keel_settings(name, variant, owner, empty=True)
        report = self._report(keel, "bench", model, name, *flags, settings=settings, cores=cores)
        if "--profile" in flags:
            lines = [
                f"{kernel['ms']:9.4f} ms  {kernel.get('of_peak') or 0:4.0%}  {kernel['kernel']}  "
                f"{', '.join(kernel['nodes'])}\n"
                for kernel in report["kernels"]
            ]
            path = self.work.folder / f"{workloads.stem(name)}.{variant}.{owner}.profile.txt"
            path.write_text("".join(lines))
        return figures(report)

    def _later_starts(self, name: str, variant: Variant) -> Entry:
        keel, model = self.options.keel, self.work.model(name).result()
        settings = self.work.keel_settings(name, variant)
        with tempfile.TemporaryDirectory(dir=self.work.folder) as folder:
            engine = Path(folder, "engine.keel")
            flags = [f"--precision={variant.precision}", f"--output={engine}"]
            cached = self._report(keel, "build", model, name, *flags, settings=settings)
            settings["KEEL_CACHE_DIR"] = "off"
            saved = self._report(keel, "bench", engine, name, "--seconds=0", settings=settings)
        return figures(saved) | {"cached_s": cached["build_s"] - cached["context_s"]}
