"""Operators that select elements."""

from collections.abc import Sequence

import numpy as np

from opcfg.catalog.shapes import movement
from opcfg.catalog.templates import WIDE, K, M, N, along
from opcfg.numerics.arrays import Array
from opcfg.spec import DROP, EXACT, Op, constant, each, indices, normal, rows

Bounds = Sequence[int | None]


def slice_by_bounds(data: Array, begin: Bounds, end: Bounds, step: Bounds = ()) -> Array:
    return data[tuple(map(slice, begin, end, step or [None] * len(begin)))]


def classic_where(condition: Array, x: Array, y: Array) -> Array:
    """A vector as the condition chooses whole rows."""
    return np.where(along(condition, 0, x.ndim) if condition.ndim == 1 else condition, x, y)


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
        reference=slice_by_bounds,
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
        reference=lambda a, indices, axis, mode: np.take(a, indices.astype(int), axis, mode=mode),
    ),
    Op(
        "Embedding",
        args={
            "data": indices(N, 4, high=7, dtype="float32"),
            "weight": normal(7, WIDE),
            "input_dim,output_dim": (7, WIDE),
        },
        reference=lambda data, weight: weight[data.astype(int)],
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
        illegal={"shapes": {"y": normal(3, 1)}, "condition": {"condition": indices(4, high=2)}},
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
]
