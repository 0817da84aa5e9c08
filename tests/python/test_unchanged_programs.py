"""Programs that import `onnxruntime`, under `python -m keel.onnxruntime`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import keel


def words_printed(folder, program, *arguments, flags=(), **options):
    (folder / "script.py").write_text(program)
    command = sys.executable, *flags, "-m", "keel.onnxruntime", folder / "script.py", *arguments
    return subprocess.check_output(command, text=True, **options).split()


PROGRAM = """
import multiprocessing, sys
from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

def origin():
    return InferenceSession.__module__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(origin(), pool.apply(origin), InvalidArgument.code, *sys.argv[1:])
"""


def test_a_program_and_its_children_run_unchanged(tmp_path):
    printed = words_printed(tmp_path, PROGRAM, "-x")
    assert printed == [*["keel.onnxruntime.session"] * 2, "invalid_input", "-x"]


PROBES = """
import importlib.metadata, importlib.util
print(*map(importlib.metadata.version, ["onnxruntime", "onnxruntime-gpu"]))
print(importlib.util.find_spec("onnxruntime").name)
import onnxruntime
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
print(InferenceSession is onnxruntime.InferenceSession, onnxruntime.get_build_info().split()[0])
print(onnxruntime.capi.onnxruntime_pybind11_state.InvalidProtobuf.code)
print(importlib.util.find_spec("onnxruntime.quantization"))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="makes a symbolic link")
def test_it_counts_as_installed_where_onnx_runtime_is_not(tmp_path):
    (tmp_path / "numpy").symlink_to(Path(np.__file__).parent)
    # With only what a wheel can have.
    left_out = shutil.ignore_patterns("*.dist-info", "__pycache__", "bin")
    shutil.copytree(Path(keel.__file__).parent, tmp_path / "keel", ignore=left_out)
    printed = words_printed(
        tmp_path, PROBES, flags=["-S"], env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    versions = [keel.onnxruntime.__version__] * 2
    assert printed == [*versions, "onnxruntime", "True", "Keel", "invalid_model", "None"]


QUANTISER = """
import sys
import numpy, onnxruntime.backend, onnxruntime.tools.onnx_model_utils
from onnxruntime import quantization

model, image, prepared, quantised = sys.argv[1:]

class Samples(quantization.CalibrationDataReader):
    feeds = iter([{"image": numpy.load(image)}])
    def get_next(self):
        return next(self.feeds, None)

quantization.quant_pre_process(model, prepared, skip_symbolic_shape=True)
quantization.quantize_static(prepared, quantised, Samples())
print(quantization.__name__, type(onnxruntime.backend.prepare(quantised)._session).__module__)
"""


def test_onnx_runtimes_own_quantiser_calibrates_on_keel(conv, tmp_path):
    # On Windows, the `onnx` package infers shapes only for paths in ASCII.
    names = "prepared.onnx", "quantised.onnx"
    printed = words_printed(tmp_path, QUANTISER, conv.model, conv.input, *names, cwd=tmp_path)
    assert printed == ["onnxruntime.quantization", "keel.onnxruntime.session"]
    options = onnxruntime.SessionOptions()  # Its fused kernels saturate on some processors.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(tmp_path / names[1], options)
    (features,) = session.run(None, {"image": np.load(conv.input)})
    np.testing.assert_allclose(features, conv.expected, atol=0.02 * conv.expected.max())
