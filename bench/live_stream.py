"""Runs Keel on a loopback camera at 30 frames a second, which restarts halfway, and records it.

For each tenth of the time it prints the delay from a frame's being sent to its answer, and the
memory of Keel and its FFmpeg processes. It fails if either grows, or a frame is not recorded.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import keel_cli
import loopback

OUTAGE_SECONDS = 3
PARTS = 10


class Sample(NamedTuple):
    moment: float
    delay: float
    dropped: int
    resident: float


def resident_mebibytes(process: int) -> float:
    """With its children."""
    folder = Path(f"/proc/{process}")
    try:
        pages = int((folder / "statm").read_text().split()[1])
        children = " ".join(path.read_text() for path in folder.glob("task/*/children")).split()
    except OSError:  # It has just ended.
        return 0
    return pages / 256 + sum(resident_mebibytes(int(child)) for child in children)


def watch(
    camera: loopback.Camera, words: list[str], seconds: float
) -> tuple[list[Sample], int | None]:
    samples: list[Sample] = []

    def read() -> None:
        for line in process.stdout or []:
            now, answer = time.monotonic(), json.loads(line)
            delay = now - camera.sent[loopback.number_in(answer)]
            is_due = len(samples) % 30 == 0
            resident = resident_mebibytes(process.pid) if is_due else samples[-1].resident
            samples.append(Sample(now - start, delay, answer["dropped"], resident))

    reader = threading.Thread(target=read)
    with camera.running():
        process = subprocess.Popen([*words, camera.address], stdout=subprocess.PIPE)
        start = time.monotonic()
        reader.start()
        time.sleep(seconds / 2)
    time.sleep(OUTAGE_SECONDS)
    with camera.running():
        time.sleep(seconds / 2 - OUTAGE_SECONDS)
        process.send_signal(signal.SIGINT)
        reader.join()
    return samples, process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scheme", choices=["rtsp", "http"], default="rtsp")
    parser.add_argument("--seconds", type=float, default=600, help="default: %(default)s")
    parser.add_argument("--layers", type=int, default=0, help="that slow the model down")
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()

    # As a shell's background job this ignores Ctrl-C, and so would Keel.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    camera = loopback.Camera(options.scheme, 900, (640, 360))
    with tempfile.TemporaryDirectory() as folder:
        model = loopback.write_reader(Path(folder, "reader.onnx"), options.layers)
        recording = f"{folder}/recording.mp4"
        words = [str(options.keel), "classify", str(model), *loopback.READER_FLAGS, "--json"]
        words += ["--device=cpu", "--threads=1", f"--output={recording}"]
        samples, status = watch(camera, words, options.seconds)
        count = "ffprobe -v error -count_frames -show_entries stream=nb_read_frames -of csv=p=0"
        recorded = int(subprocess.check_output([*count.split(), recording]))

    print("Until, s  Answers  Dropped  Median delay, ms  99th percentile  Memory, MiB")
    table, medians = np.array(samples), []
    for part in range(PARTS):
        _, delays, dropped, resident = table[table[:, 0] * PARTS // options.seconds == part].T
        medians.append((np.median(delays) * 1000, np.median(resident)))
        print(
            f"{(part + 1) * options.seconds / PARTS:8.0f} {len(delays):8} {dropped[-1]:8.0f}"
            f" {medians[-1][0]:17.0f} {np.quantile(delays, 0.99) * 1000:16.0f}"
            f" {medians[-1][1]:12.1f}"
        )
    print(f"{len(samples)} answers, {recorded} frames recorded, exit status {status}")
    # The encoder's buffers fill during the first part.
    (early_delay, early_memory), (delay, memory) = medians[1], medians[-1]
    is_flat = delay < 1.25 * early_delay + 1000 / 30 and memory < 1.05 * early_memory
    sys.exit(0 if is_flat and recorded == len(samples) and status == 0 else 1)


if __name__ == "__main__":
    main()
