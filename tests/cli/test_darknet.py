import json

import numpy as np
import pytest
from PIL import Image

from models import write_npy
from pictures import saved, scene

NET = "[net]\nchannels=2\nheight=4\nwidth=4\n"
CONV = "[convolutional]\nfilters=7\nsize=1\nactivation=linear\n"
HEAD = "[yolo]\nclasses=2\nnum=2\nmask=1\nanchors=1,1, 2,3\nscale_x_y=1.5\n"
IMAGE = np.linspace(-1, 1, 32, dtype=np.float32).reshape(1, 2, 4, 4)
WEIGHTS = np.linspace(-1, 1, 21, dtype=np.float32)


def write_darknet(folder, text, weights=(), header=(0, 2, 0, 0, 0)):
    (folder / "net.cfg").write_bytes(text if isinstance(text, bytes) else text.encode())
    (folder / "net.weights").write_bytes(np.int32(header).tobytes() + np.float32(weights).tobytes())
    return "net.cfg", "-i", write_npy(folder / "image.npy", IMAGE)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def decoded():
    raw = IMAGE.reshape(2, 16).T @ WEIGHTS[7:].reshape(7, 2).T + WEIGHTS[:7]
    cells = np.stack([np.arange(16) % 4, np.arange(16) // 4], 1)
    centres = (cells + sigmoid(raw[:, :2]) * 1.5 - 0.25) / 4
    objectness = sigmoid(raw[:, 4:5])
    sizes = np.exp(raw[:, 2:4]) * [2, 3] / 4
    return np.hstack([centres, sizes, objectness, objectness * sigmoid(raw[:, 5:])])[None]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace("size=1", "size=1 // was 3\ndilation=2\nassisted_excitation=1"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r").rstrip(),
        lambda text: text.replace("=", "\t= ").replace("\n", " ; größe\n\n").replace("2,3", "2,3,"),
    ],
)
def test_a_head_is_decoded_however_the_file_was_saved(keel, tmp_path, saved):
    (rows,) = keel.outputs(*write_darknet(tmp_path, saved(NET + CONV + HEAD), WEIGHTS))
    np.testing.assert_allclose(rows, decoded(), atol=1e-5)


def test_weights_may_be_elsewhere_and_have_the_old_header(keel, tmp_path):
    words = write_darknet(tmp_path, NET + CONV + HEAD, WEIGHTS, header=(0, 1, 0, 0))
    (tmp_path / "net.weights").rename(tmp_path / "last.bin")
    assert "net.weights" in keel.error("io", "plan", "net.cfg")
    assert keel.json("inspect", "net.cfg")["weights"]["bytes"] == WEIGHTS.nbytes
    np.testing.assert_allclose(
        keel.outputs(*words, "--weights", "last.bin")[0], decoded(), atol=1e-5
    )


def test_the_size_is_the_files_own_unless_another_is_given(keel, tmp_path):
    write_darknet(tmp_path, NET + CONV + HEAD, WEIGHTS)
    assert keel.json("plan", "net.cfg")["outputs"][0]["shape"] == [1, 16, 7]
    assert keel.json("plan", "net.cfg", "--shape", "3x2x5x6")["outputs"][0]["shape"] == [3, 30, 7]


def test_a_shortcut_across_a_stride(keel, tmp_path):
    (result,) = keel.outputs(
        *write_darknet(tmp_path, NET + "[dropout]\n[upsample]\nstride=-2\n[shortcut]\nfrom=0\n")
    )
    sums = IMAGE.reshape(1, 2, 2, 2, 2, 2).sum((3, 5))
    np.testing.assert_allclose(result, sums + IMAGE[..., ::2, ::2], atol=1e-6)


def test_a_crop_takes_the_centre(keel, tmp_path):
    crop = "[crop]\ncrop_height=2\ncrop_width=3\nflip=1\n"
    for keys, expected in (("", IMAGE * 2 - 1), ("noadjust=1\n", IMAGE)):
        (result,) = keel.outputs(*write_darknet(tmp_path, NET + crop + keys))
        np.testing.assert_allclose(result, expected[..., 1:3, :3], atol=1e-6)


def test_reorg3d_moves_blocks_into_channels(keel, tmp_path):
    (result,) = keel.outputs(*write_darknet(tmp_path, NET + "[reorg3d]\nstride=2\n"))
    phases = [IMAGE[..., row::2, column::2] for row in (0, 1) for column in (0, 1)]
    np.testing.assert_array_equal(result, np.concatenate(phases, 1))


def test_a_gaussian_head_lowers_scores_by_their_uncertainty(keel, tmp_path):
    weights = np.linspace(-1, 1, 33, dtype=np.float32)
    text = NET + CONV.replace("7", "11") + HEAD.replace("yolo", "Gaussian_yolo")
    (rows,) = keel.outputs(*write_darknet(tmp_path, text, weights))
    raw = IMAGE.reshape(2, 16).T @ weights[11:].reshape(11, 2).T + weights[:11]
    cells = np.stack([np.arange(16) % 4, np.arange(16) // 4], 1)
    centres = (cells + sigmoid(raw[:, [0, 2]]) * 1.5 - 0.25) / 4
    objectness, doubt = sigmoid(raw[:, 8:9]), sigmoid(raw[:, 1:8:2]).mean(1, keepdims=True)
    scores = objectness * sigmoid(raw[:, 9:]) * (1 - doubt)
    expected = np.hstack([centres, np.exp(raw[:, [4, 6]]) * [2, 3] / 4, objectness, scores])
    np.testing.assert_allclose(rows[0], expected, atol=1e-5)


def test_anchors_beyond_num_need_a_mask_that_names_the_last(keel, tmp_path):
    text = NET + CONV + HEAD.replace("num=2", "num=1")
    (rows,) = keel.outputs(*write_darknet(tmp_path, text, WEIGHTS))
    np.testing.assert_allclose(rows, decoded(), atol=1e-5)
    write_darknet(tmp_path, text.replace("mask=1", "mask=0"), WEIGHTS)
    assert "anchors" in keel.error("invalid_model", "plan", "net.cfg")


def test_a_classifier(keel, tmp_path):
    text = (
        NET + "[maxpool]\nstride=4\npadding=0\n[connected]\noutput=7\nactivation=relu\n[softmax]\n"
    )
    sums = WEIGHTS[7:].reshape(7, 2) @ IMAGE.max((0, 2, 3)) + WEIGHTS[:7]
    powers = np.exp(np.maximum(sums, 0))
    (result,) = keel.outputs(*write_darknet(tmp_path, text, WEIGHTS))
    np.testing.assert_allclose(result.ravel(), powers / powers.sum(), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "code", "phrases"),
    [
        ((NET + CONV).encode("utf-16"), "invalid_model", ["UTF-16"]),
        (NET + CONV.replace("size", "\xa0size"), "invalid_model", ["line 7", "invisible"]),
        (NET + CONV.replace("7", "7,5"), "invalid_model", ["line 5", "filters"]),
        (NET + CONV.replace("=1", "=0"), "invalid_model", ["size"]),
        (NET + CONV + HEAD.replace("mask=1", "mask=2"), "invalid_model", ["anchor 2"]),
        (NET + CONV + HEAD.replace("1,1,", "1,5,1,"), "invalid_model", ["num=2", "has 5"]),
        (NET + CONV + "[shortcut]\nfrom=-2\n", "invalid_model", ["[shortcut]", "-2"]),
        (NET.replace("width=4\n", "") + CONV, "invalid_model", ["[net]", "width"]),
        (NET + CONV + "xnor=1\n[lstm]\n", "unsupported", ["xnor", "[lstm]"]),
    ],
)
def test_says_what_is_wrong(keel, tmp_path, text, code, phrases):
    write_darknet(tmp_path, text, WEIGHTS)
    message = keel.error(code, "plan", "net.cfg")
    assert all(phrase in message for phrase in phrases), message


def stretched(photo, width, height):
    """Bilinear with half-pixel centres and no antialiasing, rounded to eight bits."""
    pixels = np.float32(photo)
    for axis, size in enumerate((height, width)):
        last = pixels.shape[axis] - 1
        at = np.clip((np.arange(size) + 0.5) * (last + 1) / size - 0.5, 0, last)
        share = np.expand_dims(at % 1, (1 - axis, 2))
        near, far = (pixels.take(np.int32(side(at)), axis) for side in (np.floor, np.ceil))
        pixels = near * (1 - share) + far * share
    return np.float32(pixels.round().transpose(2, 0, 1) / 255)


def overlap(a, b):
    both = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return both / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - both)


def detections(rows, size, expected):
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]) * (size * 2)
    found = np.argwhere(rows[:, 5:] > expected["score_threshold"])
    kept = []
    for score, label, row in sorted(((rows[i, 5 + k], k, i) for i, k in found), reverse=True):
        rivals = [box for _, other, box in kept if other == label]
        if all(overlap(box, boxes[row]) <= expected["nms_threshold"] for box in rivals):
            kept.append((score, label, boxes[row]))
    return kept


@pytest.mark.parametrize(
    "name", ["yolo-fastest-1.1", "mobilenetv2-yolov3-nano", "yoloface-500k-v2"]
)
def test_trained_models_find_their_boxes(keel, shared, tmp_path, name):
    folder = shared / "zoo" / name
    expected = json.loads((folder / "detections.json").read_text())
    labels = (folder / "labels.txt").read_text().splitlines()
    photos = [
        Image.open(shared / "zoo/photos" / file).convert("RGB") for file in expected["photos"]
    ]
    size = expected["network_width"], expected["network_height"]
    batch = write_npy(
        tmp_path / "batch.npy", np.stack([stretched(photo, *size) for photo in photos])
    )
    heads = np.concatenate(keel.outputs(folder / "model.cfg", "-i", batch), axis=1)
    for rows, photo, wanted in zip(heads, photos, expected["photos"].values(), strict=True):
        found = detections(rows, photo.size, expected)
        assert len(found) == len(wanted)
        for each in wanted:
            assert any(
                labels[label] == each["label"]
                and abs(score - each["score"]) <= 0.02
                and np.abs(box - [each[key] for key in ("x0", "y0", "x1", "y1")]).max() <= 2
                for score, label, box in found
            ), each


def resized_by_darknet(pixels, width, height):
    """Bilinear with aligned corners, in float32. The last row gets only its upper tap."""
    for axis, size in ((1, width), (0, height)):
        last = pixels.shape[axis] - 1
        at = np.arange(size, dtype=np.float32) * (np.float32(last) / np.float32(size - 1))
        share = np.expand_dims(at % 1, (1 - axis, 2))
        near, far = (pixels.take(np.minimum(np.int32(at) + i, last), axis) for i in (0, 1))
        if axis == 0:
            far[-1] = 0
        pixels = near * (1 - share) + far * share
    return pixels


def suppressed_by_darknet(rows, power):
    """Scores and boxes. With a `power`, IoU is less a penalty for the centres' distance."""
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])

    def closeness(i, j):
        around = np.maximum(boxes[i, 2:], boxes[j, 2:]) - np.minimum(boxes[i, :2], boxes[j, :2])
        apart = np.sum((rows[i, :2] - rows[j, :2]) ** 2) / np.sum(around**2)
        return overlap(boxes[i], boxes[j]) - (0 if power is None else apart**power)

    kept = []
    found = np.argwhere(rows[:, 5:] > 0.25)
    for i, label in sorted(found, key=lambda at: -rows[at[0], 5 + at[1]]):
        if all(closeness(i, j) <= 0.45 for _, other, j in kept if other == label):
            kept.append((rows[i, 5 + label], label, i))
    return [score for score, _, _ in kept], boxes[[i for _, _, i in kept]]


@pytest.mark.parametrize("letter_box", [0, 1])
@pytest.mark.parametrize(
    ("keys", "power"),
    [
        ("beta_nms=0.2", None),
        ("nms_kind=cornersnms", None),
        ("nms_kind=greedynms\nbeta_nms=0.2", 0.6),
        ("nms_kind=diounms", 0.6),
        ("nms_kind=diounms\nbeta_nms=0.2", 0.2),
    ],
)
def test_detect_resizes_and_suppresses_as_darknet_does(keel, tmp_path, letter_box, keys, power):
    net = f"[net]\nchannels=3\nheight=12\nwidth=12\nletter_box={letter_box}\n"
    head = f"[yolo]\nclasses=2\nanchors=5,4\n{keys}\n"
    kernel = np.random.default_rng(0).normal(0, 0.5, 21)
    write_darknet(tmp_path, net + CONV + head, [0, 0, 0, 0, 1, 0, 0, *kernel])
    photo = scene(50, 31)
    image = np.full((12, 12, 3), 0.5, np.float32)
    top, height = (2, 7) if letter_box else (0, 12)
    image[top : top + height] = resized_by_darknet(np.float32(photo) / 255, 12, height)
    fed = write_npy(tmp_path / "fed.npy", image.transpose(2, 0, 1)[None].copy())
    ((rows,),) = keel.outputs("net.cfg", "-i", fed)
    rows[:, 1] -= (12 - height) / 24
    rows[:, [1, 3]] *= 12 / height
    scores, boxes = suppressed_by_darknet(rows, power)

    found = keel.json("detect", "net.cfg", saved(photo, tmp_path / "photo.png"))["detections"]
    np.testing.assert_allclose([each["score"] for each in found], scores, atol=1e-5)
    np.testing.assert_allclose([each["box"] for each in found], boxes * (photo.size * 2), atol=0.01)
