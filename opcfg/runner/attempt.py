"""One job as a worker does it: the check, and the excuses that the register offers for it."""

import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opcfg.backend.kernels import Trace
from opcfg.checks.audit import Plant, Planter
from opcfg.checks.perform import Plan, perform, result_of
from opcfg.checks.result import Result, Status
from opcfg.defects.effects import Corrupts, Hangs
from opcfg.defects.explain import Excuse, Explainer, Hazards, Remedy, cured
from opcfg.defects.record import Defect
from opcfg.graph.program import Environment, Moment
from opcfg.numerics.symptoms import Symptom
from opcfg.runner.jobs import Job, plan_of
from opcfg.spec.errors import OpcfgError
from opcfg.trial.finding import Failure, Finding
from opcfg.trial.progress import Place
from opcfg.trial.step import Runner, Step


@dataclass(frozen=True)
class Hearing:
    """A result before any defect is counted.

    excuses: for each of its findings.
    done: the actions that ended with a result.
    remedies: by place and name, the cures that are on offer there.
    planted: the same again with each fault of the audit.
    """

    result: Result
    excuses: tuple[tuple[Excuse, ...], ...]
    done: frozenset[Place] = frozenset()
    remedies: Mapping[Place, Mapping[str, Remedy]] = field(default_factory=dict)
    planted: Mapping[Plant, "Hearing"] = field(default_factory=dict)

    @classmethod
    def failed(cls, job: Job, symptom: Symptom, message: str) -> "Hearing":
        """Of a check that came to no end of its own, for which there is no excuse."""
        finding = Finding(symptom, message, fingerprint=symptom.value)
        return cls(Result.of(job.case, job.check, Status.FAILED, findings=(finding,)), ((),))

    @property
    def findings(self) -> list[tuple[Finding, tuple[Excuse, ...]]]:
        return list(zip(self.result.findings, self.excuses, strict=True))


@dataclass(frozen=True)
class Deferred:
    """The job was not run, since it needs a process of its own."""

    may_hang: bool
    corrupting: tuple[Place, ...]


@dataclass(frozen=True)
class Attempt:
    """`defects` may explain findings, and `hazards` keep a job out of a shared process.

    failures: the actions that have killed a process, and are not tried again.
    remedies: the cures to apply.
    plants: the faults to try as well.
    """

    job: Job
    defects: Sequence[Defect] = ()
    hazards: Sequence[Defect] = ()
    failures: Mapping[Place, Failure] = field(default_factory=dict)
    remedies: tuple[Remedy, ...] = ()
    plants: tuple[Plant, ...] = ()

    @property
    def environment(self) -> Environment:
        return self.remedies[-1].environment if self.remedies else self.job.environment

    def plan(self) -> Plan:
        plan = plan_of(self.job, self.failures)
        for remedy in self.remedies:
            defect = next(defect for defect in self.defects if defect.name == remedy.defect)
            oracle = plan.subject.oracle
            plan.programs = [cured(p, defect, remedy, oracle) for p in plan.programs]
        return plan

    def _deferred(self, plan: Plan) -> Deferred | None:
        hazards = Hazards(self.hazards, plan.subject.oracle)
        met = [(place, m.effect) for place, moment in _moments(plan) for m in hazards.at(moment)]
        corrupting = tuple(place for place, effect in met if isinstance(effect, Corrupts))
        may_hang = any(isinstance(effect, Hangs) for _, effect in met)
        return Deferred(may_hang, corrupting) if met else None

    def __call__(self) -> Hearing | Deferred:
        try:
            return self._hear()
        except OpcfgError:
            raise
        except Exception as error:  # One check that cannot be judged must not end the whole run.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            message = (
                f"opcfg could not judge this, which says nothing about MXNet: "
                f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"
            )
            return Hearing.failed(self.job, Symptom.DECLARATION, message)

    def _hear(self) -> Hearing | Deferred:
        with Trace() as trace:
            plan = self.plan()
            if self.hazards and (deferred := self._deferred(plan)):
                return deferred
            trace.primitives()
            remedied = {remedy.defect for remedy in self.remedies}
            hearer = _Hearer(plan, [d for d in self.defects if d.name not in remedied])
            if not self.plants:
                return hearer.hear(plan.runner(trace))
            planter = Planter(plan, trace)
            hearing = hearer.hear(planter.clean)
            if hearing.result.status is Status.UNSUPPORTED or not (
                all(hearing.excuses) or self.remedies
            ):
                return hearing
            planted = {plant: hearer.hear(run) for plant, run in planter.spoiled(self.plants)}
            return replace(hearing, planted=planted)


def _moments(plan: Plan) -> Iterator[tuple[Place, Moment]]:
    for number, program in enumerate(plan.programs):
        yield from (((number, index), moment) for index, moment in enumerate(program.moments))


class _Hearer:
    def __init__(self, plan: Plan, defects: Sequence[Defect]) -> None:
        self._plan, self._defects = plan, defects
        self._explainers: dict[Step, Explainer] = {}
        corrupting = [d for d in defects if any(isinstance(e, Corrupts) for e in d.effects)]
        self._hazards = Hazards(corrupting, plan.subject.oracle)

    def _excuses(self, step: Step) -> list[tuple[Excuse, ...]]:
        if step not in self._explainers:
            plan = self._plan
            damage = [
                match
                for place, moment in _moments(plan)
                if place < step.place and place not in plan.failures
                for match in self._hazards.at(moment)
                if isinstance(match.effect, Corrupts)
            ]
            self._explainers[step] = Explainer(step, damage, self._defects, plan.subject.oracle)
        return list(map(self._explainers[step].excuses, step.findings))

    def hear(self, run: Runner) -> Hearing:
        trial = perform(self._plan, run, may_go_on=lambda step: all(self._excuses(step)))
        result, wrong = result_of(trial), [step for step in trial.steps if step.findings]
        excuses = [found for step in wrong for found in self._excuses(step)]
        excuses += [()] * (len(result.findings) - len(excuses))
        remedies = {step.place: self._explainers[step].remedies for step in wrong}
        if errors := sorted({error for step in wrong for error in self._explainers[step].errors}):
            result = replace(result, observed={**result.observed, "register_errors": errors})
        done = frozenset(step.place for step in trial.steps if _is_done(step))
        return Hearing(result, tuple(excuses), done, remedies)


def _is_done(step: Step) -> bool:
    """For illegal input, a refusal is the result that is due."""
    seen = step.scope.seen
    return "raised" in step.assessment.observed or not (seen.failure or seen.skipped)
