"""ONNX's own node tests, as the `onnx` package ships them."""

from pathlib import Path

import onnx

NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"


def test_core_cases_pass(keel, shared):
    names = (shared / "conformance/core.txt").read_text().split()
    results = keel.check(*(NODE_TESTS / name for name in names), "--atol", 1e-5, "--rtol", 1e-3)
    assert sorted(results) == sorted(names)
    assert not {
        name: case["detail"] for name, case in results.items() if case["status"] != "passed"
    }
