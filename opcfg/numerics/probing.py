"""The fallback for a reference that cannot be traced: it is run on slightly changed inputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from opcfg.graph.graph import Source
from opcfg.numerics.arrays import Array, typical
from opcfg.numerics.tracing.precision import Precision, precision_of

Values = Mapping[Source, Array]
Function = Callable[[Values], list[Array]]

_NUDGE = 2.0**-30
"""The relative change that measures conditioning: far above float64's noise, and still linear."""
STEP = 2.0**-23
"""Of a finite difference. It balances float64's noise against curvature."""
_STEEP = 1000
"""A slope above this is taken for a jump or a pole, where there is no derivative."""
_LEAST_TERMS = 17
"""Makes 8 ulp."""
TERMS_OF_A_ROW = 8
"""The error of LAPACK's factors grows by 4 ulp for each row of a matrix."""


def relative_error(precision: Precision, terms: float) -> float:
    """An unknown algorithm counts as a sum of this many terms, and as no less than 8 ulp."""
    return float(precision.of_sum(max(int(terms), _LEAST_TERMS))) + precision.unit


def magnitudes(
    function: Function, operands: Values, outputs: list[Array], mixes: bool
) -> list[Array]:
    """|y| + |dy/dx| * |x|. If outputs mix many elements, they share their errors too."""
    nudges = {key: _NUDGE * np.abs(_finite(values)) for key, values in operands.items()}
    moves = spread(function, operands, nudges, outputs, mixes)
    sizes = [
        np.minimum(np.abs(_finite(output)) + moved / _NUDGE, np.finfo(np.float64).max)
        for output, moved in zip(outputs, moves, strict=True)
    ]
    return [size + mixes * typical(size) for size in sizes]


def spread(
    function: Function, operands: Values, errors: Values, outputs: list[Array], mixes: bool
) -> list[Array]:
    """How far the outputs move when each operand is off by `errors`, summed over the operands.

    If an output `mixes` many elements, errors of one sign may cancel, so other signs are tried too.
    """
    rng = np.random.default_rng(0)
    total = [np.zeros(output.shape) for output in outputs]
    for key, error in errors.items():
        alternating = (-1) ** np.indices(error.shape).sum(axis=0)
        mixed = [alternating, *rng.choice([-1, 1], (2, *error.shape))] if mixes else []
        runs = [function({key: np.asarray(operands[key] + s * error)}) for s in (1, -1, *mixed)]
        for port, output in enumerate(outputs):
            total[port] += np.max([_finite(np.abs(run[port] - 1.0 * output)) for run in runs], 0)
    return total


@dataclass(frozen=True)
class Slope:
    """A gradient's dot product with `direction` is `value`, give or take `width` and rounding.

    magnitude: the same product with no term cancelling another.
    """

    direction: Array
    value: float
    width: float
    magnitude: float


def jittered(point: Array, precision: Precision) -> Array:
    """Each element off by 8 ulp, up or down, as the terms inside an unknown algorithm may be."""
    signs = np.random.default_rng(0).choice([-1, 1], point.shape)
    return np.asarray(point * (1 + signs * relative_error(precision, 0)))


def slope_along(
    outputs: Callable[[Array], Array], point: Array, centre: Array, head: Array, direction: Array
) -> Slope | None:
    """Of `sum(head * outputs(x))` at `point`, whose outputs are `centre`; None if there is none.

    The differences to the left and to the right bracket the derivative, and each choice at a kink.
    """
    step = STEP * max(float(np.abs(point * direction).max()), (typical(point) or 1.0) / 16)
    after, before = outputs(point + step * direction), outputs(point - step * direction)
    if not after.shape == before.shape == centre.shape:  # The count of results jumps here.
        return None
    defined = np.isfinite(centre)
    moved = defined & ((after != centre) | (before != centre))
    sides = np.array([after - centre, centre - before])[:, moved] / step
    if not (np.abs(sides) < _STEEP * max(1, np.abs(direction).sum())).all():
        return None
    if not (moved.any() or defined.all()):  # Its own output may be one that has no value.
        return None
    left, right = sides * head[moved]
    magnitude = float(np.abs(left + right).sum()) / 2
    rounding = (np.abs(centre) + typical(centre))[moved] @ np.abs(head[moved])
    noise = relative_error(precision_of("float64"), 0) * (rounding + typical(point) * magnitude)
    width = np.abs(left - right).sum() / 2 + noise / step + STEP * magnitude
    return Slope(direction, float(np.sum(left + right)) / 2, float(width), magnitude)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0.0)
