"""Turns what a worker saw into verdicts: who is to blame, and whether the defect is known."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from opcfg.checks.audit import Plant
from opcfg.checks.result import Result, Status
from opcfg.defects.effects import Hangs
from opcfg.defects.explain import is_hazard
from opcfg.defects.record import Defect
from opcfg.defects.register import REGISTER
from opcfg.defects.script import standalone
from opcfg.runner.attempt import Attempt, Deferred, Hearing
from opcfg.runner.host import Died, Hung
from opcfg.runner.inquiry import Inquiry
from opcfg.runner.jobs import Job
from opcfg.runner.survival import hear, script_failure
from opcfg.runner.worker import DEFAULT_TIMEOUT, Worker
from opcfg.spec.operators import canonical, has_onednn_kernel

_KNOWN_HANG = 3.0
"""Seconds to wait where a registered defect says that no result will come."""
_MAY_FUSE = ("fusion", "int8", "ways")


@dataclass(frozen=True)
class Verdict:
    """A result, and what it would have been with each fault that the audit planted."""

    result: Result
    planted: dict[Plant, Result] = field(default_factory=dict)


class _Index:
    """Defects by the operators that they may name."""

    def __init__(self, defects: Iterable[Defect]) -> None:
        self.by_name = {defect.name: defect for defect in defects}
        self._found: dict[frozenset[str], list[Defect]] = {}

    def naming(self, job: Job) -> list[Defect]:
        operators = frozenset(map(canonical, job.case.ops))
        found = self._found.get(operators)
        if found is None:
            found = [defect for defect in self.by_name.values() if defect.may_name(*operators)]
            if len(operators) == 1:  # Larger sets seldom recur, and would fill a long run's memory.
                self._found[operators] = found
        return found


class Judge:
    """Runs jobs against a register of defects. Threads may share one.

    A kernel that raises may leave work behind, which fails the jobs after it. So those get another
    process, unless a defect accounts for the error and oneDNN has no part in it. With `starts_anew`
    they get one even then.
    """

    def __init__(self, defects: Sequence[Defect], starts_anew: bool = False) -> None:
        self._is_last = partial(_has_raised, even_if_excused=starts_anew)
        self._defects = _Index(defects)
        # Whether or not they count as known, such cases must not take others with them.
        self._hazards = _Index(d for d in (*REGISTER, *defects) if any(map(is_hazard, d.effects)))
        self._present: dict[str, bool] = {}

    def results(self, worker: Worker, batch: Sequence[Job]) -> Iterator[Result]:
        """One result for each job. Those with findings come last."""
        return (verdict.result for verdict in self.verdicts(worker, batch))

    def verdicts(
        self, worker: Worker, batch: Sequence[Job], plants: tuple[Plant, ...] = ()
    ) -> Iterator[Verdict]:
        attempts = [
            Attempt(job, self._defects.naming(job), self._hazards_of(worker, job), plants=plants)
            for job in batch
        ]
        while attempts:
            outcomes: list[Any] = []
            for outcome in worker.run(attempts, attempts[0].environment, self._is_last):
                if len(outcomes) < len(attempts):  # The process may die after its last result.
                    outcomes.append(outcome)
                    if _is_clear(outcome):
                        yield Verdict(outcome.result)
            earlier: dict[str, None] = {}
            for attempt, outcome in zip(attempts, outcomes, strict=False):
                if not _is_clear(outcome):
                    yield self._settle(worker, replace(attempt, hazards=()), outcome, list(earlier))
                if not isinstance(outcome, Deferred):
                    earlier[attempt.job.case.id] = None
            attempts = attempts[len(outcomes) :]

    def _hazards_of(self, worker: Worker, job: Job) -> list[Defect]:
        has_int8, threading = _quantizes(job), job.environment.runs_on
        possible = (
            defect
            for defect in self._hazards.naming(job)
            if (has_int8 or not defect.int8) and threading.includes(defect.threading)
        )
        # A record for any operator seldom matches, so its script would cost every run for nothing.
        return [d for d in possible if d.may_name() or self.is_present(worker, d)]

    def is_present(self, worker: Worker, defect: Defect) -> bool:
        """Whether the defect's reproduction shows it on this build and CPU."""
        if defect.name not in self._present:
            script = standalone(defect.script, defect.environment)
            hangs = any(isinstance(effect, Hangs) for effect in defect.effects)
            # A script is small however long a job may take, and damaged memory can make it hang.
            with worker.waiting_at_most(DEFAULT_TIMEOUT), _patience(worker, hangs):
                seen = script_failure(worker, script, defect.environment)
            self._present[defect.name] = seen is not None and defect.is_shown_by(seen)
        return self._present[defect.name]

    def _settle(
        self,
        worker: Worker,
        attempt: Attempt,
        outcome: Hearing | Deferred | Died | Hung,
        earlier: list[str],
    ) -> Verdict:
        """The first result always stands. A second run only tells whether it needs its history."""
        with _patience(worker, isinstance(outcome, Deferred) and outcome.may_hang):
            if isinstance(outcome, Deferred):
                suspects, earlier = outcome.corrupting, []
                hearing = hear(worker, attempt, suspects=suspects)
            else:
                suspects, hearing = (), hear(worker, attempt, outcome)
            inquire = partial(
                Inquiry, partial(self._are_present, worker), worker, attempt, suspects
            )
            inquiry = inquire()
            result = inquiry.result(hearing)
            if result.status.is_unexpected:
                if earlier or result.status is not Status.FAILED:
                    alone = inquiry.result(hear(worker, replace(attempt, plants=())))
                    result = (
                        result if alone.status.is_unexpected else _with_history(result, earlier)
                    )
                return Verdict(result)
            planted = {
                plant: inquire(plant).result(spoiled) for plant, spoiled in hearing.planted.items()
            }
        return Verdict(result, planted)

    def left_by_cure(self, worker: Worker, job: Job, defect: Defect) -> str | None:
        """What is still wrong, under the defect's cure, with the actions that it spoils.

        It is "" if nothing is, and None if the defect does not show.
        """
        attempt = Attempt(job, self._defects.naming(job))
        hazards = [defect, *self._hazards_of(worker, job)]  # Another's damage is not this one's.
        first = worker.call(replace(attempt, hazards=hazards), attempt.environment)
        suspects, first = (first.corrupting, None) if isinstance(first, Deferred) else ((), first)
        inquiry = Inquiry(partial(self._are_present, worker), worker, attempt, suspects)
        hearing = hear(worker, attempt, first, suspects)
        spoiled = [f for f in inquiry.result(hearing).findings if defect.name in f.defects]
        # What shows only under another defect's cure cannot be tried alone.
        spoiled = [
            f
            for f in spoiled
            if len(f.defects) == 1 or defect.name in hearing.remedies.get(f.place, {})
        ]
        for finding in spoiled:
            remedy = hearing.remedies[finding.place].get(defect.name)
            if remedy is None:
                return f"no cure applies {hearing.result.observed.get('register_errors', '')}"
            if inquiry.passes(finding, (remedy,)) is None:
                result = inquiry.result(
                    hear(worker, replace(attempt, remedies=(remedy,))), (remedy,)
                )
                # The cure may take another kernel, which declines the action.
                return f"{result.status}: {result.message}" * (result.status is not Status.PASSED)
        return "" if spoiled else None

    def _are_present(self, worker: Worker, names: Sequence[str]) -> bool:
        return all(self.is_present(worker, self._defects.by_name[name]) for name in names)


def _quantizes(job: Job) -> bool:
    return bool(job.case.int8 or any(m.int8 for p in job.programs for m in p.moments))


def _is_clear(outcome: object) -> bool:
    return isinstance(outcome, Hearing) and not (outcome.result.findings or outcome.planted)


def _has_raised(outcome: object, even_if_excused: bool) -> bool:
    if not isinstance(outcome, Hearing):
        return False
    if outcome.result.status is Status.UNSUPPORTED:  # Fused kernels refuse after they have begun.
        return outcome.result.check in _MAY_FUSE and "MXNetError" in outcome.result.message
    is_risky = even_if_excused or any(map(has_onednn_kernel, outcome.result.ops))
    return any(f.error and (is_risky or not excuses) for f, excuses in outcome.findings)


def _patience(worker: Worker, is_known_to_hang: bool) -> AbstractContextManager[None]:
    return worker.waiting_at_most(_KNOWN_HANG if is_known_to_hang else worker.timeout)


def _with_history(result: Result, earlier: list[str]) -> Result:
    note = (
        f"; it did not recur in a fresh process. Before it ran: {', '.join(earlier) or 'nothing'}"
    )
    observed = {**result.observed, "ran_before": earlier}
    return replace(result, message=result.message + note, observed=observed)
