"""Times PyTorch on float32 as the workloads' torch_peer.py does in FP16: torch_float32.py NAME MODE

MODE is tf32, for torch.compile with TF32, or fp32, for eager PyTorch without it. Both are replayed
as a CUDA graph. That folder must be on PYTHONPATH. Prints one JSON line.
"""

import fcntl
import importlib
import json
import sys
import tempfile
from pathlib import Path

import torch
import torch._inductor.config


def measure(name: str, mode: str) -> float:
    peer = importlib.import_module("torch_peer")
    net, inputs = peer.WORKLOADS[name].instantiate()
    place = {"device": "cuda", "memory_format": torch.channels_last}
    net, inputs = net.to(**place), [x.to(**place) for x in inputs]
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = mode == "tf32"
    torch._inductor.config.freezing = True
    folder = Path(tempfile.gettempdir()) / f"torch-peer-{mode}"
    folder.mkdir(exist_ok=True)

    with torch.no_grad(), (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # cuDNN picks its kernels by timing them.
        net(*inputs)
        fcntl.flock(lock, fcntl.LOCK_UN)
        compiled = net
        if mode == "tf32":
            compiled = torch.compile(net, dynamic=False, options={"freezing": True})
        try:
            for _ in range(3):
                compiled(*inputs)
            torch.cuda.synchronize()
        finally:
            peer.wait_for_peers(folder)
        fcntl.flock(lock, fcntl.LOCK_EX)
        return float(peer.median_ms(peer.captured(lambda: compiled(*inputs))))


if __name__ == "__main__":
    print(json.dumps({"ms": measure(*sys.argv[1:3])}))
