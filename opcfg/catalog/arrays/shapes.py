"""Operators that rearrange one tensor."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opcfg.catalog.shared.templates import WIDE, M, N, at_least_1d, elementwise_shapes, pinned
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import undefined_where
from opcfg.spec import DROP, EXACT, Op, constant, dtypes, each, normal, rows
from opcfg.spec.op import DISCRETE, NO_BACKWARD, NoGradient

_CLASSIC_CODES = {0: "copy", -2: "rest", -3: "merge", -4: "split"}
_NUMPY_CODES = {-2: "copy", -3: "skip", -4: "rest", -5: "merge", -6: "split"}


def reshape_by_codes(
    data: Array, target: Sequence[int], reverse: bool, codes: dict[int, str]
) -> Array:
    """Reads `target` against the old sizes from the left, or from the right if `reverse`."""
    direction = -1 if reverse else 1
    old, wanted, new = list(data.shape)[::direction], list(target)[::direction], []
    while wanted:
        size = wanted.pop(0)
        action = codes.get(size)
        count = {"rest": len(old), "merge": 2}.get(action or "", 1)
        taken, old = old[:count], old[count:]
        if action == "split":
            parts = [wanted.pop(0), wanted.pop(0)]
            new += [taken[0] // max(parts) if part == -1 else part for part in parts]
        elif action == "merge":
            new.append(math.prod(taken))
        elif action != "skip":
            new += taken if action else [size]
    return data.reshape(new[::direction])


def reshape(
    data: Array,
    shape: Sequence[int] | None = None,
    reverse: bool = False,
    target_shape: Sequence[int] = (),
    keep_highest: bool = False,
) -> Array:
    if shape is None:  # In the deprecated `target_shape`, 0 is the size to infer.
        reverse = False
        shape = [0] * keep_highest + [size or -1 for size in target_shape[keep_highest:]]
    return reshape_by_codes(data, shape, reverse, _CLASSIC_CODES)


def numpy_reshape(a: Array, newshape: Sequence[int], reverse: bool = False) -> Array:
    return reshape_by_codes(a, newshape, reverse, _NUMPY_CODES)


def space_to_depth(data: Array, block_size: int) -> Array:
    batch, channels, height, width = data.shape
    down, across = height // block_size, width // block_size
    blocks = data.reshape(batch, channels, down, block_size, across, block_size)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(batch, channels * block_size**2, down, across)


def depth_to_space(data: Array, block_size: int) -> Array:
    batch, depth, height, width = data.shape
    channels = depth // block_size**2
    blocks = data.reshape(batch, block_size, block_size, channels, height, width)
    shape = (batch, channels, height * block_size, width * block_size)
    return blocks.transpose(0, 3, 4, 1, 5, 2).reshape(shape)


def reshape_like(
    lhs: Array,
    rhs: Array,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Array:
    after = () if lhs_end is None else lhs.shape[lhs_end:]
    return lhs.reshape(lhs.shape[:lhs_begin] + rhs.shape[rhs_begin:rhs_end] + after)


movement = Op("movement", abstract=True, accuracy=EXACT, dtypes=dtypes.ALL)
CUBE = normal(2, 3, 4)
DEPRECATED_SHAPES = {"shape,target_shape": (DROP, (3, 0)), "keep_highest": each(False, True)}
PERMUTATIONS = rows(
    matrix=(normal(M, WIDE), (1, 0)),
    reversed=(normal(N, 3, 4), DROP),
    rotated=(normal(N, 3, 4), (1, 2, 0)),
    heads=(normal(2, 3, 4, 5), (0, 2, 1, 3)),
    negative=(CUBE, (-1, 0, -2)),
    identity=(CUBE, (0, 1, 2)),
    rank6=(normal(2, 1, 3, 2, 2, 3), (5, 0, 3, 1, 4, 2)),
    vector=(normal(M), DROP),
    scalar=(normal(()), DROP),
)
BAD_PERMUTATIONS = {"axes": {"axes": each((0, 0), (0, 2), (0,), (1, 0, 2))}}

ENTRIES = [
    Op(
        "_copy", based_on=movement, args={"data": elementwise_shapes()}, reference=lambda data: data
    ),
    Op("_copyto", based_on=movement, args={"data": normal(3, WIDE)}, reference=lambda data: data),
    Op(
        "_npi_share_memory",
        based_on=movement,
        args={"a,b": (replace(normal(3, 4), text="unshared"),) * 2},
        reference=lambda: False,
        returns=lambda: "bool",
        differentiable=DISCRETE,
    ),
    Op("_npi_copy", based_on=movement, args={"a": elementwise_shapes()}, reference=lambda a: a),
    Op(
        "Flatten",
        based_on=movement,
        args={"data": rows(image=normal(N, 3, M, 5), matrix=normal(3, WIDE), vector=normal(M))},
        reference=lambda data: data.reshape(len(data), math.prod(data.shape[1:])),
    ),
    Op(
        "Reshape",
        based_on=movement,
        args={
            "data,shape": rows(
                sizes=(normal(2, 3), (3, 2)),
                flat=(normal(N, 3, 4), (-1,)),
                copy=(normal(N, 3, 4), (0, 2, 6)),
                rest=(CUBE, (2, -2, 1)),
                merge=(normal(2, 3, 4, 5), (-3, -3)),
                split=(normal(2, 6, 4), (0, -4, -1, 2, 0)),
            )
        },
        variations={
            "reverse": {"data,shape,reverse": (normal(10, 5, 4), (-1, 0), True)},
            "deprecated": {"data": pinned(CUBE), **DEPRECATED_SHAPES},
        },
        illegal={"size": {"shape": each((2, 2), (4, 2), (4, -1), (-1, -1), (-4, 0, -1, -2))}},
        reference=reshape,
    ),
    Op(
        "_npx_reshape",
        based_on=movement,
        args={
            "a,newshape": rows(
                sizes=(normal(2, 3), (3, 2)),
                flat=(normal(N, 3, 4), (-1,)),
                copy=(normal(N, 3, 4), (-2, 2, 6)),
                skip=(normal(2, 1, 4), (-2, -3, -2)),
                rest=(CUBE, (-2, -4, 1)),
                merge=(normal(N, 3, 4, 5), (-5, -5)),
                split=(normal(2, 6, 4), (-2, -6, -1, 2, -2)),
                scalar=(normal(1, 1), ()),
            )
        },
        variations={"reverse": {"a,newshape,reverse": (normal(10, 5, 4), (-1, -2), True)}},
        illegal={"size": {"newshape": each((2, 2), (4, 2), (4, -1), (-1, -1), (-6, 0, -1, -4))}},
        reference=numpy_reshape,
    ),
    Op(
        "transpose",
        based_on=movement,
        args={"data,axes": PERMUTATIONS},
        only_if=lambda axes=(): min(axes, default=0) >= 0,  # only NumPy's documents negative axes
        illegal=BAD_PERMUTATIONS,
        reference=lambda data, axes=None: data.transpose(axes),
    ),
    Op(
        "_npi_transpose",
        based_on=movement,
        args={"a,axes": PERMUTATIONS},
        illegal=BAD_PERMUTATIONS,
        reference=lambda a, axes=None: a.transpose(axes),
    ),
    Op(
        "SwapAxis",
        based_on=movement,
        args={
            "data": normal(N, 3, 4, 5),
            "dim1,dim2": rows((1, 2), (0, 3), (2, 1), (-1, 1), (2, 2)),
        },
        illegal={"axis": {"dim2": 4}},
        reference=lambda data, dim1, dim2: data.swapaxes(dim1, dim2),
    ),
    Op(
        "expand_dims",
        based_on=movement,
        args={"data": normal(N, 3, 4), "axis": each(1, 0, 3, -1, -4)},
        variations={"scalar": {"data": normal(()), "axis": 0}},
        illegal={"axis": {"axis": each(4, -5)}},
        reference=lambda data, axis: np.expand_dims(data, axis),
    ),
    Op(
        "space_to_depth",
        based_on=movement,
        args={"data": normal(N, 2, 6, 12), "block_size": each(2, 3, 1)},
        illegal={"block": {"block_size": each(4, 0)}},
        reference=space_to_depth,
    ),
    Op(
        "Dropout",
        args={
            "data": normal(M, WIDE),
            "p,mode": rows(predict=(0.5, "training"), always=(0, "always")),
        },
        reference=lambda data, p, training, mode="training": undefined_where(
            (training or mode == "always") and p > 0, data
        ),
        accuracy=EXACT,
        differentiable=NoGradient("its mask is random, and Dropout.drawn follows that"),
    ),
    Op(
        "depth_to_space",
        based_on=movement,
        args={"data": normal(N, 36, 2, 3), "block_size": each(2, 3, 1)},
        illegal={"block": {"block_size": each(4, 0)}},
        reference=depth_to_space,
    ),
    Op(
        "_np_reshape",
        based_on=movement,
        args={
            "a,newshape": rows(
                sizes=(normal(2, 3), (3, 2)),
                flat=(normal(N, 3, 4), (-1,)),
                inferred=(normal(N, 3, 4), (2, -1, 3)),
                scalar=(normal(1, 1), ()),
            )
        },
        illegal={"size": {"newshape": each((2, 2), (4, 2), (4, -1), (-1, -1), (0, -1))}},
        reference=lambda a, newshape: a.reshape(newshape),
    ),
    Op(
        "reshape_like",
        based_on=movement,
        args={"lhs": normal(N, 6, 4), "rhs": normal(N, 3, 8)},
        variations={
            "part": {
                "rhs": normal(5, 2, 3),
                "lhs_begin,lhs_end,rhs_begin,rhs_end": rows(
                    forward=(1, 2, 1, 3), negative=(-2, -1, -2, DROP)
                ),
            }
        },
        illegal={"size": {"rhs": normal(5, 2)}},
        reference=reshape_like,
    ),
    Op(
        "_contrib_dynamic_reshape",
        based_on=movement,
        args={
            "data": CUBE,
            "shape": each(
                sizes=constant([4, 6], dtype="int32", role="index"),
                codes=constant([0, -1, 2], dtype="int64", role="index"),
            ),
        },
        reference=lambda data, shape: reshape_by_codes(data, shape.tolist(), False, _CLASSIC_CODES),
    ),
    Op(
        "squeeze",
        based_on=movement,
        args={"data": normal(1, 3, 1, 4), "axis": each(DROP, 0, -2, (0, 2))},
        variations={"all": {"data": normal(1, 1)}},
        illegal={"axis": {"axis": each(1, 4)}},
        reference=lambda data, axis=None: at_least_1d(data.squeeze(axis)),
    ),
    Op(
        "_npi_squeeze",
        based_on="squeeze",
        args={"data": DROP, "a": normal(1, M, 1, 4)},
        variations={"all": {"a": normal(1, 1)}},
        reference=lambda a, axis=None: a.squeeze(axis),
    ),
    Op(
        "_npi_moveaxis",
        based_on=movement,
        args={
            "a": normal(N, 3, 4, 5),
            "source,destination": rows(
                one=((0,), (2,)), negative=((-1,), (1,)), two=((0, 1), (-1, 0))
            ),
        },
        illegal={"axis": {"source": (4,)}, "twice": {"source,destination": ((0, 0), (1, 2))}},
        reference=lambda a, source, destination: np.moveaxis(a, source, destination),
    ),
    Op(
        "_npi_rollaxis",
        based_on=movement,
        args={
            "data": normal(N, 3, 4, 5),
            "axis,start": rows((2, 0), (0, 3), (-1, 1), (1, 4), (0, -1)),
        },
        illegal={"axis": {"axis": 4}},
        reference=lambda data, axis, start: np.rollaxis(data, axis, start),
    ),
    *(
        Op(
            f"_npi_{name}",
            based_on=movement,
            args={
                "arys": each(several=(normal(()), normal(M), normal(M, 4), CUBE), one=(normal(M),))
            },
            reference=lambda arys, name=name: getattr(np, name)(*arys),
            differentiable=NO_BACKWARD,
        )
        for name in ("atleast_1d", "atleast_2d", "atleast_3d")
    ),
    *(
        Op(
            name,
            based_on=movement,
            args={"data": each(normal(M, WIDE), CUBE)},
            reference=function,
            returns=lambda: "int64",
            differentiable=DISCRETE,
        )
        for name, function in (
            ("shape_array", lambda data: np.array(data.shape)),
            ("size_array", lambda data: np.array([data.size])),
        )
    ),
]
