"""One action as it went: what MXNet did, and how that compares with what it should have done."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from opcfg.graph.program import Program
from opcfg.numerics.answers import Oracle
from opcfg.trial.assess import assess
from opcfg.trial.draws import given_draw
from opcfg.trial.execute import Observation
from opcfg.trial.finding import Finding
from opcfg.trial.progress import Place
from opcfg.trial.scope import Assessment, Scope


@dataclass(frozen=True, eq=False)
class Step:
    place: Place
    scope: Scope

    @cached_property
    def assessment(self) -> Assessment:
        return assess(self.scope)

    @cached_property
    def findings(self) -> list[Finding]:
        moment, failure = self.scope.moment, self.scope.seen.failure
        return [
            Finding(
                comparison.symptom,
                comparison.message,
                moment.action.label,
                f"{comparison.symptom}:{moment.key}:{value}",
                place=self.place,
                value=value,
                evidence=comparison.evidence,
                error=failure.error if failure else "",
                extent=comparison.extent,
            )
            for value, comparison in self.assessment.comparisons
            if comparison.symptom
        ]


Runner = Callable[[int, Program], Iterator[Step]]
"""Gives the steps of a program, which has this number in its check."""


def steps_of(
    program: Program, number: int, observations: Iterable[Observation], oracle: Oracle
) -> Iterator[Step]:
    earlier: tuple[Observation, ...] = ()
    for index, (moment, seen) in enumerate(zip(program.moments, observations, strict=False)):
        answers = given_draw(oracle.answers(moment.graph, moment.data), moment, (*earlier, seen))
        yield Step((number, index), Scope(moment, seen, earlier, answers))
        earlier += (seen,)
