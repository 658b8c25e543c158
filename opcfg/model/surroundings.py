"""The layers around some others, as an outline for a page to draw."""

from collections.abc import Sequence
from typing import Any

from opcfg.graph.graph import Graph, Source
from opcfg.model.activations import Tensors

_STEPS = 2
_MOST = 12


def surroundings(network: Graph, tensors: Tensors, names: Sequence[str]) -> dict[str, Any]:
    """Variables and layers further out are shown only where one of `names` takes them."""
    centre = [name for name in names if name in network.by_name]
    earlier, later, near = centre, centre, list(centre)
    for _ in range(_STEPS):
        sources = (edge for name in earlier for edge in network.by_name[name].sources)
        earlier = [maker.name for edge in sources if (maker := network.producer(edge))]
        later = [user.name for name in later for user in network.users(network.by_name[name])]
        near += earlier + later
    shown = list(dict.fromkeys(near))[:_MOST]
    variables, nodes = dict[str, str](), []
    for layer in (layer for layer in network.nodes if layer.name in shown):
        edges = [e for e in layer.sources if _name(e) in shown or layer.name in centre]
        variables |= {_name(e): _form(tensors, e) for e in edges if _name(e) not in shown}
        nodes.append(
            {
                "name": layer.name,
                "operator": layer.facts.operator,
                "attrs": layer.name,
                "inputs": list(map(_name, edges)),
            }
        )
    outputs = [_name(edge) for edge in network.outputs if _name(edge) in shown]
    return {"variables": variables, "nodes": nodes, "outputs": outputs, "faulty": centre}


def _name(edge: Source) -> str:
    return edge if isinstance(edge, str) else edge.node


def _form(tensors: Tensors, edge: Source) -> str:
    return f"{tensors[edge].dtype}{list(tensors[edge].shape)}" if edge in tensors else ""
