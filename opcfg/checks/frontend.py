"""`frontend` and `autograd`: a call of MXNet's Python front end, and its gradients."""

from collections.abc import Iterator

import numpy as np

from opcfg.backend.build import installed
from opcfg.backend.frontend import resolve
from opcfg.backend.signatures import Unsupported
from opcfg.checks import gradient
from opcfg.checks.subject import Subject
from opcfg.checks.validity import is_valid
from opcfg.checks.ways import later_data
from opcfg.graph.program import (
    MARK,
    Action,
    Backward,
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
from opcfg.spec.case import Case
from opcfg.spec.front import Front
from opcfg.spec.operators import canonical_names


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
    if _has_block(case.front) and not case.changes:
        actions += [Hybridize(), *_calls(modes, "hybridized"), *_on_larger_batch(subject)]
        actions += [Reload(), Call(label="exported")]
    yield subject.program(*actions)


def has_gradient(case: Case) -> bool:
    """A reference that is asked for a narrow `dtype` rounds, which leaves no slope to probe."""
    is_plain = not case.changes and case.args.get("dtype", "float64") == "float64"
    return bool(case.front and case.front.records) and is_plain and gradient.applies(case)


def gradient_programs(subject: Subject) -> Iterator[Program]:
    front, graph = subject.case.front, subject.graph
    assert front
    resolve(front.target)
    names, heads = gradient.variables(graph), gradient.head_gradients(subject)
    if not (names and heads):
        raise Unsupported(gradient.NONE_DUE)

    def both_ways(label: str) -> tuple[Call, Backward]:
        return Call(training=True, wanted=names, label=label), Backward(heads, label=label)

    hybridized = [Hybridize(), *both_ways("hybridized")] if _has_block(front) else []
    yield subject.program(CallThrough("imperative"), *both_ways("recorded"), *hybridized)


def _on_larger_batch(subject: Subject) -> list[Call]:
    """A block must not keep the sizes of the call that it traced."""
    graph = subject.graph
    data = later_data(graph, True, (subject.seed, subject.case.data_id))
    sizes = {len(graph.data[name]) for name, x in data.items() if x.shape != graph.data[name].shape}
    indices = (x for name, x in graph.data.items() if graph.tensors[name].role == "index")
    # Labels and lengths would have to grow with the batch.
    if not sizes or any(sizes & {*x.shape} for x in indices):
        return []
    answers = subject.oracle.answers(graph, data)
    try:
        answers.outputs()
    except ReferenceFailed:  # Its arguments fit only the first sizes.
        return []
    is_legal = graph.nodes[0].operator not in canonical_names() or is_valid(answers)
    return [Call(data, label="hybridized, then called on a larger batch")] * is_legal


def _has_block(front: Front) -> bool:
    """The blocks of MXNet 2 take no classic arrays."""
    return front.hybridizes and (front.arrays != "nd" or installed().release == 1)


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
