"""ONNX's own node tests, as the `onnx` package ships them."""

from pathlib import Path

import onnx

NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"


def test_core_cases_pass(keel, shared):
    names = (shared / "conformance/core.txt").read_text().split()
    results = {}
    for first in range(0, len(names), 200):  # Windows limits a command to 32,767 characters.
        folders = [NODE_TESTS / name for name in names[first : first + 200]]
        results |= keel.check(*folders, "--atol", 1e-5, "--rtol", 1e-3)
    assert sorted(results) == sorted(names)
    assert not {
        name: case["detail"] for name, case in results.items() if case["status"] != "passed"
    }
