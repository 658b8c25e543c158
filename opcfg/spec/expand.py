"""Expands an entry into the cases that it declares."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opcfg.spec.args import Derived, Link, call_by_name, members, required
from opcfg.spec.case import SINGLE, Case, CaseNode
from opcfg.spec.entry import Entry
from opcfg.spec.errors import SpecError, did_you_mean
from opcfg.spec.groups import Group, override
from opcfg.spec.pairwise import cover_pairs

MAX_CASES = 10_000
"""The most cases that one entry may declare, before general inputs multiply them."""
_ALWAYS_GIVEN = ("training", "release", "subgraphs")


def declared_cases(entry: Entry) -> Iterator[Case]:
    """The product of the alternatives, then the variations, then the illegal cases."""
    first = tuple(group.first() for group in entry.groups)
    products = [("", entry.groups, False)]
    for name, changes in entry.variations.items():
        products.append((name, override(first, changes), False))
    for name, changes in entry.illegal.items():
        products.append((name, override(first, changes), True))
    _refuse_if_too_many(entry, [groups for _, groups, _ in products])
    seen: set[str] = set()
    for variation, groups, illegal in products:
        for case in _product(entry, variation, groups, illegal):
            if case.id in seen:
                raise SpecError.at(entry.name, None, f"two cases have the id {case.id!r}")
            seen.add(case.id)
            yield case


def choices(entry: Entry) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each alternative and each case of a variation, as its label and the arguments it sets."""
    products: list[tuple[list[str], tuple[Group, ...]]]
    products = [([], (group,)) for group in entry.groups]
    products += [([name], groups) for name, groups in entry.variations.items()]
    for labels, groups in products:
        for picks in itertools.product(*(range(len(group.rows)) for group in groups)):
            path, args = _pick(groups, picks)
            yield ",".join(labels + path or [groups[0].rows[0].label]), args


def _pick(groups: Sequence[Group], picks: Sequence[int]) -> tuple[list[str], dict[str, Any]]:
    chosen = [(group, group.rows[pick]) for group, pick in zip(groups, picks, strict=True)]
    args = {n: v for group, row in chosen for n, v in zip(group.names, row.values, strict=True)}
    return [row.label for group, row in chosen if len(group.rows) > 1], args


def _refuse_if_too_many(entry: Entry, products: Sequence[tuple[Group, ...]]) -> None:
    def count(groups: tuple[Group, ...]) -> int:
        sizes = sorted(len(group.rows) for group in groups)
        return math.prod(sizes[-2:] if entry.pairwise else sizes)

    total = sum(map(count, products))
    if total > MAX_CASES:
        widest = max(itertools.chain(*products), key=lambda group: len(group.rows))
        problem = (
            f"it expands to {total:,} cases, past the limit of {MAX_CASES:,}; "
            "use pairwise=True, variations or bound rows"
        )
        raise SpecError.at(entry.name, ",".join(widest.names), problem)


def _product(
    entry: Entry, variation: str, groups: tuple[Group, ...], illegal: bool
) -> Iterator[Case]:
    labels = ["illegal=" * illegal + variation] if variation else []

    def case_for(picks: Sequence[int]) -> Case:
        path, args = _pick(groups, picks)
        return Case(
            id="/".join([entry.name, *(labels + path or ["base"])]),
            entry=entry.name,
            nodes=tuple(_node(entry, name, part, args) for name, part in entry.nodes.items()),
            outputs=entry.outputs,
            subgraph=entry.subgraph,
            dtype=entry.facts.dtypes[0],
            illegal=illegal,
            variation=variation,
        )

    def is_wanted(case: Case) -> bool:
        return illegal or all(
            holds(entry.name, part.only_if, node)
            for node, part in zip(case.nodes, entry.nodes.values(), strict=True)
        )

    sizes = [len(group.rows) for group in groups]
    combinations = (
        cover_pairs(sizes, lambda picks: is_wanted(case_for(picks)))
        if entry.pairwise
        else itertools.product(*map(range, sizes))
    )
    for case in filter(is_wanted, map(case_for, combinations)):
        _check(case)
        yield case


def _node(entry: Entry, name: str, part: Entry, args: dict[str, object]) -> CaseNode:
    if name != SINGLE:
        prefix = f"{name}."
        args = {key.removeprefix(prefix): v for key, v in args.items() if key.startswith(prefix)}
    return CaseNode(name, entry.name, part.facts, args)


def holds(entry: str, condition: Callable[..., bool] | None, node: CaseNode) -> bool:
    if condition is None:
        return True
    args = node.args
    try:
        return bool(call_by_name(condition, args))
    except Exception as error:
        raise SpecError.at(entry, None, f"only_if raised {error!r}") from error


def _check(case: Case) -> None:
    """Finds the mistakes that would otherwise wait for the case to run."""
    earlier: dict[str, CaseNode] = {}
    for node in case.nodes:
        for name, value in node.args.items():
            if isinstance(value, Derived):
                _check_needs(node, name, required(value.function), "it")
            for item in members(value):
                if isinstance(item, Link):
                    _check_link(case, f"{node.name}.{name}", item, earlier)
        reference = node.facts.reference
        if reference and not case.illegal and not any(map(str.isdigit, node.args)):
            needs = [name for name in required(reference) if name not in _ALWAYS_GIVEN]
            _check_needs(node, None, needs, "the reference")
        for name in node.facts.updates:
            _check_needs(node, None, [name], "updates")
        earlier[node.name] = node
    for output in case.outputs:
        _check_link(case, "outputs", output, earlier)


def _check_needs(node: CaseNode, argument: str | None, needs: list[str], who: str) -> None:
    for need in needs:
        if need not in node.args:
            hint = did_you_mean(need, node.args)
            problem = f"{who} depends on {need!r}, which is not declared{hint}"
            raise SpecError.at(node.entry, argument or need, problem)


def _check_link(case: Case, argument: str, link: object, earlier: dict[str, CaseNode]) -> None:
    if not isinstance(link, Link):
        raise SpecError.at(case.entry, argument, f"expected link(...), not {link!r}")
    if link.node not in earlier:
        problem = f"no earlier node is called {link.node!r}{did_you_mean(link.node, earlier)}"
        raise SpecError.at(case.entry, argument, problem)
    if isinstance(link.port, str) and link.port not in earlier[link.node].inputs:
        raise SpecError.at(case.entry, argument, f"{link.node!r} has no input {link.port!r}")
