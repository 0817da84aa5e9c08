"""Runs that exceed their budget whole, and what `keel plan` says of them."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest
from onnx import TensorProto, helper

from conftest import SANITIZED
from models import value, write_model, write_npy


def least_budget(keel, *words):
    message = keel.error("out_of_memory", "plan", *words, "--memory", 1)
    return int(re.search(r"needs (\d+) bytes", message)[1])


def test_a_batch_is_split(keel, conv):
    words = conv.model, "-i", conv.input
    budget = keel.json("plan", *words)["peak_bytes"] - 4096
    plan = keel.json("plan", *words, "--memory", budget)
    assert plan["tiles"] > 1
    assert plan["peak_bytes"] <= budget < plan["weight_bytes"] + plan["untiled_arena_bytes"]
    run = keel.json("run", *words, "--memory", budget, "-o", "out")
    assert run["peak_bytes"] == plan["peak_bytes"]
    np.testing.assert_allclose(np.load(keel.folder / "out/output_0.npy"), conv.expected, atol=1e-4)


@pytest.mark.parametrize("name", ["yunet", "selfie-segmentation"])
def test_the_least_budget_is_the_least_and_works(keel, shared, name):
    folder = shared / "zoo" / name
    words = folder / "model.onnx", "-i", folder / "test_data_set_0/input_0.pb"
    least = least_budget(keel, *words)
    assert least < keel.json("plan", *words)["peak_bytes"]
    assert f"needs {least} bytes" in keel.error(
        "out_of_memory", "run", *words, "--memory", least - 1, "-o", "out"
    )
    result = keel.check(folder, "--memory", least, "--of-largest", 1e-3)[name]
    assert result["status"] == "passed", result["detail"]


@pytest.mark.parametrize("flags", [[], ["--isolate"]])
def test_a_tiled_run_can_be_timed(keel, conv, flags):
    words = conv.model, "--shape", "64x3x16x16", "--memory", "384KiB", *flags
    bench = keel.json("bench", *words, "--seconds", 0, "--profile")
    assert bench["peak_bytes"] <= 384 << 10
    assert bench["warm_allocations"] == 0
    assert bench["kernels"]


@pytest.mark.parametrize("sizes", [[1, 1, 1024, 192], [1, 1, "h", "w"], ["n", 1, "h", "w"]])
def test_an_exported_group_norm_and_a_flat_mean_run_in_bands(keel, tmp_path, sizes):
    nodes = [
        helper.make_node("Conv", ["x", "filters"], ["wide"]),
        helper.make_node("Shape", ["wide"], ["shape"]),
        helper.make_node("Reshape", ["wide", "groups"], ["flat"]),
        helper.make_node("InstanceNormalization", ["flat", "scale", "bias"], ["unit"]),
        helper.make_node("Reshape", ["unit", "shape"], ["image"]),
        helper.make_node("Conv", ["image", "back"], ["y"]),
        helper.make_node("Reshape", ["wide", "channels"], ["rows"]),
        helper.make_node("ReduceMean", ["rows"], ["mean"], axes=[2], keepdims=0),
    ]
    random = np.random.default_rng(0)
    x, filters, back, scale, bias = (
        random.standard_normal(shape, np.float32)
        for shape in ((1, 1, 1024, 192), (32, 1, 1, 1), (1, 32, 1, 1), 4, 4)
    )
    weights = {"filters": filters, "back": back, "scale": scale, "bias": bias}
    weights |= {"groups": np.array([0, 4, -1]), "channels": np.array([0, 32, -1])}
    outputs = [value("y", None), value("mean", None)]
    model = write_model(tmp_path / "m.onnx", nodes, [value("x", sizes)], outputs, weights)
    wide = x * filters[:, 0]
    flat = wide.reshape(4, -1).astype(np.float64)
    unit = (flat - flat.mean(1, keepdims=True)) / np.sqrt(flat.var(1, keepdims=True) + 1e-5)
    image = (unit * scale[:, None] + bias[:, None]).reshape(wide.shape)
    y, mean = keel.outputs(
        model, "-i", write_npy(tmp_path / "x.npy", x), "--memory", wide.nbytes // 2
    )
    np.testing.assert_allclose(y, (image * back).sum(1, keepdims=True), atol=1e-3)
    np.testing.assert_allclose(mean, wide.mean((2, 3)), atol=1e-5)


def test_with_no_budget_a_plan_fits_the_machine(keel):
    plan = keel.json("plan", wide_middle(keel.folder), "--shape", f"1x1x{1 << 14}x{1 << 14}")
    assert plan["budget_bytes"] is None
    assert plan["peak_bytes"] < 1 << 40 <= plan["untiled_arena_bytes"]


@pytest.mark.parametrize("flags", [[], ["--memory", "64GiB"]])
def test_an_output_too_large_for_the_host_names_its_node(keel, tmp_path, flags):
    node = helper.make_node("Expand", ["x", "shape"], ["y"], "spread")
    shape = [1 << 21, 1 << 21]
    ports = [value("x", [1])], [value("y", shape)]
    model = write_model(tmp_path / "m.onnx", [node], *ports, {"shape": np.array(shape)})
    x = write_npy(tmp_path / "x.npy", np.ones(1, np.float32))
    message = keel.error("out_of_memory", "run", model, "-i", x, "-o", "out", *flags)
    assert '"spread"' in message
    assert "the host's free" in message


def wide_middle(folder):
    """From one channel to 1,024 and back."""
    nodes = [
        helper.make_node("Conv", ["x", "out"], ["wide"]),
        helper.make_node("Relu", ["wide"], ["positive"]),
        helper.make_node("Conv", ["positive", "back"], ["y"]),
    ]
    weights = {
        "out": np.ones((1024, 1, 1, 1), np.float32),
        "back": np.ones((1, 1024, 1, 1), np.float32),
    }
    image = [1, 1, "h", "w"]
    return write_model(
        folder / "wide.onnx", nodes, [value("x", image)], [value("y", image)], weights
    )


@pytest.mark.parametrize("flags", [[], ["--memory", "256MiB"]])
def test_a_tensor_of_more_than_2_to_the_31_elements(keel, tmp_path, flags):
    """Two readers make Keel store the sum of a column and a row."""
    rows, columns = (1 << 15) + 8, 1 << 16
    nodes = [
        helper.make_node("Add", ["column", "row"], ["large"]),
        helper.make_node("ReduceMax", ["large"], ["most"], axes=[1]),
        helper.make_node("ReduceMin", ["large"], ["least"], axes=[1]),
        helper.make_node("Concat", ["least", "most"], ["both"], axis=1),
        helper.make_node("Cast", ["both"], ["y"], to=TensorProto.INT32),
    ]

    def model_of(rows, columns):
        inputs = [value("column", [rows, 1], np.float16), value("row", [1, columns], np.float16)]
        return write_model(tmp_path / "m.onnx", nodes, inputs, [value("y", [rows, 2], np.int32)])

    model = model_of(rows, columns)
    assert keel.json("plan", model)["untiled_arena_bytes"] > 2 << 31
    if SANITIZED:
        # The whole is only planned, as more elements repeat the same kernels. An index that wrapped
        # would give a wrong answer without the sanitizers.
        keel.json("plan", model, *flags)
        rows, columns, flags = (rows, 512, ["--memory", "8MiB"]) if flags else (264, columns, [])
        model = model_of(rows, columns)
    random = np.random.default_rng(0)
    column = random.integers(0, 900, (rows, 1)).astype(np.float16)
    row = random.integers(7, 100, (1, columns)).astype(np.float16)
    files = write_npy(tmp_path / "c.npy", column), write_npy(tmp_path / "r.npy", row)
    (got,) = keel.outputs(model, "-i", files[0], "-i", files[1], *flags)
    np.testing.assert_array_equal(got, column + np.array([row.min(), row.max()], np.int32))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


def test_the_page_shows_each_buffer_and_names_stay_text(keel, tmp_path):
    name = '</title></td><script>alert("&amp;\'")</script><img src=x onerror=a> é'
    node = helper.make_node("Relu", ["x"], ["y"], name)
    ports = [value("x", [64, 999])], [value("y", [64, 999])]
    model = write_model(tmp_path / "<b>.onnx", [node], *ports)
    plan = keel.json("plan", model, "--memory", "100KiB", "--html", "plan.html")
    page = Page(tmp_path / "plan.html")
    assert name in page.text
    assert "<b>.onnx" in page.text
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert page.tags.count("rect") == 1 + sum(len(stage["buffers"]) for stage in plan["stages"])


def test_the_table_shows_the_stages_and_what_tiling_costs(keel, conv):
    printed = keel.text("plan", conv.model, "--shape", "4096x3x16x16", "--memory", "4MiB")
    assert "times the untiled" in printed
    assert re.search(r"^stage +tiles +steps +arena", printed, re.MULTILINE)
    assert re.search(r"^[\d.]+ [KM]iB +1 +tensor +stem$", printed, re.MULTILINE)
