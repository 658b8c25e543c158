"""int8 arithmetic, and how far a graph's results may move when its tensors are quantized."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opcfg.graph.graph import Graph, Source
from opcfg.numerics.arrays import Array, widen
from opcfg.numerics.reference import Expected, evaluate
from opcfg.spec.accuracy import EXACT, POINTWISE, UNIT_SCALE
from opcfg.spec.args import Link

Visit = Callable[[Source, Array], Array]
Range = tuple[float, float]

STEPS = {"int8": 127.5, "uint8": 255.5, "int32": 2**31 - 0.5}
"""What oneDNN maps a range's end to. MXNet's native kernels use half a step less."""

GAIN = 0.016
"""The systematic error allowed.

Each mix of 127 with 127.5 makes 0.4%, and a graph has up to four.
"""
_SAMPLES = 12
_SIGMAS = 4
"""Dither is this many times too large, so that it crosses the kinks that rare errors cross."""


def reach(ends: Range) -> float:
    return max(abs(ends[0]), abs(ends[1]))


def representable(ends: Range, dtype: str) -> Range:
    """What a range holds once quantized. It is symmetric, unless the type has no sign."""
    is_unsigned = dtype == "uint8" or (dtype == "auto" and ends[0] >= 0)
    return 0.0 if is_unsigned else -reach(ends), reach(ends)


def to_integers(values: Array, scale: Array | float, dtype: str = "int8") -> Array:
    """Rounds half to even, and saturates."""
    return np.clip(np.rint(values * scale), np.iinfo(dtype).min, np.iinfo(dtype).max)


@dataclass(frozen=True)
class Plan:
    """Where a graph is quantized.

    steps: the size of a step at each tensor that may be rounded.
    clipped: the tensors that are clipped for certain.
    may_clip: the tensors that are clipped or not, as the backend fuses.
    """

    steps: Mapping[Source, float]
    clipped: Mapping[Source, Range]
    may_clip: Mapping[Source, Range]


@dataclass(frozen=True)
class Budget:
    """One output's share of the error.

    unquantized: its value in float64.
    expected: its value after certain clipping, and the error allowed in each element.
    gain_allowed: how far the best fitting scale factor may be from 1.
    """

    unquantized: Array
    expected: Expected
    gain_allowed: float
    is_mostly_clipping: bool

    def gain(self, got: Array) -> float:
        return _gain(got, self.expected.values, np.isfinite(self.expected.allowed))


def error_budgets(graph: Graph, plan: Plan) -> list[Budget]:
    """Measures on the reference what rounding does, by dithering each tensor.

    A bound from the worst case of every rounding would pass an error of 5%.
    """
    data = {name: widen(values) for name, values in graph.data.items()}
    rng = np.random.default_rng(0)

    seen: dict[Source, list[Array]] = {source: [] for source in _before_last_functions(graph)}

    def run(
        limits: Mapping[Source, Range], change: Visit = lambda source, values: values
    ) -> list[Array]:
        def visit(source: Source, values: Array) -> Array:
            return change(source, np.clip(values, *limits[source]) if source in limits else values)

        return evaluate(graph, data, visit=visit)

    def record(source: Source, values: Array) -> Array:
        seen.get(source, []).append(values)
        return values

    def dither(source: Source, values: Array) -> Array:
        if source in plan.steps:
            values = values + plan.steps[source] * _SIGMAS * rng.uniform(-0.5, 0.5, values.shape)
        return record(source, values)

    def pushed(edge: Source, sign: int) -> list[Array]:
        error = sum(_noise(*seen[edge]))
        return run(
            plan.clipped, lambda source, values: values + sign * error if source == edge else values
        )

    options = [{source: ends} for source, ends in plan.may_clip.items()] + [plan.may_clip]
    with np.errstate(all="ignore"):
        centre = run(plan.clipped, record)
        noisy = [run(plan.clipped, dither) for _ in range(_SAMPLES)]
        # A function that saturates hides most of the dither, so its input's bound is carried too.
        extremes = [centre, *(pushed(edge, sign) for edge in seen for sign in (1, -1))]
        clipped = [run({**plan.clipped, **option}) for option in options]
        return [
            _budget(
                plain,
                centre[port],
                *([r[port] for r in runs] for runs in (noisy, extremes, clipped)),
            )
            for port, plain in enumerate(run({}))
        ]


def _before_last_functions(graph: Graph) -> Iterator[Source]:
    """The edges into the elementwise steps at the graph's end."""
    for step in reversed(graph.nodes):
        if step.facts.accuracy_for(step.attrs) not in (EXACT, POINTWISE, UNIT_SCALE):
            return
        yield from (source for source in step.sources if isinstance(source, Link))


def _noise(centre: Array, *noisy: Array) -> tuple[Array, Array]:
    """Each element's, and a noisy element's, since a dozen samples may understate the first."""
    noise = np.sqrt(np.mean((np.array(noisy) - centre) ** 2, axis=0))
    finite = noise[np.isfinite(noise)]
    return noise, np.asarray(np.quantile(finite, 0.9) if finite.size else 0.0)


def _budget(plain: Array, centre: Array, *runs: Sequence[Array]) -> Budget:
    noisy, extremes, clipped = runs
    noise, usual = _noise(centre, *noisy)
    rounding = np.fmax(noise + usual, np.abs(np.array(extremes) - centre).max(axis=0))
    moved = np.abs(np.array(clipped) - centre)
    clipping = np.maximum(moved[:-1].sum(axis=0), moved[-1])
    defined = np.isfinite(noise + clipping)
    allowed = np.where(defined, rounding + clipping + GAIN * np.abs(centre), np.inf)
    gains = np.array([_gain(sample, centre, defined) for sample in noisy])
    lost = abs(_gain(centre + np.sign(centre) * clipping, centre, defined) - 1)
    gain_allowed = GAIN + 5 / _SIGMAS * float(np.sqrt(np.mean((gains - 1) ** 2))) + lost
    by_clipping = np.sum((np.abs(centre - plain) + clipping)[defined] ** 2)
    is_clipping = bool(by_clipping > np.sum((noise[defined] / _SIGMAS) ** 2))
    return Budget(plain, Expected(centre, "float32", allowed), gain_allowed, is_clipping)


def _gain(got: Array, right: Array, among: Array) -> float:
    energy = np.sum(right[among] ** 2)
    return float(np.sum(got[among] * right[among]) / energy) if energy else 1.0
