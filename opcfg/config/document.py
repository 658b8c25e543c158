"""YAML and JSON as plain values that remember their lines. It builds nothing else."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from opcfg.spec.errors import OpcfgError
from opcfg.spec.files import read_bytes

MAX_BYTES = 2**22
MAX_DEPTH = 32
MAX_VALUES = 500_000
"""With every alias written out."""
_SURROGATES = re.compile(r"(?<!\\)\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")


@dataclass(frozen=True)
class Item:
    """Text, a list of items, or a dict of them. `size` and `height` count through aliases.

    is_bare: it is text without quotes.
    """

    value: Any
    place: str
    size: int = 1
    height: int = 0
    is_bare: bool = False

    def error(self, problem: str) -> OpcfgError:
        return OpcfgError(f"{self.place}: {problem}")


def read_document(path: Path) -> Item:
    raw = read_bytes(path, MAX_BYTES)
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise OpcfgError(f"{path}:{line}: it is not UTF-8 or UTF-16 text") from None
    if path.suffix.lower() == ".json":  # YAML forbids some of its tabs, and its surrogate pairs.
        text = _SURROGATES.sub(lambda pair: json.loads(f'"{pair[0]}"'), text.replace("\t", " "))
    try:
        return _Reader(path, yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))).read()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        written = "".join(text.split("\n")[line - 1 : line]).lstrip(" ")
        problem = f"{error.problem}, in {written.rstrip()[:60]!r}" if written else error.problem
        if written.startswith("\t"):
            problem = "YAML is indented with spaces, not tabs"
        elif "\N{NO-BREAK SPACE}" in text:
            problem = (
                f"{problem}; the file has no-break spaces, which YAML does not take for spaces"
            )
        raise OpcfgError(f"{path}:{line}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text[: error.position].count("\n") + 1
        raise OpcfgError(f"{path}:{line}: {error.reason}") from None


def as_yaml(config: Mapping[str, Any]) -> str:
    return yaml.safe_dump(config, sort_keys=False, default_flow_style=None, width=100)


class _Reader:
    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self.path, self.events = path, events
        self.anchors: dict[str, Item] = {}

    def read(self) -> Item:
        documents = [
            self._item(next(self.events), 0)
            for event in self.events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
        if len(documents) > 1 and documents[1].value:
            raise documents[1].error("a config is one document, and a second starts here")
        return documents[0] if documents else Item("", f"{self.path}:1")

    def _item(self, event: Any, depth: int) -> Item:
        here = Item(getattr(event, "value", None), f"{self.path}:{event.start_mark.line + 1}")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise here.error(f"no earlier value has the anchor &{event.anchor}")
            return self.anchors[str(event.anchor)]
        if event.tag:
            raise here.error(f"tags such as {event.tag} are not read")
        if isinstance(event, yaml.ScalarEvent):
            here = replace(here, is_bare=not event.style)
        else:
            here = self._collection(here, isinstance(event, yaml.MappingStartEvent), depth)
        if event.anchor:
            self.anchors[event.anchor] = here
        return here

    def _collection(self, here: Item, is_mapping: bool, depth: int) -> Item:
        too_deep = here.error(f"values are nested deeper than the limit of {MAX_DEPTH}")
        if depth >= MAX_DEPTH:
            raise too_deep
        items = []
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            items.append(self._item(event, depth + 1))
        size = 1 + sum(item.size for item in items)
        height = 1 + max((item.height for item in items), default=0)
        if height > MAX_DEPTH:
            raise too_deep
        if size > MAX_VALUES:
            raise here.error(f"with its aliases it holds over {MAX_VALUES:,} values")
        items = _with_tuples_joined(items, is_mapping)
        return Item(_mapping(items) if is_mapping else items, here.place, size, height)


def _with_tuples_joined(items: list[Item], is_mapping: bool) -> list[Item]:
    """Between brackets, YAML cuts `(3, 3)` at the comma. In a mapping, `3)` becomes a bare key."""
    joined: list[Item] = []
    rest = iter(items)
    for item in rest:
        pieces, unclosed = [item.value], _unclosed(item.value)
        while unclosed > 0:
            piece = next(rest, None)
            if (
                piece is None
                or not isinstance(piece.value, str)
                or (is_mapping and next(rest, item).value)
            ):
                raise item.error(f"{item.value!r} has no closing bracket")
            pieces.append(piece.value)
            unclosed += piece.value.count("(") - piece.value.count(")")
        joined.append(Item(",".join(pieces), item.place) if pieces[1:] else item)
    return joined


def _unclosed(value: Any) -> int:
    is_tuple = isinstance(value, str) and value.startswith("(")
    return value.count("(") - value.count(")") if is_tuple else 0


def _mapping(items: list[Item]) -> dict[str, Item]:
    """Each value takes the line of its key."""
    mapping: dict[str, Item] = {}
    for key, item in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.error("a key must be text")
        if key.value in mapping:
            raise key.error(f"the key {key.value!r} appears twice")
        mapping[key.value] = replace(item, place=key.place)
    merged = mapping.pop("<<", None)
    if merged and not isinstance(merged.value, dict):
        raise merged.error("<< takes one mapping")
    return (merged.value if merged else {}) | mapping
