"""Makes entries and known failures from a YAML or JSON file."""

from collections.abc import Callable, Iterator
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from opcfg import spec
from opcfg.config.document import Item, read_document
from opcfg.config.values import argument, arguments, fields, typed
from opcfg.spec import (
    ANYTHING,
    DROP,
    UNFUSED,
    KnownFailure,
    Op,
    SpecError,
    Subgraph,
    link,
    tolerance,
)
from opcfg.spec.errors import did_you_mean
from opcfg.spec.files import require_format
from opcfg.spec.op import Fused
from opcfg.spec.registry import Places

_CLASSES = ("exact", "pointwise", "unit_scale", "accumulating", "conditioned")


def read_data(path: Path) -> dict[Op | KnownFailure, Places]:
    document = read_document(path)
    top = fields(document, ["format", "entries", "known_failures"])
    if "format" in top:
        require_format(top["format"].place, argument(top["format"]))
    declared: dict[Op | KnownFailure, Places] = {}
    for key, read in (("entries", _entry), ("known_failures", _known_failure)):
        for name, item in fields(top.get(key, Item("", document.place))).items():
            declared[read(name, item)] = _places(item)
    # The last known failure may have been fixed, and that is no reason to drop the file.
    if not declared and "known_failures" not in top:
        raise document.error("a config needs `entries`, a mapping from names to entries")
    return declared


def _places(item: Item) -> Places:
    members = fields(item)
    places = {("", ""): item.place} | {("", key): m.place for key, m in members.items()}
    groups = [("", members[key]) for key in ("nodes", "args") if key in members]
    for key in members.keys() & {"variations", "illegal"}:
        groups += fields(members[key]).items()
    for variation, group in groups:
        if variation:
            places[variation, ""] = group.place
            places.setdefault(("", variation), group.place)
        for key, member in fields(group).items() if group.value != "DROP" else ():
            places |= {(variation, name.strip()): member.place for name in [key, *key.split(",")]}
    return places


def _known_failure(name: str, item: Item) -> KnownFailure:
    members = fields(item, ["select", "checks", "symptom", "reason"])
    for key in (key for key in ("select", "symptom", "reason") if key not in members):
        raise item.error(f"known failure {name!r} needs `{key}`")
    given: dict[str, Any] = {key: _listed(_name, value) for key, value in members.items()}
    reason = members["reason"]
    given["reason"] = "" if argument(reason) is None else _name(reason).strip()
    return KnownFailure(name, **given)


def _entry(name: str, item: Item) -> Op:
    members = fields(item, _FIELDS)
    given = {key: _FIELDS[key](value) for key, value in members.items()}
    if "nodes" in given and "args" in members:
        given["nodes"] = _in_order_of_links(given["nodes"], members["args"])
    return Op(name, **given)


def _in_order_of_links(nodes: dict[str, str], item: Item) -> dict[str, str]:
    """Tools sort the keys of a mapping, so a node may be listed before one that it reads."""
    args, names = fields(item), list(nodes)
    reads = {
        node: {source for key in args if key.startswith(f"{node}.") for source in _links(args[key])}
        for node in nodes
    }
    sorter = TopologicalSorter({node: reads[node] & nodes.keys() for node in nodes})
    try:
        sorter.prepare()
    except CycleError as error:
        raise item.error(f"links form a cycle: {' -> '.join(error.args[1])}") from None
    # The last node gives the outputs, so the file's order stands wherever it can.
    ordered: dict[str, str] = {}
    ready: list[str] = []
    while ready := sorted([*ready[1:], *sorter.get_ready()], key=names.index):
        ordered[ready[0]] = nodes[ready[0]]
        sorter.done(ready[0])
    return ordered


def _links(item: Item) -> Iterator[str]:
    if isinstance(item.value, dict) and "link" in item.value:
        yield _name(item.value["link"])
    elif not isinstance(item.value, str):
        for member in item.value.values() if isinstance(item.value, dict) else item.value:
            yield from _links(member)


def _each(read: Callable[[Item], Any], item: Item) -> dict[str, Any]:
    return {key: read(member) for key, member in fields(item).items()}


def _listed(read: Callable[[Item], Any], item: Item) -> list[Any]:
    return list(map(read, item.value if isinstance(item.value, list) else [item]))


def _name(item: Item) -> str:
    name: str = typed(item, str)
    return name


def _change(item: Item) -> Any:
    return DROP if item.value == "DROP" else arguments(item)


def _accuracy(item: Item) -> Any:
    if isinstance(item.value, str):
        name = item.value.lower().replace(" ", "_")
        if name not in _CLASSES:
            hint = did_you_mean(name, _CLASSES) or f"; use {', '.join(_CLASSES)}"
            raise item.error(f"unknown accuracy {name!r}{hint}")
        return getattr(spec, name.upper())
    given = dict(fields(item, ["rtol", "atol", "reason"]))
    reason = _name(given.pop("reason")) if "reason" in given else ""
    try:
        return tolerance(reason=reason, **{k: typed(v, (int, float)) for k, v in given.items()})
    except SpecError as error:
        raise item.error(str(error)) from None


def _fused(item: Item) -> Fused:
    if isinstance(item.value, str):
        return Fused(item.value)
    named = list(fields(item).items())
    if len(named) != 1:
        raise item.error("a node is a name, or a mapping from one name to its attributes")
    return Fused(named[0][0], _each(argument, named[0][1]))


def _outcome(item: Item) -> Any:
    is_word = isinstance(item.value, str) and item.value.lower() in (UNFUSED, ANYTHING)
    return item.value.lower() if is_word else _listed(_fused, item)


def _subgraph(item: Item) -> Subgraph:
    readers: dict[str, Callable[[Item], Any]] = {
        "into": _outcome,
        "on_mxnet1": _outcome,
        "backend": _name,
        "options": partial(_each, argument),
    }
    given = {key: readers[key](value) for key, value in fields(item, readers).items()}
    if "into" not in given:
        raise item.error("a subgraph needs `into`: a list of nodes, `unfused` or `anything`")
    return Subgraph(**given)


_FLAGS = ("pairwise", "mixed", "differentiable", "sparse", "fresh", "abstract", "external")
_FIELDS: dict[str, Callable[[Item], Any]] = {
    "based_on": _name,
    "operator": _name,
    "args": arguments,
    "variations": partial(_each, _change),
    "illegal": partial(_each, _change),
    "accuracy": _accuracy,
    "dtypes": partial(_listed, _name),
    "nodes": partial(_each, _name),
    "outputs": partial(
        _listed, lambda i: link(i.value) if isinstance(i.value, str) else argument(i)
    ),
    "subgraph": _subgraph,
    **dict.fromkeys(_FLAGS, lambda item: typed(item, bool)),
}
