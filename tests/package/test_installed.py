"""An installed Keel, as other projects build against it."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from conftest import ROOT

RELEASED = Path(__file__).with_name("released.txt")


def output_of(*words, **options):
    return subprocess.check_output(list(map(str, words)), text=True, **options)


@pytest.fixture(scope="module")
def prefix(module_keel):
    """Moved after it is installed, as a package would be."""
    output_of(
        "cmake",
        "--install",
        module_keel.binary.parents[1],
        "--prefix",
        module_keel.folder / "staged",
    )
    return (module_keel.folder / "staged").rename(module_keel.folder / "moved")


def test_a_cmake_project_builds_and_runs(prefix, tmp_path, conv, shared):
    output_of(
        "cmake", "-S", ROOT / "examples", "-B", tmp_path, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    output_of("cmake", "--build", tmp_path)
    output_of(tmp_path / "run_once", conv.model, conv.input, tmp_path / "result.npy")
    np.testing.assert_allclose(np.load(tmp_path / "result.npy"), conv.expected, atol=1e-4)

    words = tmp_path / "camera", shared / "zoo/yolo-fastest-1.1"
    assert output_of(*words, shared / "zoo/photos/coffee.png").startswith("cup 0.7")
    assert subprocess.run(
        [*words, "nonesuch.png"], capture_output=True, text=True
    ).stderr.startswith("io: ")


def test_pkg_config_is_enough_for_c(prefix, tmp_path, conv):
    environment = os.environ | {
        "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"),
        "LD_LIBRARY_PATH": str(prefix / "lib"),
    }
    flags = output_of("pkg-config", "--cflags", "--libs", "keel", env=environment).split()
    output_of(
        "cc", "-std=c99", "-pedantic-errors", ROOT / "examples/c/run_once.c", *flags, cwd=tmp_path
    )
    output_of(tmp_path / "a.out", conv.model, conv.input, tmp_path / "result.npy", env=environment)
    np.testing.assert_allclose(np.load(tmp_path / "result.npy"), conv.expected, atol=1e-4)


def test_the_command_needs_only_the_c_and_cpp_runtimes(prefix, conv):
    needed = re.findall(r"NEEDED +(\w[\w+]*)", output_of("objdump", "-p", prefix / "bin/keel"))
    assert set(needed) <= {"libc", "libm", "libstdc++", "libgcc_s", "ld"}
    output_of(prefix / "bin/keel", "plan", conv.model, "-i", conv.input, "--isolate")


def exported(library):
    lines = output_of(
        "nm", "--dynamic", "--defined-only", "--extern-only", "--demangle", library
    ).splitlines()
    return {line.split(" ", 2)[2].partition("@")[0] for line in lines if " A " not in line}


def test_the_drop_in_exports_only_what_onnx_runtime_does(prefix):
    providers = [
        f"OrtSessionOptionsAppendExecutionProvider_{name}" for name in ("CPU", "CUDA", "Tensorrt")
    ]
    assert exported(prefix / "lib/onnxruntime/libonnxruntime.so.1.6.0") == {
        "OrtGetApiBase",
        *providers,
    }


def interface(prefix, folder):
    """Each C function with its types, each constant, and each C++ function."""
    header = prefix / "include/keel/keel.h"
    output_of("gcc", "-fsyntax-only", "-aux-info", folder / "prototypes", "-x", "c", header)
    functions = re.findall(r"extern (.*\bkeel_\w+ \(.*\));", (folder / "prototypes").read_text())
    assert {re.search(r"(\w+) \(", line)[1] for line in functions} == exported(
        prefix / "lib/libkeel.so"
    )
    constants = re.findall(r"KEEL_\w+ = \d+", header.read_text())
    text = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >"
    methods = [
        name.replace(text, "std::string") for name in exported(prefix / "lib/libkeel_vision.so")
    ]
    assert all(name.startswith("keel::vision::") for name in methods)
    return {*functions, *constants, *methods}


def test_what_was_released_has_not_changed(prefix, tmp_path):
    """Lines may be added to released.txt. None may be changed or removed."""
    released, current = set(RELEASED.read_text().splitlines()), interface(prefix, tmp_path)
    assert released - current == set(), "programs that use these would break"
    assert current - released == set(), "add these to released.txt"
