"""Runs clang-tidy on source files, several to a translation unit.

Nearly all of its time goes to the standard headers, which a batch reads only once.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LARGEST_BATCH = 12
PRIVATE_BLOCK = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
DECLARED_NAME = re.compile(r"^\w[^\n(={]*?\b(\w+)(?: final)?(?: : |\[\]| ?[({]| =)", re.MULTILINE)


@dataclass
class Batch:
    flags: list[str]
    files: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def flags_of(command: str) -> list[str]:
    """Those that decide how a file is parsed. The others may be GCC's alone."""
    words = shlex.split(command)
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if word.startswith(("-D", "-I", "-isystem", "-std")) or before == "-isystem"
    ]


def batches_of(files: list[Path]) -> list[Batch]:
    entries = json.loads((ROOT / "build/compile_commands.json").read_text(encoding="utf-8"))
    flags = {Path(entry["file"]).resolve(): flags_of(entry["command"]) for entry in entries}
    batches: list[Batch] = []
    for file in files:
        if file not in flags and os.environ.get("CI") != "true":
            print(f"{file} is not part of this build, and is not checked")
            continue
        text = file.read_text(encoding="utf-8")
        names = set(DECLARED_NAME.findall("".join(PRIVATE_BLOCK.findall(text))))
        # A macro ahead of an include changes what that header means.
        is_alone = re.search(r"^#define.*^#include", text, re.MULTILINE | re.DOTALL)
        fitting = (
            batch
            for batch in batches
            if batch.flags == flags[file]
            and batch.files[0].parent == file.parent
            and len(batch.files) < LARGEST_BATCH
            and not (is_alone or "" in batch.names or names & batch.names)
        )
        if (batch := next(fitting, None)) is None:
            batches.append(batch := Batch(flags[file]))
        batch.files.append(file)
        batch.names |= {""} if is_alone else names
    return batches


def complaints(files: list[Path], flags: list[str]) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=ROOT / "build") as unit:
        unit.writelines(
            f'#include "{file}"  // NOLINT(bugprone-suspicious-include)\n' for file in files
        )
        unit.flush()
        source = str(files[0]) if len(files) == 1 else unit.name
        command = ["clang-tidy-19", "--quiet", source, "--", "-w", *flags]
        done = subprocess.run(command, capture_output=True, text=True)
    if len(files) > 1 and "[clang-diagnostic-error]" in done.stdout:  # Their names clash after all.
        return complaints(files[::2], flags) + complaints(files[1::2], flags)
    return done.stdout + done.stderr if done.returncode else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    batches = batches_of([file.resolve() for file in arguments.files])
    with ThreadPoolExecutor(arguments.jobs) as pool:
        said = "".join(pool.map(lambda batch: complaints(batch.files, batch.flags), batches))
    sys.exit(said or 0)


if __name__ == "__main__":
    main()
