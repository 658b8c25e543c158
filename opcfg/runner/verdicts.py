"""Turns what a worker saw into verdicts: who is to blame, and whether the defect is known."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from opcfg.checks.result import Finding, Result, Status
from opcfg.defects import Defect
from opcfg.defects.script import run_script, standalone
from opcfg.runner.host import Died, Hung
from opcfg.runner.jobs import Job
from opcfg.runner.worker import Worker

_CAUSE = re.compile(r"what\(\):|corrupt|invalid (pointer|size|next size)|Assertion")
_KNOWN_HANG = 3.0
"""Seconds to wait where a registered defect says that no result will come."""


class Judge:
    """Runs jobs against a register of defects. Threads may share one."""

    def __init__(self, defects: Sequence[Defect]) -> None:
        self._defects = defects
        self._hangs = [defect for defect in defects if defect.symptoms == "hang"]
        self._present: dict[str, bool] = {}

    def results(self, worker: Worker, batch: Sequence[Job]) -> Iterator[Result]:
        """One result for each job. Those with findings come last."""
        hanging = [job for job in batch if self._is_known_to_hang(worker, job)]
        yield from self._in_one_process(worker, [job for job in batch if job not in hanging])
        with worker.waiting_at_most(_KNOWN_HANG):
            yield from self._in_one_process(worker, hanging)

    def _is_known_to_hang(self, worker: Worker, job: Job) -> bool:
        hung = Result(job.case.id, job.check, Status.TIMEOUT, ops=(), dtype="", args={})
        finding = Finding("hang", "")
        return any(
            defect.describes(job.case, hung, finding) and self.is_present(worker, defect)
            for defect in self._hangs
        )

    def _in_one_process(self, worker: Worker, batch: Sequence[Job]) -> Iterator[Result]:
        while batch:
            ran: list[Result] = []
            for outcome in worker.run(batch, batch[0].case.native):
                if len(ran) == len(batch):  # The process died after its last result.
                    continue
                ran.append(as_result(batch[len(ran)], outcome))
                if not ran[-1].findings:
                    yield ran[-1]
            for place, result in enumerate(ran):
                if result.findings:
                    earlier = list(zip(batch, ran[:place], strict=False))
                    yield self._settle(worker, batch[place], result, earlier)
            batch = batch[len(ran) :]

    def is_present(self, worker: Worker, defect: Defect) -> bool:
        """Whether the defect's reproduction shows it on this build and CPU."""
        if defect.name not in self._present:
            native = defect.kernel == "native"
            script = partial(run_script, standalone(defect.script, native))
            patience = _KNOWN_HANG if defect.symptoms == "hang" else worker.timeout
            with worker.waiting_at_most(patience):
                outcome = worker.call(script, native)
            seen = _fatality(outcome) if isinstance(outcome, Died | Hung) else outcome
            self._present[defect.name] = seen is not None and defect.is_shown_by(seen)
        return self._present[defect.name]

    def _settle(
        self, worker: Worker, job: Job, result: Result, before: Sequence[tuple[Job, Result]]
    ) -> Result:
        result = self._explain(worker, job, result)
        if result.status is Status.KNOWN or (result.status is Status.FAILED and not before):
            return result
        alone = as_result(job, worker.call(job, job.case.native))
        if alone.findings or any(self._may_have_damaged(worker, *pair) for pair in before):
            return self._explain(worker, job, alone)
        earlier = list(dict.fromkeys(other.id for _, other in before))
        listed = ", ".join(earlier) or "nothing"
        note = f"; it did not recur in a fresh process. Before it ran: {listed}"
        observed = {**result.observed, "ran_before": earlier}
        return replace(result, message=result.message + note, observed=observed)

    def _may_have_damaged(self, worker: Worker, job: Job, result: Result) -> bool:
        """It went wrong itself, or is known to crash: a stray write need not show at once."""
        crash = Finding("crash", "killed by SIGSEGV")
        return bool(result.findings) or any(
            defect.describes(job.case, result, crash) and self.is_present(worker, defect)
            for defect in self._defects
        )

    def _explain(self, worker: Worker, job: Job, result: Result) -> Result:
        """`known` if a defect explains every finding.

        Otherwise it leads with one that none does.
        """
        if not result.findings:
            return result
        names: dict[str, None] = {}
        for finding in result.findings:
            matching = (d for d in self._defects if d.describes(job.case, result, finding))
            defect = next((d for d in matching if self.is_present(worker, d)), None)
            if defect is None:
                return replace(result, message=str(finding), defects=tuple(names))
            names[defect.name] = None
        message = f"{', '.join(names)}: {result.message}"
        return replace(result, status=Status.KNOWN, message=message, defects=tuple(names))


def _fatality(outcome: Died | Hung) -> Finding:
    if isinstance(outcome, Hung):
        return Finding("hang", str(outcome))
    last_words = [line.strip() for line in outcome.log.splitlines() if _CAUSE.search(line)][:1]
    return Finding("crash", ": ".join([outcome.cause, *(line[:300] for line in last_words)]))


def as_result(job: Job, outcome: Result | Died | Hung) -> Result:
    if isinstance(outcome, Result):
        return outcome
    finding = _fatality(outcome)
    status = Status.TIMEOUT if isinstance(outcome, Hung) else Status.CRASHED
    return Result.of(job.case, job.check, status, message=finding.message, findings=(finding,))
