"""`schema`: what the operator writes, and what it leaves alone."""

import itertools
from collections.abc import Iterator

import numpy as np

from opcfg.checks import gradient
from opcfg.checks.subject import Subject
from opcfg.graph.program import MARK, Action, Backward, Call, Program, WriteInto
from opcfg.numerics.arrays import narrow


def programs(subject: Subject) -> Iterator[Program]:
    yield subject.program(Call(watches_inputs=True), *_with_out(subject))
    if gradient.applies(subject.case) and not subject.graph.storages:
        yield subject.program(*_in_training(subject))


def _in_training(subject: Subject) -> Iterator[Action]:
    names, heads = gradient.variables(subject.graph), gradient.head_gradients(subject)
    yield Call(training=True, wanted=names, watches_inputs=True, label="training forward")
    if names and heads:
        yield Backward(heads, watches_inputs=True, label="training backward")


def _with_out(subject: Subject) -> Iterator[Action]:
    graph, (node, *others) = subject.graph, subject.graph.nodes
    if others or graph.outputs or node.facts.in_place or node.subgraphs or graph.storages:
        return
    forms = [(right.values.shape, right.dtype) for right in subject.expected()]
    marks = tuple(narrow(np.full(shape, MARK), dtype) for shape, dtype in forms)
    yield WriteInto(marks, label="out=")
    for name, values in graph.data.items():
        if (values.shape, values.dtype.name) == forms[0] and name not in node.updated:
            yield WriteInto(marks, onto=name, label=f"out={name}")
    pairs = itertools.combinations(range(len(forms)), 2)
    if pair := next(((a, b) for a, b in pairs if forms[a] == forms[b]), None):
        yield WriteInto(marks, shared=pair, label="out= one array twice")
