"""The values that front-end calls get, by the name of the argument."""

from typing import Any

import numpy as np

from opcfg.spec import Tensor, constant, each, indices, normal, uniform


def ties(*shape: int, low: int = -2, high: int = 3) -> Tensor:
    """Few distinct values, zero among them, in the case's dtype."""
    return indices(shape, low=low, high=high, role="fixed")


def places(*shape: int, low: int = 0, high: int) -> Tensor:
    return indices(shape, low=low, high=high, dtype="int64")


def truths(*shape: int) -> Tensor:
    """Both values occur along each axis."""
    return constant(np.indices(shape).sum(axis=0) % 3 != 1, dtype="bool", role="index")


def above_one(*shape: int) -> Tensor:
    """Positive in every dtype, so that it can be a base or a divisor."""
    return uniform(shape, low=1.1, high=4.4, role="fixed")


def distinct(*shape: int) -> Tensor:
    """No two are equal, so their order is not open."""
    count = int(np.prod(shape))
    return Tensor(shape, lambda rng, size: rng.permutation(count).reshape(size) - 3, role="fixed")


def invertible(*shape: int) -> Tensor:
    return Tensor(
        shape, lambda rng, size: rng.uniform(-1, 1, size) + 4 * np.eye(size[-2], size[-1])
    )


LONG = 1.2345649
"""float32 does not hold it, and six digits do not hold it even as well as float32 does."""
NUMBER = each(2.5, 2, -3, LONG)

VALUES: dict[str, Any] = {
    # Arrays
    "a": normal(2, 3, 4),
    "b": normal(2, 3, 4),
    "matrix": normal(3, 4),
    "square": invertible(3, 3),
    "vector": normal(5),
    "other": normal(5),
    "tied": ties(2, 3, 4),
    "arrays": (normal(3, 4), normal(3, 4)),
    # Keywords
    "axis": each(1, 0, -1),
    "axis1": each(2, -1),
    "axis2": each(0, -1),
    "decimals": each(1, -1),
    "dtype": each("float64", "int32", "float16"),
    "endpoint": False,
    "k": each(1, -1),
    "keepdims": True,
    "offset": each(1, -1),
    "order": each("F", "C"),
    "shape": each((2, 3), 4, (), (0, 2)),
}
AXES = each(1, 0, -1, (0, 2), (-1, 0), None)
"""For a reduction that takes several."""
WIDER = each("float64", "float32")
"""For a `dtype` in which sums are made."""
