"""Defects of solvers, factorisations and matrix norms."""

from typing import Any

import numpy as np

from opcfg.defects.conditions import is_adding, outgrows_scratch
from opcfg.defects.cures import CallAgain, Rewrite
from opcfg.defects.effects import (
    BACKWARD,
    Buffer,
    Computes,
    ComputesGradient,
    Corrupts,
    Garbage,
    GradientOnlyAt,
    Raises,
)
from opcfg.defects.formulas import in_zero_vector
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import COPY_FIRST, through_copies
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import SQUARE, adds, gives, has_gradient, runs, runs_backward
from opcfg.defects.templates import OVERWRITES, silent_zero
from opcfg.graph.graph import Node, Source
from opcfg.graph.terms import Term, op, same
from opcfg.numerics.arrays import Array
from opcfg.spec.args import Link

_FROBENIUS, _NUCLEAR = 1, 2
"""Values of `flag`."""


def _count_from_infinity(data: Array, axis: Any, keepdims: bool = False) -> Array:
    """A term counts if its ratio to the largest so far is not 0.

    The count starts anew where that of the old largest to the new one is 0.
    """
    largest = np.maximum.accumulate(np.where(np.isnan(data), 0, np.abs(data)), axis[0])
    last = largest.max(axis, keepdims=True)
    is_kept = np.where(np.isinf(last), np.isinf(largest), (largest > 0) | (last == 0))
    counted = is_kept & (data != 0) & (data / largest != 0)
    return 1.0 * counted.sum(axis, keepdims=keepdims)


def _summed_axis(axis: tuple[int, int], ord: float) -> int:
    return axis[0] if abs(ord) == 1 else axis[1]


def _head_twice(data: Array, head: Array, axis: tuple[int, int], ord: float = 2) -> Array:
    if abs(ord) == 2:
        left, _, right = np.linalg.svd(np.moveaxis(data, axis, (-2, -1)), full_matrices=False)
        place = [0 if ord > 0 else -1]
        slope = np.moveaxis(left[..., place] @ right[..., place, :], (-2, -1), axis)
    else:
        sums = np.abs(data).sum(_summed_axis(axis, ord), keepdims=True)
        extreme = (np.max if ord > 0 else np.min)(sums, axis, keepdims=True)
        slope = np.sign(data) * (sums == extreme)
    return slope * head.reshape(data.sum(axis, keepdims=True).shape) ** 2


def _norm_in_steps(
    scene: Scene, data: Source, axis: tuple[int, int], ord: float = 2, keepdims: bool = False
) -> Term:
    extreme, shape = "_npi_max" if ord > 0 else "_npi_min", scene.values(data).shape
    if abs(ord) != 2:
        sums = op("_npi_sum", op("abs", data), axis=(_summed_axis(axis, ord),), keepdims=True)
        return op(extreme, sums, axis=axis, keepdims=keepdims)
    wide = sorted((place % len(shape) for place in axis), key=lambda place: shape[place])
    order = (*(place for place in range(len(shape)) if place not in wide), *wide)
    result = op(extreme, op("_npi_svd", op("transpose", data, axes=order))[1], axis=(-1,))
    for place in sorted(wide) if keepdims else ():
        result = op("expand_dims", result, axis=place)
    return result


def _solved_as_matrix(scene: Scene, node: Node, a: Source, b: Source, a_axes: Any = ()) -> Term:
    rank, size = scene.values(a).ndim, scene.values(b).size
    last = [axis % rank for axis in a_axes or ()]
    moved = op("transpose", a, axes=(*(axis for axis in range(rank) if axis not in last), *last))
    x = op(
        "_npi_solve", op("Reshape", moved, shape=(size, size)), op("Reshape", b, shape=(size, 1))
    )
    return op("_np_reshape", x, newshape=scene.values(Link(node.name)).shape)


DEFECTS = [
    Defect(
        "qr-of-wide-matrix",
        "It raises for a matrix of m rows and more than m * (m + 1) columns.",
        severity=SERIOUS,
        operators="_npi_qr",
        source="src/operator/numpy/linalg/np_qr-inl.h: check_geqrf",
        builds=(V2,),
        when=lambda A: A.shape[-1] > A.shape[-2] * (A.shape[-2] + 1),
        effect=Raises("Size of work is too small"),
        workaround="Take Q from the first m columns, and R as `Q.T @ A`.",
        script=runs("_npi_qr", "[[1, 2, 3]]"),
    ),
    Defect(
        "count-norm-infinity",
        "The norm of order 0, which counts non-zeros, leaves out the finite elements of a vector "
        "that holds an infinity, and any NaN before its first non-zero number.",
        severity=EDGE,
        operators="_npi_norm",
        source="src/operator/numpy/linalg/np_norm-inl.h: nrmlp::Reduce",
        when=lambda data, ord, axis: (
            ord == 0 and len(axis or ()) == 1 and not np.isfinite(data).all()
        ),
        effect=Computes(_count_from_infinity),
        cure=Rewrite(lambda node, data: same(node, data=op("_not_equal_scalar", data, scalar=0))),
        workaround="Take the norm of `x != 0`.",
        script=gives("_npi_norm", "[np.inf, 1, 2], ord=0, axis=(0,), flag=-1", "3"),
    ),
    Defect(
        "norm-of-tall-matrix",
        "The nuclear and spectral norms of a matrix with more rows than columns raise.",
        severity=SERIOUS,
        operators="_npi_norm",
        source="src/operator/numpy/linalg/np_norm-inl.h: NumpyMatrixNormCompute",
        when=lambda data, axis, ord=2, flag=-1: (
            len(axis or ()) == 2
            and flag != _FROBENIUS
            and abs(ord) == 2
            and data.shape[axis[0]] > data.shape[axis[1]]
        ),
        effect=Raises("second to last dimension of A"),
        cure=Rewrite(lambda node, axis: same(node, axis=axis[::-1])),
        workaround="Name the two axes in the other order.",
        script=runs("_npi_norm", "ramp(3, 2), ord=2, axis=(0, 1), flag=2"),
    ),
    Defect(
        "spectral-norm-of-other-axes",
        "The gradient of a matrix norm of order 2 or -2 is wrong unless the matrices lie in the "
        "last two axes.",
        severity=EDGE,
        operators="_npi_norm",
        source="src/operator/numpy/linalg/np_norm-inl.h: NumpyMatrixNormGradCompute",
        when=lambda data, axis, flag=-1, ord=2: (
            (len(axis or ()), abs(ord)) == (2, 2)
            and flag not in (_FROBENIUS, _NUCLEAR)
            and min(place % data.ndim for place in axis) < data.ndim - 2
        ),
        effect=Garbage(at=BACKWARD),
        cure=Rewrite(_norm_in_steps),
        workaround="Move the matrices' axes to the end first.",
        script="""
            x = np.float32([[[1, 3], [0, 0]], [[0, 0], [2, 4]]])
            dx, = gradients("_npi_norm", x, axis=(0, 1), flag=0, ord=2)
            close(dx, [[[0, 0], [0, 0]], [[0, 0], [1, 1]]], atol=1e-5)
        """,
    ),
    Defect(
        "matrix-norm-gradient",
        "For the matrix norms of order 1, 2 and infinity, and their negatives, the gradient is "
        "multiplied by the head gradient twice.",
        severity=SERIOUS,
        operators="_npi_norm",
        source="src/operator/numpy/linalg/np_norm-inl.h: NumpyMatrixNormGradCompute",
        when=lambda axis, flag=-1: len(axis or ()) == 2 and flag not in (_FROBENIUS, _NUCLEAR),
        effect=ComputesGradient(_head_twice),
        cure=Rewrite(_norm_in_steps),
        workaround="Take the extreme of the sums of magnitudes, or of the singular values.",
        script=has_gradient(
            "_npi_norm",
            "[[[1, 5], [2, 6]]] * 2, ord=1, axis=(1, 2), flag=-1, head=[1, 2]",
            "[[[0, 1], [0, 1]], [[0, 2], [0, 2]]]",
        ),
    ),
    Defect(
        "norm-spoils-add",
        "Under `grad_req='add'`, the gradient includes leftover scratch memory.",
        severity=EDGE,
        operators="_npi_norm",
        source="src/operator/numpy/linalg/np_norm-inl.h: NumpyLpNormGradCompute, "
        "NumpyMatrixNormGradCompute",
        # A vector's norm of order 1 needs no scratch memory.
        when=lambda moment, axis=None, ord=2: (
            is_adding(moment) and (ord != 1 or len(axis or ()) == 2)
        ),
        effect=Garbage(at=BACKWARD),
        cure=through_copies(),
        workaround=COPY_FIRST,
        script=adds("_npi_norm", "ramp(3, 4, 5), ord=2, axis=(1,), flag=-1"),
    ),
    Defect(
        "solve-vector-gradient",
        "With vectors on the right, backward raises.",
        severity=SERIOUS,
        operators="_npi_solve",
        source="src/operator/numpy/linalg/np_solve-inl.h: LaOpBackwardSolve",
        when=lambda A, B: B.ndim < A.ndim,
        effect=Raises("Non compatible matrix dimensions|Inconsistent batch size", at=BACKWARD),
        cure=Rewrite(
            lambda node, B: op("squeeze", same(node, B=op("expand_dims", B, axis=-1)), axis=-1)
        ),
        workaround="Pass them as columns.",
        script=runs_backward("_npi_solve", f"{SQUARE}, [1, 2]"),
    ),
    Defect(
        "solve-empty-batch",
        "With an empty batch, backward raises.",
        severity=EDGE,
        operators="_npi_solve",
        source="src/operator/numpy/linalg/np_solve-inl.h: LaOpBackwardSolve",
        when=lambda A: 0 in A.shape[:-2],
        effect=Raises("Zero batch size", at=BACKWARD),
        workaround="Skip empty batches.",
        script=runs_backward("_npi_solve", "*np.ones((2, 0, 2, 2), 'f')"),
    ),
    Defect(
        "solve-ignores-add",
        OVERWRITES,
        severity=EDGE,
        operators="_npi_solve",
        source="src/operator/numpy/linalg/np_solve-inl.h: LaOpBackwardSolve",
        when=is_adding,
        effect=Buffer(held=0),
        cure=through_copies(),
        workaround=COPY_FIRST,
        script=adds("_npi_solve", f"{SQUARE}, {SQUARE}"),
    ),
    Defect(
        "tensorinv-ignores-add",
        OVERWRITES,
        severity=EDGE,
        operators="_npi_tensorinv",
        source="src/operator/numpy/linalg/np_tensorinv-inl.h: TensorinvOpBackward",
        when=is_adding,
        effect=Buffer(held=0),
        cure=through_copies(),
        workaround=COPY_FIRST,
        script=adds("_npi_tensorinv", f"{SQUARE}, ind=1"),
    ),
    Defect(
        "linalg-shares-scratch",
        "Under `grad_req='add'`, the gradient is wrong: it is made in scratch memory that also "
        "holds an intermediate result, or the other input's gradient.",
        severity=EDGE,
        operators="_linalg_inverse _linalg_trmm _linalg_trsm _linalg_gelqf _linalg_syevd",
        source="src/operator/tensor/la_op.h: LaOpBackward, LaOpBackwSyevd",
        when=is_adding,
        effect=(Garbage(at=BACKWARD), Corrupts(at=BACKWARD, when=outgrows_scratch)),
        cure=through_copies(),
        workaround=COPY_FIRST,
        script=adds("_linalg_inverse", SQUARE),
    ),
    Defect(
        "tensorsolve-pivots-overrun",
        "Scratch memory is sized for 32-bit pivots, and LAPACK writes 64-bit ones past its end. "
        "Unless a memory pool has left room there, the process may abort later.",
        severity=EDGE,
        operators="_npi_tensorsolve",
        source="src/operator/numpy/linalg/np_tensorsolve-inl.h: TensorsolveForwardWorkspaceSize",
        builds=(V2,),
        effect=Corrupts(),
        cure=Rewrite(_solved_as_matrix),
        workaround="Reshape the operands to a matrix and a vector, and use `solve`.",
        script="""
            for size in np.repeat(range(30, 60), 4):  # Growing, so that scratch is freed.
                call("_npi_tensorsolve", np.eye(size, dtype="f"), ramp(size))
        """,
    ),
    Defect(
        "determinant-add-overruns",
        "Under `grad_req='add'`, backward writes to scratch memory that it has freed, which can "
        "spoil the gradient or abort the process.",
        severity=EDGE,
        operators="_linalg_det _linalg_slogdet",
        source="src/operator/tensor/la_op.h: LaOpDetBackward",
        builds=(V1,),
        when=is_adding,
        effect=Corrupts(at=BACKWARD),
        cure=through_copies(),
        workaround=COPY_FIRST,
        script="""
            for size in np.repeat(range(2, 60), 4):  # Growing, so that scratch memory keeps moving.
                adds_gradients("_linalg_det", np.eye(size, dtype="f") + ramp(size, size) / size)
        """,
    ),
    Defect(
        "numpy-norm-gradient-at-zero",
        "The gradient of `linalg.norm` of a vector of zeros is NaN, for orders above 1.",
        severity=EDGE,
        source="src/operator/numpy/linalg/np_norm-inl.h: nrmlp_grad",
        operators="_npi_norm",
        when=lambda right, axis, ord=2: len(axis) == 1 and ord > 1 and not np.all(right()),
        effect=GradientOnlyAt(in_zero_vector),
        debatable="There is a kink there, but the 1-norm gives 0 at its own.",
        script=has_gradient("_npi_norm", "[0, 0], ord=2, axis=(0,), flag=-1", "[0, 0]"),
    ),
    Defect(
        "rank-of-vector",
        "A vector that holds one zero has rank 0. In NumPy it takes all zeros.",
        severity=EDGE,
        source="src/operator/numpy/linalg/np_matrix_rank-inl.h: VectorRankKernel",
        operators="_npi_matrix_rank _npi_matrix_rank_none_tol",
        builds=(V2,),
        when=lambda M: M.ndim < 2,
        effect=Computes(lambda M: np.int64(M.all())),
        workaround="Give the vector a second axis.",
        script=gives("_npi_matrix_rank", "[1, 0], 0.5", "1"),
    ),
    Defect(
        "rank-hermitian-raises",
        "`matrix_rank(hermitian=True)` is documented, and raises.",
        severity=EDGE,
        source="src/operator/numpy/linalg/np_matrix_rank-inl.h: MatrixRankForwardImpl",
        operators="_npi_matrix_rank _npi_matrix_rank_none_tol",
        builds=(V2,),
        when=lambda M, hermitian: hermitian and M.ndim > 1,
        effect=Raises("not support param.hermitian"),
        workaround="Leave `hermitian` out, which gives the same rank.",
        script=runs("_npi_matrix_rank", "[[1, 0], [0, 1]], 0.5, hermitian=True"),
    ),
    silent_zero(
        "eigenvalues-zero-gradient",
        "`eig`, `eigh`, `eigvals` and `eigvalsh`",
        "[[2, 1], [1, 3]]",
        operators="_npi_eigvalsh _npi_eigh _npi_eig _npi_eigvals",
        source="src/operator/numpy/linalg/np_eig.cc, np_eigvals.cc: FGradient",
        workaround="For a symmetric matrix, use `linalg.syevd`.",
    ),
    silent_zero(
        "least-squares-zero-gradient",
        "`pinv` and `lstsq`",
        "[[2, 1], [1, 3]]",
        operators="_npi_pinv_scalar_rcond _npi_pinv _npi_lstsq",
        source="src/operator/numpy/linalg/np_pinv.cc, np_lstsq.cc: FGradient",
        workaround="At full rank, `solve` the normal equations.",
    ),
    Defect(
        "determinant-spoils-factors",
        "Backward writes the inverse over the saved LU factors, so a second pass through a "
        "retained graph gives a wrong gradient.",
        severity=EDGE,
        source="src/operator/tensor/la_op-inl.h: det_backward, slogdet_backward",
        operators="_linalg_det _linalg_slogdet",
        when=lambda moment: moment.repeats_backward,
        effect=Garbage(at=BACKWARD),
        cure=CallAgain(),
        workaround="Run the forward pass again for each backward pass.",
        script="""
            a = array([[2, 1], [1, 3]])
            a.attach_grad()
            with mx.autograd.record():
                y = call("_linalg_det", a)
            for _ in range(2):
                y.backward(retain_graph=True)
                close(a.grad, [[3, -1], [-1, 2]])
        """,
    ),
]
