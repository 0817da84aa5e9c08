"""Whole programs over a fake NVIDIA driver, whose kernels do nothing."""

import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from models import value, write_model, write_npy, write_pb
from pictures import mirror, picture_commands, saved, scene
from videos import pan, write_video

DRIVER_460 = {"FAKE_CUDA_VERSION": "11020", "FAKE_CUDA_ARCHITECTURE": "86"}
DRIVER_550 = {"FAKE_CUDA_VERSION": "12040", "FAKE_CUDA_ARCHITECTURE": "86"}
ADVICE = "install NVIDIA's driver 470 or later"


needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")


@pytest.fixture
def fake(keel, tmp_path):
    """The environment of a machine with that driver. The folder gets a model and its input."""
    nodes = [helper.make_node("Neg", ["x"], ["y"])]
    write_model(tmp_path / "model.onnx", nodes, [value("x", [2])], [value("y", [2])])
    write_npy(tmp_path / "x.npy", np.float32([1, 2]))
    driver = keel.binary.parents[1] / "fake_driver"
    nvrtc = Path(sysconfig.get_path("platlib"), "nvidia/cuda_nvrtc")
    if sys.platform != "win32":
        yield {"KEEL_CUDA_LIBRARY_PATH": f"{driver}:{nvrtc}/lib"}
        return
    if "WINEPREFIX" not in os.environ:
        pytest.skip("would put a fake driver in the system folder of a real Windows")
    installed = shutil.copy(driver / "nvcuda.dll", Path(os.environ["SYSTEMROOT"], "system32"))
    yield {"KEEL_CUDA_LIBRARY_PATH": f"{driver};{nvrtc}/bin"}
    Path(installed).unlink()


@pytest.fixture
def python(fake, tmp_path):
    def run(program, **machine):
        imports = "import os, keel, numpy as np, keel.onnxruntime as ort\nx = np.float32([1, 2])\n"
        done = subprocess.run(
            [sys.executable, "-c", imports + program],
            cwd=tmp_path,
            env=os.environ | fake | machine,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.mark.parametrize(
    "words",
    [
        "run model.onnx -i x.npy -o out",
        "bench model.onnx --seconds 0",
        "plan model.onnx",
        "build model.onnx -o model.keel",
        "check .",
    ],
)
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_command_says_why_it_takes_the_cpu(keel, fake, tmp_path, words, form):
    write_pb(tmp_path / "test_data_set_0/input_0.pb", np.float32([1, 2]))
    write_pb(tmp_path / "test_data_set_0/output_0.pb", np.float32([-1, -2]))
    said = subprocess.check_output(
        [keel.binary, *words.split(), *form],
        cwd=tmp_path,
        env=os.environ | fake | DRIVER_460,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert "running on the CPU" in said
    assert ADVICE in said


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_the_other_commands_say_so_too(keel, fake, tmp_path, form):
    photo, models = saved(scene(8, 8), tmp_path / "a.png"), picture_commands(tmp_path)
    commands = [
        [name, model, *[photo] * count, "-o", "b.png"] for name, (model, count) in models.items()
    ]
    clip = write_video(tmp_path / "a.apng", pan(2))
    commands += [
        ["interpolate", models["interpolate"][0], clip, "-o", "b.apng"],
        ["compare", "model.onnx"],
    ]
    for words in commands:
        said = subprocess.check_output(
            [keel.binary, *words, *form],
            cwd=tmp_path,
            env=os.environ | fake | DRIVER_460,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert ADVICE in said, words


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_pipeline_warns_its_caller_once(python, tmp_path, precision):
    program = f"""
import warnings, keel.vision
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    upscale = keel.vision.Upscaler({mirror(tmp_path).name!r}, precision={precision!r})
    for _ in range(2):
        upscale(np.ones((4, 4, 3), np.uint8))
for each in caught:
    print(each.category.__name__, each.filename, each.message)
"""
    (line,) = (line for line in python(program, **DRIVER_460).stdout.splitlines() if ADVICE in line)
    assert line.startswith("RuntimeWarning <string> running on the CPU")


@pytest.mark.parametrize(
    "program",
    [
        "print(keel.load('model.onnx').run(x)[0])",
        "print(keel.load('model.onnx', isolate=True).run(x)[0])",
        "s = ort.InferenceSession('model.onnx', providers=['CUDAExecutionProvider'])\n"
        "print(s.run(None, {'x': x})[0])",
        "s = ort.InferenceSession('model.onnx', providers=ort.get_available_providers())\n"
        "print(s.run(None, {'x': x})[0])",
    ],
)
def test_python_says_why_it_takes_the_cpu(python, program):
    done = python(program, **DRIVER_460)
    assert done.stdout == "[-1. -2.]\n"
    assert ADVICE in done.stderr


def test_choosing_the_cpu_is_not_warned_of(python):
    assert not python("keel.load('model.onnx', device='cpu')", **DRIVER_460).stderr


@pytest.mark.parametrize(
    ("machine", "advice"),
    [
        (DRIVER_460 | {"FAKE_CUDA_ARCHITECTURE": "61"}, "470 to 580"),
        (DRIVER_550 | {"FAKE_CUDA_ARCHITECTURE": "52"}, "nothing that can be installed helps"),
        (DRIVER_460 | {"FAKE_CUDA_ARCHITECTURE": "72"}, "install JetPack 5 or later"),
    ],
)
def test_advice_fits_the_driver_and_the_card(keel, fake, machine, advice):
    assert advice in keel("doctor", env=fake | machine).stdout


def test_doctor_names_the_nvrtc_that_an_old_driver_needs(keel, fake):
    """No NVRTC 11 knows this card, so the advice is given even if one is found."""
    only_the_driver = fake["KEEL_CUDA_LIBRARY_PATH"].split(os.pathsep)[0]
    machine = {"FAKE_CUDA_VERSION": "11040", "FAKE_CUDA_ARCHITECTURE": "120"}
    said = keel("doctor", env=machine | {"KEEL_CUDA_LIBRARY_PATH": only_the_driver}).stdout
    assert "pip install nvidia-cuda-nvrtc-cu11" in said


@pytest.fixture
def layers(tmp_path):
    """A model with a convolution and a product."""
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["features"], pads=[1] * 4),
        helper.make_node("MatMul", ["features", "m"], ["y"]),
    ]
    inputs = [value("x", [1, 8, 8, 8]), value("w", [8, 8, 3, 3]), value("m", [8, 8])]
    write_model(tmp_path / "layers.onnx", nodes, inputs, [value("y", [1, 8, 8, 8])])
    return "layers.onnx", "--device", "cuda", "--seconds", "0", "--profile"


@pytest.mark.skipif(platform.machine() == "aarch64", reason="the older NVRTCs are not installed")
@pytest.mark.parametrize(
    ("cuda", "card", "family"),
    [("11040", 72, "wmma"), ("11070", 86, "mma"), ("12020", 61, "simt"), ("12080", 120, "mma")],
    ids=["470", "515", "535", "570"],
)
def test_a_model_builds_and_launches_on_older_drivers(keel, fake, layers, cuda, card, family):
    machine = {"FAKE_CUDA_VERSION": cuda, "FAKE_CUDA_ARCHITECTURE": str(card)}
    environment = fake | machine | {"KEEL_CUDA_LIBRARIES": "none"}
    report = keel.json("bench", *layers, "--precision", "fp16", env=environment)
    assert (report["card"], report["libraries"], report["warnings"]) == (f"sm_{card}", [], [])
    assert sum(each["kernel"].startswith(f"{family}_gemm") for each in report["kernels"]) == 2


def test_an_older_card_can_be_asked_for(keel, fake):
    words = "plan", "model.onnx", "--device", "cuda"
    assert keel.json(*words, env=fake | {"KEEL_CUDA_CARD": "sm_75"})["card"] == "sm_75"
    for name, text in [("CARD", "sm_120"), ("CARD", "86"), ("LIBRARIES", "all")]:
        setting = {f"KEEL_CUDA_{name}": text}
        assert f"KEEL_CUDA_{name}" in keel.error("invalid_input", *words, env=fake | setting)


def test_a_cudnn_for_a_newer_driver_is_passed_over(keel, fake):
    """Any cuDNN that the tests have is for CUDA 13."""
    report = keel.json("plan", "model.onnx", "--device", "cuda", env=fake | DRIVER_550)
    assert "cudnn" not in report["libraries"]
    assert not report["warnings"]


IN_A_CHILD = """
if not os.fork():
    try:
        print(work())
    except keel.DeviceUnavailableError as error:
        print(error)
    raise SystemExit
assert os.wait()[1] == 0
"""


@needs_fork
def test_listing_providers_leaves_the_gpu_to_children(python):
    program = """
assert ort.get_device() == "GPU" and "CUDAExecutionProvider" in ort.get_available_providers()
work = lambda: keel.load("model.onnx", device="cuda").engine.device
"""
    assert python(program + IN_A_CHILD).stdout == "cuda:0\n"


@needs_fork
@pytest.mark.parametrize("work", ["session.run(x)", "keel.load('model.onnx', device='cuda')"])
def test_a_child_is_told_that_the_gpu_is_its_parents(python, work):
    program = f"session = keel.load('model.onnx', device='cuda')\nwork = lambda: {work}"
    assert "was forked" in python(program + IN_A_CHILD + "session.run(x)").stdout


@pytest.mark.parametrize(
    ("providers", "environment", "precision"),
    [
        (["CUDAExecutionProvider"], {}, "tf32"),
        (["TensorrtExecutionProvider"], {}, "tf32"),
        ([("CUDAExecutionProvider", {"use_tf32": 0})], {}, None),
        (["TensorrtExecutionProvider", ("CUDAExecutionProvider", {"use_tf32": False})], {}, None),
        ([("TensorrtExecutionProvider", {"trt_fp16_enable": True})], {}, "fp16"),
        (["CUDAExecutionProvider"], {"NVIDIA_TF32_OVERRIDE": "0"}, None),
        (["CUDAExecutionProvider"], {"KEEL_OPTIONS": "cache=. precision=fp32"}, "fp32"),
        (["CPUExecutionProvider"], {}, None),
    ],
)
def test_the_providers_follow_use_tf32(python, providers, environment, precision):
    program = f"""
import glob, json
ort.InferenceSession("model.onnx", providers={providers}).run(None, {{"x": x}})
print(json.dumps(keel.Model(*glob.glob("*.keel")).inspect()["saved_options"]))
"""
    saved = json.loads(python(program, **{"KEEL_OPTIONS": "cache=."} | environment).stdout)
    assert saved.get("precision") == precision


def test_kernels_are_kept_on_disk_if_they_can_be(python, tmp_path):
    def files_after_a_run(folder):
        python("keel.load('model.onnx', device='cuda').run(x)", KEEL_CACHE_DIR=folder)
        return {file: file.stat().st_ino for file in tmp_path.glob(f"{folder}/*")}

    first = files_after_a_run("cache")
    assert first
    assert files_after_a_run("cache") == first
    for file in first:
        file.write_bytes(b"damaged")
    assert all(file.stat().st_size > 100 for file in files_after_a_run("cache"))
    assert not files_after_a_run("off")
    assert not files_after_a_run("x.npy/cache")
