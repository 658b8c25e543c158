"""The rules for comparing, choosing and rounding, where an error may leave a result undecided."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from opcfg.numerics.arrays import Array
from opcfg.numerics.tracing.arithmetic import as_factor, chained, distance, rounded
from opcfg.numerics.tracing.array import RULES, Made, Traced, lifted, plain, primitive, rule
from opcfg.numerics.tracing.functions import inherited


def _step(function: np.ufunc, x: Traced) -> Made:
    value = function(x.value)
    return Traced(value, inherited(function, [x], value), x.precision), ()


for _name in ("floor", "ceil", "trunc", "rint", "sign"):
    RULES[_name] = primitive(partial(_step, getattr(np, _name)))


@rule("astype")
def _astype(x: Traced, dtype: np.dtype[Any]) -> Any:
    return _stored(x, dtype=dtype) if dtype.kind == "f" else x.value.astype(dtype)


@primitive
def _stored(x: Traced, dtype: np.dtype[Any]) -> Made:
    """Rounds to a format of the code's own choice. An inexact value may round the other way."""
    value = x.value.astype(dtype)
    error = x.error + np.where(x.error > 0, np.finfo(dtype).eps * x.magnitude, 0)
    return Traced(value, error, x.precision, x.terms, x.is_whole), (lambda g: g,)


def _condition(value: Array, is_undecided: Array, like: Traced) -> Any:
    """An undecided condition has an error of 1."""
    return Traced(value, is_undecided, like.precision) if np.any(is_undecided) else value


def _compare(function: np.ufunc, *operands: Any) -> Any:
    a, b = lifted(operands)
    error = a.error + b.error
    # Where a gradient is wanted, either side of a kink is right.
    is_kink = function not in (np.equal, np.not_equal) and bool(a.origin or b.origin)
    is_undecided = (np.abs(1.0 * a.value - b.value) <= error) & ((error > 0) | is_kink)
    return _condition(function(a.value, b.value), is_undecided, a)


def _logic(function: Callable[..., Any], *operands: Any) -> Any:
    given = lifted(operands)
    value = function(*plain(given))
    # The result is in doubt if it changes when each undecided operand is false, or true.
    doubts = [x.error >= np.maximum(x.magnitude, np.finfo(float).tiny) for x in given]
    is_undecided = np.zeros(value.shape, bool)
    for guesses in product((False, True), repeat=len(given)) if value.dtype == bool else ():
        guessed = map(np.where, doubts, guesses, (x.value != 0 for x in given))
        is_undecided = is_undecided | (function(*guessed) != value)
    return _condition(value, is_undecided, given[0])


for _name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"):
    RULES[_name] = partial(_compare, getattr(np, _name))
for _name in (
    *("bitwise_and", "bitwise_or", "invert"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
):
    RULES[_name] = partial(_logic, getattr(np, _name))


def _quantified(function: Callable[..., Any], x: Traced, *axis: Any, **options: Any) -> Any:
    return _logic(lambda values: function(values, *axis, **options), x)


RULES.update(all=partial(_quantified, np.all), any=partial(_quantified, np.any))


def shared(gradient: Traced, is_chosen: Array, is_tied: Array) -> Traced:
    """All of the gradient if an operand is chosen, and from none to all of it in a tie."""
    value = np.where(is_tied, gradient.value / 2, np.where(is_chosen, gradient.value, 0))
    error = np.where(is_tied | is_chosen, gradient.error + is_tied * gradient.magnitude / 2, 0)
    has_ties = bool(np.any(is_tied))
    is_whole = gradient.is_whole and not has_ties
    return Traced(
        value, error, gradient.precision, gradient.terms, is_whole, has_ties or gradient.has_ties
    )


@primitive
def _choose(a: Traced, b: Traced, condition: Traced) -> Made:
    is_first = condition.value != 0
    is_tied = (condition.error > 0) & (condition.error >= condition.magnitude)
    error = np.where(is_first, a.error, b.error)
    if is_tied.any():
        error = np.where(is_tied, distance(a.value, b.value) + np.maximum(a.error, b.error), error)
    value, is_whole = np.where(is_first, a.value, b.value), a.is_whole and b.is_whole
    result = Traced(value, error, a.precision, max(a.terms, b.terms), is_whole)
    return result, [partial(shared, is_chosen=c, is_tied=is_tied) for c in (is_first, ~is_first)]


@rule("where")
def _where(condition: Any, a: Any, b: Any) -> Any:
    return _choose(a, b, condition)


def _extreme(function: np.ufunc, a: Traced, b: Traced) -> Made:
    """An operand's error counts as far as it reaches past the result."""
    value, gap = function(a.value, b.value), np.abs(1.0 * a.value - b.value)
    error = np.fmax(*(x.error - np.abs(1.0 * value - x.value) for x in (a, b)))
    is_undefined = [np.isnan(x.value) & np.isinf(x.error) for x in (a, b)]
    error = np.where(is_undefined[0] | is_undefined[1], np.inf, error)
    is_tied, is_first = gap <= a.error + b.error, value == a.value
    result = Traced(value, error, a.precision, is_whole=a.is_whole and b.is_whole)
    return result, [partial(shared, is_chosen=c, is_tied=is_tied) for c in (is_first, ~is_first)]


for _name in ("maximum", "minimum", "fmax", "fmin"):
    RULES[_name] = primitive(partial(_extreme, getattr(np, _name)))


@rule("absolute", "fabs")
def _absolute(x: Traced) -> Any:
    return np.maximum(x, -x)


def _divided(function: np.ufunc, a: Traced, b: Traced) -> Made:
    """A quotient that is within its error of a whole number may count as either neighbour."""
    quotient = a / b
    is_exact = (a.error + b.error == 0) & (np.fmod(a.value, b.value) == 0)
    quotient.error = np.where(is_exact, 0, quotient.error)
    steps: Any = np.trunc(quotient) if function is np.fmod else np.floor(quotient)
    value = function(a.value, b.value)
    if function is np.floor_divide:
        return rounded(value, steps.error, a), ()
    # Only a kernel that multiplies the quotient back loses anything by its size.
    error = steps.error * b.magnitude + as_factor(a) + steps.magnitude * as_factor(b)
    return rounded(value, error, a), (lambda g: g, lambda g: chained(g, -steps))


for _name in ("remainder", "fmod", "floor_divide"):
    RULES[_name] = primitive(partial(_divided, getattr(np, _name)))
