"""Inputs and rules that several families share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.numerics.reference import undefined_where
from opcfg.spec import DROP, Axis, Tensor, constant, dtypes, normal, rows
from opcfg.spec.args import Alternatives

Maker = Callable[..., Tensor]

N, M = Axis("N", 2), Axis("M", 3)
"""Sizes that may be anything, 0 included."""
K = Axis("K", 5, least=1)
"""A size that must hold something, like the axis of a maximum."""
WIDE = 19
"""One AVX-512 vector of float32 and a remainder."""


def pinned(tensor: Tensor, dtype: str = "float32") -> Tensor:
    """For a variation that is about one setting: a default run gives it no general inputs."""
    shape = tensor.shape and tuple(map(int, tensor.shape))
    return replace(tensor, shape=shape, dtype=dtype, role="fixed")


def elementwise_shapes(make: Maker = normal, **facts: Any) -> Alternatives:
    return rows(
        matrix=make(M, WIDE, **facts),
        image=make(2, 3, 4, 5, **facts),
        rank6=make(2, 1, 3, 1, 2, 2, **facts),
        scalar=make((), **facts),
    )


def same_shape_pairs(left: Maker = normal, right: Maker = normal) -> Alternatives:
    return rows(
        matrix=(left(M, WIDE), right(M, WIDE)),
        image=(left(2, 3, 4, 5), right(2, 3, 4, 5)),
        scalar=(left(()), right(())),
    )


def broadcast_pairs(left: Maker = normal, right: Maker = normal) -> Alternatives:
    return rows(
        same=(left(M, WIDE), right(M, WIDE)),
        right=(left(2, M, 5), right(2, 1, 5)),
        left=(left(M, 1), right(M, WIDE)),
        both=(left(2, 1, 4, 1), right(1, 3, 1, 5)),
        ranks=(left(5), right(2, 3, 5)),
        scalar=(left(3, 4), right(())),
        row=(left(1, 5), right(1, 5)),
    )


def reduction_axes(make: Maker = normal, along: Axis = M) -> Alternatives:
    """Rows for "data,axis". Size and position decide whether oneDNN or a native loop reduces."""
    return rows(
        last=(make(4, along), 1),
        first=(make(along, WIDE), 0),
        negative=(make(N, along, 4), -2),
        two=(make(2, along, 4, 5), (1, 3)),
        trailing=(make(2, 3, 4, 5), (-2, -1)),
        all=(make(along, 4), DROP),
        scalar=(make(()), DROP),
    )


HASHES = constant([2**32 + 1, 2**31 + 2, 1 - 2**32, 3], dtype="int64", role="index")
"""Indices that do not fit into 32 bits, as hashed features give."""


def seven_axes() -> Tensor:
    """One more than oneDNN and several native kernels have room for."""
    return pinned(normal(2, 3, 2, 1, 2, 3, 2))


def single(value: float) -> float:
    """An attribute as MXNet holds it, where its type is `float`."""
    return float(np.float32(value))


def promoted(*operands: str, release: int = 2) -> str:
    """NumPy's rule for mixed operands, except that an integer never widens a float."""
    floats = [dtype for dtype in operands if dtype in dtypes.FLOATS]
    if len(set(floats)) == 1:
        return floats[0]
    dtype = str(np.result_type(*(floats or operands)))
    return "int32" if (dtype, release) == ("int16", 1) else dtype  # MXNet 1 has no int16.


def floating(*operands: str) -> str:
    """The dtype of a result that has a fraction. MXNet's default float is float32."""
    dtype = promoted(*operands)
    return dtype if dtype in dtypes.FLOATS else "float32"


def truncated_divide(a: Any, b: Any) -> Any:
    """Division as in C: integers round towards zero."""
    if np.result_type(a).kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b


def along(values: Any, axis: int, ndim: int) -> Any:
    """A vector shaped to broadcast along one axis."""
    shape = [1] * ndim
    shape[axis] = len(values)
    return np.reshape(values, shape)


def at_least_1d(values: Any) -> Any:
    """Classic operators give shape (1,) where NumPy gives a scalar."""
    return np.ma.atleast_1d(values) if np.ma.isMaskedArray(values) else np.atleast_1d(values)


def finite_only(values: Any) -> Any:
    """For a result in which the algorithm decides how far NaN and infinity spread."""
    return undefined_where(~np.isfinite(values), values)
