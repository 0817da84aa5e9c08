import numpy as np
import pytest
from onnx import helper

from models import value, write_model

BRIEFLY = "--seconds", 0.02


@pytest.mark.parametrize("flags", [[], ["--transfers"]])
def test_times_warm_runs_that_allocate_nothing(keel, conv, flags):
    shape = "--shape", "2x3x16x16"
    report = keel.json("bench", conv.model, *shape, *BRIEFLY, *flags)
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p99_ms"]
    assert report["build_s"] > 0
    assert report["transfers"] == bool(flags)
    assert report["warm_allocations"] == 0
    assert report["peak_bytes"] == keel.json("plan", conv.model, *shape)["peak_bytes"]


def test_profile_names_the_source_nodes(keel, conv):
    words = "bench", conv.model, "-i", conv.input, "--profile", *BRIEFLY
    assert any("stem" in kernel["nodes"] for kernel in keel.json(*words)["kernels"])
    assert "stem" in keel.text(*words)


def test_made_up_integers_are_valid_divisors(keel, tmp_path):
    x, divisor, y = (value(name, [1000], np.int32) for name in ("x", "divisor", "y"))
    node = helper.make_node("Div", ["x", "divisor"], ["y"])
    model = write_model(tmp_path / "model.onnx", [node], [x, divisor], [y])
    assert keel.json("bench", model, "--seconds", 0)["runs"] == 3
