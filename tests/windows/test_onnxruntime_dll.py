"""One Windows client binary, on Microsoft's onnxruntime.dll and on Keel's."""

import shutil

import pytest

from conftest import ROOT, command_for, missing
from ort_client import assert_agree, run_client
from zoo import ONNX_MODELS, data_of

MICROSOFTS = ROOT / ".deps/windows-wheels/onnxruntime/capi/onnxruntime.dll"


@pytest.fixture(scope="module")
def clients(module_keel):
    """The command of each copy of the client, which has one of the libraries beside it."""
    program = module_keel.binary.with_name("onnxruntime-client.exe")
    if not program.exists():
        missing("needs ONNX Runtime's headers, which `make test` fetches with micromamba")
    libraries = {"keel": program.parents[1] / "lib/onnxruntime/onnxruntime.dll", "real": MICROSOFTS}
    for name, library in libraries.items():
        (module_keel.folder / name).mkdir()
        for file in (program, library):
            shutil.copy(file, module_keel.folder / name)
    return {name: command_for(module_keel.folder / name / program.name) for name in libraries}


@pytest.mark.parametrize("name", ONNX_MODELS)
def test_the_zoo_gives_the_same_answers(clients, shared, tmp_path, name):
    inputs, expected = data_of(shared / "zoo" / name)
    original = shared / "zoo" / name / "model.onnx"
    model = shutil.copy(original, tmp_path / "модель.onnx")
    version, lines, outputs = run_client([*clients["keel"], model, "cpu"], inputs, tmp_path)
    # Microsoft's library refuses a model's path that the system's code page cannot spell.
    real = run_client([*clients["real"], original, "cpu"], inputs, tmp_path)
    assert version != real[0]
    assert lines == real[1]
    assert_agree(name, outputs, expected)
    assert_agree(name, outputs, real[2])
