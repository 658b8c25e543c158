"""A run's work, and what the user's own word makes of its verdicts.

That word is a config's entries and known failures, and the defects that are expected to be fixed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from opcfg.catalog import builtin
from opcfg.checks.mistakes import Mistake, mistake_in
from opcfg.checks.result import Result, Status, status_of
from opcfg.defects.explain import is_hazard
from opcfg.defects.record import Defect
from opcfg.defects.register import BY_NAME, REGISTER
from opcfg.defects.script import standalone
from opcfg.numerics.symptoms import Symptom
from opcfg.runner.jobs import Job, batches, in_shard, is_in_shard, subject_of
from opcfg.runner.pool import Task
from opcfg.runner.survival import script_failure
from opcfg.runner.verdicts import Judge
from opcfg.runner.worker import Worker
from opcfg.spec.case import Case
from opcfg.spec.errors import OpcfgError, did_you_mean
from opcfg.spec.expand import choices
from opcfg.spec.operators import canonical
from opcfg.trial.finding import Failure, Finding

Key = tuple[str, str]
"""A result's id and check."""
_ABSENT = ("LookupError", "AttributeError", "ModuleNotFoundError")
"""What a script raises for an operator or a function that this release does not have."""


class Gate:
    """Threads may share one. `keys` are the results that are due, in order."""

    def __init__(
        self,
        jobs: Sequence[Job],
        known: bool = True,
        expect_fixed: Iterable[str] = (),
        shard: tuple[int, int] = (1, 1),
        require_onednn: bool = False,
    ) -> None:
        self.require_onednn = require_onednn
        self.known, self.expect_fixed = known, _resolved(expect_fixed, jobs)
        self.jobs = in_shard(jobs, *shard)
        # A defect's script guards its fix, even if no selected case meets it.
        self.scripts = {
            (f"defect/{name}", "script"): BY_NAME[name]
            for name in self.expect_fixed
            if name in BY_NAME and is_in_shard(f"defect/{name}", *shard)
        }
        self.keys = [*map(_key, self.jobs), *self.scripts]
        self._judge = Judge(REGISTER if known else ())

    def tasks(self) -> Iterator[tuple[list[Key], Task[Result]]]:
        """Each with the results that it gives. Those share a process, so they are run together."""
        for batch in batches(self.jobs):
            yield list(map(_key, batch)), partial(self.results, batch=batch)
        for key in self.scripts:
            yield [key], partial(self.script_results, key=key)

    def results(self, worker: Worker, batch: Sequence[Job]) -> Iterator[Result]:
        jobs, suspects = {_key(job): job for job in batch}, []
        for result in self._judge.results(worker, batch):
            job = jobs[result.id, result.check]
            result = self._guarded(self._excused(result, job.case))
            if self.require_onednn and result.observed.get("lacks") == "ONEDNN":
                yield _required(result)
            elif job.case.places and _may_be_mistaken(result):
                suspects.append((job, result))
            else:
                yield result
        mistakes = _mistakes(worker, {job.case.id: job for job, _ in suspects}.values())
        for job, result in suspects:
            yield (
                _blamed(result, job.case, mistakes[result.id]) if result.id in mistakes else result
            )

    def script_results(self, worker: Worker, key: Key) -> Iterator[Result]:
        defect = self.scripts[key]
        result = Result(*key, Status.PASSED, tuple(defect.operators.split()), "", {})
        script = standalone(defect.script, defect.environment)
        failure = script_failure(worker, script, defect.environment)
        if failure and failure.error.startswith(_ABSENT) and not defect.is_shown_by(failure):
            yield replace(result, status=Status.UNSUPPORTED, message=f"its script raises {failure}")
            return
        if failure is None or _is_clean_refusal(defect, failure):
            yield replace(result, message=f"it now raises {failure}" if failure else "")
            return
        how = "shows it" if defect.is_shown_by(failure) else "fails in another way"
        message = ": ".join(
            filter(None, [f"its script {how}", " ".join(failure.message.split())[:300]])
        )
        finding = Finding(failure.symptom, message, "", f"{failure.symptom}:script", (defect.name,))
        yield self._guarded(replace(result, findings=(finding,), defects=finding.defects))

    def _excused(self, result: Result, case: Case) -> Result:
        """`observed["known_failures"]` says of each that names this check whether it happened."""
        declared = [known for known in case.known_failures if known.holds_in(result.check)]
        if not declared or result.status is Status.UNSUPPORTED:
            return result

        def names_of(finding: Finding) -> tuple[str, ...]:
            fits = (k.name for k in declared if finding.symptom in k.listed("symptom"))
            return tuple(name for name in fits if self.known or name in self.expect_fixed)

        symptoms = {finding.symptom for finding in result.findings}
        happened = {k.name: not symptoms.isdisjoint(k.listed("symptom")) for k in declared}
        result = replace(result, observed={**result.observed, "known_failures": happened})
        findings = tuple(replace(f, defects=f.defects or names_of(f)) for f in result.findings)
        return result if findings == result.findings else result.with_findings(findings)

    def _guarded(self, result: Result) -> Result:
        back = [name for name in result.defects if name in self.expect_fixed]
        if not back:
            return result
        finding = next(finding for finding in result.findings if back[0] in finding.defects)
        return replace(
            result,
            status=result.status if result.status.is_unexpected else status_of(finding),
            message=f"{back[0]} is expected to be fixed, and is not: {finding}",
            observed={**result.observed, "not_fixed": back},
        )


def _key(job: Job) -> Key:
    return job.case.id, job.check


def _required(result: Result) -> Result:
    message = f"oneDNN is required, but {result.message}"
    finding = Finding(Symptom.NOT_EXECUTED, message, fingerprint="no oneDNN")
    return replace(result, status=Status.FAILED, message=message, findings=(finding,))


def _resolved(names: Iterable[str], jobs: Sequence[Job]) -> list[str]:
    declared = {k.name for job in jobs for k in job.case.known_failures if k.holds_in(job.check)}
    names = [names] if isinstance(names, str) else list(names)
    for name in (name for name in names if name not in BY_NAME and name not in declared):
        problem = "is neither a registered defect nor a known failure of the selected checks"
        raise OpcfgError(f"{name!r} {problem}{did_you_mean(name, [*BY_NAME, *declared])}")
    return sorted({BY_NAME[name].name if name in BY_NAME else name for name in names})


def _is_clean_refusal(defect: Defect, failure: Failure) -> bool:
    """An error is the fix for input that kills the process or damages its memory."""
    is_deadly = any(is_hazard(effect, is_fused=False) for effect in defect.effects)
    return is_deadly and failure.symptom is Symptom.EXCEPTION and not defect.is_shown_by(failure)


def _may_be_mistaken(result: Result) -> bool:
    """An illegal case passes by being refused, and a misspelt argument is refused too."""
    is_open = result.status.is_unexpected and not all(f.defects for f in result.findings)
    return is_open or result.status is Status.UNSUPPORTED or "raised" in result.observed


def _mistakes(worker: Worker, jobs: Iterable[Job]) -> dict[str, Mistake]:
    waiting, found = list(jobs), dict[str, Mistake]()
    while waiting:
        calls = [partial(_mistake_in, job) for job in waiting]
        outcomes = list(worker.run(calls, waiting[0].environment))
        found |= {
            j.case.id: m for j, m in zip(waiting, outcomes, strict=False) if isinstance(m, Mistake)
        }
        waiting = waiting[len(outcomes) :]
    return found


def _mistake_in(job: Job) -> Mistake | None:
    return mistake_in(subject_of(job), _catalog_values(tuple(job.case.ops)))


@cache
def _catalog_values(operators: tuple[str, ...]) -> dict[str, set[str]]:
    """What the catalog gives these operators' attributes, and so what some build takes."""
    values, wanted = defaultdict(set), set(map(canonical, operators))
    for entry in map(builtin()._entry, builtin().names()):
        if not entry.parts and canonical(entry.facts.operator) in wanted:
            for name, value in (item for _, args in choices(entry) for item in args.items()):
                values[name].add(str(value))
    return values


def _blamed(result: Result, case: Case, mistake: Mistake) -> Result:
    place = case.places.get(mistake.argument, case.places[""])
    message = f"{place}: {mistake.problem}"
    finding = Finding(Symptom.DECLARATION, message, fingerprint="declaration")
    return replace(
        result,
        status=Status.FAILED,
        message=message,
        findings=result.findings or (finding,),
        observed={**result.observed, "mistake": place},
    )
