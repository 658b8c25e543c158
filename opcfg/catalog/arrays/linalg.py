"""Solvers and factorisations, on matrices whose condition is kept small."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.shared.templates import finite_only, pinned
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import require
from opcfg.spec import (
    ACCUMULATING,
    CONDITIONED,
    DROP,
    EXACT,
    Axis,
    Op,
    Tensor,
    constant,
    dtypes,
    each,
    normal,
    rows,
)
from opcfg.spec.accuracy import FACTORIZED, Accuracy
from opcfg.spec.op import DISCRETE, NO_BACKWARD

B = Axis("B", 2, short=True)
D = Axis("D", 4, least=1, short=True)
"""A batch, and the side of a square matrix."""


def flipped(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


def _matrices(form: Callable[[Array, Array, Array], Array], text: str) -> Callable[..., Tensor]:
    """Tensors made from orthonormal columns, well separated singular values, and more columns."""

    def fill(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        if 0 in shape:
            return np.zeros(shape)
        left, values, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
        count = values.shape[-1]
        spectrum = np.linspace(3, 1, count) * (
            1 + rng.uniform(-1, 1, values.shape) / max(20, 8 * count)
        )
        return form(left, spectrum[..., None, :], right)

    return lambda *shape: Tensor(shape, fill, text, role="fixed")


regular = _matrices(lambda u, s, vt: (u * s) @ vt, "regular")
definite = _matrices(lambda u, s, vt: symmetric((u * s) @ flipped(u)), "positive definite")
lopsided = _matrices(lambda u, s, vt: (u * s) @ flipped(u) + np.triu(vt, 1) / 4, "lopsided")
"""Each triangle stands for another positive definite matrix."""
deficient = _matrices(lambda u, s, vt: (u * s)[..., :2] @ vt[..., :2, :], "rank 2")
factor = _matrices(lambda u, s, vt: np.linalg.cholesky((u * s) @ flipped(u)), "lower triangular")
diagonalizable = _matrices(
    lambda u, s, vt: (p := u + vt / 4) * s @ np.linalg.inv(p), "with real eigenvalues"
)


def symmetric(A: Array) -> Array:
    return (A + flipped(A)) / 2


def triangle(A: Array, lower: bool, transpose: bool) -> Array:
    part = np.tril(A) if lower else np.triu(A)
    return flipped(part) if transpose else part


def trmm(A: Array, B: Array, lower: bool, transpose: bool, rightside: bool, alpha: float) -> Array:
    return _times(triangle(A, lower, transpose), alpha * B, rightside)


def trsm(A: Array, B: Array, lower: bool, transpose: bool, rightside: bool, alpha: float) -> Array:
    return _times(np.linalg.inv(triangle(A, lower, transpose)), alpha * B, rightside)


def _times(triangular: Array, B: Array, rightside: bool) -> Array:
    """Whether the zeros of the other triangle spread NaN is the library's choice."""
    return finite_only(B @ triangular if rightside else triangular @ B)


def cholesky(A: Array, lower: bool = True) -> Array:
    return triangle(np.linalg.cholesky(symmetric(A)), True, not lower)


def _signs(vectors: Array) -> Array:
    """For each row, the sign that makes its largest element positive."""
    largest = np.abs(vectors).argmax(-1)[..., None]
    return np.where(np.take_along_axis(vectors, largest, -1) < 0, -1, 1)


def signed_rows(vectors: Array, *values: Array) -> tuple[Array, ...]:
    return vectors * _signs(vectors), *values


def signed_columns(values: Array, vectors: Array) -> tuple[Array, Array]:
    """Eigenvalues rising, each with its vector."""
    order = np.argsort(values)
    vectors = np.take_along_axis(vectors, order[..., None, :], -1)
    return np.sort(values), vectors * flipped(_signs(flipped(vectors)))


def signed_qr(q: Array, r: Array) -> tuple[Array, Array]:
    signs = _signs(flipped(q))
    return q * flipped(signs), r * signs


def signed_lq(q: Array, lower: Array) -> tuple[Array, ...]:
    return tuple(map(flipped, signed_qr(flipped(q), flipped(lower))))


def signed_svd(left: Array, values: Array, right: Array) -> tuple[Array, Array, Array]:
    return left * flipped(_signs(right)), values, right * _signs(right)


def eigenvectors_as_rows(A: Array) -> tuple[Array, ...]:
    values, vectors = np.linalg.eigh(symmetric(A))
    return signed_rows(flipped(vectors), values)


def _number(value: Array, release: int) -> Array:
    return np.atleast_1d(value) if release == 1 else value


def solve(A: Array, B: Array) -> Array:
    return np.linalg.solve(A, B[..., None])[..., 0] if B.ndim < A.ndim else np.linalg.solve(A, B)


def norm(data: Array, flag: int, ord: Any = 2, axis: Any = None, keepdims: bool = False) -> Array:
    require(-2 <= flag <= 2, "no norm has this code")
    require(flag not in (1, 2) or ord == 2, "a norm that its code names takes no order")
    is_of_vectors = flag == -1 and len(axis or ()) == 1
    require(not (is_of_vectors and np.isinf(ord)), "the front end takes a vector's extremes itself")
    order: Any = {0: None, 1: "fro", 2: "nuc"}.get(flag, ord)
    return np.linalg.norm(data, order, axis[0] if axis and len(axis) == 1 else axis, keepdims)


def _batch_last(rng: np.random.Generator, size: tuple[int, ...]) -> Array:
    *matrix, batch = size
    return np.moveaxis(regular(batch, *matrix).fill(rng, (batch, *matrix)), 0, -1)


def _accuracy_of_norm(flag: int, ord: Any = 2, axis: Any = None) -> Accuracy:
    is_spectral = flag not in (0, 1) and abs(ord) == 2 and len(axis or ()) != 1
    return FACTORIZED if flag == 2 or is_spectral else CONDITIONED


def least_squares(
    A: Array, B: Array, rcond: float, new_default: bool = False, finfoEps32: float = 0
) -> Any:
    return np.linalg.lstsq(A, B, finfoEps32 * max(A.shape) if new_default else rcond)


def relative_rank(M: Array, finfoEps32: float) -> Any:
    """NumPy's default tolerance: the largest singular value * the longer side * eps."""
    largest = np.linalg.svd(np.atleast_2d(M), compute_uv=False).max(-1, initial=0)
    return np.linalg.matrix_rank(M, largest * max(M.shape[-2:]) * finfoEps32)


def reshaped(*shape: int) -> Tensor:
    """A regular 6 by 6 matrix in another shape."""
    return Tensor(
        shape, lambda rng, size: regular(6, 6).fill(rng, (6, 6)).reshape(size), role="fixed"
    )


lapack = Op("lapack", abstract=True, accuracy=FACTORIZED, dtypes=dtypes.FLOATS[:2])
square = Op(
    "square_system",
    based_on=lapack,
    abstract=True,
    args={"A": rows(batch=regular(B, D, D), one=regular(5, 5))},
    illegal={"oblong": {"A": regular(3, 4)}},
)
# Elimination errs like a sum along a row (Higham, chapters 8 to 10), which is what probing allows.
eliminated = Op("eliminated", based_on=square, abstract=True, accuracy=CONDITIONED)
DEFINITE = {"A": rows(batch=definite(B, D, D), one=definite(5, 5))}
WIDE = {"A": rows(batch=regular(B, 3, 5), square=regular(D, D))}
ANY_SHAPE = rows(tall=regular(B, 5, 3), wide=regular(3, 5), square=regular(D, D))
SINGULAR = {"singular": {"A": constant([[1.0, 2.0], [2.0, 4.0]])}}
INDEFINITE = {"indefinite": {"A": constant([[1.0, 2.0], [2.0, 1.0]])}}
triangular = Op(
    "_linalg_trmm",
    based_on=lapack,
    args={
        "A": lopsided(B, D, D),
        "B,rightside": rows(left=(normal(B, D, 3), False), right=(normal(B, 3, D), True)),
        "lower": each(True, False),
        "transpose": each(False, True),
        "alpha": 0.75,
    },
    illegal={"inner": {"B": normal(2, 5, 3)}},
    reference=trmm,
    accuracy=ACCUMULATING,
)
hermitian = Op(
    "hermitian",
    based_on=square,
    abstract=True,
    args={"A": rows(batch=lopsided(B, D, D), one=lopsided(5, 5)), "UPLO": each("L", "U")},
    differentiable=NO_BACKWARD,
)
ranking = Op(
    "ranking",
    based_on=lapack,
    abstract=True,
    args={
        "M,hermitian": rows(
            deficient=(deficient(B, 5, 4), False),
            full=(regular(3, 5), False),
            symmetric=(definite(B, 4, 4), True),
        )
    },
    variations={"vector": {"M": constant([1.5, 0, 2])}},
    returns=lambda: "int64",
    accuracy=EXACT,
    differentiable=DISCRETE,
)
pseudo_inverse = Op(
    "_npi_pinv_scalar_rcond",
    based_on=lapack,
    args={"A": ANY_SHAPE, "rcond": each(1e-4, 0.5)},
    variations={
        "deficient": {"A": deficient(4, 5)},
        "hermitian": {"A,hermitian": (definite(4, 4), True)},
    },
    reference=lambda A, rcond: np.linalg.pinv(A, rcond),
    differentiable=NO_BACKWARD,
)


def _inverse_from_factor(A: Array) -> Array:
    require(A.shape[-2] == A.shape[-1], "a Cholesky factor is square")
    return np.linalg.inv(np.tril(A) @ flipped(np.tril(A)))


ENTRIES = [
    Op(
        "_linalg_det",
        based_on=eliminated,
        reference=lambda A, release: _number(np.linalg.det(A), release),
    ),
    Op(
        "_linalg_slogdet",
        based_on=eliminated,
        reference=lambda A, release: [_number(part, release) for part in np.linalg.slogdet(A)],
    ),
    Op(
        "_linalg_inverse",
        based_on=eliminated,
        illegal=SINGULAR,
        reference=lambda A: np.linalg.inv(A),
    ),
    Op(
        "_linalg_potrf",
        based_on=eliminated,
        args=DEFINITE,
        variations={"upper": {"A,lower": (pinned(definite(4, 4)), False)}},
        illegal=INDEFINITE,
        reference=cholesky,
    ),
    Op(
        "_npi_cholesky",
        based_on="_linalg_potrf",
        args={"lower": each(DROP, False)},
        variations={"upper": DROP},
        reference=cholesky,
    ),
    Op(
        "_linalg_potri",
        based_on=eliminated,
        args={"A": rows(batch=factor(B, D, D), one=factor(5, 5))},
        reference=_inverse_from_factor,
    ),
    Op(
        "_linalg_sumlogdiag",
        based_on=eliminated,
        args=DEFINITE,
        reference=lambda A: np.atleast_1d(np.log(np.diagonal(A, 0, -2, -1)).sum(-1)),
    ),
    triangular,
    Op("_linalg_trsm", based_on=triangular, reference=trsm, accuracy=CONDITIONED),
    Op(
        "_npi_solve",
        based_on=eliminated,
        args={
            "A,B": rows(
                batch=(regular(B, D, D), normal(B, D, 3)),
                vector=(regular(5, 5), normal(5)),
                vectors=(regular(B, D, D), normal(B, D)),
            )
        },
        illegal={"singular": {**SINGULAR["singular"], "B": normal(2, 2)}},
        reference=solve,
    ),
    Op(
        "_linalg_syevd",
        based_on=square,
        args=DEFINITE,
        reference=eigenvectors_as_rows,
        canonical=signed_rows,
    ),
    Op(
        "_linalg_gelqf",
        based_on=lapack,
        args=WIDE,
        illegal={"tall": {"A": regular(5, 3)}},
        reference=lambda A: signed_lq(*map(flipped, np.linalg.qr(flipped(A)))),
        canonical=signed_lq,
    ),
    Op(
        "_npi_qr",
        based_on=lapack,
        args={"A": ANY_SHAPE},
        variations={"very_wide": {"A": regular(2, 7)}},
        reference=lambda A: signed_qr(*np.linalg.qr(A)),
        canonical=signed_qr,
    ),
    Op(
        "_npi_svd",
        based_on="_linalg_gelqf",
        reference=lambda A: signed_svd(*np.linalg.svd(A, full_matrices=False)),
        canonical=signed_svd,
    ),
    Op(
        "_npi_eigh",
        based_on=hermitian,
        reference=lambda A, UPLO: signed_columns(*np.linalg.eigh(A, UPLO)),
        canonical=signed_columns,
    ),
    Op("_npi_eigvalsh", based_on=hermitian, reference=lambda A, UPLO: np.linalg.eigvalsh(A, UPLO)),
    Op(
        "_npi_eig",
        based_on=square,
        args={"A": rows(batch=diagonalizable(B, D, D), one=diagonalizable(3, 3))},
        reference=lambda A: signed_columns(*np.linalg.eig(A)),
        canonical=signed_columns,
        differentiable=NO_BACKWARD,
    ),
    Op(
        "_npi_eigvals",
        based_on="_npi_eig",
        reference=lambda A: np.sort(np.linalg.eigvals(A)),
        canonical=lambda values: np.sort(values),
        differentiable=NO_BACKWARD,
    ),
    pseudo_inverse,
    Op(
        "_npi_pinv",
        based_on=pseudo_inverse,
        args={"rcond": each(small=constant(1e-4), large=constant(0.5))},
        reference=pseudo_inverse.reference,
        differentiable=NO_BACKWARD,
    ),
    Op(
        "_npi_lstsq",
        based_on=lapack,
        args={
            "A,B": rows(
                tall=(regular(5, 3), normal(5, 2, role="fixed")),
                vector=(regular(5, 3), normal(5, role="fixed")),
                wide=(regular(3, 5), normal(3, 2, role="fixed")),
                deficient=(deficient(5, 4), normal(5, 2, role="fixed")),
            ),
            "rcond": 1e-4,
        },
        variations={
            "epsilon": {
                "A,B": (pinned(regular(3, 5)), pinned(normal(3, 2))),
                "new_default,finfoEps32,finfoEps64": (True, 0.1, 0.1),
            }
        },
        reference=least_squares,
        returns=lambda A: (A, A, "int64", A),
        differentiable=NO_BACKWARD,
    ),
    Op(
        "_npi_matrix_rank",
        based_on=ranking,
        args={"tol": each(small=constant(1e-3), large=constant(2.6))},
        reference=lambda M, tol: np.linalg.matrix_rank(M, tol),
    ),
    Op(
        "_npi_matrix_rank_none_tol",
        based_on=ranking,
        args={"finfoEps32,finfoEps64": (1e-5, 1e-5)},
        reference=relative_rank,
    ),
    Op(
        "_npi_tensorinv",
        based_on=lapack,
        args={"a,ind": rows(two=(reshaped(2, 3, 6), 2), one=(reshaped(6, 3, 2), 1))},
        reference=lambda a, ind: np.linalg.tensorinv(a, ind),
        accuracy=CONDITIONED,
    ),
    Op(
        "_npi_tensorsolve",
        based_on=lapack,
        args={
            "a,b,a_axes": rows(
                matrix=(reshaped(2, 3, 6), normal(2, 3), DROP),
                vector=(reshaped(6, 3, 2), normal(6), DROP),
                moved=(reshaped(6, 2, 3), normal(2, 3), (0,)),
            )
        },
        reference=lambda a, b, a_axes=None: np.linalg.tensorsolve(a, b, a_axes),
        accuracy=CONDITIONED,
    ),
    Op(
        "_npi_norm",
        based_on=lapack,
        args={
            "data": normal(3, 4, 5),
            "axis": each((1,), (-1,)),
            "flag,ord": rows(
                two=(-1, 2),
                one=(-1, 1),
                three=(-1, 3),
                zero=(-1, 0),
            ),
        },
        variations={
            "keepdims": {"keepdims": True},
            "matrix": {
                "data,axis": rows(
                    last=(regular(2, 3, 5), (1, 2)),
                    swapped=(regular(2, 3, 5), (2, 1)),
                    first=(Tensor((3, 5, 2), _batch_last, role="fixed"), (0, 1)),
                ),
                "flag,ord": rows(
                    frobenius=(1, DROP),
                    nuclear=(2, DROP),
                    rows=(-1, np.inf),
                    columns=(-1, 1),
                    least=(-1, -1),
                    spectral=(-1, 2),
                ),
            },
        },
        reference=norm,
        accuracy=_accuracy_of_norm,
    ),
]
