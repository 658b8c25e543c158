"""A model's graph, read from its file without MXNet."""

from os import PathLike

from opcfg.graph.graph import Graph, Node
from opcfg.graph.symbol_json import from_json
from opcfg.spec.errors import OpcfgError
from opcfg.spec.files import read_json

MAX_BYTES = 2**28


def read_network(path: str | PathLike[str]) -> Graph:
    content = read_json(path, "model's -symbol.json", "nodes", MAX_BYTES)
    try:
        network = from_json(content)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise OpcfgError(f"{path}: its graph is damaged ({error!r})") from None
    if not (network.nodes and network.outputs):
        raise OpcfgError(f"{path}: its graph has no operator")
    return network


def weighted(network: Graph) -> list[Node]:
    """The layers that are counted, reported and left out one by one in quantization."""
    return network.find("Convolution", "FullyConnected")
