"""Runs the fuzzers that `make fuzz` builds, one after another, and stops at a finding.

The first seeds are the small files that the command's tests write, and a node of each operator.
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from list_operators import PAGE

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build-fuzz"
SUFFIXES = {"onnx": [".onnx"], "darknet": [".cfg"], "npy": [".npy", ".pb"]}
SEEDING_TESTS = ["darknet", "data_dependence", "import", "operators", "run"]
LONGEST_INPUT = 8192
KIND = onnx.defs.OpSchema.AttrType
PLAIN_ATTRIBUTES = {KIND.INT: 1, KIND.INTS: [1, 1], KIND.FLOAT: 0.5, KIND.FLOATS: [0.5, 2.0]}


def written_by_tests() -> Iterator[tuple[str, bytes]]:
    with tempfile.TemporaryDirectory() as folder:
        tests = [f"tests/cli/test_{name}.py" for name in SEEDING_TESTS]
        pytest = [sys.executable, "-m", "pytest", "-q", "--basetemp", folder]
        subprocess.run([*pytest, "-k", "not trained", *tests], cwd=ROOT, check=True)
        for file in Path(folder).rglob("*.*"):
            if file.is_file() and not file.is_symlink() and file.stat().st_size <= LONGEST_INPUT:
                yield file.suffix, file.read_bytes()


def model_of(schema: onnx.defs.OpSchema, shape: list[int], size: int | str | None) -> bytes:
    """With `size` as the first extent of its first input. With None, that is a constant too."""
    attributes = {
        name: PLAIN_ATTRIBUTES[attribute.type]
        for name, attribute in schema.attributes.items()
        if attribute.type in PLAIN_ATTRIBUTES and (attribute.required or len(shape) == 4)
    }
    weights = [
        numpy_helper.from_array(
            np.ones(shape, "f4") if "tensor(float)" in each.types else np.int64([1, 2]), each.name
        )
        for each in schema.inputs
    ]
    names = [weight.name for weight in weights]
    inputs = []
    if weights and size is not None:
        fed = weights.pop(0)
        inputs = [helper.make_tensor_value_info(fed.name, fed.data_type, [size, *fed.dims[1:]])]
    node = helper.make_node(schema.name, names, ["y"])
    node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
    graph = helper.make_graph([node], "", inputs, [onnx.ValueInfoProto(name="y")], weights)
    opsets = [helper.make_opsetid("", schema.since_version)]
    return bytes(helper.make_model(graph, opset_imports=opsets).SerializeToString())


def single_nodes() -> Iterator[tuple[str, bytes]]:
    for name in sorted(set(re.findall(r"`(\w+)`", PAGE.read_text()))):
        if onnx.defs.has(name):
            for shape in ([2, 2], [2, 2, 2], [2, 2, 2, 2]):
                for size in (2, "n", None):
                    yield ".onnx", model_of(onnx.defs.get_schema(name), shape, size)


def write_seeds(folder: Path) -> None:
    seeds = [*written_by_tests(), *single_nodes()]
    for reader, suffixes in SUFFIXES.items():
        (folder / reader).mkdir(parents=True)
        for suffix, content in seeds:
            if suffix in suffixes:
                (folder / reader / hashlib.sha256(content).hexdigest()).write_bytes(content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", default=list(SUFFIXES), help="onnx, darknet or npy")
    parser.add_argument("--seconds", type=int, default=60, help="for each")
    arguments = parser.parse_args()
    if not (corpus := BUILD / "corpus").exists():
        write_seeds(corpus)
    for reader in arguments.readers:
        done = subprocess.run(
            [
                BUILD / f"bin/fuzz_{reader}",
                corpus / reader,
                f"-max_total_time={arguments.seconds}",
                f"-max_len={LONGEST_INPUT}",
                f"-artifact_prefix={BUILD}/{reader}-",
                "-timeout=120",
                "-rss_limit_mb=4096",
                "-print_final_stats=1",
            ],
            env=os.environ | {"UBSAN_OPTIONS": "print_stacktrace=1"},
        )
        if done.returncode:
            sys.exit(f"fuzz_{reader} has a finding, whose input is in {BUILD}")


if __name__ == "__main__":
    main()
