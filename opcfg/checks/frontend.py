"""`frontend`: a call of MXNet's Python functions, arrays or blocks against its reference."""

from collections.abc import Iterator

import numpy as np

from opcfg.backend.build import installed
from opcfg.backend.frontend import resolve
from opcfg.backend.signatures import Unsupported
from opcfg.checks.subject import Subject
from opcfg.graph.program import (
    MARK,
    Action,
    Call,
    CallThrough,
    Hybridize,
    Program,
    Reload,
    WriteInto,
)
from opcfg.numerics.arrays import narrow
from opcfg.numerics.front_dtypes import in_numpy
from opcfg.numerics.reference import ReferenceFailed


def programs(subject: Subject) -> Iterator[Program]:
    """Another dtype gets the plain call alone, since the other ways convert no operand."""
    case, graph = subject.case, subject.graph
    assert case.front
    resolve(case.front.target)
    if case.changes:
        _require_numpy_takes(subject)
    modes = [False, True] if graph.has_training_mode else [False]
    actions: list[Action] = [CallThrough("imperative"), *_calls(modes, "", watches_inputs=True)]
    if case.front.takes_out and not case.changes and len(subject.expected()) == 1:
        right = subject.expected()[0]
        mark = narrow(np.full(right.values.shape, MARK), right.dtype)
        actions += [WriteInto((mark,), label="out=")] * (bool(graph.data) or right.values.ndim > 0)
    # The blocks of MXNet 2 take no classic arrays.
    has_block = case.front.arrays != "nd" or installed().release == 1
    if case.front.hybridizes and has_block and not case.changes:
        actions += [Hybridize(), *_calls(modes, "hybridized"), Reload(), Call(label="exported")]
    yield subject.program(*actions)


def _calls(modes: list[bool], label: str, watches_inputs: bool = False) -> Iterator[Call]:
    for training in modes:
        words = filter(None, [label, "training mode" * training])
        yield Call(training=training, watches_inputs=watches_inputs, label=", ".join(words))


def _require_numpy_takes(subject: Subject) -> None:
    try:
        in_numpy(subject.graph, subject.graph.nodes[0])
    except ReferenceFailed as error:
        if not isinstance(error.__cause__, TypeError | ValueError):
            raise
        raise Unsupported(f"NumPy refuses these dtypes too ({error.__cause__})") from error
