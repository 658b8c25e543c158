"""Operators that join tensors or split them."""

from collections.abc import Sequence

import numpy as np

from opcfg.catalog.arrays.shapes import movement
from opcfg.catalog.shared import storages
from opcfg.catalog.shared.templates import WIDE, M, N, pinned
from opcfg.numerics.arrays import Array
from opcfg.spec import Op, each, normal, rows


def split(
    data: Array,
    indices: Sequence[int],
    axis: int = 1,
    sections: int = 0,
    squeeze_axis: bool = False,
) -> list[Array]:
    """`indices` holds where each part starts, so it begins with 0."""
    parts = np.split(data, sections or indices[1:], axis)
    return [part.squeeze(axis) if squeeze_axis else part for part in parts]


def stacking(name: str, **shapes: Sequence[tuple[int, ...]]) -> Op:
    tensors = {label: tuple(map(normal, parts)) for label, parts in shapes.items()}
    return Op(
        f"_npi_{name}",
        based_on=movement,
        args={"data": rows(**tensors, vectors=(normal(M),) * 2, scalars=(normal(()),) * 2)},
        illegal={"shapes": {"data": (normal(2, 3, 4), normal(3, 4, 5))}},
        reference=lambda data: getattr(np, name)(data),
    )


def splitting(name: str, axis: int) -> Op:
    return Op(
        name,
        based_on=movement,
        args={
            "data": normal(N, 6, 6),
            "sections,indices": rows(sections=(3, ()), indices=(0, (0, 1, 4))),
            "axis": axis,
        },
        reference=lambda data, indices, sections: split(
            data, indices, axis=axis, sections=sections
        ),
    )


ENTRIES = [
    Op(
        "Concat",
        based_on=movement,
        args={
            "data,dim": rows(
                channels=((normal(2, M, 4, 5), normal(2, 16, 4, 5)), 1),
                first=((normal(N, WIDE), normal(1, WIDE), normal(4, WIDE)), 0),
                negative=((normal(N, 3, 4), normal(N, 3, 1)), -1),
                vectors=((normal(M), normal(4)), 0),
                alone=((normal(2, 3),), 1),
            )
        },
        variations={
            "flat": {"data,dim": ((pinned(normal(2, 3)), pinned(normal(4))), None)},
            "flat-matrices": {"data,dim": ((pinned(normal(2, 3)), pinned(normal(3, 2))), None)},
            "rank7": {"data": (normal(2, 1, 3, 1, 2, 1, 2),) * 2},
        },
        illegal={"dim": {"dim": each(4, -5)}, "shapes": {"dim": 0}},
        reference=lambda data, dim: np.concatenate(data, dim),
        sparse=storages.of_concat,
    ),
    Op(
        "stack",
        based_on=movement,
        args={"data": (normal(N, 3, 4),) * 3, "axis": each(0, 2, 3, -1, -3)},
        variations={"alone": {"data": (normal(2, 3),)}, "scalar": {"data": (normal(()),) * 2}},
        illegal={"axis": {"axis": each(4, -5)}, "shapes": {"data": (normal(2, 3), normal(2, 4))}},
        reference=lambda data, axis: np.stack(data, axis),
    ),
    Op(
        "_split_v2",
        based_on=movement,
        args={
            "data": normal(N, 6, 4),
            "axis,sections,indices": rows(
                sections=(1, 3, ()),
                indices=(1, 0, (0, 1, 4)),
                negative=(-1, 2, ()),
                whole=(1, 1, ()),
            ),
        },
        variations={
            "squeeze": {"squeeze_axis": True, "axis,sections": rows((1, 6), (-1, 4))},
            "first": {"data": normal(4, WIDE), "axis": 0, "sections": 2},
            "elements": {"data": normal(3), "axis": 0, "sections": 3, "squeeze_axis": True},
        },
        illegal={"axis": {"axis": 3}, "squeeze": {"squeeze_axis": True}},
        reference=split,
    ),
    stacking("vstack", matrices=[(N, 4), (3, 4)], cubes=[(2, 3, 4), (1, 3, 4)]),
    stacking("hstack", matrices=[(N, 4), (N, 1)], cubes=[(2, 3, 4), (2, 1, 4)]),
    stacking("dstack", matrices=[(N, 4), (N, 4)], cubes=[(2, 3, 4), (2, 3, 1)]),
    stacking("column_stack", matrices=[(N, 4), (N, 1)], mixed=[(M,), (M, 2)]),
    splitting("_npi_hsplit", 1),
    splitting("_npi_dsplit", 2),
    Op(
        "SliceChannel",
        based_on=movement,
        args={"data": normal(N, 6, 4), "axis,num_outputs": rows((1, 3), (-1, 2), (1, 1))},
        variations={"squeeze": {"squeeze_axis": True, "axis,num_outputs": rows((1, 6), (-1, 4))}},
        illegal={"parts": {"num_outputs": each(4, 0)}, "axis": {"axis": 3}},
        reference=lambda data, num_outputs, **how: split(data, (), sections=num_outputs, **how),
    ),
    Op(
        "_rnn_param_concat",
        based_on=movement,
        args={"data": (normal(WIDE), normal(4), normal(6)), "dim": 0},
        reference=lambda data: np.concatenate(data),
    ),
]
