"""Fixtures for tests that drive the `keel` binary.

KEEL_BIN names the binary (default: build/bin/keel) and KEEL_DEVICE the device (default: cpu).
KEEL_SANITIZERS lists those that the binary was built with.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from models import convolution

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

ROOT = Path(__file__).resolve().parents[1]
os.environ.setdefault("KEEL_CACHE_DIR", str(ROOT / "build/kernel_cache"))  # Not the user's.
# The CPU's kernels are then tens of times slower.
SANITIZED = bool(os.environ.get("KEEL_SANITIZERS"))
MAPS = "segment", "depth"
PIPELINES = "classify", "detect", *MAPS, "embed", "match", "interpolate", "upscale", "eval"
ENGINE_COMMANDS = "run", "bench", "plan", "build", "check", *PIPELINES


def pytest_addoption(parser):
    parser.addoption("--shard", default="1/1", help="I/N runs every Nth file, from the Ith")


def pytest_collection_modifyitems(config, items):
    index, count = map(int, config.getoption("shard").split("/"))
    files = sorted({item.path for item in items})[index - 1 :: count]
    items[:] = [item for item in items if item.path in files]


def missing(reason):
    """Skips a test that lacks something, unless that is under CI."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def command_for(program):
    """Elsewhere, a Windows program runs under Wine."""
    needs_wine = Path(program).suffix == ".exe" and sys.platform != "win32"
    return [ROOT / "scripts/wine.sh", program] if needs_wine else [program]


class Keel:
    """Runs `keel` in a scratch folder, on the tests' device unless the call names one."""

    def __init__(self, device, folder):
        self.binary = Path(os.environ.get("KEEL_BIN", ROOT / "build/bin/keel")).resolve()
        self.device = device
        self.folder = folder

    def __call__(self, *words, env=None, stdout=subprocess.PIPE):
        """The finished process. A signal or a sanitizer's report fails the test."""
        words = [str(word) for word in words]
        if words and words[0] in ENGINE_COMMANDS and "--device" not in words:
            words[1:1] = ["--device", self.device]
        done = subprocess.run(
            [*command_for(self.binary), *words],
            cwd=self.folder,
            env=os.environ | (env or {}),
            stdout=stdout,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            timeout=1200,
        )
        assert done.returncode in (0, 1, 2), done.stderr
        return done

    def text(self, *words, **options):
        """The standard output of a command that must succeed."""
        done = self(*words, **options)
        assert done.returncode == 0, done.stderr + done.stdout
        return done.stdout

    def json(self, *words, **options):
        return json.loads(self.text(*words, "--json", **options))

    def lines(self, *words, **options):
        """The objects of a command that prints one for each image."""
        return [json.loads(line) for line in self.text(*words, "--json", **options).splitlines()]

    def error(self, code, *words, **options):
        """The message of a command that must fail with `code`."""
        done = self(*words, **options)
        assert done.returncode == (2 if code == "usage" else 1), done.stderr
        assert done.stderr.startswith(f"error[{code}]: "), done.stderr
        return done.stderr

    def outputs(self, model, *words):
        """The arrays that `keel run` writes."""
        report = self.json("run", model, *words, "-o", "out")
        return [np.load(self.folder / output["file"]) for output in report["outputs"]]

    def check(self, *words):
        """The cases of `keel check`, passed or not, by folder name: {"status", "detail"}."""
        done = self("check", *words, "--json")
        assert done.stdout, done.stderr
        cases = json.loads(done.stdout)["cases"]
        assert (done.returncode == 0) == all(case["status"] == "passed" for case in cases)
        return {Path(case["folder"]).name: case for case in cases}


@pytest.fixture(scope="session")
def device():
    return os.environ.get("KEEL_DEVICE", "cpu")


def instruction_sets():
    """The values of KEEL_CPU_ISA that differ on this processor, or None for another device."""
    if os.environ.get("KEEL_DEVICE", "cpu") != "cpu":
        return [None]
    flags = Path("/proc/cpuinfo").read_text().split()
    needs = {"amx": "amx_bf16", "avx512": "avx512bw", "avx2": "avx2"}
    return [*(name for name, flag in needs.items() if flag in flags), "baseline"]


@pytest.fixture(params=instruction_sets())
def each_isa(request, monkeypatch):
    """Repeats a test with each instruction set."""
    if request.param:
        monkeypatch.setenv("KEEL_CPU_ISA", request.param)


@pytest.fixture
def keel(device, tmp_path):
    return Keel(device, tmp_path)


@pytest.fixture(scope="module")
def module_keel(device, tmp_path_factory):
    """For a module's fixture that runs many cases in one call."""
    return Keel(device, tmp_path_factory.mktemp("keel"))


@pytest.fixture(scope="session")
def shared():
    """The folder of test data beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        missing(f"needs the test data in {folder}, which is not part of the repository")
    return folder


@pytest.fixture
def conv(tmp_path):
    return convolution(tmp_path)
