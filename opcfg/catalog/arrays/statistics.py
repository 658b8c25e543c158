"""Moments, running sums, differences and counts."""

from typing import Any

import numpy as np

from opcfg.catalog.arrays.reduction import Axes, accumulator, narrower, numpy_reduction
from opcfg.catalog.shared.templates import (
    WIDE,
    K,
    M,
    N,
    along,
    at_least_1d,
    floating,
    pinned,
    reduction_axes,
    seven_axes,
)
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import Between, require, undefined_where
from opcfg.spec import (
    ACCUMULATING,
    CONDITIONED,
    DROP,
    EXACT,
    Op,
    constant,
    derived,
    dtypes,
    each,
    from_values,
    indices,
    normal,
    positive,
    rows,
    tolerance,
)
from opcfg.spec.op import NO_BACKWARD


def running_sum(a: Array, axis: int | None = None, dtype: str | None = None) -> Array:
    """Each term is converted before it is added."""
    is_cut = a.dtype.kind == "f" and dtype in dtypes.INTEGERS
    return np.cumsum(np.trunc(a) if is_cut else a, axis)


def variance(a: Array, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Array:
    count = np.sum(np.ones(a.shape), axis, keepdims=keepdims)
    centred = a - np.sum(a, axis, keepdims=True) / np.sum(np.ones(a.shape), axis, keepdims=True)
    return np.sum(centred**2, axis, keepdims=keepdims) / np.maximum(count - ddof, 0)


def moments(data: Array, axes: Axes = None, keepdims: bool = False) -> tuple[Array, Array]:
    mean = data.mean(axes, keepdims=keepdims)
    return at_least_1d(mean), at_least_1d(variance(data, axes, keepdims))


def average(
    a: Array, weights: Array | None = None, axis: Axes = None, returned: Any = False
) -> Any:
    if weights is None:
        weights = np.ones(a.shape)
    elif isinstance(axis, int) and weights.ndim < a.ndim:
        weights = np.broadcast_to(along(weights, axis, a.ndim), a.shape)
    total = np.sum(weights, axis) + np.zeros((), like=a)
    mean = np.sum(a * weights, axis) / total
    return (mean, total) if returned else mean


_SELECTED = tolerance(rtol=2.0**-24, reason="it is one of the elements, converted to float32")


def percentile(
    a: Array,
    q: Array | None = None,
    q_scalar: float | None = None,
    axis: Axes = None,
    interpolation: Any = "linear",
    keepdims: bool = False,
) -> Array:
    shares: Any = q_scalar if q is None else q
    found = np.percentile(a, shares, axis, method=interpolation, keepdims=keepdims)
    # NumPy interpolates towards an infinity by subtracting it from itself.
    has_infinity = np.isinf(a).any(axis, keepdims=keepdims)
    return undefined_where(has_infinity, found)


def histogram(data: Array, bins: Any = None, bin_cnt: Any = None, range: Any = None) -> Any:
    counts, edges = np.histogram(data, bin_cnt or bins, range)
    if not bin_cnt or np.array_equal(edges, edges.astype(np.float16)):
        return counts, edges
    # An edge is low + k * (high - low) / count, whose three roundings may come in any order.
    error = 2.0**-51 * np.abs(edges).max()
    return counts, Between(edges - error, edges + error)


def ediff1d(
    *arrays: Array,
    to_begin_arr_given: bool = False,
    to_end_arr_given: bool = False,
    to_begin_scalar: Any = None,
    to_end_scalar: Any = None,
) -> Array:
    flags = (to_begin_arr_given, to_begin_scalar), (to_end_arr_given, to_end_scalar)
    require(all(number is None for is_array, number in flags if is_array), "an end is given twice")
    end = arrays[-1] if to_end_arr_given else to_end_scalar
    begin = arrays[1] if to_begin_arr_given else to_begin_scalar
    parts = (begin, np.diff(arrays[0].ravel()), end)
    return np.concatenate([np.ravel(part) for part in parts if part is not None])


def interp(
    xp: Array,
    fp: Array,
    x: Any = None,
    x_scalar: float = 0,
    left: Any = None,
    right: Any = None,
    period: Any = None,
) -> Array:
    return np.interp(x_scalar if x is None else x, xp, fp, left, right, period)


def finite(data: Any) -> Array:
    arrays = data if isinstance(data, tuple) else (data,)
    return np.array([all(np.isfinite(array).all() for array in arrays)])


def all_close(a: Array, b: Array, rtol: float, atol: float, equal_nan: bool) -> bool:
    require(a.shape == b.shape, "it does not broadcast")
    return np.allclose(a, b, rtol, atol, equal_nan)


spreading = Op(
    "spreading",
    based_on=numpy_reduction,
    abstract=True,
    variations={
        "ddof": {"ddof": 1},
        "few": {"a": pinned(normal(4, 3)), "ddof": 4},
        "seven-axes": {"a": seven_axes()},
        **narrower(),
    },
    returns=lambda a, dtype=None: dtype or floating(a),
    accuracy=CONDITIONED,
    dtypes=(*dtypes.FLOATS, "int32"),
)
verdict = Op("verdict", abstract=True, accuracy=EXACT, differentiable=NO_BACKWARD)
KNOTS = constant([-1.5, -0.25, 0.5, 0.75, 2], dtype="float64", role="index")
RAGGED = (normal(M, WIDE), normal(5), normal(2, 3, 4))
_MANY_ARRAYS = {"data,num_arrays": ((pinned(normal(3)),) * 256, 256)}

ENTRIES = [
    Op("_npi_var", based_on=spreading, reference=variance),
    Op(
        "_npi_std",
        based_on=spreading,
        reference=lambda a, axis=None, keepdims=False, ddof=0: np.sqrt(
            variance(a, axis, keepdims, ddof)
        ),
    ),
    Op(
        "moments",
        args={"data,axes": reduction_axes(along=K)},
        variations={"keepdims": {"keepdims": True}, "seven-axes": {"data": seven_axes()}},
        reference=moments,
    ),
    Op(
        "_npi_average",
        args={
            "a,weights,axis": rows(
                full=(normal(4, K), positive(4, K), 1),
                vector=(normal(2, K, 3), positive(K), 1),
                negative=(normal(2, K, 3), positive(K), -2),
                axes=(normal(2, K, 3), positive(2, K, 3), (0, 2)),
                all=(normal(K, 3), positive(K, 3), DROP),
                unweighted=(normal(4, K), DROP, 0),
            ),
            "weighted": derived(lambda weights=None: weights is not None),
            "returned": each(False, True),
        },
        variations={
            "integers": {"a,weights": (pinned(indices(4, 5, high=9), "int32"), DROP)},
        },
        illegal={"weights": {"weights": positive(3)}},
        reference=average,
        returns=lambda a: floating(a),
        differentiable=1,
    ),
    Op(
        "_npi_percentile",
        args={
            "a": normal(3, K, 4),
            "interpolation": each("linear", "lower", "higher", "midpoint", "nearest"),
            "q,q_scalar": rows(
                several=(constant([0, 31.25, 50, 68.75, 100], dtype="float32", role="index"), DROP),
                one=(DROP, 37.5),
            ),
            "axis": each(1, DROP, (0, 2), -1),
            "keepdims": each(False, True),
        },
        variations={
            "between": {
                "a,interpolation,q,q_scalar": (pinned(normal(3, 6, 4)), "nearest", DROP, 50)
            },
            "half": {
                "a": pinned(normal(3, 700), "float16"),
                "q": constant([50, 100], dtype="float16", role="index"),
            },
        },
        pairwise=True,
        illegal={"share": {"q": constant([101], dtype="float32", role="index")}},
        reference=percentile,
        accuracy=lambda interpolation="linear": (
            CONDITIONED if interpolation in ("linear", "midpoint") else _SELECTED
        ),
        returns=lambda a: a if a == "float64" else "float32",
        differentiable=NO_BACKWARD,
    ),
    Op(
        "_npi_cumsum",
        args={
            "a,axis": rows(
                last=(normal(4, M), 1),
                first=(normal(M, WIDE), 0),
                negative=(normal(N, M, 4), -2),
                flat=(normal(M, 4), DROP),
                scalar=(normal(()), DROP),
            )
        },
        variations=narrower(),
        illegal={"axis": {"axis": each(2, -3)}},
        reference=running_sum,
        returns=accumulator,
        accuracy=ACCUMULATING,
        dtypes=dtypes.ALL,
    ),
    Op(
        "_npi_diff",
        args={"a": normal(N, 6, K), "n": each(1, 3, 0, 7), "axis": each(-1, 1)},
        illegal={"axis": {"axis": 3}},
        reference=lambda a, n, axis: np.diff(a, n, axis),
        dtypes=dtypes.NUMBERS,
    ),
    Op(
        "_npi_ediff1d",
        args={"input1": normal(M, 4)},
        variations={
            "numbers": {"to_begin_scalar": each(3, DROP), "to_end_scalar": 5},
            "arrays": {
                "input2,to_begin_arr_given": (normal(2), True),
                "input3,to_end_arr_given": rows(both=(normal(2, 2), True), begin=DROP),
            },
            "end": {"input2,to_end_arr_given": (normal(3), True)},
        },
        reference=ediff1d,
        dtypes=dtypes.NUMBERS,
    ),
    Op(
        "_npi_polyval",
        args={"p": each(normal(4), normal(2)), "x": normal(M, WIDE, domain=(-4, 4))},
        reference=lambda p, x: np.polyval(p, x),
        accuracy=ACCUMULATING,
    ),
    Op(
        "_npi_interp",
        args={
            "xp": KNOTS,
            "fp": normal(5, dtype="float64", role="fixed"),
            "x": normal(M, WIDE, scale=2, edges=(2, -0.25), domain=(-50, 50)),
        },
        variations={
            "ends": {"left,right": (-7, 9)},
            "period": {"period": 4.0},
            "number": {"x,x_scalar,x_is_scalar": (DROP, 0.625, True)},
        },
        reference=interp,
        dtypes=["float64"],
        differentiable=NO_BACKWARD,
    ),
    Op(
        "_histogram",
        based_on=verdict,
        args={
            "data": normal(M, WIDE, edges=(2, -2)),
            "bins,bin_cnt,range": rows(
                even=(DROP, 8, (-2, 2)), edges=(constant([-2, -0.5, 0, 1, 2]), DROP, DROP)
            ),
        },
        variations={
            "own-range": {"data,range": (pinned(normal(3, WIDE)), DROP)},
            "integers": {"data": pinned(indices(3, WIDE, low=-2, high=3), "int32")},
        },
        reference=histogram,
        returns=lambda data: ("int64", floating(data)),
    ),
    Op(
        "_npi_bincount",
        based_on=verdict,
        args={
            "data": indices(WIDE, high=7, dtype="int32"),
            "weights,has_weights": rows(counts=DROP, weighted=(normal(WIDE), True)),
            "minlength": each(0, 11),
        },
        variations={
            "one_bin": {
                "data": indices(4099, high=1, dtype="int32"),
                "weights,has_weights": (positive(4099, dtype="float16"), True),
            }
        },
        illegal={"negative": {"data": constant([1, -1], dtype="int32", role="index")}},
        reference=lambda data, minlength, weights=None: np.bincount(data, weights, minlength),
        returns=lambda data, weights=None: weights or data,
        accuracy=ACCUMULATING,
    ),
    Op(
        "all_finite",
        based_on=verdict,
        args={"data": normal(M, WIDE)},
        reference=finite,
        returns=lambda: "float32",
    ),
    Op(
        "multi_all_finite",
        based_on="all_finite",
        args={"data": RAGGED, "num_arrays": 3},
        variations={"many": _MANY_ARRAYS},
        reference=finite,
        differentiable=NO_BACKWARD,
    ),
    Op(
        "multi_sum_sq",
        based_on=verdict,
        args={"data": RAGGED, "num_arrays": 3, "scale": each(DROP, 0.5)},
        variations={"many": _MANY_ARRAYS},
        reference=lambda data, scale=1: np.stack([np.sum((x * scale) ** 2) for x in data]),
        returns=lambda: "float32",
        accuracy=ACCUMULATING,
    ),
    Op(
        "_contrib_allclose",
        based_on=verdict,
        args={
            "a": normal(M, 4),
            "b": from_values(lambda a: constant(a.astype(float) * 1.125, dtype=a.dtype.name)),
            "rtol,atol": rows(near=(0.25, 0), far=(0.0625, 0), absolute=(0, 1024)),
            "equal_nan": each(True, False),
        },
        reference=all_close,
        returns=lambda: "uint8",
        dtypes=("float32", "float64"),
    ),
    Op(
        "_npx_constraint_check",
        based_on=verdict,
        args={"input": indices(M, 4, low=1, high=2, dtype="bool")},
        illegal={"broken": {"input": constant([True, False], dtype="bool")}},
        reference=lambda input: input.all(),
        dtypes=["bool"],
    ),
]
