"""How deep the coverage of each operator goes: attributes, enum values, gradients, storage."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypedDict

from opcfg.backend.signatures import Signature, Unsupported, attribute_name
from opcfg.spec import DROP
from opcfg.spec.args import tensors_in
from opcfg.spec.case import CaseNode
from opcfg.spec.op import NoGradient
from opcfg.spec.tensor import STORAGES

Item = tuple[str, bool | str]
"""A name, and whether it is checked; or, in place of False, the reason why not."""


class Tally(TypedDict):
    checked: list[str]
    excluded: dict[str, str]
    missing: list[str]


def tally(items: Iterable[Item], reasons: Mapping[str, str]) -> Tally:
    """`reasons` excludes what is not checked. Its keys are globs, separated by spaces."""
    found: Tally = {"checked": [], "excluded": {}, "missing": []}
    globs = {glob: reason for key, reason in reasons.items() for glob in key.split()}
    for name, state in items:
        if state is True:
            found["checked"].append(name)
        elif reason := state or next((globs[g] for g in globs if fnmatchcase(name, g)), ""):
            found["excluded"][name] = reason
        else:
            found["missing"].append(name)
    return found


@dataclass
class Use:
    """What the cases do with one operator. `nodes` are the legal ones."""

    entries: dict[str, None] = field(default_factory=dict)
    checks: set[str] = field(default_factory=set)
    nodes: list[CaseNode] = field(default_factory=list)

    def settings(self, operator: Signature) -> dict[str, set[str]]:
        """The values that each attribute takes, as text. Left out, it takes its default."""
        defaults = {
            name: _text(operator.default(name))
            for name in operator.arguments
            if not operator.takes_tensor(name) and name != operator.count_attr
        }
        taken: dict[str, set[str]] = {name: set() for name in defaults}
        for node in self.nodes:
            with suppress(Unsupported):
                given = {attribute_name(operator, key): v for key, v in node.args.items()}
                for name, values in taken.items():
                    values.add(_text(given[name]) if name in given else defaults[name])
        return taken


def _text(value: Any) -> str:
    """MXNet states a default as 0 for False, as 1 for 1.0, and with float32's rounding."""
    if isinstance(value, tuple | list):
        return " ".join(map(_text, value))
    return f"{value:g}" if isinstance(value, int | float) else str(value)


def attributes(name: str, operator: Signature, use: Use) -> Iterator[Item]:
    """One is checked if a case sets it to something other than its default."""
    for attribute, values in use.settings(operator).items():
        unset = {_text(operator.default(attribute)), _text(DROP)}
        has_choice = len(operator.enum_values(attribute)) != 1
        yield f"{name}.{attribute}", bool(values - unset) or (not has_choice and "it has one value")


def unused_values(operator: Signature, use: Use) -> dict[str, list[str]]:
    unused = {
        name: [
            value
            for value in operator.enum_values(name)
            if value not in values and value != str(operator.default(name))
        ]
        for name, values in use.settings(operator).items()
    }
    return {name: values for name, values in unused.items() if values}


def enum_values(name: str, operator: Signature, use: Use) -> Iterator[Item]:
    for attribute, taken in use.settings(operator).items():
        for value in operator.enum_values(attribute):
            if value != "None":  # It stands for another value.
                yield f"{name}.{attribute}={value}", value in taken


def gradients(name: str, operator: Signature, use: Use) -> Iterator[Item]:
    stated = [node.facts.differentiable for node in use.nodes]
    reasons = (one.reason for one in stated if isinstance(one, NoGradient))
    if any(stated):
        yield name, "gradient" in use.checks or "it has no floating-point operand"
    else:
        yield name, next(reasons, False)


def storage_types(name: str, operator: Signature, use: Use) -> Iterator[Item]:
    """Those that its documentation names."""
    given = {tensor.storage for node in use.nodes for tensor in tensors_in(node.args)}
    for storage in STORAGES:
        if storage in operator.description.lower():
            yield f"{name}.{storage}", storage in given


KINDS = {
    "attributes": attributes,
    "enum values": enum_values,
    "gradients": gradients,
    "storage types": storage_types,
}


def depth_lines(depth: Mapping[str, Tally], verbose: bool) -> Iterator[str]:
    yield f"{'depth':<22}{'checked':>10}{'excluded':>10}{'missing':>10}"
    for kind, found in depth.items():
        counts = map(len, (found["checked"], found["excluded"], found["missing"]))
        yield f"{kind:<22}" + "".join(f"{count:>10}" for count in counts)
        for name, reason in found["excluded"].items() if verbose else ():
            yield f"  {name}: {reason}"
    for kind, found in depth.items():
        if found["missing"]:
            yield f"\nMISSING {kind}:"
            yield from (f"  {name}" for name in found["missing"])
