"""The linters find planted faults, though one joins files and the other precompiles headers."""

import re
import shutil

import pytest

import check_includes
import tidy
from conftest import missing


@pytest.fixture
def sources(tmp_path):
    """Writes files, and gives the flags of the sources among them."""
    if not (shutil.which(tidy.CLANG_TIDY) and shutil.which("clang++-19")):
        missing("needs the linters, which `make setup` installs")
    folder = tmp_path / "src"
    folder.mkdir()

    def write(texts):
        for name, text in texts.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        return {path: ["-std=c++20", f"-I{folder}"] for path in sorted(folder.rglob("*.cpp"))}

    return write


def in_namespace(*lines):
    return "\n".join(['#include "shared.h"', "namespace keel {", *lines, "}\n"])


def test_clang_tidy_names_each_fault_in_its_own_file(sources):
    private = "namespace { struct Clashing {}; }"
    flags = sources(
        {
            "shared.h": "#pragma once\nnamespace other { void f(); }\ninline int* p = 0;\n",
            "a.cpp": in_namespace(private),
            "b.cpp": in_namespace("int* q = 0;"),
            "other/c.cpp": in_namespace(private, "int* r = 0;"),
            "d.cpp": in_namespace("using other::f;", "namespace unused = other;"),
            "e.cpp": '#include "shared.h"\n' + in_namespace(),
        }
    )
    assert len(tidy.batches_of([tidy.Source(*item) for item in flags.items()])) == 1
    found = re.findall(r"(\w+\.\w+:\d+):\d+: error: .*\[([\w-]+)", tidy.problems(flags))
    assert set(found) == {
        ("shared.h:3", "modernize-use-nullptr"),
        ("b.cpp:3", "modernize-use-nullptr"),
        ("c.cpp:4", "modernize-use-nullptr"),
        ("d.cpp:3", "misc-unused-using-decls"),
        ("d.cpp:4", "misc-unused-alias-decls"),
        ("e.cpp:2", "readability-duplicate-include"),
    }


def test_a_file_may_not_rely_on_the_includes_of_another(sources):
    flags = sources(
        {
            "shared.h": "struct Shared {};\n",
            "a.cpp": '#include "shared.h"\nShared a;\n',
            "b.cpp": "Shared b;\n",
        }
    )
    assert re.findall(r"(\w+\.cpp):\d+:\d+: error", check_includes.problems(flags)) == ["b.cpp"]
