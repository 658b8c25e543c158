"""The functions of two elements that the binary and the scalar operators share."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import undefined_where
from opcfg.spec import Tensor, normal, uniform

base = partial(uniform, low=0.3, high=3)
composite = partial(normal, scale=6, domain=(-120, 120))
"""Large enough to have factors, and small enough for any multiple to fit."""
shift = partial(uniform, low=0, high=2, domain=(0, 6))
"""A shift by the type's width or more is undefined."""

COMPARISONS: dict[str, np.ufunc] = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "logical_and": np.logical_and,
    "logical_or": np.logical_or,
    "logical_xor": np.logical_xor,
}


def divisor(*shape: Any, **facts: Any) -> Tensor:
    """Either sign, and away from zero, where a quotient would only overflow."""
    tensor = normal(*shape, **{"divisor": True, **facts})
    return replace(
        tensor, fill=lambda rng, size: rng.uniform(0.4, 3, size) * rng.choice([-1, 1], size)
    )


def often_equal(*shape: Any, **facts: Any) -> Tensor:
    """Halves, so that operands are often equal or zero."""
    return replace(normal(*shape, **facts), fill=lambda rng, size: rng.integers(-3, 5, size) / 2)


def power(a: Any, b: Any) -> Array:
    if np.result_type(a, b).kind == "f":
        return np.power(a, b)
    # An integer has no negative powers.
    a, b = np.broadcast_arrays(a, b)
    return undefined_where(b < 0, a ** b.clip(0))


def shifted_left(a: Any, b: Any) -> Array:
    """NumPy would take uint64 beside a signed integer for floats."""
    return np.left_shift(a, b, dtype=_integers_of(a, b), casting="unsafe")


def shifted_right(a: Any, b: Any) -> Array:
    return np.right_shift(a, b, dtype=_integers_of(a, b), casting="unsafe")


def _integers_of(*operands: Any) -> type:
    return np.uint64 if any(np.asarray(x).dtype == np.uint64 for x in operands) else np.int64


def copysign(a: Any, b: Any) -> Array:
    """NaN's sign is an accident."""
    a, b = np.broadcast_arrays(a, b)
    return undefined_where(np.isnan(b), np.copysign(a, b))


def classic_mod(a: Any, b: Any) -> Array:
    """The classic interface does not say what a zero divisor gives."""
    a, b = np.broadcast_arrays(a, b)
    return undefined_where(b == 0, np.mod(a, b))


def ldexp(a: Any, b: Any) -> Array:
    """MXNet documents real exponents."""
    return a * np.exp2(1.0 * b)
