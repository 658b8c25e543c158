"""Operators that select elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opcfg.catalog.arrays.shapes import movement
from opcfg.catalog.shared import storages
from opcfg.catalog.shared.arithmetic import often_equal
from opcfg.catalog.shared.templates import HASHES, WIDE, K, M, N, along, pinned
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import require
from opcfg.spec import (
    DROP,
    EXACT,
    Op,
    Tensor,
    constant,
    derived,
    dtypes,
    each,
    indices,
    normal,
    rows,
)
from opcfg.spec.op import DISCRETE, NO_BACKWARD

Bounds = Sequence[int | None]


def boolean_mask(data: Array, index: Array, axis: int = 0) -> Array:
    require(index.shape == (data.shape[axis],), "the mask has one flag for each slice")
    return data.take(np.flatnonzero(index), axis)


def slice_by_bounds(data: Array, begin: Bounds, end: Bounds, step: Bounds = ()) -> Array:
    return data[tuple(map(slice, begin, end, step or [None] * len(begin)))]


def classic_where(condition: Array, x: Array, y: Array) -> Array:
    """A vector as the condition chooses whole rows."""
    require(condition.shape in (x.shape, x.shape[:1]) and x.shape == y.shape, "nothing broadcasts")
    return np.where(along(condition, 0, x.ndim) if condition.ndim == 1 else condition, x, y)


def embed(data: Array, weight: Array) -> Array:
    return weight.take(data.astype(int), 0, mode="clip")


def slice_like(data: Array, shape_like: Array, axes: Sequence[int] = ()) -> Array:
    for axis in axes or range(data.ndim):
        data = data.take(np.arange(shape_like.shape[axis]), axis)
    return data


def take(a: Array, indices: Array, axis: int, mode: Any) -> Array:
    """NumPy wraps by adding the size again and again, which takes minutes for a hash."""
    chosen = indices.astype(int)
    return np.take(a, chosen % max(a.shape[axis], 1) if mode == "wrap" else chosen, axis, mode=mode)


def pick(
    data: Array, index: Array, axis: int | None = -1, keepdims: bool = False, mode: str = "clip"
) -> Array:
    if axis is None:
        return data.ravel().take(index.astype(int), mode="wrap" if mode == "wrap" else "clip")
    size, places = data.shape[axis], index.astype(int)
    places = places % size if mode == "wrap" else places.clip(0, size - 1)
    picked = np.take_along_axis(data, np.expand_dims(places, axis), axis)
    return picked if keepdims else picked.squeeze(axis)


def gather(data: Array, indices: Array) -> Array:
    return np.atleast_1d(data[tuple(indices.astype(int))])


def crop(
    data: Sequence[Array], offset: Any = (0, 0), h_w: Any = (), center_crop: bool = False
) -> Array:
    size = np.array(data[1].shape[2:] if data[1:] else h_w)
    start = (data[0].shape[2:] - size) // 2 if center_crop else np.array(offset)
    return data[0][(..., *map(slice, start, start + size))]


def delete(
    arr: Array, obj: Any = None, int_ind: Any = None, axis: Any = None, **span: Any
) -> Array:
    return np.delete(arr, places_named(obj, int_ind, **span), axis)


def places_named(
    obj: Any, int_ind: Any, start: Any = None, stop: Any = None, step: Any = None
) -> Any:
    """NumPy's `obj`, which MXNet takes as a tensor, a number or the three parts of a slice."""
    return slice(start, stop, step) if step else int_ind if obj is None else obj


def places(values: Any, dtype: str = "int64") -> Tensor:
    return constant(values, dtype=dtype, role="index")


ENTRIES = [
    Op(
        "slice",
        based_on=movement,
        args={
            "data": normal(N, 7, WIDE),
            "begin,end,step": rows(
                box=((None, 1, 2), (None, 5, 18), DROP),
                leading=((None, 2), (None, 3), DROP),
                negative=((None, -5, -4), (None, -1, None), DROP),
                strided=((None, 0, 1), (None, 7, 17), (1, 2, 3)),
                backwards=((None, 5, None), (None, 1, None), (-1, -2, -1)),
                past_the_end=((None, 2, 3), (None, 100, 200), DROP),
            ),
        },
        illegal={"no-step": {"step": (1, 0, 1)}, "rank": {"begin,end": ((0,) * 4, (1,) * 4)}},
        variations={
            "matrix": {"data,begin,end": (normal(7, WIDE), (1, 2), (5, 18))},
            "before_the_start": {"data,begin,end": (normal(7, WIDE), (-100, 2), (5, 18))},
        },
        reference=slice_by_bounds,
        sparse=storages.of_slice,
    ),
    Op(
        "take",
        based_on=movement,
        args={
            "a": normal(K, 3, 4),
            "axis": each(0, 1, -1),
            "mode,indices": rows(
                clip=("clip", indices(N, 4, low=-3, high=8, dtype="float32")),
                wrap=("wrap", indices(N, 4, low=-9, high=12, dtype="int32")),
                checked=("raise", constant([0, 0], dtype="int64", role="index")),
            ),
        },
        variations={
            "table": {"a": normal(7, WIDE), "indices": indices(M, high=7, dtype="int64")},
            "scalar": {"indices": indices((), high=5, dtype="int32")},
            "from-the-end": {"a,mode,indices": (pinned(normal(5, 3)), "raise", places([-1, 2]))},
            "hashed": {
                "a,indices": (pinned(normal(5, 3)), HASHES),
                "mode": each("clip", "wrap"),
                "axis": each(0, 1),
            },
        },
        illegal={
            "out-of-range": {
                "mode": "raise",
                "axis": each(0, 1),
                "indices": constant([0, 5], role="index"),
            },
            "nothing-to-take": {"a": normal(0, 3), "indices": constant([0], role="index")},
            "axis": {"axis": 3},
        },
        reference=take,
    ),
    Op(
        "Embedding",
        args={
            "data": indices(N, 4, high=7, dtype="float32"),
            "weight": normal(7, WIDE),
            "input_dim,output_dim": (7, WIDE),
        },
        variations={
            "integers": {"data": indices(M, low=-2, high=10, dtype="int32")},
            "hashed": {"data": HASHES},
            "type": {
                "data": places([[2, 0], [6, 2]], "float32"),
                "dtype": each(*dtypes.FLOATS[1:], "int8", "uint8", "int32", "int64"),
                "weight": derived(lambda dtype: pinned(indices(7, WIDE, high=99), dtype)),
            },
        },
        reference=embed,
        accuracy=EXACT,
    ),
    Op(
        "where",
        based_on=movement,
        args={
            "condition": rows(
                elements=indices(M, WIDE, low=-1, high=2, dtype="float32"),
                rows=indices(M, high=2, dtype="int32"),
                fractions=normal(M, WIDE, role="index", dtype="float32"),
            ),
            "x": normal(M, WIDE),
            "y": normal(M, WIDE),
        },
        illegal={
            "shapes": {"y": normal(3, 1)},
            "condition": {"condition": indices(4, high=2)},
            "rank": {
                "condition": each(higher=indices(3, WIDE, 2, high=2), lower=indices((), high=2))
            },
        },
        reference=classic_where,
    ),
    Op(
        "_npi_where",
        based_on=movement,
        args={
            "condition,x,y": rows(
                same=(indices(M, WIDE, high=2, dtype="bool"), normal(M, WIDE), normal(M, WIDE)),
                mask=(indices(2, 1, 5, high=2, dtype="bool"), normal(2, M, 5), normal(2, M, 5)),
                values=(indices(2, 3, 5, high=2, dtype="bool"), normal(3, 1), normal(2, 1, 5)),
                scalar=(indices(3, 4, high=2, dtype="bool"), normal(3, 4), normal(())),
                numbers=(indices(3, 4, low=-1, high=2, dtype="float32"), normal(3, 4), normal(4)),
            )
        },
        illegal={"shapes": {"y": normal(3, 4)}},
        reference=lambda condition, x, y: np.where(condition, x, y),
    ),
    *(
        Op(
            name,
            based_on=movement,
            args={
                "condition": indices(M, 1, high=2, dtype="bool"),
                tensor: normal(M, WIDE),
                "scalar": 3,
            },
            reference=function,
            dtypes=dtypes.NUMBERS,
        )
        for name, tensor, function in (
            (
                "_npi_where_lscalar",
                "x",
                lambda condition, x, scalar: np.where(condition, scalar, x),
            ),
            (
                "_npi_where_rscalar",
                "y",
                lambda condition, y, scalar: np.where(condition, y, scalar),
            ),
        )
    ),
    Op(
        "_npi_where_scalar2",
        args={"condition": indices(M, WIDE, high=2, dtype="bool"), "x,y": (2.5, -3)},
        reference=lambda condition, x, y: np.where(condition, x, y),
        returns=lambda: "float32",
        accuracy=EXACT,
        dtypes=["float32"],
    ),
    Op(
        "_contrib_SparseEmbedding",
        based_on="Embedding",
        args={"weight": normal(7, WIDE, storage="row_sparse")},
        variations={
            "integers": {"data": indices(M, high=7, dtype="int32")},
            "hashed": DROP,
            "type": {
                "data": places([[2, 0], [6, 2]], "float32"),
                "dtype": each(*dtypes.FLOATS[1:], "int8", "uint8", "int32", "int64"),
                "weight": derived(
                    lambda dtype: pinned(indices(7, WIDE, high=99, storage="row_sparse"), dtype)
                ),
            },
        },
        reference=embed,
        dtypes=["float32"],
    ),
    Op(
        "slice_axis",
        based_on=movement,
        args={
            "data": normal(N, 7, 5),
            "axis,begin,end": rows((1, 2, 5), (-1, 1, None), (1, -4, -1), (2, 0, 5)),
        },
        illegal={"axis": {"axis": 3}, "backwards": {"begin,end": (5, 2)}, "end": {"end": 8}},
        reference=lambda data, axis, begin, end: data.take(
            range(data.shape[axis])[begin:end], axis
        ),
    ),
    Op(
        "slice_like",
        based_on=movement,
        args={
            "data": normal(4, 7, 5),
            "shape_like": normal(2, 3, 4),
            "axes": each(DROP, (1,), (0, -1)),
        },
        illegal={"larger": {"shape_like": normal(5, 3, 4)}, "axis": {"axes": (3,)}},
        reference=slice_like,
    ),
    Op(
        "Crop",
        args={
            "data,h_w": rows(
                size=((normal(N, 3, 7, 6),), (4, 3)),
                like=((normal(N, 3, 7, 6), normal(N, 1, 3, 4)), DROP),
            ),
            "offset,center_crop": rows(corner=DROP, offset=((2, 1), False), centre=(DROP, True)),
        },
        illegal={"outside": {"offset": (4, 0)}},
        reference=crop,
        accuracy=EXACT,
        dtypes=["float32"],
    ),
    Op(
        "pick",
        based_on=movement,
        args={
            "data,index,axis": rows(
                last=(normal(N, K), indices(N, low=-2, high=7, dtype="float32"), -1),
                first=(normal(K, WIDE), indices(WIDE, low=-7, high=12, dtype="int32"), 0),
                middle=(normal(2, K, 4), indices(2, 4, low=-2, high=7, dtype="int64"), 1),
            ),
            "mode": each("clip", "wrap"),
        },
        variations={
            "keepdims": {"keepdims": True},
            "flat": {"data,index,axis": (pinned(normal(2, 5)), places([7]), None)},
            "hashed": {"data,index": (pinned(normal(4, 5)), HASHES), "mode": each("clip", "wrap")},
        },
        illegal={
            "axis": {"axis": 2},
            "nothing-to-take": {"data,index": (normal(1, 0), places([0]))},
        },
        reference=pick,
    ),
    Op(
        "batch_take",
        based_on=movement,
        args={"a": normal(M, 5), "indices": indices(M, high=5, dtype="int32")},
        reference=lambda a, indices: pick(a, indices),
        differentiable=NO_BACKWARD,
    ),
    Op(
        "gather_nd",
        based_on=movement,
        args={
            "data": normal(3, 4, 5),
            "indices": rows(
                rows=indices(2, M, high=3, dtype="int32"),
                cells=indices(3, 2, 4, high=3, dtype="int64"),
                negative=indices(1, 7, low=-3, high=3, dtype="int64"),
            ),
        },
        variations={"floats": {"indices": indices(2, 4, high=3, dtype="float32")}},
        illegal={"out-of-range": {"indices": each(above=places([[3]]), below=places([[-4]]))}},
        reference=gather,
    ),
    Op(
        "_npi_advanced_indexing_multiple",
        based_on="gather_nd",
        variations={"floats": DROP},
        reference=gather,
    ),
    Op(
        "_npi_advanced_indexing",
        based_on=movement,
        args={
            "data": normal(5, 4),
            "indices": rows(
                mask=places([True, False, True, True, False], "bool"),
                rows=places([3, 0, 3]),
                matrix=indices(2, 3, high=5, dtype="int32"),
            ),
        },
        variations={"negative": {"data,indices": (pinned(normal(5, 4)), places([-1, 2]))}},
        illegal={"out-of-range": {"indices": places([5])}},
        reference=lambda data, indices: data[indices],
    ),
    Op(
        "_contrib_boolean_mask",
        based_on=movement,
        args={
            "data": normal(5, 4),
            "index": rows(
                flags=places([True, False, True, True, False], "bool"),
                numbers=places([0, 1, 0, 0, 1], "float32"),
                any_number=places([0, 2, 0, -1, 1], "int32"),
                none=places([0] * 5, "int32"),
            ),
        },
        variations={"axis": {"data,axis": (pinned(normal(5, 5)), 1)}},
        illegal={"length": {"index": places([1, 0], "int32")}},
        reference=boolean_mask,
    ),
    Op(
        "_npi_delete",
        based_on=movement,
        args={
            "arr": normal(5, 6),
            "obj,int_ind,start,stop,step": rows(
                number=(DROP, 2, DROP, DROP, DROP),
                negative=(DROP, -1, DROP, DROP, DROP),
                span=(DROP, DROP, 1, 5, 2),
                backwards=(DROP, DROP, 4, 0, -3),
                tensor=(places([3, 0, 3]), DROP, DROP, DROP, DROP),
            ),
            "axis": each(0, -1, DROP),
        },
        variations={
            "from-the-end": {"arr,obj,int_ind": (pinned(normal(5, 6)), places([-1, 1]), DROP)}
        },
        illegal={"out-of-range": {"int_ind": 5}, "axis": {"axis": 2}},
        reference=delete,
        dtypes=dtypes.NUMBERS,
        differentiable=NO_BACKWARD,
    ),
    Op(
        "_npx_nonzero",
        based_on=movement,
        args={"x": each(often_equal(M, WIDE), often_equal(2, 3, 4), often_equal(WIDE))},
        reference=lambda x: np.argwhere(x),
        returns=lambda: "int64",
        differentiable=DISCRETE,
    ),
]
