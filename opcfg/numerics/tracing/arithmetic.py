"""The rules for adding, multiplying and dividing."""

from functools import partial
from typing import Any

import numpy as np

from opcfg.numerics.arrays import Array
from opcfg.numerics.tracing.array import Made, Traced, primitive, rule


def rounded(value: Array, error: Any, like: Traced, **facts: Any) -> Traced:
    """The result of one operation: the error that it inherits, plus u * |result|."""
    result = Traced(value, error, like.precision, **facts)
    result.error = result.error + like.precision.of_rounding(result.magnitude)
    return result


def as_factor(x: Traced) -> Array:
    """The error of a factor. A kernel may have rounded even an exact one, as in x * (1 / c)."""
    return np.maximum(x.error, x.precision.unit * x.magnitude)


def _is_power_of_two(x: Traced) -> bool:
    return x.ndim == 0 and not x.error and np.frexp(x.magnitude)[0] == 0.5


@rule("add")
@primitive
def _add(a: Traced, b: Traced) -> Made:
    """Each operand goes through the additions of the other, whose sum it joins."""
    terms, of_sum = a.terms + b.terms, a.precision.of_sum
    error = sum(x.error + (of_sum(terms) - of_sum(x.terms)) * x.magnitude for x in (a, b))
    result = rounded(a.value + b.value, error, a, terms=terms, is_whole=a.is_whole and b.is_whole)
    return result, (lambda g: g, lambda g: g)


@rule("negative")
@primitive
def _negative(x: Traced) -> Made:
    return x.changed(value=np.asarray(-x.value)), (np.negative,)


@rule("multiply")
@primitive
def _multiply(a: Traced, b: Traced) -> Made:
    value, pulls = a.value * b.value, (partial(chained, slope=b), partial(chained, slope=a))
    facts: dict[str, Any] = {"terms": max(a.terms, b.terms), "is_whole": a.is_whole and b.is_whole}
    if _is_power_of_two(a) or _is_power_of_two(b):
        error = a.error * b.magnitude + b.error * a.magnitude
        return Traced(value, error, a.precision, **facts), pulls
    error = as_factor(a) * b.magnitude + as_factor(b) * (a.magnitude + a.error)
    return rounded(value, error, a, **facts), pulls


@rule("divide", "true_divide")
@primitive
def _divide(a: Traced, b: Traced) -> Made:
    """(error(a) + |y| * error(b)) / (|b| - error(b)), which is infinite if b may be 0."""
    value = a.value / b.value
    if _is_power_of_two(b):
        y = Traced(value, a.error / b.magnitude, a.precision)
    else:
        least = np.maximum(np.abs(b.value) - as_factor(b), 0)
        y = rounded(value, (as_factor(a) + np.abs(value) * as_factor(b)) / least, a)
    return y, (lambda g: chained(g, 1 / b), lambda g: chained(g, -y / b))


def chained(gradient: Traced, slope: Any) -> Any:
    """The chain rule. A branch that was not taken has no gradient, even if its slope is NaN."""
    product = gradient * slope
    if isinstance(slope, Traced) and slope.magnitude.max(initial=0) > slope.precision.largest:
        # A kernel may store the slope, and overflow.
        product = np.where(slope.magnitude > slope.precision.largest, np.nan, product)
    is_unused = (gradient.value == 0) & (gradient.error == 0)
    return np.where(is_unused, 0.0, product) if is_unused.any() else product


def distance(a: Array, b: Array) -> Array:
    """|a - b|. NaN is as near to NaN as can be, and infinitely far from all else."""
    gap = np.abs(1.0 * a - b)
    if not np.isnan(gap).any():
        return gap
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(gap >= 0, gap, np.inf))
