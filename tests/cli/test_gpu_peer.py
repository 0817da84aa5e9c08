"""bench/gpu_peer.py, on the CPU and with a model that is already in its work folder."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "bench/gpu_peer.py"
NAME = "timm:tiny:1:8"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")


class Bench:
    def __init__(self, keel, work):
        self.keel, self.work = keel, work
        self.write_model("Relu")

    def write_model(self, operator):
        text = f"""<ir_version: 8, opset_import: ["": 17]>
            tiny (float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) {{ y = {operator}(x) }}"""
        onnx.save(onnx.parser.parse_model(text), self.work / "timm-tiny-1-8.onnx")

    def __call__(self, *flags, status=0):
        words = [sys.executable, SCRIPT, NAME, "--device=cpu", "--seconds=0", "--peers"]
        words += [f"--work={self.work}", f"--keel={self.keel}", *flags]
        done = subprocess.run(words, capture_output=True, text=True, timeout=600)
        assert done.returncode == status, done.stderr + done.stdout
        return done.stdout

    def results(self):
        return json.loads((self.work / "results.json").read_text())["workloads"][NAME]

    def program(self, body):
        path = self.work / "program"
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path


@pytest.fixture
def bench(keel, tmp_path):
    if keel.binary.suffix == ".exe":
        pytest.skip("the benchmarks need a native keel")
    return Bench(keel.binary, tmp_path)


def test_later_commands_measure_only_what_is_missing(bench):
    bench("--skip-agreement")
    first = bench.results()
    assert set(first) == {"keel/fp16", "few-cores/fp16"}
    printed = bench("--peers", "onnxruntime")
    second = bench.results()
    assert second["keel/fp16"] == first["keel/fp16"]
    assert second["agreement/fp32"]["passed"]
    assert bench("--print") == printed
    bench("--peers", "onnxruntime", "--again", "keel")
    assert bench.results()["keel/fp16"] != first["keel/fp16"]
    assert bench.results()["onnxruntime/nhwc"] == second["onnxruntime/nhwc"]


def test_reference_follows_the_model(bench):
    bench("--tables=timm")
    bench.write_model("Neg")
    bench("--tables=timm", "--again=agreement")
    assert np.load(bench.work / "timm-tiny-1-8.expected.npz")["arr_0"].max() <= 0


def test_timeout_leaves_the_row_and_a_reason(bench):
    bench("--tables=timm", "--skip-agreement")
    baseline = f"--baseline={bench.program('sleep 600')}"
    printed = bench("--tables=timm", "--skip-agreement", baseline, "--timeout=1", status=1)
    assert f"| {NAME} |" in printed
    assert "- Baseline: keel bench timed out after 1 s" in printed


def test_limit_is_not_recorded_as_a_failure(bench):
    flags = "--tables=timm", "--skip-agreement"
    stuck = f"--keel={bench.program('sleep 600')}"
    assert "- Keel: not measured" in bench(*flags, stuck, "--limit=1", status=1)
    bench(*flags)


def test_precisions_choose_the_tables(bench):
    bench("--precisions=tf32", status=1)
    assert not (bench.work / "results.json").exists()
