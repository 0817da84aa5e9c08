"""`keel.onnxruntime`, beside the real package."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import keel.onnxruntime as ort
from models import difference_and_sum, identity
from zoo import ONNX_MODELS, data_of


@pytest.fixture
def providers(device):
    return [("CUDAExecutionProvider", {"use_tf32": 0})] if device == "cuda" else None


@pytest.mark.parametrize("name", ONNX_MODELS)
def test_a_model_is_described_alike(shared, name):
    def description(module):
        session = module.InferenceSession(shared / "zoo" / name / "model.onnx")
        about = session.get_modelmeta()
        return (
            [(port.name, port.type, port.shape) for port in session.get_inputs()],
            [(port.name, port.type, len(port.shape)) for port in session.get_outputs()],
            (about.producer_name, about.graph_name, about.version, about.custom_metadata_map),
        )

    assert description(ort) == description(onnxruntime)


def test_a_script_runs_with_only_its_import_changed(shared, providers):
    def script(module, providers):
        options = module.SessionOptions()
        options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = 2
        folder = shared / "zoo/deimv2-atto"
        session = module.InferenceSession(
            (folder / "model.onnx").read_bytes(), sess_options=options, providers=providers
        )
        feed = data_of(folder)[0] | {"orig_target_sizes": [[574, 394]]}
        return session.run(["scores", "labels"], feed, module.RunOptions())

    for got, wanted in zip(script(ort, providers), script(onnxruntime, None), strict=True):
        np.testing.assert_allclose(got[:, :5], wanted[:, :5], atol=1e-4, strict=True)


def test_bindings_keep_tensors_on_the_device(conv, providers, device):
    session = ort.InferenceSession(conv.model, providers=providers)
    image = ort.OrtValue.ortvalue_from_numpy(np.zeros((2, 3, 16, 16), np.float32), device)
    image.update_inplace(np.load(conv.input))
    binding = session.io_binding()
    binding.bind_ortvalue_input("image", image)
    binding.bind_output("features", device)
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].device_name() == device
    np.testing.assert_allclose(binding.copy_outputs_to_cpu()[0], conv.expected, atol=1e-4)

    result = ort.OrtValue.ortvalue_from_shape_and_type(conv.expected.shape, np.float32, device)
    binding.bind_input("image", device, 0, np.float32, image.shape(), image.data_ptr())
    binding.bind_output("features", device, 0, np.float32, result.shape(), result.data_ptr())
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(result.numpy(), conv.expected, atol=1e-4)


def test_a_bound_output_is_written_in_place_until_its_shape_changes(tmp_path, providers, device):
    session = ort.InferenceSession(difference_and_sum(tmp_path), providers=providers)
    binding = session.io_binding()
    binding.bind_output("sum", device)

    def run(*numbers):
        for name in "ab":
            binding.bind_cpu_input(name, np.float32(numbers))
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0]

    first = run(1, 2)
    run(3, 4)
    longer = run(1, 1, 1)
    run(5, 6, 7)
    binding.bind_output("sum", device)
    rebound = run(0, 0, 0)
    assert [each.numpy().tolist() for each in (first, longer, rebound)] == [
        [6, 8],
        [10, 12, 14],
        [0, 0, 0],
    ]


def test_a_session_on_a_gpu_copies_an_input_as_it_is_bound(tmp_path, providers, device):
    session = ort.InferenceSession(difference_and_sum(tmp_path), providers=providers)
    binding, buffer = session.io_binding(), np.float32([1])
    binding.bind_cpu_input("a", buffer)
    binding.bind_input("b", "cpu", 0, np.float32, [1], buffer.ctypes.data)
    binding.bind_output("sum")
    buffer[0] = 10
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0] == (2 if device == "cuda" else 20)


def test_mistakes_raise_and_the_next_run_works(conv, providers):
    session = ort.InferenceSession(conv.model, providers=providers)
    feed = {"image": np.load(conv.input)}
    for outputs, inputs in [(["nonesuch"], feed), (None, {}), (None, {"image": feed["image"][0]})]:
        with pytest.raises(ValueError, match=r"nonesuch|input"):
            session.run(outputs, inputs)
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(Exception, match="cancel"):
        session.run(None, feed, options)
    options.terminate = False
    np.testing.assert_allclose(session.run(None, feed, options)[0], conv.expected, atol=1e-4)


def test_a_scalar_may_be_fed_as_a_list_of_one(tmp_path, providers):
    session = ort.InferenceSession(identity(tmp_path, [], np.int64), providers=providers)
    assert session.run(None, {"x": np.int64([7])}) == [7]


def test_a_state_may_be_updated_in_place(tmp_path, providers, device):
    session = ort.InferenceSession(difference_and_sum(tmp_path), providers=providers)
    state = ort.OrtValue.ortvalue_from_numpy(np.float32([1, 2]), device)
    binding = ort.IOBinding(session)
    for name in "ab":
        binding.bind_ortvalue_input(name, state)
    binding.bind_ortvalue_output("sum", state)
    for _ in range(3):
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
    assert state.numpy().tolist() == [8, 16]


def test_overridden_sizes_reach_the_outputs(conv):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = ort.InferenceSession(conv.model, options)
    assert session.get_inputs()[0].shape == [2, 3, 16, 16]
    assert session.get_outputs()[0].shape == [2, 8, 16, 16]


def test_a_missing_provider_is_passed_over_with_a_warning(conv):
    with pytest.warns(RuntimeWarning, match="DmlExecutionProvider"):
        session = ort.InferenceSession(conv.model, providers=["DmlExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_the_environment_sets_keels_options(conv, monkeypatch):
    monkeypatch.setenv("KEEL_OPTIONS", "threads=1 memory=100")
    with pytest.raises(MemoryError, match="100 bytes"):
        ort.InferenceSession(conv.model).run(None, {"image": np.load(conv.input)})


PROGRAM = """
import multiprocessing, sys
from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

def origin():
    return InferenceSession.__module__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(origin(), pool.apply(origin), InvalidArgument.code, *sys.argv[1:])
"""


def test_a_program_and_its_children_run_unchanged(tmp_path):
    (tmp_path / "script.py").write_text(PROGRAM)
    command = sys.executable, "-m", "keel.onnxruntime", tmp_path / "script.py", "-x"
    printed = subprocess.check_output(command, text=True)
    assert printed.split() == [*["keel.onnxruntime.session"] * 2, "invalid_input", "-x"]
