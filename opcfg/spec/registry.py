"""The registry: entries by name, and the selection of their cases."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from opcfg.spec import dtypes as dtype_names
from opcfg.spec.brief import Witnesses, brief_cases
from opcfg.spec.case import Case
from opcfg.spec.entry import Entry, inherit
from opcfg.spec.errors import OpcfgError, SpecError, did_you_mean
from opcfg.spec.known import KnownFailure
from opcfg.spec.op import Op
from opcfg.spec.operators import canonical
from opcfg.spec.variants import all_cases

_WILDCARD = re.compile(r"[*?[]")
Places = Mapping[tuple[str, str], str]
"""Where a config states something, as "file:line" by variation and argument. Either may be ""."""


class Registry:
    """An immutable set of entries. Mistakes in inheritance are raised when it is made."""

    def __init__(self, ops: Iterable[Op | KnownFailure] = ()) -> None:
        self._known: dict[str, KnownFailure] = {}
        self._places: dict[Op | KnownFailure, Places] = {}
        self._ops: dict[str, Op] = {}
        self._entries: dict[Op, Entry] = {}
        # The entries that are sampled briefly if nothing is selected, with their witnesses.
        self._brief: Mapping[str, Witnesses] = {}
        self._add(ops)

    def extended(self, *ops: Op | KnownFailure) -> "Registry":
        """A new registry with these entries as well. They may name this one's as their bases."""
        registry = Registry()
        registry._ops, registry._entries = dict(self._ops), dict(self._entries)
        registry._known, registry._places = dict(self._known), dict(self._places)
        registry._brief = self._brief
        registry._add(ops)
        return registry

    def names(self) -> list[str]:
        """The entries that have cases."""
        return [name for name, op in self._ops.items() if not op.abstract]

    def cases(self, *select: str, full: bool = False, dtypes: Sequence[str] = ()) -> Iterator[Case]:
        """The cases that match any of `select`, one entry at a time.

        A selector is the name of an entry or operator, a glob over ids, one id, or the leading
        parts of ids. Without `full`, general inputs are sampled; an id finds its case either way.
        Without any argument, the built-in entries give the brief sample of the default run.
        """
        for dtype in dtypes:
            if dtype not in dtype_names.ALL:
                raise OpcfgError(f"unknown dtype {dtype!r}; use {', '.join(dtype_names.ALL)}")
        unmatched, ids, others = set(select), defaultdict[str, list[str]](list), list[str]()
        for selector in select or ["*"]:
            name, slash, _ = selector.partition("/")
            (ids[name] if slash and name in self._ops else others).append(selector)
        for name in self.names():
            entry = self._entry(name)
            selectors = ids[name] + [s for s in others if _may_match(s, entry)]
            known, seen = self._known_in(entry) if selectors else {}, set()
            found = _select(entry, selectors, full)
            if not (select or full or dtypes) and name in self._brief:
                found = ((case, set()) for case in brief_cases(entry, self._brief[name]))
            for case, matched in found:
                if not dtypes or case.dtype in dtypes:
                    unmatched -= matched
                    if case.id not in seen:
                        seen.add(case.id)
                        yield self._with_config(case, entry, known.get(case.id, ()))
        for selector in (selector for selector in select if selector in unmatched):
            among = f" of dtype {' or '.join(dtypes)}" if dtypes else ""
            raise OpcfgError(f"{selector!r} matches no case{among}{self._hint(selector, full)}")

    def case(self, case_id: str) -> Case:
        """The case with this id."""
        case = next(self.cases(case_id))
        if case.id != case_id:
            raise OpcfgError(f"{case_id!r} is not the id of one case, as {case.id!r} is")
        return case

    def _entry(self, name: str) -> Entry:
        return self._entries[self._ops[name]]

    def _known_in(self, entry: Entry) -> dict[str, tuple[KnownFailure, ...]]:
        """By case id."""
        found = defaultdict[str, tuple[KnownFailure, ...]](tuple)
        for known in self._known.values():
            selectors = [s for s in known.listed("select") if _may_match(s, entry)]
            for case_id in {case.id for case, _ in _select(entry, selectors, full=True)}:
                found[case_id] += (known,)
        return found

    def _with_config(self, case: Case, entry: Entry, known: tuple[KnownFailure, ...]) -> Case:
        """The case with what config files add to its entry."""
        places: dict[str, str] = {}
        if self._ops[entry.name] in self._places:
            for node, part in entry.parts.items():
                places |= {f"{node}.{k}": v for k, v in self._stated(part, "").items()}
            places |= self._stated(entry, "") | self._stated(entry, case.variation)
        return replace(case, known_failures=known, places=places) if known or places else case

    def _stated(self, entry: Entry, variation: str) -> dict[str, str]:
        """The places of arguments. A child's replace its base's."""
        ops = [self._ops[n] for n in [*entry.lineage[::-1], entry.name] if n in self._ops]
        stated = (item for op in ops for item in self._places.get(op, {}).items())
        return {argument: place for (within, argument), place in stated if within == variation}

    def _hint(self, selector: str, full: bool) -> str:
        name, slash, _ = selector.partition("/")
        if _WILDCARD.search(selector):
            return "" if full else " without --full"
        if slash and name in self.names():
            return did_you_mean(selector, (case.id for case in self.cases(name)))
        return "" if name in self.names() else did_you_mean(name, self.names())

    def _add(self, declared: Iterable[Op | KnownFailure]) -> None:
        ops = []
        for op in declared:
            if isinstance(op, KnownFailure):
                if self._known.setdefault(op.name, op) is not op:
                    raise SpecError.at(op.name, None, "two known failures have this name")
                continue
            if not isinstance(op, Op):
                raise SpecError(f"a registry holds Op entries, not {op!r}")
            if op.name in self._ops:
                raise SpecError.at(op.name, None, "declared twice; give one another name")
            self._ops[op.name] = op
            ops.append(op)
        for op in ops:
            self._resolve(op)

    def _resolve(self, op: Op) -> None:
        # A loop and not recursion, so that inheritance has no depth limit.
        path = [op]
        while path:
            current = path[-1]
            base = current.based_on and self._find(current, "based_on", current.based_on)
            parts = {n: self._find(current, n, part) for n, part in (current.nodes or {}).items()}
            waiting = [o for o in (base, *parts.values()) if o and o not in self._entries]
            if not waiting:
                resolved = {name: self._entries[part] for name, part in parts.items()}
                parent = self._entries[base] if base else None
                self._entries[path.pop()] = inherit(current, parent, resolved)
            elif waiting[0] in path:
                cycle = " -> ".join(o.name for o in [*path[path.index(waiting[0]) :], waiting[0]])
                raise SpecError.at(current.name, "based_on", f"entries form a cycle: {cycle}")
            else:
                path.append(waiting[0])

    def _find(self, user: Op, argument: str, wanted: Any) -> Op:
        if isinstance(wanted, Op):
            return wanted
        if not isinstance(wanted, str) or wanted not in self._ops:
            hint = did_you_mean(str(wanted), self._ops)
            raise SpecError.at(user.name, argument, f"unknown entry {wanted!r}{hint}")
        return self._ops[wanted]


def _names_entry(selector: str, entry: Entry) -> bool:
    if entry.facts.front:
        return selector in (entry.name, entry.facts.front.target)
    is_plain = not entry.parts and not entry.subgraph
    return canonical(selector) == canonical(entry.name) or (
        is_plain and canonical(selector) == canonical(entry.facts.operator)
    )


def _may_match(selector: str, entry: Entry) -> bool:
    """Rules most entries out by name, so that they are never expanded."""
    literal, prefix = _WILDCARD.split(selector)[0], f"{entry.name}/"
    could_continue = literal != selector and prefix.startswith(literal)
    return _names_entry(selector, entry) or literal.startswith(prefix) or could_continue


def _select(entry: Entry, selectors: list[str], full: bool) -> Iterator[tuple[Case, set[str]]]:
    """The entry's cases that match, each with selectors that it matches. One may come twice."""
    if not selectors:
        return
    whole = {s for s in selectors if _names_entry(s, entry) or fnmatchcase(entry.name, s)}
    globs = [s for s in selectors if _WILDCARD.search(s)]
    ids = set(selectors) - whole - set(globs)
    for case in all_cases(entry, full) if whole or globs else ():
        matched = whole | {glob for glob in globs if fnmatchcase(case.id, glob)} | ids & {case.id}
        if matched:
            ids.discard(case.id)
            yield case, matched
    for case in all_cases(entry, full=True, above=[*ids]) if ids else ():
        if case.id in ids:
            ids.discard(case.id)
            yield case, {case.id}
    for prefix in sorted(ids):  # What is no id stands for those under it.
        start = prefix.removesuffix("/") + "/"
        for is_full in dict.fromkeys([full, True]):
            if under := [c for c in all_cases(entry, is_full) if f"{c.id}/".startswith(start)]:
                yield from ((case, {prefix}) for case in under)
                break
