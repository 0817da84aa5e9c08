import numpy as np
import pytest
from onnx import TensorProto, helper

from models import value, write_model, write_npy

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


@pytest.mark.parametrize("flags", [[], ["--transfers"], ["--changing"]])
def test_each_of_several_sessions_is_timed(keel, conv, flags):
    words = "bench", conv.model, "-i", conv.input, "--sessions", 4, "--seconds", 0, *flags
    report = keel.json(*words)
    assert (report["sessions"], report["runs"]) == (4, 12)
    assert report["runs_per_s"] > 0
    assert "from 4 sessions" in keel.text(*words)


def test_profile_names_the_source_nodes(keel, conv):
    words = "bench", conv.model, "-i", conv.input, "--profile", *BRIEFLY
    assert any("stem" in kernel["nodes"] for kernel in keel.json(*words)["kernels"])
    assert "stem" in keel.text(*words)


def test_profile_rates_each_kernel_against_the_peaks(keel, conv):
    report = keel.json("bench", conv.model, "-i", conv.input, "--profile", *BRIEFLY)
    for kernel in report["kernels"]:
        seconds = max(
            kernel["operations"] / report["peak_operations_per_s"],
            kernel["bytes"] / report["peak_bytes_per_s"],
        )
        assert kernel["of_peak"] == pytest.approx(seconds / kernel["ms"] * 1e3)


def test_made_up_integers_are_valid_divisors(keel, tmp_path):
    x, divisor, y = (value(name, [1000], np.int32) for name in ("x", "divisor", "y"))
    node = helper.make_node("Div", ["x", "divisor"], ["y"])
    model = write_model(tmp_path / "model.onnx", [node], [x, divisor], [y])
    assert keel.json("bench", model, "--seconds", 0)["runs"] == 3


def with_fixed_count(folder, dtype, count):
    """A model that fails unless `count` elements of its input are above 50, or are true."""
    nodes = [
        helper.make_node("Cast", ["x"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node("Greater", ["wide", "threshold"], ["mask"]),
        helper.make_node("NonZero", ["mask"], ["found"]),
        helper.make_node("Reshape", ["found", "count"], ["y"]),
    ]
    weights = {
        "threshold": np.float32(0.5 if dtype == np.bool_ else 50),
        "count": np.int64([count]),
    }
    ports = [value("x", [1000], dtype)], [value("y", [count], np.int64)]
    return write_model(folder / "model.onnx", nodes, *ports, weights)


@pytest.mark.parametrize("flags", [[], ["--transfers"], ["--isolate"]])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8])
def test_changing_inputs_change_the_counts(keel, tmp_path, dtype, flags):
    x = write_npy(tmp_path / "x.npy", (np.arange(1000) % 100).astype(dtype))
    words = "bench", with_fixed_count(tmp_path, dtype, 490), "-i", x, "--seconds", 0, *flags
    assert keel.json(*words)["changing_inputs"] == []
    assert "Reshape" in keel.error("invalid_input", *words, "--changing")


def test_a_given_mask_keeps_its_count(keel, tmp_path):
    x = write_npy(tmp_path / "x.npy", np.arange(1000) < 300)
    model = with_fixed_count(tmp_path, np.bool_, 300)
    assert keel.json("bench", model, "-i", x, "--changing", *BRIEFLY)["changing_inputs"] == ["x"]


def test_changing_values_reach_a_run_of_fixed_sizes(keel, tmp_path):
    nodes = [
        helper.make_node("Cast", ["x"], ["divisor"], to=TensorProto.INT32),
        helper.make_node("Div", ["seven", "divisor"], ["y"]),
    ]
    ports = [value("x", [100])], [value("y", [100], np.int32)]
    model = write_model(tmp_path / "model.onnx", nodes, *ports, {"seven": np.int32(7)})
    words = "bench", model, "-i", write_npy(tmp_path / "x.npy", np.ones(100, np.float32)), *BRIEFLY
    assert keel.json(*words)["runs"] >= 3
    assert "zero" in keel.error("invalid_input", *words, "--changing")


@pytest.mark.parametrize("flags", [["--profile"], ["--transfers"]])
def test_changing_leaves_steering_inputs_alone_and_lets_outputs_vary(keel, tmp_path, flags):
    nodes = [
        helper.make_node("TopK", ["x", "k"], ["best", "places"]),
        helper.make_node("Greater", ["x", "threshold"], ["mask"]),
        helper.make_node("NonZero", ["mask"], ["found"]),
    ]
    inputs = [value("x", [1000]), value("k", [1], np.int64), value("threshold", [1])]
    outputs = [value("best", ["k"]), value("found", [1, "n"], np.int64)]
    model = write_model(tmp_path / "model.onnx", nodes, inputs, outputs)
    threshold = write_npy(tmp_path / "threshold.npy", np.float32([0.5]))
    report = keel.json(
        "bench", model, "-i", f"threshold={threshold}", "--changing", *BRIEFLY, *flags
    )
    assert report["changing_inputs"] == ["x"]
    assert report["runs"] >= 3
