"""A case with its data and its right answers, which all of its checks share."""

from collections.abc import Iterator
from functools import cached_property

from opcfg.backend.build import installed
from opcfg.backend.instantiate import instantiate
from opcfg.graph.graph import Graph
from opcfg.graph.program import Action, Call, Environment, Fuse, Program, RunOther
from opcfg.numerics import fills
from opcfg.numerics.answers import Oracle
from opcfg.numerics.arrays import Array, is_float
from opcfg.numerics.expected import Expected
from opcfg.spec.accuracy import ACCUMULATING, EXACT, POINTWISE, UNIT_SCALE, Accuracy
from opcfg.spec.case import Case

_SHORT_SUM = 32
"""A sum of no more terms is within 16 ulp, and gains little by thin data."""


class Subject:
    def __init__(self, case: Case, seed: object) -> None:
        self.case, self.seed = case, seed
        self.oracle = Oracle()

    @cached_property
    def graph(self) -> Graph:
        return instantiate(self.case, self.seed)

    @cached_property
    def exact_graph(self) -> Graph | None:
        """For sums and products, the graph on data that any order of summation gets exactly right.

        A rigorous bound on a long sum is wide enough to hide a lost term.
        """
        graph = self.graph
        # Whole numbers would grow out of range in a chain of sums.
        if self._mixing != [ACCUMULATING] or self.case.values not in ("", "positive"):
            return None
        data = {
            name: fills.whole_numbers(
                values, tensor.domain, fills.generator(self.seed, self.case.data_id, name, "whole")
            )
            for name, values in graph.data.items()
            if (tensor := graph.tensors[name]).role == "data" and is_float(values.dtype.name)
        }
        return graph.with_data(data) if any(values.size for values in data.values()) else None

    @cached_property
    def _mixing(self) -> list[Accuracy]:
        """The classes of the nodes that combine elements."""
        classes = (node.facts.accuracy_for(node.attrs) for node in self.graph.nodes)
        return [each for each in classes if each not in (EXACT, POINTWISE, UNIT_SCALE)]

    def tighter_runs(self) -> Iterator[Program]:
        """A graph with sums runs on exact data, or else on thin data, whose sums are short."""
        if self.exact_graph:
            yield self.program(*self.fusion, *self.calls("exact data"), graph=self.exact_graph)
        elif ACCUMULATING in self._mixing and (thin := self._thin_data()):
            graph = self.graph.with_data(thin)
            yield self.program(*self.fusion, *self.calls("thin data"), graph=graph)

    def calls(self, label: str = "") -> list[Call]:
        """One in each mode. Fusion is for inference only."""
        training = Call(training=True, label=f"{label}, training mode".removeprefix(", "))
        return [Call(label=label), *[training] * (not self.case.subgraph)]

    def _thin_data(self) -> dict[str, Array]:
        """The first input with all but a few elements set to 0, if it may hold zeros."""
        graph = self.graph
        name = next((name for name, tensor in graph.tensors.items() if tensor.role == "data"), None)
        if name is None:
            return {}
        values, tensor = graph.data[name], graph.tensors[name]
        may_be_zero = tensor.domain[0] <= 0 <= tensor.domain[1] and not tensor.divisor
        if not (may_be_zero and is_float(values.dtype.name) and values.size > _SHORT_SUM):
            return {}
        return {name: fills.thinned(values, fills.generator(self.seed, self.case.data_id, "thin"))}

    def expected(self, training: bool = False) -> list[Expected]:
        return self.oracle.answers(self.graph).outputs(training)

    def program(self, *actions: Action, graph: Graph | None = None) -> Program:
        """These actions, in the way that the case is to be run."""
        case = self.case
        # A random operator draws the same, whatever ran before it.
        seed = int(fills.generator(self.seed, case.id).integers(2**31)) if case.is_random else None
        environment = Environment(case.native or bool(installed().why_no_onednn))
        return Program(graph or self.graph, actions, environment, case.memory, seed, case.illegal)

    @property
    def fusion(self) -> list[Action]:
        """What a program starts with, if the case names a subgraph backend."""
        return [Fuse(self.case.subgraph)] if self.case.subgraph else []


def run_other(case: Case, seed: object, label: str) -> list[RunOther]:
    """The action that runs another case, or none if this build cannot even draw its data."""
    try:
        return [RunOther(instantiate(case, seed), case.subgraph, label=label)]
    except Exception:  # Its own results say why.
        return []
