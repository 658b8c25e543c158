"""`inference`: inferred shapes and dtypes agree with the reference and with what ran."""

from collections.abc import Iterator

from opcfg.checks.subject import Subject
from opcfg.graph.program import Call, Infer, Program


def programs(subject: Subject) -> Iterator[Program]:
    yield subject.program(Infer(), Call())
