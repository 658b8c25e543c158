"""Asks whether the verdicts can be trusted: plants faults in what MXNet really gave."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opcfg.backend.kernels import Trace
from opcfg.checks.faults import FAULTS, Spoiling, Swapping, applies
from opcfg.checks.perform import Plan
from opcfg.graph.program import Program
from opcfg.numerics import fills
from opcfg.trial.draws import given_draw
from opcfg.trial.execute import Observation, ends_program, execute
from opcfg.trial.progress import Place
from opcfg.trial.scope import Scope
from opcfg.trial.step import Runner, Step, steps_of


@dataclass(frozen=True)
class Plant:
    """A fault by name. Without `places`, the audit chooses the actions that get it."""

    fault: str
    places: tuple[Place, ...] = ()


@dataclass(frozen=True)
class Injection:
    """`was_known`: without the fault the result is `known`, and not `passed`.

    `defects`: those that the result has with the fault.
    """

    id: str
    check: str
    fault: str
    caught: bool
    was_known: bool
    defects: tuple[str, ...]


class Planter:
    """Runs a plan's programs once, and replays them with each fault."""

    def __init__(self, plan: Plan, trace: Trace) -> None:
        self._plan, self._trace = plan, trace
        self._steps: dict[int, list[Step]] = {}

    def clean(self, number: int, program: Program) -> Iterator[Step]:
        if number in self._steps:
            yield from self._steps[number]
            return
        self._steps[number] = []
        for step in self._plan.runner(self._trace)(number, program):
            self._steps[number].append(step)
            yield step

    def spoiled(self, plants: Sequence[Plant]) -> Iterator[tuple[Plant, Runner]]:
        """For each fault that changes something. The clean run must have been made."""
        case = self._plan.subject.case
        for plant in (p for p in plants if applies(p.fault, self._plan.check, case.is_random)):
            fault = FAULTS[plant.fault]
            if isinstance(fault, Swapping):
                if any(
                    self._swapped(fault, *numbered) for numbered in enumerate(self._plan.programs)
                ):
                    yield plant, self._swapping(fault)
            elif places := plant.places or self._places(plant.fault, fault):
                yield Plant(plant.fault, places), self._spoiling(fault, places)

    def _places(self, name: str, fault: Spoiling) -> tuple[Place, ...]:
        case = self._plan.subject.case
        steps = [step for ran in self._steps.values() for step in ran]
        if fault.at == "any":
            order = fills.generator(case.id, self._plan.check, name).permutation(len(steps))
            steps = [steps[index] for index in order]
        elif case.subgraph:
            steps = [step for step in steps if step.scope.moment.is_fused]
        places = (step.place for step in steps if fault.spoil(step.scope))
        # An error that the legal input does not raise would be a proper refusal.
        if fault.at == "all" or (case.illegal and name == "exception"):
            return tuple(places)
        return tuple(place for place in [next(places, None)] if place)

    def _spoiling(self, fault: Spoiling, places: Sequence[Place]) -> Runner:
        def run(number: int, program: Program) -> Iterator[Step]:
            earlier: tuple[Observation, ...] = ()
            for step in self.clean(number, program):
                if seen := fault.spoil(step.scope) if step.place in places else None:
                    moment, oracle = step.scope.moment, self._plan.subject.oracle
                    answers = oracle.answers(moment.graph, moment.data)
                    answers = given_draw(answers, moment, (*earlier, seen))
                    step = Step(step.place, Scope(moment, seen, earlier, answers))
                yield step
                earlier += (step.scope.seen,)
                if seen and seen.failure and ends_program(step.scope.moment.action):
                    return

        return run

    def _swapped(self, fault: Swapping, number: int, program: Program) -> Program | None:
        seen = [step.scope.seen for step in self._steps.get(number, ())]
        return fault.swap(program, seen) if seen else None

    def _swapping(self, fault: Swapping) -> Runner:
        def run(number: int, program: Program) -> Iterator[Step]:
            swapped = self._swapped(fault, number, program)
            if swapped is None:
                return self.clean(number, program)
            observations = execute(swapped, self._trace, number, self._plan.failures)
            return steps_of(program, number, observations, self._plan.subject.oracle)

        return run
