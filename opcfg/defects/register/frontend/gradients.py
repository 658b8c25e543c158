"""By a backward kernel's defect, the pattern of the front-end calls that meet it.

Each has the kernel's effect, unless it states its own.
"""

import math
from typing import Any

import numpy as np

from opcfg.catalog.layers.pooling import pool
from opcfg.defects.effects import BACKWARD, Buffer, Computes, ComputesGradient
from opcfg.defects.formulas import summed_to
from opcfg.defects.register.frontend.shared import is_in_block, under
from opcfg.numerics.arrays import Array

_ALWAYS = {
    "variance-has-no-gradient": "np.var np.std np.ndarray.var np.ndarray.std",
    "percentile-zero-gradient": under("np", "percentile quantile median"),
    "bincount-zero-gradient": "np.bincount",
    "unique-zero-gradient": under("np", "unique unique_all unique_inverse unique_values"),
    "atleast-zero-gradient": under("np", "atleast_1d atleast_2d atleast_3d"),
    "repeats-has-no-gradient": "np.repeat np.ndarray.repeat",
    "interp-zero-gradient": "np.interp",
    "eigenvalues-zero-gradient": under("np.linalg", "eig eigh eigvals eigvalsh"),
    "least-squares-zero-gradient": under("np.linalg", "pinv lstsq"),
    "selu-gradient": "gluon.nn.SELU",
}


def _is_extreme_of_matrix(ord: Any, axis: Any = (0, 1)) -> bool:
    return np.size(axis) == 2 and ord not in (None, "fro", "nuc")


def _over_whole_windows(
    data: Array, head: Array, pool_size: Any = 2, strides: Any = None, padding: Any = 0
) -> Array:
    given = (pool_size, strides or pool_size, padding)
    kernel, stride, pad = (tuple(np.broadcast_to(x, data.ndim - 2)) for x in given)
    sums = pool(data, "sum", kernel, stride, pad, pooling_convention="full")
    return head * sums / math.prod(kernel)


THROUGH: dict[str, dict[str, Any]] = {
    **{name: {"operators": operators} for name, operators in _ALWAYS.items()},
    "solve-vector-gradient": {"operators": "np.linalg.solve", "when": lambda y: y.ndim == 1},
    "fmod-gradient": {
        "operators": "np.fmod",
        "effect": ComputesGradient(
            lambda head, x1, x2: summed_to(x2.shape, -head * np.floor(x1 / x2)), of="x2"
        ),
    },
    "arctan2-scalar-gradient": {
        "operators": "np.arctan2 np.atan2",
        "when": lambda node: "x1" in node.attrs,
        "effect": ComputesGradient(lambda head, x1, x2: -head * x2 / (x1**2 + x2**2)),
    },
    "rot90-gradient": {
        "operators": "np.rot90",
        "effect": ComputesGradient(lambda head, k=1, axes=(0, 1): np.rot90(head, k, axes)),
    },
    "where-scalar-gradient": {
        "operators": "np.where",
        "when": lambda node: len(node.inputs) == 2,
        "effect": Computes(
            objective=lambda right, head, condition: head * right(condition=condition == 0),
            at=BACKWARD,
        ),
    },
    "average-pooling-ceil-gradient": {
        "operators": under("gluon.nn", "AvgPool1D AvgPool2D AvgPool3D"),
        "when": lambda ceil_mode, layout=None, count_include_pad=True: (
            count_include_pad and not layout
        ),
        "effect": Computes(objective=_over_whole_windows, at=BACKWARD),
    },
    "returned-input-loses-gradient": {
        "operators": "gluon.nn.Identity np.ndarray.__getitem__",
        "when": lambda moment, key=":": is_in_block(moment) and key in (":", "()"),
        "effect": Buffer(new=0),
    },
    "while-loop-condition-recorded": {
        "operators": "npx.while_loop nd.contrib.while_loop",
        "when": lambda moment, call: moment.call.wanted and "s.sum() <" in call,
    },
    "matrix-norm-gradient": {
        "operators": under("np.linalg", "norm matrix_norm"),
        "when": _is_extreme_of_matrix,
        "effect": Computes(objective=lambda right, head: head**2 * right(), at=BACKWARD),
    },
}
