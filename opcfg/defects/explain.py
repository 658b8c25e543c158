"""Finds the defects that would explain a finding, if they are present. This runs in a worker."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from opcfg.defects.amend import amended, reaches
from opcfg.defects.effects import (
    Computes,
    Corrupts,
    Crashes,
    Effect,
    Garbage,
    GradientEffect,
    Hangs,
    OnlyAt,
    Raises,
    Rewires,
    Shows,
    Within,
)
from opcfg.defects.record import Defect
from opcfg.defects.scene import Scene
from opcfg.graph.program import Action, Call, Environment, Fuse, Moment, Program, RunOther
from opcfg.numerics.answers import Answers, Oracle
from opcfg.numerics.reference import ReferenceFailed
from opcfg.numerics.symptoms import Symptom
from opcfg.trial.assess import assess
from opcfg.trial.finding import ACTION, Finding, Part, Value
from opcfg.trial.scope import Scope
from opcfg.trial.step import Step

_AT_ONCE = 3
"""The most defects that may explain one finding together."""
_FATAL = (Crashes, Hangs, Corrupts)
_AMENDING = (Computes, Rewires, GradientEffect, Within, OnlyAt)


@dataclass(frozen=True)
class Remedy:
    """A defect's cure for these nodes, and the environment that the cured program needs.

    is_for_other: the nodes are those of the graph that the program runs before its own.
    """

    defect: str
    nodes: tuple[str, ...]
    is_for_other: bool
    environment: Environment


@dataclass(frozen=True)
class Excuse:
    """It holds if all of `defects` are present, and the action passes under any `remedy`."""

    defects: tuple[str, ...]
    remedy: Remedy | None = None


@dataclass(frozen=True)
class Match:
    defect: Defect
    effect: Effect
    scene: Scene


def matches(
    defects: Sequence[Defect], moment: Moment, answers: Answers, **seen: Any
) -> Iterator[Match]:
    return _matches_in(defects, [Scene(moment, n, answers, **seen) for n in answers.graph.nodes])


def _matches_in(defects: Sequence[Defect], scenes: Sequence[Scene]) -> Iterator[Match]:
    for scene in scenes:
        for defect in [defect for defect in defects if defect.may_name(scene.node.operator)]:
            with suppress(ReferenceFailed):  # The pattern asks for what an illegal graph lacks.
                yield from (Match(defect, effect, scene) for effect in defect.effects_in(scene))


def is_hazard(effect: Effect, is_fused: bool = True) -> bool:
    """Whether it can take other cases in the process with it.

    A fused kernel that raises may leave work in oneDNN's stream. The next operator then runs that,
    on memory which has been freed.
    """
    return isinstance(effect, _FATAL) or (is_fused and isinstance(effect, Raises))


class Hazards:
    """Where these defects may take a process with them, before it is known which kernel runs."""

    def __init__(self, defects: Sequence[Defect], oracle: Oracle) -> None:
        self._defects, self._oracle = defects, oracle
        self._due: dict[tuple[type[Action], bool], list[Defect]] = {}
        self.at = cache(self._at)

    def _due_at(self, action: Action, is_fused: bool) -> list[Defect]:
        """Every action of every check comes here, so a condition is asked only if it can matter."""
        if (key := (type(action), is_fused)) not in self._due:
            self._due[key] = [
                defect
                for defect in self._defects
                if any(isinstance(action, e.at) and is_hazard(e, is_fused) for e in defect.effects)
            ]
        return self._due[key]

    def _at(self, moment: Moment) -> list[Match]:
        kernels = ("native",) if moment.program.environment.native else ("onednn", "native")
        due = self._due_at(moment.action, moment.is_fused)
        answers = self._oracle.answers(moment.graph, moment.data)
        found = matches(due, moment, answers, kernels=kernels)
        return [match for match in found if is_hazard(match.effect, moment.is_fused)]


def cured(program: Program, defect: Defect, remedy: Remedy, oracle: Oracle) -> Program:
    """The program with the defect's cure at the remedy's nodes, still held to its own results."""
    assert defect.cure
    if isinstance(program.actions[0], RunOther):
        program = _with_other_cured(program, defect, remedy, oracle)
        if remedy.is_for_other:
            return program
    moment = program.moments[-1]
    answers = oracle.answers(moment.graph)
    program = replace(program, meaning=program.meaning or program.graph)
    for name in () if remedy.is_for_other else remedy.nodes:
        node = answers.graph.by_name[name]
        cure = defect.cure_at(node)
        assert cure
        program = cure.applied(program, Scene(moment, node, answers))
    return program


def _with_other_cured(program: Program, defect: Defect, remedy: Remedy, oracle: Oracle) -> Program:
    """That is due for its own findings, and where the memory that it damages fails later ones."""
    other, *later = program.actions
    assert isinstance(other, RunOther)
    alone = Program(other.graph, (Fuse(other.subgraph), Call()), program.environment)
    nodes = remedy.nodes
    if not remedy.is_for_other:
        found = Hazards([defect], oracle).at(alone.moments[-1])
        nodes = tuple(m.scene.node.name for m in found if isinstance(m.effect, Corrupts))
    alone = cured(alone, defect, replace(remedy, nodes=nodes, is_for_other=False), oracle)
    actions = (replace(other, graph=alone.graph), *later)
    return replace(program, actions=actions, environment=alone.environment)


class Explainer:
    """The excuses for the findings of one step. `errors` tells of records whose code raised.

    damage: the memory that earlier actions in its process have damaged, which shows later.
    """

    def __init__(
        self, step: Step, damage: Sequence[Match], defects: Sequence[Defect], oracle: Oracle
    ) -> None:
        self._step, self._damage, self._defects, self._oracle = step, damage, defects, oracle
        self._wrong: dict[tuple[str, ...], set[Value] | None] = {}
        self.errors: list[str] = []

    @cached_property
    def _matches(self) -> dict[str, list[Match]]:
        scope, found = self._step.scope, dict[str, list[Match]]()
        ranges = scope.quantized.ranges if scope.quantized else {}
        scenes = [
            Scene(scope.moment, node, scope.answers, scope.kernels, ranges)
            for node in scope.answers.graph.nodes
        ]
        for defect in self._defects:
            try:
                own = list(_matches_in([defect], scenes))
                if matched := own + [m for m in self._damage if m.defect is defect]:
                    found[defect.name] = matched
            except Exception as error:
                self.errors.append(f"{defect.name}: {error!r}")
        return found

    def excuses(self, finding: Finding) -> tuple[Excuse, ...]:
        """Those that need no second run come first."""
        stated = [
            Excuse((name,))
            for name, matched in self._matches.items()
            if any(self._states(match.effect, finding) for match in matched)
        ]
        return (*stated, *self._by_formula(finding), *self._by_cure(finding))

    def _states(self, effect: Effect, finding: Finding) -> bool:
        seen, value = self._step.scope.seen, finding.value
        if seen.failure:
            return effect.ends_in(seen.failure) and not isinstance(effect, Corrupts)
        if not (isinstance(effect, Shows) and effect.symptom is finding.symptom):
            return False
        outputs = seen.outputs if value.part is Part.OUTPUT else None
        return not effect.output or bool(outputs and effect.output(outputs[int(value.name)]))

    def _by_formula(self, finding: Finding) -> Iterator[Excuse]:
        """Each smallest set of defects under which the finding's value is right."""
        if not _is_about_an_array(finding):
            return
        names = [
            n for n, ms in self._matches.items() if any(isinstance(m.effect, _AMENDING) for m in ms)
        ]
        enough: list[set[str]] = []
        for count in range(1, _AT_ONCE + 1):
            for chosen in itertools.combinations(names, count):
                if any(fewer <= set(chosen) for fewer in enough):
                    continue
                wrong = self._wrong_under(chosen)
                # With another count of outputs, all of them are in question.
                if wrong is not None and not (
                    wrong if finding.value == ACTION else wrong & {finding.value, ACTION}
                ):
                    enough.append(set(chosen))
                    yield Excuse(chosen)

    def scope_under(self, names: Sequence[str]) -> Scope:
        """The step as it is judged if these defects act on it."""
        matched = (match for name in names for match in self._matches.get(name, ()))
        return amended(self._step.scope, [(match.effect, match.scene) for match in matched])

    def _wrong_under(self, names: tuple[str, ...]) -> set[Value] | None:
        if names not in self._wrong:
            try:
                self._wrong[names] = self._not_right(self.scope_under(names))
            except Exception as error:
                self._wrong[names] = None
                self.errors.append(f"{', '.join(names)}: {error!r}")
        return self._wrong[names]

    def _not_right(self, scope: Scope) -> set[Value]:
        """A wrong formula with steps has no derivative, and so cannot explain a gradient."""
        found, has_formula = assess(scope), scope.answers is not self._step.scope.answers
        return found.wrong | (found.uncompared if has_formula else set())

    def _by_cure(self, finding: Finding) -> Iterator[Excuse]:
        for name, matched in self._matches.items():
            if any(self._needs_cure(match, finding) for match in matched) and name in self.remedies:
                yield Excuse((name,), self.remedies[name])

    @cached_property
    def remedies(self) -> dict[str, Remedy]:
        """By name, for each defect that acts on this step and has a cure."""
        remedies, program = {}, self._step.scope.moment.program
        is_for_other = isinstance(self._step.scope.moment.action, RunOther)
        for name, matched in self._matches.items():
            defect, nodes = (
                matched[0].defect,
                tuple(dict.fromkeys(m.scene.node.name for m in matched)),
            )
            try:
                if defect.cure_at(matched[0].scene.node):
                    remedy = Remedy(name, nodes, is_for_other, program.environment)
                    environment = cured(program, defect, remedy, self._oracle).environment
                    remedies[name] = replace(remedy, environment=environment)
            except ReferenceFailed:  # The cure asks for what an illegal graph lacks.
                pass
            except Exception as error:
                self.errors.append(f"the cure of {name}: {error!r}")
        return remedies

    def _needs_cure(self, match: Match, finding: Finding) -> bool:
        effect, scene, value = match.effect, match.scene, finding.value
        if failure := self._step.scope.seen.failure:
            return isinstance(effect, Corrupts) and effect.ends_in(failure)
        if not _is_about_an_array(finding):
            return False
        if isinstance(effect, Corrupts):
            return True
        if value.part in (Part.OUTPUT, Part.INFERRED):
            producer = scene.graph.producer(scene.graph.output(int(value.name)))
            if not (producer and producer.name in scene.graph.downstream(scene.node)):
                return False
            if isinstance(effect, Within | OnlyAt):  # Its error has gone through other nodes.
                return producer is not scene.node
        if value.part is Part.GRADIENT and len(scene.graph.nodes) > 1:
            if isinstance(effect, GradientEffect):
                return not reaches(effect, scene, value)
            if isinstance(effect, Computes) and effect.objective:  # It takes the head gradient.
                return scene.node is not scene.graph.nodes[-1]
        return isinstance(effect, Garbage)


def _is_about_an_array(finding: Finding) -> bool:
    return finding.value.part not in (Part.ACTION, Part.GRAPH) or finding.symptom is Symptom.COUNT
