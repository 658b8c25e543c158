"""Draws attributes between those that an entry declares.

A value keeps to the signs that the entry's cases show for it, since others may be illegal
without MXNet or the reference saying so. One that the reference ignores stays as it is declared,
and so do those that are bound to it.
"""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from random import Random
from typing import Any

from opcfg.search.generate import palette
from opcfg.spec.args import DROP, Body, Derived, is_input, parameters
from opcfg.spec.case import CaseNode

_AXIS_WORDS = ("axis", "axes", "dim")


def redrawn(node: CaseNode, rng: Random) -> CaseNode:
    """The node with one attribute changed."""
    declared = _declared_values(node.entry)
    if not declared:
        return node
    name = rng.choice(sorted(declared))
    value = rng.choice(declared[name])
    if rng.random() < 0.7:
        own = node.declared.get(name, DROP)
        value = _near(name, value if own is DROP else own, declared[name], _rank(node), rng)
    return node.with_args({name: value})


@cache
def _declared_values(entry: str) -> dict[str, list[Any]]:
    """By attribute, its values in the entry's cases. DROP stands for the default."""
    templates = palette.templates(entry)
    names = {name for node in templates for name in node.declared}
    values = {name: [node.declared.get(name, DROP) for node in templates] for name in names}
    reference = templates[0].facts.reference
    for name, parameter in parameters(reference).items():
        if isinstance(parameter.default, bool) and name != "training":
            values.setdefault(name, [DROP]).append(parameter.default)
    plain = {
        name: seen
        for name, seen in values.items()
        if not any(isinstance(v, Derived | Body) or (v != () and is_input(v)) for v in seen)
    }
    ignored = {name for name in plain if not templates[0].facts.depends_on(name)}
    declared = palette.entry(entry)
    groups = chain(declared.groups, *declared.variations.values())
    fixed = ignored.union(*(group.names for group in groups if ignored.intersection(group.names)))
    return {name: seen for name, seen in plain.items() if name not in fixed}


def _rank(node: CaseNode) -> int:
    return next((len(tensor.shape or ()) for _, tensor in palette.tensors(node)), 0)


def _near(name: str, value: Any, declared: Sequence[Any], rank: int, rng: Random) -> Any:
    numbers = [n for v in declared for n in (v if isinstance(v, tuple) else [v]) if _is_number(n)]
    if isinstance(value, bool):
        return not value
    if name.rstrip("012").endswith(_AXIS_WORDS) and not name.endswith("_dim") and numbers and rank:
        return _axes(value, rank, min(numbers) < 0, rng)
    if isinstance(value, tuple):
        return tuple(_number(n, numbers, rng) if rng.random() < 0.6 else n for n in value)
    return _number(value, numbers, rng)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _axes(value: Any, rank: int, may_be_negative: bool, rng: Random) -> Any:
    axes = [axis - rank * (may_be_negative and rng.random() < 0.4) for axis in range(rank)]
    if isinstance(value, tuple):
        return tuple(rng.sample(axes, rng.choice([min(len(value), rank), rng.randint(1, rank)])))
    return rng.choice(axes) if _is_number(value) else value


def _number(value: Any, declared: Sequence[float], rng: Random) -> Any:
    """Negative integers are often codes, and fractions under 1 are often shares."""
    if not _is_number(value) or not declared:
        return value
    if isinstance(value, int):
        least = min(max(min(declared), 0), 1)
        moved = rng.choice([value - 1, value + 1, value + 2, value * 2, value // 2])
        return int(max(moved, least)) if value >= 0 else value
    return value * rng.choice([0.5, 0.25, 2, 3] if max(declared) > 1 else [0.5, 0.25])
