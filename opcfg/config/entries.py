"""Makes entries from a YAML or JSON file."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from opcfg import spec
from opcfg.config.document import Item, read_document
from opcfg.config.values import argument, fields, typed
from opcfg.spec import ANYTHING, DROP, UNFUSED, Op, Registry, SpecError, Subgraph, link, tolerance
from opcfg.spec.errors import did_you_mean
from opcfg.spec.expand import declared_cases
from opcfg.spec.files import require_format
from opcfg.spec.op import Fused

_CLASSES = ("exact", "pointwise", "unit_scale", "accumulating", "conditioned")


def load_data(path: Path, registry: Registry) -> Registry:
    document = read_document(path)
    top = fields(document, ["format", "entries"])
    if "format" in top:
        require_format(top["format"].place, argument(top["format"]))
    declared = fields(top.get("entries", Item("", document.place)))
    if not declared:
        raise document.error("a config needs `entries`, a mapping from names to entries")
    ops = [_entry(name, item) for name, item in declared.items()]
    try:
        registry = registry.extended(*ops)
        # Expansion is lazy, and later it would no longer know the file.
        for op in (op for op in ops if not op.abstract):
            if not sum(1 for _ in declared_cases(registry._entry(op.name))):
                raise SpecError.at(op.name, None, "it has no case that its base's only_if accepts")
    except SpecError as error:
        entry = declared.get(error.entry or "", document)
        raise (_find(entry, error.argument) or entry).error(str(error)) from None
    return registry


def _entry(name: str, item: Item) -> Op:
    members = fields(item, _FIELDS)
    given = {key: _FIELDS[key](value) for key, value in members.items()}
    if "nodes" in given and "args" in members:
        given["nodes"] = _in_order_of_links(given["nodes"], fields(members["args"]))
    return Op(name, **given)


def _in_order_of_links(nodes: dict[str, str], args: dict[str, Item]) -> dict[str, str]:
    """Tools sort the keys of a mapping, so a node may be listed before one that it reads."""
    ordered: dict[str, str] = {}
    reads = {
        node: {source for key in args if key.startswith(f"{node}.") for source in _links(args[key])}
        for node in nodes
    }
    while waiting := [node for node in nodes if node not in ordered]:
        ready = next((node for node in waiting if reads[node].isdisjoint(waiting)), waiting[0])
        ordered[ready] = nodes[ready]
    return ordered


def _links(item: Item) -> Iterator[str]:
    if isinstance(item.value, dict) and "link" in item.value:
        yield _name(item.value["link"])
    elif not isinstance(item.value, str):
        for member in item.value.values() if isinstance(item.value, dict) else item.value:
            yield from _links(member)


def _find(item: Item, key: str | None) -> Item | None:
    """The first member with that key, at any depth."""
    members: dict[str, Item] = item.value if isinstance(item.value, dict) else {}
    own = (member for name, member in members.items() if key in (name, *name.split(",")))
    deeper = (_find(member, key) for member in members.values())
    return next(own, None) or next(filter(None, deeper), None)


def _each(read: Callable[[Item], Any], item: Item) -> dict[str, Any]:
    return {key: read(member) for key, member in fields(item).items()}


def _listed(read: Callable[[Item], Any], item: Item) -> list[Any]:
    return list(map(read, item.value if isinstance(item.value, list) else [item]))


def _name(item: Item) -> str:
    name: str = typed(item, str)
    return name


def _change(item: Item) -> Any:
    return DROP if item.value == "DROP" else _each(argument, item)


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
    "args": partial(_each, argument),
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
