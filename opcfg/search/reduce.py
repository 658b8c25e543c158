"""Shrinks a random graph that goes wrong, while it goes wrong in the same way."""

import itertools
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from opcfg.backend.limits import refuses_arguments
from opcfg.checks.validity import is_valid
from opcfg.checks.ways import Way
from opcfg.graph.program import Environment
from opcfg.numerics.answers import Answers
from opcfg.numerics.symptoms import Symptom
from opcfg.runner.survival import successes
from opcfg.runner.worker import Worker
from opcfg.search.drawn import Drawn
from opcfg.search.generate.steering import Steering
from opcfg.search.shrink import Failing, Search, until
from opcfg.search.smaller_graphs import fewer_nodes, plainer_ways, smaller_arguments
from opcfg.spec.neighbours import NEGATIVE
from opcfg.trial.finding import Failure, Finding, Part, wording
from opcfg.trial.progress import Place

_NODE_NAME = re.compile(r"Error in operator \S+ |in node \S+ ")
_SECONDS = 60
"""For one pass. It ends sooner as a rule, when no simpler graph fails."""


def essence(finding: Finding) -> tuple[str, str]:
    """What stays as outputs come and go. Garbage shows in another way each time."""
    if finding.value.part in (Part.ACTION, Part.GRAPH):
        return str(finding.symptom), wording(_NODE_NAME.sub("", finding.error))
    return "wrong", finding.value.part.value


@dataclass(frozen=True)
class Reduced:
    """`met` names the registered defects that act on it. If it `is_new`, none explains it."""

    drawn: Drawn
    failing: Failing
    met: frozenset[str]
    is_new: bool = False

    @property
    def is_plain_operator(self) -> bool:
        drawn, graph = self.drawn, self.drawn.graph
        is_one = len(graph.nodes) == 1 and not graph.outputs
        return is_one and drawn.ways == (Way(),) and not drawn.memory

    @property
    def cause(self) -> str:
        """An error is known by its words, unless it is one plain operator's own."""
        graph, finding = self.drawn.graph, self.failing.finding
        if finding.symptom is Symptom.EXCEPTION and not self.is_plain_operator:
            return essence(finding)[1]
        operators = sorted({node.operator for node in graph.nodes})
        needed = [name for name in operators if name != NEGATIVE.operator] or operators
        return f"{' '.join(essence(finding)).strip()} in {', '.join(needed)}"


@dataclass(frozen=True)
class _Try:
    """It is no progress to slip into a registered defect, so only those in `allowed` may act."""

    drawn: Drawn
    seed: int
    wanted: Finding
    is_steered: bool
    allowed: frozenset[str] | None = None
    wants_new: bool = False
    failures: Mapping[Place, Failure] = field(default_factory=dict)

    @property
    def environment(self) -> Environment:
        return self.drawn.environment

    def __call__(self) -> tuple[Failing, frozenset[str]] | None:
        drawn, answers = self.drawn, Answers(self.drawn.graph)
        if not (drawn.graph.nodes and is_valid(answers)):
            return None
        if not (program := drawn.program(drawn.ways[0], answers, self.seed)):
            return None
        met = frozenset(Steering(self.is_steered, self.environment).met(program, answers))
        if self.allowed is not None and not met <= self.allowed:
            return None
        job = drawn.job(self.seed, [program])
        failing = Search(
            job, self.wanted, failures=self.failures, essence=essence, wants_new=self.wants_new
        )()
        return (failing, met) if failing else None


class Reducer:
    def __init__(self, worker: Worker, seed: int, is_steered: bool) -> None:
        self._worker, self._seed, self._is_steered = worker, seed, is_steered

    def fewest_nodes(self, drawn: Drawn, finding: Finding) -> Reduced | None:
        """None if it does not go wrong a second time."""
        alone = replace(drawn, ways=(drawn.ways[max(finding.place[0], 0)],))
        if best := self._first([alone], finding):
            best = replace(best, is_new=self._is_steered and not finding.defects)
        return best and self._simplified(best, plainer_ways, fewer_nodes)

    def smallest(self, best: Reduced) -> Reduced:
        return self._simplified(best, smaller_arguments)

    def is_refusal(self, best: Reduced) -> bool:
        """Whether one operator just declines its drawn arguments, with either kind of kernel."""
        drawn, finding = best.drawn, best.failing.finding
        if not (best.is_plain_operator and finding.symptom is Symptom.EXCEPTION):
            return False
        if not refuses_arguments(finding.error):
            return False
        return self._first([replace(drawn, native=not drawn.native)], finding) is not None

    def _simplified(self, best: Reduced, *passes: Callable[[Drawn], Iterable[Drawn]]) -> Reduced:
        deadline, idle = time.monotonic() + _SECONDS, 0
        for simpler in itertools.cycle(passes):
            start = best
            while found := self._first(
                until(deadline, simpler(best.drawn)), best.failing.finding, best.met, best.is_new
            ):
                best = found
            idle = idle + 1 if best is start else 1
            if idle == len(passes):
                break
        return best

    def _first(
        self,
        candidates: Iterable[Drawn],
        finding: Finding,
        allowed: frozenset[str] | None = None,
        wants_new: bool = False,
    ) -> Reduced | None:
        wanted = self._seed, finding, self._is_steered, allowed, wants_new
        tries = (_Try(drawn, *wanted) for drawn in candidates)
        for one, (failing, met) in successes(self._worker, tries):
            return Reduced(one.drawn, failing, met, wants_new)
        return None
