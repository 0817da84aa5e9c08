"""Checks that Keel agrees with ONNX Runtime on the workloads, and on the forms that users bring.

In FP32, dense outputs must be within 1e-3 of their largest magnitude, 99% of keypoints must be in
common, and 95% of boxes must have a partner of the same label with an IoU above 0.9. On a GPU, FP16
or TF32 is also held against FP32: a relative L2 under 1e-2, 97% of keypoints, 80% of boxes, and a
PSNR of 60 dB for RIFE at 4K. Needs what requirements/bench.txt lists.
"""

import argparse
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

import arguments
import cases
import keel_cli
import processes
from measures import Limit, Outputs
from work import Variant, Work

FP32 = Variant("fp32")

# Whether it "passed", and either its "detail" or an "error".
Verdict = dict[str, Any]


def judge(limits: Sequence[Limit], actual: Outputs, expected: Outputs) -> Verdict:
    passed, details = True, []
    for limit in limits:
        value = limit.measure(actual, expected)
        passed &= limit.least <= value <= limit.most
        bound = f"at most {limit.most}" if np.isfinite(limit.most) else f"at least {limit.least}"
        details.append(f"{limit.measure.__name__} {value:.4g}, {bound}")
    return {"passed": passed, "detail": "; ".join(details) or "has no limit"}


def check_all(
    wanted: Mapping[str, Sequence[Variant]],
    work: Work,
    options: argparse.Namespace,
    record: Callable[[str, Variant, Verdict], None],
    timeout: float = processes.TIMEOUT,
) -> None:
    """Holds each case's FP32 variants against ONNX Runtime, and its others against Keel's FP32."""

    def check(name: str) -> None:
        @cache
        def outputs(variant: Variant) -> Outputs:
            model, inputs = work.model(name).result(), work.inputs(name).result()
            how: dict[str, Any] = {
                "settings": work.keel_settings(name, variant),
                "timeout": timeout,
            }
            return keel_cli.outputs(
                options.keel, model, inputs, options.device, variant.precision, **how
            )

        def verdict(variant: Variant) -> Verdict:
            limits, actual = cases.find(name).limits, outputs(variant)
            if variant.precision != "fp32":
                return judge(limits[1:], actual, outputs(FP32))
            saved = np.load(work.reference(name).result())
            return judge(limits[:1], actual, [saved[key] for key in saved if key != "source"])

        # FP32 comes last, as it waits for the reference.
        for variant in sorted(wanted[name], key=lambda variant: variant.precision == "fp32"):
            try:
                record(name, variant, verdict(variant))
            except processes.OutOfTimeError:
                raise
            except Exception as error:
                record(name, variant, {"passed": False, "error": str(error)})

    for name in wanted:
        work.reference(name)
    with ThreadPoolExecutor(max(len(processes.CORES) // 2, 1)) as threads:
        list(threads.map(check, wanted))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    listed = f"timm:NAME:BATCH:SIDE, or by default all of {', '.join(cases.NAMES)}"
    parser.add_argument(
        "names",
        nargs="*",
        type=lambda name: name if name in cases.FORMS else arguments.workload(name),
        help=listed,
    )
    parser.add_argument("--device", default="cuda", help="default: %(default)s")
    parser.add_argument(
        "--precisions",
        nargs="+",
        choices=["fp16", "tf32", "fp32"],
        default=["fp16", "tf32"],
        help="on a GPU, beside FP32 (default: fp16 and tf32)",
    )
    arguments.add_work(parser)
    keel_cli.add_keel_argument(parser)
    options = parser.parse_args()
    on_gpu = options.device.startswith("cuda")
    names = options.names or [
        name for name in cases.NAMES if on_gpu or not cases.find(name).needs_gpu
    ]
    card = os.environ.get("KEEL_CUDA_CARD", "")
    precisions = dict.fromkeys(["fp32", *(options.precisions if on_gpu else [])])
    variants = [Variant(precision, card) for precision in precisions]
    passed = []

    def record(name: str, variant: Variant, verdict: Verdict) -> None:
        passed.append(verdict["passed"])
        word, why = (
            "passed" if verdict["passed"] else "FAILED",
            verdict.get("detail", verdict.get("error")),
        )
        print(f"{word}  {name} {variant}: {why}\n", end="", flush=True)

    processes.end_all_on_signals()
    try:
        check_all(dict.fromkeys(names, variants), Work(options.work), options, record)
    except processes.OutOfTimeError:
        sys.exit("interrupted")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
