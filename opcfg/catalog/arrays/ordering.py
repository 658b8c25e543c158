"""Sorting, and the places of extremes."""

from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.catalog.arrays.reduction import numpy
from opcfg.catalog.shared.arithmetic import often_equal
from opcfg.catalog.shared.templates import WIDE, K, N, at_least_1d, pinned
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import undefined_where
from opcfg.spec import DROP, EXACT, Axis, Op, dtypes, each, normal, rows
from opcfg.spec.op import NO_BACKWARD


def classic_place(find: Any) -> Any:
    """The classic interface does not say where NaN ranks."""

    def reference(data: Array, axis: int | None = None, keepdims: bool = False) -> Array:
        has_nan = np.isnan(data).any(axis, keepdims=keepdims)
        return at_least_1d(undefined_where(has_nan, find(data, axis, keepdims=keepdims)))

    return reference


def _order(data: Array, axis: int, is_ascend: bool) -> Array:
    """Equal values keep their order."""
    if is_ascend:
        return np.argsort(data, axis, kind="stable")
    return np.flip(
        data.shape[axis] - 1 - np.argsort(np.flip(data, axis), axis, kind="stable"), axis
    )


def _is_tied(ranked: Array, axis: int) -> Array:
    is_tied = np.zeros(ranked.shape, bool)
    same = np.moveaxis(ranked, axis, 0)[1:] == np.moveaxis(ranked, axis, 0)[:-1]
    np.moveaxis(is_tied, axis, 0)[1:] |= same
    np.moveaxis(is_tied, axis, 0)[:-1] |= same
    return is_tied


def top(
    data: Array,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: str = "indices",
    is_ascend: bool = False,
) -> Any:
    """Which of several equal values comes first is open, and so is the rank of NaN."""
    shape = data.shape
    data, axis = (data.ravel(), 0) if axis is None else (data, axis)
    order = _order(data, axis, is_ascend)
    ranked = np.take_along_axis(data, order, axis)
    has_nan = np.broadcast_to(np.isnan(data).any(axis, keepdims=True), data.shape)
    is_tied = _is_tied(ranked, axis)
    first = np.arange(k if k > 0 else data.shape[axis])
    if ret_typ == "mask":
        mask, is_open = np.zeros(data.shape, int), np.zeros(data.shape, bool)
        np.put_along_axis(mask, order.take(first, axis), 1, axis)
        np.put_along_axis(is_open, order, is_tied & (ranked == ranked.take(first[-1:], axis)), axis)
        return undefined_where(is_open | has_nan, mask).reshape(shape)
    values = undefined_where(has_nan, ranked).take(first, axis)
    places = undefined_where(has_nan | is_tied, order).take(first, axis)
    return {"value": values, "indices": places, "both": (values, places)}[ret_typ]


def sort(data: Array, axis: int | None = -1, is_ascend: bool = True) -> Array:
    """Rising, it is also NumPy's `sort`, which puts NaN last."""
    if is_ascend and np.isnan(data).any():
        return np.sort(data, axis)
    return np.asanyarray(top(data, axis, 0, "value", is_ascend))


def untied(
    data: Array,
    head: Array,
    is_ascend: bool,
    axis: int | None = -1,
    k: int = 0,
    ret_typ: str = "value",
) -> Array:
    """Tied elements may take each other's gradients in any order."""
    if ret_typ in ("indices", "mask"):
        return 0 * data
    data, axis = (data.ravel(), 0) if axis is None else (data, axis)
    order = _order(data, axis, is_ascend)
    ranked = np.take_along_axis(data, order, axis)
    weights = np.zeros(data.shape)
    np.moveaxis(weights, axis, 0)[: k or None] = np.moveaxis(head, axis, 0)
    return undefined_where(_is_tied(ranked, axis), ranked * weights)


def top_dtypes(data: str, ret_typ: str = "indices", dtype: str = "float32") -> Any:
    return {"indices": dtype, "both": (data, dtype)}.get(ret_typ, data)


def unique(data: Array, axis: int | None = None, **wanted: bool) -> Any:
    """NumPy before 1.21, which MXNet follows, counts each NaN as a value of its own."""
    return np.unique(data, axis=axis, equal_nan=False, **wanted)  # type: ignore[call-overload]


SHORT = pinned(normal(2, 5))
TOO_NARROW: dict[str, Any] = {"narrow": {"data": normal(1, 4099), "dtype": "float16"}}
"""An error is documented for a dtype that does not hold every index."""
RANKED = Axis("K", 5, least=3)
along_an_axis = Op(
    "along_an_axis",
    abstract=True,
    args={
        "data,axis": rows(
            last=(normal(N, RANKED), -1),
            first=(normal(RANKED, WIDE), 0),
            middle=(normal(2, RANKED, 4), 1),
            negative=(normal(2, RANKED, 3, 2), -3),
        )
    },
    illegal={"axis": {"axis": each(2, -3)}},
    accuracy=EXACT,
    dtypes=dtypes.NUMBERS,
)
placing = Op(
    "placing",
    based_on=along_an_axis,
    abstract=True,
    variations={
        "keepdims": {"keepdims": True},
        # The extreme is last, at a place that a narrow type may not hold.
        "rising": {"data": replace(normal(1, K), fill=lambda rng, size: _last_alone(size, 9))},
        "falling": {"data": replace(normal(1, K), fill=lambda rng, size: _last_alone(size, 0))},
    },
    illegal={"nothing": {"data": normal(2, 0)}},
    differentiable=NO_BACKWARD,
)
sorting = Op(
    "sorting",
    based_on=along_an_axis,
    abstract=True,
    args={"is_ascend": each(True, False)},
    variations={"flat": {"data,axis": (normal(2, RANKED), None)}},
)


def _last_alone(size: tuple[int, ...], last: float) -> Array:
    return np.where(np.arange(size[-1]) == size[-1] - 1, last, 4.0)


ENTRIES = [
    *(
        Op(
            name,
            based_on=placing,
            variations={"flat": {"data,axis": (SHORT, DROP)}},
            illegal={"narrow": {"data": normal(1, 4099, dtype="float16")}},
            reference=classic_place(getattr(np, name)),
            dtypes=dtypes.FLOATS[:2],
        )
        for name in ("argmax", "argmin")
    ),
    Op(
        "argmax_channel",
        args={"data": normal(N, K)},
        reference=lambda data: classic_place(np.argmax)(data, 1),
        accuracy=EXACT,
        dtypes=dtypes.FLOATS[:2],
        differentiable=NO_BACKWARD,
    ),
    *(
        Op(
            f"_npi_{name}",
            based_on=placing,
            variations={"flat": {"data,axis": (normal(2, K), None)}},
            reference=numpy(getattr(np, name)),
            returns=lambda: "int64",
        )
        for name in ("argmax", "argmin")
    ),
    Op(
        "sort",
        based_on=sorting,
        variations={"default-axis": {"axis": DROP}},
        reference=sort,
        objective=untied,
    ),
    Op(
        "argsort",
        based_on=sorting,
        variations={
            "result": {"dtype": each("int32", "int64", "float64")},
            "narrow": {"data": SHORT, "dtype": each("float16", "uint8")},
        },
        illegal=TOO_NARROW,
        reference=lambda data, axis, is_ascend: top(data, axis, 0, "indices", is_ascend),
        returns=top_dtypes,
        differentiable=NO_BACKWARD,
    ),
    Op(
        "topk",
        based_on=sorting,
        args={"ret_typ": each("value", "both", "indices", "mask"), "k": each(1, 3, 0)},
        variations={
            "result": {"dtype": "int32", "ret_typ": each("indices", "both")},
            "narrow": {
                "data,ret_typ": (SHORT, "indices"),
                "dtype": each("float16", "float64", "int64", "uint8"),
            },
            "few": {"data": normal(2, 67), "k": 3, "ret_typ": "both"},  # takes a partial sort
        },
        pairwise=True,
        illegal={"k": {"k": 6}, "narrow": {**TOO_NARROW["narrow"], "ret_typ": "indices"}},
        reference=top,
        objective=untied,
        returns=top_dtypes,
        differentiable=1,
    ),
    Op(
        "_npi_unique",
        args={
            "data,axis": rows(
                distinct=(normal(N, 3), None),
                flat=(often_equal(N, WIDE), None),
                rows=(often_equal(WIDE, 1, 2), 0),
                columns=(often_equal(2, WIDE), -1),
            ),
            "return_index,return_inverse,return_counts": rows(
                all=(True, True, True), values=(False, False, False), counts=(False, False, True)
            ),
        },
        reference=unique,
        returns=lambda data: (data, "int64", "int64", "int64"),
        accuracy=EXACT,
        dtypes=dtypes.NUMBERS,
        differentiable=NO_BACKWARD,
    ),
]
