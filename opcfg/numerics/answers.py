"""The right results for a graph on its data, each worked out once."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from opcfg.graph.graph import Graph, Node, Source
from opcfg.numerics.arrays import Array
from opcfg.numerics.derivatives import Derivatives
from opcfg.numerics.expected import Expected, expect_everywhere, expect_updates
from opcfg.numerics.reference import ReferenceFailed, graph_outputs
from opcfg.spec.args import Link

T = TypeVar("T")


class Answers:
    """`predicted` holds every value in predict mode, if the caller has those already."""

    def __init__(self, graph: Graph, predicted: dict[Source, Expected] | None = None) -> None:
        self.graph = graph
        self._known = {False: predicted} if predicted else {}
        self._kept: dict[Hashable, Any] = {}

    def outputs(self, training: bool = False) -> list[Expected]:
        return graph_outputs(self.graph, self._everywhere(training))

    def outputs_after(self, got: Sequence[Array], training: bool) -> list[Expected]:
        """Where a node takes one of the graph's outputs, it is judged on what that really was."""
        seen = dict(zip(self.graph.outputs, got, strict=False))
        if not any(isinstance(s, Link) and s in seen for n in self.graph.nodes for s in n.sources):
            return self.outputs(training)
        training = training and self.graph.has_training_mode
        key = training, *((y.shape, y.dtype, y.tobytes()) for y in seen.values())
        known = self.kept(key, lambda: expect_everywhere(self.graph, training, seen))
        return graph_outputs(self.graph, known)

    def value(self, source: Source, training: bool = False) -> Expected:
        known = self._everywhere(training)
        if source not in known:
            raise ReferenceFailed(f"the reference has no value {source!r}")
        return known[source]

    def results_of(self, node: Node) -> list[Expected]:
        known = self._everywhere(training=False)
        return [y for link, y in known.items() if self.graph.producer(link) is node]

    def updates(self, training: bool) -> dict[str, Expected]:
        if not any(node.facts.updates for node in self.graph.nodes):
            return {}
        return expect_updates(self.graph, training, self._everywhere(training))

    def derivatives(self, heads: Sequence[Array], training: bool) -> Derivatives:
        training = training and self.graph.has_training_mode
        key = Derivatives, b"".join(head.tobytes() for head in heads), training
        known = self._everywhere(training)
        return self.kept(key, lambda: Derivatives(self.graph, known, heads, training))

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


class Oracle:
    """Keeps the answers that the programs of one case share."""

    def __init__(self) -> None:
        self._answers: dict[tuple[Graph, int], tuple[Answers, object]] = {}

    def answers(self, graph: Graph, data: Mapping[str, Array] | None = None) -> Answers:
        key = graph, id(data)
        if key not in self._answers:  # `data` is kept, so that no other object gets its id.
            self._answers[key] = Answers(graph.with_data(data) if data else graph), data
        return self._answers[key][0]
