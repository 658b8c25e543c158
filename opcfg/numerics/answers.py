"""The right results for a graph on its data, each worked out once."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from opcfg.graph.graph import Graph, Source
from opcfg.numerics import fills
from opcfg.numerics.arrays import Array, widen
from opcfg.numerics.derivatives import Derivative, differentiate
from opcfg.numerics.reference import (
    Expected,
    ReferenceFailed,
    evaluate,
    expect_everywhere,
    expect_updates,
    graph_outputs,
)

T = TypeVar("T")


class Answers:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._known: dict[bool, dict[Source, Expected]] = {}
        self._kept: dict[Hashable, Any] = {}

    def outputs(self, training: bool = False) -> list[Expected]:
        return graph_outputs(self.graph, self._everywhere(training))

    def value(self, source: Source, training: bool = False) -> Expected:
        known = self._everywhere(training)
        if source not in known:
            raise ReferenceFailed(f"the reference has no value {source!r}")
        return known[source]

    def updates(self, training: bool) -> dict[str, Expected]:
        if not any(node.facts.updates for node in self.graph.nodes):
            return {}
        return expect_updates(self.graph, training, self._everywhere(training))

    def derivative(
        self, name: str, heads: Sequence[Array], training: bool, skipped: Array | bool = False
    ) -> Derivative:
        """Probes of one variable's gradient under these head gradients."""
        training = training and self.graph.has_training_mode
        weights = b"".join(head.tobytes() for head in heads)
        key = name, weights, training, np.any(skipped) and np.asarray(skipped).tobytes()

        def probed() -> Derivative:
            graph, of_terms = _differentiated(self.graph, heads)
            rng = fills.generator("directions", name, weights[:64])
            return differentiate(graph, name, of_terms, training, rng, skipped)

        return self.kept(key, probed)

    def kept(self, key: Hashable, work_out: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = work_out()
        value: T = self._kept[key]
        return value

    def _everywhere(self, training: bool) -> dict[Source, Expected]:
        training = training and self.graph.has_training_mode
        if training not in self._known:
            self._known[training] = expect_everywhere(self.graph, training)
        return self._known[training]


def _differentiated(graph: Graph, heads: Sequence[Array]) -> tuple[Graph, Sequence[Array]]:
    """The function that backward differentiates, and the weights of its outputs."""
    last = graph.nodes[-1]
    if last.facts.objective is None:
        return graph, heads
    facts = replace(last.facts, reference=last.facts.objective)
    graph = graph.with_node(
        replace(last, facts=facts, attrs={**last.attrs, "head": widen(heads[0])})
    )
    terms = evaluate(graph, {name: widen(values) for name, values in graph.data.items()})
    return graph, [np.ones(term.shape) for term in terms]


class Oracle:
    """Keeps the answers that the programs of one case share."""

    def __init__(self) -> None:
        self._answers: dict[tuple[Graph, int], tuple[Answers, object]] = {}

    def answers(self, graph: Graph, data: Mapping[str, Array] | None = None) -> Answers:
        key = graph, id(data)
        if key not in self._answers:  # `data` is kept, so that no other object gets its id.
            self._answers[key] = Answers(graph.with_data(data) if data else graph), data
        return self._answers[key][0]
