"""Builds an archive and wheels for each platform. `make dist` installs what this needs."""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from scikit_build_core.build import build_wheel

from notices import write_notices

ROOT = Path(__file__).resolve().parents[1]
# By CMake's preset: the archive's name and format, and the wheel's tag.
PLATFORMS = {
    "manylinux-x86_64": ("linux-x86_64", "gztar", "manylinux_2_28_x86_64"),
    "manylinux-aarch64": ("linux-aarch64", "gztar", "manylinux_2_28_aarch64"),
    "windows": ("windows-x64", "zip", "win_amd64"),
}
# From 3.12 on, nanobind can keep to the stable ABI, so that wheel serves every later Python.
PYTHONS = {"3.10": "cp310-cp310", "3.11": "cp311-cp311", "3.12": "cp312-abi3"}
# What every system of manylinux_2_28 has. libstdc++ is not among them, as Keel holds its own.
SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s)\.so\.\d|ld-linux-.+")
NEWEST_VERSIONS = {"GLIBC": (2, 28), "GCC": (7, 0, 0)}


def run(*words: str | Path) -> None:
    subprocess.run(words, check=True)


def unmet_needs(binary: Path) -> list[str]:
    """The libraries and symbol versions that it needs, and that an old system would not have."""
    command = ["readelf", "--wide", "--dynamic", "--version-info", str(binary)]
    text = subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"})
    libraries = re.findall(r"\(NEEDED\).*\[(?!libkeel)(.+)\]", text)
    unmet = [name for name in libraries if not SYSTEM_LIBRARY.fullmatch(name)]
    for name in re.findall(r"Name: (?!KEEL_)(\S+) +Flags", text):
        family, _, version = name.partition("_")
        numbers = tuple(map(int, re.findall(r"\d+", version)))
        if not numbers or numbers > NEWEST_VERSIONS.get(family, ()):
            unmet.append(name)
    return unmet


def check_needs(folder: Path) -> None:
    for file in folder.rglob("*"):
        is_elf = file.is_file() and not file.is_symlink() and file.read_bytes()[:4] == b"\x7fELF"
        if is_elf and (unmet := unmet_needs(file)):
            raise SystemExit(f"dist: {file.name} needs {', '.join(unmet)}")


def stage(preset: str, python: str | None, folder: Path) -> None:
    """Builds and installs the package for that Python, or with none the rest of Keel."""
    build = ROOT / f"build-{preset}"
    options = f"-DKEEL_PYTHON_PACKAGE={bool(python)}", f"-DKEEL_TARGET_PYTHON={python or ''}"
    run("cmake", "--preset", preset, "--log-level=WARNING", *options)
    run("cmake", "--build", build, "--target", "keel_python" if python else "keel_product")
    component = ["--component", "python"] if python else []
    run("cmake", "--install", build, "--strip", "--prefix", folder, *component)
    check_needs(folder)


def make_archive(preset: str, scratch: Path, output: Path) -> None:
    platform, form, _ = PLATFORMS[preset]
    version = re.findall(r'^version = "(.+)"', Path("pyproject.toml").read_text(), re.MULTILINE)[0]
    name = f"keel-{version}-{platform}"
    stage(preset, None, scratch / name)
    write_notices(scratch / name / "notices", preset, has_python=False)
    for file in ("LICENSE", "README.md", "CHANGELOG.md"):
        shutil.copy(file, scratch / name)
    shutil.copytree("docs", scratch / name / "docs")
    shutil.make_archive(str(output / name), form, scratch, name, owner="root", group="root")


def make_wheel(preset: str, python: str, scratch: Path, output: Path) -> None:
    package = scratch / python / "keel"
    stage(preset, python, package.parent)
    write_notices(package / "notices", preset, has_python=True)
    settings: dict[str, str | list[str]] = {
        "wheel.cmake": "false",
        "wheel.platlib": "true",
        "wheel.packages": str(package),
        "wheel.tags": f"{PYTHONS[python]}-{PLATFORMS[preset][2]}",
    }
    build_wheel(str(output), settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platforms", nargs="+", choices=PLATFORMS, default=list(PLATFORMS))
    parser.add_argument("--pythons", nargs="+", choices=PYTHONS, default=list(PYTHONS))
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()
    output = arguments.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    os.chdir(ROOT)
    for preset in arguments.platforms:
        run("scripts/setup.sh", preset, *(f"python-{preset}-{each}" for each in arguments.pythons))
        with tempfile.TemporaryDirectory() as scratch:
            make_archive(preset, Path(scratch), output)
            for python in arguments.pythons:
                make_wheel(preset, python, Path(scratch), output)
    print(*sorted(output.glob("keel-*")), sep="\n")


if __name__ == "__main__":
    main()
