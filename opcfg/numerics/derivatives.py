"""What a gradient may be, by one-sided finite differences of the reference.

The differences from the left and from the right bracket the derivative where there is one, and
every valid choice at a kink or a tie. So each probe gives an interval, and no point is avoided.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opcfg.graph.graph import Graph
from opcfg.numerics import bounds
from opcfg.numerics.arrays import Array, float_info, typical, widen
from opcfg.numerics.compare import Comparison, Evidence
from opcfg.numerics.reference import evaluate
from opcfg.numerics.symptoms import Symptom
from opcfg.numerics.terms import Terms

_STEP = 2.0**-23
_NOISE = float(Terms().relative_error("float64"))
_ELEMENTS = 12
"""How many elements of an input are probed one by one. Dense directions cover the others."""
_LARGE = 8192
"""From this many elements in a case, only the two ends of an input are probed one by one."""
_STEEP = 1000
_SMOOTH = 1e-3
"""Slopes to the left and to the right that differ by more than this share mark a kink."""
_SUMMED, _RANDOM = ", summed", ", along a random direction"


@dataclass(frozen=True)
class Probe:
    """The gradient's dot product with `direction` lies between `low` and `high`.

    place: an element's index, or the name of a dense direction.
    magnitude: the same product with no term cancelling another, and its conditioning.
    noise: the error of the differences themselves.
    """

    place: tuple[int, ...] | str
    direction: Array
    low: float
    high: float
    magnitude: float
    noise: float


@dataclass(frozen=True)
class Derivative:
    """All probes of one input.

    scale: the size of the terms that may cancel inside a backward formula.
    terms: how many outputs each element's gradient sums over.
    is_partial: some outputs are not finite, and so have no derivative.
    """

    probes: list[Probe]
    scale: float
    terms: float
    is_partial: bool


def differentiate(
    graph: Graph,
    name: str,
    heads: Sequence[Array],
    training: bool,
    rng: np.random.Generator,
    skipped: Array | bool = False,
) -> Derivative:
    """Probes the gradient of `sum(heads * outputs)` for one input, but not `skipped` elements."""
    data = {key: widen(values) for key, values in graph.data.items()}
    point = data[name]
    head = np.concatenate([widen(part).ravel() for part in heads])

    def outputs(values: Array) -> Array:
        results = evaluate(graph, {**data, name: np.asarray(values)}, training)[: len(heads)]
        return np.concatenate([result.ravel() for result in results])

    centre = outputs(point)
    defined = np.isfinite(centre)
    # An output without a weight adds nothing to a gradient, whatever its value.
    is_whole = bool(np.all(defined | (head == 0)))
    blur = _NOISE * (np.abs(centre) + typical(centre)) * np.abs(head)
    least_step = _STEP * (typical(point) or 1.0) / 16
    largest = max(float(np.abs(values).max(initial=0)) for values in data.values())
    count = _ELEMENTS if head.size + sum(v.size for v in data.values()) < _LARGE else 2
    probes, steepest = [], 0.0
    for place, direction in _directions(point, np.broadcast_to(skipped, point.shape), count, rng):
        step = max(_STEP * float(np.abs(point * direction).max()), least_step)
        after, before = outputs(point + step * direction), outputs(point - step * direction)
        moved = np.flatnonzero(defined & ((after != centre) | (before != centre)))
        right = (after[moved] - centre[moved]) * head[moved] / step
        left = (centre[moved] - before[moved]) * head[moved] / step
        # Past the edge of the domain, or where the element's own output has no value, all is fair.
        if not (np.isfinite([left, right]).all() and (moved.size or is_whole)):
            continue
        sizes, gaps = np.minimum(np.abs(left), np.abs(right)), np.abs(right - left)
        is_smooth = gaps < _SMOOTH * (sizes + np.abs(head[moved]))
        is_steep = np.abs([left, right]).max(initial=0) > _STEEP
        slopes, bend = [left, right], 0.0
        if is_steep or not is_smooth.all():
            # A kink inside the step blends two slopes, of which rounding may pick either whole.
            outer = [
                (outputs(point + 4 * side * direction) - near)[moved] * head[moved] / (3 * side)
                for side, near in ((-step, before), (step, after))
            ]
            # At a jump or a pole the slopes change with the step, and there is no derivative.
            if is_steep and not np.allclose(outer, slopes, 0.02, _STEEP / 100):
                continue
            # At an inflection both differences err the same way, by half as much as this.
            bend = is_steep * float(np.abs(sum(outer) - left - right).sum()) / 20
            slopes += outer
        if place != _SUMMED:  # There, a sum's slope grows with its length.
            steepest = max(steepest, float(sizes.max(initial=0)))
        low, high = np.nanmin(slopes, axis=0).sum(), np.nanmax(slopes, axis=0).sum()
        # As for a result, what rounding the input does to the slope is fair.
        magnitude = sizes.sum() + gaps[is_smooth].sum() / _STEP
        # An output that cancels to nearly 0 still has the rounding error of its terms.
        noise = (blur[moved].sum() + _NOISE * largest * sizes.sum()) / step
        # At 0 there is no rounding to cover the error of the step itself.
        noise += 2 * least_step * sizes.sum()
        probes.append(Probe(place, direction, low, high, magnitude, noise + bend))
    singles = [probe.magnitude for probe in probes if isinstance(probe.place, tuple)]
    scale = typical(np.array(singles)) + typical(head) + steepest
    if not is_whole:  # A dense direction would take in the elements that have no derivative.
        probes = [probe for probe in probes if isinstance(probe.place, tuple)]
    return Derivative(probes, scale, max(head.size, 1) / max(point.size, 1), not defined.all())


def _directions(
    point: Array, skipped: Array, count: int, rng: np.random.Generator
) -> Iterator[tuple[tuple[int, ...] | str, Array]]:
    if skipped.all():
        return
    # The ends and the zeros are where kernels go wrong most.
    zeros = rng.permutation(np.flatnonzero(point == 0))[: count // 2]
    free = np.flatnonzero(~skipped)
    order = [free[0], free[-1], *zeros[~skipped.flat[zeros]], *rng.permutation(free)[:count]]
    for index in list(dict.fromkeys(order))[:count]:
        unit = np.zeros(point.shape)
        unit.flat[index] = 1
        yield tuple(map(int, np.unravel_index(index, point.shape))), unit
    if point.size > count:
        weights = rng.uniform(0.5, 1, point.shape) * rng.choice([-1, 1], point.shape)
        yield _RANDOM, weights * ~skipped
    if point.size > 1:
        # Shows whether tied elements share one gradient, or each take all of it.
        yield _SUMMED, 1.0 * ~skipped


def compare_gradient(
    gradient: Array,
    offset: Array | float,
    derivative: Derivative,
    dtype: str,
    name: str,
    slack: Array | float = 0.0,
) -> Comparison:
    """Compares `gradient`, which should be `offset` plus the derivative, with every probe.

    `slack` is allowed in each element besides the usual error.
    """
    with np.errstate(all="ignore"):
        got = widen(gradient) - offset
    worst = Comparison(ratio=0.0)
    for probe in derivative.probes:
        if not isinstance(probe.place, tuple) and worst.symptom:
            break  # One wrong element says more than a sum.
        value = _along(probe, got)
        may_overflow = 4 * derivative.scale > float(float_info(dtype).max)
        if (derivative.is_partial or may_overflow) and not np.isfinite(value):
            continue
        magnitude = probe.magnitude + _along(probe, derivative.scale + np.abs(offset), np.abs)
        allowed = float(Terms(derivative.terms).relative_error(dtype)) * magnitude + probe.noise
        allowed += _along(probe, slack, np.abs)
        error = max(probe.low - value, value - probe.high, 0.0) if np.isfinite(value) else np.inf
        ratio = error / (allowed + bounds.underflow(dtype))
        if ratio > (worst.ratio or 0.0):
            worst = Comparison(ratio=ratio)
            if ratio > 1:
                worst = _mismatch(probe, name, value, allowed, _along(probe, offset), ratio)
    return worst


def _along(probe: Probe, values: Array | float, of: Callable[[Array], Array] = np.asarray) -> float:
    """The dot product with the probe's direction, to which elements outside it add nothing."""
    if isinstance(probe.place, tuple):
        return float(
            values[probe.place] if isinstance(values, np.ndarray) and values.ndim else values
        )
    with np.errstate(all="ignore"):
        return float(np.sum(values * of(probe.direction), where=probe.direction != 0))


def _mismatch(
    probe: Probe, name: str, value: float, allowed: float, offset: float, ratio: float
) -> Comparison:
    right = " to ".join(dict.fromkeys(f"{end + 0.0:.6g}" for end in (probe.low, probe.high)))
    place = list(probe.place) if isinstance(probe.place, tuple) else probe.place
    message = (
        f"gradient of {name}{place}: expected {right}, got {value:.6g}, allowed error {allowed:.3g}"
    )
    middle, radius = float(probe.high + probe.low) / 2, float(probe.high - probe.low) / 2
    where = probe.place if isinstance(probe.place, tuple) else probe.direction
    return Comparison(
        Symptom.GRADIENT, message, ratio, Evidence(where, middle + offset, radius + allowed)
    )
