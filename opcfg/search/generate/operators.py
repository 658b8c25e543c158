"""Graphs of one node, which search an operator's arguments: all kinds of change at once."""

from dataclasses import replace
from random import Random

from opcfg.backend.arrays import has_dtype
from opcfg.search.generate import attributes, palette, sizes
from opcfg.search.generate.growing import Growing, Rejected
from opcfg.spec.case import Case, CaseNode
from opcfg.spec.tensor import STORAGES
from opcfg.spec.variants import special_values

_CHANGES = (
    (sizes.resized, 0.75),
    (sizes.with_another_axis, 0.15),
    (sizes.broadcast, 0.3),
    (sizes.with_repeated_index, 0.25),
    (attributes.redrawn, 0.7),
    (attributes.redrawn, 0.4),
)
"""Each with the share of the graphs that get it."""


def add_operator(growing: Growing, case: Case, entry: str, rng: Random) -> Case:
    """Gives the case with the dtype and the special values that were drawn."""
    node = rng.choice(palette.templates(entry))
    for change, share in _CHANGES:
        if rng.random() < share:
            node = change(node, rng) or node
    dtypes = _dtypes(node)
    dtype = dtypes[0] if rng.random() < 0.5 else rng.choice(dtypes)
    case = replace(case, nodes=(_with_operands(node, rng),), dtype=dtype)
    if rng.random() < 0.45 and any(tensor.role == "data" for tensor in case.tensors()):
        case = replace(case, values=rng.choice(special_values(case, dtype) or [""]))
    if any(tensor.storage and len(tensor.shape or ()) != 2 for tensor in case.tensors()):
        raise Rejected
    growing.add_any(case.nodes[0], case)
    return case


def _dtypes(node: CaseNode) -> list[str]:
    """A graph in a dtype that the build lacks would test nothing."""
    return list(filter(has_dtype, node.facts.dtypes))


def _with_operands(node: CaseNode, rng: Random) -> CaseNode:
    """In other dtypes or storages, where the entry says that the operator takes such."""
    is_mixed = node.facts.mixed and not node.facts.updates and rng.random() < 0.5
    is_sparse = node.facts.sparse and rng.random() < 0.25
    for place, (slot, tensor) in enumerate(palette.open_slots(node).items()):
        if is_mixed and place:
            tensor = replace(tensor, dtype=rng.choice(_dtypes(node)))
        if is_sparse and len(tensor.shape or ()) == 2 and not tensor.divisor:
            tensor = replace(tensor, storage=rng.choice([*STORAGES, None]))
        node = palette.with_input(node, slot, tensor)
    return node
