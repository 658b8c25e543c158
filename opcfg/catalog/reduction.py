"""Reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.templates import M, at_least_1d, floating, reduction_axes, truncated_divide
from opcfg.numerics.arrays import Array
from opcfg.spec import ACCUMULATING, Op, dtypes, each, normal

Axes = int | tuple[int, ...] | None


def classic(reduce: Callable[..., Any]) -> Callable[..., Array]:
    """Gives a NumPy reduction the classic interface: `exclude`, and no 0-d results."""

    def reference(
        data: Array, axis: Axes = None, keepdims: bool = False, exclude: bool = False
    ) -> Array:
        if exclude and axis is not None:
            axis = tuple(np.delete(np.arange(data.ndim), axis))
        return at_least_1d(reduce(data, axis=axis, keepdims=keepdims))

    return reference


def mean(data: Array, **axes: Any) -> Array:
    total = np.sum(data, **axes)
    return truncated_divide(total, np.sum(np.ones_like(data), **axes))


def numpy_sum(a: Array, axis: Axes = None, keepdims: bool = False, initial: float = 0) -> Array:
    return np.sum(a, axis, keepdims=keepdims, initial=initial)


def numpy_mean(a: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    return mean(1.0 * a, axis=axis, keepdims=keepdims)


classic_reduction = Op(
    "classic_reduction",
    abstract=True,
    args={"data,axis": reduction_axes()},
    variations={
        "keepdims": {"data": normal(2, M, 4), "keepdims": True, "axis": each(1, (0, -1), None)},
        "exclude": {
            "data": normal(2, M, 4),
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
        "keepdims": {"a": normal(2, M, 4), "keepdims": True, "axis": each(1, (0, -1), None)},
        "no-axes": {"axis": ()},
    },
    illegal={"axis": {"axis": each(2, -3, (1, 1))}},
    accuracy=ACCUMULATING,
    dtypes=dtypes.ALL,
)
WIDER = {"result": {"dtype": each("float32", "float64")}}

ENTRIES = [
    Op("sum", based_on=classic_reduction, reference=classic(np.sum)),
    Op("mean", based_on=classic_reduction, reference=classic(mean), dtypes=dtypes.FLOATS),
    Op(
        "_npi_sum",
        based_on=numpy_reduction,
        variations={**WIDER, "initial": {"initial": 3}},
        reference=numpy_sum,
        returns=lambda a, dtype=None: dtype or ("int64" if a == "bool" else a),
    ),
    Op(
        "_npi_mean",
        based_on=numpy_reduction,
        variations=WIDER,
        reference=numpy_mean,
        returns=lambda a, dtype=None: dtype or floating(a),
    ),
]
