"""`forward` and `precision`: the block's outputs against the reference."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.backend import probes
from opcfg.backend.signatures import Unsupported, signature
from opcfg.checks.subject import Subject
from opcfg.graph.graph import Graph
from opcfg.graph.program import Call, Program, Sample
from opcfg.spec.args import Link
from opcfg.spec.operators import is_opaque


def programs(subject: Subject) -> Iterator[Program]:
    yield subject.program(*subject.fusion, *subject.calls())
    yield from subject.tighter_runs()
    draws = subject.graph.nodes[-1].facts.draws
    if draws and draws.calls > 1 and subject.case.relatives:
        yield subject.program(Sample(training=True, count=draws.calls, label="many calls"))
    if len(subject.graph.nodes) > 1 and not subject.case.subgraph:
        yield subject.program(Call(label="a node at a time"), graph=_with_every_edge(subject))


def _with_every_edge(subject: Subject) -> Graph:
    """Each node's inputs are outputs too, so it is judged on what they really were."""
    graph, last = subject.graph, subject.graph.nodes[-1]
    own = graph.outputs or [Link(last.name, port) for port in range(len(subject.expected()))]
    edges = [source for node in graph.nodes for source in node.sources if isinstance(source, Link)]
    edges = [edge for edge in edges if not is_opaque(graph.by_name[edge.node].operator)]
    return replace(graph, outputs=tuple(dict.fromkeys([*edges, *own])))


def conclude(subject: Subject) -> dict[str, Any]:
    filled = [output for output in subject.expected() if output.values.size]
    if filled and all(np.isinf(output.allowed).all() for output in filled):
        raise Unsupported("no element of this result has one right answer")
    return {}


def conclude_precision(subject: Subject) -> dict[str, Any]:
    """Also says where the build's AMP lists put the operator: AMP users get these kernels."""
    lists = probes.amp_lists(subject.case.dtype)
    amp = {op: lists.get(signature(op).name) for op in subject.case.ops}
    return {**conclude(subject), "amp": amp}
