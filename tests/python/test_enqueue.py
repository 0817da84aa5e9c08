"""Runs that do not block, sizes that are prepared, and budgets that engines share."""

import numpy as np
import pytest
from onnx import helper

import keel
import keel.onnxruntime as ort
from models import difference_and_sum, value, write_model

SLEEP_CYCLES = 400_000_000


@pytest.fixture
def torch(device):
    if device != "cuda":
        pytest.skip("needs KEEL_DEVICE=cuda")
    return pytest.importorskip("torch")


@pytest.fixture
def gather(tmp_path, device):
    nodes = [helper.make_node("Gather", ["x", "at"], ["y"])]
    inputs = [value("x", [2048]), value("at", [2048], np.int64)]
    model = write_model(tmp_path / "gather.onnx", nodes, inputs, [value("y", [2048])])
    return keel.load(model, device=device)


@pytest.fixture
def masked(tmp_path, device):
    """Makes a session that joins, or multiplies, what two masks keep of `x` and of `y`."""

    def load(output):
        nodes = [
            helper.make_node("Compress", ["x", "keep_x"], ["a"]),
            helper.make_node("Compress", ["y", "keep_y"], ["b"]),
            helper.make_node("MatMul", ["a", "b"], ["dot"])
            if output == "dot"
            else helper.make_node("Concat", ["a", "b"], ["both"], axis=0),
        ]
        inputs = [value(name, [2048]) for name in ("x", "y")]
        inputs += [value(name, [2048], bool) for name in ("keep_x", "keep_y")]
        model = write_model(tmp_path / "masked.onnx", nodes, inputs, [value(output, None)])
        return keel.load(model, device=device)

    return load


@pytest.mark.parametrize("isolate", [False, True])
def test_a_prepared_size_is_enqueued_with_no_allocation(conv, device, isolate):
    engine = keel.Engine(keel.Model(conv.model), device=device, isolate=isolate)
    engine.prepare([(2, 3, 16, 16)])
    session = keel.Session(engine)
    allocations = session.statistics()["allocations"]
    (features,) = session.enqueue(np.load(conv.input))
    session.wait()
    np.testing.assert_allclose(features, conv.expected, atol=1e-4)
    assert 0 < allocations == session.statistics()["allocations"]
    with pytest.raises(keel.InvalidInputError, match="must have shape"):
        engine.prepare([(2, 4, 16, 16)])


def test_a_fault_is_reported_once_by_the_wait(gather):
    x, at = np.arange(2048, dtype="f"), np.arange(2048)

    def enqueue_and_wait(*indices):
        results = [gather.enqueue([x, each])[0] for each in indices]
        gather.wait()
        return results

    with pytest.raises(keel.InvalidInputError, match="outside"):
        enqueue_and_wait(at, at + 1, at)
    np.testing.assert_array_equal(enqueue_and_wait(at)[0], x)


def test_counts_that_do_not_agree_are_reported_by_the_wait(masked):
    session = masked("dot")
    x, places = np.ones(2048, "f"), np.arange(2048)

    def dot(*counts):
        (result,) = session.enqueue([x, x, *(places < count for count in counts)])
        session.wait()
        return result

    with pytest.raises(keel.InvalidInputError, match="MatMul"):
        dot(5, 6)
    assert dot(6, 6) == 6


def test_engines_share_a_budget(conv, device):
    model, image = keel.Model(conv.model), np.load(conv.input)
    plan = keel.Engine(model, device=device).plan([image.shape])
    budget = keel.Budget(plan["peak_bytes"] + 2 * plan["weight_bytes"])
    sessions = [keel.Session(keel.Engine(model, device=device, memory=budget)) for _ in range(3)]
    for session in sessions * 2:
        np.testing.assert_allclose(session.run(image)[0], conv.expected, atol=1e-4)
    assert budget.held_bytes == plan["peak_bytes"] + 2 * plan["weight_bytes"]
    for options, complaint in [({"device": "reference"}, "is for"), ({"isolate": True}, "share")]:
        with pytest.raises(keel.InvalidInputError, match=complaint):
            keel.Engine(model, memory=budget, **options)


def test_an_input_that_steers_an_operator_copies_no_weights(tmp_path, device):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["y"]),
        helper.make_node("TopK", ["y", "k"], ["best", "where"]),
    ]
    weights = np.diag(np.arange(512, dtype="f"))
    inputs, outputs = [value("x", [1, 512]), value("k", [1], np.int64)], [value("best", None)]
    model = write_model(tmp_path / "m.onnx", nodes, inputs, outputs, {"w": weights})
    session = keel.load(model, device=device)
    peaks = []
    for k in [*range(1, 12), 1]:
        (best,) = session.run([np.ones((1, 512), "f"), np.array([k])])
        assert best.tolist() == [list(range(511, 511 - k, -1))]
        peaks.append(session.statistics()["peak_bytes"])
    assert peaks[-1] < peaks[0] + weights.nbytes / 2


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
@pytest.mark.parametrize("offset", [0, 1])
def test_runs_are_queued_on_pytorchs_stream_in_its_tensors(torch, conv, precision, offset):
    """An offset makes the tensors unaligned, so that they are copied."""
    session = keel.load(conv.model, device="cuda", precision=precision)
    image = torch.from_numpy(np.load(conv.input)).cuda()

    def empty(*shape):
        return torch.zeros(np.prod(shape) + offset, device="cuda")[offset:].view(shape)

    pairs = [(empty(*image.shape), empty(*conv.expected.shape)) for _ in range(4)]
    session.engine.prepare([image.shape])
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(SLEEP_CYCLES)
        for late, features in pairs:
            session.enqueue(late.copy_(image), out=[features])
    assert not stream.query()
    session.wait()
    assert stream.query()
    for _, features in pairs:
        np.testing.assert_allclose(features.cpu(), conv.expected, atol=5e-2)
        assert torch.equal(features, pairs[0][1])


def test_sessions_on_two_streams_share_one_arena(torch, tmp_path):
    model = keel.Model(difference_and_sum(tmp_path))
    peak = keel.Engine(model, device="cuda").plan([[1001]] * 2)["peak_bytes"]
    engine = keel.Engine(model, device="cuda", memory=peak)
    engine.prepare([[1001]] * 2)
    sessions = [keel.Session(engine) for _ in range(2)]
    tensors = [torch.full((3, 1001), i + 1.0, device="cuda").clone().unbind() for i in range(2)]
    torch.cuda.synchronize()
    for session, (x, *out) in zip(sessions, tensors, strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(SLEEP_CYCLES // 10)
            session.enqueue([x, x], out=out)
    for session, (x, _, total) in zip(sessions, tensors, strict=True):
        session.wait()
        assert torch.equal(total, 2 * x)
    assert sessions[0].statistics()["allocations"] == 1


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_run_is_captured_in_pytorchs_graph(torch, gather, is_warm):
    x, at = torch.rand(2048, device="cuda"), torch.arange(2048, device="cuda")
    y = torch.empty_like(x)
    if is_warm:
        gather.enqueue([x, at], out=[y])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        gather.enqueue([x + 1, at], out=[y])
        doubled = 2 * y
    for _ in range(2):
        x.uniform_()
        graph.replay()
        assert torch.equal(doubled, 2 * (x + 1))
        gather.run([x, at])
    at += 1
    graph.replay()
    torch.cuda.synchronize()
    with pytest.raises(keel.InvalidInputError, match="outside"):
        gather.wait()


def test_a_run_with_counts_inside_is_captured(torch, masked):
    session = masked("dot")
    x, keep = torch.ones(2048, device="cuda"), torch.zeros(2, 2048, dtype=bool, device="cuda")
    dot = torch.empty((), device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        session.enqueue([x, 2 * x, *keep], out=[dot])
    for count in (700, 0, 2048):
        keep[:] = torch.arange(2048, device="cuda") < count
        graph.replay()
        assert dot.item() == 2 * count
        session.wait()
    keep[0, 5] = False
    graph.replay()
    torch.cuda.synchronize()
    with pytest.raises(keel.InvalidInputError, match="MatMul"):
        session.wait()


def test_an_output_that_counts_size_is_made_on_the_device(torch, masked):
    session = masked("both")
    x = torch.rand(2048, device="cuda")
    for share in (0.3, 0, 1):
        (both,) = session.enqueue([x, -x, x < share, x > 0.5])
        expected = torch.cat([x[x < share], -x[x > 0.5]])
        assert torch.equal(torch.from_dlpack(both), expected)
        given = torch.empty_like(expected)
        session.run([x, -x, x < share, x > 0.5], out=[given])
        assert torch.equal(given, expected)


def test_the_drop_in_need_not_wait_for_a_clients_stream(torch, tmp_path):
    stream = torch.cuda.Stream()
    provider = "CUDAExecutionProvider", {"user_compute_stream": stream.cuda_stream}
    session = ort.InferenceSession(difference_and_sum(tmp_path), providers=[provider])
    x, difference, total = torch.ones(3, 1024, device="cuda")
    binding, options = session.io_binding(), ort.RunOptions()
    for name in "ab":
        binding.bind_input(name, "cuda", 0, np.float32, [1024], x.data_ptr())
    for name, y in ("difference", difference), ("sum", total):
        binding.bind_output(name, "cuda", 0, np.float32, [1024], y.data_ptr())
    torch.cuda.synchronize()
    for disables, sum_ in ("0", 4), ("1", 6):
        options.add_run_config_entry("disable_synchronize_execution_providers", disables)
        with torch.cuda.stream(stream):
            torch.cuda._sleep(SLEEP_CYCLES)
            x += 1
        session.run_with_iobinding(binding, options)
        assert stream.query() == (disables == "0")
        binding.synchronize_outputs()
        assert (total == sum_).all()
