"""A run of `keel.onnxruntime` computes only the outputs that it is asked for."""

import itertools
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import keel
import keel.onnxruntime as ort
from models import value, write_model

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
test (float[n] x, int64[1] index, bool flag, float[1] step)
    => (float[n] stepped, float[1] picked, float[n] chosen, float[n] endless)
    <float[1] step = {1}, float[1] factor = {3}> {
  stepped = Add(x, step)
  picked = Gather(x, index)
  negated = Neg(x)
  chosen = If(flag) <
    then_branch = yes () => (float[n] tripled) { tripled = Mul(negated, factor) },
    else_branch = no () => (float[n] same) { same = Identity(stepped) }>
  endless = Loop("", flag, x) <
    body = again (int64 trip, bool goes_on, float[n] before) => (bool goes_on, float[n] after) {
      after = Neg(before)
    }>
}
"""
FEED = {"x": np.float32([1, 2]), "index": np.int64([1]), "flag": np.array(False)}
ANSWERS = {"stepped": [2, 3], "picked": [2], "chosen": [2, 3], "endless": [1, 2]}


@pytest.fixture
def open_session(device):
    def opened(source=None, **entries):
        options = ort.SessionOptions()
        for key, text in (entries | {"device": device}).items():
            options.add_session_config_entry(f"keel.{key}", str(text))
        source = source or onnx.parser.parse_model(MODEL).SerializeToString()
        return ort.InferenceSession(source, options)

    return opened


def lists(arrays):
    return [array.tolist() for array in arrays]


def test_neither_a_fault_nor_an_endless_loop_is_met_if_its_output_is_not_wanted(open_session):
    session = open_session()
    feed = FEED | {"index": np.int64([9]), "flag": np.array(True)}
    assert lists(session.run(["chosen", "stepped"], feed)) == [[-3, -6], [2, 3]]
    assert lists(session.run(["stepped"], feed | {"step": np.float32([5])})) == [[6, 7]]
    with pytest.raises(keel.InvalidInputError, match="Gather"):
        session.run(["picked"], feed)


@pytest.mark.parametrize("options", [{}, {"memory": "1MiB", "cache": "cache"}, {"isolate": "true"}])
def test_any_outputs_may_be_asked_for_in_any_order(open_session, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for session in (open_session(**options) for _ in range(2)):
        for names in itertools.product(ANSWERS, repeat=2):
            assert lists(session.run(names, FEED)) == [ANSWERS[name] for name in names]
        assert lists(session.run(None, FEED)) == list(ANSWERS.values())


def write_product(path, weights):
    """With its weights beside it. Its output "picked" fails for an index out of range."""
    nodes = [
        helper.make_node("MatMul", ["x", "weights"], ["y"]),
        helper.make_node("Gather", ["y", "index"], ["picked"]),
    ]
    x, y, picked = (value(name, [1, len(weights)]) for name in ("x", "y", "picked"))
    index = helper.make_tensor_value_info("index", onnx.TensorProto.INT64, [1])
    model = onnx.load(write_model(path, nodes, [x, index], [y, picked], {"weights": weights}))
    path.with_name("data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)
    return {"x": np.eye(1, len(weights), dtype=np.float32), "index": np.int64([0])}


WEIGHTS = np.float32([[1, 2], [3, 4]])


def test_the_file_is_read_again_for_a_selection_from_any_folder(
    open_session, tmp_path, monkeypatch
):
    feed = write_product(tmp_path / "model.onnx", WEIGHTS)
    monkeypatch.chdir(tmp_path)
    session = open_session("model.onnx")
    monkeypatch.chdir(tmp_path.parent)
    session.run(None, feed)
    assert lists(session.run(["y"], feed | {"index": np.int64([9])})) == [[[1, 2]]]


@pytest.mark.parametrize("first", [None, ["picked"]])
@pytest.mark.parametrize(
    "change",
    [lambda path: write_product(path, -WEIGHTS), lambda path: path.write_text("?"), Path.unlink],
)
def test_a_session_keeps_its_weights_whatever_becomes_of_its_files(
    open_session, tmp_path, change, first
):
    path = tmp_path / "model.onnx"
    feed = write_product(path, WEIGHTS)
    session = open_session(path)
    session.run(first, feed)
    change(path)
    assert lists(session.run(["y"], feed)) == [[[1, 2]]]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(sys.platform == "win32", reason="reads /proc")
def test_the_file_is_not_kept_in_memory_once_all_outputs_have_run(tmp_path):
    weights = np.ones((4096, 4096), np.float32)
    feed = write_product(tmp_path / "model.onnx", weights)
    session = ort.InferenceSession(tmp_path / "model.onnx")
    session.run(None, feed)
    before = resident_bytes()
    del session
    assert 0.5 * weights.nbytes < before - resident_bytes() < 1.5 * weights.nbytes


def test_selections_share_the_budget_and_give_way_if_their_weights_do_not_fit(
    open_session, tmp_path
):
    """The weights fit once, and not twice."""
    weights = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)
    nodes = [
        helper.make_node("MatMul", ["x", "weights"], ["y"]),
        helper.make_node("Relu", ["y"], ["z"]),
    ]
    x, *outputs = (value(name, [1, 1024]) for name in "xyz")
    model = write_model(tmp_path / "model.onnx", nodes, [x], outputs, {"weights": weights})
    feed = {"x": np.eye(1, 1024, dtype=np.float32)}
    expected = {"y": weights[:1], "z": weights[:1].clip(0)}
    session = open_session(model, memory="7MiB")
    for name in "yzyz":
        np.testing.assert_allclose(session.run([name], feed)[0], expected[name], atol=1e-6)
    with pytest.raises(MemoryError, match="budget"):
        open_session(model, memory="3MiB").run(["y"], feed)
