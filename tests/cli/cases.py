"""Judging the results of `keel check` on cases that were not written for Keel."""

import re

# All that a case may be refused for, as messages name it.
MISSING_OPERATORS = (
    "Compress Det GRU LSTM Loop MaxUnpool NonMaxSuppression NonZero RNN RoiAlign Scan Scatter "
    "ScatterElements ScatterND TopK Unique"
)
MISSING_OPERATOR = f"operator ({MISSING_OPERATORS.replace(' ', '|')})"
EXCUSES = [
    rf"Keel does not support {MISSING_OPERATOR}(, {MISSING_OPERATOR})*",
    r"\(BitCast\): reading the bits of (float\d+ as int\d+|int\d+ as float\d+)",
    r"Keel does not read Darknet models yet",
]


def shortfalls(results):
    """What went wrong with each case that neither passed nor was refused for a known cause."""
    return {
        name: case["detail"]
        for name, case in results.items()
        if case["status"] == "failed"
        or (
            case["status"] == "unsupported"
            and not any(re.search(excuse + "$", case["detail"]) for excuse in EXCUSES)
        )
    }
