"""Prints the relative L2 error of Keel's FP32 on a GPU, and of PyTorch's, against float64.

PyTorch has TF32 off. Needs torch, torchvision, timm and onnx.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import arguments
import cases
import export
import keel_cli
import measures
import workloads

NAMES = ["resnet50-b1", "vit384-b2", "yolov4-tiny", "rife-1080p"]


def torch_outputs(net: Any, inputs: list[Path], dtype: torch.dtype) -> list[keel_cli.Array]:
    tensors = [torch.from_numpy(np.load(path)).to("cuda", dtype) for path in inputs]
    results = net.to("cuda", dtype)(*tensors)
    return [x.cpu().numpy() for x in ([results] if torch.is_tensor(results) else results)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", type=arguments.workload, help=f"default: {', '.join(NAMES)}"
    )
    parser.add_argument("--device", default="cuda", help="default: %(default)s")
    arguments.add_work(parser)
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    options.work.mkdir(parents=True, exist_ok=True)
    print("| Workload | Keel | PyTorch |\n| --- | --- | --- |")
    for name in options.names or NAMES:
        case = cases.find(name)
        model = export.ensure(case.model, options.work)
        net, _ = workloads.find(name).instantiate()
        with tempfile.TemporaryDirectory() as folder:
            inputs = case.write_inputs(Path(folder))
            keel = keel_cli.outputs(options.keel, model, inputs, options.device, "fp32")
            single = torch_outputs(net, inputs, torch.float32)
            # RIFE casts its coordinates to float32, and the reference must not share that rounding.
            with mock.patch.object(torch.Tensor, "float", torch.Tensor.double):
                exact = torch_outputs(net, inputs, torch.float64)
        errors = [f"{measures.relative_l2(each, exact):.2e}" for each in (keel, single)]
        print(f"| {name} | {' | '.join(errors)} |", flush=True)


if __name__ == "__main__":
    main()
