"""Kinds of fault that users of other runtimes have met: each gets its answer, or its error."""


def test_faults_are_handled(keel, shared):
    results = keel.check(shared / "faults")
    assert sorted(results) == sorted(
        path.parent.name for path in shared.glob("faults/*/model.[oc]*")
    )
    assert not {
        name: case["detail"] for name, case in results.items() if case["status"] != "passed"
    }
