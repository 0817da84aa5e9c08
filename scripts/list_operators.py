"""Rewrites the table in docs/operators.md from the importer's own operator tables."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/operators.md"
HEADER = "| Family | Operators |\n| --- | --- |\n"
# An entry is {"Name", function}, {"Name", function, most_inputs} or {..., most_inputs, since}.
ENTRY = re.compile(r'\{"([\w.]+)",(.*?)\},(?=\s*(?:\{"|\Z))', re.DOTALL)
SINCE = re.compile(r",\s+(?:\d+|Operator::kVariadic),\s+(\d+)$")


def operators(source: Path) -> list[str]:
    table = source.read_text().partition("Operators[] = {")[2]
    entries = ENTRY.findall(table.partition("\n};")[0])
    return [
        f"`{name}`" + (f" ({since[1]})" if (since := SINCE.search(rest)) else "")
        for name, rest in sorted(entries)
    ]


def page() -> str:
    rows = [
        f"| {source.stem.capitalize()} | {', '.join(operators(source))} |\n"
        for source in sorted((ROOT / "src/import/onnx/operators").glob("*.cpp"))
        if operators(source)
    ]
    return PAGE.read_text().partition(HEADER)[0] + HEADER + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page())
