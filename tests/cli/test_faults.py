"""Kinds of fault that users of other runtimes have met: each gets its answer, or its error."""

import pytest


@pytest.mark.parametrize("folder", ["faults", "exports"])
def test_faults_are_handled(keel, shared, folder):
    results = keel.check(shared / folder)
    assert sorted(results) == sorted(
        path.parent.name for path in shared.glob(f"{folder}/*/model.[oc]*")
    )
    assert not {
        name: case["detail"] for name, case in results.items() if case["status"] != "passed"
    }
