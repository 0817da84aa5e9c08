"""`keel.triton` over a stand-in for Triton's module. bench/triton_server.py has a real server."""

import importlib
import json
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import keel

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
test (float[batch, n] x, int64[batch] index) => (float[batch] picked, float[batch, n] with_peers)
    <float[3] table = {10, 20, 30}> {
  picked = Gather(table, index)
  peak = ReduceMax<axes = [0]>(x)
  with_peers = Add(x, peak)
}
"""


class TritonError(Exception):
    INVALID_ARG, UNSUPPORTED, UNAVAILABLE, INTERNAL = range(4)


@pytest.fixture
def model_class(tmp_path, monkeypatch):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    backend = SimpleNamespace(get_model_dir=lambda: str(tmp_path))
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", backend)
    module = importlib.import_module("keel.triton")
    # A server imports a model before its module has these.
    backend.TritonError = TritonError
    backend.Tensor = lambda name, array: (name, array.tolist())
    backend.InferenceResponse = lambda tensors=(), error=None: error or dict(tensors)
    yield module.TritonPythonModel
    del sys.modules["keel.triton"], keel.triton


def completed(model_class, **given):
    config = {"input": [], "output": []} | given
    model_class.auto_complete_config(
        SimpleNamespace(
            as_dict=lambda: config,
            add_input=config["input"].append,
            add_output=config["output"].append,
            set_dynamic_batching=lambda: config.update(dynamic_batching={}),
        )
    )
    return config


def request(x, index, *outputs):
    tensors = [
        SimpleNamespace(name=lambda: "x", as_numpy=lambda: np.float32(x)),
        SimpleNamespace(name=lambda: "index", as_numpy=lambda: np.int64(index)),
    ]
    return SimpleNamespace(inputs=lambda: tensors, requested_output_names=lambda: outputs)


def test_the_config_is_completed_from_the_model(model_class):
    config = completed(model_class, max_batch_size=8)
    assert config["input"] == [
        {"name": "x", "data_type": "TYPE_FP32", "dims": [-1]},
        {"name": "index", "data_type": "TYPE_INT64", "dims": [1]},
    ]
    assert "dynamic_batching" in config
    assert completed(model_class, max_batch_size=0)["output"][1]["dims"] == [-1, -1]


def test_requests_of_one_shape_run_together_and_a_bad_one_fails_alone(model_class, device):
    model = model_class()
    model.initialize(
        {
            "model_config": json.dumps(completed(model_class, max_batch_size=8)),
            "model_instance_kind": "GPU" if device == "cuda" else "CPU",
            "model_instance_device_id": "0",
        }
    )
    first, longer = request([[1], [2]], [[0], [1]]), request([[1, 2]], [[2]])
    assert model.execute([first, longer, request([[7]], [[2]], "picked")]) == [
        {"picked": [[10], [20]], "with_peers": [[8], [9]]},
        {"picked": [[30]], "with_peers": [[2, 4]]},
        {"picked": [[30]]},
    ]
    before, failure, after = model.execute([first, request([[0]], [[3]]), first])
    assert before == after == {"picked": [[10], [20]], "with_peers": [[3], [4]]}
    assert failure.args[0].startswith("invalid_input: ")
    assert failure.args[1] == TritonError.INVALID_ARG
