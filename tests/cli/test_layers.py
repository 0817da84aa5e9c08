"""The check that a folder uses only those above it."""

import pytest

from check_layers import violations


@pytest.mark.parametrize(
    ("file", "header", "allowed"),
    [
        ("src/plan/a.cpp", '"graph/dim.h"', True),
        ("src/runtime/a.cpp", '"keel/keel.h"', True),
        ("src/backend/cpu/a.cpp", '"hwy/highway.h"', True),
        ("src/graph/a.cpp", '"plan/plan.h"', False),
        ("src/graph/a.cpp", '"graph/../plan/plan.h"', False),
        ("src/backend/cpu/a.cpp", '"backend/cuda/driver.h"', False),
        ("src/cli/a.cpp", "<graph/dim.h>", False),
        ("src/platform/a.cpp", "<unistd.h>", True),
        ("src/vision/a.cpp", '"platform/stream.h"', True),
        ("src/vision/a.cpp", "<unistd.h>", False),
        ("src/vision/a.cpp", '"platform/posix/descriptor.h"', False),
        ("src/cli/a.cpp", "<csignal>", False),
        ("src/backend/cpu/a.cpp", "<sys/auxv.h>", False),
        ("bindings/python/a.cpp", "<Windows.h>", False),
        ("src/unlisted/a.cpp", "<vector>", False),
    ],
)
def test_include(tmp_path, file, header, allowed):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include {header}\n")
    assert len(list(violations(tmp_path))) == (0 if allowed else 1)
