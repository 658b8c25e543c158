"""Sends a symbol through a subgraph backend, and says what must come out."""

from collections.abc import Mapping, Sequence
from typing import Any

from opcfg.backend.arrays import to_mxnet
from opcfg.backend.loader import call, is_mxnet1, load_mxnet
from opcfg.backend.signatures import Unsupported, signature
from opcfg.graph.graph import Graph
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


def partition(symbol: Any, operators: Sequence[str]) -> Any:
    """Through the backend that only wraps the operators that it is told of."""
    names = [signature(operator).name for operator in operators]
    listed = load_mxnet().base.c_str_array(names)
    call("MXSetSubgraphPropertyOpNamesV2", b"default", len(names), listed)
    return symbol.optimize_for("default")


def operator_nodes(graph: Graph) -> list[Fused]:
    """The graph's operators in order, under the names that the registry uses."""
    return [Fused(node.operator, node.attrs) for node in graph.nodes]


def expected_nodes(subgraph: Subgraph, unfused: Graph) -> list[Fused] | None:
    """What this build must make of the graph, or None if it is free to choose."""
    outcome = subgraph.on_mxnet1 if is_mxnet1() and subgraph.on_mxnet1 else subgraph.into
    if isinstance(outcome, Missing):
        raise Unsupported(outcome.reason)
    if outcome == ANYTHING:
        return None
    if outcome == UNFUSED:
        return [
            Fused(node.operator)
            for node in unfused.cut(unfused.outputs or [unfused.output(0)]).nodes
        ]
    listed = [outcome] if isinstance(outcome, str | Fused) else outcome
    nodes = [Fused(node) if isinstance(node, str) else node for node in listed]
    # signature() raises Unsupported where the build has no such fused operator.
    return [Fused(operators.canonical(signature(n.operator).name), n.attrs) for n in nodes]
