"""Checks that each folder of C++ includes only from itself and the folders above it, and that
only src/platform includes the operating system's headers."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PUBLIC = "include/keel"
PLATFORM = "src/platform"
COMMON = ["src/base", PLATFORM]
CORE = [*COMMON, "src/graph", "src/import", "src/passes", "src/plan"]
BACKENDS = ["src/backend/reference", "src/backend/cpu", "src/backend/cuda"]

# What each folder may include besides itself.
ALLOWED = {
    **{folder: CORE[:index] for index, folder in enumerate(CORE)},
    **dict.fromkeys(BACKENDS, CORE),
    "src/runtime": [*CORE, *BACKENDS, PUBLIC],
    "src/worker": ["src/runtime"],
    PUBLIC: [],
    "src/vision": [*COMMON, PUBLIC],
    "src/cli": [*COMMON, PUBLIC, "src/vision"],
    "bindings/onnxruntime": [*COMMON, PUBLIC],
    "bindings/python": [*COMMON, PUBLIC, "src/vision", "bindings/onnxruntime"],
}
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
# Those of POSIX, Linux and Windows, and those that src/platform keeps to itself.
SYSTEM_HEADER = re.compile(
    r"""
    (sys|linux|asm|arpa|net|netinet|mach)/.* | csignal | platform/(native\.h|posix/.*|windows/.*)
    | ( aio | dirent | dlfcn | elf | execinfo | fcntl | fnmatch | ftw | glob | grp | libgen | link
      | malloc | mqueue | netdb | poll | pthread | pty | pwd | sched | semaphore | signal | spawn
      | strings | syscall | syslog | termios | ucontext | unistd | utime
      | conio | direct | io | process | psapi | shlobj | win\w+ | ws2\w+
      )\.h
    """,
    re.VERBOSE | re.IGNORECASE,
)
SUFFIXES = {".h", ".hpp", ".c", ".cpp", ".cu", ".cuh", ".inc"}


def layer_of(path: PurePosixPath) -> str | None:
    return next((folder for folder in ALLOWED if path.is_relative_to(folder)), None)


def violations(root: Path) -> Iterator[str]:
    for file in sorted(
        [*root.glob("src/**/*"), *root.glob("include/**/*"), *root.glob("bindings/**/*")]
    ):
        if file.suffix not in SUFFIXES:
            continue
        path = PurePosixPath(file.relative_to(root))
        layer = layer_of(path)
        if layer is None:
            yield f"{path}: its folder has no place in scripts/check_layers.py"
            continue
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
            if not (match := INCLUDE.match(line)):
                continue
            bracket, header = match[1], PurePosixPath(match[2])
            used = (
                layer_of("src" / header)
                or layer_of("include" / header)
                or layer_of("bindings" / header)
            )
            if ".." in header.parts or (bracket == '"' and (file.parent / header).exists()):
                yield f"{path}:{number}: write {header} relative to src/ or include/"
            elif layer != PLATFORM and SYSTEM_HEADER.fullmatch(match[2]):
                yield f"{path}:{number}: only {PLATFORM} may include {header}; put the call there"
            elif used is not None and used not in (layer, *ALLOWED[layer]):
                yield f"{path}:{number}: {layer} may not include {header}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parents[1])) or 0)
