"""Runs the fuzzers that `make fuzz` builds, one after another, and stops at a finding.

The first seeds are the small files that the command's tests write.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build-fuzz"
SUFFIXES = {
    "onnx": [".onnx"],
    "darknet": [".cfg"],
    "npy": [".npy", ".pb"],
    "engine": [".keel"],
    "jpeg": [".jpg"],
}
SEEDING_TESTS = [
    "darknet",
    "data_dependence",
    "engines",
    "images",
    "import",
    "operators",
    "run",
    "single_nodes",
]
LONGEST_INPUT = 8192


def written_by_tests() -> Iterator[tuple[str, bytes]]:
    with tempfile.TemporaryDirectory() as folder:
        tests = [f"tests/cli/test_{name}.py" for name in SEEDING_TESTS]
        pytest = [sys.executable, "-m", "pytest", "-q", "--basetemp", folder]
        subprocess.run([*pytest, "-k", "not trained", *tests], cwd=ROOT, check=True)
        for file in Path(folder).rglob("*.*"):
            if file.is_file() and not file.is_symlink() and file.stat().st_size <= LONGEST_INPUT:
                yield file.suffix, file.read_bytes()


def write_seeds(folder: Path) -> None:
    seeds = list(written_by_tests())
    for reader, suffixes in SUFFIXES.items():
        (folder / reader).mkdir(parents=True)
        for suffix, content in seeds:
            if suffix in suffixes:
                (folder / reader / hashlib.sha256(content).hexdigest()).write_bytes(content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", default=list(SUFFIXES), help=", ".join(SUFFIXES))
    parser.add_argument("--seconds", type=int, default=60, help="for each")
    arguments = parser.parse_args()
    if not (corpus := BUILD / "corpus").exists():
        write_seeds(corpus)
    for reader in arguments.readers:
        done = subprocess.run(
            [
                BUILD / f"bin/fuzz_{reader}",
                corpus / reader,
                f"-max_total_time={arguments.seconds}",
                f"-max_len={LONGEST_INPUT}",
                f"-artifact_prefix={BUILD}/{reader}-",
                "-timeout=120",
                "-rss_limit_mb=4096",
                "-print_final_stats=1",
            ],
            env=os.environ | {"UBSAN_OPTIONS": "print_stacktrace=1"},
        )
        if done.returncode:
            sys.exit(f"fuzz_{reader} has a finding, whose input is in {BUILD}")


if __name__ == "__main__":
    main()
