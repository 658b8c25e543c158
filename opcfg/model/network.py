"""A model's graph, read from its file without MXNet."""

import re
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from opcfg.backend.arrays import DTYPES
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.symbol_json import from_json
from opcfg.spec.args import Link
from opcfg.spec.errors import OpcfgError
from opcfg.spec.files import read_json
from opcfg.spec.literals import parse_literal

MAX_BYTES = 2**28
_LOSSES = (
    *("SoftmaxOutput", "SVMOutput"),
    *("LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"),
)
"""Their second input, the label, acts only on the gradient."""


def read_network(path: str | PathLike[str]) -> Graph:
    if Path(path).suffix == ".params":
        raise OpcfgError(f"{path}: it holds parameters; give the model's -symbol.json")
    return network_of(read_json(path, "model's -symbol.json", "nodes", MAX_BYTES), path)


def network_of(content: Any, path: str | PathLike[str]) -> Graph:
    try:
        network = _with_dtypes(from_json(content), content["nodes"])
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise OpcfgError(f"{path}: its graph is damaged ({error!r})") from None
    if not (network.nodes and network.outputs):
        raise OpcfgError(f"{path}: its graph has no operator")
    return network


def _with_dtypes(network: Graph, stored: list[Any]) -> Graph:
    tensors = dict(network.tensors)
    for node in (node for node in stored if node["op"] == "null"):
        code = int({**node.get("attr", {}), **node.get("attrs", {})}.get("__dtype__", -1))
        if code >= 0:
            tensors[str(node["name"])] = replace(tensors[str(node["name"])], dtype=DTYPES[code])
    return replace(network, tensors=tensors)


def params_beside(symbol: Path) -> Path | None:
    """Those of the latest epoch, or else a file without a number."""
    pattern = re.compile(re.escape(symbol.stem.removesuffix("-symbol")) + r"(-(\d{4,}))?\.params")
    try:
        found = [
            (m, path) for path in symbol.parent.iterdir() if (m := pattern.fullmatch(path.name))
        ]
    except OSError:
        return None
    epochs = {int(m[2] or -1): path for m, path in found if path.is_file()}
    return epochs[max(epochs)] if epochs else None


def label_inputs(network: Graph) -> set[str]:
    """The variables that are named as labels are, or that only reach a loss layer's label."""
    nodes = tuple(
        replace(layer, inputs={"0": layer.sources[0]})
        if layer.operator in _LOSSES and layer.sources
        else layer
        for layer in network.nodes
    )
    needed = replace(network, nodes=nodes).cut(network.outputs).tensors
    return {n for n in network.tensors if n not in needed or re.search(r"(^|_)label$", n)}


def results_by_layer(network: Graph) -> dict[str, list[Link]]:
    """`results_of` each layer, in one pass."""
    results: dict[str, list[Link]] = {name: [] for name in network.by_name}
    for edge in dict.fromkeys([*(s for n in network.nodes for s in n.sources), *network.outputs]):
        if isinstance(edge, Link):
            results[edge.node].append(edge)
    return results


def cut_out(layer: Node, results: Sequence[Link]) -> tuple[Graph, dict[str, Source]]:
    """The layer as a graph, and the value of the model that each of its variables stands for."""
    names = {edge: f"input{number}" for number, edge in enumerate(dict.fromkeys(layer.sources))}
    return Graph((layer,), (), {}).cut(results, names), {n: edge for edge, n in names.items()}


def has_open_shape(layer: Node) -> bool:
    """Whether it makes an array whose shape is inferred from the layers that take it."""
    shape = parse_literal(str(layer.attrs.get("shape", 1)))
    sizes = shape if isinstance(shape, tuple) else (shape,)
    return not layer.sources and any(isinstance(size, int) and size < 1 for size in sizes)


def weighted(network: Graph) -> list[Node]:
    """The layers that are reported and left out one by one in quantization."""
    return network.find("Convolution", "FullyConnected")


def counted(network: Graph) -> list[Node]:
    """What a share of layers in int8 is taken of: those, recurrent ones, and loops over them."""
    heavy = {layer.name for layer in (*weighted(network), *network.find("RNN"))}
    return [n for n in network.nodes if n.name in heavy or any(map(counted, n.subgraphs))]
