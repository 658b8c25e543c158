"""Sends a symbol through a subgraph backend, and says what must come out."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opcfg.backend.arrays import to_mxnet
from opcfg.backend.build import installed
from opcfg.backend.loader import call, load_mxnet
from opcfg.backend.signatures import Lacks, Unsupported, signature
from opcfg.graph.graph import Graph
from opcfg.numerics.arrays import Array
from opcfg.spec import operators
from opcfg.spec.errors import OpcfgError
from opcfg.spec.op import ANYTHING, UNFUSED, Fused, Missing, Subgraph

_ONEDNN = re.compile("^(ONEDNN|MKLDNN)")


def is_onednn(backend: str) -> bool:
    return _ONEDNN.match(backend) is not None


def require_backend(backend: str) -> None:
    """oneDNN's are no use to a user who has switched it off, though their passes still run."""
    if is_onednn(backend) and installed().why_no_onednn:
        raise Lacks("ONEDNN", installed().why_no_onednn)


def backend_name(backend: str) -> str:
    """This build's name for the backend."""
    build = installed()
    name = _ONEDNN.sub(build.onednn_name, backend)
    require_backend(backend)
    if not build.has_backend(name):
        raise OpcfgError(f"MXNet {build.version} has no subgraph backend {backend!r}")
    return name


def optimized(symbol: Any, backend: str, *arrays: Any, **options: Any) -> Any:
    """`symbol.optimize_for`, or the older call on a build where that cannot run oneDNN's passes."""
    name = backend_name(backend)
    if not is_onednn(name) or installed().optimizes_in_stages:
        return symbol.optimize_for(name, *arrays, **options)
    if options:
        raise Unsupported(f"this build cannot pass {', '.join(options)} to the {name} backend")
    return symbol.get_backend_symbol(name)


def fuse(symbol: Any, subgraph: Subgraph, data: Mapping[str, Array]) -> Any:
    # Without arrays the pass knows no dtypes, and fuses graphs that it has no kernel for.
    arguments = {name: to_mxnet(data[name]) for name in symbol.list_arguments()}
    states = {name: to_mxnet(data[name]) for name in symbol.list_auxiliary_states()}
    cpu = load_mxnet().cpu()
    return optimized(symbol, subgraph.backend, arguments, states, cpu, **subgraph.options)


def partition(symbol: Any, operators: Sequence[str]) -> Any:
    """Through the backend that only wraps the operators that it is told of."""
    names = [signature(operator).name for operator in operators]
    listed = load_mxnet().base.c_str_array(names)
    call("MXSetSubgraphPropertyOpNamesV2", b"default", len(names), listed)
    return symbol.optimize_for("default")


def operator_nodes(graph: Graph) -> list[Fused]:
    """The graph's operators in order, under the names that the registry uses."""
    return [Fused(node.operator, node.attrs) for node in graph.nodes]


def _has_later_fusion(graph: Graph) -> bool:
    """Whether the graph holds what oneDNN's backend came to fuse only after this build."""
    build, dense = installed(), graph.find("FullyConnected")
    feeding = (graph.producer(s) for node in graph.find("LeakyReLU") for s in node.sources)
    if build.is_before(1, 9, 0) and any(node in dense for node in feeding):
        return True
    # Only `optimize_for` knows shapes, and it passed over a layer on three axes.
    ranks = (np.ndim(graph.data.get(str(node.sources[0]), 0)) for node in dense)
    is_passed_over = build.optimizes_in_stages and 3 in ranks
    return build.is_before(1, 9, 1) and bool(is_passed_over or graph.find("Dropout", "_copy"))


def expected_nodes(subgraph: Subgraph, unfused: Graph) -> list[Fused] | None:
    """What this build must make of the graph, or None if it is free to choose."""
    outcome = (subgraph.on_mxnet1 if installed().release == 1 else None) or subgraph.into
    if isinstance(outcome, Missing):
        raise Unsupported(outcome.reason)
    if outcome == ANYTHING or (is_onednn(subgraph.backend) and _has_later_fusion(unfused)):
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
