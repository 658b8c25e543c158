"""Nested expressions, as a short way to write new nodes into a graph."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from opcfg.graph.graph import UNDRAWN, Graph, Node, Source
from opcfg.spec.args import DROP, Body, Link
from opcfg.spec.case import Facts


@dataclass(frozen=True, eq=False)
class Term:
    """An operator on values of a graph, or on other terms. `term[1]` is its second output."""

    operator: str
    inputs: Mapping[str, Any]
    attrs: Mapping[str, Any]

    def __getitem__(self, port: int) -> "Port":
        return Port(self, port)


@dataclass(frozen=True)
class Port:
    term: Term
    port: int


Operand = Source | Term | Port


def op(operator: str, /, *inputs: Operand, **attrs: Any) -> Term:
    return Term(operator, {str(place): value for place, value in enumerate(inputs)}, attrs)


def same(node: Node, /, **changes: Any) -> Term:
    """The node itself, with some inputs or attributes changed. DROP leaves one out."""
    args = {k: v for k, v in {**node.inputs, **node.attrs, **changes}.items() if v is not DROP}
    inputs = {
        k: v for k, v in args.items() if k in node.inputs or isinstance(v, Link | Term | Port)
    }
    return Term(node.facts.operator, inputs, {k: v for k, v in args.items() if k not in inputs})


def replaced(graph: Graph, node: Node, term: Term) -> Graph:
    """`term` takes over the node's name, and so everything that used its outputs."""
    writer = _Writer(graph, node.name)
    is_same = term.operator == node.facts.operator
    made = Node(
        node.name,
        node.facts if is_same else Facts(term.operator),
        term.attrs,
        writer.inputs(term),
        node.subgraphs if is_same else (),
        node.release,
    )
    return graph.with_node(made, after=writer.nodes)


def rerouted(graph: Graph, node: Node, terms: Mapping[Link, Term], with_outputs: bool) -> Graph:
    """Whatever takes one of these results of the node takes its term instead."""
    writer, nodes = _Writer(graph, node.name), list[Node]()
    new: dict[Source, Source] = {link: writer.source(term) for link, term in terms.items()}
    for other in graph.nodes:
        nodes.append(replace(other, inputs=other.bind(lambda source: new.get(source, source))))
        nodes += writer.nodes * (other.name == node.name)
    outputs = (new.get(source, source) if with_outputs else source for source in graph.outputs)
    return replace(graph, nodes=tuple(nodes), outputs=tuple(outputs))


def with_outputs(graph: Graph, outputs: Iterable[Operand]) -> Graph:
    writer = _Writer(graph, "output")
    sources = tuple(map(writer.source, outputs))
    return replace(graph, nodes=(*graph.nodes, *writer.nodes), outputs=sources)


def body_graph(body: Body) -> Graph:
    terms: dict[Any, Operand] = {}

    def operand(stated: Any) -> Operand:
        if stated not in terms:
            is_variable = isinstance(stated, str)
            terms[stated] = stated if is_variable else op(stated[0], *map(operand, stated[1:]))
        return terms[stated]

    outputs = list(map(operand, body.outputs))
    variables = {name: UNDRAWN for name in terms if isinstance(name, str)}
    return with_outputs(Graph((), (), variables), outputs)


class _Writer:
    """Turns terms into nodes with unused names. A term that is used twice is one node."""

    def __init__(self, graph: Graph, stem: str) -> None:
        self.nodes: list[Node] = []
        self._written: dict[Term, str] = {}
        names = (f"{stem}_{number}" for number in itertools.count())
        self._names = (n for n in names if n not in graph.by_name and n not in graph.tensors)

    def inputs(self, term: Term) -> dict[str, Any]:
        return {
            name: tuple(map(self.source, value)) if isinstance(value, tuple) else self.source(value)
            for name, value in term.inputs.items()
        }

    def source(self, operand: Operand) -> Source:
        if isinstance(operand, str | Link):
            return operand
        term, port = (operand, 0) if isinstance(operand, Term) else (operand.term, operand.port)
        if term not in self._written:
            inputs = self.inputs(term)
            self._written[term] = next(self._names)
            self.nodes.append(Node(self._written[term], Facts(term.operator), term.attrs, inputs))
        return Link(self._written[term], port)
