"""Entries and cases as text."""

from collections.abc import Iterator

from opcfg.spec.accuracy import Accuracy
from opcfg.spec.args import DROP
from opcfg.spec.case import Case
from opcfg.spec.entry import Entry
from opcfg.spec.expand import declared_cases
from opcfg.spec.groups import Group, override


def entry_lines(entry: Entry) -> Iterator[str]:
    yield from _heading(entry.name, entry)
    yield f"dtypes: {', '.join(entry.facts.dtypes)}"
    yield f"declared cases: {sum(1 for _ in declared_cases(entry))}"
    yield "arguments:"
    yield from _group_lines(entry.groups, "  ")
    for kind, changes in (("variation", entry.variations), ("illegal", entry.illegal)):
        for name, groups in changes.items():
            yield f"{kind} {name}:"
            yield from _group_lines(groups, "  ")


def case_lines(entry: Entry, case: Case) -> Iterator[str]:
    yield from _heading(case.id, entry)
    kernel = "native kernels" if case.native else "oneDNN where it applies"
    yield f"runs with: {case.dtype}, {case.values or 'plain'} values, {kernel}"
    if case.int8:
        yield f"quantized with: {case.int8}"
    changes = (entry.illegal if case.illegal else entry.variations).get(case.variation)
    origins = {n: g.origin for g in override(entry.groups, changes or ()) for n in g.names}
    yield "arguments:"
    for name, value in case.args.items():
        origin = f"from {origins[name]}" if name in origins else "generated"
        yield f"  {name} = {value!r}  [{origin}]"


def _heading(title: str, entry: Entry) -> Iterator[str]:
    yield title
    if entry.lineage:
        yield f"based on: {' <- '.join(entry.lineage)}"
    for name, part in entry.nodes.items():
        facts = part.facts
        reference = getattr(facts.reference, "__name__", "given" if facts.reference else "none")
        accuracy = facts.accuracy if isinstance(facts.accuracy, Accuracy) else "by arguments"
        role = f"node {name}" if entry.parts else "operator"
        yield f"{role}: {facts.operator} (reference: {reference}; accuracy: {accuracy})"
    if entry.facts.front:
        yield from ("call:", *(f"  {line}" for line in entry.facts.front.source.splitlines()))
    if entry.subgraph:
        yield f"backend {entry.subgraph.backend} must give: {entry.subgraph.into}"
        if entry.subgraph.on_mxnet1:
            yield f"  on MXNet 1: {entry.subgraph.on_mxnet1}"


def _group_lines(groups: tuple[Group, ...], indent: str) -> Iterator[str]:
    for group in groups:
        key, origin = ",".join(group.names), f"[from {group.origin}]"
        values = [
            ", ".join("left out" if v is DROP else repr(v) for v in r.values) for r in group.rows
        ]
        if len(values) == 1:
            yield f"{indent}{key} = {values[0]}  {origin}"
        else:
            yield f"{indent}{key}, one of:  {origin}"
            for row, text in zip(group.rows, values, strict=True):
                yield f"{indent}  {text}" + ("" if "=" in row.label else f"  ({row.label})")
