"""Questions about a case that several defects ask."""

from collections.abc import Callable
from fnmatch import fnmatchcase

from opcfg.spec.args import Link, members
from opcfg.spec.case import Case, Node
from opcfg.spec.variants import LONG


def is_empty(case: Case) -> bool:
    return any(0 in (tensor.shape or ()) for tensor in case.tensors())


def has_label(label: str) -> Callable[[Case], bool]:
    """Selects the cases with this part in their id, which may be a glob."""
    return lambda case: fnmatchcase(f"{case.id}/", f"*/{label}/*")


def is_long(case: Case) -> bool:
    return any(LONG in (tensor.shape or ()) for tensor in case.tensors())


def consumers(case: Case, node: Node) -> list[Node]:
    """The nodes that take an output of `node`, once for each edge."""
    return [
        other
        for other in case.nodes
        for value in other.args.values()
        for item in members(value)
        if isinstance(item, Link) and item.node == node.name and isinstance(item.port, int)
    ]


def is_output(case: Case, node: Node) -> bool:
    return any(output.node == node.name for output in case.outputs)


def is_shared(case: Case, node: Node) -> bool:
    """Whether the node's result is needed in more than one place."""
    return len(consumers(case, node)) + is_output(case, node) > 1


def producer(case: Case, edge: object) -> Node | None:
    """The node whose output `edge` is, looking through the identities that passes remove."""
    if not (isinstance(edge, Link) and isinstance(edge.port, int)):
        return None
    node = next(node for node in case.nodes if node.name == edge.node)
    return producer(case, node.args["data"]) if node.facts.operator == "Dropout" else node


def comes_from(case: Case, edge: object, operators: str) -> bool:
    node = producer(case, edge)
    return node is not None and node.facts.operator in operators.split()
