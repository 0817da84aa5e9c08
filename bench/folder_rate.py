"""Times `keel detect` on a folder of JPEGs of 640 pixels, beside decoding them alone.

Pillow does that, with the same libjpeg-turbo, in a process for each core. Each rate is the best of
the rounds, and leaves out the first fifth of the images.
"""

import argparse
import multiprocessing
import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import rates

DISTINCT = 500  # Further files are links to these.


def write_photos(sources: list[Path], folder: Path, count: int) -> list[Path]:
    random = np.random.default_rng(0)
    photos = [Image.open(path).convert("RGB") for path in sources]
    paths = [folder / f"{number:06}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        if number >= DISTINCT:
            os.link(paths[number % DISTINCT], path)
            continue
        short = int(random.integers(360, 481))
        size = (short, 640) if number % 4 == 0 else (640, short)
        photos[number % len(photos)].resize(size).save(path, quality=90)
    return paths


def decode(path: Path) -> None:
    with Image.open(path) as image:
        image.load()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    rates.add_arguments(parser)
    parser.add_argument("--count", type=int, default=20_000, help="default: %(default)s")
    options, flags = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as name, multiprocessing.Pool() as pool:
        paths = write_photos(options.photos, Path(name), options.count)
        rounds = [
            (
                rates.rate_of(pool.imap_unordered(decode, paths, chunksize=8)),
                rates.detection_rate(options.keel, options.model, Path(name), flags),
            )
            for _ in range(options.rounds)
        ]
    rates.print_best(rounds, "images")


if __name__ == "__main__":
    main()
