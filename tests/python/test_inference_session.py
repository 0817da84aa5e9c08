"""`keel.onnxruntime`, beside the real package."""

import queue
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import onnx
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


def test_one_variable_makes_each_session_say_that_it_is_keels(conv, monkeypatch):
    program = "import sys, keel.onnxruntime as ort; ort.InferenceSession(sys.argv[1])"

    def complaints():
        command = sys.executable, "-c", program, conv.model
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stderr

    assert complaints() == ""
    monkeypatch.setenv("KEEL_VERBOSE", "1")
    assert complaints().endswith(f": running {conv.model} on cpu in fp32\n")


def test_the_private_attributes_that_libraries_read_are_alike(conv):
    for source in (conv.model, conv.model.read_bytes()):
        ours, theirs = (module.InferenceSession(source) for module in (ort, onnxruntime))
        for name in ("_model_path", "_model_bytes", "_providers", "_provider_options"):
            assert getattr(ours, name) == getattr(theirs, name)
        ours.get_inputs()[0].shape[0] = 1
        assert ours._inputs_meta[0].shape == theirs._inputs_meta[0].shape


def test_an_asynchronous_run_calls_back_with_its_results_or_its_failure(conv, providers):
    session, calls = ort.InferenceSession(conv.model, providers=providers), queue.Queue()
    image = np.load(conv.input)
    session.run_async(None, {"image": image}, lambda *call: calls.put(call), "mine")
    (features,), user_data, failure = calls.get(timeout=60)
    np.testing.assert_allclose(features, conv.expected, atol=1e-4)
    assert (user_data, failure) == ("mine", "")
    session.run_async(None, {"image": image[0]}, lambda *call: calls.put(call), None)
    outputs, _, failure = calls.get(timeout=60)
    assert outputs == []
    assert "must have shape" in failure


def test_an_asynchronous_failure_without_a_message_does_not_look_like_success(conv, monkeypatch):
    session, calls = ort.InferenceSession(conv.model), queue.Queue()
    monkeypatch.setattr(session, "run", Mock(side_effect=MemoryError))
    session.run_async(None, {}, lambda *call: calls.put(call), None)
    assert calls.get(timeout=60) == ([], None, "MemoryError")


def test_a_value_shares_its_memory_by_dlpack(device):
    first = ort.OrtValue.ortvalue_from_numpy(np.int16([[1, 2, 3]]), device)
    second = ort.OrtValue.from_dlpack(first)
    third = ort.OrtValue.from_dlpack(second.__dlpack__())
    assert first.data_ptr() == second.data_ptr() == third.data_ptr()
    assert (third.device_name(), third.tensor_size_in_bytes()) == (device, 6)
    first.update_inplace(ort.OrtValue.ortvalue_from_numpy(np.int16([[4, 5, 6]])))
    del first, second
    np.testing.assert_array_equal(
        np.asarray(third, np.float32), np.float32([[4, 5, 6]]), strict=True
    )
    with pytest.raises(ValueError, match="dense"):
        ort.OrtValue.from_dlpack(np.zeros(4)[::2])


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_a_device_is_described_alike(kind):
    ours, theirs = (module.OrtDevice.make(kind, 1) for module in (ort, onnxruntime))
    for name in ("device_id", "device_type"):
        assert getattr(ours, name)() == getattr(theirs, name)()
    # Older releases of the real package leave NVIDIA's number out.
    assert ours.device_vendor_id() == {"cpu": 0, "cuda": 0x10DE}[kind]


def test_a_size_is_overridden_by_its_denotation(conv):
    model = onnx.load(conv.model)
    batch, channel, *_ = model.graph.input[0].type.tensor_type.shape.dim
    batch.denotation, channel.denotation = "DATA_BATCH", "DATA_CHANNEL"
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_denotation("data_batch", 5)
    options.add_free_dimension_override_by_name("", 7)  # Is not of the axes that have no name.
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == [5, 3, 16, 16]
    assert session.get_outputs()[0].shape == [5, 8, 16, 16]
    options.add_free_dimension_override_by_denotation("DATA_CHANNEL", 4)
    with pytest.raises(ValueError, match="fixed size"):
        ort.InferenceSession(model.SerializeToString(), options)


def test_a_seed_repeats_the_numbers_of_later_sessions(providers, monkeypatch):
    monkeypatch.setattr(ort.options, "_process_config", {})
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> '
        "test (float[8] x) => (float[8] y) { y = RandomUniformLike(x) }"
    )

    def numbers(seed):
        ort.set_seed(seed)
        session = ort.InferenceSession(model.SerializeToString(), providers=providers)
        return session.run(None, {"x": np.zeros(8, np.float32)})[0].tolist()

    assert numbers(1) == numbers(1) != numbers(-1)
