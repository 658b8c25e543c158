"""`errors`: illegal input must raise, where legal input does not."""

from collections.abc import Iterator

import numpy as np

from opcfg.checks.subject import Subject, run_other
from opcfg.graph.program import MARK, Call, Program, RunOther, WriteInto
from opcfg.numerics.arrays import narrow
from opcfg.spec.variants import OUT_DTYPE, OUT_SHAPE


def programs(subject: Subject) -> Iterator[Program]:
    has_wrong_out = {OUT_SHAPE, OUT_DTYPE} & set(subject.case.changes)
    yield subject.program(*control(subject), _into_wrong_out(subject) if has_wrong_out else Call())


def _into_wrong_out(subject: Subject) -> WriteInto:
    """The first array is too large or too wide, so a kernel that takes it stays inside it."""
    (shape, dtype), *others = ((right.values.shape, right.dtype) for right in subject.expected())
    if OUT_SHAPE in subject.case.changes:
        shape = tuple(size + 1 for size in shape or (1,))
    else:
        dtype = "int64" if dtype == "float64" else "float64"
    marks = (narrow(np.full(sizes, MARK), name) for sizes, name in [(shape, dtype), *others])
    return WriteInto(tuple(marks), label=f"out= of shape {shape} and {dtype}")


def control(subject: Subject) -> list[RunOther]:
    """An error that the first legal case raises too is no refusal of the input."""
    legal = subject.case.relatives[:1] if subject.case.illegal else ()
    return [action for case in legal for action in run_other(case, subject.seed, "legal input")]
