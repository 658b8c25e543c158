"""Runs the audit, the register's scripts and the mantissa measurements in workers."""

from collections.abc import Iterator, Sequence
from functools import partial

from opcfg.backend.loader import load_mxnet
from opcfg.backend.signatures import Unsupported
from opcfg.checks.audit import Injection, Plant
from opcfg.checks.mantissa import MantissaLoss, measure_loss
from opcfg.checks.result import Status
from opcfg.defects.record import Defect
from opcfg.defects.register import REGISTER
from opcfg.runner.host import Died, Hung
from opcfg.runner.jobs import Job, batches, subject_of
from opcfg.runner.pool import run_tasks
from opcfg.runner.verdicts import Judge
from opcfg.runner.worker import DEFAULT_TIMEOUT, Worker


def audit(
    jobs: Sequence[Job], faults: Sequence[str], workers: int | None, timeout: float
) -> Iterator[list[Injection]]:
    """The injections of each job; none where it is not `passed` or `known` to begin with."""
    judge, plants = Judge(REGISTER), tuple(map(Plant, faults))

    def task(batch: list[Job], worker: Worker) -> Iterator[list[Injection]]:
        for verdict in judge.verdicts(worker, batch, plants):
            was_known = verdict.result.status is Status.KNOWN
            yield [
                Injection(r.id, r.check, plant.fault, r.status.is_unexpected, was_known, r.defects)
                for plant, r in verdict.planted.items()
            ]

    return run_tasks([partial(task, batch) for batch in batches(jobs)], workers, timeout)


def present(defects: Sequence[Defect], workers: int | None) -> list[Defect]:
    """Those whose scripts show them on this build and CPU."""
    judge = Judge(defects)

    def probe(defect: Defect, worker: Worker) -> list[str]:
        return [defect.name] * judge.is_present(worker, defect)

    names = set(run_tasks([partial(probe, defect) for defect in defects], workers, DEFAULT_TIMEOUT))
    return [defect for defect in defects if defect.name in names]


def mantissa_losses(
    jobs: Sequence[Job], widths: Sequence[int], workers: int | None, timeout: float
) -> Iterator[list[MantissaLoss]]:
    """The losses of each job; none where the case does not run."""

    def task(batch: list[Job], worker: Worker) -> Iterator[list[MantissaLoss]]:
        while batch:
            calls = [partial(_measure, widths, job) for job in batch]
            outcomes = list(worker.run(calls, batch[0].environment, lambda value: value is None))
            for outcome in outcomes[: len(batch)]:
                yield [] if outcome is None or isinstance(outcome, Died | Hung) else outcome
            batch = batch[len(outcomes) :]

    return run_tasks([partial(task, batch) for batch in batches(jobs)], workers, timeout)


def _measure(widths: Sequence[int], job: Job) -> list[MantissaLoss] | None:
    """None if MXNet went wrong, after which its process is not trusted."""
    if not all(node.facts.reference for node in job.case.nodes):
        return []
    try:
        return measure_loss(subject_of(job), widths)
    except (Unsupported, load_mxnet().MXNetError):
        return None
