"""The graph as the passes see it, and the order in which they take its nodes."""

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Moment, RunOther
from opcfg.spec.args import Link


def is_from(source: object, node: Node) -> bool:
    return isinstance(source, Link) and source.node == node.name


def is_removable(node: Node) -> bool:
    if node.operator == "Dropout":
        return bool(node.attrs.get("mode", "training") == "training")
    return node.operator == ("_copy" if node.release == 1 else "_npi_copy")


@lru_cache(maxsize=8)
def stripped(graph: Graph) -> Graph:
    """What the first pass leaves to the others: each operator has swallowed one identity."""
    merged: dict[Source, Source] = {}
    taken: set[str] = set()
    nodes = []
    for node in graph.nodes:
        before = graph.producer(node.sources[0]) if is_removable(node) else None
        if before and before.name not in taken:
            taken |= {before.name, node.name}
            merged[Link(node.name)] = node.sources[0]
        else:
            nodes.append(replace(node, inputs=node.bind(lambda s: merged.get(s, s))))
    outputs = graph.outputs or (graph.output(0),)
    return replace(graph, nodes=tuple(nodes), outputs=tuple(merged.get(s, s) for s in outputs))


def operands(node: Node) -> list[Source]:
    """In MXNet's order, whichever way round `lhs` and `rhs` were stated."""
    return node.sources[::-1] if [*node.inputs] == ["rhs", "lhs"] else node.sources


@lru_cache(maxsize=8)
def edges(graph: Graph) -> list[tuple[str | None, Source]]:
    """Each user (None for an output) with its source, as a depth-first walk finishes them.

    The passes sort a fused node's inputs and outputs in this order.
    """
    order, seen = [], set()
    stack: list[tuple[str | None, Source, bool]] = [(None, s, False) for s in graph.outputs[::-1]]
    while stack:
        user, source, is_finished = stack.pop()
        node = graph.producer(source)
        if is_finished or node is None or node.name in seen:
            order.append((user, source))
        else:
            seen.add(node.name)
            stack.append((user, source, True))
            stack += [(node.name, operand, False) for operand in operands(node)[::-1]]
    return order


def in_order(graph: Graph) -> list[Node]:
    """The nodes in depth-first post-order, which is the order in which the passes take them."""
    names = dict.fromkeys(source.node for _, source in edges(graph) if isinstance(source, Link))
    return [graph.by_name[name] for name in names]


def readers(graph: Graph, node: Node) -> list[Node]:
    """The node's users, once each."""
    return list({user.name: user for user in graph.users(node)}.values())


def uses(graph: Graph, node: Node) -> list[tuple[str | None, Source]]:
    return [(user, source) for user, source in edges(graph) if is_from(source, node)]


def redirected(graph: Graph, members: Collection[str], to: Source) -> Graph:
    """All that lies outside `members`, and used one of them, gets the value `to` instead."""

    def source(old: Source) -> Source:
        return to if isinstance(old, Link) and old.node in members else old

    nodes = [n if n.name in members else replace(n, inputs=n.bind(source)) for n in graph.nodes]
    graph = replace(graph, nodes=tuple(nodes), outputs=tuple(map(source, graph.outputs)))
    # A user of an early member may now depend on a later one.
    return replace(graph, nodes=tuple(in_order(graph)))


def has_option(moment: Moment, name: str) -> bool:
    fusing = moment.action if isinstance(moment.action, RunOther) else moment.fusion
    subgraph = fusing and fusing.subgraph
    return bool(subgraph and subgraph.options.get(name))
