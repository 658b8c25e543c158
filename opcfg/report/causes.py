"""The failures of random graphs, grouped by the minimal graphs that they shrink to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from opcfg.checks.result import Result


@dataclass(frozen=True)
class Cause:
    """`example` is the one of its `count` results that has the smallest graph and a script."""

    count: int
    example: Result

    @property
    def shrunk(self) -> Mapping[str, Any]:
        shrunk: Mapping[str, Any] = self.example.observed["shrunk"]
        return shrunk


def is_shrunk(result: Result) -> bool:
    return "shrunk" in result.observed


def causes(results: Iterable[Result]) -> list[Cause]:
    """The commonest first."""
    groups = defaultdict(list)
    for result in filter(is_shrunk, results):
        groups[result.observed["shrunk"]["cause"]].append(result)
    found = [Cause(len(group), min(group, key=_size)) for group in groups.values()]
    return sorted(found, key=lambda cause: -cause.count)


def _size(result: Result) -> tuple[bool, int]:
    shrunk = result.observed["shrunk"]
    return "script" not in shrunk, len(shrunk["nodes"])
