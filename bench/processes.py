"""Child processes that have a time limit, and that leave nothing running behind them."""

import atexit
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

TIMEOUT = 1800.0
CORES = (
    sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else [*range(os.cpu_count() or 1)]
)
# A session would be scheduled as a whole, whatever its niceness.
OWN_GROUP: dict[str, Any] = (
    {"process_group": 0} if sys.version_info >= (3, 11) else {"start_new_session": True}
)

_deadline = math.inf
_running: set["Process"] = set()


class ProcessError(Exception):
    pass


class OutOfTimeError(Exception):
    """The whole run's time is up, which says nothing about the process that it stopped."""


def end_all_after(seconds: float) -> None:
    """From then on no process starts, and waiting for one raises OutOfTimeError."""
    global _deadline
    _deadline = time.monotonic() + seconds


def end_all_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: end_all_after(0))


def check_time() -> None:
    if time.monotonic() >= _deadline:
        raise OutOfTimeError


class Process:
    """Its output goes to files, so that it never blocks while another is being waited for."""

    def __init__(
        self,
        words: Sequence[object],
        settings: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> None:
        check_time()
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._folder.name, name) for name in ("out", "err"))
        with self._out.open("w") as out, self._err.open("w") as err:
            self._child = subprocess.Popen(
                list(map(str, words)),
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                bufsize=0,
                env={**os.environ, **(settings or {})},
                **OWN_GROUP,
            )
        _running.add(self)
        self.allow(timeout)

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._folder.cleanup()

    def allow(self, seconds: float) -> None:
        self._allowed, self._until = seconds, time.monotonic() + seconds

    def printed(self) -> str:
        return self._out.read_text(errors="replace")

    def complaints(self) -> str:
        return self._err.read_text(errors="replace").strip()

    def messages(self) -> list[Any]:
        """The whole lines of JSON so far. Libraries print other things between them."""
        lines = self.printed().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith('{"')]

    def send_line(self) -> None:
        assert self._child.stdin
        with suppress(BrokenPipeError):  # The next wait says how it ended.
            self._child.stdin.write(b"\n")

    def wait_until(self, reached: Callable[[], bool]) -> None:
        while True:
            status = self._child.poll()
            if reached():
                return
            if status is not None:
                raise ProcessError(f"exited with {status}: {self.complaints()[-2000:]}")
            check_time()
            if time.monotonic() > self._until:
                raise ProcessError(f"timed out after {self._allowed:.0f} s")
            time.sleep(0.02)

    def finish(self) -> None:
        self.wait_until(lambda: self._child.returncode == 0)

    def kill(self) -> None:
        if self in _running:
            _running.discard(self)
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(10)


@atexit.register
def _kill_all() -> None:
    for process in list(_running):
        process.kill()


def script(name: str, *words: object, niceness: int = 0) -> list[object]:
    """The command that runs one of this folder's scripts."""
    return ["nice", f"-n{niceness}", sys.executable, Path(__file__).with_name(f"{name}.py"), *words]


def run_script(name: str, *words: object, niceness: int = 0, timeout: float = TIMEOUT) -> Any:
    """The last line of JSON that it prints, if any."""
    with Process(script(name, *words, niceness=niceness), timeout=timeout) as process:
        try:
            process.finish()
        except ProcessError as error:
            raise ProcessError(f"{name}.py {error}") from None
        return next(reversed(process.messages()), None)
