"""Kinds of fault that users of other runtimes have met: each gets its answer, or its error."""

from cases import shortfalls


def test_faults_are_handled_or_use_what_is_known_to_be_missing(keel, shared):
    assert not shortfalls(keel.check(shared / "faults"))
