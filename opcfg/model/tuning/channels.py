"""Finds where a model's channels can be scaled, and scaled back, with no change to its results."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from opcfg.graph.graph import Graph, Node, Source
from opcfg.model.network import weighted
from opcfg.spec.args import Link
from opcfg.spec.literals import parse_literal

_SUMS = ("elemwise_add", "broadcast_add", "_npi_add", "add_n")
_ON_AXIS_1 = ("Pooling", "_contrib_AdaptiveAvgPooling2D", "Flatten")
_ANY_AXIS = ("relu", "_npx_relu", "Dropout", "_copy", *_SUMS)


@dataclass(frozen=True)
class Region:
    """Layers between which f(s x) = s f(x) holds for a positive scale s of each channel.

    makers: the layers whose parameters can take the scales on. None if any cannot.
    takers: the convolutions and dense layers whose weights can take them off again.
    between: the layers from the makers to the takers.
    """

    makers: tuple[Node, ...]
    between: tuple[Node, ...]
    takers: tuple[Node, ...]

    @property
    def inputs(self) -> list[Source]:
        return list(dict.fromkeys(taker.sources[0] for taker in self.takers))

    @property
    def ceiling(self) -> float:
        """A ReLU6 commutes with a scale only for the channels that stay under this."""
        clips = (node for node in self.between if node.operator == "clip")
        return min((float(node.attrs["a_max"]) for node in clips), default=float("inf"))

    @property
    def needs_two_axes(self) -> bool:
        """Whether some layers have the channels on axis 1, and others on the last."""
        layers = (*self.makers, *self.takers, *self.between)
        return {channel_axis(layer) for layer in layers} >= {1, -1}


def flag(node: Node, name: str, default: bool) -> bool:
    return bool(parse_literal(str(node.attrs.get(name, default)).capitalize()))


def channel_axis(layer: Node) -> int | None:
    """None for a layer that treats all axes alike."""
    if layer.operator == "FullyConnected":
        return 1 if flag(layer, "flatten", True) else -1
    if layer.operator in ("BatchNorm", "LayerNorm"):
        return int(layer.attrs.get("axis", 1 if layer.operator == "BatchNorm" else -1))
    return 1 if layer.operator in ("Convolution", *_ON_AXIS_1) else None


def own_parameters(network: Graph, params: Collection[str]) -> set[str]:
    """Those that one layer alone uses, so that a change to them reaches no other."""
    uses = Counter([*(s for node in network.nodes for s in node.sources), *network.outputs])
    return {name for name in params if uses[name] == 1}


def scaled_parameters(layer: Node) -> list[Source]:
    """Weight and bias, or gamma and beta, in which the layer's result is linear."""
    return layer.sources[1:3]


def regions(network: Graph, params: Collection[str]) -> Iterator[Region]:
    """Each weighted layer that owns its weights is a taker in one."""
    own, seen = own_parameters(network, params), set[str]()
    takers = {
        n.name: n for n in weighted(network) if n.sources[1] in own and _has_channels_first(n)
    }
    for taker in takers.values():
        if taker.name not in seen:
            edge = taker.sources[0]
            alike = tuple(other for other in takers.values() if other.sources[0] == edge)
            region = _around(network, edge, own, takers) or Region((), (), alike)
            seen |= {layer.name for layer in region.takers}
            yield region


def _around(
    network: Graph, start: Source, own: Collection[str], takers: Collection[str]
) -> Region | None:
    """Spreads both ways from a value, through sums too. None if it meets any other layer."""
    edges, made, passed, taken = [start], {}, {}, {}
    for edge in edges:
        node = network.producer(edge)
        if node is None or edge != Link(node.name) or network.is_output(node):
            return None
        if _passes_scales(node):
            passed[node.name], more = node, node.sources
        elif _takes_scales_on(node, own):
            made[node.name], more = node, []
        else:
            return None
        for user in network.users(node):
            if user.name in takers and user.sources[0] == edge:
                taken[user.name] = user
            elif _passes_scales(user):
                more = [*more, Link(user.name)]
            else:
                return None
        edges += [other for other in dict.fromkeys(more) if other not in edges]
    return Region(*(tuple(found.values()) for found in (made, passed, taken)))


def _has_channels_first(layer: Node) -> bool:
    return str(layer.attrs.get("layout", "None")).startswith(("None", "NC"))


def _passes_scales(node: Node) -> bool:
    if node.operator in ("Activation", "LeakyReLU"):
        return node.attrs.get("act_type", "leaky") in ("relu", "leaky")
    if node.operator == "clip":
        return float(node.attrs["a_min"]) == 0 < float(node.attrs["a_max"])
    return node.operator in (*_ANY_AXIS, *_ON_AXIS_1) and _has_channels_first(node)


def _takes_scales_on(node: Node, own: Collection[str]) -> bool:
    if node.operator not in ("Convolution", "FullyConnected", "BatchNorm", "LayerNorm"):
        return False
    is_fixed = node.operator == "BatchNorm" and flag(node, "fix_gamma", True)
    is_plain = _has_channels_first(node) and channel_axis(node) in (1, -1)
    return is_plain and not is_fixed and all(name in own for name in scaled_parameters(node))
