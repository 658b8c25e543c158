"""A case with its data and its right answers, which all of its checks share."""

from functools import cached_property

from opcfg.backend.build import installed
from opcfg.backend.instantiate import instantiate
from opcfg.graph.graph import Graph
from opcfg.graph.program import Action, Environment, Fuse, Program, RunOther
from opcfg.numerics import fills
from opcfg.numerics.answers import Oracle
from opcfg.numerics.arrays import is_float
from opcfg.numerics.expected import Expected
from opcfg.spec.accuracy import ACCUMULATING, EXACT, POINTWISE, UNIT_SCALE
from opcfg.spec.case import Case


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
        classes = [node.facts.accuracy_for(node.attrs) for node in graph.nodes]
        # Whole numbers would grow out of range in a chain of sums.
        mixing = [each for each in classes if each not in (EXACT, POINTWISE, UNIT_SCALE)]
        if mixing != [ACCUMULATING] or self.case.values not in ("", "positive"):
            return None
        data = {
            name: fills.whole_numbers(
                values, tensor.domain, fills.generator(self.seed, self.case.data_id, name, "whole")
            )
            for name, values in graph.data.items()
            if (tensor := graph.tensors[name]).role == "data" and is_float(values.dtype.name)
        }
        return graph.with_data(data) if any(values.size for values in data.values()) else None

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
