"""Operators that repeat, reverse, pad or cut out a tensor's elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opcfg.catalog.arrays.shapes import CUBE, movement
from opcfg.catalog.shared.templates import WIDE, M, N, pinned
from opcfg.numerics.arrays import Array
from opcfg.spec import ACCUMULATING, DROP, Axis, Op, dtypes, each, normal, rows
from opcfg.spec.op import NO_BACKWARD

Sizes = Sequence[int]


def stretched(data: Array, axes: Any, sizes: Any) -> Array:
    shape = np.array(data.shape)
    shape[np.array(axes)] = sizes
    return np.broadcast_to(data, tuple(shape))


def broadcast_to(data: Array, shape: Sizes) -> Array:
    """In the classic interface, 0 keeps a size."""
    return np.broadcast_to(data, [new or old for new, old in zip(shape, data.shape, strict=True)])


def broadcast_like(lhs: Array, rhs: Array, lhs_axes: Sizes = (), rhs_axes: Sizes = ()) -> Array:
    if not lhs_axes:
        return np.broadcast_to(lhs, rhs.shape)
    return stretched(lhs, lhs_axes, [rhs.shape[axis] for axis in rhs_axes])


def pad(
    data: Array, pad_width: Any, mode: Any, constant_values: float = 0, reflect_type: str = "even"
) -> Array:
    extra: dict[str, Any] = {"constant_values": constant_values} if mode == "constant" else {}
    extra |= {"reflect_type": "odd"} if reflect_type == "odd" else {}
    return np.pad(data, np.reshape(pad_width, (-1, 2)), mode, **extra)


def diag(data: Array, k: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return np.diag(data, k) if data.ndim == 1 else np.diagonal(data, k, axis1, axis2)


def fill_diagonal(a: Array, val: Sequence[float], wrap: bool = False) -> Array:
    np.fill_diagonal(a, val, wrap)
    return a


def make_diagonal(A: Array, offset: int) -> Array:
    return _placed(A, np.eye(A.shape[-1] + abs(offset), k=offset, dtype=bool))


def _upright(A: Array, offset: int, lower: bool) -> Array:
    """An upper triangle is packed as its transpose. `lower` counts only without an offset."""
    return A if offset < 0 or (lower and not offset) else A.swapaxes(-1, -2)


def make_triangle(A: Array, offset: int, lower: bool) -> Array:
    side = int(np.sqrt(2 * A.shape[-1]))
    return _upright(
        _placed(A, np.tri(side + abs(offset), k=-abs(offset), dtype=bool)), offset, lower
    )


def extract_triangle(A: Array, offset: int, lower: bool) -> Array:
    return _upright(A, offset, lower)[..., np.tri(A.shape[-1], k=-abs(offset), dtype=bool)]


def _placed(values: Array, where: Array) -> Array:
    out = np.zeros(values.shape[:-1] + where.shape, like=values)
    out[..., where] = values
    return out


SIDE = Axis("M", 3, short=True)
flipping = Op(
    "reverse",
    based_on=movement,
    args={"data": normal(N, 3, 4), "axis": each((1,), (0, 2))},
    illegal={"axis": {"axis": (3,)}},
    reference=lambda data, axis: np.flip(data, axis),
)
banded = Op(
    "banded",
    based_on=movement,
    abstract=True,
    args={
        "data": rows(wide=normal(SIDE, 5), tall=normal(5, 3), vector=normal(SIDE)),
        "k": each(0, 1, -2),
    },
)
diagonal = Op(
    "_npi_diagonal",
    based_on=movement,
    args={
        "data,axis1,axis2": rows(
            matrix=(normal(M, 5), 0, 1),
            swapped=(normal(3, 5), 1, 0),
            outer=(normal(4, N, 3), 0, 2),
            negative=(normal(2, 3, 4, 5), -1, 1),
        ),
        "offset": each(0, 1, -2),
    },
    illegal={"same-axis": {"axis2": 0}, "axis": {"axis2": 2}},
    reference=lambda data, offset, axis1, axis2: np.diagonal(data, offset, axis1, axis2),
)
square = Op(
    "square_matrices",
    based_on=movement,
    abstract=True,
    args={"A": each(normal(N, 4, 4), normal(4, 4)), "offset": each(0, 1, -2)},
    dtypes=dtypes.FLOATS[:2],
)
TRIANGLES = {"offset,lower": rows((0, True), (0, False), (1, True), (-2, False))}

ENTRIES = [
    flipping,
    Op(
        "_npi_flip",
        based_on=flipping,
        variations={"negative": {"axis": (-1,)}},
        reference=flipping.reference,
    ),
    Op(
        "_npi_roll",
        based_on=movement,
        args={
            "data": normal(N, 3, 4),
            "shift,axis": rows(
                one=((1,), (1,)),
                back=((-5,), (-1,)),
                two=((1, 2), (0, 2)),
                shared=((2,), (1, 2)),
                twice=((1, 2), (2, 2)),
                flat=((7,), DROP),
            ),
        },
        illegal={"axis": {"axis": (3,)}},
        reference=lambda data, shift, axis=None: np.roll(data, shift, axis),
    ),
    Op(
        "_npi_rot90",
        based_on=movement,
        args={
            "data": normal(N, 3, 4),
            "k": each(1, 2, 3, 4, -1),
            "axes": each((0, 1), (2, 1), (-1, 0)),
        },
        illegal={"axes": {"axes": each((1, 1), (0, 3))}},
        reference=lambda data, k, axes: np.rot90(data, k, axes),
    ),
    Op(
        "repeat",
        based_on=movement,
        args={"data": normal(N, 3, 4), "repeats": each(2, 1), "axis": each(1, 0, -1, DROP)},
        illegal={"axis": {"axis": 3}, "negative": {"repeats": -1}},
        reference=lambda data, repeats, axis=None: np.repeat(data, repeats, axis),
    ),
    Op(
        "_npi_repeats",
        based_on=movement,
        args={
            "data": normal(2, 3),
            "repeats,axis": rows(
                even=((2,), 1),
                first=((1, 3), 0),
                each=((2, 2, 2), 1),
                uneven=((2, 0, 1), -1),
                flat=((2,), DROP),
            ),
        },
        illegal={"axis": {"axis": 2}},
        reference=lambda data, repeats, axis=None: np.repeat(data, repeats, axis),
    ),
    Op(
        "tile",
        based_on=movement,
        args={"data": normal(N, 3), "reps": each((2, 3), (2,), (2, 1, 2), (1, 1))},
        variations={
            "rank4": {"data": normal(2, 1, 3, 2), "reps": (1, 2, 2, 2)},
            "every-axis": {
                "data": each(last=normal(3), first=normal(3, 1, 1, 1), none=normal(1)),
                "reps": (2, 3, 2, 2),
            },
        },
        reference=lambda data, reps: np.tile(data, reps),
    ),
    Op(
        "broadcast_to",
        based_on=movement,
        args={"data": normal(1, 3, 1), "shape": each((2, 3, 4), (1, 3, WIDE), (1, 3, 1))},
        variations={"kept": {"data,shape": (pinned(normal(1, 3, 1)), (2, 0, 4))}},
        illegal={"shape": {"shape": (2, 4, 4)}},
        reference=broadcast_to,
    ),
    Op(
        "_npi_broadcast_to",
        based_on="broadcast_to",
        args={"data": DROP, "array": normal(1, 3, 1)},
        variations={"kept": DROP, "rank": {"shape": (2, 2, 3, 4)}, "scalar": {"array": normal(())}},
        reference=lambda array, shape: np.broadcast_to(array, shape),
    ),
    Op(
        "broadcast_axis",
        based_on=movement,
        args={"data": normal(1, M, 1), "axis,size": rows((0, 2), (2, WIDE), ((0, 2), (2, 4)))},
        illegal={"axis": {"axis": each(1, 3)}},
        reference=lambda data, axis, size: stretched(data, axis, size),
    ),
    Op(
        "broadcast_like",
        based_on=movement,
        args={"lhs": normal(1, M, 1), "rhs": normal(N, M, 4)},
        variations={"axes": {"lhs_axes,rhs_axes": rows(((0,), (2,)), ((-1, 0), (0, -1)))}},
        illegal={"shape": {"rhs": normal(2, 4, 4)}},
        reference=broadcast_like,
    ),
    Op(
        "Pad",
        based_on=movement,
        args={
            "data,pad_width": rows(
                image=(normal(N, 3, 4, 5), (0, 0, 0, 0, 1, 2, 3, 0)),
                volume=(normal(N, 2, 3, 4, 3), (0, 0, 0, 0, 1, 2, 0, 3, 2, 1)),
            ),
            "mode": each("constant", "edge", "reflect"),
        },
        variations={"value": {"constant_value": 2.5}},
        illegal={
            "channels": {"pad_width": (0, 0, 1, 1, 0, 0, 0, 0)},
            "too-wide": {"mode": "reflect", "pad_width": (0, 0, 0, 0, 4, 0, 0, 0)},
        },
        reference=lambda data, pad_width, mode, constant_value=0: pad(
            data, pad_width, mode, constant_value
        ),
        dtypes=dtypes.FLOATS,
    ),
    Op(
        "_npi_pad",
        based_on=movement,
        args={
            "data,pad_width": rows(
                matrix=(normal(3, 4), ((1, 2), (2, 0))),
                cube=(CUBE, ((1, 0), (0, 2), (1, 1))),
                wider=(normal(3), (5, 4)),
            ),
            "mode": each("constant", "edge", "reflect", "symmetric", "maximum", "minimum"),
        },
        variations={
            "value": {"constant_values": 3},
            "odd": {
                "data,reflect_type": (pinned(normal(3, 4)), "odd"),
                "mode": each("reflect", "symmetric"),
            },
        },
        reference=pad,
        dtypes=dtypes.NUMBERS,
    ),
    Op(
        "_npi_tril",
        based_on=banded,
        variations={"cube": {"data": CUBE}},
        reference=lambda data, k: np.tril(data, k),
    ),
    Op("_npi_triu", based_on="_npi_tril", reference=lambda data, k: np.triu(data, k)),
    Op("_npi_diag", based_on=banded, reference=diag),
    Op("_npi_diagflat", based_on=banded, reference=lambda data, k: np.diagflat(data, k)),
    Op(
        "diag",
        based_on=banded,
        variations={"axes": {"data": CUBE, "axis1,axis2": rows((0, 2), (-1, 1)), "k": each(0, -1)}},
        reference=diag,
    ),
    diagonal,
    Op(
        "_npi_trace",
        based_on=diagonal,
        reference=lambda data, offset, axis1, axis2: np.trace(data, offset, axis1, axis2),
        accuracy=ACCUMULATING,
        dtypes=dtypes.NUMBERS,
    ),
    Op(
        "_npi_fill_diagonal",
        based_on=movement,
        args={
            "a,wrap": rows(
                wide=(normal(3, 5), False),
                tall=(normal(7, 3), False),
                wrapped=(normal(7, 3), True),
                cube=(normal(3, 3, 3), False),
            ),
            "val": each((9,), (7, 8)),
        },
        reference=fill_diagonal,
        in_place=[0],
        differentiable=NO_BACKWARD,
    ),
    Op(
        "_linalg_extractdiag",
        based_on=square,
        reference=lambda A, offset: np.diagonal(A, offset, -2, -1),
    ),
    Op(
        "_linalg_makediag",
        based_on=square,
        args={"A": each(normal(N, 3), normal(3))},
        reference=make_diagonal,
    ),
    Op(
        "_linalg_extracttrian",
        based_on=square,
        args=TRIANGLES,
        reference=extract_triangle,
    ),
    Op(
        "_linalg_maketrian",
        based_on=square,
        args={"A": each(normal(N, 6), normal(3)), **TRIANGLES},
        illegal={"size": {"A": normal(5)}},
        reference=make_triangle,
    ),
]
