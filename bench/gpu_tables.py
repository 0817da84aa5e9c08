"""The tables of gpu_peer.py: their rows, and how they are printed from the results."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import workloads
from results import Entry, Results, brief
from work import Variant

MIB = 2**20
FEW_CORES = 4


@dataclass(frozen=True)
class Peer:
    title: str
    program: str
    modes: Sequence[str]  # Its figure is the best of these.

    def measured(self, name: str) -> list[str]:
        """What is to be measured of a workload."""
        if self.program == "torch" and not workloads.find(name).compiles:
            return []
        return [f"{self.program}/{mode}" for mode in self.modes]


GRAPH = Peer("PyTorch graph", "torch", ["graph"])
COMPILE = Peer("torch.compile", "torch", ["compile"])
ORT = Peer("ONNX Runtime", "onnxruntime", ["default", "nchw", "nhwc"])


@dataclass(frozen=True)
class Table:
    variant: Variant
    names: Sequence[str]
    peers: Sequence[Peer] = ()
    kind: str = "speed"
    takes_timm: bool = False


FP16, SM_86 = Variant("fp16"), Variant("fp16", "sm_86")
CORE, WIDE = list(workloads.CORE), list(workloads.WIDE)
TABLES = {
    "fp16": Table(FP16, CORE, [GRAPH, COMPILE, ORT]),
    "wide": Table(FP16, WIDE, [COMPILE, ORT]),
    "timm": Table(FP16, [], [COMPILE, ORT], takes_timm=True),
    "wide-sm_86": Table(SM_86, [name for name in WIDE if workloads.WIDE[name].compiles], [COMPILE]),
    "int8": Table(Variant("int8"), ["resnet50-b64", *workloads.BATCHES], kind="throughput"),
    "cold": Table(FP16, CORE + WIDE, kind="cold", takes_timm=True),
    "starts": Table(FP16, CORE, [GRAPH, COMPILE], kind="starts"),
    "sm_86": Table(SM_86, [name for name in CORE if workloads.CORE[name].static], [COMPILE]),
    "tf32": Table(
        Variant("tf32"),
        ["resnet50-b64", "vit384-b2", "rife-1080p"],
        [Peer("torch.compile", "torch", ["tf32"])],
    ),
    "fp32": Table(
        Variant("fp32"),
        [name for name in CORE if name not in {"rife-4k", "rife-8k"}],
        [Peer("ONNX Runtime, in TF32", "onnxruntime", ["default"])],
    ),
    "sm_61": Table(
        Variant("fp32", "sm_61"),
        ["resnet50-b1", "resnet50-b64", "vit384-b2", "rife-1080p"],
        [Peer("PyTorch graph", "torch", ["fp32"])],
    ),
}

Cells = dict[str, str]  # By heading.


class Sheet:
    """Reads one table's figures, and keeps the reason for each that is missing."""

    def __init__(self, table: Table, results: Results) -> None:
        self.table, self.results = table, results
        self.gaps: dict[str, list[str]] = {}

    def best(self, name: str, title: str, *keys: str) -> Entry:
        entries = [self.results.get(name, key) for key in keys]
        if timed := [entry for entry in entries if "ms" in entry]:
            return min(timed, key=lambda entry: entry["ms"])
        errors = [brief(entry["error"]) for entry in entries if entry]
        why = errors[0] if errors else "not measured" if keys else "known not to work"
        self.gaps.setdefault(f"{title}: {why}", []).append(name)
        return {}

    def keel(self, name: str, owner: str = "keel") -> Entry:
        return self.best(
            name, owner.replace("-", " ").capitalize(), f"{owner}/{self.table.variant}"
        )

    def has_baseline(self, names: Sequence[str]) -> bool:
        return any(self.results.get(name, f"baseline/{self.table.variant}") for name in names)


def cell(value: float, form: str) -> str:
    return "" if math.isnan(value) else format(value, form).rstrip(".")


def figure(entry: Entry, key: str = "ms") -> float:
    return float(entry.get(key, math.nan))


def in_means(sheet: Sheet, names: Sequence[str]) -> Sequence[str]:
    if COMPILE not in sheet.table.peers:
        return names
    # PyTorch cannot capture a model that is not static, and is bound by the host there.
    fair = [name for name in names if workloads.find(name).static]
    return [name for name in fair if "ms" in sheet.results.get(name, "torch/compile")] or fair


def speeds(sheet: Sheet, names: Sequence[str]) -> list[Cells]:
    peers, rows, averaged = sheet.table.peers, [], in_means(sheet, names)
    leads: dict[str, list[float]] = {}
    for name in names:
        keel = sheet.keel(name)
        others = {peer.title: sheet.best(name, peer.title, *peer.measured(name)) for peer in peers}
        if sheet.has_baseline(names):
            others["Baseline"] = sheet.keel(name, "baseline")
        row = {"Workload": name, "Keel": cell(figure(keel), "#.3g")}
        row |= {title: cell(figure(entry), "#.3g") for title, entry in others.items()}
        for title, entry in others.items():
            if title != GRAPH.title or COMPILE not in peers:
                lead = figure(entry) / figure(keel)
                row[f"Lead on {title}"] = cell(lead, ".2f")
                if name in averaged and not math.isnan(lead):
                    leads.setdefault(f"Lead on {title}", []).append(lead)
        rows.append(row | {"Cold, s": cell(figure(keel, "ready_s"), ".1f")})
    means = {
        heading: f"{statistics.geometric_mean(own):.2f} of {len(own)}"
        for heading, own in leads.items()
    }
    return [*rows, {"Workload": "Geometric mean", **means}]


def throughputs(sheet: Sheet, names: Sequence[str]) -> list[Cells]:
    rows = []
    for name in names:
        keel, batch = sheet.keel(name), next(iter(workloads.find(name).inputs.values()))[0]
        row = {
            "Workload": name,
            "Keel, ms": cell(figure(keel), "#.3g"),
            "Images a second": cell(batch * 1e3 / figure(keel), ",.0f"),
            "Layers in eight bits": keel.get("quantised", ""),
            "Calibration's error": cell(figure(keel, "calibration_error"), ".3f"),
        }
        if sheet.has_baseline(names):
            row["Baseline's images"] = cell(
                batch * 1e3 / figure(sheet.keel(name, "baseline")), ",.0f"
            )
        rows.append(row)
    return rows


def cold_starts(sheet: Sheet, names: Sequence[str]) -> list[Cells]:
    owners = {"All cores": "keel", f"{FEW_CORES} cores": "few-cores"}
    owners |= {"Baseline, all cores": "baseline"} if sheet.has_baseline(names) else {}
    return [
        {"Workload": name}
        | {
            title: cell(figure(sheet.keel(name, owner), "ready_s"), ".1f")
            for title, owner in owners.items()
        }
        for name in names
    ]


def later_starts(sheet: Sheet, names: Sequence[str]) -> list[Cells]:
    rows = []
    for name in names:
        keel, saved = sheet.keel(name), sheet.keel(name, "saved")
        eager, compiled = (
            sheet.best(name, peer.title, *peer.measured(name)) for peer in (GRAPH, COMPILE)
        )
        input_bytes = 4 * sum(map(math.prod, workloads.find(name).inputs.values()))
        rows.append(
            {
                "Workload": name,
                "Cold, s": cell(figure(keel, "ready_s"), ".1f"),
                "Cached, s": cell(figure(saved, "cached_s"), ".2f"),
                "Saved, s": cell(figure(saved, "ready_s") - figure(saved, "context_s"), ".2f"),
                "torch.compile, s": cell(figure(compiled, "ready_s"), ".0f"),
                "Keel, MiB": cell(figure(keel, "peak_bytes") / MIB, ".0f"),
                "Of that, inputs": cell(input_bytes / MIB, ".0f"),
                "Eager PyTorch, MiB": cell(figure(eager, "peak_mib"), ".0f"),
            }
        )
    return rows


KINDS: dict[str, tuple[Callable[[Sheet, Sequence[str]], list[Cells]], str]] = {
    "speed": (speeds, "median milliseconds, with inputs and outputs on the device"),
    "throughput": (throughputs, "with inputs and outputs on the device"),
    "cold": (cold_starts, "seconds until the first answer; those held to few cores share the GPU"),
    "starts": (later_starts, "seconds until the first answer, and memory"),
}


def print_rows(title: str, rows: Sequence[Cells]) -> None:
    headings = list(rows[0])
    print(f"\n{title}\n\n| {' | '.join(headings)} |\n{'| --- ' * len(headings)}|")
    for row in rows:
        print(f"| {' | '.join(row.get(heading, '') for heading in headings)} |")
    print()


def print_tables(rows: Mapping[str, Sequence[str]], results: Results) -> None:
    """`rows` has the names of workloads, by table."""
    for title, names in rows.items():
        sheet = Sheet(TABLES[title], results)
        make, caption = KINDS[sheet.table.kind]
        print_rows(f"{title}, {results.card}: {caption}", make(sheet, names))
        for why, missing in sheet.gaps.items():
            print(f"- {why} ({'all' if missing == list(names) else ', '.join(missing)})")


def print_agreement(checks: Mapping[str, Sequence[Variant]], results: Results) -> None:
    variants = dict.fromkeys(variant for own in checks.values() for variant in own)
    rows, failures = [], []
    for name, own in checks.items():
        row = {"Workload": name} | dict.fromkeys(map(str, variants), "")
        for variant in own:
            verdict = results.get(name, f"agreement/{variant}")
            detail = verdict.get("detail") or brief(verdict.get("error", "not checked"))
            row[str(variant)] = detail.split(",")[0].split()[-1] if "detail" in verdict else "none"
            if not verdict.get("passed"):
                failures.append(
                    f"- {'FAILED' if verdict else 'Missing'}: {name} {variant}: {detail}"
                )
        rows.append(row)
    print_rows("Agreement: FP32 with ONNX Runtime, and the others with FP32", rows)
    print("\n".join(failures) or "All are within their limits.")
