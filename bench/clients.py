"""Checks that libraries which use ONNX Runtime run unchanged on Keel, and give the same results.

Numbers must be within 1e-3 of an array's largest, and all else equal. A library that can do without
ONNX Runtime's package runs on Keel with that hidden. Nothing is downloaded. Needs Keel's Python
package, and what requirements/clients.txt lists.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import arguments
import processes
from client_programs import CLIENTS
from measures import largest_error

OFFLINE = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}
PROGRAMS = Path(__file__).with_name("client_programs.py")


def path_without_onnxruntime(work: Path) -> str:
    """Python's own, with links to all else in place of each folder that has that package."""
    folders = [Path(folder).resolve() for folder in sys.path]
    for index, folder in enumerate(folders):
        if (folder / "onnxruntime").is_dir():
            folders[index] = Path(tempfile.mkdtemp(dir=work))
            for entry in folder.iterdir():
                if not entry.name.startswith("onnxruntime"):
                    (folders[index] / entry.name).symlink_to(entry)
    return os.pathsep.join(map(str, folders))


def difference(actual: Path, expected: Path) -> float:
    """The largest among their arrays of numbers. Raises ValueError if any other differs."""
    ours, theirs = np.load(actual), np.load(expected)
    errors = []
    for key in theirs:
        if theirs[key].dtype.kind == "f":
            errors.append(largest_error([ours[key]], [theirs[key]]))
        elif not np.array_equal(ours[key], theirs[key]):
            raise ValueError(f"{key} is {ours[key]}, not {theirs[key]}")
    return float(np.max(errors))


def check(name: str, zoo: Path, work: Path) -> tuple[bool, str]:
    def python(*words: object, **settings: str) -> str:
        settings |= OFFLINE | {"YOLO_CONFIG_DIR": str(work), "KEEL_VERBOSE": "1"}
        with processes.Process([sys.executable, *words], settings) as process:
            process.finish()
            printed = process.printed() + process.complaints()
        if "Ultralytics requirement" in printed:
            raise ValueError("Ultralytics would have installed a package")
        return printed

    (work / "models").mkdir()
    program = PROGRAMS, name, work / "models", zoo
    actual, expected = work / "keel.npz", work / "onnxruntime.npz"
    python(*program)
    python(*program, "--results", expected)
    on_keel = "-m", "keel.onnxruntime", *program, "--results", actual
    if CLIENTS[name].needs_package:
        printed = python(*on_keel)
    else:
        printed = python("-S", *on_keel, PYTHONPATH=path_without_onnxruntime(work))
    sessions = sum(line.startswith("keel ") for line in printed.splitlines())
    error = difference(actual, expected)
    return sessions > 0 and error <= 1e-3, f"{sessions} sessions on Keel, error {error:.2g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of {', '.join(CLIENTS)}")
    arguments.add_zoo(parser)
    options = parser.parse_args()
    if unknown := set(options.names) - set(CLIENTS):
        parser.error(f"no client is named {unknown.pop()}")
    failures = 0
    for name in options.names or CLIENTS:
        with tempfile.TemporaryDirectory() as work:
            try:
                passed, detail = check(name, options.zoo.resolve(), Path(work))
            except (processes.ProcessError, ValueError) as error:
                passed, detail = False, str(error)
        print(f"{'passed' if passed else 'FAILED'}  {name}: {detail}", flush=True)
        failures += not passed
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
