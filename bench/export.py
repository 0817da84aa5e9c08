"""Writes workloads as ONNX files with FP32 inputs. Needs what requirements/bench.txt lists."""

import argparse
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import arguments
import processes
import workloads
from workloads import Workload


def path_of(name: str, folder: Path) -> Path:
    return folder / f"{workloads.stem(workloads.find(name).served_by or name)}.onnx"


def ensure(name: str, folder: Path, timeout: float = processes.TIMEOUT) -> Path:
    """Exports in another process, unless the file is there."""
    path = path_of(name, folder)
    if not path.exists():
        processes.run_script("export", name, f"--work={folder}", niceness=2, timeout=timeout)
    return path


def write(workload: Workload, path: Path) -> None:
    import torch

    net, inputs = workload.instantiate()
    names = list(workload.inputs)
    if workload.opset is None:
        torch.onnx.export(
            net, tuple(inputs), path, input_names=names, external_data=False, verbose=False
        )
        return
    axes = {
        key: {2: f"{prefix}height", 3: f"{prefix}width"}
        for key, prefix in workload.open_sides.items()
    }
    torch.onnx.export(
        net,
        tuple(x[..., :64, :96] if axes else x for x in inputs),
        path,
        input_names=names,
        output_names=list(workload.outputs) or None,
        dynamic_axes=axes or None,
        opset_version=workload.opset,
        dynamo=False,
    )


def write_from_one_image(workload: Workload, path: Path) -> None:
    import onnx

    ((name, (batch, *image)),) = workload.inputs.items()
    write(replace(workload, inputs={name: (1, *image)}), path)
    model = onnx.load(path)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = batch
    onnx.save(model, path)


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", type=arguments.workload)
    arguments.add_work(parser)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")  # The exporter's notes on tracing.
    torch.set_num_threads(min(4, len(processes.CORES)))
    for name in options.names:
        workload, path = workloads.find(name), path_of(name, options.work)
        with tempfile.TemporaryDirectory(dir=options.work) as folder:
            partial = Path(folder, path.name)
            (write_from_one_image if workload.traces_one else write)(workload, partial)
            partial.replace(path)
        print(path)


if __name__ == "__main__":
    main()
