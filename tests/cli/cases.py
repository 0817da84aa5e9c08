"""Judging the results of `keel check` on cases that were not written for Keel."""

import re

# All that a case may be refused for, as messages name it.
EXCUSES = [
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
