"""Derives how far a right result may be from the reference."""

from collections.abc import Callable, Mapping

import numpy as np

from opcfg.graph.graph import Source
from opcfg.numerics.arrays import Array, float_info, is_float, typical
from opcfg.numerics.terms import Terms, equal_terms
from opcfg.spec.accuracy import ACCUMULATING, CONDITIONED, EXACT, FACTORIZED, UNIT_SCALE, Accuracy

Values = Mapping[Source, Array]
Function = Callable[[Values], list[Array]]

_PROBE = 2.0**-30
"""The relative change that measures conditioning: far above float64's noise, and still linear."""
_REACH_PROBE = 2.0**-20
"""A change of one element that still shows in a float64 mean of a billion."""
_RANDOM_TRIALS = 3


def underflow(dtype: str) -> float:
    """What may be lost near zero. Vector kernels flush subnormals; float16 is never computed in."""
    info = float_info(dtype)
    return float(4 * info.smallest_subnormal if dtype == "float16" else info.smallest_normal)


def allowed_errors(
    accuracy: Accuracy,
    function: Function,
    operands: Values,
    outputs: list[Array],
    output_dtypes: list[str],
) -> list[Array]:
    """The error allowed in each element.

    `function` is the reference over the float `operands`, and `output_dtypes` holds the dtype in
    which each output may be computed.
    """
    if accuracy.reason:
        return [accuracy.atol + accuracy.rtol * np.abs(output) for output in outputs]
    if accuracy == EXACT or not any(map(is_float, output_dtypes)):
        return list(map(_flushed, outputs, output_dtypes))
    derive = _of_sums if accuracy == ACCUMULATING else _of_conditioning
    return [
        terms.relative_error(dtype) * magnitude + underflow(dtype)
        if is_float(dtype)
        else 0 * magnitude
        for (magnitude, terms), dtype in zip(
            derive(accuracy, function, operands, outputs), output_dtypes, strict=True
        )
    ]


def _flushed(output: Array, dtype: str) -> Array:
    """Even a copy may flush a subnormal to zero; MXNet 2 sets the CPU to do so."""
    is_subnormal = is_float(dtype) and dtype != "float16" and np.abs(output) < underflow(dtype)
    return np.where(is_subnormal, np.abs(output * 1.0), 0.0)


def _of_sums(
    accuracy: Accuracy, function: Function, operands: Values, outputs: list[Array]
) -> list[tuple[Array, Terms]]:
    magnitudes = function({key: np.abs(_finite(values)) for key, values in operands.items()})
    counts = function({key: np.ones(values.shape) for key, values in operands.items()})
    factors = sorted(operands.values(), key=np.size)
    result = []
    for output, magnitude, ones in zip(outputs, magnitudes, counts, strict=True):
        magnitude = _finite(np.abs(magnitude))
        # A mean of ones is 1 however many there are; its length shows in the sizes.
        share = max(map(np.size, factors), default=1) / (ones.size or 1)
        count = max(_finite(ones).max(initial=1), share)
        # Whole numbers add up without rounding.
        equal = equal_terms(count, (values[values != np.round(values)] for values in factors))
        # If little cancels, as beside a large bias, each addition rounds at the full size.
        kept = np.minimum(_finite(np.abs(output) / magnitude), 1)
        result.append((magnitude, Terms(count * (1 + kept) ** 2, equal)))
    return result


def _of_conditioning(
    accuracy: Accuracy, function: Function, operands: Values, outputs: list[Array]
) -> list[tuple[Array, Terms]]:
    nudges = {key: _PROBE * np.abs(_finite(values)) for key, values in operands.items()}
    mixes = accuracy in (CONDITIONED, FACTORIZED)
    spreads = spread(function, operands, nudges, outputs, mixes)
    terms = _mixed_terms(accuracy, function, operands, outputs) if mixes else Terms()
    result = []
    for output, moved in zip(outputs, spreads, strict=True):
        magnitude = np.minimum(np.abs(_finite(output)) + moved / _PROBE, np.finfo(np.float64).max)
        floor = _shared(magnitude) if mixes else float(accuracy == UNIT_SCALE)
        result.append((magnitude + floor, terms))
    return result


def _mixed_terms(
    accuracy: Accuracy, function: Function, operands: Values, outputs: list[Array]
) -> Terms:
    """Statistics may span several axes, so their length is measured on the first operand.

    If each of its N elements reaches R of M outputs, each output gathers N * R / M elements.
    """
    longest = max((size for values in operands.values() for size in values.shape), default=1)
    if accuracy == FACTORIZED:
        return Terms((4 * longest) ** 2)
    key, data = next(iter(operands.items()), ("", np.empty(0)))
    if not (data.size and outputs[0].size):
        return Terms(longest)
    nudged = np.array(data)
    place = np.abs(_finite(data)).argmax()
    nudged.flat[place] += _REACH_PROBE * (nudged.flat[place] or 1)
    reached = np.count_nonzero(_finite(function({key: nudged})[0]) != _finite(outputs[0]))
    gathered = data.size * reached / outputs[0].size
    return Terms(max(longest, gathered), equal_terms(gathered, [data]))


def _shared(magnitude: Array) -> Array:
    """The error of an intermediate that a row or the whole output shares, such as a mean.

    It reaches even an element that no change of the inputs would move.
    """
    floor = np.full(magnitude.shape, typical(magnitude))
    for axis, size in enumerate(magnitude.shape):
        floor = np.maximum(floor, (magnitude / size).sum(axis, keepdims=True))
    return floor


def spread(
    function: Function, operands: Values, errors: Values, outputs: list[Array], mixes: bool
) -> list[Array]:
    """How far the outputs move when each operand is off by `errors`, summed over the operands.

    If an output `mixes` many elements of an operand, errors of one sign may cancel, so random
    signs are tried as well.
    """
    rng = np.random.default_rng(0)
    total = [np.zeros(output.shape) for output in outputs]
    for key, error in errors.items():
        random = [rng.choice([-1, 1], error.shape) for _ in range(_RANDOM_TRIALS * mixes)]
        # Three equal signs are common, so one pattern differs along every axis for certain.
        random += [(-1) ** np.indices(error.shape).sum(axis=0)] if mixes else []
        worst = [np.zeros(output.shape) for output in outputs]
        for signs in (1, -1, *random):
            moved = function({key: np.asarray(operands[key] + signs * error)})
            worst = [
                np.maximum(so_far, _finite(np.abs(after - before.astype(np.float64))))
                for so_far, after, before in zip(worst, moved, outputs, strict=True)
            ]
        total = [a + b for a, b in zip(total, worst, strict=True)]
    return total


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)
