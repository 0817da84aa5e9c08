"""Times `keel detect` on 1080p H.264, beside FFmpeg's decoding it to nowhere.

The clip pans over the photos, with a camera's grain, in x264's default High profile. Each rate is
the best of the rounds. Keel's leaves out the first fifth of the frames, and FFmpeg's the time that
it takes for that many.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image

import rates

FFMPEG = ["ffmpeg", "-v", "error", "-nostdin"]
DISTINCT = 300  # The clip repeats so many frames.


def write_clip(photos: list[Path], folder: Path, count: int, bit_rate: str) -> Path:
    wall = Image.new("RGB", (3200, 1440))
    for number in range(15):
        photo = Image.open(photos[number % len(photos)]).convert("RGB").resize((640, 480))
        wall.paste(photo, (number % 5 * 640, number // 5 * 480))
    wall.save(folder / "wall.bmp")
    filters = "format=yuv420p,loop=-1:1,crop=1920:1080:4*n:n,noise=alls=6:allf=t"
    part, clip = str(folder / "part.mp4"), folder / "clip.mp4"
    encode = f"-frames:v {DISTINCT} -c:v libx264 -b:v {bit_rate}".split()
    source = ["-framerate", "30", "-i", str(folder / "wall.bmp")]
    subprocess.run([*FFMPEG, *source, "-vf", filters, *encode, part], check=True)
    repeat = f"-frames:v {count} -c copy".split()
    subprocess.run([*FFMPEG, "-stream_loop", "-1", "-i", part, *repeat, str(clip)], check=True)
    return clip


def decoding_rate(clip: Path, count: int) -> float:
    def seconds_for(frames: int) -> float:
        start = time.perf_counter()
        output = f"-frames:v {frames} -f null -".split()
        subprocess.run([*FFMPEG, "-i", str(clip), *output], check=True)
        return time.perf_counter() - start

    first = int(rates.WARM_UP * count)
    return (count - first) / (seconds_for(count) - seconds_for(first))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    rates.add_arguments(parser)
    parser.add_argument("--count", type=int, default=3000, help="default: %(default)s")
    parser.add_argument("--bit-rate", default="8M", help="default: %(default)s")
    options, flags = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as name:
        clip = write_clip(options.photos, Path(name), options.count, options.bit_rate)
        rounds = [
            (
                decoding_rate(clip, options.count),
                rates.detection_rate(options.keel, options.model, clip, flags),
            )
            for _ in range(options.rounds)
        ]
    rates.print_best(rounds, "frames")


if __name__ == "__main__":
    main()
