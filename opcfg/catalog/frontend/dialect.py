"""NumPy as `mx.np` documents it: its other names, and where it says that it differs."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from opcfg.numerics.arrays import Array


def _renaming(function: Callable[..., Any], **names: str) -> Callable[..., Any]:
    return lambda *args, **keywords: function(
        *args, **{names.get(key, key): value for key, value in keywords.items()}
    )


def _argsort(a: Array, axis: int | None = -1, descending: bool = False, **how: Any) -> Array:
    return np.argsort(-a if descending else a, axis, kind="stable")


def _sort(a: Array, axis: int | None = -1, descending: bool = False, **how: Any) -> Array:
    return -np.sort(-a, axis) if descending else np.sort(a, axis)


def _triangle(function: Callable[..., Any]) -> Callable[..., Any]:
    """MXNet 2 takes `upper`, where MXNet 1 and NumPy take `UPLO`."""
    return lambda a, upper=False, UPLO="L": function(a, "U" if upper else UPLO)


def _svd(a: Array) -> tuple[Array, ...]:
    return tuple(np.linalg.svd(a, full_matrices=False))


def _cholesky(a: Array, upper: bool = False) -> Array:
    """The matrix is symmetric, so its two triangles share the gradient."""
    lower = np.linalg.cholesky((a + a.swapaxes(-1, -2)) / 2)
    return lower.swapaxes(-1, -2) if upper else lower


def _vector_norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    axes = tuple(range(x.ndim)) if axis is None else np.atleast_1d(axis).tolist()
    moved = np.moveaxis(x, axes, range(len(axes)))
    norms = np.linalg.norm(moved.reshape(-1, *moved.shape[len(axes) :]), ord, 0)
    return np.expand_dims(norms, tuple(axes)) if keepdims else norms


def _public(module: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


_LINALG = {
    "cholesky": _cholesky,
    "cross": np.cross,
    "diagonal": lambda a, offset=0: np.diagonal(a, offset, -2, -1),
    "eigh": _triangle(np.linalg.eigh),
    "eigvalsh": _triangle(np.linalg.eigvalsh),
    "matrix_norm": lambda x, ord="fro", axis=(-2, -1), keepdims=False: np.linalg.norm(
        x, ord, axis, keepdims
    ),
    "matrix_transpose": lambda a: a.swapaxes(-1, -2),
    "outer": np.outer,
    "pinv": _renaming(np.linalg.pinv, rtol="rcond"),
    "matrix_rank": _renaming(np.linalg.matrix_rank, rtol="tol"),
    "svd": _svd,
    "svdvals": lambda a: _svd(a)[1],
    "tensordot": np.tensordot,
    "trace": lambda a, offset=0: np.trace(a, offset, -2, -1),
    "vecdot": lambda a, b, axis=None: np.vdot(a, b),
    "vector_norm": _vector_norm,
}
_FUNCTIONS = {
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ["cos", "cosh", "sin", "sinh", "tan", "tanh", "tan2"]
    },
    "argsort": _argsort,
    "asarray": lambda a, dtype=None, copy=None: np.asarray(a, dtype),
    "bitwise_invert": np.invert,
    "bitwise_left_shift": np.left_shift,
    "bitwise_right_shift": np.right_shift,
    "concat": np.concatenate,
    "linalg": SimpleNamespace(**_public(np.linalg) | _LINALG),
    "permute_dims": np.transpose,
    "pow": np.power,
    "sort": _sort,
    "std": _renaming(np.std, correction="ddof"),
    "unique_all": lambda x: np.unique(x, True, True, True),
    "unique_inverse": lambda x: np.unique(x, return_inverse=True),
    "unique_values": np.unique,
    "var": _renaming(np.var, correction="ddof"),
}
NUMPY_AS_MXNET = SimpleNamespace(np=SimpleNamespace(**_public(np) | _FUNCTIONS))
