"""Times a run of a tiny model through each way in, which leaves only what that way adds.

The C API's time is from `keel bench --transfers`. The drop-in's is from the tests' client, which
`make test` builds. The Python package must be importable. On a GPU, so must PyTorch.
"""

import argparse
import importlib
import os
import statistics
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx.parser

import keel
import keel_cli

RUNS = 5000
MODEL = """<ir_version: 8, opset_import: ["": 17]>
tiny (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }"""


def microseconds_of(run: Callable[[], object]) -> float:
    return min(timeit.repeat(run, number=RUNS, repeat=5)) / RUNS * 1e6


def print_times_with_device_arrays(session: keel.Session) -> None:
    torch = importlib.import_module("torch")
    tensors = [torch.ones(1, 4, device="cuda") for _ in range(2)]
    for kind, (x, y) in {"PyTorch's": tensors, "Keel's": map(keel.DeviceArray, tensors)}.items():
        microseconds = microseconds_of(partial(session.run, x, out=[y]))
        print(f"Session.run with {kind} arrays on the GPU: {microseconds:.1f} µs")


def print_enqueue_times(path: Path) -> None:
    """The host's time for a call. Few enough are queued at once that the driver never blocks."""
    torch = importlib.import_module("torch")
    session = keel.load(path, device="cuda", precision="fp16")
    frames = [torch.rand(session.engine.inputs[0].shape, device="cuda") for _ in range(2)]
    outs = [list(map(torch.from_dlpack, session.run(frame))) for frame in frames]
    with torch.cuda.stream(torch.cuda.Stream()):
        for kind, count in ("the same tensors", 1), ("other tensors each time", 2):
            times = []
            for turn in range(RUNS // 5):
                start = time.perf_counter()
                session.enqueue(frames[turn % count], out=outs[turn % count])
                times.append(time.perf_counter() - start)
                if turn % 8 == 7:
                    session.wait()
            print(f"Session.enqueue with {kind}: {statistics.median(times) * 1e6:.1f} µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--enqueue", type=Path, help="also time enqueueing this model on the GPU")
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()
    x = np.ones((1, 4), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "tiny.onnx")
        onnx.save(onnx.parser.parse_model(MODEL), model)
        x.tofile(Path(folder, "x.bin"))
        flags = f"--device={options.device}", "--transfers", "--seconds=0.5"
        base = keel_cli.report(options.keel, "bench", model, [], *flags)["median_ms"] * 1e3

        client = options.keel.with_name("onnxruntime-client-1.24.2")
        path = f"{options.keel.parents[1]}/lib/onnxruntime:{os.getenv('LD_LIBRARY_PATH', '')}"
        printed = subprocess.check_output(
            [client, model, options.device, str(5 * RUNS), "x", "1", "1x4", "x.bin"],
            cwd=folder,
            env=os.environ | {"LD_LIBRARY_PATH": path},
        )
        session = keel.load(model, device=options.device)
        inference = keel.InferenceSession(
            model, providers=[f"{options.device.upper()}ExecutionProvider"]
        )
    times = {
        "the drop-in": float(printed.split()[-1]),
        "Session.run": microseconds_of(lambda: session.run({"x": x})),
        "InferenceSession.run": microseconds_of(lambda: inference.run(None, {"x": x})),
    }
    print(f"the C API: {base:.1f} µs")
    for name, microseconds in times.items():
        print(f"{name}: {microseconds:.1f} µs, which adds {microseconds - base:.1f}")
    if options.device == "cuda":
        print_times_with_device_arrays(session)
    if options.enqueue:
        print_enqueue_times(options.enqueue)


if __name__ == "__main__":
    main()
