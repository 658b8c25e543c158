"""NumPy's functions that need no rule of their own, since they are made of others."""

import math
import string
from functools import partial, reduce
from typing import Any

import numpy as np

from opcfg.numerics.tracing.array import RULES, Traced, Untraceable, exact, plain, rule
from opcfg.numerics.tracing.sums import bincount, product

_MOST_TERMS = 2**24
"""The most products that `einsum` holds at once."""


def _looks(function: Any, *args: Any, **options: Any) -> Any:
    return function(*plain(args), **options)


for _names in (
    "argmax argmin argsort count_nonzero isfinite isinf isnan nonzero signbit",
    "ndim result_type shape size",
):
    RULES.update({name: partial(_looks, getattr(np, name)) for name in _names.split()})

RULES.update(
    subtract=lambda a, b: np.add(a, np.negative(1.0 * b if _is_bool(b) else b)),
    positive=lambda x: x.copy(),
    copy=lambda x: x.copy(),
    asarray=lambda x: x,
    square=lambda x: x * x,
    reciprocal=lambda x: 1 / x,
    fix=np.trunc,
    copysign=lambda a, b: np.where(np.signbit(plain(b)), -np.abs(a), np.abs(a)),
    zeros_like=lambda x: exact(np.zeros_like(x.value), x.precision, True),
    ones_like=lambda x: np.ones_like(x.value),
    append=lambda a, b, axis=None: np.concatenate(
        [np.ravel(a), np.ravel(b)] if axis is None else [a, b], axis or 0
    ),
    outer=lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    trace=lambda x, offset=0, axis1=0, axis2=1: np.diagonal(x, offset, axis1, axis2).sum(-1),
    nansum=lambda x, *args, **how: np.where(np.isnan(x), 0.0, x).sum(*args, **how),
    nanprod=lambda x, *args, **how: np.where(np.isnan(x), 1.0, x).prod(*args, **how),
    std=lambda x, *args, **how: np.sqrt(np.var(x, *args, **how)),
    polyval=lambda p, x: reduce(lambda total, factor: total * x + factor, p, 0.0 * x),
)


def _is_bool(x: Any) -> bool:
    return np.result_type(x) == np.dtype(bool)


@rule("clip")
def _clip(x: Any, a_min: Any = None, a_max: Any = None) -> Any:
    x = x if a_min is None else np.maximum(x, a_min)
    return x if a_max is None else np.minimum(x, a_max)


@rule("around", "round")
def _around(x: Traced, decimals: int = 0) -> Any:
    return np.rint(x * 10.0**decimals) / 10.0**decimals


@rule("nan_to_num")
def _nan_to_num(x: Any, **replacements: Any) -> Any:
    return np.where(np.isfinite(x), x, np.nan_to_num(x.value, **replacements))


def _axes(axis: Any, ndim: int) -> list[int]:
    return list(range(ndim)) if axis is None else [each % ndim for each in np.ravel(axis)]


def _count(x: Traced, axis: Any) -> int:
    return math.prod(x.shape[each] for each in _axes(axis, x.ndim))


@rule("mean")
def _mean(x: Traced, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Any:
    """The result's dtype sets the precision already."""
    return x.sum(axis, keepdims) / _count(x, axis)


@rule("var")
def _var(x: Traced, axis: Any = None, keepdims: bool = False, ddof: int = 0) -> Any:
    return ((x - x.mean(axis, True)) ** 2).sum(axis, keepdims) / max(_count(x, axis) - ddof, 0)


@rule("norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = _axes(axis, x.ndim)
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        return np.sqrt((x * x).sum(axis, keepdims))
    if len(axes) == 1 and ord not in (0, np.inf, -np.inf):
        return (np.abs(x) ** ord).sum(axis, keepdims) ** (1 / ord)
    if ord not in (1, -1, np.inf, -np.inf):
        raise Untraceable("this norm counts elements, or needs singular values")
    # Of a matrix, it is the largest or least sum of a column (1) or of a row (inf).
    summed = tuple(axes[:-1] if abs(ord) == 1 else axes[1:])
    extreme = np.max if ord > 0 else np.min
    return extreme(np.abs(x).sum(summed, True), tuple(axes), keepdims=keepdims)


@rule("prod")
def _prod(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    axes, shape = _axes(axis, x.ndim), np.sum(x.value, axis, keepdims=keepdims).shape
    return product(np.moveaxis(x, axes, range(len(axes))).reshape(_count(x, axis), *shape))


@rule("diff")
def _diff(x: Any, n: int = 1, axis: int = -1) -> Any:
    for _ in range(n):
        places = np.arange(x.shape[axis])
        x = x.take(places[1:], axis) - x.take(places[:-1], axis)
    return x


@rule("add.at")
def _add_at(x: Any, index: Any, values: Any) -> None:
    places = np.arange(x.size).reshape(x.shape)[plain(index)]
    terms: Any = np.concatenate([x.ravel(), np.broadcast_to(values, places.shape).ravel()])
    x[...] = bincount(np.append(np.arange(x.size), places), terms, x.size).reshape(x.shape)


@rule("tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    ends = (range(np.ndim(a) - axes, np.ndim(a)), range(axes)) if np.isscalar(axes) else axes  # type: ignore[operator,arg-type]

    def as_matrix(x: Any, summed: Any) -> tuple[Any, list[int]]:
        summed = _axes(np.array(summed, int), np.ndim(x))
        x = np.moveaxis(x, summed, range(len(summed)))
        inner, outer = x.shape[: len(summed)], x.shape[len(summed) :]
        return x.reshape(math.prod(inner), math.prod(outer)), outer

    (left, rows), (right, columns) = map(as_matrix, (a, b), ends)
    return (left.T @ right).reshape((*rows, *columns))


@rule("dot")
def _dot(a: Any, b: Any) -> Any:
    if not (np.ndim(a) and np.ndim(b)):
        return a * b
    return np.tensordot(a, b, (-1, max(np.ndim(b) - 2, 0)))


@rule("kron")
def _kron(a: Any, b: Any) -> Any:
    ndim = max(np.ndim(a), np.ndim(b))
    left, right = ((1,) * (ndim - np.ndim(x)) + np.shape(x) for x in (a, b))
    outer = np.reshape(a, [n for size in left for n in (size, 1)])
    inner = np.reshape(b, [n for size in right for n in (1, size)])
    return (outer * inner).reshape([m * n for m, n in zip(left, right, strict=True)])


@rule("einsum")
def _einsum(subscripts: str, *operands: Any) -> Any:
    """Each operand is laid out along all labels. Their product is summed over those not kept."""
    given, arrow, kept = subscripts.replace(" ", "").partition("->")
    spare = "".join(sorted(set(string.ascii_letters) - set(subscripts)))
    terms = [
        term.replace("...", spare[: np.ndim(x) - len(term) + 3][::-1])
        for term, x in zip(given.split(","), operands, strict=True)
    ]
    labels = sorted(set("".join(terms)))
    dots = "".join(label for label in reversed(labels) if label in spare)
    once = "".join(label for label in labels if given.count(label) == 1)
    kept = kept.replace("...", dots) if arrow else dots + once
    order = [*kept, *(label for label in labels if label not in kept)]

    def laid_out(term: str, x: Any) -> Any:
        own = "".join(label for label in order if label in term)
        places = np.einsum(f"{term}->{own}", np.arange(np.size(x)).reshape(np.shape(x)))
        missing = [place for place, label in enumerate(order) if label not in term]
        return np.ravel(x)[np.expand_dims(places, missing)]

    factors = list(map(laid_out, terms, operands))
    if math.prod(np.broadcast_shapes(*map(np.shape, factors))) > _MOST_TERMS:
        raise Untraceable("einsum has too many terms")
    return reduce(np.multiply, factors).sum(tuple(range(len(kept), len(order))))
