"""Simpler versions of a random graph that runs one way. Those that take most come first."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from opcfg.checks.ways import Way
from opcfg.graph.graph import Graph, Node, Source
from opcfg.numerics.arrays import Array, narrow, widen
from opcfg.numerics.expected import Known, expect_everywhere
from opcfg.search.drawn import Drawn
from opcfg.spec.args import Link
from opcfg.spec.neighbours import NEGATIVE
from opcfg.spec.tensor import uniform


def plainer_ways(drawn: Drawn) -> Iterator[Drawn]:
    (way,), plain = drawn.ways, Way()
    changes: list[dict[str, Any]] = [vars(plain), {"request": "", "frozen": (), "idle": 0}]
    changes += [{name: value} for name, value in vars(plain).items() if name != "request"]
    changes += [{"request": way.request and "write"}, {"mode": way.mode.replace("shape", "alloc")}]
    changes += [{"again": way.again and "same data"}]
    changes += [{"partitioned": (name,)} for name in way.partitioned]
    for other in dict.fromkeys(replace(way, **change) for change in changes):
        yield from [replace(drawn, ways=(other,))] * (other != way)
    yield from [replace(drawn, memory="")] * bool(drawn.memory)
    yield from [replace(drawn, native=False)] * drawn.native


def fewer_nodes(drawn: Drawn) -> Iterator[Drawn]:
    graph, outputs = drawn.graph, drawn.graph.outputs
    if not outputs:
        return
    if len(graph.nodes) == 1:
        yield replace(drawn, graph=replace(graph, outputs=()))
    known = expect_everywhere(graph)
    links = graph.results_of(graph.by_name)
    links.sort(key=lambda link: list(graph.by_name).index(link.node))
    fewer = [(link,) for link in links] + [
        (*outputs[:n], *outputs[n + 1 :]) for n in range(len(outputs))
    ]
    for kept in dict.fromkeys(kept for kept in fewer if kept and kept != outputs):
        yield _with_graph(drawn, graph.cut(kept))
    for place in reversed(range(1, len(graph.nodes))):
        earlier = [node.name for node in graph.nodes[:place]]
        yield _frozen(drawn, graph.results_of(earlier), known)
    for node in reversed(graph.nodes):
        yield _frozen(drawn, graph.results_of([node.name]), known)
        for source in dict.fromkeys(node.sources):
            yield from _bypassed(drawn, node, source)
    for node in graph.nodes:
        yield from _neutral(drawn, node)


def _with_graph(drawn: Drawn, graph: Graph, frozen: Iterable[str] = ()) -> Drawn:
    (way,), operators = drawn.ways, {node.facts.operator for node in graph.nodes}
    way = replace(
        way,
        frozen=tuple(name for name in (*way.frozen, *frozen) if name in graph.tensors),
        partitioned=tuple(name for name in way.partitioned if name in operators),
    )
    return replace(drawn, graph=graph, ways=(way,))


def _frozen(drawn: Drawn, links: Iterable[Link], known: Known) -> Drawn:
    """Each of these values becomes a variable that holds what it really was."""
    graph, (way,) = drawn.graph, drawn.ways
    at: dict[Source, str] = {link: f"{link.node}_{link.port}" for link in links}
    data = {name: narrow(known[link].values, known[link].dtype) for link, name in at.items()}
    cut = graph.cut([output for output in graph.outputs if output not in at], at)
    data = {name: values for name, values in data.items() if name in cut.tensors}
    tensors = {
        name: uniform(x.shape, low=float(x.min()), high=float(x.max())) for name, x in data.items()
    }
    cut = replace(cut, tensors={**cut.tensors, **tensors}).with_data(data)
    frozen = (name for s, name in at.items() if set(graph.cut([s]).tensors) <= set(way.frozen))
    return _with_graph(drawn, cut, frozen)


def _bypassed(drawn: Drawn, node: Node, source: Source) -> Iterator[Drawn]:
    """Whatever took the node's result takes this input of it. The shapes may not fit."""
    graph = drawn.graph

    def bridged(taken: Source) -> Source:
        return source if graph.producer(taken) is node else taken

    outputs = tuple(map(bridged, graph.outputs))
    nodes = tuple(replace(other, inputs=other.bind(bridged)) for other in graph.nodes)
    if all(isinstance(output, Link) for output in outputs):
        yield _with_graph(drawn, replace(graph, nodes=nodes).cut(outputs))


def _neutral(drawn: Drawn, node: Node) -> Iterator[Drawn]:
    """With `negative` in the node's place, so that a cause names only the operators it needs."""
    for source in dict.fromkeys(node.sources[:2]) if node.operator != NEGATIVE.operator else ():
        plain = Node(node.name, NEGATIVE, {}, {"data": source}, release=node.release)
        graph = drawn.graph.with_node(plain)
        entries = {**drawn.entries, node.name: NEGATIVE.operator}
        yield _with_graph(replace(drawn, entries=entries), graph.cut(graph.outputs))


def smaller_arguments(drawn: Drawn) -> Iterator[Drawn]:
    graph = drawn.graph
    sizes = {size for values in graph.data.values() for size in values.shape}
    indices = (x for name, x in graph.data.items() if graph.tensors[name].role == "index")
    highest = max((abs(widen(x)).max(initial=0) for x in indices), default=0)
    for size in sorted(sizes, reverse=True):
        # Indices would point past the end of what is cropped.
        for smaller in sorted({n for n in (1, 2, 3, 8, 16, size // 2) if highest < n < size}):
            yield from (
                replace(drawn, graph=_cropped(graph, size, smaller, a)) for a in (True, False)
            )
    for node in graph.nodes:
        for name in filter(node.facts.depends_on, node.attrs):
            attrs = {key: value for key, value in node.attrs.items() if key != name}
            yield replace(drawn, graph=graph.with_node(replace(node, attrs=attrs)))


def _cropped(graph: Graph, size: int, smaller: int, with_attributes: bool) -> Graph:
    """Equal sizes are usually one axis seen in several places, and must shrink together."""

    def cropped(values: Array) -> Array:
        return values[(..., *(slice(smaller if n == size else n) for n in values.shape))]

    def lowered(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(lowered, value))
        return smaller if with_attributes and type(value) is int and value == size else value

    def attrs(node: Node) -> Mapping[str, Any]:
        return {name: lowered(value) for name, value in node.attrs.items()}

    nodes = tuple(replace(node, attrs=attrs(node)) for node in graph.nodes)
    return replace(graph, nodes=nodes, data={name: cropped(x) for name, x in graph.data.items()})
