"""Shrinks a failing program while its finding stays the same, crashes and hangs included."""

import itertools
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from opcfg.backend.kernels import Trace
from opcfg.backend.loader import load_mxnet
from opcfg.checks.perform import perform
from opcfg.defects.explain import Explainer
from opcfg.defects.register import REGISTER
from opcfg.graph.program import Environment, Program
from opcfg.numerics.expected import expect
from opcfg.numerics.symptoms import Symptom
from opcfg.runner.jobs import Job, plan_of
from opcfg.runner.survival import script_failure, successes
from opcfg.runner.verdicts import Judge
from opcfg.runner.worker import Worker
from opcfg.search.generate.steering import of_this_build
from opcfg.search.smaller import fewer_actions, plainer_programs, smaller_cases
from opcfg.spec.errors import OpcfgError
from opcfg.spec.neighbours import free_to_fuse
from opcfg.trial.emit import write_script
from opcfg.trial.finding import Failure, Finding, wording
from opcfg.trial.progress import Place
from opcfg.trial.source import EntryCode

T = TypeVar("T")
_HANG_SECONDS = 2.0
_ABOUT_THE_ENTRY = (Symptom.ACCEPTED, Symptom.UNFUSED)
"""Any other graph would have these too, for other reasons, so the graph stays as it is."""


@dataclass(frozen=True)
class Failing:
    """A program whose last action has this finding."""

    job: Job
    program: Program
    finding: Finding
    script: str = ""
    is_new: bool = False


def _essence(finding: Finding) -> Hashable:
    return finding.fingerprint, wording(finding.error)


@dataclass(frozen=True)
class Search:
    """Looks for a finding with the `essence` of `wanted`, in `program` or else in the job's own.

    With `code` it also writes the script. With `wants_new` it passes over a finding that is just
    the wrong formula or the error of a registered defect.
    """

    job: Job
    wanted: Finding
    program: Program | None = None
    code: EntryCode | None = None
    failures: Mapping[Place, Failure] = field(default_factory=dict)
    essence: Callable[[Finding], Hashable] = _essence
    wants_new: bool = False

    @property
    def environment(self) -> Environment:
        return self.job.environment

    def __call__(self) -> Failing | None:
        job = replace(self.job, programs=(self.program,)) if self.program else self.job
        with Trace() as trace:
            plan = plan_of(job, self.failures)
            trial = perform(plan, plan.runner(trace), may_go_on=lambda step: True)
        wanted, known = self.essence(self.wanted), of_this_build() if self.wants_new else []
        for step in trial.steps:
            excuses = Explainer(step, (), known, plan.subject.oracle).excuses
            alike = (f for f in step.findings if self.essence(f) == wanted)
            for finding in (f for f in alike if all(excuse.remedy for excuse in excuses(f))):
                whole = step.scope.moment.program
                program = replace(whole, actions=whole.actions[: step.place[1] + 1])
                title = (
                    f"{self.job.case.id} ({self.job.check}), on MXNet {load_mxnet().__version__}"
                )
                script = write_script(title, step, finding, self.code) if self.code else ""
                return Failing(self.job, program, finding, script, self.wants_new)
        return None


def find_failure(worker: Worker, jobs: Sequence[Job]) -> tuple[Job, Finding]:
    """The first finding that no registered defect explains, or else the first of all."""
    judge = Judge(REGISTER)
    results = [(job, result) for job in jobs for result in judge.results(worker, [job])]
    found = [(job, finding) for job, result in results for finding in result.findings]
    if not found:
        verdicts = ", ".join(f"{result.check} {result.status}" for _, result in results)
        raise OpcfgError(f"{jobs[0].case.id} has no failure to reproduce: {verdicts}")
    return min(found, key=lambda pair: bool(pair[1].defects))


def shrink(worker: Worker, job: Job, finding: Finding, seconds: float) -> Failing:
    if finding.symptom is Symptom.DECLARATION:
        raise OpcfgError(f"{job.case.id} fails in its own declaration: {finding}")
    if finding.symptom is Symptom.HANG:
        worker.timeout = min(worker.timeout, _HANG_SECONDS)
    deadline = time.monotonic() + seconds

    def simplified(best: Failing, simpler: Callable[[Failing], Iterable[Search]]) -> Failing:
        found = next(filter(_is_legal, _found(worker, until(deadline, simpler(best)))), None)
        return simplified(found, simpler) if found else best

    best = next(_found(worker, [Search(job, finding)]), None)
    if best is None:
        raise OpcfgError(f"{job.case.id} does not fail in the same way twice: {finding}")
    if finding.symptom not in _ABOUT_THE_ENTRY:
        best = simplified(best, _smaller_jobs)
    best = simplified(best, lambda failing: _among(failing, fewer_actions(failing.program)))
    return with_plainer_data(worker, best, deadline)


def with_plainer_data(worker: Worker, best: Failing, deadline: float) -> Failing:
    for options in plainer_programs(best.program):
        best = next(_found(worker, until(deadline, _among(best, options(best.program)))), best)
    return best


def until(deadline: float, items: Iterable[T]) -> Iterator[T]:
    return itertools.takewhile(lambda _: time.monotonic() < deadline, items)


def _found(worker: Worker, searches: Iterable[Search]) -> Iterator[Failing]:
    # The job that comes back has been pickled, so its functions have forgotten their files.
    return (replace(failing, job=search.job) for search, failing in successes(worker, searches))


def _among(failing: Failing, programs: Iterable[Program]) -> Iterator[Search]:
    search = Search(failing.job, failing.finding, wants_new=failing.is_new)
    return (replace(search, program=program) for program in programs)


def _smaller_jobs(failing: Failing) -> Iterator[Search]:
    case = failing.job.case
    with suppress(OpcfgError):
        for smaller in smaller_cases(
            free_to_fuse(case) if case.subgraph else case, failing.program.graph
        ):
            with suppress(OpcfgError):
                if repr(smaller.args) != repr(case.args) or smaller.outputs != case.outputs:
                    yield Search(replace(failing.job, case=smaller), failing.finding)


def _is_legal(failing: Failing) -> bool:
    """The reference is the judge of whether a smaller case still makes sense."""
    with suppress(OpcfgError):
        return failing.program.illegal or bool(expect(failing.program.graph))
    return False


def script_of(worker: Worker, failing: Failing) -> str:
    search = Search(failing.job, failing.finding, failing.program, EntryCode.of(failing.job.case))
    found = next(_found(worker, [search]), None)
    if found is None:
        raise OpcfgError(f"{failing.job.case.id} does not fail in the same way twice")
    return found.script


def shows_fault(worker: Worker, script: str, failing: Failing) -> bool:
    """Whether the script ends as the finding does: in the same error, or else in its assertion."""
    failure = script_failure(worker, script, failing.program.environment)
    finding = failing.finding
    if finding.symptom not in (Symptom.EXCEPTION, Symptom.CRASH, Symptom.HANG):
        return failure is not None and failure.symptom is Symptom.VALUE
    return failure is not None and (failure.symptom, wording(failure.error)) == (
        finding.symptom,
        wording(finding.error),
    )
