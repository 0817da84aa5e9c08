"""The flags with which the build in build/ compiles each source file, for the linters."""

import argparse
import json
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def parsing_flags(command: str) -> list[str]:
    """Those that decide how a file is parsed, each as one word. The others may be GCC's alone."""
    words = shlex.split(command.replace("-isystem ", "-isystem"))
    return [word for word in words if word.startswith(("-D", "-I", "-isystem", "-std"))]


def flags_of(files: Iterable[Path]) -> dict[Path, list[str]]:
    """By absolute path. A file that is not built is left out, or under CI is an error."""
    entries = json.loads((ROOT / "build/compile_commands.json").read_text(encoding="utf-8"))
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    flags = {}
    for file in map(Path.resolve, files):
        if file in commands:
            flags[file] = parsing_flags(commands[file])
        elif os.environ.get("CI") == "true":
            raise SystemExit(f"{file} is not part of the build")
        else:
            print(f"{file} is not part of this build, and is not checked")
    return flags


def run_linter(problems: Callable[[dict[Path, list[str]], int], str], about: str | None) -> None:
    """Calls `problems` with the files on the command line, and fails if it says anything."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    sys.exit(problems(flags_of(arguments.files), arguments.jobs) or 0)
