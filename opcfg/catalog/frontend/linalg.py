"""The functions of `mx.np.linalg`."""

from functools import partial
from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import FLOATS, entry, functions
from opcfg.catalog.frontend.values import invertible
from opcfg.numerics.arrays import Array
from opcfg.spec import EXACT, Op, Tensor, constant, each, normal
from opcfg.spec.accuracy import FACTORIZED

linalg = partial(functions, module="np.linalg", dtypes=FLOATS)
factorized = partial(linalg, accuracy=FACTORIZED)


def _positive_definite(rng: Any, size: tuple[int, ...]) -> Array:
    half = rng.uniform(-0.5, 0.5, size)
    return half + half.swapaxes(-1, -2) + np.diag(4.0 * np.arange(1, size[-1] + 1))


def _lopsided(rng: Any, size: tuple[int, ...]) -> Array:
    """Its triangles differ, and its eigenvalues are real and far apart."""
    return rng.uniform(-0.5, 0.5, size) + np.diag(4.0 * np.arange(1, size[-1] + 1))


def _up_to_signs(name: str, signature: str, result: str, **stated: Any) -> Op:
    """`result` makes of the factors `y` something that does not depend on their signs or order."""
    body = f"y = mx.np.linalg.{name}(x, **keywords)\n{result}"
    front = {"target": f"np.linalg.{name}", "hybridizes": "sort" not in result, "records": True}
    stated |= {"dtypes": FLOATS, "accuracy": FACTORIZED}
    return entry(f"np.linalg.{name}", signature, body, front=front, **stated)


SQUARES = each(invertible(3, 3), invertible(2, 3, 3))
SYMMETRIC = Tensor((3, 3), _positive_definite)
LOPSIDED = Tensor((3, 3), _lopsided)
TRIANGLES = {"upper": True, "UPLO": "U", "pairs": False}
RANK_TWO = constant([[40, 0, 0], [0, 2, 0], [0, 0, 0]])
ORDERS = (1, 2, np.inf, -np.inf, -1)

ENTRIES = [
    *factorized("det inv slogdet", "x", x=SQUARES),
    *factorized(
        "cholesky",
        "x; upper",
        x=SYMMETRIC,
        upper=True,
        variations={
            "batch": {"x": Tensor((2, 3, 3), _positive_definite), "upper": each(False, True)}
        },
    ),
    *factorized("eigvalsh", "x; upper UPLO", x=LOPSIDED, **TRIANGLES),
    _up_to_signs("eigh", "x; upper UPLO", "y[0], y[1] * y[1]", x=LOPSIDED, **TRIANGLES),
    _up_to_signs("eigvals", "x", "mx.np.sort(y)", x=LOPSIDED),
    _up_to_signs("eig", "x", "mx.np.sort(y[0]), mx.np.dot(y[1] * y[1], y[0])", x=LOPSIDED),
    _up_to_signs("svd", "x", "y[1], mx.np.dot(y[0] * y[1], y[2])", x=invertible(3, 4)),
    _up_to_signs(
        "qr",
        "x; mode",
        "y[0] * y[0], y[1] * y[1]",
        mode=each("reduced", "complete"),
        x=each(invertible(3, 3), invertible(3, 4)),
    ),
    *factorized("svdvals", "x", x=each(invertible(3, 4), invertible(2, 3, 4))),
    *factorized("solve", "square y", y=each(normal(3), normal(3, 2))),
    *factorized(
        "lstsq",
        "x y; rcond",
        x=invertible(4, 3),
        y=each(normal(4), normal(4, 2)),
        rcond=each(None, 1e-3),
        hybridizes=False,
    ),
    *factorized(
        "pinv",
        "x; rtol rcond hermitian",
        x=each(SYMMETRIC, invertible(4, 3)),
        rtol=1e-3,
        rcond=1e-3,
        hermitian=True,
        pairs=False,
        variations={
            key + "-cuts": {"x": constant(np.diag([40, 2, 9])), key: 0.1}
            for key in ("rtol", "rcond")
        },
    ),
    *linalg(
        "matrix_rank",
        "x; tol rtol hermitian",
        x=RANK_TWO,
        tol=3.0,
        rtol=1e-3,
        hermitian=True,
        pairs=False,
        accuracy=EXACT,
        hybridizes=False,
    ),
    *factorized(
        "tensorinv",
        "x; ind",
        x=constant(np.eye(6).reshape(2, 3, 6) * 3 + 0.25),
        ind=2,
        variations={"first": {"x": constant(np.eye(6).reshape(6, 2, 3) * 3 + 0.25), "ind": 1}},
    ),
    *factorized(
        "tensorsolve",
        "x y",
        x=constant(np.eye(6).reshape(2, 3, 6) * 3 + np.arange(6) / 8),
        y=normal(2, 3),
        variations={
            "axes": {"x": constant(np.eye(6).reshape(6, 2, 3) * 3 + np.arange(3) / 8), "axes": (0,)}
        },
    ),
    *factorized("cond", "square; p", p=each(1, "fro"), hybridizes=False),
    *linalg("matrix_power", "square n", n=each(3, 0), hybridizes=False),
    *linalg(
        "multi_dot", "arrays", arrays=(normal(2, 3), normal(3, 4), normal(4, 2)), hybridizes=False
    ),
    *factorized(
        "norm",
        "matrix; ord axis keepdims",
        ord=each(*ORDERS, "fro", "nuc", -2),
        axis=each(1, 0, -1, (0, 1), (1, 0)),
        variations={
            "vectors": {"axis": -1, "ord": each(*ORDERS, 0, 3, 0.5)},
            "vector": {"matrix": normal(5), "ord": each(None, *ORDERS, 0, 3)},
            "swapped": {"axis": (1, 0), "ord": each(1, np.inf)},
            "volume": {"matrix": normal(2, 3, 4), "axis": each(None, (0, 2))},
        },
    ),
    *factorized("matrix_norm", "a; ord keepdims", ord=each(*ORDERS, "nuc")),
    *linalg(
        "vector_norm", "a; ord axis keepdims", ord=each(*ORDERS, 0, 3), axis=each(1, -1, (0, 2))
    ),
    *linalg("cross", "x y; axis", x=normal(3, 3), y=normal(3, 3), axis=0),
    *linalg("diagonal trace", "x; offset", x=each(normal(3, 4), normal(2, 3, 4))),
    *linalg("matrix_transpose", "x", x=each(normal(3, 4), normal(2, 3, 4))),
    *linalg("outer", "vector y", y=normal(3)),
    *linalg("tensordot", "a y; axes", y=normal(3, 4, 2), axes=each(0, ((0, 2), (2, 1)))),
    *linalg("vecdot", "x y; axis", x=normal(4), y=normal(4), axis=each(0, -1)),
]
