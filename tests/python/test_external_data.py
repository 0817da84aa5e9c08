"""Weights that a client of ONNX Runtime gives apart from its model."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import keel.onnxruntime as ort

FOLDER = "session.model_external_initializers_file_folder_path"


@pytest.fixture
def split(conv, tmp_path):
    """The model, with its weights in a file beside it."""
    path = tmp_path / "split/model.onnx"
    path.parent.mkdir()
    how = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load(conv.model), path, **how)
    return path


def assert_gives(conv, source, options, factor=1):
    (features,) = ort.InferenceSession(source, options).run(None, {"image": np.load(conv.input)})
    np.testing.assert_allclose(features, factor * conv.expected, atol=factor * 1e-4)


def test_a_model_in_memory_finds_its_data_in_a_named_folder_and_no_other(conv, split):
    options = ort.SessionOptions()
    with pytest.raises(ValueError, match='"weights" is missing'):
        ort.InferenceSession(split.read_bytes(), options)
    options.add_session_config_entry(FOLDER, str(split.parent))
    assert_gives(conv, split.read_bytes(), options)
    with pytest.raises(ValueError, match="outside the model's folder"):
        ort.InferenceSession(split.read_bytes().replace(b"weights", b"../conv"), options)


@pytest.mark.parametrize("option", ["isolate", "cache"])
def test_files_in_memory_come_before_those_on_disk(conv, split, tmp_path, option):
    for factor, source in enumerate([split, split.read_bytes(), split.read_bytes()], 2):
        weights = factor * np.fromfile(split.with_name("weights"), np.float32)
        options = ort.SessionOptions()
        value = "true" if option == "isolate" else str(tmp_path / "cache")
        options.add_session_config_entry(f"keel.{option}", value)
        options.add_external_initializers_from_files_in_memory(
            ["weights"], [weights.tobytes()], [weights.nbytes]
        )
        assert_gives(conv, source, options, factor)


def with_initializers(arrays):
    options = ort.SessionOptions()
    values = [ort.OrtValue.ortvalue_from_numpy(array) for array in arrays.values()]
    options.add_external_initializers(list(arrays), values)
    return options


def test_initializers_are_replaced_by_name(conv, split):
    tensors = onnx.load(conv.model).graph.initializer
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
    doubled = {name: 2 * array for name, array in weights.items()}
    assert_gives(conv, split.read_bytes(), with_initializers(doubled), 2)
    assert_gives(conv, split, with_initializers({"bias": weights["bias"]}))
    for source, wrong, message in [
        (split, {"nonesuch": weights["bias"]}, "no initializer is named"),
        (split, {"bias": weights["bias"][:1]}, "another type or shape"),
        (split, {"bias": weights["bias"].view(np.int32)}, "another type or shape"),
        (split.read_bytes()[:50], weights, "damaged"),
    ]:
        with pytest.raises(ValueError, match=message):
            ort.InferenceSession(source, with_initializers(wrong))


def test_the_optimised_model_is_a_copy_wherever_that_would_load(conv, split, tmp_path):
    for source, path, is_written in [
        (conv.model, split.with_name("whole.onnx"), True),
        (conv.model.read_bytes(), tmp_path / "from_memory.onnx", True),
        (split, split.with_name("beside.onnx"), True),
        (split, tmp_path / "apart.onnx", False),
        (conv.model, tmp_path / "other_format.ort", False),
    ]:
        options = ort.SessionOptions()
        options.optimized_model_filepath = str(path)
        with pytest.warns(RuntimeWarning, match="is a copy" if is_written else "does not write"):
            ort.InferenceSession(source, options)
        assert path.exists() == is_written
        if is_written:
            assert_gives(conv, path, None)
