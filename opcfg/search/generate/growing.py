"""A graph that grows by one valid node at a time, with the right value of every edge."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcfg.backend.instantiate import instantiate
from opcfg.checks.validity import are_alike, inferred_forms, is_in_range, refusals
from opcfg.defects.conditions import storage_in
from opcfg.graph.graph import Graph, Node, Source
from opcfg.numerics.answers import Answers
from opcfg.numerics.arrays import Array
from opcfg.numerics.expected import Expected, expect_node
from opcfg.search.generate import palette
from opcfg.spec.args import Link
from opcfg.spec.case import SINGLE, Case, CaseNode
from opcfg.spec.errors import SpecError
from opcfg.spec.tensor import Tensor


class Rejected(Exception):
    """The node does not fit, or the graph could not be judged with it."""


@dataclass(frozen=True, repr=False)
class Edge(Tensor):
    """Stands for a value of the graph among a node's arguments, so that others derive from it."""

    source: Source = ""


Avoid = Callable[[Answers, Sequence[Node]], bool]
"""Whether one of these nodes should be left out of the graph."""


class Growing:
    """`case` names the graph and seeds its data. `entries` tells each node's entry."""

    def __init__(self, case: Case, seed: int, avoid: Avoid) -> None:
        self._case, self._seed, self._avoid = case, seed, avoid
        self.graph = Graph((), (), {})
        self.known: dict[Source, Expected] = {}
        self.entries: dict[str, str] = {}
        self.edges: list[Edge] = []

    def edge(self, source: Source) -> Edge:
        values, dtype = self.known[source].values, self.known[source].dtype
        return Edge(values.shape, lambda rng, size: values, "edge", dtype, "fixed", source=source)

    def values(self, edge: Edge) -> Array:
        return self.known[edge.source].values

    def answers(self, outputs: Sequence[Source] = ()) -> Answers:
        return Answers(replace(self.graph, outputs=tuple(outputs)), self.known)

    @contextmanager
    def undone_if_rejected(self) -> Iterator[None]:
        """What is added inside goes in whole or not at all."""
        before = dict(vars(self))
        try:
            yield
        except (Rejected, SpecError):
            vars(self).update(before)

    def layer(self, entry: str, **args: Any) -> Edge:
        """Adds the entry's operator with these arguments alone, and gives its first output."""
        return self.add(CaseNode("", entry, palette.entry(entry).facts, args))[0]

    def add(self, declared: CaseNode) -> list[Edge]:
        """Gives those of the node's outputs that others may take, and there is at least one."""
        stem = declared.facts.operator.removeprefix("_contrib").removeprefix("_npi").strip("_")
        name = f"{stem.lower()}{len(self.graph.nodes)}"
        outputs = self.add_any(replace(declared, name=name), self._case)
        links = [Link(name, port) for port, y in enumerate(outputs) if is_in_range(y)]
        node = self.graph.nodes[-1]
        makers = filter(None, map(self.graph.producer, node.sources))
        is_sparse = any(storage_in(self.graph, s) != "default" for s in node.sources)
        if is_sparse and not node.facts.sparse:  # Its reference does not describe that.
            raise Rejected
        if not links or self._avoid(self.answers(), [node, *makers]):
            raise Rejected
        made = list(map(self.edge, links))
        own = [s for s in node.sources if s in self.graph.tensors and not node.updated]
        plain = [s for s in own if palette.is_plain(self.graph.tensors[str(s)])]
        shared = [self.edge(s) for s in plain if is_in_range(self.known[s])]
        self.edges = [*self.edges, *shared[:1], *made]
        return made

    def add_any(self, declared: CaseNode, case: Case) -> list[Expected]:
        """Adds a node that MXNet's inference and the reference both take, whatever it gives."""
        try:
            return self._add(declared, case)
        except refusals() as error:
            raise Rejected from error

    def _add(self, declared: CaseNode, case: Case) -> list[Expected]:
        shapes = [tensor.shape or () for _, tensor in palette.tensors(declared)]
        edges = [t for _, t in palette.tensors(declared) if isinstance(t, Edge)]
        _require_room(shapes)
        own_dtype = case.dtype if case.dtype in declared.facts.dtypes else declared.facts.dtypes[0]
        dtype = next((edge.dtype for edge in edges if edge.dtype), own_dtype)
        alone = instantiate(replace(case, nodes=(declared,), dtype=dtype), self._seed)
        forms = inferred_forms(alone)
        _require_room([*(x.shape for x in alone.data.values()), *(s for s, _ in forms if s)])
        fed = {name: t.source for name, t in alone.tensors.items() if isinstance(t, Edge)}
        own = {name: values for name, values in alone.data.items() if name not in fed}
        node = replace(alone.nodes[0], inputs=alone.nodes[0].bind(lambda s: fed.get(str(s), s)))
        tensors = {**self.graph.tensors, **{name: alone.tensors[name] for name in own}}
        graph = Graph((*self.graph.nodes, node), (), tensors, {**self.graph.data, **own})
        known = self.known | {name: Expected.exactly(values) for name, values in own.items()}
        outputs = expect_node(graph, node, node.facts.reference, known, training=False)
        if (
            all(np.isinf(y.allowed).all() for y in outputs if y.values.size)
            and outputs[0].values.size
        ):
            raise Rejected
        if declared.name != SINGLE and not are_alike(node, forms, outputs):
            raise Rejected
        self.graph = graph
        self.known = known | {Link(node.name, port): y for port, y in enumerate(outputs)}
        self.entries = self.entries | {node.name: declared.entry}
        return outputs


def _require_room(shapes: Sequence[Sequence[int]]) -> None:
    if any(math.prod(shape) > palette.MOST_ELEMENTS for shape in shapes):
        raise Rejected
