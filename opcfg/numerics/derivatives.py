"""What a gradient may be, by one-sided finite differences of the reference.

The differences from the left and from the right bracket the derivative where there is one, and
every valid choice at a kink or a tie. So each probe gives an interval, and no point is avoided.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opcfg.numerics import bounds
from opcfg.numerics.arrays import Array, typical, widen
from opcfg.numerics.compare import Comparison
from opcfg.numerics.graph import Graph
from opcfg.numerics.reference import evaluate

_STEP = 2.0**-23
_ELEMENTS = 24
"""How many elements of an input are probed one by one. Dense directions cover the others."""
_DIRECTIONS = 2
_LARGE = 8192
"""From this many elements in a case, only the two ends of an input are probed one by one."""


@dataclass(frozen=True)
class Probe:
    """The gradient's dot product with `direction` lies between `low` and `high`.

    magnitude: the same product with no term cancelling another.
    noise: the rounding error of the differences themselves.
    """

    label: str
    direction: Array
    low: float
    high: float
    magnitude: float
    noise: float


@dataclass(frozen=True)
class Derivative:
    """`is_partial` says that some outputs are not finite, and so have no derivative."""

    probes: list[Probe]
    scale: float
    terms: float
    is_partial: bool


def differentiate(
    graph: Graph, name: str, heads: Sequence[Array], training: bool, rng: np.random.Generator
) -> Derivative:
    """Probes the gradient of `sum(heads * outputs)` with respect to one input."""
    data = {key: widen(values) for key, values in graph.data.items()}
    point = data[name]
    head = np.concatenate([widen(part).ravel() for part in heads])

    def outputs(values: Array) -> Array:
        results = evaluate(graph, {**data, name: np.asarray(values)}, training)[: len(heads)]
        return np.concatenate([result.ravel() for result in results]).astype(np.float64)

    centre = outputs(point)
    defined = np.isfinite(centre)
    size = typical(point) or 1.0
    probes = []
    count = _ELEMENTS if head.size + sum(v.size for v in data.values()) < _LARGE else 2
    for label, direction in _directions(point, count, rng):
        nearby = np.abs(point[direction != 0])
        step = _STEP * max(float(nearby.max()), size / 16)
        with np.errstate(all="ignore"):
            sides = [(outputs(point + s * direction) - centre) / s * head for s in (step, -step)]
        slopes = np.array(sides)[:, defined]
        moved = slopes.any(axis=0)
        if np.isfinite(slopes).all() and (defined.all() or moved.any()):
            blurred = (np.abs(centre) + typical(centre))[defined] * np.abs(head[defined])
            noise = bounds.ulps("float64") * float(blurred[moved].sum()) / step
            low, high = slopes.min(axis=0).sum(), slopes.max(axis=0).sum()
            probes.append(Probe(label, direction, low, high, np.abs(slopes).min(0).sum(), noise))
    singles = [probe.magnitude for probe in probes if np.count_nonzero(probe.direction) == 1]
    scale = typical(np.array(singles)) + typical(head)
    return Derivative(probes, scale, max(head.size, 1) / max(point.size, 1), not defined.all())


def _directions(point: Array, count: int, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    if not point.size:
        return
    # The ends and the zeros are where kernels go wrong most.
    zeros = np.flatnonzero(point == 0)[: count // 3]
    order = [0, point.size - 1, *zeros, *rng.permutation(point.size)[:count]]
    for index in list(dict.fromkeys(order))[:count]:
        unit = np.zeros(point.shape)
        unit.flat[index] = 1
        yield str([int(i) for i in np.unravel_index(index, point.shape)]), unit
    if point.size > 1:
        yield ", summed", np.ones(point.shape)
        for _ in range(_DIRECTIONS):
            yield ", along a random direction", rng.uniform(-1, 1, point.shape)


def compare_gradient(
    gradient: Array, offset: float, derivative: Derivative, dtype: str, name: str
) -> Comparison:
    """Compares `gradient`, which should be `offset` plus the derivative, with every probe."""
    got = widen(gradient) - offset
    worst = Comparison(ratio=0.0)
    for probe in derivative.probes:
        used = probe.direction != 0
        is_dense = used.sum() > 1
        with np.errstate(all="ignore"):
            value = float(np.sum(got[used] * probe.direction[used]))
        if derivative.is_partial and (is_dense or not np.isfinite(value)):
            continue
        # The errors of many elements add up like a random walk.
        length = float(np.linalg.norm(probe.direction))
        magnitude = probe.magnitude + length * (derivative.scale + abs(offset))
        allowed = bounds.ulps(dtype, derivative.terms) * magnitude + probe.noise
        error = max(probe.low - value, value - probe.high, 0.0) if np.isfinite(value) else np.inf
        ratio = error / allowed if allowed else float(error > 0) * np.finfo(np.float64).max
        if ratio > (worst.ratio or 0.0):
            right = " to ".join(
                dict.fromkeys(f"{end + 0.0:.6g}" for end in (probe.low, probe.high))
            )
            message = (
                f"gradient of {name}{probe.label}: expected {right}, got {value:.6g}, "
                f"allowed error {allowed:.3g}"
            )
            worst = Comparison("gradient" if ratio > 1 else "", message, ratio)
    return worst
