"""The flags with which a build compiles each source file, for the linters."""

import argparse
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def parsing_flags(command: str) -> list[str]:
    """Those that decide how a file is parsed, each as one word. The others may be GCC's alone."""
    words = shlex.split(command.replace("-isystem ", "-isystem"))
    kept = [word for word in words if word.startswith(("-D", "-I", "-isystem", "-idir", "-std"))]
    cross = re.search(r"(\w+-w64-mingw32)-g\+\+", command)
    return [*kept, f"--target={cross[1]}"] if cross else kept


def sources_in(unit: Path) -> list[Path]:
    """The file itself, or those that CMake joined in it for a unity build."""
    if unit.parent.name != "Unity":
        return [unit]
    return list(map(Path, re.findall(r'#include "(.+)"', unit.read_text(encoding="utf-8"))))


def flags_of(files: Iterable[Path], build: Path) -> dict[Path, list[str]]:
    """By absolute path. A file that is not built is left out, or under CI is an error."""
    entries = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    commands = {
        source.resolve(): entry["command"]
        for entry in entries
        for source in sources_in(Path(entry["file"]))
    }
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
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    arguments = parser.parse_args()
    sys.exit(problems(flags_of(arguments.files, arguments.build), arguments.jobs) or 0)
