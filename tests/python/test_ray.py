import os
import signal

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from keel.ray import ImagePredictor, Predictor
from models import value, write_model
from pictures import saved


def colour_means(path, batch="n"):
    """A classifier whose three scores are an image's mean red, green and blue."""
    nodes = [helper.make_node("ReduceMean", ["image"], ["means"], axes=[2, 3], keepdims=0)]
    return write_model(path, nodes, [value("image", [batch, 3, "h", "w"])], [value("means", None)])


@pytest.mark.parametrize("batch", ["n", 2])
def test_a_predictor_fits_any_batch_to_the_model(tmp_path, device, batch):
    predict = Predictor(colour_means(tmp_path / "m.onnx", batch), device=device)
    images = np.random.default_rng(0).random((5, 3, 4, 4), np.float32)
    ragged = np.empty(2, object)
    ragged[0], ragged[1] = images[0], images[1, :, :2]
    for column in (images, ragged):
        result = predict({"id": np.arange(len(column)), "image": column})
        assert list(result) == ["id", "means"]
        np.testing.assert_allclose(
            result["means"], [image.mean((1, 2)) for image in column], atol=1e-6
        )


def test_a_missing_image_fails_only_its_row(tmp_path, device):
    predict = ImagePredictor(colour_means(tmp_path / "m.onnx"), task="classify", device=device)
    images = np.array([None, np.zeros((4, 4, 3), np.uint8), "a\0b"], object)
    assert [bool(error) for error in predict({"image": images})["error"]] == [True, False, True]
    with pytest.raises(ValueError, match="labels"):
        predict({"image": images, "labels": np.arange(3)})


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    """Ray on loopback alone, with no usage reports, no dashboard and no search for a cloud."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system, this is loopback.
    # Even with reports off, Ray asks the clouds' metadata addresses unless it finds this file.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    ray = pytest.importorskip("ray")
    ray.init(
        address="local",
        num_cpus=3,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=200 << 20,
    )
    yield ray
    ray.shutdown()


def test_every_image_gets_one_result_though_a_worker_is_killed(cluster, tmp_path, device):
    colours = np.random.default_rng(0).integers(0, 256, (1000, 3))
    rows = [
        {
            "id": number,
            "path": str(
                saved(Image.new("RGB", (16, 12), tuple(colour)), tmp_path / f"{number}.png")
            ),
        }
        for number, colour in enumerate(colours.tolist())
    ]
    (tmp_path / "broken.png").write_text("no picture")
    rows.append({"id": 1000, "path": str(tmp_path / "broken.png")})

    class Doomed(ImagePredictor):
        def __call__(self, batch):
            result = super().__call__(batch)
            if 500 in batch["id"] and not (tmp_path / "killed").exists():
                (tmp_path / "killed").write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return result | {"worker": np.full(len(batch["id"]), os.getpid())}

    settings = {
        "size": 8,
        "mean": 0,
        "std": 1,
        "scores": "probabilities",
        "memory": "32MiB",
        "threads": 1,
    }
    results = (
        cluster.data.from_items(rows, override_num_blocks=40)
        .map_batches(
            Doomed,
            fn_constructor_args=[colour_means(tmp_path / "m.onnx")],
            fn_constructor_kwargs={"task": "classify", "column": "path", "device": device}
            | settings,
            batch_size=10,
            compute=cluster.data.ActorPoolStrategy(size=2),
        )
        .take_all()
    )
    *good, bad = sorted(results, key=lambda row: row["id"])
    assert [row["id"] for row in [*good, bad]] == list(range(1001))
    assert bad["error"].startswith("invalid_input")
    scores = [np.take(row["scores"], np.argsort(row["numbers"])) for row in good]
    np.testing.assert_allclose(np.multiply(scores, 255), colours, atol=0.01)
    assert len({row["worker"] for row in good} | {int((tmp_path / "killed").read_text())}) >= 2
