"""Inheritance: turns a declaration and its bases into one self-contained entry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from opcfg.spec import dtypes, operators
from opcfg.spec.accuracy import Accuracy
from opcfg.spec.args import DROP, Link
from opcfg.spec.case import SINGLE, Facts
from opcfg.spec.errors import SpecError, did_you_mean
from opcfg.spec.groups import SAFE_NAME, Group, override, parse_groups
from opcfg.spec.op import Op, Subgraph

Changes = Mapping[str, tuple[Group, ...]]
_FUNCTIONS = ("reference", "returns", "only_if", "objective", "canonical", "setup")


@dataclass(frozen=True)
class Entry:
    """`Op` with inheritance applied. `parts` holds the entries behind a graph's nodes."""

    name: str
    lineage: tuple[str, ...] = ()
    facts: Facts = field(default_factory=lambda: Facts(""))
    groups: tuple[Group, ...] = ()
    variations: Changes = field(default_factory=dict)
    illegal: Changes = field(default_factory=dict)
    pairwise: bool = False
    only_if: Callable[..., bool] | None = None
    parts: Mapping[str, "Entry"] = field(default_factory=dict)
    outputs: tuple[Link, ...] = ()
    subgraph: Subgraph | None = None
    abstract: bool = False

    @property
    def nodes(self) -> Mapping[str, "Entry"]:
        return self.parts or {SINGLE: self}


def inherit(op: Op, base: Entry | None, parts: Mapping[str, Entry]) -> Entry:
    """The entry for `op`, given those for its base and for the nodes that it declares."""
    _check_types(op)
    parent = base or Entry("")
    if op.fresh:
        parent = Entry(parent.name, parent.lineage, parent.facts)
    groups = parent.groups
    for name, part in parts.items():
        groups = _attach(op.name, groups, name, part)
    entry = Entry(
        name=op.name,
        lineage=(parent.name, *parent.lineage) if base else (),
        facts=_facts(op, parent, is_graph=bool(parts or parent.parts)),
        groups=override(groups, parse_groups(op.name, op.args)),
        variations=_changes(op.name, parent.variations, op.variations),
        illegal=_changes(op.name, {} if op.subgraph else parent.illegal, op.illegal),
        pairwise=parent.pairwise if op.pairwise is None else op.pairwise,
        only_if=op.only_if or parent.only_if,
        parts={**parent.parts, **parts},
        outputs=parent.outputs if op.outputs is None else tuple(op.outputs),
        subgraph=op.subgraph or parent.subgraph,
        abstract=op.abstract,
    )
    _check_node_names(entry)
    return entry


def _check_types(op: Op) -> None:
    if not (isinstance(op.name, str) and SAFE_NAME.fullmatch(op.name)):
        raise SpecError.at(op.name, None, "a name holds only letters, digits and _ . + -")
    kinds: dict[str, tuple[Any, str]] = {
        **dict.fromkeys(_FUNCTIONS, (Callable, "a function")),
        "accuracy": (Accuracy | Callable, "an accuracy class or tolerance(...)"),
        "subgraph": (Subgraph, "a Subgraph"),
        "updates": (Mapping, "a dict"),
        "variations": (Mapping, "a dict"),
        "illegal": (Mapping, "a dict"),
        "dtypes": (tuple | list, "a list of names"),
    }
    for name, (kind, description) in kinds.items():
        value = getattr(op, name)
        if value is not None and not isinstance(value, kind):
            raise SpecError.at(op.name, None, f"{name} must be {description}, not {value!r}")
    if op.dtypes is not None and not op.dtypes:
        raise SpecError.at(op.name, None, "the list of dtypes is empty")
    for dtype in op.dtypes or ():
        if dtype not in dtypes.ALL:
            hint = did_you_mean(str(dtype), dtypes.ALL)
            raise SpecError.at(op.name, None, f"unknown dtype {dtype!r}{hint}")


def _facts(op: Op, parent: Entry, is_graph: bool) -> Facts:
    stated = {f.name: getattr(op, f.name) for f in fields(Facts) if getattr(op, f.name) is not None}
    if "dtypes" in stated:
        stated["dtypes"] = tuple(stated["dtypes"])
    if is_graph:
        return replace(parent.facts, **stated)
    operator = stated["operator"] = _operator(op, parent)
    inherited = parent.facts.operator
    is_other = inherited and operators.canonical(inherited) != operators.canonical(operator)
    if is_other and parent.facts.reference and not op.reference:
        problem = (
            f"it tests {operator} but its base {parent.name!r} has the reference for {inherited}; "
            "give it a reference, even if that is the same function"
        )
        raise SpecError.at(op.name, None, problem)
    return replace(_for_another(parent.facts) if is_other else parent.facts, **stated)


def _for_another(facts: Facts) -> Facts:
    """Without the claims about that one operator: its storage, and why it has no gradient."""
    return replace(facts, sparse=bool(facts.sparse), differentiable=facts.differentiable or False)


def _operator(op: Op, parent: Entry) -> str:
    if op.front:
        return op.operator or op.name
    known = operators.canonical_names()
    if op.operator is None:
        if op.name not in known and not op.external and (parent.facts.operator or op.abstract):
            return parent.facts.operator
        # A subgraph entry may bear the name of the node that its base fuses into.
        if op.subgraph and parent.facts.operator:
            return parent.facts.operator
    name = op.operator or op.name
    if name not in known and not op.external:
        hint = did_you_mean(name, known) or "; pass external=True for an operator of your own"
        raise SpecError.at(op.name, None, f"unknown operator {name!r}{hint}")
    return name


def _attach(entry: str, groups: tuple[Group, ...], node: str, part: Entry) -> tuple[Group, ...]:
    """`groups` with the first case of `part` as the arguments of `node`."""
    if part.parts:
        raise SpecError.at(entry, node, f"{part.name!r} is a graph; extend it with based_on")
    if not (node.isidentifier() and node != SINGLE):
        raise SpecError.at(entry, node, f"a node's name is an identifier other than {SINGLE!r}")
    replaced = {name for group in groups for name in group.names if name.startswith(f"{node}.")}
    kept = (group.without(replaced) for group in groups)
    added = (
        replace(group.first(), names=tuple(f"{node}.{name}" for name in group.names))
        for group in part.groups
    )
    return tuple(group for group in (*kept, *added) if group.names)


def _changes(entry: str, inherited: Changes, declared: Mapping[str, Any]) -> Changes:
    changes = dict(inherited)
    for name, args in declared.items():
        if not SAFE_NAME.fullmatch(str(name)):
            raise SpecError.at(entry, name, "this name is not safe in an id")
        if args is not DROP:
            changes[name] = parse_groups(entry, args)
        elif changes.pop(name, None) is None:
            hint = did_you_mean(name, inherited)
            raise SpecError.at(entry, name, f"no base has such a variation to drop{hint}")
    return changes


def _check_node_names(entry: Entry) -> None:
    changes = [*entry.variations.values(), *entry.illegal.values()]
    for group in (group for groups in (entry.groups, *changes) for group in groups):
        for name in group.names:
            node, dot, _ = name.partition(".")
            if entry.parts and not (dot and node in entry.parts):
                problem = f"expected node.argument, with a node of {', '.join(entry.parts)}"
                raise SpecError.at(entry.name, name, problem)
            if dot and not entry.parts:
                raise SpecError.at(entry.name, name, "the entry has no nodes")
