"""Reads a quantized graph: what is in int8, and with which ranges."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from opcfg.backend.loader import load_mxnet
from opcfg.spec.operators import canonical

CONVERSIONS = ("_contrib_quantize_v2", "_contrib_dequantize", "_contrib_requantize")


@dataclass(frozen=True)
class GraphNode:
    name: str
    operator: str
    attrs: dict[str, str]

    def flag(self, name: str) -> bool:
        return self.attrs.get(name, "").lower() == "true"

    @property
    def range(self) -> tuple[float, float] | None:
        if "min_calib_range" not in self.attrs:
            return None
        return float(self.attrs["min_calib_range"]), float(self.attrs["max_calib_range"])


def graph_nodes(symbol: Any) -> list[GraphNode]:
    return [
        GraphNode(node["name"], canonical(node["op"]), node.get("attrs", {}))
        for node in json.loads(symbol.tojson())["nodes"]
        if node["op"] != "null"
    ]


def int8_nodes(symbol: Any) -> list[GraphNode]:
    """The nodes that compute in int8, as opposed to converting."""
    return [n for n in graph_nodes(symbol) if "quantized_" in n.operator or n.flag("quantized")]


def input_ranges(symbol: Any) -> dict[str, tuple[float, float] | None]:
    """Each variable that is quantized as it arrives, with its range if it has been calibrated."""
    nodes = json.loads(symbol.tojson())["nodes"]
    ranges = {node.name: node.range for node in graph_nodes(symbol)}
    fed = ((nodes[n["inputs"][0][0]], n) for n in nodes if n["op"] == "_contrib_quantize_v2")
    return {source["name"]: ranges[node["name"]] for source, node in fed if source["op"] == "null"}


def conversions(symbol: Any) -> Iterator[tuple[GraphNode, int, Any]]:
    """Each conversion, with its number of inputs and a symbol for those inputs and its outputs."""
    internals = symbol.get_internals()
    owners = [internals[index].name for index in range(len(internals.list_outputs()))]
    for node in graph_nodes(symbol):
        if node.operator in CONVERSIONS:
            outputs = [internals[index] for index, name in enumerate(owners) if name == node.name]
            inputs = list(outputs[0].get_children())
            yield node, len(inputs), load_mxnet().sym.Group(inputs + outputs)
