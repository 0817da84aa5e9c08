"""Pretrained models that other people exported."""

import pytest

from zoo import ONNX_MODELS


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize("name", ONNX_MODELS)
def test_gives_the_expected_outputs(keel, shared, device, name):
    # A GPU keeps a float16 model's activations in float16, so that type's own tolerance applies.
    in_half = name == "squeezenet-fp16" and device.startswith("cuda")
    result = keel.check(shared / "zoo" / name, *([] if in_half else ["--of-largest", 1e-3]))[name]
    assert result["status"] == "passed", result["detail"]


@pytest.mark.parametrize("name", ["ppocr-cls", "yunet"])
def test_peak_is_as_planned_and_warm_runs_allocate_nothing(keel, shared, name):
    folder = shared / "zoo" / name
    words = folder / "model.onnx", "-i", folder / "test_data_set_0/input_0.pb"
    bench = keel.json("bench", *words, "--seconds", 0)
    assert bench["peak_bytes"] == keel.json("plan", *words)["peak_bytes"]
    assert bench["warm_allocations"] == 0
