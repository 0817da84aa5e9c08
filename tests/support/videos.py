"""Videos, as FFmpeg writes and reads them."""

import functools
import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pictures import scene


def ffmpeg(*words: object, data: bytes | None = None) -> bytes:
    command = ["ffmpeg", "-v", "error", "-y", *map(str, words)]
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout


@functools.cache
def is_before_5_1() -> bool:
    return b"-fps_mode" not in ffmpeg("-h", "long")


def fps_mode() -> str:
    return "-vsync" if is_before_5_1() else "-fps_mode"


def environment_with_ffmpeg(folder: Path, script: str) -> dict[str, str]:
    """Its `ffmpeg` runs the shell's `script`, and then the real one."""
    program = folder / "bin/ffmpeg"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\n{script}\nexec {shlex.quote(shutil.which("ffmpeg"))} "$@"\n')
    program.chmod(0o755)
    return {"PATH": f"{program.parent}:{os.environ['PATH']}"}


def probe(path: Path, entries: str, stream: str = "v") -> dict[str, Any]:
    command = ["ffprobe", "-v", "error", "-of", "json", "-select_streams", stream]
    return json.loads(subprocess.check_output([*command, "-show_entries", entries, path]))


def times(path: Path) -> np.ndarray:
    """FFmpeg 4 has the other name."""
    frames = probe(path, "frame=pts_time,pkt_pts_time")["frames"]
    return np.float64([frame.get("pts_time") or frame["pkt_pts_time"] for frame in frames])


def raw_format(frame: np.ndarray) -> str:
    formats = ("rgb48le", "rgba64le") if frame.dtype == np.uint16 else ("rgb24", "rgba")
    return formats[frame.shape[2] - 3]


def write_video(path: Path, frames: Sequence[np.ndarray], *options: object) -> Path:
    """From RGB or RGBA, of 16 bits if the frames are uint16."""
    height, width = frames[0].shape[:2]
    source = f"-f rawvideo -pix_fmt {raw_format(frames[0])} -s {width}x{height} -r 10 -i -"
    samples = np.asarray(frames, np.uint16 if frames[0].dtype == np.uint16 else np.uint8)
    ffmpeg(*source.split(), *options, f"file:{path}", data=samples.tobytes())
    return path


def frames_of(path: Path, like: np.ndarray, *options: object) -> np.ndarray:
    words = f"{fps_mode()} passthrough -sws_flags accurate_rnd+full_chroma_int -f rawvideo -pix_fmt"
    data = ffmpeg(*options, "-i", f"file:{path}", *words.split(), raw_format(like), "-")
    samples = np.frombuffer(data, np.uint16 if like.dtype == np.uint16 else np.uint8)
    return samples.reshape(-1, *like.shape).astype(int)


def pan(count: int, width: int = 46, height: int = 30, seed: int = 0) -> list[np.ndarray]:
    wide = np.asarray(scene(width + count, height, seed))
    return [wide[:, step : step + width] for step in range(count)]
