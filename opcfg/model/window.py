"""Some of a model's layers as a graph of their own, which graph passes treat as they did before."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from opcfg.graph.graph import Graph, Node, Source
from opcfg.model.activations import Tensors
from opcfg.model.study import Study
from opcfg.numerics.arrays import Array
from opcfg.spec.args import Link
from opcfg.spec.neighbours import NEGATIVE


@dataclass(frozen=True)
class Window:
    """Fusion and memory planning treat a graph's variables and outputs unlike its inner values.

    So a `negative` stands on each float32 edge that is cut, for the layer on the other side.

    inputs, outputs: the model's value that each variable and each output stands for.
    negated: those of the values that are negated on their way.
    """

    graph: Graph
    inputs: Mapping[str, Source]
    outputs: tuple[Source, ...]
    negated: frozenset[Source]

    def signed(self, edge: Source, values: Array) -> Array:
        return -values if edge in self.negated else values

    def data(self, study: Study, tensors: Tensors) -> dict[str, Array]:
        return {n: self.signed(e, study.load(tensors[e].file)) for n, e in self.inputs.items()}


def window(network: Graph, members: Sequence[Node], tensors: Tensors) -> Window:
    """`members` are in the order in which MXNet visits them, which some passes depend on."""
    places = {layer.name: place for place, layer in enumerate(members)}
    taken = dict.fromkeys(edge for layer in members for edge in layer.sources)
    entering = [edge for edge in taken if isinstance(edge, Link) and edge.node not in places]
    leaving: list[Source] = list(network.outputs)
    if len(members) < len(network.nodes):
        # A layer that is left out came after those that are kept, so its stand-in does too.
        leaving = [*sorted(network.results_of(places), key=lambda e: (e in taken, places[e.node]))]
    cut = [*entering, *(edge for edge in leaving if edge not in network.outputs)]
    negated = frozenset(e for e in cut if e in tensors and tensors[e].dtype == "float32")
    names = {edge: f"cut_{number}" for number, edge in enumerate(cut)}

    def stand_in(edge: Source, source: Source) -> Node:
        return Node(f"{names[edge]}_negative", NEGATIVE, {}, {"data": source})

    def outer(edge: Source) -> Source:
        return Link(f"{names[edge]}_negative") if edge in negated else edge

    nodes = (
        *(stand_in(edge, edge) for edge in entering if edge in negated),
        *(replace(n, inputs=n.bind(lambda e: outer(e) if e in entering else e)) for n in members),
        *(stand_in(edge, edge) for edge in leaving if edge in negated),
    )
    at: dict[Source, str] = {edge: names[edge] for edge in entering}
    graph = replace(network, nodes=nodes).cut(map(outer, leaving), at)
    behind = {name: edge for edge, name in at.items()}
    return Window(graph, {n: behind.get(n, n) for n in graph.tensors}, tuple(leaving), negated)
