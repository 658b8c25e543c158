"""The results of a run, and their JSON form."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from opcfg.checks.result import Result, Status
from opcfg.spec.errors import OpcfgError
from opcfg.spec.files import read_json, require_format, write_json
from opcfg.trial.finding import Finding

MAX_BYTES = 2**30
_STORED = ("symptom", "stage", "message", "fingerprint", "defects")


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
        write_json(path, self._content())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Report":
        """Reads a JSON report."""
        content = read_json(path, "report", "results", MAX_BYTES)
        require_format(path, content.get("format"))
        results: list[Result] = []
        try:
            results.extend(map(_from_json, content["results"]))
            return cls(
                dict(content.get("environment", {})),
                tuple(results),
                bool(content.get("interrupted")),
            )
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise OpcfgError(f"{path}: result {len(results) + 1} is damaged: {error!r}") from None

    def _content(self) -> dict[str, Any]:
        results = [_as_json(result) for result in self.results]
        return {
            "environment": self.environment,
            "interrupted": self.interrupted,
            "results": results,
        }


def _from_json(stored: dict[str, Any]) -> Result:
    ratio = stored.get("error_ratio")
    return Result(
        id=str(stored["id"]),
        check=str(stored["check"]),
        status=Status(stored["status"]),
        ops=tuple(stored.get("ops", ())),
        dtype=stored.get("dtype", ""),
        args=stored.get("args", {}),
        error_ratio=None if ratio is None else float(ratio),
        message=str(stored.get("message", "")),
        findings=tuple(map(_finding, stored.get("findings", ()))),
        defects=tuple(map(str, stored.get("defects", ()))),
        kernel=stored.get("kernel"),
        observed=dict(stored.get("observed", {})),
    )


def _finding(stored: dict[str, Any]) -> Finding:
    told = (stored["symptom"], stored["message"], stored["stage"], stored.get("fingerprint", ""))
    return Finding(*told, defects=tuple(stored.get("defects", ())))


def _as_json(result: Result) -> dict[str, Any]:
    findings = [{name: getattr(finding, name) for name in _STORED} for finding in result.findings]
    return {**vars(result), "findings": findings}
