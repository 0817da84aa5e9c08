"""Runs the node tests of the installed `onnx` package on Keel and on ONNX Runtime.

Lists those that only ONNX Runtime passes. FOLDER keeps the cases, and ONNX Runtime's verdicts,
for the next call.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case import node

ROOT = Path(__file__).resolve().parents[1]
ATOL, RTOL = 1e-5, 1e-3


def is_in_scope(model: onnx.ModelProto) -> bool:
    """Not training or classical machine learning, and with tensors of numbers at both ends."""
    domains = {opset.domain for opset in model.opset_import}
    return not domains & {"ai.onnx.ml", "ai.onnx.preview.training"} and all(
        port.type.tensor_type.elem_type not in (TensorProto.UNDEFINED, TensorProto.STRING)
        for port in (*model.graph.input, *model.graph.output)
    )


def as_array(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


# Tensors cross as bytes, as ONNX Runtime converts none of the narrow types from or to NumPy.
def to_runtime(array: Any) -> Any:
    tensor = numpy_helper.from_array(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    if array.size:
        ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return value


def from_runtime(value: Any) -> Any:
    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return as_array(TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data))


def runtime_passes(model: onnx.ModelProto, inputs: list[Any], outputs: list[Any]) -> bool:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        feed = {port.name: to_runtime(x) for port, x in zip(model.graph.input, inputs, strict=True)}
        results = [from_runtime(value) for value in session.run_with_ort_values(None, feed)]
    except Exception:  # Its errors have no other common base.
        return False
    return all(
        got.shape == expected.shape
        and np.allclose(got.astype(float), expected.astype(float), RTOL, ATOL, equal_nan=True)
        for got, expected in zip(results, outputs, strict=True)
    )


def write_cases(folder: Path) -> dict[str, bool]:
    """Whether ONNX Runtime passes each."""
    verdicts = {}
    for case in node.collect_testcases(""):
        if not case.model or not case.data_sets or not is_in_scope(case.model):
            continue
        inputs, outputs = ([as_array(x) for x in side] for side in case.data_sets[0])
        data = folder / case.name / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, data.parent / "model.onnx")
        for side, arrays in (("input", inputs), ("output", outputs)):
            for i, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{side}_{i}.pb")
        verdicts[case.name] = runtime_passes(case.model, inputs, outputs)
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keel", type=Path, default=ROOT / "build/bin/keel")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    record = arguments.folder / "onnxruntime.json"
    if not record.exists():
        record.write_text(json.dumps(write_cases(arguments.folder)))
    theirs = {name for name, passed in json.loads(record.read_text()).items() if passed}

    flags = f"--device={arguments.device}", f"--atol={ATOL}", f"--rtol={RTOL}", "--json"
    report = subprocess.run(
        [arguments.keel, "check", arguments.folder, *flags], stdout=subprocess.PIPE, check=False
    )
    cases = {Path(case["folder"]).name: case for case in json.loads(report.stdout)["cases"]}
    ours = {name for name, case in cases.items() if case["status"] == "passed"}
    for name in sorted(theirs - ours):
        print(f"{name}: {cases[name]['detail']}")
    print(
        f"Of {len(cases)} cases of onnx {onnx.__version__}, Keel passes {len(ours)},"
        f" ONNX Runtime {onnxruntime.__version__} passes {len(theirs)},"
        f" and both pass {len(ours & theirs)}."
    )
    sys.exit(bool(theirs - ours))


if __name__ == "__main__":
    main()
