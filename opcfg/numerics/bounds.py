"""Derives how far a node's results may be from its reference: by tracing it, or else by probing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.graph.graph import Node, Source
from opcfg.numerics import probing
from opcfg.numerics.arrays import Array, epsilon, is_float, narrow, widen
from opcfg.numerics.reference import ReferenceFailed, call, filled
from opcfg.numerics.tracing.array import Traced, exact
from opcfg.numerics.tracing.precision import FUNCTION_ULPS, Precision, precision_of
from opcfg.spec.accuracy import ACCUMULATING, EXACT, FACTORIZED, POINTWISE, UNIT_SCALE, Accuracy


@dataclass(frozen=True)
class Evaluation:
    """A function of a node, with what it gave on plain arrays.

    operands: the inputs that are computed with, as against counted or indexed with.
    """

    node: Node
    function: Callable[..., Any] | None
    training: bool
    inputs: Mapping[Source, Array]
    input_dtypes: Mapping[Source, str]
    operands: Sequence[Source]
    outputs: list[Array]
    dtypes: list[str]

    @property
    def accuracy(self) -> Accuracy:
        return self.node.facts.accuracy_for(self.node.attrs)

    @property
    def is_rounded(self) -> bool:
        """Whether the arithmetic decides its error."""
        is_stated = self.accuracy == EXACT or self.accuracy.reason
        return not is_stated and any(map(is_float, self.dtypes))

    @property
    def precision(self) -> Precision:
        """Asking for a wider result buys no more precision, unless operands are promoted to it."""
        finest = min(filter(is_float, self.dtypes), key=epsilon, default="float64")
        given = [] if self.node.facts.mixed else map(self.input_dtypes.__getitem__, self.operands)
        return precision_of(max([finest, *filter(is_float, given)], key=epsilon))

    def on(self, changes: Mapping[Source, Any]) -> list[Any]:
        return call(self.node, self.function, {**self.inputs, **changes}, self.training)


def bounded(run: Evaluation, earlier: Mapping[Source, Traced]) -> tuple[list[Traced], bool]:
    """The outputs with their errors, and whether probing gave those. `earlier` may have errors."""
    precision, is_probed = run.precision if run.is_rounded else Precision(), False
    outputs = [exact(output, precision, run.accuracy == EXACT) for output in run.outputs]
    if run.is_rounded or any(x.error.any() for x in earlier.values()):
        inputs = as_traced(run, earlier, precision)
        found = traced(run, inputs)
        is_probed = found is None or not any(isinstance(y, Traced) for y in found)
        if found is None or is_probed:
            outputs = _probed(run, inputs)
        else:
            outputs = [
                y if isinstance(y, Traced) else own for y, own in zip(found, outputs, strict=True)
            ]
    return [stored(run, y, dtype) for y, dtype in zip(outputs, run.dtypes, strict=True)], is_probed


def as_traced(
    run: Evaluation, earlier: Mapping[Source, Traced], precision: Precision
) -> dict[Source, Traced]:
    """The floats among the inputs, and the integers that are rounded to floats."""
    may_be_whole, inputs = run.accuracy in (ACCUMULATING, EXACT), {}
    for source, values in run.inputs.items():
        if source in earlier and values.dtype.kind == "f":
            x = earlier[source]
            if x.is_whole and run.accuracy in (POINTWISE, UNIT_SCALE):
                # Others may be folded into the sum before them, as a BatchNorm is.
                x = x.changed(error=np.zeros(x.shape), terms=1)
            inputs[source] = x.changed(precision=precision, is_whole=x.is_whole and may_be_whole)
        elif source in earlier and earlier[source].error.any():  # Integers that are in doubt.
            inputs[source] = Traced(values, earlier[source].error, precision)
        elif is_float(run.input_dtypes[source]):
            inputs[source] = exact(values, precision, may_be_whole)
        elif source in run.operands:
            error = np.abs(widen(narrow(values * 1.0, run.dtypes[0])) - values)
            inputs[source] = Traced(values, error, precision)
    return inputs


def traced(run: Evaluation, inputs: Mapping[Source, Traced]) -> list[Any] | None:
    """None if the function cannot be traced. An output that depends on no input stays plain."""
    if run.accuracy == FACTORIZED:
        return None
    try:
        found = run.on(inputs)
    except ReferenceFailed:
        return None
    if len(found) != len(run.outputs):
        return None
    outputs = []
    for y, right in zip(found, run.outputs, strict=True):
        if isinstance(y, Traced):
            # A traced array has no views, so code that writes through one gives other values.
            if y.shape != right.shape or (np.abs(y.value - 1.0 * right) > _slack(y)).any():
                return None
            y = y.changed(value=np.where(np.isnan(right), y.value, right))
        outputs.append(y)
    return outputs


def _slack(y: Traced) -> Array:
    """The rules may add in another order than NumPy does."""
    return y.error + 2.0**-40 * y.magnitude.max(initial=0)


def _probed(run: Evaluation, inputs: Mapping[Source, Traced]) -> list[Traced]:
    operands = {source: run.inputs[source] * 1.0 for source in run.operands}
    mixes = run.accuracy not in (POINTWISE, UNIT_SCALE)

    def varied(changes: probing.Values) -> list[Array]:
        return list(map(filled, run.on(changes)))

    given = {s: x.error for s, x in inputs.items() if s in operands and x.error.any()}
    errors = probing.spread(varied, operands, given, run.outputs, mixes)
    if run.is_rounded:
        longest = max((size for x in operands.values() for size in x.shape), default=1)
        terms = longest * (probing.TERMS_OF_A_ROW if run.accuracy == FACTORIZED else mixes)
        share = probing.relative_error(run.precision, terms)
        sizes = probing.magnitudes(varied, operands, run.outputs, mixes)
        errors = [
            error + share * size * is_float(dtype)
            for error, size, dtype in zip(errors, sizes, run.dtypes, strict=True)
        ]
    return [Traced(y, e, run.precision) for y, e in zip(run.outputs, errors, strict=True)]


def stored(run: Evaluation, y: Traced, dtype: str) -> Traced:
    """With what the entry's class and the output's dtype add to the error."""
    accuracy, error = run.accuracy, np.fmin(y.error, np.inf)  # NaN becomes infinite.
    if accuracy.reason:
        return y.changed(error=error + accuracy.atol + accuracy.rtol * y.magnitude)
    if not is_float(dtype):
        return y.changed(error=error)
    precision = precision_of(dtype)
    if accuracy == EXACT:
        # Even a copy may flush a subnormal to zero; MXNet 2 sets the CPU to do so.
        is_flushed = (y.magnitude < precision.underflow) & (dtype != "float16")
        lost = np.where(error > 0, precision.unit, is_flushed) * y.magnitude
        return y.changed(error=error + lost)
    lost = precision.unit * y.magnitude + precision.underflow + unit_scale_error(run)
    is_whole = y.is_whole and y.magnitude.max(initial=0) <= precision.whole
    return y.changed(error=error + lost, is_whole=is_whole)


def unit_scale_error(run: Evaluation) -> float:
    """A function that is computed as a difference from 1 may lose as much as a function of 1."""
    return float(run.accuracy == UNIT_SCALE and 2 * FUNCTION_ULPS * run.precision.unit)
