"""Times the planning of a tiled run at sizes that an engine has not seen, for budgets.py's cases.

It prints the median and the longest seconds. Needs Keel's Python package on the path, and what
requirements/bench.txt lists to export the workloads.
"""

import argparse
import statistics
import time

import arguments
import budgets
import keel

# Taken off each side, in pixels. A model of one size is planned at that.
SHRINKAGES = range(0, 160, 32)


def seconds_to_plan(case: budgets.Case, options: argparse.Namespace) -> list[float]:
    precision = "fp32" if options.device == "cpu" else "fp16"
    path = budgets.model_of(case, options)
    memory = case.budget_mib * budgets.MIB
    model = keel.Model(path)
    engine = keel.Engine(model, device=options.device, precision=precision, memory=memory)
    is_open = any(isinstance(size, str) for size in (model.inputs[0].shape or ())[2:])
    times = []
    for less in SHRINKAGES if is_open else [0]:
        shapes = [(*shape[:2], *(side - less for side in shape[2:])) for shape in case.shapes]
        start = time.thread_time()
        engine.plan(shapes)
        times.append(time.thread_time() - start)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments.add_folders(parser)
    options = parser.parse_args()
    cases = budgets.CPU_CASES if options.device == "cpu" else budgets.GPU_CASES
    if unknown := set(options.names) - set(cases):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    print("| Model | Median, s | Longest, s |\n| --- | --- | --- |")
    for name in options.names or cases:
        times = seconds_to_plan(cases[name], options)
        print(f"| {name} | {statistics.median(times):.2f} | {max(times):.2f} |", flush=True)


if __name__ == "__main__":
    main()
