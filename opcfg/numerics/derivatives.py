"""What a graph's gradients must be: from the tape, and by probing where that has no answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opcfg.graph.graph import Graph, Source
from opcfg.numerics import bounds, fills, probing
from opcfg.numerics.arrays import Array, epsilon, is_float, typical, widen
from opcfg.numerics.expected import Known, evaluation
from opcfg.numerics.probing import Slope
from opcfg.numerics.reference import evaluate, graph_outputs, no_gradient
from opcfg.numerics.tracing import tape
from opcfg.numerics.tracing.array import Origin, Traced, exact
from opcfg.numerics.tracing.precision import precision_of
from opcfg.spec.accuracy import EXACT, FACTORIZED, Accuracy
from opcfg.spec.args import Link

_MOST_PROBES = 64
_PROBED_ELEMENTS = 2**14
"""The count of probes times the size of the case stays near this."""
SUMMED, RANDOM = ", summed", ", along a random direction"


@dataclass(frozen=True)
class Derivative:
    """The gradient of one input. Its error is infinite where any value is fair.

    sums: by name, dot products that must hold as well, with their whole allowance as `width`.
    is_partial: it was probed beside outputs without a value, whose NaN may have reached it.
    has_jumps: it was probed, and some probe found no derivative.
    """

    gradient: Traced
    sums: dict[str, Slope]
    is_partial: bool = False
    has_jumps: bool = False


class Derivatives:
    """Those of `sum(heads * outputs)`, or of the last node's objective if it has one."""

    def __init__(self, graph: Graph, known: Known, heads: Sequence[Array], training: bool) -> None:
        dtypes = {*(x.dtype for x in known.values()), *(head.dtype.name for head in heads)}
        self._precision = precision_of(max(filter(is_float, dtypes), key=epsilon))
        # A head of 0 marks an undefined output. For any other, 0 times an infinite slope is open.
        negligible = self._precision.underflow * self._precision.unit
        self._heads: list[Array] | None = [
            np.where((widen(head) == 0) & np.isfinite(y.allowed), negligible, widen(head))
            if head.shape == y.values.shape
            else widen(head)
            for head, y in zip(heads, graph_outputs(graph, known), strict=False)
        ]
        self._stopped = {Link(n.name) for n in graph.nodes if n.facts.objective is no_gradient}
        if (last := graph.nodes[-1]).facts.objective not in (None, no_gradient):
            facts = replace(last.facts, reference=last.facts.objective)
            attrs = {**last.attrs, "head": widen(heads[0])}
            graph, self._heads = graph.with_node(replace(last, facts=facts, attrs=attrs)), None
        self._graph, self._known, self._training = graph, known, training
        self._data = {name: widen(values) for name, values in graph.data.items()}
        self._found: dict[str, Derivative] = {}

    def of(self, name: str) -> Derivative:
        if name not in self._found:
            with np.errstate(all="ignore"):
                self._found[name] = self._derivative(name)
        return self._found[name]

    def taped(self, name: str) -> Traced:
        """Without probing, so NaN where the tape has no answer."""
        with np.errstate(all="ignore"):
            taped = self._taped.get(name)
        return Traced(self._data[name] * np.nan, 0, self._precision) if taped is None else taped

    def _weights(self, outputs: Sequence[Any]) -> list[Array]:
        return [np.ones(y.shape) for y in outputs] if self._heads is None else self._heads

    @cached_property
    def _taped(self) -> dict[str, Traced]:
        """For the inputs that come before no node which cannot be traced."""
        graph, precision = self._graph, self._precision
        values: dict[Source, Traced] = {}
        for name, x in self._data.items():
            values[name] = exact(x, precision, may_be_whole=True)
            values[name].origin = Origin(x.shape) if graph.tensors[name].role != "index" else None
        plain = dict[Source, Array](self._data.items())
        untraced: set[str] = set()
        for node in graph.nodes:
            run, _ = evaluation(graph, node, node.facts.reference, self._known, self._training)
            inputs = bounds.as_traced(run, values, precision)
            if (outputs := bounds.traced(run, inputs)) is None:
                untraced |= graph.cut([Link(node.name)]).tensors.keys()
                if untraced >= self._data.keys():
                    return {}
                outputs = run.outputs
            for port, y in enumerate(outputs):
                link = Link(node.name, port)
                y = y if isinstance(y, Traced) else exact(run.outputs[port], precision)
                y = y.changed(origin=None) if link in self._stopped else y
                # A probed result has an error too, and so has a table such as a window.
                if outputs is run.outputs or not (y.origin or node.sources):
                    y = y.changed(error=self._known[link].allowed)
                values[link], plain[link] = _as_stated(run, inputs, y), run.outputs[port]
        outputs = graph_outputs(graph, values)
        # An output that is not finite, or is undefined and so has no head, has no derivative.
        heads = (
            exact(np.where(np.isfinite(right) & (head != 0), head, np.nan), precision, y.is_whole)
            for y, right, head in zip(
                outputs, graph_outputs(graph, plain), self._weights(outputs), strict=False
            )
        )
        found = tape.gradients(zip(outputs, heads, strict=False))
        return {
            name: found.get(origin, exact(np.zeros(x.shape), precision))
            for name, x in self._data.items()
            if (origin := values[name].origin) and name not in untraced
        }

    def _derivative(self, name: str) -> Derivative:
        if self._graph.tensors[name].role == "index":
            return Derivative(exact(np.zeros(self._data[name].shape), self._precision), {})
        point, taped, gradient = self._data[name], name in self._taped, self.taped(name)
        is_open = ~np.isfinite(gradient.value + gradient.error)
        values = np.where(is_open, 0.0, gradient.value)
        errors = np.where(is_open, np.inf, gradient.error)
        sums: dict[str, Slope] = {}
        is_partial = has_jumps = False
        # Tied elements may each take any share of a gradient, but together only all of it.
        shares = gradient.has_ties and self._is_exact
        # Where errors have grown past all bounds through a graph, no probe makes them smaller.
        is_slopeless = is_open if len(self._graph.nodes) == 1 else ~np.isfinite(gradient.value)
        if (shares or is_slopeless.any()) and point.size:
            is_partial = not np.isfinite(self._centre).all()
            if not (taped and is_partial):
                with_sums = shares or not taped
                sums, has_jumps = self._probe(name, is_slopeless, values, errors, with_sums)
        is_whole = gradient.is_whole and not (gradient.has_ties or is_open.any())
        gradient = Traced(
            values, errors, self._precision, gradient.terms, is_whole, gradient.has_ties
        )
        return Derivative(gradient, sums, is_partial and not taped, has_jumps and not taped)

    @cached_property
    def _accuracies(self) -> list[Accuracy]:
        return [node.facts.accuracy_for(node.attrs) for node in self._graph.nodes]

    @cached_property
    def _is_exact(self) -> bool:
        return all(accuracy == EXACT for accuracy in self._accuracies)

    def _outputs(self, changes: dict[str, Array]) -> list[Array]:
        def held(source: Source, values: Array) -> Array:
            known = self._known[source]
            if source in self._stopped:
                return known.values
            return 1.0 * values if is_float(known.dtype) else values

        outputs = evaluate(self._graph, {**self._data, **changes}, self._training, held)
        return outputs if self._heads is None else outputs[: len(self._heads)]

    @cached_property
    def _centre(self) -> Array:
        return _flat(self._outputs({}))

    def _probe(
        self, name: str, is_open: Array, values: Array, errors: Array, with_sums: bool
    ) -> tuple[dict[str, Slope], bool]:
        """Fills in some of the open elements, and gives sums that cover all, and `has_jumps`."""
        point, centre = self._data[name], self._centre
        head = np.ones(centre.size) if self._heads is None else _flat(self._heads)

        def outputs(moved: Array) -> Array:
            return _flat(self._outputs({name: np.asarray(moved)}))

        nearby = point if self._is_exact else probing.jittered(point, self._precision)
        beside = outputs(nearby)

        def along(direction: Array) -> Slope | None:
            """A slope that is ill-conditioned is another at a point that is a rounding away."""
            slope = probing.slope_along(outputs, point, centre, head, direction)
            if slope is None or nearby is point or beside.shape != centre.shape:
                return slope
            other = probing.slope_along(outputs, nearby, beside, head, direction) or slope
            return replace(slope, width=slope.width + abs(other.value - slope.value))

        rng, places = fills.generator("probes", name, head[:8].tobytes()), np.flatnonzero(is_open)
        count = int(np.clip(_PROBED_ELEMENTS // (head.size + point.size), 2, _MOST_PROBES))
        # The ends are where kernels go wrong most.
        order = dict.fromkeys([*places[:1], *places[-1:], *rng.permutation(places)[:count]])
        units = {i: (np.arange(point.size) == i).reshape(point.shape) for i in list(order)[:count]}
        singles = {place: slope for place, unit in units.items() if (slope := along(1.0 * unit))}
        # What may cancel inside an unknown backward formula is about its largest result.
        floor = max((s.magnitude for s in singles.values()), default=0) + typical(head)
        terms = max(head.size / point.size, *point.shape, 1)
        if FACTORIZED in self._accuracies:  # The gradient is made of the factors.
            terms *= probing.TERMS_OF_A_ROW
        share = probing.relative_error(self._precision, terms)

        def allowed(slope: Slope) -> float:
            return slope.width + share * (slope.magnitude + floor * np.abs(slope.direction).sum())

        taped = self.taped(name).value
        for place, slope in singles.items():
            # Near a pole a difference is no surer than the tape's value, whose error has no bound.
            doubt = np.nan_to_num(abs(slope.value - taped.flat[place]), posinf=0)
            values.flat[place], errors.flat[place] = slope.value, allowed(slope) + doubt
        directions = {SUMMED: np.ones(point.shape)} if with_sums else {}
        if with_sums and places.size > count:
            directions[RANDOM] = rng.uniform(0.5, 1, point.shape) * rng.choice([-1, 1], point.shape)
        has_jumps = len(singles) < len(units)
        is_defined = np.isfinite(centre).all() and not has_jumps
        slopes = {key: along(way) for key, way in directions.items() if is_defined}
        return {key: replace(s, width=allowed(s)) for key, s in slopes.items() if s}, has_jumps


def _as_stated(run: bounds.Evaluation, inputs: dict[Source, Traced], y: Traced) -> Traced:
    """The error that an entry states for its result, by class or tolerance, holds for its slope."""
    relative, absolute = run.accuracy.rtol, run.accuracy.atol + bounds.unit_scale_error(run)
    if not (y.origin and (relative or absolute)):
        return y
    near_one, near_zero = Traced(1.0, relative, y.precision), Traced(0.0, absolute, y.precision)
    alike = [x.origin for x in inputs.values() if x.origin and _broadcasts(x.shape, y.shape)]
    pulls = [(y.origin, lambda g: g * near_one), *((x, lambda g: g * near_zero) for x in alike)]
    error = y.error + relative * y.magnitude + absolute
    return y.changed(error=error, origin=Origin(y.shape, pulls), is_whole=False)


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(size in (1, other) for size, other in pairs)


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([1.0 * array.ravel() for array in arrays])
