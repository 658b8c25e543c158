"""Holds each quantize, dequantize and requantize to the last step."""

import numpy as np

from opcfg.numerics.arrays import Array, epsilon, widen
from opcfg.numerics.compare import Comparison, compare
from opcfg.numerics.expected import Expected
from opcfg.numerics.int8 import STEPS, reach, to_integers
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.finding import Part, Value
from opcfg.trial.scope import Assessment, Scope


def assess_conversions(scope: Scope, found: Assessment) -> None:
    """On the very inputs that each had."""
    for name, (given, made) in scope.seen.conversions.items():
        outcomes = [_conversion(name, given, made, less) for less in (0, 0.5)]
        found.note(Value(Part.CONVERSION, name), min(outcomes, key=lambda one: one.ratio or 0))


def _conversion(name: str, given: list[Array], made: list[Array], less: float) -> Comparison:
    """`less` is 0 for oneDNN's scales and 0.5 for the native ones."""

    def scale(tensor: Array, low: Array, high: Array) -> float:
        return (STEPS[tensor.dtype.name] - less) / (reach((low.item(), high.item())) or np.inf)

    with np.errstate(all="ignore"):
        # In a range of nothing but 0, every integer stands for 0.
        real = widen(given[0]) / (scale(*given) or np.inf) if len(given) == 3 else widen(given[0])
    dtype = made[0].dtype.name
    if len(made) == 1:
        return compare(made[0], Expected(real, dtype, 8 * epsilon(dtype) * np.abs(real)), name)
    if not np.isfinite([*given[1:], *made[1:]]).all():
        return Comparison(Symptom.NOT_FINITE, f"{name}: its range is not finite")
    if not np.any(made[1:]):
        return compare(np.zeros(real.shape), Expected(real, "float64", np.zeros(())), name)
    is_reversed = made[1].item() > made[2].item()
    steps = real * scale(*made) * (-1 if is_reversed else 1)
    # Within float32's error of a tie, either neighbour is right.
    allowed = (np.abs(steps % 1 - 0.5) < 1e-3).astype(float)
    right = Expected(to_integers(steps, 1, dtype).astype(int), dtype, allowed)
    outcome = compare(made[0], right, name)
    if is_reversed and not outcome.symptom:
        message = f"{name}: its range is reversed, and so is the sign of each value"
        return Comparison(Symptom.MALFORMED, message)
    return outcome
