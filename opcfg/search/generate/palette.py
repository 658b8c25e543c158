"""The catalog as material for graphs: each entry's declared cases are its templates."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from opcfg.backend.signatures import Unsupported, signature
from opcfg.catalog import builtin
from opcfg.spec.accuracy import EXACT
from opcfg.spec.args import members
from opcfg.spec.case import CaseNode, Facts
from opcfg.spec.entry import Entry
from opcfg.spec.expand import declared_cases
from opcfg.spec.operators import has_onednn_kernel
from opcfg.spec.tensor import Tensor

MOST_ELEMENTS = 2**15
"""In any one array of a graph."""

Slot = tuple[str, int]
"""An input of a node: its argument, and its place there if that is variadic."""


def entry(name: str) -> Entry:
    return builtin()._entry(name)


@cache
def entries() -> list[str]:
    """The single operators of this build, but for samplers and those that need `out=`."""
    return [
        found.name
        for found in map(entry, builtin().names())
        if not (found.parts or found.subgraph or found.facts.random or found.facts.in_place)
        and found.facts.reference
        and not found.facts.front
        and _is_offered(found.facts)
    ]


def _is_offered(facts: Facts) -> bool:
    try:
        return bool(signature(facts.operator))
    except Unsupported:
        return False


@cache
def chainable() -> list[str]:
    """Those whose result has one right form, and which change no input outside of training."""
    return [
        name
        for name in entries()
        if not (facts := entry(name).facts).canonical
        and (facts.has_training_mode or not facts.updates)
    ]


@cache
def layout_aware() -> list[str]:
    """Those with a oneDNN kernel, which make and take its own layouts."""
    return [name for name in chainable() if has_onednn_kernel(entry(name).facts.operator)]


@cache
def exact() -> list[str]:
    """Those that only move or choose values: the views, the copies and the zero gradients."""
    return [name for name in chainable() if entry(name).facts.accuracy == EXACT]


@cache
def warm_up() -> None:
    """Fills the caches here, which each batch of draws would otherwise fill anew."""
    layout_aware()
    exact()
    for name in entries():
        templates(name)


@cache
def templates(name: str) -> list[CaseNode]:
    return [
        case.nodes[0]
        for case in declared_cases(entry(name))
        if not case.illegal and all(math.prod(t.shape or ()) < 2**13 for t in case.tensors())
    ]


def tensors(node: CaseNode) -> Iterator[tuple[Slot, Tensor]]:
    """The inputs that have a shape of their own, which no other argument decides."""
    for name, value in node.declared.items():
        for place, member in enumerate(members(value)):
            if isinstance(member, Tensor) and member.shape is not None:
                yield (name, place), member


def is_plain(tensor: Tensor) -> bool:
    """Whether any values in its domain will do."""
    return tensor.role == "data" and tensor.kind in ("normal", "uniform") and not tensor.storage


def open_slots(node: CaseNode) -> dict[Slot, Tensor]:
    """The inputs that an edge may feed."""
    updated = node.facts.updates
    return {slot: t for slot, t in tensors(node) if is_plain(t) and slot[0] not in updated}


def with_input(node: CaseNode, slot: Slot, tensor: Tensor) -> CaseNode:
    name, place = slot
    old = node.declared[name]
    new = tensor if isinstance(old, Tensor) else (*old[:place], tensor, *old[place + 1 :])
    return replace(node, declared={**node.declared, name: new})
