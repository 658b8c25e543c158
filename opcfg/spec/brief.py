"""The few cases of an entry that the default run takes."""

import zlib
from collections.abc import Collection, Iterator

from opcfg.spec.case import Case
from opcfg.spec.entry import Entry
from opcfg.spec.expand import declared_cases
from opcfg.spec.variants import all_cases

_ONE_IN = 48
"""The share of the first case's general inputs that is taken, by a hash of their ids."""


def brief_cases(entry: Entry, witnesses: Collection[str]) -> Iterator[Case]:
    """The `witnesses`, a declared case for each trait, and a few general inputs of the first."""
    first = next(declared_cases(entry)).id
    seen: set[object] = set()
    for case in all_cases(entry, full=True, above=[first, *witnesses]):
        if case.changes:
            # Shards go by the hash's remainder, so one of them would get all that it drew.
            is_drawn = zlib.crc32(case.id.encode()) < 2**32 / _ONE_IN
            is_taken = case.twin == first or (is_drawn and case.id.startswith(f"{first}/"))
        else:
            is_taken = not _traits(case) <= seen
            seen |= _traits(case)
        if is_taken or case.id in witnesses:
            yield case


def _traits(case: Case) -> set[object]:
    """An enum value stands for a kernel of its own, and each fusion is a pattern of its own."""
    if case.illegal:
        return {"illegal"}
    enums = {(name, value) for name, value in case.args.items() if isinstance(value, str)}
    return {case.id if case.subgraph else "legal", *enums}
