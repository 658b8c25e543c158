"""Finds the catalog entry whose reference covers a layer, and the layer's arguments for it."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from opcfg.backend.signatures import Signature, signature
from opcfg.backend.symbols import tensor_names
from opcfg.catalog import builtin
from opcfg.graph.graph import Node, Source
from opcfg.model.study import Study
from opcfg.spec import DROP, Tensor
from opcfg.spec.args import Link, members, parameters, required
from opcfg.spec.entry import Entry
from opcfg.spec.expand import choices
from opcfg.spec.literals import parse_literal
from opcfg.spec.operators import canonical

_HINTS = ("workspace", "cudnn_off", "cudnn_tune", "ctx", "num_args", "sparse_grad")
"""Attributes that do not change a result."""


@dataclass(frozen=True)
class Match:
    """`roles` gives the role of each input, as the entry has it."""

    entry: str
    attrs: Mapping[str, Any]
    inputs: Mapping[str, Source | tuple[Source, ...]]
    roles: Mapping[str, str]

    def sources(self, argument: str) -> tuple[Source, ...]:
        given = self.inputs[argument]
        return given if isinstance(given, tuple) else (given,)


def with_chain_on_the_left(match: Match, members: Collection[str]) -> Match:
    """A fused sum takes its convolution on the right inside a model, but not once it is cut out."""
    lhs, rhs = match.inputs.get("lhs"), match.inputs.get("rhs")
    if match.entry.endswith("_add") and isinstance(rhs, Link) and lhs and rhs.node in members:
        return replace(match, inputs={"lhs": rhs, "rhs": lhs})
    return match


def match_layers(study: Study) -> dict[str, Match | str]:
    """Each layer's match, or the reason that it has none."""
    return {layer.name: match_layer(layer) for layer in study.network.nodes}


@cache
def entries_by_operator() -> dict[str, list[Entry]]:
    found = defaultdict(list)
    for entry in map(builtin()._entry, builtin().names()):
        if not (entry.parts or entry.subgraph or entry.facts.front or entry.facts.draws):
            found[canonical(entry.facts.operator)].append(entry)
    return found


@cache
def _declared(name: str) -> dict[str, list[Any]]:
    """The values that the entry gives each of its arguments."""
    values: dict[str, list[Any]] = defaultdict(list)
    for _, args in choices(builtin()._entry(name)):
        for key, value in args.items():
            values[key] += [value] * (value is not DROP)
    return values


def match_layer(layer: Node) -> Match | str:
    entries = entries_by_operator().get(layer.operator)
    if layer.subgraphs:
        return f"{layer.facts.operator} holds a graph of its own"
    if not entries:
        return f"the catalog has no reference for {layer.facts.operator}"
    found = signature(layer.facts.operator)
    stated = {
        name: _parsed(found, name, text) for name, text in layer.attrs.items() if name not in _HINTS
    }
    attrs = {name: value for name, value in stated.items() if not _is_default(found, name, value)}

    def likeness(entry: Entry) -> tuple[int, bool]:
        """A word that a random entry shares, like Dropout's "always", makes the layer random."""
        words = ((k, v) for k, v in attrs.items() if isinstance(v, str))
        shared = sum(value in _declared(entry.name).get(key, ()) for key, value in words)
        return shared, entry.facts.random and shared > 0

    entry = max(entries, key=likeness)
    if entry.facts.random or entry.facts.in_place or entry.facts.setup:
        return f"the result of {layer.facts.operator} depends on more than its inputs"
    assert entry.facts.reference
    known = {*parameters(entry.facts.reference), *(k for e in entries for k in _declared(e.name))}
    for name in attrs.keys() - known - {"dtype"}:
        return f"the reference for {layer.facts.operator} does not cover {name}={attrs[name]}"
    if not layer.sources and min(attrs.get("shape") or [1]) < 1:
        return "its shape is inferred from the layers that take it"
    inputs = _inputs(layer, found)
    examples = {
        name: members(next(iter(_declared(entry.name).get(name, ())), None))[0] for name in inputs
    }
    roles = {name: t.role if isinstance(t, Tensor) else "data" for name, t in examples.items()}
    return Match(entry.name, _defaults(entry, found) | attrs, inputs, roles)


def _parsed(found: Signature, name: str, text: str) -> Any:
    """MXNet takes a lone number for a tuple of one."""
    value = parse_literal(text)
    is_tuple = found.arguments.get(name, "").startswith(("Shape", "tuple"))
    return (value,) if is_tuple and isinstance(value, int | float) else value


def _is_default(found: Signature, name: str, value: Any) -> bool:
    default = found.default(name)
    return bool(value == default or (value in (None, ()) and default in (None, ())))


def _defaults(entry: Entry, found: Signature) -> dict[str, Any]:
    """MXNet's defaults for the attributes that the reference may expect to be given."""
    assert entry.facts.reference
    needed = required(entry.facts.reference)
    always = [name for group in entry.groups for name in group.names]
    defaults = {name: found.default(name) for name in dict.fromkeys([*needed, *always])}
    return {
        name: value
        for name, value in defaults.items()
        if value is not DROP and (name in needed or value not in (None, ()))
    }


def _inputs(layer: Node, found: Signature) -> dict[str, Source | tuple[Source, ...]]:
    names = [name for name in found.arguments if found.takes_tensor(name)]
    if names and "[]" in found.arguments[names[0]]:
        return {names[0]: tuple(layer.sources)}
    # Attributes decide which of the optional inputs are there.
    present = tensor_names(found, layer.attrs)
    return dict(zip(present if {*present} <= {*names} else names, layer.sources, strict=False))
