"""Accuracy classes: what an entry says of its arithmetic, beyond what its reference shows."""

from dataclasses import dataclass

from opcfg.spec.errors import SpecError


@dataclass(frozen=True)
class Accuracy:
    name: str
    rtol: float = 0.0
    atol: float = 0.0
    reason: str = ""

    def __repr__(self) -> str:
        if self.reason:
            return f"rtol={self.rtol:g}, atol={self.atol:g} ({self.reason})"
        return self.name


EXACT = Accuracy("exact")
"""Moves, selects or compares values: no error at all."""

POINTWISE = Accuracy("pointwise")
"""Each result depends on one element of each input."""

UNIT_SCALE = Accuracy("unit scale")
"""Pointwise, but computed as a difference from 1, like `exp(x) - 1`: 4 ulp of 1 as well."""

ACCUMULATING = Accuracy("accumulating")
"""Sums and products. They are also run on small whole numbers, where no error is allowed."""

CONDITIONED = Accuracy("conditioned")
"""Anything else."""

FACTORIZED = Accuracy("factorized")
"""LAPACK's rotations, which are never traced. The error grows by 4 ulp for each row."""


def tolerance(*, rtol: float = 0.0, atol: float = 0.0, reason: str) -> Accuracy:
    """Allows `atol + rtol * |expected|`, in place of a derived bound."""
    if not (rtol >= 0 and atol >= 0 and reason):
        raise SpecError("a tolerance needs an rtol and an atol from 0 up, and a reason")
    return Accuracy("tolerance", rtol, atol, reason)
