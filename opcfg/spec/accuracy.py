"""Accuracy classes: the named rules from which an entry's error bounds are derived."""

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
"""A few ulp of the result, plus what rounding the inputs by as much would do."""

UNIT_SCALE = Accuracy("unit scale")
"""Pointwise, but computed as a difference from 1, like `exp(x) - 1`: a few ulp of 1 as well."""

ACCUMULATING = Accuracy("accumulating")
"""A sum of K terms: `max(8, sqrt(K))` ulp of the same sum over magnitudes."""

CONDITIONED = Accuracy("conditioned")
"""Anything else: ulps of the result, of a typical result, and of the effect of input rounding."""


FACTORIZED = Accuracy("factorized")
"""Conditioned, with 4 ulp for each row of the matrix: LAPACK's error grows with their number."""


def tolerance(*, rtol: float = 0.0, atol: float = 0.0, reason: str) -> Accuracy:
    """Allows `atol + rtol * |expected|`, in place of a derived bound."""
    if not (rtol >= 0 and atol >= 0 and reason):
        raise SpecError("a tolerance needs an rtol and an atol from 0 up, and a reason")
    return Accuracy("tolerance", rtol, atol, reason)
