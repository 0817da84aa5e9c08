"""One client binary, on the real ONNX Runtime and on the drop-in."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from conftest import ROOT, missing
from ort_client import assert_agree, run_client
from zoo import ONNX_MODELS, data_of


@pytest.fixture
def client(keel, tmp_path, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")  # The expected outputs are FP32's.

    def run(model, inputs, provider, release="1.24.2", is_real=False):
        """What it prints but for the version, and its outputs. It raises if the client fails."""
        program = keel.binary.with_name(f"onnxruntime-client-{release}")
        if not program.exists():
            missing(
                "needs ONNX Runtime from conda-forge, which `make test` fetches with micromamba"
            )
        folder = (
            ROOT / f".deps/onnxruntime-{release}/lib"
            if is_real
            else program.parents[1] / "lib/onnxruntime"
        )
        environment = os.environ | {
            "LD_LIBRARY_PATH": f"{folder}:{os.getenv('LD_LIBRARY_PATH', '')}"
        }
        version, lines, outputs = run_client(
            [program, model, provider], inputs, tmp_path, environment
        )
        assert (version == release) == is_real
        return lines, outputs

    return run


@pytest.mark.parametrize("name", ONNX_MODELS)
def test_the_zoo_gives_the_same_answers(client, shared, device, name):
    model = shared / "zoo" / name / "model.onnx"
    inputs, expected = data_of(model.parent)
    lines, outputs = client(model, inputs, device)
    assert_agree(name, outputs, expected)
    if device == "cpu":
        real_lines, real_outputs = client(model, inputs, "cpu", is_real=True)
        assert lines == real_lines
        assert_agree(name, outputs, real_outputs)


@pytest.mark.parametrize("name", ONNX_MODELS)
def test_a_client_of_an_old_release_works(client, shared, device, name):
    inputs, expected = data_of(shared / "zoo" / name)
    assert_agree(
        name, client(shared / "zoo" / name / "model.onnx", inputs, device, "1.15.1")[1], expected
    )


@pytest.fixture
def feed(conv):
    return {"image": np.load(conv.input)}


def test_metadata_is_passed_on(client, conv, feed, device):
    model = onnx.load(conv.model)
    model.model_version = 7
    helper.set_model_props(model, {"names": "cat, dog"})
    onnx.save(model, conv.model)
    assert client(conv.model, feed, device)[0][1:3] == [
        "about tests test 7",
        "metadata names cat, dog",
    ]


def test_a_memory_limit_takes_effect(client, conv, feed, device):
    with pytest.raises(RuntimeError, match="the budget is 999 bytes"):
        client(
            conv.model, feed, "cpu,keel.memory=999" if device == "cpu" else "cuda,gpu_mem_limit=999"
        )


def test_the_gpu_providers_need_a_gpu_and_take_fp16(keel, client, conv, feed, device):
    if device == "cpu":
        if "cuda:0" not in keel.text("doctor"):
            with pytest.raises(RuntimeError, match="CUDAExecutionProvider needs a GPU"):
                client(conv.model, feed, "cuda")
        return
    error = np.abs(
        client(conv.model, feed, "tensorrt,trt_fp16_enable=1")[1][0] - conv.expected
    ).max()
    assert 1e-4 < error < 5e-2


@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_the_gpu_providers_default_to_tf32(
    client, keel, conv, feed, device, provider, tmp_path, monkeypatch
):
    if device == "cpu":
        pytest.skip("needs KEEL_DEVICE=cuda")
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")
    monkeypatch.setenv("KEEL_OPTIONS", "cache=cache")
    np.testing.assert_allclose(client(conv.model, feed, provider)[1][0], conv.expected, atol=5e-2)
    assert keel.json("plan", tmp_path / "cache", "-i", conv.input)["precision"] == "tf32"


@pytest.mark.parametrize("is_external", [False, True])
def test_a_cached_engine_is_used_until_the_model_changes(
    client, conv, feed, device, tmp_path, is_external
):
    cache = tmp_path / "cache"
    provider = (
        f"cpu,keel.cache={cache}"
        if device == "cpu"
        else f"tensorrt,trt_engine_cache_enable=1,trt_engine_cache_path={cache}"
    )
    model, path = onnx.load(conv.model), tmp_path / "net/model.onnx"
    path.parent.mkdir()

    def save():
        (path.parent / "weights").unlink(missing_ok=True)
        copy = onnx.ModelProto.FromString(model.SerializeToString())
        onnx.save(
            copy, path, save_as_external_data=is_external, location="weights", size_threshold=0
        )

    def answer():
        return client(path, feed, provider)[1][0]

    save()
    np.testing.assert_allclose(answer(), conv.expected, atol=1e-4)
    (engine,) = cache.iterdir()
    written = engine.stat().st_mtime_ns
    np.testing.assert_allclose(answer(), conv.expected, atol=1e-4)
    assert engine.stat().st_mtime_ns == written
    engine.write_bytes(b"damaged")
    np.testing.assert_allclose(answer(), conv.expected, atol=1e-4)

    for weight in model.graph.initializer:
        weight.raw_data = (numpy_helper.to_array(weight) * 2).tobytes()
    save()
    np.testing.assert_allclose(answer(), 2 * conv.expected, atol=2e-4)
