"""A shrunk graph as plain data: an outline to draw, and a config that checks it again."""

import math
from dataclasses import replace
from typing import Any

from opcfg.graph.graph import Graph, Node, Source
from opcfg.numerics.arrays import widen
from opcfg.search.drawn import Drawn
from opcfg.spec.args import Link
from opcfg.spec.case import SINGLE
from opcfg.spec.files import FORMAT
from opcfg.spec.tensor import REALS


def outline(graph: Graph) -> dict[str, Any]:
    def name_of(source: Source) -> str:
        return source if isinstance(source, str) else source.node

    nodes = [
        {
            "name": node.name,
            "operator": node.facts.operator,
            "attrs": ", ".join(f"{name}={value}" for name, value in node.attrs.items()),
            "inputs": list(map(name_of, node.sources)),
        }
        for node in graph.nodes
    ]
    return {
        "variables": {
            name: f"{graph.storages.get(name, '')} {x.dtype.name}{list(x.shape)}".strip()
            for name, x in graph.data.items()
        },
        "nodes": nodes,
        "outputs": list(map(name_of, graph.outputs)) or [graph.nodes[-1].name],
    }


def as_config(drawn: Drawn) -> dict[str, Any]:
    """An abstract entry for each node, and one that joins them."""
    drawn = _with_usable_name(drawn)
    graph, name = drawn.graph, drawn.id.replace("/", "-")
    parts, links, owners = dict[str, Any](), dict[str, Any](), dict[Source, Any]()

    def stated(source: Source) -> Any:
        if isinstance(source, Link):
            return {"link": source.node, **({"port": source.port} if source.port else {})}
        return owners.get(source) or _tensor(drawn, source)

    for node in graph.nodes:
        args = _plain({**_bodies(node), **node.bind(stated), **node.attrs})
        linked = {key for key in node.inputs if "'link'" in repr(args[key])}
        links |= {f"{node.name}.{key}": args.pop(key) for key in sorted(linked)}
        base = {"based_on": drawn.entries[node.name], "fresh": True, "abstract": True}
        parts[f"{name}.{node.name}"] = {**base, "args": args}
        # A later node names a shared variable by the input that has it first.
        for key, source in node.inputs.items():
            if isinstance(source, str):
                owners.setdefault(source, {"link": node.name, "port": key})
    whole = {
        "nodes": {node.name: f"{name}.{node.name}" for node in graph.nodes},
        "args": links,
        "outputs": list(map(stated, graph.outputs)),
        "dtypes": [drawn.case.dtype],
    }
    return {"format": FORMAT, "entries": {**parts, name: whole}}


def _with_usable_name(drawn: Drawn) -> Drawn:
    """The name of a single operator's node is not one that a config may give."""
    graph = drawn.graph
    if graph.nodes[0].name != SINGLE:
        return drawn
    outputs = (replace(s, node="only") if isinstance(s, Link) else s for s in graph.outputs)
    graph = replace(graph, nodes=(replace(graph.nodes[0], name="only"),), outputs=tuple(outputs))
    return replace(drawn, graph=graph, entries={"only": drawn.entries[SINGLE]})


def _tensor(drawn: Drawn, name: str) -> dict[str, Any]:
    """With its real values, unless a second call needs others like them."""
    tensor, values = drawn.graph.tensors[name], drawn.graph.data[name]
    facts: dict[str, Any] = {"dtype": values.dtype.name, "role": tensor.role}
    facts |= {"storage": tensor.storage} if tensor.storage else {}
    facts |= {"domain": tensor.domain} if tensor.domain != REALS else {}
    if not values.size:
        return {"normal": values.shape, **facts}
    if tensor.role == "data" and drawn.ways[0].again.startswith("new"):
        spread = {"low": float(values.min()), "high": float(values.max())}
        return {"uniform": values.shape, **spread, **facts}
    return {"constant": widen(values).tolist(), **facts}


def _bodies(node: Node) -> dict[str, Any]:
    def term(body: Graph, source: Source) -> Any:
        maker = body.producer(source)
        return [maker.facts.operator, *(term(body, s) for s in maker.sources)] if maker else source

    return {
        f"body{place}": {"body": [term(body, output) for output in body.outputs]}
        for place, body in enumerate(node.subgraphs)
    }


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    if isinstance(value, float):  # JSON has no NaN or infinity, but a config reads their names.
        return float(value) if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, bool | str) else int(value)
