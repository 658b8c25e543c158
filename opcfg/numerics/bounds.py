"""Derives how far a right result may be from the reference."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from opcfg.numerics.arrays import Array, epsilon, float_info, is_float, typical
from opcfg.numerics.graph import Source
from opcfg.spec import dtypes
from opcfg.spec.accuracy import ACCUMULATING, CONDITIONED, EXACT, FACTORIZED, UNIT_SCALE, Accuracy

Values = Mapping[Source, Array]
Function = Callable[[Values], list[Array]]

_PROBE = 2.0**-30
"""The relative change that measures conditioning: far above float64's noise, and still linear."""
_RANDOM_TRIALS = 3


def ulps(dtype: str, terms: float = 1) -> float:
    """The relative error allowed to a sum of that many terms."""
    if dtype in dtypes.HALVES:
        # With 11 bits or fewer, sqrt(K) ulp of a long sum would be most of the sum. So long sums
        # need a wider accumulator, as they get in every BLAS and in oneDNN.
        return 4 * epsilon(dtype)
    # A float64 reference is no more precise than a float64 result, so its error counts too.
    return max(8.0, math.sqrt(terms)) * epsilon(dtype) * (2 if dtype == "float64" else 1)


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
        ulps(dtype, terms) * magnitude + underflow(dtype) if is_float(dtype) else 0 * magnitude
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
) -> list[tuple[Array, float]]:
    magnitudes = function({key: np.abs(_finite(values)) for key, values in operands.items()})
    counts = function({key: np.ones(values.shape) for key, values in operands.items()})
    # A mean of ones is 1 however many there are; its length shows in the sizes.
    largest = max((values.size for values in operands.values()), default=1)
    return [
        (
            _finite(np.abs(magnitude)),
            max(_finite(count).max(initial=1), largest / (count.size or 1)),
        )
        for magnitude, count in zip(magnitudes, counts, strict=True)
    ]


def _of_conditioning(
    accuracy: Accuracy, function: Function, operands: Values, outputs: list[Array]
) -> list[tuple[Array, float]]:
    nudges = {key: _PROBE * np.abs(_finite(values)) for key, values in operands.items()}
    mixes = accuracy in (CONDITIONED, FACTORIZED)
    spreads = spread(function, operands, nudges, outputs, mixes)
    longest = max((size for values in operands.values() for size in values.shape), default=1)
    longest = (4 * longest) ** 2 if accuracy == FACTORIZED else longest
    result = []
    for output, moved in zip(outputs, spreads, strict=True):
        magnitude = np.minimum(np.abs(_finite(output)) + moved / _PROBE, np.finfo(np.float64).max)
        floor = _shared(magnitude) if mixes else float(accuracy == UNIT_SCALE)
        result.append((magnitude + floor, float(longest if mixes else 1)))
    return result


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
