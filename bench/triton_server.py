"""Checks `keel.triton` in a real Triton server, which listens on this machine's loopback only.

Sixteen clients at once must get right answers from shared batches, and a bad request must fail
alone. Needs Keel's Python package, `onnx` and `nvidia-pytriton`, which has the server.
"""

import argparse
import importlib.util
import os
import shutil
import socket
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

import numpy as np
import onnx
from tritonclient import grpc, http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import processes
from keel_cli import Array

HOST = "127.0.0.1"
CLIENTS = 16
CONFIG = """
backend: "python"
max_batch_size: 16
dynamic_batching {{ max_queue_delay_microseconds: 2000000 }}
instance_group {{ kind: KIND_{kind} }}
parameters {{ key: "memory" value {{ string_value: "256MiB" }} }}
"""
# The mean of each filter's response, and that plus the row of a table that `style` picks.
MODEL = """
<ir_version: 8, opset_import: ["": 17]>
served (float[batch, 3, height, width] image, int64[batch] style)
    => (float[batch, 8] features, float[batch, 8] styled) {
  responses = Conv(image, filters)
  features = ReduceMean<axes = [2, 3], keepdims = 0>(responses)
  offsets = Gather(table, style)
  styled = Add(features, offsets)
}
"""
RANDOM = np.random.default_rng(0)
FILTERS = RANDOM.standard_normal((8, 3, 3, 3), np.float32)
TABLE = RANDOM.standard_normal((CLIENTS, 8), np.float32)


def write_repository(folder: Path, kind: str) -> None:
    model = onnx.parser.parse_model(MODEL)
    for name, weights in {"filters": FILTERS, "table": TABLE}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    unbatched = f'backend: "python"\ninstance_group {{ kind: KIND_{kind} }}\n'
    for name, config in {"batched": CONFIG.format(kind=kind), "plain": unbatched}.items():
        (folder / name / "1").mkdir(parents=True)
        (folder / name / "config.pbtxt").write_text(config)
        (folder / name / "1/model.py").write_text("from keel.triton import TritonPythonModel\n")
        onnx.save(model, folder / name / "1/model.onnx")


def folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        sys.exit(f"needs the package {package}")
    return Path(spec.origin).parent.absolute()


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def server(work: Path) -> Iterator[dict[str, str]]:
    """Gives the address of each protocol. The wheel leaves its user to choose a Python's stub."""
    wheel = folder_of("pytriton") / "tritonserver"
    shutil.copytree(wheel / "backends", work / "backends")
    (work / "backends/python/keel").symlink_to(folder_of("keel"))  # The stub ignores PYTHONPATH.
    version = sysconfig.get_python_version()
    for stub in (wheel / "python_backend_stubs" / version).iterdir():
        shutil.copy(stub, work / "backends/python")
    ports = {protocol: free_port() for protocol in ("http", "grpc", "metrics")}
    words = [
        wheel / "bin/tritonserver",
        f"--model-repository={work / 'models'}",
        f"--backend-directory={work / 'backends'}",
        f"--backend-config=python,shm-region-prefix-name={work.name}",
        *(f"--{protocol}-address={HOST}" for protocol in ports),
        *(f"--{protocol}-port={port}" for protocol, port in ports.items()),
        "--allow-gpu-metrics=false",
        "--allow-sagemaker=false",
        "--allow-vertex-ai=false",
    ]
    libraries = [wheel.parents[1] / "nvidia_pytriton.libs", sysconfig.get_config_var("LIBDIR")]
    settings = {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    try:
        with processes.Process(words, settings, timeout=120) as process:
            try:
                process.wait_until(lambda: "Started Metrics Service" in process.complaints())
            except processes.ProcessError:
                sys.exit(process.complaints())  # The cause is far from the end.
            yield {protocol: f"{HOST}:{port}" for protocol, port in ports.items()}
    finally:
        for region in Path("/dev/shm").glob(f"*{work.name}*"):  # It is killed, and leaves these.
            region.unlink()


def expected(image: Array, style: Array) -> dict[str, Array]:
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), axis=(2, 3))
    features = np.einsum("nchwij,kcij->nkhw", windows, FILTERS).mean((2, 3))
    return {"features": features, "styled": features + TABLE.take(style.ravel(), 0, mode="clip")}


def ask(
    protocol: Any, address: str, model: str, image: Array, style: Array, outputs: list[str]
) -> str:
    """Gives "right", "wrong", or the server's error."""
    inputs = []
    for name, array in {"image": image, "style": style}.items():
        inputs.append(protocol.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array)
    wanted = [protocol.InferRequestedOutput(name) for name in outputs]
    with protocol.InferenceServerClient(address) as client:
        try:
            result = client.infer(model, inputs, outputs=wanted or None)
        except InferenceServerException as error:
            return str(error)
    right = expected(image, style)
    agree = [np.allclose(result.as_numpy(key), right[key], atol=1e-4) for key in outputs or right]
    return "right" if all(agree) else "wrong"


def checks(addresses: dict[str, str]) -> Iterator[tuple[str, bool, object]]:
    def metric(name: str) -> int:
        with build_opener(ProxyHandler({})).open(f"http://{addresses['metrics']}/metrics") as page:
            lines = page.read().decode().splitlines()
        (line,) = (line for line in lines if line.startswith(f'{name}{{model="batched"'))
        return int(line.split()[-1])

    def all_at_once(protocol: Any, styles: list[int], outputs: list[str]) -> tuple[list[str], int]:
        """Each client's answer, and how many batches there were."""
        address = addresses["http" if protocol is http else "grpc"]
        images = RANDOM.standard_normal((CLIENTS, 1, 3, 32, 48), np.float32)
        before = metric("nv_inference_exec_count")
        with ThreadPoolExecutor(CLIENTS) as threads:
            answers = [
                threads.submit(
                    ask, protocol, address, "batched", image, np.array([[style]]), outputs
                )
                for image, style in zip(images, styles, strict=True)
            ]
        return [each.result() for each in answers], metric("nv_inference_exec_count") - before

    styles, right = [*range(CLIENTS)], ["right"] * CLIENTS
    for name, protocol in {"gRPC": grpc, "HTTP": http}.items():
        answers, batches = all_at_once(protocol, styles, [])
        yield (
            f"{CLIENTS} clients over {name}",
            answers == right and batches == 1,
            f"{batches} batch",
        )

    styles[5] = 99
    answers, batches = all_at_once(grpc, styles, [])
    failure = answers.pop(5)
    fails_alone = answers == right[1:] and batches == 1 and "invalid_input" in failure
    yield "a bad index fails alone in its batch", fails_alone, failure
    answers, _ = all_at_once(grpc, styles, ["features"])
    yield "an output that nobody asks for is not computed", answers == right, set(answers)

    image = RANDOM.standard_normal((3, 3, 9, 7), np.float32)
    for model, style in {
        "batched": np.array([[2], [0], [1]]),
        "plain": np.array([2, 0, 1]),
    }.items():
        answer = ask(grpc, addresses["grpc"], model, image, style, [])
        yield f"three images in one request to the {model} model", answer == "right", answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    failures = 0
    with tempfile.TemporaryDirectory(prefix="keel") as work:
        write_repository(Path(work, "models"), "CPU" if options.device == "cpu" else "GPU")
        with server(Path(work)) as addresses:
            for name, passed, detail in checks(addresses):
                print(f"{'passed' if passed else 'FAILED'}  {name}: {detail}", flush=True)
                failures += not passed
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
