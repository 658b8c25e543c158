"""A model's layers in the catalog's terms, as references and the register's records take them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from opcfg.backend.build import installed
from opcfg.catalog import builtin
from opcfg.graph.graph import Graph, Node, Source
from opcfg.model.matching import match_layer
from opcfg.model.network import cut_out
from opcfg.model.study import Study
from opcfg.numerics.arrays import Array
from opcfg.numerics.expected import Expected, expect_everywhere
from opcfg.spec.args import Link
from opcfg.spec.literals import parse_literal

_CONTROL_FLOW = ("_foreach", "_while_loop", "_cond")


@dataclass(frozen=True)
class Described:
    """`indices` are the inputs that it takes as positions or lengths."""

    node: Node
    entry: str
    indices: frozenset[Source] = frozenset()


def describe_layers(study: Study) -> dict[str, Described | str]:
    """For each layer, its description or the reason that it has none."""
    return {layer.name: describe(layer) for layer in study.network.nodes}


def describe(layer: Node) -> Described | str:
    if layer.operator in _CONTROL_FLOW:
        return _with_bodies(layer)
    if isinstance(match := match_layer(layer), str):
        return match
    facts = replace(builtin()._entry(match.entry).facts, operator=layer.facts.operator)
    indices = (
        s for name in match.inputs if match.roles[name] == "index" for s in match.sources(name)
    )
    node = Node(layer.name, facts, match.attrs, match.inputs, release=installed().release)
    return Described(node, match.entry, frozenset(indices))


def _with_bodies(layer: Node) -> Described | str:
    bodies = []
    for body in layer.subgraphs:
        if isinstance(described := described_graph(body), str):
            return f"in its body, {described}"
        bodies.append(described)
    attrs = {name: parse_literal(text) for name, text in layer.attrs.items() if name != "num_args"}
    facts = replace(builtin()._entry(layer.operator).facts, returns=None)
    node = Node(
        layer.name, facts, attrs, {"data": tuple(layer.sources)}, tuple(bodies), installed().release
    )
    return Described(node, layer.operator)


def described_graph(graph: Graph) -> Graph | str:
    """With a reference at each node, or else the first reason that a node has none."""
    parts = []
    for layer in graph.nodes:
        if isinstance(part := describe(layer), str):
            return part
        parts.append(part)
    return with_roles(replace(graph, nodes=tuple(part.node for part in parts)), parts)


def described_model(study: Study, given: Mapping[str, Array]) -> Graph:
    """With `given` as its data. A layer that no entry covers has no reference."""
    network, parts = study.network, describe_layers(study)
    known = {name: part for name, part in parts.items() if isinstance(part, Described)}
    nodes = (
        known[layer.name].node
        if layer.name in known
        else replace(layer, release=installed().release)
        for layer in network.nodes
    )
    graph = replace(
        network, nodes=tuple(nodes), data={name: given[name] for name in network.tensors}
    )
    return with_roles(graph, list(known.values()))


def with_roles(graph: Graph, parts: list[Described]) -> Graph:
    indices = {source for part in parts for source in part.indices}
    tensors = {
        name: replace(tensor, role="index" if name in indices else "fixed")
        for name, tensor in graph.tensors.items()
    }
    return replace(graph, tensors=tensors)


def alone(layer: Described) -> tuple[Graph, dict[str, Source]]:
    """As `cut_out` gives it, with all of its outputs."""
    graph, edges = cut_out(layer.node, [Link(layer.node.name)])
    indices = frozenset(name for name, edge in edges.items() if edge in layer.indices)
    return with_roles(replace(graph, outputs=()), [replace(layer, indices=indices)]), edges


def expected_of(layer: Described, arrays: Mapping[Source, Array]) -> dict[Source, Expected]:
    """Its results on these inputs. The reference may raise `ReferenceFailed`."""
    graph, edges = alone(layer)
    known = expect_everywhere(graph.with_data({name: arrays[edge] for name, edge in edges.items()}))
    return {edge: y for edge, y in known.items() if isinstance(edge, Link)}
