"""Matrix products."""

import math

import numpy as np

from opcfg.catalog.templates import WIDE, K, M, N, at_least_1d
from opcfg.numerics.arrays import Array
from opcfg.spec import ACCUMULATING, DROP, Op, derived, dtypes, each, normal, rows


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

ENTRIES = [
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
]
