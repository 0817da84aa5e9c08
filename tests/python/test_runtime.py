"""The package's own API. The build leaves it in build/python."""

import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keel
from models import difference_and_sum, endless_run, identity, unknown_operators


@pytest.fixture
def session(tmp_path, device):
    return keel.load(difference_and_sum(tmp_path), device=device)


def test_a_model_is_described_planned_run_and_saved(conv, device, tmp_path):
    model = keel.Model(conv.model.read_bytes())
    assert model.inputs == [keel.Port("image", "float32", ("batch", 3, 16, 16))]
    engine = keel.Engine(model, device=device, memory="64MiB", threads=1, max_error=None)
    session = keel.Session(engine)
    np.testing.assert_allclose(session.run(np.load(conv.input))[0], conv.expected, atol=1e-4)
    assert session.statistics()["peak_bytes"] == engine.plan([(2, 3, 16, 16)])["peak_bytes"]
    engine.save(model, tmp_path / "saved.keel")
    later = keel.load(tmp_path / "saved.keel", isolate=True)
    np.testing.assert_allclose(later.run(np.load(conv.input))[0], conv.expected, atol=1e-4)


def test_inputs_go_by_name_or_position_and_outputs_may_be_given(session):
    a, b = np.float32([5, 7]), np.float32([1, 2])
    total = np.empty(2, np.float32)
    difference, filled = session.run({"b": b, "a": a}, out=[None, total])
    assert filled is total
    assert (difference.tolist(), total.tolist()) == ([4, 5], [6, 9])
    assert session.run((b, a))[0].tolist() == [-4, -5]


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int16", "int64", "uint64", "float16", "float32", "float64"]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_arrays_come_back_as_they_went(tmp_path, device, dtype, shape):
    array = np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(dtype)
    (result,) = keel.load(identity(tmp_path, list(shape), dtype), device=device).run(array)
    np.testing.assert_array_equal(result, array, strict=True)
    assert result.flags.writeable


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(b"." + x.tobytes(), np.float32, offset=1),
        memoryview,
        OnlyDlpack,
    ],
)
def test_any_layout_is_read_rightly(session, form):
    a = np.float32([1, 2, 3])
    assert session.run([form(a), a])[1].tolist() == [2, 4, 6]


def test_errors_are_typed_and_leave_the_session_usable(session, tmp_path):
    a = np.float32([1])
    locked = a.copy()
    locked.flags.writeable = False
    for inputs, out in [
        ([a], None),
        ([a, "text"], None),
        ([a, np.float64([1])], None),
        ([a, np.array(["x"])], None),
        ([a, a], [locked, None]),
        ([a, a], [None]),
    ]:
        with pytest.raises(keel.InvalidInputError):
            session.run(inputs, out=out)
    assert session.run([a, a])[1] == 2
    with pytest.raises(keel.FileError, match="nonesuch"):
        keel.load(tmp_path / "nonesuch.onnx")
    with pytest.raises(keel.UnsupportedError, match="Frobnicate") as caught:
        keel.load(unknown_operators(tmp_path))
    assert pickle.loads(pickle.dumps(caught.value)).code == "unsupported"
    with pytest.raises(keel.InvalidModelError):
        keel.load(b"no model")
    with pytest.raises(MemoryError, match="budget"):
        keel.load(identity(tmp_path, [1]), memory=1).run(a)


def test_another_thread_can_stop_a_run_as_it_holds_no_lock(tmp_path, device):
    session = keel.load(endless_run(tmp_path)[0], device=device)
    cancellation = keel.Cancellation()
    threading.Timer(0.05, cancellation.request).start()
    with pytest.raises(keel.CancelledError):
        session.run([np.float32([1]), np.True_], cancellation=cancellation)


def test_python_can_exit_while_a_daemon_thread_runs(tmp_path, device):
    script = """if True:
        import sys, threading, time, numpy, keel
        session = keel.load(sys.argv[1], device=sys.argv[2])
        has_run = threading.Event()
        def work():
            while True:
                session.run(numpy.float32([1]))
                has_run.set()
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        sys.delays_the_exit = Slow()
        threading.Thread(target=work, daemon=True).start()
        has_run.wait()
    """
    subprocess.run([sys.executable, "-c", script, identity(tmp_path, [1]), device], check=True)


def test_pythons_exit_ends_a_daemon_threads_run(tmp_path, device):
    # On a GPU, the run is then compiling its kernels.
    script = """if True:
        import sys, threading, time, numpy, keel
        session = keel.load(sys.argv[1], device=sys.argv[2])
        inputs = [numpy.float32([1]), numpy.True_]
        threading.Thread(target=session.run, args=[inputs], daemon=True).start()
        time.sleep(0.05)
    """
    subprocess.run([sys.executable, "-c", script, endless_run(tmp_path)[0], device], check=True)


def test_a_tiled_run_can_be_repeated(tmp_path, device):
    session = keel.load(difference_and_sum(tmp_path), device=device, memory="1MiB")
    session.run([np.ones(1 << 18, np.float32)] * 2)
    assert session.time_ms() > 0


def test_threads_that_share_a_session_take_turns(session):
    def total(size):
        return session.run([np.ones(size, np.float32)] * 2)[1].sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(200))) == list(range(0, 400, 2))


def test_pytorchs_tensors_and_streams_stay_on_the_gpu(session, device):
    torch = pytest.importorskip("torch")
    a = torch.ones(1 << 20, device=device, requires_grad=True)
    assert torch.from_dlpack(session.run([a, a])[1]).device.type == device
    if device == "cpu":
        return
    stream, total = torch.cuda.Stream(), torch.empty_like(a)
    for given in (0, stream):
        with torch.cuda.stream(stream):
            late = torch.zeros_like(a)
            torch.cuda._sleep(200_000_000)
            late += 2
            difference, _ = session.run([late, a], out=[None, total], stream=given)
        assert (difference.numpy() == 1).all()
        assert (total == 3).all()
        assert torch.from_dlpack(difference).data_ptr() == difference.address
    assert session.run([a[::2], a[1::2]])[1].shape == (1 << 19,)


def test_the_command_comes_with_the_package():
    assert subprocess.check_output(
        [sys.executable, "-m", "keel", "--version"], text=True
    ).split() == ["keel", keel.__version__]
