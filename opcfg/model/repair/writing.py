"""Writes a rewritten graph as the original's JSON, with only the changes made to it."""

import json
from collections.abc import Mapping
from typing import Any

from opcfg.backend.exported import load_symbol
from opcfg.backend.symbols import lower
from opcfg.graph.graph import Graph, Node, Source
from opcfg.spec.args import Link


def patched(content: Mapping[str, Any], original: Graph, changed: Graph) -> dict[str, Any]:
    """`original` is the graph of `content`, and `changed` was made from it."""
    variables = {node["name"]: node for node in content["nodes"] if node["op"] == "null"}
    operators = (node for node in content["nodes"] if node["op"] != "null")
    stored = dict(zip(original.by_name, operators, strict=True))
    # The third number of an edge counts the writes to an auxiliary state.
    versions = {
        content["nodes"][edge[0]]["name"]: edge[2]
        for node in stored.values()
        for edge in node["inputs"]
        if edge[2:] and content["nodes"][edge[0]]["op"] == "null"
    }
    nodes: list[dict[str, Any]] = []
    places: dict[Source, int] = {}

    def entry(source: Source) -> list[Any]:
        if isinstance(source, Link):
            return [places[Link(source.node)], source.port, 0]
        if source not in places:
            places[source] = len(nodes)
            nodes.append(variables[source])
        return [places[source], 0, versions.get(source, 0)]

    for node in changed.nodes:
        written, sources = _written(node, original.by_name.get(node.name), stored.get(node.name))
        nodes.append({**written, "inputs": list(map(entry, sources))})
        places[Link(node.name)] = len(nodes) - 1
    heads = list(map(entry, changed.outputs))
    # MXNet works `node_row_ptr` out for itself.
    others = {key: value for key, value in content.items() if key != "node_row_ptr"}
    inputs = [place for place, node in enumerate(nodes) if node["op"] == "null"]
    return {**others, "nodes": nodes, "arg_nodes": inputs, "heads": heads}


def _call(node: Node) -> tuple[object, ...]:
    """All but where its inputs come from."""
    return node.facts.operator, node.attrs, list(node.inputs), len(node.sources)


def _written(node: Node, old: Node | None, stored: Any) -> tuple[dict[str, Any], list[Source]]:
    if old and _call(node) == _call(old):
        return stored, node.sources
    lowered = lower(node)
    # The other release may not know an attribute, so none is written only to state its default.
    defaults = [k for k, value in node.attrs.items() if lowered.signature.default(k) == value]
    attrs = {k: text for k, text in lowered.attrs.items() if k not in defaults}
    name = stored["name"] if stored else node.name  # Operators may share a name in a file.
    return {"op": node.facts.operator, "name": name, "attrs": attrs}, lowered.inputs


def as_text(content: Mapping[str, Any]) -> str:
    """MXNet's reader knows no escapes for characters outside ASCII."""
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


def interface(text: str) -> tuple[list[str], ...]:
    """The names by which, and the order in which, callers give inputs and take outputs."""
    symbol = load_symbol(text)
    return symbol.list_inputs(), symbol.list_auxiliary_states(), symbol.list_outputs()
