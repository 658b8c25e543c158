"""Jobs, and the batches in which they share a process."""

import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from opcfg.checks.subject import Subject
from opcfg.checks.table import checks_for, require_known
from opcfg.graph.program import Environment
from opcfg.spec.case import Case
from opcfg.spec.errors import OpcfgError

_BATCH = 256


@dataclass(frozen=True)
class Job:
    case: Case
    check: str
    seed: int = 0

    @property
    def environment(self) -> Environment:
        return Environment(self.case.native)


_latest: list[Subject] = []


def subject_of(job: Job) -> Subject:
    """A case's checks follow each other, and share its data and reference results."""
    if not _latest or _latest[0].case is not job.case or _latest[0].seed != job.seed:
        _latest[:] = [Subject(job.case, job.seed)]
    return _latest[0]


def plan(cases: Iterable[Case], checks: Sequence[str] = (), seed: int = 0) -> list[Job]:
    require_known(checks)
    jobs = [Job(case, check, seed) for case in cases for check in checks_for(case, checks)]
    if not jobs:
        raise OpcfgError(f"no selected case has the check {' or '.join(checks) or 'to run'}")
    return jobs


def in_shard(jobs: Sequence[Job], index: int, count: int) -> list[Job]:
    """Part `index` of `count`, from 1, by a hash of the case's id that never changes."""
    return [job for job in jobs if zlib.crc32(job.case.id.encode()) % count == index - 1]


def batches(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Jobs of one entry and one kind of kernel, cut the same way for any number of workers."""
    for _, of_entry in itertools.groupby(jobs, lambda job: job.case.entry):
        ordered = sorted(of_entry, key=lambda job: job.case.native)
        for _, alike in itertools.groupby(ordered, lambda job: job.case.native):
            while batch := list(itertools.islice(alike, _BATCH)):
                yield batch
