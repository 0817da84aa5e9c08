"""Over a fake nvcuda.dll, and NVIDIA's real NVRTC for Windows."""

import shutil

import pytest

from conftest import ROOT
from windows_python import WHEELS, install_package, run_python

NVRTC = WHEELS / "nvidia/cuda_nvrtc"


@pytest.fixture
def driver(keel):
    """It is installed in Wine's system folder while a test runs."""
    keel.text("--version")  # That folder exists once Wine has run.
    fake = keel.binary.parents[1] / "fake_driver/nvcuda.dll"
    installed = ROOT / ".deps/wine/drive_c/windows/system32/nvcuda.dll"
    shutil.copy(fake, installed)
    yield fake
    installed.unlink()


def refusal(keel, conv, **options):
    words = "bench", conv.model, "-i", conv.input, "--device", "cuda"
    return keel.error("device_unavailable", *words, **options)


def test_a_model_builds_and_launches_with_a_toolkits_nvrtc(keel, driver, conv, tmp_path):
    toolkit = {"CUDA_PATH": f"Z:{NVRTC}", "KEEL_CACHE_DIR": str(tmp_path / "cache")}
    report = keel.json(
        "run", conv.model, "-i", conv.input, "-o", "out", "--device", "cuda", env=toolkit
    )
    assert report["device"] == "cuda:0"
    assert list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize("folder", ["nvidia/cuda_nvrtc/bin", "torch/lib"])
def test_python_finds_nvrtc_in_another_wheel(keel, driver, conv, folder):
    site = install_package(keel)
    (site / folder).parent.mkdir(parents=True)
    (site / folder).symlink_to(NVRTC / "bin")
    program = f"""
import keel
for isolate in (False, True):
    print(keel.load({conv.model.name!r}, device="cuda", isolate=isolate).engine.device)
"""
    assert run_python(site, "-c", program).split() == ["cuda:0"] * 2
    words = "plan", conv.model.name, "-i", conv.input.name, "--device", "cuda"
    assert "cuda:0" in run_python(site, "-m", "keel", *words)


def test_nvrtc_is_not_taken_from_the_current_folder(keel, driver, conv, tmp_path):
    for library in (NVRTC / "bin").iterdir():
        (tmp_path / library.name).symlink_to(library)
    assert "NVRTC" in refusal(keel, conv)


def test_the_driver_is_taken_from_the_system_folder_alone(keel, conv, tmp_path):
    shutil.copy(keel.binary.parents[1] / "fake_driver/nvcuda.dll", tmp_path)
    listed = {"KEEL_CUDA_LIBRARY_PATH": f"Z:{tmp_path}", "WINEPATH": f"Z:{tmp_path}"}
    assert "nvcuda.dll" in refusal(keel, conv, env=listed)
