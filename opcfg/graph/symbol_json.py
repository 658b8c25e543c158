"""Reads and writes the JSON in which MXNet stores a symbol."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from opcfg.graph.graph import UNDRAWN, Graph, Node, Source
from opcfg.spec.args import Link
from opcfg.spec.case import Facts


def graph_of(symbol: Any) -> Graph:
    return from_json(json.loads(symbol.tojson()))


def from_json(content: Mapping[str, Any]) -> Graph:
    """Attributes stay text, and inputs go by position."""
    names: list[str] = []
    nodes: dict[str, Node] = {}
    variables = {
        str(stored["name"]): UNDRAWN for stored in content["nodes"] if _is_variable(stored)
    }
    repeats = Counter[str]()

    def source(entry: Sequence[int]) -> Source:
        name = names[entry[0]]
        return name if name in variables else Link(name, int(entry[1]))

    for stored in content["nodes"]:
        name = given = str(stored["name"])
        # Operators may share a name. Variables that do are one variable.
        if not _is_variable(stored):
            while name in nodes or name in variables:
                repeats[given] += 1
                name = f"{given}_{repeats[given] + 1}"
            stated = {
                **stored.get("param", {}),
                **stored.get("attr", {}),
                **stored.get("attrs", {}),
            }
            nodes[name] = Node(
                name,
                Facts(str(stored["op"])),
                # Hints such as __shape__ mean different things to the two releases.
                {key: str(value) for key, value in stated.items() if not key.startswith("__")},
                {str(place): source(entry) for place, entry in enumerate(stored["inputs"])},
                tuple(map(from_json, stored.get("subgraphs", ()))),
            )
        names.append(name)
    return Graph(tuple(nodes.values()), tuple(map(source, content["heads"])), variables)


def _is_variable(stored: Mapping[str, Any]) -> bool:
    return bool(stored["op"] == "null")


def to_json(graph: Graph) -> str:
    """For a graph as `from_json` gives it: with stated outputs, and inputs in MXNet's order."""
    # MXNet's parser takes UTF-8, and knows no \u escapes.
    return json.dumps(_content(graph), ensure_ascii=False)


def _content(graph: Graph) -> dict[str, Any]:
    places: dict[Source, int] = {name: place for place, name in enumerate(graph.tensors)}
    places |= {Link(node.name): len(graph.tensors) + n for n, node in enumerate(graph.nodes)}

    def entry(source: Source) -> list[Any]:
        if isinstance(source, str):
            return [places[source], 0, 0]
        return [places[Link(source.node)], source.port, 0]

    operators = [
        {
            "op": node.facts.operator,
            "name": node.name,
            "attrs": node.attrs,
            "inputs": list(map(entry, node.sources)),
            **({"subgraphs": list(map(_content, node.subgraphs))} if node.subgraphs else {}),
        }
        for node in graph.nodes
    ]
    return {
        "nodes": [{"op": "null", "name": name, "inputs": []} for name in graph.tensors] + operators,
        "arg_nodes": list(range(len(graph.tensors))),
        "heads": list(map(entry, graph.outputs)),
        # Without a version, MXNet would upgrade the graph as if it came from 0.8.
        "attrs": {"mxnet_version": ["int", 10901]},
    }
