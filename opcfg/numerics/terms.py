"""Counts the terms of the sums inside an operator, which decide how its rounding errors grow."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from opcfg.numerics.arrays import Array, epsilon
from opcfg.spec import dtypes

_LEAST_ULPS = 8.0
_MOST_DRIFT = 0.01
"""A sum that is further off is of no use, even if a plain loop would do no better."""


@dataclass(frozen=True)
class Terms:
    """The longest sum has `count` terms, of which up to `equal` have one value."""

    count: Array | float = 1
    equal: float = 1

    def relative_error(self, dtype: str) -> Array | float:
        ulp = epsilon(dtype)
        if dtype in dtypes.HALVES:
            # With 11 bits or fewer, sqrt(K) ulp of a long sum would be most of the sum. So long
            # sums need a wider accumulator, as they get in every BLAS and in oneDNN.
            return 4 * ulp
        # Different terms round up and down at random, but equal ones all round the same way.
        scatter = np.maximum(_LEAST_ULPS, np.sqrt(self.count)) * ulp
        drift = min(self.equal / 2 * ulp, _MOST_DRIFT)
        # A float64 reference is no more precise than a float64 result, so its error counts too.
        return np.asarray(np.maximum(scatter, drift) * (2 if dtype == "float64" else 1))


def equal_terms(count: float, factors: Iterable[Array]) -> float:
    """How many of `count` products can be equal: no more than each factor repeats one value."""
    for values in factors:
        if count / 2 <= _LEAST_ULPS:  # Too few to matter, so the sorting is saved.
            break
        count = min(count, np.unique(values, return_counts=True)[1].max(initial=1))
    return count
