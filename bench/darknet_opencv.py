"""Checks Darknet cfg files, with seeded weights, against OpenCV's dnn module.

Each column of each head must be within 1e-3 of its largest magnitude.
Needs opencv-python-headless 4.
"""

import argparse
import configparser
import itertools
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

import keel_cli
from keel_cli import Array

LIMIT = 1e-3


def sections_of(text: str) -> list[tuple[str, configparser.SectionProxy]]:
    numbers = itertools.count()
    lines = [
        f"[{next(numbers)} {line[1:]}" if line.startswith("[") else line
        for line in map(str.strip, text.splitlines())
    ]
    parser = configparser.ConfigParser(strict=False)
    parser.read_string("\n".join(lines))
    return [(name.split()[1], parser[name]) for name in parser.sections()]


def seeded_weights(text: str) -> bytes:
    """Scaled so that the signal neither dies out nor explodes."""
    random = np.random.default_rng(0)
    (_, net), *layers = sections_of(text)
    channels: list[int] = []
    parts: list[Array] = []
    for kind, keys in layers:
        count = channels[-1] if channels else int(net["channels"])
        groups = int(keys.get("groups", "1"))
        if kind == "convolutional":
            depth, count = count // groups * int(keys["size"]) ** 2, int(keys["filters"])
            parts.append(random.normal(0, 0.1, count))
            if int(keys.get("batch_normalize", "0")):
                ranges = (0.8, 1.2), (-0.1, 0.1), (0.8, 1.2)
                parts += [random.uniform(low, high, count) for low, high in ranges]
            parts.append(random.standard_normal(count * depth, np.float32) * 0.9 / depth**0.5)
        elif kind == "route":
            count = sum(channels[int(index)] for index in keys["layers"].split(",")) // groups
        elif kind == "reorg":
            count *= int(keys["stride"]) ** 2
        channels.append(count)
    header = np.array([0, 2, 0, 0, 0], np.int32)
    return header.tobytes() + np.concatenate(parts, dtype=np.float32).tobytes()


def error_of(source: Path, arguments: argparse.Namespace, folder: Path) -> float:
    # OpenCV sets class scores below a head's `thresh` to zero, and Keel does not read that key.
    lines = [line for line in source.read_text().splitlines() if not line.startswith("thresh")]
    text = "\n".join(line + "\nthresh=0" * (line in ("[yolo]", "[region]")) for line in lines)
    config = folder / source.name
    config.write_text(text)
    config.with_suffix(".weights").write_bytes(seeded_weights(text))
    net = sections_of(text)[0][1]
    shape = 1, int(net["channels"]), int(net["height"]), int(net["width"])
    image = np.random.default_rng(1).random(shape, np.float32)
    np.save(folder / "image.npy", image)

    peer = cv2.dnn.readNetFromDarknet(str(config), str(config.with_suffix(".weights")))
    peer.setInput(image)
    expected = peer.forward(peer.getUnconnectedOutLayersNames())
    got = keel_cli.outputs(arguments.keel, config, [folder / "image.npy"], arguments.device, "fp32")
    errors = []
    for (rows,), wanted in zip(got, map(np.asarray, expected), strict=True):
        if "[region]" in lines:  # OpenCV suppresses overlapping boxes there, by zeroing scores.
            rows[:, 5:] *= wanted[:, 5:] != 0
        errors.append((np.abs(rows - wanted).max(0) / np.abs(wanted).max(0)).max())
    return float(np.max(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+", type=Path)
    parser.add_argument("--device", default="cpu")
    keel_cli.add_keel_argument(parser)
    arguments = parser.parse_args()
    errors = []
    for config in arguments.configs:
        with tempfile.TemporaryDirectory() as folder:
            errors.append(error_of(config, arguments, Path(folder)))
        print("passed" if errors[-1] <= LIMIT else "FAILED", config.name, f"{errors[-1]:.1e}")
    sys.exit(0 if all(error <= LIMIT for error in errors) else 1)


if __name__ == "__main__":
    main()
