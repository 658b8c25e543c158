"""Shrinks a failing program while its finding stays the same, crashes and hangs included."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from opcfg.backend.kernels import Trace
from opcfg.backend.loader import load_mxnet
from opcfg.checks.perform import Plan, perform, plan_check
from opcfg.checks.subject import Subject
from opcfg.defects.register import REGISTER
from opcfg.defects.script import run_script
from opcfg.graph.program import Environment, Program
from opcfg.numerics.expected import expect
from opcfg.numerics.symptoms import Symptom
from opcfg.runner.host import Died, Hung
from opcfg.runner.jobs import Job
from opcfg.runner.survival import failure_of, outlast
from opcfg.runner.verdicts import Judge
from opcfg.runner.worker import Worker
from opcfg.search.smaller import fewer_actions, plainer_programs, smaller_cases
from opcfg.spec.errors import OpcfgError
from opcfg.spec.neighbours import free_to_fuse
from opcfg.trial.emit import write_script
from opcfg.trial.finding import Failure, Finding, wording
from opcfg.trial.progress import Place
from opcfg.trial.source import EntryCode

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


@dataclass(frozen=True)
class _Search:
    """Looks for a finding like `wanted` in `program`, or else in the job's own programs.

    With `code` it also writes the script.
    """

    job: Job
    wanted: Finding
    program: Program | None = None
    code: EntryCode | None = None
    failures: Mapping[Place, Failure] = field(default_factory=dict)

    @property
    def environment(self) -> Environment:
        return self.job.environment

    def __call__(self) -> Failing | None:
        subject = Subject(self.job.case, self.job.seed)
        with Trace() as trace:
            if self.program:
                plan = Plan(subject, self.job.check, [self.program], dict(self.failures))
            else:
                plan = plan_check(subject, self.job.check, self.failures)
            trial = perform(plan, plan.runner(trace), may_go_on=lambda step: True)
        for step in trial.steps:
            for finding in (f for f in step.findings if _essence(f) == _essence(self.wanted)):
                whole = step.scope.moment.program
                program = replace(whole, actions=whole.actions[: step.place[1] + 1])
                title = (
                    f"{self.job.case.id} ({self.job.check}), on MXNet {load_mxnet().__version__}"
                )
                script = write_script(title, step, finding, self.code) if self.code else ""
                return Failing(self.job, program, finding, script)
        return None


def _essence(finding: Finding) -> tuple[str, str]:
    return finding.fingerprint, wording(finding.error)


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

    def simplified(best: Failing, simpler: Callable[[Failing], Iterable[_Search]]) -> Failing:
        for search in simpler(best):
            if time.monotonic() > deadline:
                break
            if (found := _found(worker, search)) and _is_legal(found):
                return simplified(found, simpler)
        return best

    best = _found(worker, _Search(job, finding))
    if best is None:
        raise OpcfgError(f"{job.case.id} does not fail in the same way twice: {finding}")
    if finding.symptom not in _ABOUT_THE_ENTRY:
        best = simplified(best, _smaller_jobs)
    best = simplified(best, lambda failing: _among(failing, fewer_actions(failing.program)))
    for options in plainer_programs(best.program):
        searches = (s for s in _among(best, options(best.program)) if time.monotonic() < deadline)
        best = next(filter(None, (_found(worker, search) for search in searches)), best)
    return best


def _found(worker: Worker, search: _Search) -> Failing | None:
    outcome = outlast(worker, search)
    # The job that comes back has been pickled, so its functions have forgotten their files.
    return replace(outcome, job=search.job) if isinstance(outcome, Failing) else None


def _among(failing: Failing, programs: Iterable[Program]) -> Iterator[_Search]:
    return (_Search(failing.job, failing.finding, program) for program in programs)


def _smaller_jobs(failing: Failing) -> Iterator[_Search]:
    case = failing.job.case
    with suppress(OpcfgError):
        for smaller in smaller_cases(
            free_to_fuse(case) if case.subgraph else case, failing.program.graph
        ):
            with suppress(OpcfgError):
                if repr(smaller.args) != repr(case.args) or smaller.outputs != case.outputs:
                    yield _Search(replace(failing.job, case=smaller), failing.finding)


def _is_legal(failing: Failing) -> bool:
    """The reference is the judge of whether a smaller case still makes sense."""
    with suppress(OpcfgError):
        return failing.program.illegal or bool(expect(failing.program.graph))
    return False


def script_of(worker: Worker, failing: Failing) -> str:
    found = _found(
        worker,
        _Search(failing.job, failing.finding, failing.program, EntryCode.of(failing.job.case)),
    )
    if found is None:
        raise OpcfgError(f"{failing.job.case.id} does not fail in the same way twice")
    return found.script


def shows_fault(worker: Worker, script: str, failing: Failing) -> bool:
    """Whether the script ends as the finding does: in the same error, or else in its assertion."""
    outcome = worker.call(partial(run_script, script), failing.program.environment)
    failure = failure_of(outcome) if isinstance(outcome, Died | Hung) else outcome
    finding = failing.finding
    if finding.symptom not in (Symptom.EXCEPTION, Symptom.CRASH, Symptom.HANG):
        return failure is not None and failure.symptom is Symptom.VALUE
    return failure is not None and (failure.symptom, wording(failure.error)) == (
        finding.symptom,
        wording(finding.error),
    )
