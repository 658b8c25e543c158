"""The results of a run, and their JSON form."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from os import PathLike
from typing import Any

from opcfg.checks.result import Result, Status
from opcfg.numerics.compare import Extent
from opcfg.spec.errors import OpcfgError
from opcfg.spec.files import read_json, require_format, write_json
from opcfg.trial.finding import Finding

MAX_BYTES = 2**30
DAMAGE = (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
"""What reading a stored result may raise."""
_STORED = ("symptom", "stage", "message", "fingerprint", "defects")
# The types of the stored fields that opcfg reads back. A list holds the type of its items.
_SHRUNK = {"cause": str, "way": str, "message": str, "nodes": [{"operator": str}]}
_OBSERVED = {"ran_before": [str], "shrunk": _SHRUNK, "known_failures": dict, "not_fixed": [str]}
_ENVIRONMENT = {"seed": int, "features": [str], "settings": dict, "overridden": dict}
_SELECTION = {"shard": [int], "planned": int, "digest": str}
_TOP = {"results": list, "interrupted": bool, "rerun_options": [str], "notes": [str]}


@dataclass(frozen=True, repr=False)
class Report:
    """`interrupted` means that Ctrl-C ended the run, and `results` holds what had finished.

    selection: what the command line asked for. docs/reports.md describes it.
    rerun_options: those that a rerun of one case needs too.
    notes: sentences on the run as a whole.
    """

    environment: Mapping[str, Any]
    results: tuple[Result, ...]
    interrupted: bool = False
    selection: Mapping[str, Any] = field(default_factory=dict)
    rerun_options: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Report({self.summary() or 'no results'})"

    @property
    def unexpected(self) -> list[Result]:
        """The results that are `failed`, `crashed` or `timeout`; under a baseline, what broke."""
        return [result for result in self.results if result.is_unexpected]

    @property
    def gap(self) -> str:
        """Why it is less than the run that was asked for, or ""."""
        planned, count = self.selection.get("planned", 0), len(self.results)
        lack = f"it lacks {planned - count:,} of its {planned:,} results" * (planned > count)
        return " and ".join(filter(None, ["it was interrupted" * self.interrupted, lack]))

    def summary(self) -> str:
        counts = Counter(result.status for result in self.results)
        return ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the JSON report."""
        write_json(path, self._content())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Report":
        """Reads a JSON report."""
        content = read_json(path, "report", "results", MAX_BYTES)
        require_format(path, content.get("format"))
        results: list[Result] = []
        try:
            environment, selection = content.get("environment", {}), content.get("selection", {})
            for part, types in (
                (content, _TOP),
                (environment, _ENVIRONMENT),
                (selection, _SELECTION),
            ):
                _require_types(part, types)
            if len(selection.get("shard", [1, 1])) != 2:
                raise ValueError("a shard is two numbers")
        except DAMAGE as error:
            raise OpcfgError(f"{path}: it is damaged: {error}") from None
        try:
            results.extend(map(from_json, content["results"]))
        except DAMAGE as error:
            raise OpcfgError(f"{path}: result {len(results) + 1} is damaged: {error!r}") from None
        texts = (tuple(content.get(name, ())) for name in ("rerun_options", "notes"))
        return cls(
            environment, tuple(results), content.get("interrupted", False), selection, *texts
        )

    def _by_key(self) -> dict[tuple[str, str], Result]:
        return {(result.id, result.check): result for result in self.results}

    def _content(self) -> dict[str, Any]:
        optional = {name: getattr(self, name) for name in ("selection", "rerun_options", "notes")}
        return {
            "environment": self.environment,
            "interrupted": self.interrupted,
            **{name: value for name, value in optional.items() if value},
            "results": list(map(as_json, self.results)),
        }


def _require_types(stored: Any, types: Mapping[str, Any]) -> None:
    """Of those fields that it has."""
    for name in stored.keys() & types.keys():
        if not _has_type(stored[name], types[name]):
            raise ValueError(f"{name} cannot be {stored[name]!r:.40}")


def _has_type(value: Any, kind: Any) -> bool:
    if isinstance(kind, list):
        return isinstance(value, list) and all(_has_type(item, kind[0]) for item in value)
    if isinstance(kind, dict):
        return isinstance(value, dict) and all(_has_type(value.get(k), v) for k, v in kind.items())
    return isinstance(value, kind)


def from_json(stored: dict[str, Any]) -> Result:
    ratio = stored.get("error_ratio")
    _require_types(stored.get("observed", {}), _OBSERVED)
    return Result(
        id=str(stored["id"]),
        check=str(stored["check"]),
        status=Status(stored["status"]),
        ops=tuple(stored.get("ops", ())),
        dtype=stored.get("dtype", ""),
        args=stored.get("args", {}),
        error_ratio=float(ratio) if ratio is not None and math.isfinite(float(ratio)) else None,
        message=str(stored.get("message", "")),
        findings=tuple(map(_finding, stored.get("findings", ()))),
        defects=tuple(map(str, stored.get("defects", ()))),
        kernel=stored.get("kernel"),
        observed=dict(stored.get("observed", {})),
    )


def _finding(stored: dict[str, Any]) -> Finding:
    extent = stored.get("extent")
    return Finding(
        str(stored["symptom"]),
        str(stored.get("message", "")),
        str(stored.get("stage", "")),
        str(stored.get("fingerprint", "")),
        defects=tuple(map(str, stored.get("defects", ()))),
        extent=Extent(int(extent["elements"]), float(extent["error"])) if extent else None,
    )


def as_json(result: Result) -> dict[str, Any]:
    findings = [
        {name: getattr(finding, name) for name in _STORED}
        | ({"extent": asdict(finding.extent)} if finding.extent else {})
        for finding in result.findings
    ]
    return {**vars(result), "findings": findings}
