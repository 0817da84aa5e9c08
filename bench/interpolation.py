"""Doubles a 4K clip's frame rate with each form of RIFE, and compares the frames with `keel run`'s.

The clip is lossless RGB, so that nothing but the model touches its pixels. The models are exported
first, with seeded weights, which needs torch.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import arguments
import export
import keel_cli
from keel_cli import Array

FORMS = {"rife-1080p": "two inputs", "rife-7": "7 channels", "rife-11": "11 channels"}


def frames_of(path: Path, width: int, height: int, count: int) -> Array:
    words = f"-frames:v {count} -f rawvideo -pix_fmt rgb24 -".split()
    data = subprocess.check_output(["ffmpeg", "-v", "error", "-i", str(path), *words])
    return np.frombuffer(data, np.uint8).reshape(-1, height, width, 3)


def inputs_of(model: str, pair: Array) -> list[Array]:
    frames = pair.transpose(0, 3, 1, 2)[:, None] / np.float32(255)
    if model != "rife-7":
        frames = np.pad(frames, [(0, 0)] * 3 + [(0, -side % 32) for side in frames.shape[3:]])
    if model == "rife-1080p":
        return list(frames)
    height, width = frames.shape[3:]
    planes: list[Any] = [0.5]
    if model == "rife-11":
        across, down = np.float32(2 / (width - 1)), np.float32(2 / (height - 1))
        xs, ys = (np.arange(side, dtype=np.float32) for side in (width, height))
        planes += [xs * across - 1, ys[:, None] * down - 1, across, down]
    filled = [np.broadcast_to(np.float32(plane), (1, 1, height, width)) for plane in planes]
    return [np.concatenate([*frames, *filled], axis=1)]


def measure(model: str, clip: Path, options: argparse.Namespace) -> str:
    path, result = options.work / f"{model}.onnx", clip.with_stem("result")
    flags = [f"--{key}={getattr(options, key)}" for key in ("device", "precision", "memory")]
    is_gpu = options.device.startswith("cuda")
    idle = most = keel_cli.gpu_bytes_in_use() if is_gpu else 0
    command = [options.keel, "interpolate", path, clip, "-o", result, "--json", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while is_gpu and process.poll() is None:
            most = max(most, keel_cli.gpu_bytes_in_use())
            time.sleep(0.05)
        report = json.loads(process.communicate()[0])

    width, height = options.size
    made = frames_of(result, width, height, 3)
    assert np.array_equal(made[::2], frames_of(clip, width, height, 2))
    files = []
    for number, array in enumerate(inputs_of(model, made[::2])):
        files.append(clip.with_name(f"input_{number}.npy"))
        np.save(files[-1], array)
    plain = keel_cli.outputs(options.keel, path, files, options.device, options.precision)[0]
    expected = np.round(plain[0, :, :height, :width].transpose(1, 2, 0).clip(0, 1) * 255)
    difference = np.abs(made[1] - expected)
    return (
        f"| {FORMS[model]} | {report['frames_in']} to {report['frames_out']} "
        f"| {report['peak_bytes'] / 2**20:.0f} | {(most - idle) / 2**20:.0f} "
        f"| {np.mean(difference == 0):.3%} | {difference.max():.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="default: %(default)s")
    parser.add_argument("--precision", default="fp32", help="default: %(default)s")
    parser.add_argument("--memory", default="1.5GiB", help="default: %(default)s")
    parser.add_argument("--size", type=int, nargs=2, default=[3840, 2160], metavar=("W", "H"))
    parser.add_argument("--frames", type=int, default=6, help="default: %(default)s")
    arguments.add_folders(parser)
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for model in FORMS:
        export.ensure(model, options.work)

    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        clip = Path(folder, "clip.mkv")
        source = f"testsrc2=size={options.size[0]}x{options.size[1]}:rate=24"
        words = f"-f lavfi -i {source} -frames:v {options.frames} -c:v utvideo -pix_fmt gbrp"
        subprocess.check_call(["ffmpeg", "-v", "error", *words.split(), str(clip)])
        print("| Form | Frames | Peak, MiB | With the context | Equal samples | Largest gap |")
        print("| --- " * 6 + "|")
        for model in FORMS:
            print(measure(model, clip, options), flush=True)


if __name__ == "__main__":
    main()
