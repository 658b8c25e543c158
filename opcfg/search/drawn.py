"""A random graph with the ways in which it is run, and the job that checks it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from opcfg.checks import ways
from opcfg.checks.ways import Way
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Environment, Program
from opcfg.numerics.answers import Answers
from opcfg.runner.jobs import Job
from opcfg.spec.args import Link
from opcfg.spec.case import Case, CaseNode
from opcfg.spec.errors import OpcfgError


def id_of(number: int) -> str:
    return f"graph/{number}"


def number_of(graph_id: str) -> int:
    if not (found := re.fullmatch(r"graph/(\d{1,12})", graph_id)):
        raise OpcfgError(f"{graph_id!r} is not the id of a random graph, as 'graph/12' is")
    return int(found[1])


@dataclass(frozen=True)
class Drawn:
    """`kind` is "operator", "network" or "odd", and `entries` tells each node's entry."""

    id: str
    kind: str
    graph: Graph
    entries: Mapping[str, str]
    ways: tuple[Way, ...] = ()
    native: bool = False
    memory: str = ""

    @property
    def environment(self) -> Environment:
        return Environment(self.native)

    @property
    def circumstances(self) -> str:
        """Its first way, in words."""
        others = {"oneDNN off": self.native, f"memory={self.memory}": self.memory}
        return ", ".join([str(self.ways[0]), *(words for words, holds in others.items() if holds)])

    def program(self, way: Way, answers: Answers, seed: int) -> Program | None:
        """None if the graph cannot be run that way."""
        steps = tuple(ways.actions(answers, way, (seed, self.id)))
        return Program(answers.graph, steps, self.environment, self.memory) if steps else None

    def job(self, seed: int, programs: Iterable[Program | None]) -> Job:
        return Job(self.case, "ways", seed, tuple(filter(None, programs)))

    @property
    def case(self) -> Case:
        """What a report tells of the graph."""
        graph = self.graph
        operands = (x for name, x in graph.data.items() if graph.tensors[name].role != "index")
        return Case(
            self.id,
            "graph",
            tuple(map(self._described, graph.nodes)),
            dtype=next((x.dtype.name for x in operands), "float32"),
            native=self.native,
            memory=self.memory,
        )

    def _described(self, node: Node) -> CaseNode:
        def described(source: Source) -> Any:
            if isinstance(source, Link):
                return source
            values = self.graph.data[source]
            return replace(self.graph.tensors[source], shape=values.shape, dtype=values.dtype.name)

        args = {**node.bind(described), **node.attrs}
        return CaseNode(node.name, self.entries[node.name], node.facts, args)
