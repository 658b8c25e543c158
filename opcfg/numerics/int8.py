"""int8 arithmetic."""

import numpy as np

from opcfg.numerics.arrays import Array

Range = tuple[float, float]

STEPS = {"int8": 127.5, "uint8": 255.5, "int32": 2**31 - 0.5}
"""What oneDNN maps a range's end to. MXNet's native kernels use half a step less."""


def reach(ends: Range) -> float:
    return max(abs(ends[0]), abs(ends[1]))


def representable(ends: Range, dtype: str) -> Range:
    """What a range holds once quantized. It is symmetric, unless the type has no sign."""
    is_unsigned = dtype == "uint8" or (dtype == "auto" and ends[0] >= 0)
    return 0.0 if is_unsigned else -reach(ends), reach(ends)


def to_integers(values: Array, scale: Array | float, dtype: str = "int8") -> Array:
    """Rounds half to even, and saturates."""
    return np.clip(np.rint(values * scale), np.iinfo(dtype).min, np.iinfo(dtype).max)
