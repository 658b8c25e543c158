"""Defects of the operators that make a tensor from attributes, or from another's shape."""

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, Formula, Shows
from opcfg.defects.formulas import rounded
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V2, Defect
from opcfg.defects.scripts import gives, refuses
from opcfg.defects.templates import needs_first_output
from opcfg.graph.graph import Node
from opcfg.graph.terms import op, same
from opcfg.numerics.arrays import Array
from opcfg.numerics.symptoms import Symptom

_COSINE_TERMS = {
    "_npi_hanning": (0.5, -0.5),
    "_npi_hamming": (0.54, -0.46),
    "_npi_blackman": (0.42, -0.5, 0.08),
}


def _window_of_float32_angles(node: Node, M: int) -> Array:
    """The sum over k of a[k] * cos(2 pi k n / (M - 1)), with each angle worked out in float32."""
    n, last = np.arange(M, dtype=np.float32), np.float32(M - 1)
    terms = _COSINE_TERMS[node.operator]
    angles = [np.float32(2 * np.pi * k) * n / last for k in range(len(terms))]
    return np.dot(terms, np.cos(np.array(angles, np.float64)))


def _from_whole_numbers(right: Formula, start: float, step: float, repeat: int = 1) -> Array:
    return int(start) + np.arange(right().size) // repeat * int(step)


def _from_rounded_counts(
    right: Formula,
    start: float,
    step: float,
    dtype: str,
    stop: float | None = None,
    repeat: int = 1,
) -> Array:
    counts = np.arange(right().size) // repeat
    first = 0 if stop is None else start
    return rounded(rounded(first, dtype) + rounded(rounded(counts, dtype) * step, dtype), dtype)


DEFECTS = [
    Defect(
        "arange-rounds-its-counter",
        "In float16 the count of steps is rounded before `start` is added, so past 2,048 steps "
        "an element can be a whole ulp off.",
        severity=PRECISION,
        operators="_arange _npi_arange",
        dtypes="float16 bfloat16",
        when=lambda start, step: not (start % 1 or step % 1),
        effect=Computes(_from_rounded_counts),
        source="src/operator/tensor/init_op.h: range_fwd",
        workaround="Make the range in float32, and cast it.",
        debatable="float16 cannot hold all of these numbers anyway.",
        script="""
            y = call("_arange", start=1, stop=2051, dtype="float16")
            close(y.asnumpy()[-1], 2050)
        """,
    ),
    Defect(
        "arange-half-drops-fractions",
        "In float16 and bfloat16, `start` and `step` are cut to whole numbers, so "
        "`arange(0, 1, 0.25)` is all zeros.",
        severity=SERIOUS,
        operators="_arange _npi_arange",
        dtypes="float16 bfloat16",
        when=lambda start, step: start % 1 or step % 1,
        effect=Computes(_from_whole_numbers),
        source="src/operator/tensor/init_op.h: RangeCompute",
        cure=Rewrite(lambda node, dtype: op("Cast", same(node, dtype="float32"), dtype=dtype)),
        workaround="Make the range in float32, and cast it.",
        script=gives(
            "_arange", 'start=0, stop=1, step=0.5, dtype="float16", ctx="cpu(0)"', "[0, 0.5]"
        ),
    ),
    Defect(
        "windows-in-float32",
        "A float64 window has only float32's precision, because its angles are float32.",
        severity=PRECISION,
        operators="_npi_hanning _npi_hamming _npi_blackman",
        dtypes="float64",
        when=lambda M: M > 1,
        effect=Computes(_window_of_float32_angles),
        source="src/operator/numpy/np_window_op.h: PI",
        workaround="Make the window with NumPy.",
        script=gives(
            "_npi_hanning",
            'M=7, dtype="float64", ctx="cpu(0)"',
            "np.hanning(7), atol=1e-12, rtol=1e-12",
        ),
    ),
    Defect(
        "index-array-axis",
        "An axis that the input lacks is accepted, and taken modulo its rank.",
        severity=EDGE,
        operators="_contrib_index_array",
        when=lambda data, axes: any(not -data.ndim <= axis < data.ndim for axis in axes or ()),
        effect=Shows(Symptom.ACCEPTED),
        source="src/operator/contrib/index_array-inl.h: IndexArrayBuildSelectedAxesWorkspace",
        debatable="The kernel wraps axes on purpose, though only negative ones are documented.",
        script=refuses("_contrib_index_array", "[[1, 2]], axes=(2,)"),
    ),
    needs_first_output(
        "tril-columns-alone",
        "the column indices are",
        "mx.sym.Group([mx.sym.cast(y.as_nd_ndarray(), 'float32') + mx.sym.var('x') "
        "for y in mx.sym.np.tril_indices(3)])",
        "x=(6,)",
        operators="_npi_tril_indices",
        builds=(V2,),
        source="src/operator/numpy/np_matrix_op-inl.h: TrilindicesOpForward",
    ),
]
