"""Times `keel detect` on a folder of JPEGs of many sizes, beside each of its stages alone.

The stages run through the Python package, each with all the cores. Each rate is the best of the
rounds, and none counts loading the model or its first run.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import keel_cli
from keel import vision


def write_photos(sources: list[Path], folder: Path, count: int) -> list[Path]:
    random = np.random.default_rng(0)
    photos = [Image.open(path).convert("RGB") for path in sources]
    paths = [folder / f"{number:04}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        short = int(random.integers(360, 481))
        size = (short, 640) if number % 4 == 0 else (640, short)
        photos[number % len(photos)].resize(size).save(path, quality=90)
    return paths


def rate_of(results: Iterable[object]) -> float:
    moments = [time.perf_counter() for _ in results]
    return (len(moments) - 1) / (moments[-1] - moments[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path, nargs="+", help="to make the JPEGs from")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    parser.add_argument("--precision", default="fp32", help="default: %(default)s")
    parser.add_argument("--count", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()
    settings = {"device": options.device, "precision": options.precision}

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        paths = write_photos(options.photos, Path(folder), options.count)
        images = list(map(vision.read_image, paths))

        def whole() -> float:
            flags = [f"--{key}={value}" for key, value in settings.items()]
            command = [options.keel, "detect", options.model, folder, "--json", *flags]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                return rate_of(process.stdout or [])

        stages: dict[str, Callable[[], float]] = {
            "decoding": lambda: rate_of(pool.map(vision.read_image, paths)),
            "inference": lambda: rate_of(map(vision.Detector(options.model, **settings), images)),
            "keel detect": whole,
        }
        rounds = [[measure() for measure in stages.values()] for _ in range(options.rounds)]
    *alone, together = rates = np.max(rounds, axis=0)
    for name, rate in zip(stages, rates, strict=True):
        print(f"{name}: {rate:.0f} images a second")
    print(f"That is {together / min(alone):.0%} of the slowest stage.")


if __name__ == "__main__":
    main()
