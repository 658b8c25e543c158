"""Defects of products and of linear algebra."""

from opcfg.defects.defect import V1, V2, Defect
from opcfg.defects.selectors import has_label, is_empty
from opcfg.defects.shorthand import raises, wrong_gradient

DEFECTS = [
    wrong_gradient(
        "matmul-broadcast-gradient",
        "When the operands broadcast against each other, the gradients are summed over the wrong "
        "batches.",
        "_npi_matmul",
        "np.ones((2, 1, 1, 1), 'f'), ramp(2, 1, 1)",
        "np.full((2, 1, 1, 1), 3)",
        when=has_label("broadcast"),
        workaround="Use `broadcast_to` first.",
    ),
    Defect(
        "einsum-broadcast-gradient",
        "When `...` stands for other axes in each operand, the gradients take the wrong elements "
        "from above.",
        operators="_npi_einsum",
        symptoms="gradient",
        when=has_label("ellipsis"),
        workaround="Use `broadcast_to` first.",
        script="""
        a, b, head = ramp(2, 1, 3, 5), ramp(4, 5), ramp(2, 4, 3)
        da, _ = gradients("_npi_einsum", a, b, num_args=2, subscripts="...ij,...j->...i", head=head)
        close(da[:, 0], np.einsum("abi,bj->aij", head, b))
    """,
    ),
    raises(
        "tensordot-scalar-gradient",
        "With a 0-d operand, backward raises.",
        "_npi_tensordot",
        "np.float32(2), ramp(3, 4), a_axes_summed=(), b_axes_summed=()",
        "Shape of Tensors are not consistent",
        backward=True,
        when=has_label("scalar"),
        workaround="Multiply.",
    ),
    raises(
        "cross-broadcast",
        "Operands of different rank raise.",
        "_npi_cross",
        "ramp(2, 1, 3), ramp(4, 3)",
        "no specialized NumpyCrossOp",
        builds=(V2,),
        workaround="Use `broadcast_to` first.",
    ),
    raises(
        "solve-vector-gradient",
        "With vectors on the right, backward raises.",
        "_npi_solve",
        "[[2, 0], [1, 3]], [1, 2]",
        "Non compatible matrix dimensions|Inconsistent batch size",
        backward=True,
        when=lambda A, B: len(B.shape) < len(A.shape),
        workaround="Pass them as columns.",
    ),
    raises(
        "solve-empty-batch",
        "With an empty batch, backward raises.",
        "_npi_solve",
        "*np.ones((2, 0, 2, 2), 'f')",
        "Zero batch size",
        backward=True,
        when=is_empty,
    ),
    raises(
        "norm-of-tall-matrix",
        "The nuclear and spectral norms of a matrix with more rows than columns raise.",
        "_npi_norm",
        "ramp(3, 2), ord=2, axis=(0, 1), flag=2",
        "second to last dimension of A",
        workaround="Transpose it.",
    ),
    wrong_gradient(
        "matrix-norm-gradient",
        "The gradients of the matrix norms of order 1, 2 and infinity are wrong.",
        "_npi_norm",
        "[[[1, 5], [2, 6]]] * 2, ord=1, axis=(1, 2), flag=-1, head=[1, 2]",
        "[[[0, 1], [0, 1]], [[0, 2], [0, 2]]]",
        when=lambda axis, flag: len(axis) == 2 and flag == -1,
    ),
    Defect(
        "determinant-add-overruns",
        "Under `grad_req='add'`, backward writes to scratch memory that it has freed.",
        operators="_linalg_det _linalg_slogdet",
        symptoms="crash gradient overwritten",
        stage="grad_req=add|^$",  # A crash has no stage.
        builds=(V1,),
        workaround="Use `grad_req='write'`.",
        script="""
        for size in np.repeat(range(2, 60), 4):  # Growing, so that scratch memory keeps moving.
            adds_gradients("_linalg_det", np.eye(size, dtype="f") + ramp(size, size) / size)
    """,
    ),
]
