"""Argument groups: the factors of an entry's product of cases, and how a child overrides them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from opcfg.spec.args import DROP, Alternatives, Derived, Link, is_input, members
from opcfg.spec.errors import SpecError
from opcfg.spec.tensor import Tensor

SAFE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]*")
MAX_LABEL = 60


@dataclass(frozen=True)
class Row:
    label: str
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Group:
    """Arguments that vary together. A lone argument is a group of one."""

    names: tuple[str, ...]
    rows: tuple[Row, ...]
    origin: str

    def first(self) -> "Group":
        return replace(self, rows=self.rows[:1])

    def without(self, names: set[str]) -> "Group":
        kept = [index for index, name in enumerate(self.names) if name not in names]
        if len(kept) == len(self.names):
            return self
        distinct: list[Row] = []
        for row in self.rows:
            values = tuple(row.values[index] for index in kept)
            if all(values != other.values for other in distinct):
                distinct.append(Row(row.label, values))
        return Group(tuple(self.names[index] for index in kept), tuple(distinct), self.origin)


def override(groups: tuple[Group, ...], changes: tuple[Group, ...]) -> tuple[Group, ...]:
    """`groups` with `changes` in force. A change takes the place of what it overrides."""
    result = list(groups)
    for change in changes:
        names = set(change.names)
        overlaps = (i for i, group in enumerate(result) if names & set(group.names))
        place = next(overlaps, len(result)) + 1
        result = [group.without(names) for group in result]
        result.insert(place, change)
    return tuple(group for group in result if group.names)


def parse_groups(entry: str, args: object) -> tuple[Group, ...]:
    if not isinstance(args, Mapping):
        raise SpecError.at(entry, None, f"arguments are a dict, not {args!r}")
    groups = tuple(_parse_group(entry, str(key), value) for key, value in args.items())
    seen: set[str] = set()
    for name in (name for group in groups for name in group.names):
        if name in seen:
            raise SpecError.at(entry, name, "declared twice")
        seen.add(name)
    return groups


def _parse_group(entry: str, key: str, value: Any) -> Group:
    names = tuple(name.strip() for name in key.split(","))
    if not all(SAFE_NAME.fullmatch(name) for name in names):
        raise SpecError.at(entry, key, "a key is a name, a position, or several with commas")
    options = value.options if isinstance(value, Alternatives) else ((None, value),)
    if not options:
        raise SpecError.at(entry, key, "the list of alternatives is empty")
    rows: dict[str, Row] = {}
    for label, option in options:
        values = _row_values(entry, key, names, option)
        if label is None:
            label = ",".join(f"{n}={label_of(v)}" for n, v in zip(names, values, strict=True))
        elif not SAFE_NAME.fullmatch(label):
            raise SpecError.at(entry, key, f"{label!r} is not safe in an id")
        if label in rows:
            problem = f"two alternatives are both {label!r}; name them, as in each(a=..., b=...)"
            raise SpecError.at(entry, key, problem)
        rows[label] = Row(label, values)
    return Group(names, tuple(rows.values()), entry)


def _row_values(entry: str, key: str, names: tuple[str, ...], option: Any) -> tuple[Any, ...]:
    if len(names) == 1 or option is DROP:
        values = (option,) * len(names)
    elif isinstance(option, tuple | list) and len(option) == len(names):
        values = tuple(option)
    else:
        raise SpecError.at(entry, key, f"the row {option!r} needs {len(names)} values")
    for value in values:
        if isinstance(value, Alternatives):
            raise SpecError.at(entry, key, "alternatives do not nest; write more rows")
        if hasattr(value, "shape") and not isinstance(value, Tensor) and value.shape != ():
            raise SpecError.at(entry, key, "give an array as constant(array)")
        if callable(value) and not isinstance(value, type):
            raise SpecError.at(entry, key, "give a function as derived(f) or from_values(f)")
        if not all(isinstance(item, Tensor | Link) for item in members(value)) and (
            len(members(value)) > 1
        ):
            raise SpecError.at(entry, key, "a variadic input holds only tensors and links")
    return values


def label_of(value: Any) -> str:
    """A value as it reads in an id: short, and safe in a shell without quotes."""
    if value is DROP:
        return "default"
    if isinstance(value, Derived):
        return "derived"
    if isinstance(value, Tensor):
        return "inferred" if value.shape is None else "x".join(map(str, value.shape)) or "0-d"
    if isinstance(value, tuple | list):
        return ("+" if is_input(value) else "x").join(map(label_of, value)) or "empty"
    return re.sub(r"[^A-Za-z0-9_.+,-]+", "_", str(value))[:MAX_LABEL]
