"""A model's graph, read from its JSON without MXNet."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from opcfg.spec.args import Link
from opcfg.spec.errors import OpcfgError
from opcfg.spec.files import read_json
from opcfg.spec.operators import canonical

MAX_BYTES = 2**28
WEIGHTED = ("Convolution", "FullyConnected")
"""The layers that are counted, reported and left out one by one in quantization."""


@dataclass(frozen=True)
class Layer:
    """A node of the file. A variable has the operator "null"."""

    name: str
    operator: str
    attrs: Mapping[str, str]
    inputs: tuple[Link, ...]
    subgraphs: Sequence[Any] = ()


@dataclass(frozen=True)
class Network:
    """`nodes` are in the order in which they run."""

    nodes: Mapping[str, Layer]
    outputs: tuple[Link, ...]

    @property
    def variables(self) -> list[str]:
        return [node.name for node in self.nodes.values() if node.operator == "null"]

    @property
    def layers(self) -> list[Layer]:
        return [node for node in self.nodes.values() if node.operator != "null"]

    @property
    def weighted(self) -> list[Layer]:
        return [layer for layer in self.layers if canonical(layer.operator) in WEIGHTED]

    @property
    def needs_numpy_shapes(self) -> bool:
        return any(layer.operator.startswith("_np") for layer in self.layers)

    def results_of(self, members: Collection[str]) -> list[Link]:
        """The outputs of these layers that something else takes."""
        others = (node for node in self.nodes.values() if node.name not in members)
        edges = [*(edge for node in others for edge in node.inputs), *self.outputs]
        return list(dict.fromkeys(edge for edge in edges if edge.node in members))

    def text(self, outputs: Iterable[Link] = (), cut: Mapping[Link, str] | None = None) -> str:
        """The symbol with these outputs, as JSON. Each edge in `cut` becomes a variable."""
        cut = cut or {}
        nodes: list[dict[str, Any]] = [
            {"op": "null", "name": name, "inputs": []} for name in cut.values()
        ]
        cut_places = {edge: place for place, edge in enumerate(cut)}
        places: dict[str, int] = {}

        def entry(edge: Link) -> list[Any]:
            return [cut_places[edge], 0, 0] if edge in cut else [places[edge.node], edge.port, 0]

        for node in self.nodes.values():
            places[node.name] = len(nodes)
            plain = {"op": node.operator, "name": node.name, "attrs": node.attrs}
            held = {"subgraphs": node.subgraphs} if node.subgraphs else {}
            nodes.append({**plain, "inputs": list(map(entry, node.inputs)), **held})
        variables = [place for place, node in enumerate(nodes) if node["op"] == "null"]
        heads = list(map(entry, list(outputs) or self.outputs))
        # Without a version, MXNet would upgrade the graph as if it came from 0.8.
        return json.dumps(
            {
                "nodes": nodes,
                "arg_nodes": variables,
                "heads": heads,
                "attrs": {"mxnet_version": ["int", 10901]},
            }
        )


def read_network(path: str | PathLike[str]) -> Network:
    content = read_json(path, "model's -symbol.json", "nodes", MAX_BYTES)
    try:
        network = parse_network(content)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise OpcfgError(f"{path}: its graph is damaged ({error!r})") from None
    if not (network.layers and network.outputs):
        raise OpcfgError(f"{path}: its graph has no operator")
    return network


def parse_network(content: Mapping[str, Any]) -> Network:
    names: list[str] = []
    nodes: dict[str, Layer] = {}
    seen = Counter[str]()

    def edge(entry: Sequence[int]) -> Link:
        return Link(names[entry[0]], int(entry[1]))

    for node in content["nodes"]:
        name, operator = str(node["name"]), str(node["op"])
        # Operators may share a name. Variables that do are one variable.
        while name in nodes and (operator, nodes[name].operator) != ("null", "null"):
            seen[node["name"]] += 1
            name = f"{node['name']}_{seen[node['name']] + 1}"
        stated = {**node.get("param", {}), **node.get("attr", {}), **node.get("attrs", {})}
        # Hints such as __shape__ mean different things to the two releases.
        attrs = {
            k: str(v) for k, v in stated.items() if operator != "null" and not k.startswith("__")
        }
        inputs = tuple(map(edge, node["inputs"]))
        nodes.setdefault(name, Layer(name, operator, attrs, inputs, node.get("subgraphs", ())))
        names.append(name)
    return Network(nodes, tuple(map(edge, content["heads"])))
