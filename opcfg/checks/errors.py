"""`errors`: input that the entry declares illegal must raise, where legal input does not."""

from collections.abc import Iterator

from opcfg.checks.subject import Subject, run_other
from opcfg.graph.program import Call, Program, RunOther


def programs(subject: Subject) -> Iterator[Program]:
    yield subject.program(*control(subject), Call())


def control(subject: Subject) -> list[RunOther]:
    """An error that the first legal case raises too is no refusal of the input."""
    legal = subject.case.relatives[:1] if subject.case.illegal else ()
    return [action for case in legal for action in run_other(case, subject.seed, "legal input")]
