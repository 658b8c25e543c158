"""Questions about a graph that MXNet's passes made: what is fused, in int8, and calibrated."""

from itertools import chain

from opcfg.graph.graph import Graph, Node

CONVERSIONS = ("_contrib_quantize_v2", "_contrib_dequantize", "_contrib_requantize")
MANY_USES = 8
"""From so many uses of a value on, MXNet sums its gradients one by one and not in one node."""


def fused_groups(graph: Graph) -> dict[str, list[str]]:
    """Each fused node's name, with the names of the operators that it holds."""
    return {node.name: [inner.name for inner in node.held] for node in graph.nodes if node.held}


def attention_products(graph: Graph, fused: Graph) -> dict[str, list[str]]:
    """Each fused node that keeps no subgraph, with the name of the `batch_dot` that it replaced.

    MXNet 2 fuses attention so. Each takes one product's place, so both lists are in one order.
    """
    left = {*fused.by_name, *chain.from_iterable(fused_groups(fused).values())}
    gone = [node.name for node in graph.find("batch_dot") if node.name not in left]
    made = [node for node in fused.nodes if node.name not in graph.by_name and not node.held]
    hollow = [node.name for node in made if node.operator.startswith("_sg_")]
    return {name: [product] for name, product in zip(hollow, gone, strict=False)}


def has_flag(node: Node, name: str) -> bool:
    # Booleans read "true" on convolutions and "True" on the others.
    return str(node.attrs.get(name)).lower() == "true"


def range_of(node: Node) -> tuple[float, float] | None:
    if "min_calib_range" not in node.attrs:
        return None
    return float(node.attrs["min_calib_range"]), float(node.attrs["max_calib_range"])


def int8_nodes(graph: Graph) -> list[Node]:
    """The nodes that compute in int8, as opposed to converting."""
    return [n for n in graph.nodes if "quantized_" in n.operator or has_flag(n, "quantized")]


def input_ranges(graph: Graph) -> dict[str, tuple[float, float] | None]:
    """Each variable that is quantized as it arrives, with its range if it has been calibrated."""
    fed = ((node.sources[0], node) for node in graph.find("_contrib_quantize_v2"))
    return {source: range_of(node) for source, node in fed if isinstance(source, str)}
