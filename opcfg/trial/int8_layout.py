"""Reads from a quantized graph where the values of its float graph are held as integers."""

from collections.abc import Mapping
from dataclasses import dataclass

from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.passes import CONVERSIONS, has_flag, int8_nodes, range_of
from opcfg.numerics.int8 import Range
from opcfg.spec.args import Link

_FUSED_LAYERS = ("_sg_onednn_conv", "_sg_onednn_fully_connected")


@dataclass(frozen=True)
class Storage:
    """`ends` is None if the range is found as the graph runs. `dtype` may be "auto"."""

    ends: Range | None
    dtype: str = "int8"

    @property
    def is_unsigned(self) -> bool:
        is_positive = self.ends is not None and self.ends[0] >= 0
        return self.dtype == "uint8" or (self.dtype == "auto" and is_positive)


@dataclass(frozen=True)
class Kernel:
    """A node that computes in int8.

    members: the names of the float nodes that it stands for, in order.
    result: how its result is held. Without one it is not rounded, unless the kernel `keeps_scale`.
    """

    node: Node
    members: tuple[str, ...]
    result: Storage | None

    @property
    def keeps_scale(self) -> bool:
        """Its result is in the steps of its input, as with pooling."""
        return self.result is None and not has_flag(self.node, "enable_float_output")

    @property
    def adds_floats(self) -> bool:
        """A dense layer that gives floats takes the addend of a fused sum as floats."""
        is_dense = self.node.operator == "_sg_onednn_fully_connected"
        return is_dense and has_flag(self.node, "enable_float_output")

    @property
    def is_calibrated_layer(self) -> bool:
        """Only these hold to oneDNN's scales throughout."""
        is_settled = range_of(self.node) or has_flag(self.node, "enable_float_output")
        return self.node.operator in _FUSED_LAYERS and bool(is_settled)


@dataclass(frozen=True)
class Layout:
    """All by the float graph's names.

    conversions: the float values that are quantized for their users in `kernels`.
    """

    conversions: Mapping[Source, Storage]
    kernels: Mapping[str, Kernel]


def layout_of(graph: Graph, quantized: Graph) -> Layout:
    def float_name(node: Node) -> str:
        return node.name if node.name in graph.by_name else node.name.removeprefix("quantized_")

    # A cure's barrier changes no integer, and may have taken the name of the layer before it.
    reshapes = {node.name for node in graph.find("Reshape")}
    barriers = {
        node.name
        for node in quantized.find("_contrib_quantized_reshape")
        if float_name(node) not in reshapes
    }
    in_int8 = [node for node in int8_nodes(quantized) if node.name not in barriers]
    members = {
        node.name: list(map(float_name, node.held or [node]))
        for node in quantized.nodes
        if node.operator not in CONVERSIONS and node.name not in barriers
    }
    # Fused attention does not say what it holds, so it stands for the nodes that are gone.
    named = {name for names in members.values() for name in names}
    gone = [node.name for node in graph.nodes if node.name not in named]
    for node in in_int8:
        if members[node.name][-1] not in graph.by_name:
            members[node.name] = gone
    kernels = {
        name: Kernel(node, tuple(members[node.name]), _result(quantized, node))
        for node in in_int8
        for name in members[node.name]
    }

    def in_float_graph(source: Source) -> Source:
        if isinstance(source, str):
            return source
        if source.node not in members:
            return in_float_graph(quantized.by_name[source.node].sources[0])
        return Link(members[source.node][-1], source.port)

    conversions = {
        in_float_graph(node.sources[0]): _storage(node)
        for node in quantized.find("_contrib_quantize_v2")
    }
    # Fused attention takes its projections whole, even if their split stays for another user.
    for split in graph.find("_split_v2"):
        if split.name not in kernels and split.sources[0] in conversions:
            parts = graph.results_of([split.name])
            conversions = dict.fromkeys(parts, conversions[split.sources[0]]) | conversions
    return Layout(conversions, kernels)


def _storage(conversion: Node) -> Storage:
    return Storage(range_of(conversion), str(conversion.attrs.get("out_type", "int8")))


def _result(quantized: Graph, node: Node) -> Storage | None:
    if has_flag(node, "enable_float_output"):
        return None
    for user in quantized.users(node):
        if user.operator == "_contrib_requantize":
            return _storage(user)
    return Storage(ends) if (ends := range_of(node)) else None
