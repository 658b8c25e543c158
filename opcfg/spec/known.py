"""A failure that a user knows of, and that is not in the register."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True, eq=False)
class KnownFailure:
    """Makes `known` the findings of these symptoms, in the cases that `select` names.

    `select`, `checks` and `symptom` each take one name or several. No `checks` means all.
    """

    name: str
    _: KW_ONLY
    select: str | Sequence[str]
    symptom: str | Sequence[str]
    reason: str
    checks: str | Sequence[str] = ()

    def listed(self, field: str) -> list[str]:
        value = getattr(self, field)
        return list(map(str, value if isinstance(value, list | tuple) else [value]))

    def holds_in(self, check: str) -> bool:
        return not self.checks or check in self.listed("checks")
