"""`keel compare` and `keel doctor`."""

import numpy as np
import pytest
from onnx import helper

from models import value, write_model


def test_two_devices_agree(keel, conv, device):
    report = keel.json("compare", conv.model, "-i", conv.input, "--device", f"reference,{device}")
    assert [side["device"].split(":")[0] for side in report["sides"]] == ["reference", device]
    assert report["agree"]
    assert report["first_difference"] is None
    assert report["outputs"][0]["relative_l2"] < 1e-5


@pytest.mark.parametrize("precision", ["fp32", "fp32,int8"])
def test_the_first_node_that_parts_is_named(keel, tmp_path, device, precision):
    weights = {"w": np.random.default_rng(0).standard_normal((32, 32, 3, 3), np.float32)}
    nodes = [
        helper.make_node("Neg", ["x"], ["a"], "exact"),
        helper.make_node("Conv", ["a", "w"], ["b"], "rounded"),
        helper.make_node("Neg", ["b"], ["y"], "after"),
    ]
    model = write_model(
        tmp_path / "m.onnx", nodes, [value("x", [1, 32, 16, 16])], [value("y", None)], weights
    )
    words = "compare", model, "--device", f"reference,{device}", "--precision", precision
    assert keel.json(*words, "--tolerance", 0)["first_difference"]["node"] == "rounded"
    assert 'first part at node "rounded" (Conv)' in keel.text(*words, "--tolerance", 0)
    assert keel.json(*words, "--tolerance", 0.5)["agree"]


def test_the_doctor_runs_a_test_and_says_what_is_missing(keel, device):
    checks = {each["name"]: each for each in keel.json("doctor", env={"PATH": ""})["checks"]}
    assert checks["test on cuda:0" if device == "cuda" else "test on cpu"]["found"] == "right"
    assert "apt install ffmpeg" in checks["ffmpeg"]["problem"]
    assert checks["driver"]["found"] or checks["driver"]["advice"]
