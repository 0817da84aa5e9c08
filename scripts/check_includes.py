"""Checks that each source file compiles alone, which a unity build does not show.

It only parses, and has the commonest standard headers precompiled. So it finds a missing include
of Keel's or of a library's, but not of one of those.
"""

import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compile_commands import run_linter

COMPILER = ["clang++-19", "-w"]
PRECOMPILED = """algorithm array atomic chrono cmath functional map memory mutex optional set span
    string vector"""


def problems(flags: dict[Path, list[str]], jobs: int = 1) -> str:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as pool:
        header, precompiled = Path(folder, "standard.hpp"), Path(folder, "standard.pch")
        header.write_text("".join(f"#include <{name}>\n" for name in PRECOMPILED.split()))
        standard = {flag for each in flags.values() for flag in each if flag.startswith("-std")}
        subprocess.run(
            [*COMPILER, *standard, "-fpch-instantiate-templates", header, "-o", precompiled],
            check=True,
        )

        def check(file: Path) -> str:
            command = [*COMPILER, "-fsyntax-only", "-include-pch", str(precompiled), *flags[file]]
            done = subprocess.run([*command, file], capture_output=True, text=True)
            return done.stderr or f"{file}: the compiler failed\n" if done.returncode else ""

        return "".join(pool.map(check, flags))


if __name__ == "__main__":
    run_linter(problems, __doc__)
