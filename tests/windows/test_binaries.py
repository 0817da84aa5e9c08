"""What the Windows programs and libraries import, export and contain."""

import re
import subprocess

import pytest

from conftest import ROOT

FILES = ["bin/keel.exe", "bin/keel-worker.exe", "bin/keel.dll", "lib/onnxruntime/onnxruntime.dll"]
SYSTEM_DLLS = {"advapi32.dll", "kernel32.dll", "msvcrt.dll", "shell32.dll"}
# Windows aligns the stack to 16 bytes only, and Wine may happen to align it further.
ALIGNED_WIDE_MOVE = re.compile(r"\bvmov(?:ap[sd]|dqa\d*|nt\w+)\s.*%[yz]mm")


@pytest.fixture
def objdump(keel):
    def run(option, name):
        command = ["x86_64-w64-mingw32-objdump", *option.split(), keel.binary.parents[1] / name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    return run


def exports_in(headers):
    """In the order of their ordinals."""
    table = headers.split("[Ordinal/Name Pointer] Table")[1].split("\n\n")[0]
    numbered = re.findall(r"^\s*\[\s*(\d+)\].* (\w+)$", table, re.MULTILINE)
    return [name for _, name in sorted(numbered, key=lambda entry: int(entry[0]))]


@pytest.mark.parametrize("name", FILES)
def test_needs_only_the_systems_libraries(objdump, name):
    imported = {dll.lower() for dll in re.findall(r"DLL Name: (\S+)", objdump("-p", name))}
    assert "kernel32.dll" in imported
    assert imported <= SYSTEM_DLLS


def test_the_drop_in_has_microsofts_ordinals(objdump):
    headers = objdump("-p", FILES[-1])
    assert re.search(r"Ordinal Base\s+1\n", headers)
    providers = [
        f"OrtSessionOptionsAppendExecutionProvider_{p}" for p in ("CPU", "CUDA", "Tensorrt")
    ]
    assert exports_in(headers) == ["OrtGetApiBase", *providers]


def test_the_library_exports_the_c_api_alone(objdump):
    header = (ROOT / "include/keel/keel.h").read_text(encoding="utf-8")
    declared = re.findall(r"^KEEL_API [^(]*?(\w+)\(", header, re.MULTILINE)
    assert len(declared) > 30
    assert exports_in(objdump("-p", "bin/keel.dll")) == declared


def test_no_wide_vector_is_moved_to_the_stack_as_if_that_were_aligned(objdump):
    functions = objdump("-d --no-show-raw-insn", FILES[0]).split("\n\n")
    # libjpeg's assembly language aligns its own frames.
    compiled = [text for text in functions if "mm" in text and not re.match(r"\w+ <jsimd_", text)]
    wide = [line for text in compiled for line in text.splitlines() if "mm" in line]
    assert any("%zmm" in line and "(%rsp)" in line for line in wide)
    assert not [
        line for line in wide if re.search(r"\(%r[sb]p", line) and ALIGNED_WIDE_MOVE.search(line)
    ]
