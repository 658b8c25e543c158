"""The results of a run, and their JSON form."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from opcfg.checks.result import Result, Status
from opcfg.spec.files import write_json


@dataclass(frozen=True, repr=False)
class Report:
    """`interrupted` means that Ctrl-C ended the run, and `results` holds what had finished."""

    environment: Mapping[str, Any]
    results: tuple[Result, ...]
    interrupted: bool = False

    def __repr__(self) -> str:
        return f"Report({self.summary() or 'no results'})"

    @property
    def unexpected(self) -> list[Result]:
        """The results that are `failed`, `crashed` or `timeout`."""
        return [result for result in self.results if result.status.is_unexpected]

    def summary(self) -> str:
        counts = Counter(result.status for result in self.results)
        return ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the JSON report."""
        results = [_as_json(result) for result in self.results]
        content = {"environment": self.environment, "interrupted": self.interrupted}
        write_json(path, {**content, "results": results})


def _as_json(result: Result) -> dict[str, Any]:
    findings = [
        {"symptom": finding.symptom, "stage": finding.stage, "message": finding.message}
        for finding in result.findings
    ]
    return {**vars(result), "findings": findings}
