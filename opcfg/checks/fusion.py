"""`fusion`: the backend made what it should of the graph, and that computes the same."""

from collections.abc import Iterator

from opcfg.checks.subject import Subject
from opcfg.graph.program import Call, Program, Reload


def programs(subject: Subject) -> Iterator[Program]:
    yield subject.program(Call(label="unfused graph"))
    yield subject.program(
        *subject.fusion,
        Call(watches_inputs=True),
        Call(label="second call"),
        Reload(label="export and reload"),
        Call(label="export and reload"),
    )
    yield from subject.tighter_runs()
