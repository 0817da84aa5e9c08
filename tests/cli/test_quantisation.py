"""--precision int8 and fp8."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from models import value, write_model, write_npy, write_pb

node = helper.make_node
SHAPE = ["batch", 16, "height", "width"]


def image(seed, size=12):
    return np.random.default_rng(seed).uniform(-1, 1, (2, 16, size, size)).astype(np.float32)


def network(folder, outlier=1.0, tail=(), output=None):
    """`third` ignores the one channel of its input that is `outlier` times as large."""
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.1, (16, 16, 3, 3)) for name in ("w1", "w2", "w3")}
    weights["filter"] = random.normal(0, 0.3, (16, 1, 3, 3))
    weights["w2"][0] *= outlier
    weights["w3"][:, 0] = 0
    pads = [1] * 4
    nodes = [
        node("Conv", ["x", "w1"], ["a"], "first", pads=pads),
        node("Relu", ["a"], ["b"]),
        node("Conv", ["b", "filter"], ["c"], "depthwise", pads=pads, group=16),
        node("Conv", ["c", "w2"], ["d"], "second", pads=pads),
        node("Conv", ["d", "w3"], ["y"], "third", pads=pads),
        *tail,
    ]
    weights = {name: x.astype(np.float32) for name, x in weights.items()}
    outputs = [output or value("y", SHAPE)]
    return write_model(folder / "model.onnx", nodes, [value("x", SHAPE)], outputs, weights)


@pytest.fixture
def samples(tmp_path):
    folder = tmp_path / "samples"
    folder.mkdir()
    write_npy(folder / "a.npy", image(1))
    write_pb(folder / "b.pb", image(2, size=16))
    write_pb(folder / "c" / "input_0.pb", image(3))
    (folder / "d").mkdir()
    write_npy(folder / "d" / "x.npy", image(4))
    (folder / "notes.txt").write_text("not a sample")
    return folder


@pytest.fixture
def feed(tmp_path):
    return ["-i", write_npy(tmp_path / "x.npy", image(0))]


def run(keel, model, feed, *flags):
    """The calibration's report, and the error that the output really has."""
    (expected,) = keel.outputs(model, *feed)
    report = keel.json("run", model, *feed, *flags, "-o", "out")
    actual = np.load(keel.folder / "out/output_0.npy")
    return report["calibration"], np.sqrt(np.mean((actual - expected) ** 2)) / expected.std()


def kept(calibration):
    return {layer["node"]: layer["reason"] for layer in calibration["kept"]}


def lacks_kernels(calibration):
    return "has no 8-bit kernel on this device" in kept(calibration).values()


@pytest.mark.parametrize(("precision", "most"), [("int8", 0.04), ("fp8", 0.15)])
@pytest.mark.parametrize("isolation", [[], ["--isolate"]])
def test_the_reported_error_holds_for_other_inputs(keel, samples, feed, precision, most, isolation):
    flags = ["--precision", precision, "--calibration", samples, *isolation]
    calibration, error = run(keel, network(keel.folder), feed, *flags)
    if precision == "fp8" and lacks_kernels(calibration):
        pytest.skip("the card has no FP8")
    assert calibration["samples"] == 4
    assert [layer["node"] for layer in calibration["quantised"]] == ["first", "second", "third"]
    assert kept(calibration) == {"depthwise": "is grouped"}
    assert error == pytest.approx(calibration["error"], rel=0.25)
    assert 1e-3 < error < most


def test_a_layer_that_loses_too_much_is_kept_and_named(keel, samples, feed):
    model, flags = network(keel.folder, outlier=100), ["--precision=int8", "--calibration", samples]
    calibration, error = run(keel, model, feed, *flags)
    assert kept(calibration) == {"depthwise": "is grouped", "third": "loses too much"}
    assert error < 0.04
    assert "third, which loses too much" in keel.text("plan", model, *feed, *flags)
    assert run(keel, model, feed, *flags, "--max-error=1")[1] > 0.2
    assert run(keel, model, feed, *flags, "--max-error=0")[0]["quantised"] == []


@pytest.mark.parametrize("isolation", [[], ["--isolate"]])
def test_without_a_folder_the_inputs_are_the_sample(keel, feed, isolation):
    calibration, error = run(keel, network(keel.folder), feed, "--precision=int8", *isolation)
    assert calibration["samples"] == 1
    assert error == pytest.approx(calibration["error"], rel=0.05)


@pytest.mark.parametrize("isolation", [[], ["--isolate"]])
def test_a_saved_engine_needs_no_samples(keel, samples, feed, isolation):
    model, flags = network(keel.folder, outlier=100), ["--precision=int8", "--calibration", samples]
    (expected,) = keel.outputs(model, *feed, *flags)
    keel.text("build", model, *feed, *flags, "-o", "a.keel", "--device", keel.device, *isolation)
    shutil.rmtree(samples)
    np.testing.assert_array_equal(keel.outputs("a.keel", *feed, *isolation)[0], expected)
    assert "needs samples" in keel.error("invalid_input", "plan", "a.keel", *feed, "--max-error=.5")
    shutil.copy(keel.folder / "a.keel", keel.folder / "a.engine")
    for precision, count in ("int8", 4), ("fp8", 1):
        report = keel.json("plan", "a.engine", *feed, "--precision", precision)
        if precision == "fp8" and lacks_kernels(report["calibration"]):
            pytest.skip("the card has no FP8")
        assert report["calibration"]["samples"] == count


def test_saving_again_on_any_device_keeps_the_calibration(keel, samples, feed):
    flags = ["--precision=int8", "--calibration", samples]
    built = keel.json("build", network(keel.folder), *feed, *flags, "-o", "a.keel")
    keel.text("build", "a.keel", *feed, "--device", "reference", "-o", "b.keel")
    assert keel.json("plan", "b.keel", *feed)["calibration"] == built["calibration"]


def test_a_calibrated_file_of_version_1_is_still_quantised(keel, feed):
    """It was built from `network` and `samples` in int8, and is never to be written again."""
    frozen = Path(__file__).with_name("version_1_int8.keel")
    (expected,) = keel.outputs(network(keel.folder), *feed)
    (actual,) = keel.outputs(frozen, *feed)
    calibration = keel.json("plan", frozen, *feed)["calibration"]
    assert [layer["node"] for layer in calibration["quantised"]] == ["first", "second", "third"]
    error = np.sqrt(np.mean((actual - expected) ** 2)) / expected.std()
    assert error == pytest.approx(calibration["error"], rel=0.15)


@pytest.mark.parametrize("folder", ["sets", "sets/test_data_set_0"])
def test_numbered_files_are_not_taken_for_names_or_results(keel, tmp_path, folder):
    weights = {"w": np.random.default_rng(0).normal(0, 0.1, (16, 16, 3, 3)).astype(np.float32)}
    nodes = [node("Conv", [f"input_{i}", "w"], [f"y{i}"], pads=[1] * 4) for i in (1, 2)]
    nodes.append(node("Add", ["y1", "y2"], ["y"]))
    inputs = [value(f"input_{i}", SHAPE) for i in (1, 2)]
    model = write_model(tmp_path / "model.onnx", nodes, inputs, [value("y", SHAPE)], weights)
    files = {"input_0": image(0), "input_1": image(1) / 100, "output_0": image(2) * 100}
    paths = [write_pb(tmp_path / f"sets/test_data_set_0/{x}.pb", files[x]) for x in files]
    (tmp_path / "sets/__MACOSX").mkdir()
    feed = ["-i", paths[0], "-i", paths[1]]
    calibration, error = run(keel, model, feed, "--precision=int8", "--calibration", folder)
    assert calibration["samples"] == 1
    assert 1e-3 < error < 0.04


def test_expected_outputs_are_no_samples(keel, samples, feed):
    write_pb(samples / "output_0.pb", image(5) * 100)
    flags = ["--precision=int8", "--calibration", samples]
    assert run(keel, network(keel.folder), feed, *flags)[0]["samples"] == 4


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_a_product_of_bytes_is_not_taken_for_a_quantised_layer(keel, feed, precision):
    tail = [
        node("Cast", ["y"], ["bytes"], to=2),
        node("Einsum", ["bytes", "bytes"], ["z"], equation="ncij,ncjk->ncik"),
    ]
    model = network(keel.folder, tail=tail, output=value("z", None, np.uint8))
    assert keel.outputs(model, *feed, "--precision", precision)[0].shape == (2, 16, 12, 12)


def test_the_plan_is_exact(keel):
    words = [network(keel.folder), "--shape=2x16x12x12", "--precision=int8"]
    ran = keel.json("bench", *words, "--seconds=0")
    assert keel.json("plan", *words)["peak_bytes"] == ran["peak_bytes"]


def test_calibration_keeps_to_the_budget(keel, tmp_path):
    feed = ["-i", write_npy(tmp_path / "x.npy", image(0, size=256))]
    words = ["run", network(keel.folder), *feed, "--precision=int8", "-o", "out"]
    whole, tiled = keel.json(*words), keel.json(*words, "--memory=4MiB")
    assert tiled["peak_bytes"] <= 4 << 20 < whole["peak_bytes"]
    assert tiled["calibration"]["error"] == pytest.approx(whole["calibration"]["error"], rel=0.01)


def test_the_budget_that_calibration_asks_for_works(keel, samples, feed):
    words = [network(keel.folder), *feed, "--precision=int8", "--calibration", samples]
    message = keel.error("out_of_memory", "plan", *words, "--memory=1000")
    least = int(re.search(r"calibrating needs (\d+)", message)[1])
    for budget in least, keel.json("plan", *words)["peak_bytes"]:
        assert keel.json("run", *words, f"--memory={budget}", "-o", "o")["peak_bytes"] <= budget


@pytest.mark.parametrize("last", ["ArgMax", "NonZero"])
def test_layers_before_a_decision_are_judged_by_their_floats(keel, samples, feed, last):
    tail = [node("Relu", ["y"], ["positive"]), node(last, ["positive"], ["found"])]
    model = network(keel.folder, 100, tail, value("found", None, np.int64))
    report = keel.json("run", model, *feed, "--precision=int8", "--calibration", samples, "-o", "o")
    assert kept(report["calibration"]) == {"depthwise": "is grouped", "third": "loses too much"}


def test_a_softmax_is_judged_by_its_logits(keel, feed):
    words = [*feed, "--precision=int8"]
    plain = keel.json("plan", network(keel.folder), *words)["calibration"]
    tail = [node("Softmax", ["y"], ["shares"], axis=1)]
    model = network(keel.folder, tail=tail, output=value("shares", SHAPE))
    assert keel.json("plan", model, *words)["calibration"] == plain


def test_bad_samples_are_named(keel, feed, tmp_path):
    folder = tmp_path / "samples"
    words = ["run", network(tmp_path), *feed, "--precision=fp8", "--calibration", folder, "-o", "o"]
    assert "samples" in keel.error("io", *words)
    folder.mkdir()
    assert "has no samples" in keel.error("invalid_input", *words)
    for array, phrase in [
        (image(0)[0], "must have shape"),
        (image(0).astype(np.float64), "must be float32"),
        (image(0) * np.nan, "not finite"),
        (image(0)[:0], "empty"),
    ]:
        write_npy(folder / "bad.npy", array)
        message = keel.error("invalid_input", *words)
        assert "bad.npy" in message
        assert phrase in message
    keel.error("usage", *words, "--max-error=nan")


def test_samples_of_zeros_quantise_nothing(keel, feed, tmp_path):
    (tmp_path / "zeros").mkdir()
    write_npy(tmp_path / "zeros/a.npy", image(0) * 0)
    flags = ["--precision=int8", "--calibration=zeros"]
    calibration, error = run(keel, network(tmp_path), feed, *flags)
    assert kept(calibration)["first"] == "could not be measured"
    assert error < 1e-2
