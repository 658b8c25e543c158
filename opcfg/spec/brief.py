"""The few cases of an entry that the default run takes, and the checks that each gets there."""

import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from opcfg.spec.case import Case
from opcfg.spec.entry import Entry
from opcfg.spec.expand import declared_cases
from opcfg.spec.operators import has_onednn_kernel
from opcfg.spec.variants import all_cases

Witnesses = Mapping[str, Collection[str]]
"""By case id, the checks that were seen to meet a defect or a oneDNN primitive."""

_GENERAL_ONE_IN = 48
"""The share of the first case's general inputs that is taken."""
_STATE_ONE_IN = 4
"""`state` costs five other checks, and mostly finds oneDNN's caches. This is for the others."""
_OF_VALUES = frozenset(("forward", "precision", "gradient", "fusion", "int8")).union(
    ("errors", "frontend", "threads", "callers")
)


def brief_cases(entry: Entry, witnesses: Witnesses) -> Iterator[Case]:
    """The `witnesses`, a declared case for each trait, and a few general inputs of the first."""
    first = next(declared_cases(entry)).id
    seen: set[object] = set()
    for case in all_cases(entry, full=True, above=[first, *witnesses]):
        if case.changes:
            is_drawn = _is_drawn(case, _GENERAL_ONE_IN)
            is_taken = case.twin == first or (is_drawn and case.id.startswith(f"{first}/"))
        else:
            is_taken = not _traits(case) <= seen
            seen |= _traits(case)
        checks = _of_first(case) if case.id == first else _OF_VALUES if is_taken else frozenset()
        if checks := checks.union(witnesses.get(case.id, ())):
            yield replace(case, sampled_for=checks)


def _of_first(case: Case) -> frozenset[str]:
    """How an operator is called hardly depends on its arguments, so one case shows that."""
    has_cache = case.subgraph or any(map(has_onednn_kernel, case.ops))
    state = ["state"] if has_cache or _is_drawn(case, _STATE_ONE_IN) else []
    return _OF_VALUES.union(["inference", "schema", "autograd"], state)


def _is_drawn(case: Case, one_in: int) -> bool:
    # Shards go by the hash's remainder, so one of them would get all that it drew.
    return zlib.crc32(case.id.encode()) < 2**32 / one_in


def _traits(case: Case) -> set[object]:
    """An enum value stands for a kernel of its own, and each fusion is a pattern of its own."""
    if case.illegal:
        return {"illegal"}
    enums = {(name, value) for name, value in case.args.items() if isinstance(value, str)}
    return {case.id if case.subgraph else "legal", *enums}
