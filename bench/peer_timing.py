"""Runs the GPU's peers. Many get ready at once, and then each is timed on an idle machine."""

import argparse
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import cases
import processes
import workloads
from processes import CORES, Process, ProcessError
from results import Results, progress
from work import Work

OUT_OF_MEMORY = re.compile(r"out of memory|failed to allocate|ALLOC_FAILED", re.IGNORECASE)


@dataclass(frozen=True)
class Job:
    name: str
    program: str
    modes: Sequence[str]
    words: Sequence[object]
    settings: Mapping[str, str] = field(default_factory=dict)


@dataclass
class PeerTimer:
    work: Work
    results: Results
    options: argparse.Namespace

    def time_torch(self, wanted: Iterable[tuple[str, str]]) -> None:
        """`wanted` has workloads and modes. The work folder's files are made at the same time."""
        grouped: dict[tuple[str, str], list[str]] = {}
        for name, mode in wanted:
            grouped.setdefault((name, mode if mode.endswith("32") else "fp16"), []).append(mode)
        threads = min(max(len(CORES) // max(len(grouped), 1), 2), 8)
        settings = {"TORCHINDUCTOR_COMPILE_THREADS": str(threads)}
        lock = f"--lock={self.work.folder / 'cudnn.lock'}"
        jobs = [
            Job(name, "torch", modes, processes.script("torch_peer", name, *modes, lock), settings)
            for (name, _), modes in grouped.items()
        ]
        self._time_in_waves(jobs, 2 * len(CORES))

    def time_onnxruntime(self, wanted: Iterable[tuple[str, str]]) -> None:
        jobs = []
        for name, mode in wanted:
            try:
                model = (self.work.model if mode == "default" else self.work.float16_model)(name)
                words = [model.result(), *self.work.inputs(name).result(), f"--mode={mode}"]
                jobs.append(
                    Job(name, "onnxruntime", [mode], processes.script("ort_cuda_peer", *words))
                )
            except ProcessError as error:
                self.results.put(name, f"onnxruntime/{mode}", {"error": str(error)})
        self._time_in_waves(jobs, len(CORES))

    def _time_in_waves(self, jobs: Sequence[Job], most: int) -> None:
        """The largest inputs are dealt to different waves, to share out the GPU's memory."""
        jobs = sorted(jobs, key=lambda job: -sum(map(math.prod, cases.find(job.name).shapes)))
        count = math.ceil(len(jobs) / most)
        for index in range(count):
            self._time_together(jobs[index::count])
        for job in jobs if len(jobs) > count else []:
            entries = [self.results.get(job.name, f"{job.program}/{mode}") for mode in job.modes]
            if any(OUT_OF_MEMORY.search(entry.get("error", "")) for entry in entries):
                self._time_together([job])

    def _time_together(self, jobs: Sequence[Job]) -> None:
        options = self.options
        flags = ["--wait", f"--seconds={options.seconds}", f"--device={options.device}"]
        patience = options.patience if jobs[0].program == "torch" else options.timeout
        progress(f"{len(jobs)} processes of {jobs[0].program} are getting ready")
        with ExitStack() as stack:
            started = [
                stack.enter_context(Process([*job.words, *flags], job.settings, patience))
                for job in jobs
            ]
            ready = [
                (job, process)
                for job, process in zip(jobs, started, strict=True)
                if self._reaches(job, process, lambda said: "ready" in said)
            ]
            self.work.wait()
            for job, process in ready:
                process.allow(options.timeout + len(job.modes) * options.seconds)
                process.send_line()
                if self._reaches(job, process, set(job.modes).issubset):
                    self._end(job, process, "")

    def _reaches(self, job: Job, process: Process, goal: Callable[[set[str]], bool]) -> bool:
        """Waits until the modes that it has answered for, and "ready", meet the goal."""
        try:
            process.wait_until(
                lambda: goal({said.get("mode", "ready") for said in process.messages()})
            )
        except ProcessError as error:
            self._end(job, process, str(error))
            return False
        return True

    def _end(self, job: Job, process: Process, error: str) -> None:
        process.kill()
        answers = {said["mode"]: said for said in process.messages() if "mode" in said}
        for mode in job.modes:
            entry = answers.get(mode, {"error": error})
            self.results.put(job.name, f"{job.program}/{mode}", entry)
            if "error" in entry:
                log = self.work.folder / f"{workloads.stem(job.name)}.{job.program}-{mode}.log"
                log.write_text(process.complaints())
