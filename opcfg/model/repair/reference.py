"""What each value of the original model should be, worked out in NumPy and kept in the study."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from opcfg.backend.loader import load_mxnet
from opcfg.graph.graph import Graph, Node, Source
from opcfg.model.activations import first_batch
from opcfg.model.describing import described_model
from opcfg.model.study import Study
from opcfg.numerics.arrays import Array, epsilon, is_float, narrow
from opcfg.numerics.expected import Expected, expect_node
from opcfg.numerics.reference import ReferenceFailed
from opcfg.spec.args import Link


@dataclass(frozen=True)
class Due:
    """The files of one value's two expectations.

    alone: for its layer on the reference's inputs, within the bound of that layer's arithmetic.
    inside: for a run of the model, within the bound carried to there but at least half its digits.
    is_carried: that bound is nowhere wider than half the digits, so arithmetic alone decides.
    """

    alone: str
    inside: str
    dtype: str
    is_carried: bool


@dataclass(frozen=True)
class Reference:
    """`unchecked` names the layers that have no reference, and whose results are MXNet's own."""

    due: Mapping[Source, Due]
    unchecked: tuple[str, ...] = ()

    def values(self, study: Study, edge: Source) -> Array:
        expected = self.inside(study, edge)
        return narrow(expected.values, expected.dtype)

    def alone(self, study: Study, edge: Source) -> Expected:
        """Digits that a layer loses do not count if the outputs' own bounds prove them harmless."""
        expected: Expected = study.load(self.due[edge].alone)
        outputs = (self.due[e] for e in study.network.outputs if e in self.due)
        return _to_half_its_digits(expected) if all(d.is_carried for d in outputs) else expected

    def inside(self, study: Study, edge: Source) -> Expected:
        if isinstance(edge, str):
            return Expected.exactly(first_batch(study)[edge])
        expected: Expected = study.load(self.due[edge].inside)
        return expected


def work_out(
    study: Study, start: int = 0, real: Mapping[Source, Array] | None = None
) -> Reference | str:
    """For the layers from `start` on, given the `real` values before them; or why there is none."""
    graph = described_model(study, first_batch(study))
    arrays = dict[Source, Array]([*graph.data.items(), *(real or {}).items()])
    carried = {source: Expected.exactly(values) for source, values in arrays.items()}
    due = {edge: _kept(study, carried[edge], None) for edge in real or ()}
    unchecked = []
    for layer in graph.nodes[start:]:
        alone = on_real_inputs(graph, layer, arrays)
        if alone is None:
            alone = _from_mxnet(study, layer, arrays)
            if alone is None:
                return f"layer {layer.name!r} is random, so it has no one right result"
            unchecked.append(layer.name)
        elif all(source in carried for source in layer.sources):
            carried |= _carried_on(graph, layer, carried)
        for edge, expected in alone.items():
            due[edge] = _kept(study, expected, carried.get(edge))
            arrays[edge] = narrow(carried.get(edge, expected).values, expected.dtype)
    return Reference(due, tuple(unchecked))


def on_real_inputs(
    graph: Graph, layer: Node, arrays: Mapping[Source, Array]
) -> dict[Source, Expected] | None:
    """The layer's results, which inherit no error. None if no reference gives them."""
    given = {source: Expected.exactly(arrays[source]) for source in layer.sources}
    try:
        results = _results(graph, layer, given)
    except ReferenceFailed:
        return None
    return results if results.keys() >= {*graph.results_of([layer.name])} else None


def _results(graph: Graph, layer: Node, known: Mapping[Source, Expected]) -> dict[Source, Expected]:
    results = expect_node(graph, layer, layer.facts.reference, known, training=False)
    return {Link(layer.name, port): result for port, result in enumerate(results)}


def _carried_on(
    graph: Graph, layer: Node, carried: Mapping[Source, Expected]
) -> dict[Source, Expected]:
    """A bound grows with each layer, and is dropped once it says no more than half the digits."""
    results = _results(graph, layer, carried)
    return {edge: y for edge, y in results.items() if (y.allowed <= _half_digits(y)).any()}


def _half_digits(expected: Expected) -> float:
    """sqrt(epsilon) of the largest value, as `model check` allows a whole model."""
    if not is_float(expected.dtype):
        return 0.0
    largest = np.abs(expected.values[np.isfinite(expected.values)]).max(initial=0)
    return float(largest * np.sqrt(epsilon(expected.dtype)))


def _to_half_its_digits(expected: Expected) -> Expected:
    return replace(expected, allowed=np.maximum(expected.allowed, _half_digits(expected)))


def _kept(study: Study, alone: Expected, carried: Expected | None) -> Due:
    most = _to_half_its_digits(alone).allowed
    inside = replace(carried or alone, allowed=np.fmin(carried.allowed, most) if carried else most)
    is_carried = carried is not None and bool((carried.allowed <= most).all())
    due = Due(uuid.uuid4().hex, uuid.uuid4().hex, alone.dtype, is_carried)
    study.save(due.alone, replace(alone, traced=None))
    study.save(due.inside, replace(inside, traced=None))
    return due


def _from_mxnet(
    study: Study, layer: Node, arrays: Mapping[Source, Array]
) -> dict[Source, Expected] | None:
    """None if two runs differ."""
    edges = study.network.results_of([layer.name])
    if not edges:
        return {}
    cut = {source: f"opcfg_input{n}" for n, source in enumerate(layer.sources)}
    given = first_batch(study) | {name: arrays[source] for source, name in cut.items()}
    try:
        runs = [study.model(edges, cut).run(given) for _ in range(2)]
    except load_mxnet().MXNetError:  # Some layers need the others to infer a shape.
        runs = [study.model([*edges, *study.network.outputs]).run(given) for _ in range(2)]
    if len({b"".join(y.tobytes() for y in run[: len(edges)]) for run in runs}) > 1:
        return None
    return dict(zip(edges, map(Expected.exactly, runs[0]), strict=False))
