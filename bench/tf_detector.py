"""Writes a small two-stage TensorFlow detector, converted by tf2onnx, as a `keel check` folder.

It has the form of the TensorFlow Object Detection API's models: uint8 NHWC images of any size,
suppression inside loops, and CropAndResize. Weights are seeded, and ONNX Runtime gives the expected
outputs. Needs tensorflow, tf2onnx and onnxruntime.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf2onnx

from check_folder import write_data_sets

SIZES = [(96, 128), (150, 101), (64, 200)]
CHANNELS, CLASSES, PROPOSALS, DETECTIONS, CROP = 16, 3, 20, 10, 6
SIGNATURE = [tf.TensorSpec([None, None, None, 3], tf.uint8, "images")]


def weights(*shape: int) -> Any:
    values = np.random.default_rng(shape).standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))
    return tf.constant(values, tf.float32)


def best_boxes(boxes: Any, scores: Any, count: int) -> tuple[Any, Any]:
    """What suppression leaves of each image's boxes, padded to `count`."""

    def of_image(pair: tuple[Any, Any]) -> tuple[Any, Any]:
        kept = tf.image.non_max_suppression(*pair, count, 0.5, 0.3)
        missing = count - tf.shape(kept)[0]
        return (
            tf.pad(tf.gather(pair[0], kept), [[0, missing], [0, 0]]),
            tf.pad(tf.gather(pair[1], kept), [[0, missing]]),
        )

    found = tf.map_fn(of_image, (boxes, scores), fn_output_signature=(tf.float32, tf.float32))
    return found[0], found[1]


def detect(images: Any) -> tuple[Any, Any]:
    x = tf.cast(images, tf.float32) / 127.5 - 1
    for channels in (3, CHANNELS, CHANNELS):
        x = tf.nn.relu(tf.nn.conv2d(x, weights(3, 3, channels, CHANNELS), 2, "SAME") * 1.5)
    batch, height, width = (tf.shape(x)[axis] for axis in range(3))
    ys, xs = (tf.cast(tf.range(n), tf.float32) / tf.cast(n, tf.float32) for n in (height, width))
    centres = tf.reshape(tf.stack(tf.meshgrid(ys, xs, indexing="ij"), -1), [-1, 2])
    head = tf.reshape(tf.nn.conv2d(x, weights(1, 1, CHANNELS, 5), 1, "SAME"), [batch, -1, 5])
    anchors = tf.concat([centres - 0.15, centres + 0.15], -1)
    proposals, _ = best_boxes(anchors + head[..., :4] * 0.05, tf.sigmoid(head[..., 4]), PROPOSALS)

    owners = tf.range(batch * PROPOSALS) // PROPOSALS
    crops = tf.image.crop_and_resize(x, tf.reshape(proposals, [-1, 4]), owners, [CROP, CROP])
    features = tf.reshape(crops, [-1, CROP * CROP * CHANNELS])
    refined = tf.reshape(
        features @ weights(CROP * CROP * CHANNELS, 4 + CLASSES), [batch, PROPOSALS, 4 + CLASSES]
    )
    scores = tf.reduce_max(tf.nn.softmax(refined[..., 4:]), -1)
    return best_boxes(proposals + refined[..., :4] * 0.02, scores, DETECTIONS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    function = tf.function(detect, input_signature=SIGNATURE)
    path = str(folder / "model.onnx")
    tf2onnx.convert.from_function(function, SIGNATURE, opset=17, output_path=path)
    random = np.random.default_rng(0)
    write_data_sets(folder, [random.integers(0, 256, (2, *size, 3), np.uint8) for size in SIZES])


if __name__ == "__main__":
    main()
