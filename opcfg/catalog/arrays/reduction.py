"""Reductions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.catalog.shared.templates import (
    WIDE,
    K,
    Maker,
    at_least_1d,
    floating,
    pinned,
    reduction_axes,
    seven_axes,
    truncated_divide,
)
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import undefined_where
from opcfg.spec import (
    ACCUMULATING,
    CONDITIONED,
    EXACT,
    Axis,
    Op,
    Tensor,
    constant,
    dtypes,
    each,
    indices,
    normal,
    rows,
)
from opcfg.spec.op import DISCRETE

Axes = int | tuple[int, ...] | None


def classic(reduce: Callable[..., Any]) -> Callable[..., Array]:
    """Gives a NumPy reduction the classic interface: `exclude`, and no 0-d results."""

    def reference(
        data: Array, axis: Axes = None, keepdims: bool = False, exclude: bool = False
    ) -> Array:
        if exclude and axis is not None:
            axis = tuple(np.delete(np.arange(data.ndim), axis))
        reduced = reduce(data, axis=axis, keepdims=keepdims)
        return reduced if keepdims else at_least_1d(reduced)

    return reference


def mean(data: Array, **axes: Any) -> Array:
    total = np.sum(data, **axes)
    return truncated_divide(total, np.sum(np.ones_like(data), **axes))


def numpy(reduce: Callable[..., Any]) -> Callable[..., Array]:
    def reference(*a: Array, axis: Axes = None, keepdims: bool = False, initial: Any = None) -> Any:
        start = {} if initial is None else {"initial": initial}
        return reduce(a[0], axis=axis, keepdims=keepdims, **start)

    return reference


def norm(data: Array, ord: int = 2, axis: Axes = None, keepdims: bool = False) -> Array:
    return at_least_1d(np.sum(np.abs(data) ** ord, axis, keepdims=keepdims) ** (1 / ord))


def factors(*shape: Any) -> Tensor:
    """Near 1 in magnitude, so that a product stays in range in any order."""
    return replace(
        normal(*shape, domain=(-3, 3)),
        fill=lambda rng, size: np.exp(rng.normal(0, 0.3, size)) * rng.choice([-1, 1], size),
    )


def mostly(truth: bool) -> Maker:
    """So that `all` and `any` give both answers."""
    return lambda *shape: replace(
        normal(*shape),
        fill=lambda rng, size: rng.uniform(0.5, 2, size) * ((rng.random(size) < 0.85) == truth),
    )


def numpy_sum(a: Array, axis: Axes = None, keepdims: bool = False, initial: float = 0) -> Array:
    return np.sum(a, axis, keepdims=keepdims, initial=initial)


def numpy_mean(a: Array, axis: Axes = None, keepdims: bool = False, dtype: str = "") -> Array:
    """Asked for integers, NumPy too divides as floats, which hold them only up to 2^53."""
    result = mean(1.0 * a, axis=axis, keepdims=keepdims)
    if "int" not in (dtype or ""):
        return result
    return undefined_where(np.abs(1.0 * a).sum(axis, keepdims=keepdims) >= 2**53, result)


classic_reduction = Op(
    "classic_reduction",
    abstract=True,
    args={"data,axis": reduction_axes()},
    variations={
        "keepdims": {"data": normal(2, 3, 4), "keepdims": True, "axis": each(1, (0, -1), None)},
        "exclude": {
            "data": normal(2, 3, 4),
            "exclude": True,
            "axis": each(0, (0, -1)),
            "keepdims": each(False, True),
        },
    },
    illegal={"axis": {"axis": each(2, -3)}},
    accuracy=ACCUMULATING,
    dtypes=dtypes.NUMBERS,
)
numpy_reduction = Op(
    "numpy_reduction",
    abstract=True,
    args={"a,axis": reduction_axes()},
    variations={
        "keepdims": {"a": normal(2, 3, 4), "keepdims": True, "axis": each(1, (0, -1), None)},
        "no-axes": {"axis": ()},
    },
    illegal={"axis": {"axis": each(2, -3, (1, 1))}},
    accuracy=ACCUMULATING,
    dtypes=dtypes.ALL,
)
WIDER = {"result": {"dtype": each("float32", "float64")}}
WHOLE_NUMBERS = pinned(indices(4, 3, low=0, high=4))
SEVEN_AXES = {"a,axis": (seven_axes(), -1)}
INITIAL = {"initial": {"a": pinned(normal(4, 3)), "initial": 0.5}}


def narrower(*others: str) -> dict[str, Any]:
    """On small whole numbers, for which it does not matter when they are converted."""
    types = each("float16", "int8", "int32", "int64", *others)
    return {**WIDER, "narrower": {"a": WHOLE_NUMBERS, "dtype": types}}


def accumulator(a: str, dtype: str | None = None) -> str:
    """As documented, integers are summed in the platform's own."""
    return dtype or (a if a in dtypes.FLOATS else "uint64" if a.startswith("u") else "int64")


FACTORS = reduction_axes(factors, Axis("M", 3, short=True))
WIDE_RANGE = constant([[512, 512, 1 / 512], [3, -2, 0.5]], dtype="float16")
"""The first product is in range, but that of its first two factors is not."""
NOT_EMPTY = reduction_axes(along=K)

ENTRIES = [
    Op("sum", based_on=classic_reduction, reference=classic(np.sum), sparse=True),
    Op(
        "mean",
        based_on=classic_reduction,
        variations={"bytes": {"data": pinned(indices(4, 3, low=100, high=256), "uint8")}},
        reference=classic(mean),
        dtypes=dtypes.FLOATS,
        sparse=True,
    ),
    Op(
        "_npi_sum",
        based_on=numpy_reduction,
        variations={**narrower("bool"), "initial": {"initial": 3}, "seven-axes": SEVEN_AXES},
        reference=numpy_sum,
        returns=accumulator,
    ),
    Op(
        "_npi_mean",
        based_on=numpy_reduction,
        variations={**narrower(), "seven-axes": SEVEN_AXES},
        reference=numpy_mean,
        returns=lambda a, dtype=None: dtype or floating(a),
    ),
    Op("nansum", based_on=classic_reduction, reference=classic(np.nansum)),
    *(
        Op(
            name,
            based_on=classic_reduction,
            args={"data,axis": FACTORS},
            variations={"wide-range": {"data": WIDE_RANGE, "axis": 1}},
            reference=classic(function),
            accuracy=CONDITIONED,
        )
        for name, function in (("prod", np.prod), ("nanprod", np.nanprod))
    ),
    Op(
        "_npi_prod",
        based_on=numpy_reduction,
        args={"a,axis": FACTORS},
        variations=narrower("bool") | INITIAL,
        reference=numpy(np.prod),
        returns=accumulator,
        accuracy=CONDITIONED,
    ),
    *(
        Op(
            name,
            based_on=base,
            args={key: NOT_EMPTY},
            variations=INITIAL if base is numpy_reduction else {},
            reference=function,
            accuracy=EXACT,
        )
        for name, base, key, function in (
            ("max", classic_reduction, "data,axis", classic(np.max)),
            ("min", classic_reduction, "data,axis", classic(np.min)),
            ("_npi_max", numpy_reduction, "a,axis", numpy(np.max)),
            ("_npi_min", numpy_reduction, "a,axis", numpy(np.min)),
        )
    ),
    *(
        Op(
            name,
            args={"data,axis": reduction_axes(mostly(usual))},
            variations={"keepdims": {"keepdims": True}},
            illegal={"axis": {"axis": each(2, -3)}},
            reference=numpy(function),
            returns=lambda: "bool",
            accuracy=EXACT,
            dtypes=dtypes.ALL,
            differentiable=DISCRETE,
        )
        for name, function, usual in (("_npi_all", np.all, True), ("_npi_any", np.any, False))
    ),
    Op(
        "norm",
        args={"data,axis": reduction_axes(), "ord": each(2, 1)},
        variations={
            "keepdims": {"keepdims": True},
            "result": {"out_dtype": "float64"},
            "narrower": {
                "data,ord": (WHOLE_NUMBERS, 1),
                "out_dtype": each("float16", "float32", "int8", "int32", "int64"),
            },
        },
        illegal={"axis": {"axis": 2}, "ord": {"ord": 3}},
        reference=norm,
        returns=lambda data, out_dtype=None: out_dtype or data,
        accuracy=ACCUMULATING,
        sparse=True,
    ),
    Op(
        "_square_sum",
        args={
            "data": normal(5, WIDE, storage="row_sparse"),
            "axis,keepdims": rows((0, False), (1, False), (1, True)),
        },
        variations={"exclude": {"exclude": True}},
        reference=classic(lambda data, **axes: np.sum(data**2, **axes)),
        accuracy=ACCUMULATING,
    ),
]
