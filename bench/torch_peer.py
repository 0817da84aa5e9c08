"""Times PyTorch on one workload, with inputs and outputs on the GPU.

The modes in FP16 are eager, graph (eager, replayed as a CUDA graph), compile (Inductor with frozen
weights, replayed so too) and autotune (that with max-autotune). Those on float32 are tf32, which is
compile with TF32, and fp32, which is graph without it. Modes of one precision can share a process.
"""

import argparse
import copy
import fcntl
import os
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config

import arguments
import peer
import workloads

PRECISIONS = dict.fromkeys(["eager", "graph", "compile", "autotune"], "fp16")
PRECISIONS |= {"tf32": "tf32", "fp32": "fp32"}
COMPILED = {"compile", "autotune", "tf32"}

Run = Callable[[], object]


def device_ms(run: Run) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


def captured(run: Run) -> Run:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return lambda: graph.replay()


def compiled(net: Any, mode: str, static: bool) -> Any:
    torch._inductor.config.freezing = True
    settings = {"freezing": True, "max_autotune": mode == "autotune"}
    if static:
        return torch.compile(net, dynamic=False, options=settings)
    net = copy.deepcopy(net)
    net.net.backbone = torch.compile(net.net.backbone, dynamic=False, options=settings)
    return net


def choose_kernels(run: Run, lock: Path, dtype: Any) -> int:
    """Lets cuDNN time its kernels while no other peer does. Gives an eager run's peak in MiB."""
    x = torch.ones(8, 8, 8, 8, device="cuda", dtype=dtype).to(memory_format=torch.channels_last)
    torch.nn.functional.conv2d(x @ x, x)  # The libraries load before the lock is taken.
    torch.backends.cudnn.benchmark = True
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        run()
        torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    run()
    torch.cuda.empty_cache()
    return int(torch.cuda.max_memory_allocated()) >> 20


def report_failure(mode: str, error: Exception) -> None:
    traceback.print_exc()
    peer.say(mode=mode, error=f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")


def measure(options: argparse.Namespace, precision: str) -> None:
    workload, on_gpu = workloads.find(options.name), options.device == "cuda"
    net, inputs = workload.instantiate()
    half = precision == "fp16" and workload.static and on_gpu  # The others use autocast.
    dtype = torch.float16 if half else torch.float32
    layout = torch.channels_last if inputs[0].dim() == 4 else torch.channels_last_3d
    place = {"device": options.device, "dtype": dtype, "memory_format": layout}
    net, inputs = net.to(**place), [x.to(**place) for x in inputs]
    if precision != "fp16":
        torch.backends.cudnn.allow_tf32 = precision == "tf32"
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    peak_mib = choose_kernels(partial(net, *inputs), options.lock, dtype) if on_gpu else 0
    if options.wait:
        os.nice(5)  # The lock's holder and the exports go before those that compile.

    ready = {}
    for mode in options.modes:
        began = time.monotonic()
        try:
            run: Run = partial(
                compiled(net, mode, workload.static) if mode in COMPILED else net, *inputs
            )
            for _ in range(3):
                run()
            if on_gpu:
                torch.cuda.synchronize()
                torch.cuda.empty_cache()
            ready[mode] = run, time.monotonic() - began
        except Exception as error:
            report_failure(mode, error)

    peer.wait_for_turn(options)
    for mode, (run, ready_s) in ready.items():
        try:
            replayed = on_gpu and workload.static and mode != "eager"
            sample = partial(
                device_ms if on_gpu else peer.host_ms, captured(run) if replayed else run
            )
            ms = peer.gpu_median_ms(sample, options.seconds)
            peer.say(
                mode=mode, ms=ms, ready_s=ready_s, peak_mib=peak_mib, version=torch.__version__
            )
        except Exception as error:
            report_failure(mode, error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", type=arguments.workload)
    parser.add_argument("modes", nargs="+", choices=PRECISIONS)
    parser.add_argument("--lock", type=Path, default=os.devnull, help="a file that peers share")
    peer.add_gpu_arguments(parser)
    options = parser.parse_args()
    precision, *others = {PRECISIONS[mode] for mode in options.modes}
    if others:
        parser.error("the modes must have one precision")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.exit(1, "PyTorch finds no GPU\n")
    torch.set_num_threads(min(2, torch.get_num_threads()))
    with torch.no_grad():
        measure(options, precision)


if __name__ == "__main__":
    main()
