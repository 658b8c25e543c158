"""Graphs that nobody would build: any operator on any value."""

from collections.abc import Sequence
from random import Random

from opcfg.search.generate import attributes, control, palette, sizes
from opcfg.search.generate.growing import Edge, Growing, Rejected
from opcfg.spec.case import CaseNode
from opcfg.spec.tensor import Tensor

_TRIES = 6
_USUAL_DTYPES = ("float32", "float64")


def grow(growing: Growing, count: int, firsts: Sequence[str], rng: Random) -> None:
    """Until there are `count` nodes. The next ones are the entries `firsts`, if they fit."""
    groups = palette.chainable(), palette.chainable(), palette.layout_aware(), palette.exact()
    for entry in (*firsts, *(rng.choice(rng.choice(groups)) for _ in range(4 * count))):
        before = len(growing.graph.nodes)
        if before >= count:
            return
        is_control = entry not in firsts and rng.random() < 0.05
        for _ in range(_TRIES):
            with growing.undone_if_rejected():
                growing.add(_drawn(growing, entry, is_control, rng))
            if len(growing.graph.nodes) > before:
                break


def _drawn(growing: Growing, entry: str, is_control: bool, rng: Random) -> CaseNode:
    edges = [e for e in growing.edges if e.dtype in _USUAL_DTYPES or rng.random() < 0.1]
    edge = (edges[-1] if rng.random() < 0.7 else rng.choice(edges)) if edges else None
    if edge and is_control:
        node = control.drawn(edge, rng)
    else:
        node = _fed(growing, entry, edge, rng)
        node = attributes.redrawn(node, rng) if rng.random() < 0.3 else node
    for slot, tensor in palette.open_slots(node).items() if edge else ():
        alike = [e for e in edges if (e.shape, e.dtype) == (tensor.shape, edge and edge.dtype)]
        if alike and rng.random() < 0.6 and _may_feed(growing, other := rng.choice(alike), tensor):
            node = palette.with_input(node, slot, other)
    return node


def _fed(growing: Growing, entry: str, edge: Edge | None, rng: Random) -> CaseNode:
    """An operator whose inputs must all be made for it starts a new branch."""
    templates = palette.templates(entry)
    choices = [(node, *item) for node in templates for item in palette.open_slots(node).items()]
    if not (edge and choices):
        node = rng.choice(templates)
        return sizes.resized(node, rng) or node
    shape = edge.shape or ()
    alike = [choice for choice in choices if len(choice[2].shape or ()) == len(shape)]
    if not (alike or shape) or edge.dtype not in templates[0].facts.dtypes:
        raise Rejected
    node, slot, tensor = rng.choice(
        alike if alike and (rng.random() < 0.8 or not shape) else choices
    )
    fitted = sizes.fitted(node, slot, shape)
    if not (fitted and _may_feed(growing, edge, tensor)):
        raise Rejected
    return palette.with_input(fitted, slot, edge)


def _may_feed(growing: Growing, edge: Edge, tensor: Tensor) -> bool:
    values, (low, high) = growing.values(edge), tensor.domain
    is_legal = low <= values.min() and values.max() <= high and tensor.dtype in (None, edge.dtype)
    return bool(is_legal and (not tensor.divisor or (values != 0).all()))
