import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

import keel
from keel import vision
from pictures import blender, constant_outputs, mirror, saved, scene, ultralytics_export


def test_a_detector_takes_files_and_arrays(shared, device):
    detect = vision.Detector(
        shared / "zoo/yolo-fastest-1.1", device=device, threshold=0.5, size=(320, 320)
    )
    path = shared / "zoo/photos/coffee.png"
    (cup,) = detect(path)
    assert (cup.label, cup.box) == ("cup", pytest.approx((165, 21, 410, 266), abs=2))
    assert detect(vision.read_image(path=path)[::-1].copy()[::-1]) == [cup]
    with pytest.raises(keel.InvalidInputError, match="uint8"):
        detect(np.zeros((4, 4, 3), np.float32))
    with pytest.raises(keel.InvalidInputError, match="treshold"):
        vision.Detector(shared / "zoo/yolo-fastest-1.1", treshold=0.5)


def test_a_detection_has_its_mask_and_its_track(tmp_path, device):
    rows = [[32, 32, 32, 16, 0, 0.9, 1], [8, 8, 8, 8, 0.2, 0, 1]]
    model = ultralytics_export(tmp_path, "segment", rows, prototypes=np.ones((1, 8, 8), np.float32))
    detect = vision.Detector(model, device=device, track=True, classes=["cat", "dog"])
    black = np.zeros((64, 64, 3), np.uint8)
    (first,), (found,) = pickle.loads(pickle.dumps(detect([black, black])))
    assert tuple(found) == (1, "dog", pytest.approx(0.9), (16, 24, 48, 40))
    assert (first.track, found.track, found.keypoints) == (1, 1, None)
    assert found.mask.pixels().sum() == found.mask.pixels()[24:40, 16:48].sum() == 16 * 32
    renamed = found._replace(label="Rex")
    assert (renamed.label, renamed.mask, renamed.track) == ("Rex", found.mask, 1)
    assert (vision.draw(black, [found])[32, 32].any(), black.any()) == (True, False)


def test_maps_and_embeddings_are_arrays(tmp_path, device):
    logits = np.float32([1, 3, 2]).reshape(1, 3, 1, 1).repeat(4, 2).repeat(4, 3)
    classes = constant_outputs(tmp_path / "classes.onnx", {"y": logits})
    depths = constant_outputs(tmp_path / "depths.onnx", {"y": logits[:, 2]})
    image = scene(9, 7)
    assert vision.Segmenter(classes, device=device)(image).tolist() == [[1] * 9] * 7
    assert vision.DepthEstimator(depths, device=device)(image) == pytest.approx(np.full((7, 9), 2))
    assert (
        np.stack(vision.Embedder(classes, device=device)([image] * 2)).tolist() == [[1, 3, 2]] * 2
    )


def test_a_classifier_and_a_matcher(shared, device):
    zoo = shared / "zoo"
    classify = vision.Classifier(
        zoo / "squeezenet-fp16", device=device, channels="bgr", range=255, mean=0, std=(1, 1, 1)
    )
    assert classify(zoo / "photos/chelsea.png")[0].number == 285
    assert classify.assumed["resize"] == "cover"
    match = vision.Matcher(zoo / "xfeat", matcher=zoo / "lighterglue", device=device)
    assert len(match(zoo / "photos/motorcycle_left.png", zoo / "photos/motorcycle_right.png")) > 600


def test_images_come_back_as_arrays(tmp_path, device):
    first, second = (np.asarray(scene(9, 7, seed)) for seed in (0, 1))
    vision.write_image(
        vision.Upscaler(mirror(tmp_path), device=device)(first), tmp_path / "same.png"
    )
    np.testing.assert_array_equal(vision.read_image(tmp_path / "same.png"), first)
    deep = [frame * np.uint16(257) for frame in (first, second)]
    between = vision.Interpolator(blender(tmp_path, 7), device=device, depth=16)(*deep, 0.25)
    np.testing.assert_allclose(between, 0.75 * deep[0] + 0.25 * deep[1], atol=0.6)
    with pytest.raises(keel.InvalidInputError, match="not a JPEG"):
        vision.read_image(saved(scene(2, 2), tmp_path / "a.pcx"))


def test_pipelines_share_a_budget(tmp_path, device):
    budget = keel.Budget("64MiB")
    image = np.asarray(scene(90, 70))
    upscale = vision.Upscaler(mirror(tmp_path), device=device, memory=budget)
    np.testing.assert_array_equal(upscale(image), image)
    alone = budget.held_bytes
    assert alone > 0
    interpolate = vision.Interpolator(blender(tmp_path, 7), device=device, memory=budget)
    interpolate(image, image)
    assert budget.held_bytes > alone
    del interpolate
    assert budget.held_bytes == alone
    # Another depth makes another engine, on the same budget.
    upscale(image * np.uint16(257))
    assert budget.held_bytes > 0
    with pytest.raises(keel.OutOfMemoryError):
        vision.Upscaler(mirror(tmp_path), device=device, memory=keel.Budget("1KiB"))(image)


def test_a_file_keeps_its_depth_alpha_and_profile(tmp_path: Path, device: str) -> None:
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    tagged = saved(scene(9, 7), tmp_path / "tagged.png", icc_profile=profile)
    deep = np.random.default_rng(0).integers(0, 65536, (7, 9, 4), np.uint16)
    vision.write_image(deep, tmp_path / "deep.png", original=tagged)
    with Image.open(tmp_path / "deep.png") as image:
        assert image.info["icc_profile"] == profile
    np.testing.assert_array_equal(
        vision.read_image(tmp_path / "deep.png"), (deep[..., :3] / 257).round()
    )
    upscale = vision.Upscaler(mirror(tmp_path), device=device)
    np.testing.assert_array_equal(upscale(tmp_path / "deep.png"), deep, strict=True)
    np.testing.assert_array_equal(upscale(tagged), np.asarray(scene(9, 7)), strict=True)
    between = vision.Interpolator(blender(tmp_path, 2), device=device)(
        tagged, tmp_path / "deep.png"
    )
    opaque = np.asarray(scene(9, 7).convert("RGBA"), float) * 257
    np.testing.assert_allclose(between, (opaque + deep) / 2, atol=0.6)


def test_an_address_that_is_taken_for_a_path_keeps_its_password():
    for read in (vision.read_image, vision.frames):
        with pytest.raises(keel.Error, match=r"user:\*\*\*@"):
            read("rstp://user:open-sesame@127.0.0.1/live")
