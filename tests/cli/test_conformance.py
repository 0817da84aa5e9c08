"""ONNX's own node tests, as the `onnx` package ships them."""

from pathlib import Path

import onnx

NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"

# Attention's `softcap` has since moved before the mask, and modes 1 and 2 of its fourth output have
# changed places. Keel follows the current specification, as ONNX Runtime does.
SUPERSEDED = {
    "test_attention_3d_with_past_and_present_qk_matmul_bias",
    "test_attention_3d_with_past_and_present_qk_matmul_softcap",
    "test_attention_4d_with_past_and_present_qk_matmul_bias",
    "test_attention_4d_with_past_and_present_qk_matmul_bias_3d_mask",
    "test_attention_4d_with_past_and_present_qk_matmul_bias_3d_mask_causal",
    "test_attention_4d_with_past_and_present_qk_matmul_bias_4d_mask",
    "test_attention_4d_with_past_and_present_qk_matmul_bias_4d_mask_causal",
    "test_attention_4d_with_qk_matmul_bias",
    "test_attention_4d_with_qk_matmul_softcap",
}


def test_core_cases_pass(keel, shared):
    names = sorted(set((shared / "conformance/core.txt").read_text().split()) - SUPERSEDED)
    results = {}
    for first in range(0, len(names), 200):  # Windows limits a command to 32,767 characters.
        folders = [NODE_TESTS / name for name in names[first : first + 200]]
        results |= keel.check(*folders, "--atol", 1e-5, "--rtol", 1e-3)
    assert sorted(results) == sorted(names)
    assert not {
        name: case["detail"] for name, case in results.items() if case["status"] != "passed"
    }
