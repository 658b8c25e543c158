"""Matrix products."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opcfg.catalog.shared import storages
from opcfg.catalog.shared.templates import (
    WIDE,
    K,
    M,
    N,
    at_least_1d,
    finite_only,
    pinned,
)
from opcfg.numerics.arrays import Array
from opcfg.spec import ACCUMULATING, DROP, Op, derived, dtypes, each, normal, rows
from opcfg.spec.op import NO_BACKWARD


def fully_connect(
    data: Array, weight: Array, bias: Array | None = None, flatten: bool = True
) -> Array:
    if flatten:
        data = data.reshape(len(data), math.prod(data.shape[1:]))
    return data @ weight.T + (0 if bias is None else bias.ravel())


def dot(lhs: Array, rhs: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    """Sums the last axis of `lhs` with the first of `rhs`; a transpose takes the other end."""
    return at_least_1d(np.tensordot(lhs, rhs, (0 if transpose_a else -1, -1 if transpose_b else 0)))


def batch_dot(
    lhs: Array, rhs: Array, transpose_a: bool = False, transpose_b: bool = False
) -> Array:
    return (lhs.swapaxes(-1, -2) if transpose_a else lhs) @ (
        rhs.swapaxes(-1, -2) if transpose_b else rhs
    )


def gemm(
    A: Array,
    B: Array,
    C: Any = 0,
    alpha: float = 1,
    beta: float = 1,
    axis: int = -2,
    **transposes: bool,
) -> Array:
    """`axis` holds the matrices' rows."""
    product = batch_dot(np.moveaxis(A, axis, -2), np.moveaxis(B, axis, -2), **transposes)
    return alpha * np.moveaxis(product, -2, axis) + beta * C


def khatri_rao(args: Sequence[Array]) -> Array:
    return functools.reduce(lambda a, b: (a[:, None] * b).reshape(-1, a.shape[1]), args)


def cross(a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1) -> Array:
    """Vectors of two elements lie in the plane z = 0. Two of those give the z component alone."""
    (ax, ay, *az), (bx, by, *bz) = np.moveaxis(a, axisa, 0), np.moveaxis(b, axisb, 0)
    z = ax * by - ay * bx
    if not (az or bz):
        return z
    x = sum(ay * each for each in bz) - sum(each * by for each in az)
    y = sum(each * bx for each in az) - sum(ax * each for each in bz)
    return np.stack([x, y, z], axisc)


def einsum(subscripts: str, *shapes: tuple[int, ...]) -> tuple[object, ...]:
    return subscripts, tuple(map(normal, shapes))


fully_connected = Op(
    "FullyConnected",
    args={
        "data": rows(matrix=normal(N, K), image=normal(N, 3, 4, 5), wide=normal(5, 67)),
        "num_hidden": each(16, 17),
        "weight": normal(),
        "bias": derived(lambda no_bias=False: DROP if no_bias else normal()),
    },
    variations={
        "no_bias": {"no_bias": True},
        "unflattened": {
            "flatten": False,
            "data": each(normal(N, 3, 5), normal(2, 3, 4, 5), normal(5)),
        },
        "one-unit": {"num_hidden": 1},
        # Shape inference takes a bias as a vector or as a column.
        "bias": {"bias": derived(lambda num_hidden: normal(num_hidden, 1))},
    },
    illegal={"wrong-weight": {"weight": normal(16, 4)}, "wrong-bias": {"bias": normal(15)}},
    reference=fully_connect,
    accuracy=ACCUMULATING,
)

batched = Op(
    "batch_dot",
    args={
        "lhs,rhs,transpose_a,transpose_b": rows(
            plain=(normal(N, 3, K), normal(N, K, 4), False, False),
            left=(normal(N, K, 3), normal(N, K, 4), True, False),
            right=(normal(N, 3, K), normal(N, 4, K), False, True),
            both=(normal(N, K, 3), normal(N, 4, K), True, True),
            heads=(normal(2, 3, 4, WIDE), normal(2, 3, WIDE, 17), False, False),
            square=(normal(2, M, M), normal(2, M, M), False, False),
        )
    },
    illegal={"inner": {"rhs": normal(2, 6, 4)}, "batch": {"rhs": normal(3, 5, 4)}},
    reference=batch_dot,
    accuracy=ACCUMULATING,
)

product = Op(
    "product", abstract=True, accuracy=ACCUMULATING, dtypes=(*dtypes.FLOATS, "int32", "int64")
)
general = Op(
    "_linalg_gemm2",
    args={
        "A,B,transpose_a,transpose_b": rows(
            plain=(normal(N, 3, K), normal(N, K, 4), False, False),
            left=(normal(K, 3), normal(K, 4), True, False),
            right=(normal(2, 2, 3, K), normal(2, 2, 4, K), False, True),
            both=(normal(N, K, 3), normal(N, 4, K), True, True),
        )
    },
    variations={
        "alpha": {"alpha": 0.75},
        "axis": {"A,B,axis": (normal(3, 2, K), normal(K, 2, 4), 0)},
    },
    illegal={"inner": {"B": normal(2, 6, 4)}},
    reference=gemm,
    accuracy=ACCUMULATING,
)

ENTRIES = [
    # Apart from the others, since the fused entries that are based on those do not fuse it.
    Op(
        "FullyConnected.seven-axes",
        operator="FullyConnected",
        args={
            "data": normal(2, 3, 2, 1, 2, 3, 2),
            "flatten": each(True, False),
            "weight,bias": (normal(), normal()),
            "num_hidden": 16,
        },
        reference=fully_connect,
        accuracy=ACCUMULATING,
    ),
    fully_connected,
    batched,
    Op(
        "dot",
        args={
            "lhs,rhs,transpose_a,transpose_b": rows(
                plain=(normal(M, K), normal(K, WIDE), False, False),
                left=(normal(K, M), normal(K, 4), True, False),
                right=(normal(M, K), normal(4, K), False, True),
                both=(normal(K, M), normal(4, K), True, True),
                vectors=(normal(K), normal(K), False, False),
                matrix_vector=(normal(M, K), normal(K), False, False),
                tensors=(normal(2, 3, K), normal(K, 4, 2), False, False),
                tensors_both=(normal(K, 2, 3), normal(4, 2, K), True, True),
            )
        },
        illegal={"inner": {"rhs": normal(6, 4)}},
        reference=dot,
        accuracy=ACCUMULATING,
        sparse=storages.of_dot,
    ),
    Op(
        "_npi_dot",
        args={
            "a,b": rows(
                matrices=(normal(M, K), normal(K, WIDE)),
                vectors=(normal(K), normal(K)),
                matrix_vector=(normal(2, M, K), normal(K)),
                vector_matrix=(normal(K), normal(K, 4)),
                tensors=(normal(2, 3, K), normal(4, K, 2)),
                scalar=(normal(()), normal(M, 4)),
            )
        },
        illegal={"inner": {"b": normal(6, 4)}},
        reference=lambda a, b: np.dot(a, b),
        accuracy=ACCUMULATING,
        dtypes=(*dtypes.FLOATS, "int32", "int64"),
    ),
    general,
    Op(
        "_linalg_gemm",
        based_on=general,
        args={
            "C": derived(
                lambda A, axis=-2: normal(*A.shape[:-2], 3, 4) if axis else normal(3, 2, 4)
            ),
            "beta": 1.5,
        },
        reference=gemm,
    ),
    Op(
        "_linalg_syrk",
        args={
            "A": each(normal(N, 3, 5), normal(4, 3)),
            "transpose": each(False, True),
            "alpha": 0.75,
        },
        reference=lambda A, transpose, alpha: alpha * batch_dot(A, A, transpose, not transpose),
        accuracy=ACCUMULATING,
    ),
    Op(
        "_npi_matmul",
        based_on=product,
        args={
            "a,b": rows(
                matrices=(normal(M, K), normal(K, WIDE)),
                vectors=(normal(K), normal(K)),
                matrix_vector=(normal(N, 3, K), normal(K)),
                vector_matrix=(normal(K), normal(N, K, 4)),
                batches=(normal(N, 3, K), normal(N, K, 4)),
                broadcast=(normal(2, 1, 3, K), normal(4, K, 2)),
            )
        },
        variations={
            "six_axes": {"a,b": (pinned(normal(2, 1, 2, 1, 3, 2)), pinned(normal(2, 2, 4)))}
        },
        illegal={"inner": {"b": normal(6, 4)}, "scalar": {"a": normal(())}},
        reference=np.matmul,
    ),
    Op(
        "_npi_tensordot",
        based_on=product,
        args={
            "a,b,a_axes_summed,b_axes_summed": rows(
                first=(normal(K, M), normal(K, 4), (0,), (0,)),
                crossed=(normal(2, K, 4), normal(4, M, K), (1, 2), (2, 0)),
                negative=(normal(2, K, 4), normal(3, K), (-2,), (-1,)),
                all=(normal(K, 3), normal(3, K), (0, 1), (1, 0)),
                outer=(normal(2, 3), normal(4), (), ()),
                scalar=(normal(()), normal(M, 4), (), ()),
            )
        },
        illegal={"inner": {"b": normal(6, 4)}},
        reference=lambda a, b, a_axes_summed, b_axes_summed: np.tensordot(
            a, b, (a_axes_summed, b_axes_summed)
        ),
    ),
    Op(
        "_npi_tensordot_int_axes",
        based_on=product,
        args={
            "a,b,axes": rows(
                one=(normal(M, K), normal(K, 4), 1),
                two=(normal(2, K, 4), normal(K, 4, 3), 2),
                outer=(normal(2, 3), normal(4), 0),
                scalar=(normal(M, 4), normal(()), 0),
            )
        },
        illegal={"inner": {"b": normal(6, 4)}},
        reference=lambda a, b, axes: np.tensordot(a, b, axes),
    ),
    Op(
        "_npi_einsum",
        based_on=product,
        args={
            "subscripts,data": rows(
                product=einsum("ij,jk->ik", (M, K), (K, 4)),
                implicit=einsum("ji,jk", (K, 3), (K, 4)),
                trace=einsum("ii", (4, 4)),
                diagonal=einsum("iji->ji", (3, 2, 3)),
                total=einsum("ij->", (M, 4)),
                ellipsis=einsum("...ij,...j->...i", (2, 1, 3, 5), (4, 5)),
                chain=einsum("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
                attention=einsum("bqhd,bkhd->bhqk", (2, 3, 2, 5), (2, 4, 2, 5)),
            ),
            "optimize": each(0, 1),
        },
        illegal={
            "inner": {"data": (normal(3, 5), normal(6, 4))},
            "label": {"subscripts": "ij,jk->il"},
        },
        # The order of a contraction decides between infinity and NaN.
        reference=lambda subscripts, data: finite_only(np.einsum(subscripts, *data)),
    ),
    Op(
        "_npi_kron",
        based_on=product,
        args={
            "a,b": rows(
                matrices=(normal(2, 3), normal(4, 2)),
                ranks=(normal(3), normal(2, 2, 2)),
                longer=(normal(2, 2, 3), normal(2)),
                scalar=(normal(()), normal(2, 3)),
            )
        },
        reference=lambda a, b: np.kron(a, b),
    ),
    Op(
        "khatri_rao",
        args={"args": each(two=(normal(2, 4), normal(3, 4)), three=(normal(2, 3),) * 3)},
        illegal={"columns": {"args": (normal(2, 4), normal(3, 5))}},
        reference=khatri_rao,
        accuracy=ACCUMULATING,
        differentiable=NO_BACKWARD,
    ),
    Op(
        "_npi_cross",
        args={
            "a,b": rows(
                space=(normal(M, 3), normal(M, 3)),
                plane=(normal(4, 2), normal(4, 2)),
                mixed=(normal(4, 2), normal(4, 3)),
                broadcast=(normal(2, 1, 3), normal(4, 3)),
            )
        },
        variations={
            "axes": {"a,b,axisa,axisb,axisc": (normal(3, 4), normal(4, 3), 0, 1, 0)},
            "ranks": {
                "a,b": rows(
                    one_in_space=(normal(3), normal(4, 3)),
                    one_in_plane=(normal(2), normal(4, 2)),
                    stretched_in_space=(normal(1, 3), normal(4, 3)),
                    stretched_in_plane=(normal(1, 2), normal(4, 2)),
                    fewer=(normal(4, 2), normal(3, 4, 2)),
                    more=(normal(3, 4, 2), normal(4, 2)),
                )
            },
        },
        illegal={"length": {"b": normal(3, 4)}},
        reference=cross,
    ),
]
