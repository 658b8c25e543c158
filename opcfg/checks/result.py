"""What a check says about a case."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from opcfg.numerics.symptoms import Symptom
from opcfg.spec.case import Case
from opcfg.trial.finding import Finding


class Status(str, enum.Enum):
    PASSED = "passed"
    KNOWN = "known"
    UNSUPPORTED = "unsupported"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMEOUT = "timeout"

    def __str__(self) -> str:
        return self.value

    @property
    def is_unexpected(self) -> bool:
        return self in (Status.FAILED, Status.CRASHED, Status.TIMEOUT)


_STATUSES: dict[str, Status] = {Symptom.CRASH: Status.CRASHED, Symptom.HANG: Status.TIMEOUT}


def status_of(finding: Finding) -> Status:
    """If nothing explains it."""
    return _STATUSES.get(finding.symptom, Status.FAILED)


@dataclass(frozen=True)
class Result:
    """The verdict of one check on one case. docs/reports.md describes the fields."""

    id: str
    check: str
    status: Status
    ops: tuple[str, ...]
    dtype: str
    args: Mapping[str, Any]
    error_ratio: float | None = None
    message: str = ""
    findings: tuple[Finding, ...] = ()
    defects: tuple[str, ...] = ()
    kernel: str | None = None
    observed: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_unexpected(self) -> bool:
        """Whether it fails the run: by its status or, under a baseline, by what has changed."""
        change = self.observed.get("since_baseline")
        return change == "broke" if change else self.status.is_unexpected

    def with_findings(self, findings: tuple[Finding, ...]) -> "Result":
        """`known` if every finding is explained. Otherwise it leads with one that is not."""
        names = tuple(dict.fromkeys(name for finding in findings for name in finding.defects))
        result = replace(self, findings=findings, defects=names)
        if unexplained := [finding for finding in findings if not finding.defects]:
            leading = next((f for f in unexplained if f.symptom in _STATUSES), unexplained[0])
            return replace(result, status=status_of(leading), message=str(leading))
        if findings:
            message = f"{', '.join(names)}: {findings[0]}"
            return replace(result, status=Status.KNOWN, message=message)
        return result

    @classmethod
    def of(cls, case: Case, check: str, status: Status, **details: Any) -> "Result":
        args = {name: _plain(value) for name, value in case.args.items()}
        return cls(case.id, check, status, tuple(case.ops), case.dtype, args, **details)


def _plain(value: Any) -> Any:
    """An argument as strict JSON can hold it."""
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, int | str) else repr(value)
