"""Times Keel beside its peers on one GPU, checks Keel's answers, and prints the tables.

Each measurement goes at once to results.json in the work folder, and a later command measures only
what that file lacks. Keel runs with no vendor library, unless KEEL_CUDA_LIBRARIES is set and empty.
In the tables that are named after a card, it runs that card's code, while the peers have all of
the real one. Needs what requirements/bench.txt lists.
"""

import argparse
import math
import os
import subprocess
import sys
from dataclasses import dataclass, field

import agreement
import arguments
import gpu_tables
import keel_cli
import processes
import workloads
from gpu_tables import TABLES
from keel_timing import KeelTimer
from peer_timing import PeerTimer
from results import Entry, Results, progress
from work import Variant, Work

PEERS = ["torch", "onnxruntime"]
# What each word of --again measures anew.
AGAIN = {
    "keel": {"keel", "few-cores", "saved", "agreement"},
    **{word: {word} for word in ["baseline", "agreement", *PEERS]},
}


@dataclass
class Plan:
    """What the chosen tables need."""

    rows: dict[str, list[str]] = field(default_factory=dict)  # By table.
    keel: dict[tuple[str, str, Variant], None] = field(default_factory=dict)  # With its owner.
    peers: dict[tuple[str, str], None] = field(default_factory=dict)
    checks: dict[str, list[Variant]] = field(default_factory=dict)

    def entries(self) -> list[tuple[str, str]]:
        keel = [(name, f"{owner}/{variant}") for name, owner, variant in self.keel]
        checks = [(name, f"agreement/{each}") for name, own in self.checks.items() for each in own]
        return [*keel, *checks, *self.peers]


def make_plan(options: argparse.Namespace) -> Plan:
    plan, given = Plan(), list(dict.fromkeys(options.names or ["all"]))
    for title in options.tables:
        table = TABLES[title]
        names = [name for name in table.names if name in given or "all" in given]
        names += [name for name in given if table.takes_timm and workloads.TIMM.fullmatch(name)]
        if not names or table.variant.precision not in options.precisions:
            continue
        plan.rows[title] = names
        owners = ["keel", *{"cold": ["few-cores"], "starts": ["saved"]}.get(table.kind, [])]
        owners += ["baseline"] if options.baseline and table.kind in {"speed", "throughput"} else []
        for name in names:
            plan.keel |= {(name, owner, table.variant): None for owner in owners}
            for peer in table.peers:
                if peer.program in options.peers:
                    plan.peers |= {(name, what): None for what in peer.measured(name)}
            if not options.skip_agreement and table.variant.precision != "int8":
                variants = [agreement.FP32, *plan.checks.get(name, []), table.variant]
                plan.checks[name] = list(dict.fromkeys(variants))
    return plan


def onnxruntime_is_there(
    wanted: list[tuple[str, str]], results: Results, options: argparse.Namespace
) -> bool:
    try:
        processes.run_script("ort_cuda_peer", f"--device={options.device}", timeout=options.timeout)
    except processes.ProcessError as error:
        for name, mode in wanted:
            results.put(
                name, f"onnxruntime/{mode}", {"error": str(error), "absent": True}, quiet=True
            )
        progress(str(error))
        return False
    return True


def measure(plan: Plan, results: Results, options: argparse.Namespace) -> None:
    """Measures what the results lack. Nothing else runs while anything is timed."""
    lacking = {entry for entry in plan.entries() if not results.get(*entry)}
    torch, ort = (
        [
            (name, what.split("/")[1])
            for name, what in plan.peers
            if (name, what) in lacking and what.startswith(program)
        ]
        for program in PEERS
    )
    keel = [
        (name, owner, each)
        for name, owner, each in plan.keel
        if (name, f"{owner}/{each}") in lacking
    ]
    checks = {
        name: left
        for name, own in plan.checks.items()
        if (left := [each for each in own if (name, f"agreement/{each}") in lacking])
    }
    if ort and not onnxruntime_is_there(ort, results, options):
        ort = []

    progress("exporting, and making the other files")
    work = Work(options.work, options.patience)
    names = dict.fromkeys([*(job[0] for job in keel), *(job[0] for job in ort), *checks])
    # Those that PyTorch cannot compile are also the slowest to export.
    for name in sorted(names, key=lambda name: workloads.find(name).compiles):
        work.model(name)
        work.inputs(name)
    for name in {name for name, mode in ort if mode != "default"}:
        work.float16_model(name)
    for name in checks if torch else []:  # The last compilations leave cores free.
        work.reference(name)

    peer_timer, keel_timer = PeerTimer(work, results, options), KeelTimer(work, results, options)
    peer_timer.time_torch(torch)
    work.wait()
    for name, owner, variant in keel:
        if owner != "few-cores":
            keel_timer.time(name, owner, variant)
    keel_timer.time_on_few_cores(
        [(name, each) for name, owner, each in keel if owner == "few-cores"]
    )

    def record(name: str, variant: Variant, verdict: Entry) -> None:
        results.put(name, f"agreement/{variant}", verdict)

    agreement.check_all(checks, work, options, record, 2 * options.timeout)
    work.wait()
    peer_timer.time_onnxruntime(ort)


def forget_stale(plan: Plan, results: Results, options: argparse.Namespace) -> None:
    planned = set(plan.entries())
    owners = {owner for word in options.again for owner in AGAIN.get(word, ())}

    def stale(name: str, what: str, entry: Entry) -> bool:
        failed = "failed" in options.again and "error" in entry
        again = failed or "absent" in entry or what.split("/")[0] in owners
        # A verdict is about the kernels that were timed, so it goes with them even if skipped.
        kind, variant = what.split("/")
        retimed = kind == "agreement" and "keel" in owners and (name, f"keel/{variant}") in planned
        return retimed or (again and (name, what) in planned)

    results.forget(stale)


def card_name(device: str) -> str:
    if device == "cpu":
        return "the CPU"
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True, timeout=60).splitlines()[0]
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(f"this needs an NVIDIA GPU: {error}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        type=lambda name: name if name == "all" else arguments.workload(name),
        help="the rows: workloads, timm:NAME:BATCH:SIDE, or all (the default)",
    )
    add("--tables", nargs="+", choices=TABLES, default=list(TABLES), help="default: all")
    precisions = ["fp16", "tf32", "fp32", "int8"]
    add("--precisions", nargs="+", choices=precisions, default=precisions, help="only their tables")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="to measure (default: both)")
    add("--baseline", type=keel_cli.program, help="another keel, to time beside the first")
    add("--seconds", type=float, default=1, help="to time each for (default: 1)")
    add("--profile", action="store_true", help="write each kernel's time in WORK")
    add("--skip-agreement", action="store_true", help="time without checking")
    add("--again", nargs="+", choices=[*AGAIN, "failed"], default=[], help="measure these anew")
    add("--print", action="store_true", help="print the saved results, and measure nothing")
    add("--limit", type=float, default=math.inf, help="seconds after which to stop and print")
    add("--patience", type=float, default=900, help="seconds to export or compile (default: 900)")
    add("--timeout", type=float, default=120, help="seconds for any other process (default: 120)")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for trying the script")
    arguments.add_work(parser)
    add("--keel", default=keel_cli.DEFAULT, help="default: %(default)s")
    options = parser.parse_args()
    try:
        options.keel = options.print or keel_cli.program(options.keel)
    except argparse.ArgumentTypeError as error:
        parser.error(str(error))
    return options


def main() -> None:
    options = parse_arguments()
    plan, results = make_plan(options), Results(options.work / "results.json")
    if not plan.rows:
        sys.exit("none of those tables has any of those rows")
    if not options.print:
        card = card_name(options.device)
        if results.card not in {"", card}:
            sys.exit(f"{results.path} is from {results.card}, not {card}; move it away")
        results.card = card
        options.work.mkdir(parents=True, exist_ok=True)
        os.environ.setdefault("KEEL_CUDA_LIBRARIES", "none")
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # There are more threads than cores.
        forget_stale(plan, results, options)
        if kept := sum(bool(results.get(*entry)) for entry in plan.entries()):
            progress(f"keeping {kept} earlier results; --again measures them anew")
        processes.end_all_after(options.limit)
        processes.end_all_on_signals()
        try:
            measure(plan, results, options)
        except processes.OutOfTimeError:
            progress("stopped early; the same command, without --again, goes on from here")
    gpu_tables.print_tables(plan.rows, results)
    if plan.checks:
        gpu_tables.print_agreement(plan.checks, results)
    # A peer may fail, but Keel may not, and nothing may be left to do.
    entries = {key: results.get(*key) for key in plan.entries()}
    own = [entry for key, entry in entries.items() if key not in plan.peers]
    passed = all("error" not in entry and entry.get("passed", True) for entry in own)
    sys.exit(0 if passed and all(entries.values()) else 1)


if __name__ == "__main__":
    main()
