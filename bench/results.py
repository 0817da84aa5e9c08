"""The measurements of gpu_peer.py, in a JSON file that is rewritten as each one arrives."""

import json
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Figures by name, or an "error".
Entry = dict[str, Any]


def progress(message: str) -> None:
    print(f"{time.strftime('[%X]')} {message}\n", end="", file=sys.stderr, flush=True)


def brief(error: str) -> str:
    """The last line of an error, which in a traceback is the reason."""
    return (error.strip().splitlines() or ["no reason given"])[-1][:240]


class Results:
    """Entries by workload and by what was measured, such as `keel/fp16` or `torch/compile`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        saved = json.loads(path.read_text()) if path.exists() else {}
        self.card: str = saved.get("card", "")
        self.entries: dict[str, dict[str, Entry]] = saved.get("workloads", {})
        self._lock = threading.Lock()

    def get(self, name: str, what: str) -> Entry:
        return self.entries.get(name, {}).get(what, {})

    def put(self, name: str, what: str, entry: Entry, quiet: bool = False) -> None:
        with self._lock:
            self.entries.setdefault(name, {})[what] = entry
            partial = self.path.with_suffix(".partial")
            partial.write_text(json.dumps({"card": self.card, "workloads": self.entries}, indent=1))
            partial.replace(self.path)
        if quiet:
            return
        if "error" in entry:
            progress(f"{name} {what}: FAILED: {brief(entry['error'])}")
        elif "ms" in entry:
            progress(f"{name} {what}: {entry['ms']:.4g} ms, ready in {entry['ready_s']:.1f} s")
        else:
            progress(f"{name} {what}: {'passed' if entry['passed'] else 'FAILED'}")

    def forget(self, stale: Callable[[str, str, Entry], bool]) -> None:
        for name, own in self.entries.items():
            self.entries[name] = {
                what: entry for what, entry in own.items() if not stale(name, what, entry)
            }
