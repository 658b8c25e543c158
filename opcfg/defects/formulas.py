"""Pieces of MXNet's own arithmetic, for the wrong formulas of several families."""

from typing import Any

import numpy as np

from opcfg.catalog.shared.templates import along, single
from opcfg.defects.effects import Formula
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Source
from opcfg.graph.terms import Term, op
from opcfg.numerics.arrays import Array, epsilon, float_info, narrow, widen
from opcfg.spec.accuracy import tolerance
from opcfg.spec.args import Link, call_by_name

ULP32 = epsilon("float32")

LARGEST32 = float(float_info("float32").max)

LARGEST16 = float(float_info("float16").max)

LAST_ROUNDINGS = tolerance(rtol=2.0**-6, reason="what follows the sum rounds too")
"""For a formula that rounds a term at a time as a 16-bit kernel does, and is too slow to probe."""


def as_float32(values: Any) -> Array:
    """Rounded to float32, and widened again."""
    return np.positive(values * 1.0).astype(np.float32).astype(np.float64)


def rounded(values: Any, dtype: str) -> Array:
    """As MXNet stores the float32 result of an operation: bfloat16 drops the low 16 bits."""
    single = np.asarray(values, np.float32)
    if dtype == "bfloat16":
        return np.asarray(single.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
    return single.astype(dtype).astype(np.float32)


def running_sum(terms: Array, dtype: str) -> Array:
    """The sum over the last axis, rounded to a 16-bit `dtype` after each term."""
    if dtype == "float16" and terms.shape[-1]:
        return widen(np.cumsum(narrow(terms, dtype), -1, dtype)[..., -1])
    total = np.zeros(terms.shape[:-1])
    for term in np.moveaxis(terms, -1, 0):
        total = rounded(total + term, dtype)
    return total


def of_pair(formula: Formula) -> Formula:
    """For a formula of the operands `a` and `b`, whatever the operator calls them.

    It may also take `scene`, `node`, `right`, `head`, `got`, and the `dtype` of the right result.
    """

    def by_name(
        scene: Scene,
        right: Formula,
        lhs: Any = None,
        rhs: Any = None,
        x1: Any = None,
        x2: Any = None,
        data: Any = None,
        scalar: Any = None,
        head: Any = None,
        got: Any = None,
    ) -> Any:
        node = scene.node
        pair = [value for value in (lhs, rhs, x1, x2, data, scalar) if value is not None]
        is_swapped = node.operator.removeprefix("_npi").startswith("_r")
        a, b = np.broadcast_arrays(*pair[:: -1 if is_swapped else 1])
        names = {"a": a, "b": b, "node": node, "right": right, "head": head, "got": got}
        dtype = scene.dtype_of(Link(node.name))
        return call_by_name(formula, {**names, "scene": scene, "dtype": dtype})

    return by_name


def summed_to(shape: tuple[int, ...], values: Array) -> Array:
    """Undoes a broadcast, as a gradient does."""
    values = np.sum(values, tuple(range(values.ndim - len(shape))))
    return np.sum(values, tuple(i for i, size in enumerate(shape) if size == 1), keepdims=True)


def filled_like(data: Source, scalar: float) -> Term:
    """A scalar operand as an array."""
    return op("_plus_scalar", op("zeros_like", data), scalar=scalar, is_int=scalar % 1 == 0)


def for_each(parameter: Array, sample: Array) -> Array:
    """A distribution's parameter, repeated for each of its samples."""
    padded = parameter.reshape(parameter.shape + (1,) * (sample.ndim - parameter.ndim))
    return np.broadcast_to(padded, sample.shape)


def overflows_float16(terms: Array, has_squares: bool) -> bool:
    """Whether the count of a column, its sum, or that of its squared deviations is too large."""
    if not (terms.size and np.isfinite(terms).all()):
        return False
    sizes = [len(terms), np.abs(terms.sum(0)).max(), has_squares * len(terms) * terms.var(0).max()]
    return bool(max(sizes) > LARGEST16)


def in_zero_vector(got: Array, data: Array, axis: Any = None) -> Array:
    return np.asarray(np.isnan(got) & ~data.any(axis, keepdims=True))


def scaled_then_shifted(
    data: Array,
    gamma: Array,
    beta: Array,
    moving_mean: Array,
    moving_var: Array,
    eps: float = 1e-3,
    fix_gamma: bool = True,
) -> Array:
    slope, deviation = 1 if fix_gamma else gamma, np.sqrt(moving_var + single(eps))
    shift = beta - slope * moving_mean / deviation
    return along(slope / deviation, 1, data.ndim) * data + along(shift, 1, data.ndim)


def gelu_by_tanh(data: Array) -> Array:
    return data * (1 + np.tanh(np.sqrt(2 / np.pi) * (data + 0.044715 * data**3))) / 2
