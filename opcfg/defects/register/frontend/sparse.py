"""Defects of the Python interface of sparse arrays."""

from opcfg.defects.effects import Computes, Raises
from opcfg.defects.formulas import as_float32
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, Defect
from opcfg.defects.register.frontend.shared import under
from opcfg.graph.graph import Node

_FILE = "python/mxnet/ndarray/sparse.py"


def _has_number_first(node: Node) -> bool:
    return bool("y" in node.attrs and node.facts.front and "(y, x)" in node.facts.front.source)


DEFECTS = [
    Defect(
        "sparse-number-first-is-swapped",
        "`sparse.subtract(2, x)` gives `x - 2`, and `sparse.divide(2, x)` gives `x / 2`, though "
        "their documentation has a number on either side.",
        severity=SERIOUS,
        source=f"{_FILE}: subtract and divide pass no reversed operator to _ufunc_helper",
        operators=under("nd.sparse", "subtract divide"),
        when=_has_number_first,
        effect=Computes(lambda node, x, y: x / y if node.operator.endswith("divide") else x - y),
        workaround="Write `2 - x` or `2 / x`.",
        script='close(mx.nd.sparse.subtract(2, array([[5]]).tostype("csr")), [[-3]])',
    ),
    Defect(
        "retain-method-is-a-stub",
        "`x.retain(rows)` returns the tuple `(0,)` for any row-sparse array: it calls a stub that "
        "is generated for editors.",
        severity=SERIOUS,
        source=f"{_FILE}: RowSparseNDArray.retain",
        operators="nd.sparse.RowSparseNDArray.retain",
        effect=Raises("'tuple' object has no attribute"),
        workaround="Call `mx.nd.sparse.retain(x, rows)`.",
        script='array([[1]]).tostype("row_sparse").retain(array([0])).asnumpy()',
    ),
    Defect(
        "csr-slice-up-to-zero",
        "`x[:0]` and `x[n:0]` of a CSR array go on to its last row, where they should be empty.",
        severity=EDGE,
        source=f"{_FILE}: CSRNDArray.__getitem__",
        operators="nd.sparse.CSRNDArray.__getitem__",
        when=lambda key: key == ":0",
        effect=Computes(given={"key": ":"}),
        workaround="Test for an end of 0 first.",
        script='assert array([[1], [2]]).tostype("csr")[:0].shape != (2, 1)',
    ),
    Defect(
        "csr-quotient-raises",
        "`x / y` raises for a CSR `x` and a dense `y` of its shape, unlike `+`, `-` and `*`. Only "
        "Python 2's `__div__` chooses the right operator.",
        severity=EDGE,
        source=f"{_FILE}: BaseSparseNDArray has no __truediv__",
        operators=under("nd.sparse.CSRNDArray", "__truediv__ __itruediv__"),
        effect=Raises("Please use elemwise_div"),
        workaround="Call `mx.nd.sparse.divide`.",
        script='(array([[1, 2], [3, 4]]).tostype("csr") / mx.nd.ones((2, 2))).asnumpy()',
    ),
    Defect(
        "row-sparse-filled-in-float32",
        "`x[:] = number` rounds the number to float32 if `x` is row-sparse.",
        severity=PRECISION,
        source="src/ndarray/ndarray.cc: SetValueOp",
        operators="nd.sparse.RowSparseNDArray.__setitem__",
        dtypes="float64",
        when=lambda node: "y" in node.attrs,
        effect=Computes(lambda right: as_float32(right())),
        workaround="Assign a dense array.",
        script="""
            x = mx.nd.sparse.zeros("row_sparse", (1, 1), dtype="float64")
            x[:] = 0.1
            close(x, [[0.1]], rtol=1e-12)
        """,
    ),
]
