"""Sends a symbol through a subgraph backend, and reads the graph that comes out."""

import json
from collections.abc import Mapping
from typing import Any

from opcfg.backend.arrays import to_mxnet
from opcfg.backend.loader import is_mxnet1, load_mxnet
from opcfg.backend.signatures import Unsupported, signature
from opcfg.numerics.arrays import Array
from opcfg.spec import operators
from opcfg.spec.errors import OpcfgError
from opcfg.spec.op import ANYTHING, UNFUSED, Fused, Missing, Subgraph


def backend_name(backend: str) -> str:
    """This build's name for the backend.

    `optimize_for` silently does nothing for an unknown one.
    """
    mx = load_mxnet()
    name = backend.replace(*(("ONEDNN", "MKLDNN") if is_mxnet1() else ("MKLDNN", "ONEDNN")))
    try:
        mx.sym.var("probe").get_backend_symbol(name)
    except mx.MXNetError:
        raise OpcfgError(f"MXNet {mx.__version__} has no subgraph backend {backend!r}") from None
    return name


def fuse(symbol: Any, subgraph: Subgraph, data: Mapping[str, Array]) -> Any:
    # Without arrays the pass knows no dtypes, and fuses graphs that it has no kernel for.
    arguments = {name: to_mxnet(data[name]) for name in symbol.list_arguments()}
    states = {name: to_mxnet(data[name]) for name in symbol.list_auxiliary_states()}
    name = backend_name(subgraph.backend)
    return symbol.optimize_for(name, arguments, states, load_mxnet().cpu(), **subgraph.options)


def operator_nodes(symbol: Any) -> list[Fused]:
    """The symbol's operators in order, under the names that the registry uses."""
    nodes = json.loads(symbol.tojson())["nodes"]
    return [
        Fused(operators.canonical(node["op"]), node.get("attrs", {}))
        for node in nodes
        if node["op"] != "null"
    ]


def expected_nodes(subgraph: Subgraph, unfused: Any) -> list[Fused] | None:
    """What this build must make of the graph, or None if it is free to choose."""
    outcome = subgraph.on_mxnet1 if is_mxnet1() and subgraph.on_mxnet1 else subgraph.into
    if isinstance(outcome, Missing):
        raise Unsupported(outcome.reason)
    if outcome == ANYTHING:
        return None
    if outcome == UNFUSED:
        return [Fused(node.operator) for node in operator_nodes(unfused)]
    listed = [outcome] if isinstance(outcome, str | Fused) else outcome
    nodes = [Fused(node) if isinstance(node, str) else node for node in listed]
    # signature() raises Unsupported where the build has no such fused operator.
    return [Fused(operators.canonical(signature(n.operator).name), n.attrs) for n in nodes]


def describe(symbol: Any) -> list[str]:
    """One line for each operator, with what a fused one holds."""
    graph = json.loads(symbol.tojson())
    nodes = graph["nodes"]

    def edge(entry: list[int]) -> str:
        return str(nodes[entry[0]]["name"]) + (f"[{entry[1]}]" if entry[1] else "")

    lines = []
    for node in (node for node in nodes if node["op"] != "null"):
        attrs = [f"{name}={value}" for name, value in node.get("attrs", {}).items()]
        inner = [
            n["op"] for g in node.get("subgraphs", []) for n in g["nodes"] if n["op"] != "null"
        ]
        line = f"{node['name']} = {node['op']}({', '.join([*map(edge, node['inputs']), *attrs])})"
        lines.append(line + (f"  # holds {', '.join(inner)}" if inner else ""))
    return [*lines, f"return {', '.join(map(edge, graph['heads']))}"]
