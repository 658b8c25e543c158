"""The dtypes of a front-end call's results.

MXNet follows NumPy where a result has the dtype of an operand, the one that was asked for, or bool.
Elsewhere it has defaults of its own, so any dtype will do that holds the right values.
"""

from opcfg.graph.graph import Graph, Node
from opcfg.numerics.arrays import Array, epsilon, is_float, narrow
from opcfg.numerics.reference import Between, call
from opcfg.spec.operators import canonical_names


def apply_to(node: Node) -> bool:
    """A front end to a registered operator keeps that operator's dtypes, and so does `returns`."""
    return bool(node.facts.front) and not (node.facts.returns or node.operator in canonical_names())


def in_numpy(graph: Graph, node: Node) -> list[str]:
    """What the reference gives for operands of their real dtypes."""
    outputs = call(node, node.facts.reference, dict(graph.data.items()), training=False)
    return [(y.low if isinstance(y, Between) else y).dtype.name for y in outputs]


def _operands(graph: Graph) -> set[str]:
    return {x.dtype.name for name, x in graph.data.items() if graph.tensors[name].role != "index"}


def _settled(graph: Graph, node: Node) -> set[str]:
    assert node.facts.front
    truth = ["bool"] * (node.facts.front.arrays == "np")  # Classic arrays hold truth as numbers.
    return {*_operands(graph), str(node.attrs.get("dtype")), *truth}


def due_dtypes(graph: Graph, node: Node) -> list[str]:
    """Where NumPy chooses a float by itself, only the operands' precision is due, or float32's."""
    default = min(filter(is_float, _operands(graph)), key=epsilon, default="float32")
    settled = _settled(graph, node)
    return [
        default if is_float(dtype) and dtype not in settled else dtype
        for dtype in in_numpy(graph, node)
    ]


def in_due_dtypes(graph: Graph, outputs: list[Array], due: list[str]) -> list[Array]:
    """MXNet's results, each converted if its dtype is open and no whole number would change."""
    node = graph.nodes[-1]
    if len(due) != len(outputs) or due == [y.dtype.name for y in outputs]:
        return outputs
    settled, converted = _settled(graph, node), []
    for y, dtype, own in zip(outputs, due, in_numpy(graph, node), strict=True):
        cast = narrow(y, dtype)
        converted.append(
            cast if own not in settled and (is_float(dtype) or (cast == y).all()) else y
        )
    return converted
