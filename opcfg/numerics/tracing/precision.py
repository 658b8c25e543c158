"""How much one operation may lose in a float format."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from opcfg.numerics.arrays import Array, epsilon, float_info
from opcfg.spec import dtypes

FUNCTION_ULPS = 4
"""What a library function such as `exp` may lose. Vector libraries promise from 1 to 4 ulp."""
_HALF_SUM_ULPS = 3
"""What a sum may lose to a 16-bit accumulator. A longer sum needs a wider one, as in any BLAS."""


@dataclass(frozen=True)
class Precision:
    """The default loses nothing.

    unit: the relative error of one rounding, u.
    wide: the u of accumulators and library functions, which is float32's for the 16-bit floats.
    half_sum: the most that the 16-bit roundings in one sum may add up to.
    underflow: what may be lost near zero.
    whole: whole numbers up to this are held exactly.
    """

    unit: float = 0.0
    wide: float = 0.0
    half_sum: float = 0.0
    underflow: float = 0.0
    whole: float = np.inf
    largest: float = np.inf

    def of_rounding(self, size: Array) -> Array:
        return self.unit * size + np.minimum(size, self.underflow)

    def of_function(self, size: Array) -> Array:
        return 2 * FUNCTION_ULPS * self.wide * size + self.of_rounding(size)

    def of_sum(self, terms: Any) -> Any:
        """In any order, a sum of n terms is within (n - 1) * u * its largest partial sum."""
        additions = terms - (terms > 0)
        in_halves = np.minimum(additions * self.unit, self.half_sum) if self.half_sum else 0
        return additions * self.wide + in_halves


@cache
def precision_of(dtype: str) -> Precision:
    info, ulp = float_info(dtype), epsilon(dtype)
    # MXNet truncates to bfloat16, and a float64 reference errs as much as a float64 result.
    unit = ulp if dtype in ("bfloat16", "float64") else ulp / 2
    is_half = dtype in dtypes.HALVES
    # Vector kernels flush subnormals, but float16 is never computed in.
    lost = 4 * info.smallest_subnormal if dtype == "float16" else info.smallest_normal
    wide = epsilon("float32") / 2 if is_half else unit
    half_sum = _HALF_SUM_ULPS * ulp * is_half
    return Precision(unit, wide, half_sum, float(lost), 2 / ulp, float(info.max))
