"""Runs the audit and the mantissa measurements in workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from opcfg.backend.loader import load_mxnet
from opcfg.backend.signatures import Unsupported
from opcfg.checks.audit import Injection, inject_faults
from opcfg.checks.mantissa import MantissaLoss, measure_loss
from opcfg.runner.host import Died, Hung
from opcfg.runner.jobs import Job, batches, subject_of
from opcfg.runner.pool import run_tasks
from opcfg.runner.worker import Worker


def audit(jobs: Sequence[Job], workers: int | None, timeout: float) -> Iterator[list[Injection]]:
    """The injections of each job; none where the check does not pass to begin with."""
    return _for_each(_inject, jobs, workers, timeout)


def mantissa_losses(
    jobs: Sequence[Job], widths: Sequence[int], workers: int | None, timeout: float
) -> Iterator[list[MantissaLoss]]:
    """The losses of each job; none where the case does not run."""
    return _for_each(partial(_measure, widths), jobs, workers, timeout)


def _inject(job: Job) -> list[Injection] | None:
    return inject_faults(subject_of(job), job.check)


def _measure(widths: Sequence[int], job: Job) -> list[MantissaLoss] | None:
    if not all(node.facts.reference for node in job.case.nodes):
        return []
    try:
        return measure_loss(subject_of(job), widths)
    except (Unsupported, load_mxnet().MXNetError):
        return None


def _for_each(
    work: Callable[[Job], list[Any] | None],
    jobs: Sequence[Job],
    workers: int | None,
    timeout: float,
) -> Iterator[list[Any]]:
    """`work` gives None if MXNet went wrong, after which its process is not trusted."""

    def task(batch: list[Job], worker: Worker) -> Iterator[list[Any]]:
        while batch:
            calls = [partial(work, job) for job in batch]
            outcomes = list(worker.run(calls, batch[0].case.native, lambda value: value is None))
            for outcome in outcomes[: len(batch)]:
                yield [] if outcome is None or isinstance(outcome, Died | Hung) else outcome
            batch = batch[len(outcomes) :]

    return run_tasks([partial(task, batch) for batch in batches(jobs)], workers, timeout)
