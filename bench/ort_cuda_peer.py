"""Times ONNX Runtime's CUDA provider by the host's clock, with inputs and outputs on the device.

The mode `default` has no options, as in most programs, and multiplies in TF32. `nchw` and `nhwc`
prefer that layout, with a CUDA graph if the provider can capture one; they are meant for a model
that to_float16.py has converted. Needs onnxruntime-gpu.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

import peer

PROVIDERS = {"cuda": "CUDAExecutionProvider", "cpu": "CPUExecutionProvider"}
# The settings to try in turn, until one runs.
MODES: dict[str, list[dict[str, str]]] = {
    "default": [{}],
    "nchw": [{"prefer_nhwc": "0", "enable_cuda_graph": graph} for graph in "10"],
    "nhwc": [{"prefer_nhwc": "1", "enable_cuda_graph": graph} for graph in "10"],
}


def build(options: argparse.Namespace, settings: dict[str, str]) -> Callable[[], object]:
    provider = PROVIDERS[options.device]
    session = onnxruntime.InferenceSession(options.model, providers=[(provider, settings)])
    if session.get_providers()[0] != provider:
        sys.exit(f"{provider} did not load")
    session.disable_fallback()
    binding = session.io_binding()
    values = [
        onnxruntime.OrtValue.ortvalue_from_numpy(peer.load(path), options.device)
        for path in options.inputs
    ]
    for declared, value in zip(session.get_inputs(), values, strict=True):
        binding.bind_ortvalue_input(declared.name, value)
    for declared in session.get_outputs():
        binding.bind_output(declared.name, options.device)

    def run() -> object:
        session.run_with_iobinding(binding)
        return values  # They must live as long as the binding.

    for _ in range(3):
        run()
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", help="without one, only finds the provider")
    parser.add_argument("inputs", type=Path, nargs="*", help=".npy or .pb, in the model's order")
    parser.add_argument("--mode", choices=MODES, default="default")
    peer.add_gpu_arguments(parser)
    options = parser.parse_args()
    if PROVIDERS[options.device] not in onnxruntime.get_available_providers():
        sys.exit("onnxruntime-gpu is not installed")
    if not options.model:
        return
    onnxruntime.set_default_logger_severity(3)
    if options.device == "cuda":
        onnxruntime.preload_dlls()
    for settings in MODES[options.mode]:
        began = time.perf_counter()
        try:
            run = build(options, settings)
            break
        except Exception:  # It refuses to capture some models, with many types of error.
            if settings is MODES[options.mode][-1]:
                raise
    ready_s = time.perf_counter() - began
    peer.wait_for_turn(options)
    ms = peer.gpu_median_ms(partial(peer.host_ms, run), options.seconds)
    peer.say(mode=options.mode, ms=ms, ready_s=ready_s, version=onnxruntime.__version__, **settings)


if __name__ == "__main__":
    main()
