"""The rules for reductions and matrix products."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opcfg.numerics.arrays import Array
from opcfg.numerics.tracing.arithmetic import as_factor, chained
from opcfg.numerics.tracing.array import RULES, Made, Traced, primitive, rule
from opcfg.numerics.tracing.choices import shared


def summed(add_up: Callable[..., Any], *parts: Traced) -> Traced:
    """The rule of every sum. `add_up` takes an array for each part. Zeros are no terms.

    A kernel may round each term first, as when a mean divides before it adds.
    """
    counts = add_up(*map(_is_term, parts))
    magnitude, precision = add_up(*(x.magnitude for x in parts)), parts[0].precision
    value = add_up(*(x.value for x in parts))
    return Traced(
        value,
        add_up(*map(as_factor, parts)) + precision.of_sum(counts) * _peak(value, magnitude),
        precision,
        max(x.terms for x in parts) + int(np.max(counts, initial=1)) - 1,
        all(x.is_whole for x in parts) and np.max(magnitude, initial=0) <= precision.whole,
        any(x.has_ties for x in parts),
    )


def _is_term(x: Traced) -> Array:
    return 1.0 * ((x.value != 0) | (x.error > 0))


def _peak(total: Array, magnitude: Array) -> Array:
    """The largest partial sum in any order, which is that of all the terms of one sign."""
    return magnitude / 2 + np.abs(total) / 2


def _restored(reduced: Any, like: Traced, axis: Any, keepdims: bool) -> Any:
    """A reduction's result, or its gradient, in the shape of what was reduced."""
    kept = reduced if keepdims or axis is None or not like.ndim else np.expand_dims(reduced, axis)
    return np.broadcast_to(kept, like.shape)


@primitive
def _sum_over(x: Traced, axis: Any, keepdims: bool) -> Made:
    total = summed(lambda values: np.sum(values, axis, keepdims=keepdims), x)
    return total, (lambda g: _restored(g, x, axis, keepdims),)


@rule("sum")
def _sum(x: Any, axis: Any = None, keepdims: bool = False, initial: float = 0) -> Traced:
    total = _sum_over(x, axis=axis, keepdims=keepdims)
    return total + initial if initial else total


@primitive
def _running_sum(x: Traced, axis: int) -> Made:
    total = summed(lambda values: np.cumsum(values, axis), x)
    return total, (lambda g: np.flip(_running_sum(np.flip(g, axis), axis=axis), axis),)


@rule("cumsum")
def _cumsum(x: Traced, axis: int | None = None) -> Traced:
    return _running_sum(x.ravel() if axis is None else x, axis=axis or 0)


@primitive
def _binned(weights: Traced, bins: Array, length: int) -> Made:
    return summed(lambda values: np.bincount(bins, values, length), weights), (lambda g: g[bins],)


@rule("bincount")
def bincount(bins: Any, weights: Traced, minlength: int = 0) -> Traced:
    return _binned(weights, bins=np.asarray(bins), length=minlength)


@primitive
def product(factors: Traced) -> Made:
    """Along the first axis. Kernels get a slope by dividing the product by its factor."""

    def multiplied(x: Any) -> Traced:
        x = x if len(x) else np.ones((1, *x.shape[1:]), like=x)
        while (half := len(x) // 2) > 0:
            x = np.concatenate([x[:half] * x[half : 2 * half], x[2 * half :]])
        return x[0]

    def pull(gradient: Traced) -> Traced:
        is_zero = factors.value == 0
        others = np.where(is_zero, 1.0, factors)
        return chained(
            gradient, np.where(is_zero.sum(0) > is_zero, 0.0, multiplied(others) / others)
        )

    return multiplied(factors), (pull,)


@primitive
def _extreme_over(x: Traced, find: Callable[..., Array], axis: Any, keepdims: bool) -> Made:
    value = find(x.value, axis, keepdims=keepdims)
    gap = np.abs(1.0 * x.value - _restored(value, x, axis, keepdims))
    error = np.fmax.reduce(x.error - gap, axis, keepdims=keepdims, initial=0)

    def pull(gradient: Traced) -> Traced:
        is_near = gap <= x.error + _restored(error, x, axis, keepdims)
        is_tied = is_near & (is_near.sum(axis, keepdims=True) > 1)
        return shared(_restored(gradient, x, axis, keepdims), is_near, is_tied)

    return Traced(value, error, x.precision, is_whole=x.is_whole), (pull,)


def _extreme(find: Any, x: Traced, axis: Any = None, keepdims: bool = False) -> Traced:
    return _extreme_over(x, find=find, axis=axis, keepdims=keepdims)


RULES.update(dict.fromkeys(["max", "amax"], partial(_extreme, np.max)))
RULES.update(dict.fromkeys(["min", "amin"], partial(_extreme, np.min)))


@primitive
def _matrix_product(a: Traced, b: Traced) -> Made:
    """A sum of products, each with three roundings as in `multiply`."""
    terms, precision = _is_term(a) @ _is_term(b), a.precision
    value, magnitude = a.value @ b.value, a.magnitude @ b.magnitude
    error = precision.of_sum(terms) * _peak(value, magnitude)
    error += 3 * precision.unit * magnitude + terms * precision.underflow
    error = np.where(magnitude > 0, error, 0)
    error += _carried(a, b, np.matmul) + _carried(b, a, lambda right, left: left @ right)
    if a.has_ties or b.has_ties:  # e(a) * e(b) is negligible only for errors of rounding.
        error += np.nan_to_num(a.error @ b.error, posinf=np.inf)
    is_whole = a.is_whole and b.is_whole and magnitude.max(initial=0) <= precision.whole
    product = Traced(value, error, precision, int(terms.max(initial=1)), is_whole)
    return product, (lambda g: g @ b.swapaxes(-1, -2), lambda g: a.swapaxes(-1, -2) @ g)


def _carried(x: Traced, other: Traced, times: Callable[[Array, Array], Array]) -> Any:
    """What the error of one factor does to a matrix product.

    The worst case, sum(error * |other|), would grow by a factor in each layer of a network. Errors
    of rounding are independent, and add in quadrature, or else are one share of every element.
    """
    if not x.error.any():
        return 0.0
    if x.has_ties or not np.isfinite(x.error).all():
        return times(x.error, other.magnitude)
    scale = x.error.max()  # so that no square underflows
    independent = scale * np.sqrt(times((x.error / scale) ** 2, other.magnitude**2))
    common = np.abs(times(np.copysign(x.error, x.value), np.copysign(other.magnitude, other.value)))
    return np.maximum(independent, common)


@rule("matmul")
def _matmul(a: Any, b: Any) -> Any:
    vectors: Sequence[int] = (-2,) * (np.ndim(a) == 1) + (-1,) * (np.ndim(b) == 1)
    left = np.expand_dims(a, 0) if np.ndim(a) == 1 else a
    right = np.expand_dims(b, 1) if np.ndim(b) == 1 else b
    product = _matrix_product(left, right)
    return np.squeeze(product, tuple(vectors)) if vectors else product
