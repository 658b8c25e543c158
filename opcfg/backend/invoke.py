"""Calls operators imperatively, by their registered names."""

from collections.abc import Mapping, Sequence
from typing import Any

from opcfg.backend.blocks import as_list
from opcfg.backend.loader import load_mxnet
from opcfg.backend.symbols import lower
from opcfg.graph.graph import Graph, Node, Source
from opcfg.spec.args import Link


def invoke_in_place(node: Node, arrays: Mapping[str, Any]) -> list[Any]:
    """Calls the node on copies of the inputs that must also be its outputs."""
    inputs = lower(node).inputs
    copies = {str(inputs[n]): arrays[str(inputs[n])].copy() for n in node.facts.in_place}
    return invoke(node, {**arrays, **copies}, list(copies.values()))


def invoke(node: Node, arrays: Mapping[Any, Any], out: Sequence[Any] | None = None) -> list[Any]:
    """The node's outputs, written into `out` if that is given."""
    call = lower(node)
    inputs = [arrays[source] for source in call.inputs]
    return as_list(
        load_mxnet().nd._internal._imperative_invoke(
            call.signature.handle, inputs, [*call.attrs], [*call.attrs.values()], out, False, False
        )
    )


def invoke_graph(
    graph: Graph, arrays: Mapping[str, Any], out: Sequence[Any] | None = None
) -> list[Any]:
    """Calls one node after another. The last writes into `out`, if that is given."""
    known: dict[Source, Any] = dict(arrays.items())
    for node in graph.nodes:
        outputs = invoke(node, known, out if node is graph.nodes[-1] else None)
        known |= {Link(node.name, port): y for port, y in enumerate(outputs)}
    return [known[source] for source in graph.outputs] or outputs
