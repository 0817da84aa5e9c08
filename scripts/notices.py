"""Gathers the notices of what Keel's binaries contain, from the installed packages."""

import shutil
from importlib.metadata import distribution
from pathlib import Path

DEPS = Path(__file__).resolve().parents[1] / ".deps"
# Debian's packages, by the name of what they hold.
COMPILED_IN = {
    "CLI11": "libcli11-dev",
    "DejaVu": "fonts-dejavu-core",
    "fmt": "libfmt-dev",
    "highway": "libhwy-dev",
    "nlohmann-json": "nlohmann-json3-dev",
    "protozero": "libprotozero-dev",
    "stb": "libstb-dev",
    "xxHash": "libxxhash-dev",
}
WINDOWS_RUNTIME = {"mingw-w64": "mingw-w64-common"}
SUMMARY = """\
Keel is under the Apache License 2.0, which is in Apache-2.0.txt. Its binaries contain the libraries
and the font whose notices are in this folder. A notice may also cover files that they do not
contain.

This software is based in part on the work of the Independent JPEG Group.

The binaries also contain parts of libstdc++ and libgcc, under the GCC Runtime Library Exception.
They contain none of FFmpeg, and none of NVIDIA's libraries.
"""


def write_notices(folder: Path, platform: str, has_python: bool) -> None:
    shutil.copytree(DEPS / platform / "notices", folder)  # Those of the image codecs.
    (folder / "README.txt").write_text(SUMMARY)
    packages = COMPILED_IN | (WINDOWS_RUNTIME if platform == "windows" else {})
    for name, package in packages.items():
        shutil.copy(f"/usr/share/doc/{package}/copyright", folder / f"{name}.txt")
    shutil.copy(DEPS.parent / "LICENSE", folder / "Apache-2.0.txt")
    if has_python:
        files = {file.name: file for file in distribution("nanobind").files or []}
        (folder / "nanobind.txt").write_text(files["LICENSE"].read_text())
        # nanobind's hash table has its notice in its first comment alone.
        (folder / "robin-map.txt").write_text(files["robin_map.h"].read_text().partition("#")[0])
