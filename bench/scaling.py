"""Times convolutional models on the CPU at one size, and at ten times the pixels or the batch.

Each figure is the best of the rounds, in which the sizes take turns.
"""

import argparse

import arguments
import keel_cli

CASES = [
    ("ppocr-det", "1x3x320x320", "1x3x1024x992"),
    ("ppocr-det", "1x3x320x320", "10x3x320x320"),
    ("ppocr-det", "1x3x640x640", "1x3x2048x1984"),
    ("yunet", "1x3x640x640", "1x3x2048x1984"),
    ("espcn-x3", "1x1x224x224", "10x1x224x224"),
    ("ppocr-cls", "2x3x48x192", "20x3x48x192"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    arguments.add_folders(parser)
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()
    flags = ["--device=cpu", f"--threads={options.threads}", "--seconds=0.5"]

    print("| Model | From | To | ms | Time, times | Memory, times |")
    print("| --- " * 6 + "|")
    for name, *shapes in CASES:
        model = options.zoo / name / "model.onnx"
        rounds = [
            [
                keel_cli.report(options.keel, "bench", model, [], f"--shape={shape}", *flags)
                for shape in shapes
            ]
            for _ in range(options.rounds)
        ]
        small, large = (
            min(reports, key=lambda report: report["median_ms"])
            for reports in zip(*rounds, strict=True)
        )
        time, memory = (large[key] / small[key] for key in ("median_ms", "peak_bytes"))
        print(
            f"| {name} | {' | '.join(shapes)} | {small['median_ms']:.3g} to "
            f"{large['median_ms']:.3g} | {time:.1f} | {memory:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
