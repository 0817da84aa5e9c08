"""Runs a program that imports `onnxruntime` on Keel, unchanged.

usage: python -m keel.onnxruntime SCRIPT.py [ARGUMENT ...]
       python -m keel.onnxruntime -m MODULE [ARGUMENT ...]
"""

import runpy
import sys
from pathlib import Path

from keel.onnxruntime import install


def main() -> None:
    is_module = sys.argv[1:2] == ["-m"]
    sys.argv = sys.argv[1 + is_module :]
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit(__doc__)
    sys.path[0] = str(Path.cwd() if is_module else Path(sys.argv[0]).resolve().parent)
    install()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
