"""Jobs, and the batches in which they share a process."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opcfg.checks.perform import Plan, plan_check
from opcfg.checks.subject import Subject
from opcfg.checks.table import CHECKS, checks_for, require_known
from opcfg.graph.program import Environment, Program
from opcfg.spec.case import Case
from opcfg.spec.errors import OpcfgError
from opcfg.trial.finding import Failure
from opcfg.trial.progress import Place

_PARTS, _SMALLEST, _LARGEST = 16, 8, 96
"""A run is cut into so many batches, within these sizes. A fork costs as much as five checks."""


@dataclass(frozen=True)
class Job:
    """`programs` are those of a random graph, which its case only describes."""

    case: Case
    check: str
    seed: int = 0
    programs: tuple[Program, ...] = ()

    @property
    def environment(self) -> Environment:
        check = CHECKS.get(self.check)
        return check.environment(self.case) if check else Environment(self.case.native)


_latest: list[Subject] = []


def subject_of(job: Job) -> Subject:
    """A case's checks follow each other, and share its data and reference results."""
    if not _latest or _latest[0].case is not job.case or _latest[0].seed != job.seed:
        _latest[:] = [Subject(job.case, job.seed)]
    return _latest[0]


def plan_of(job: Job, failures: Mapping[Place, Failure]) -> Plan:
    if job.programs:
        return Plan(subject_of(job), job.check, list(job.programs), dict(failures))
    return plan_check(subject_of(job), job.check, failures)


def plan(cases: Iterable[Case], checks: Sequence[str] = (), seed: int = 0) -> list[Job]:
    require_known(checks)
    jobs = [Job(case, check, seed) for case in cases for check in checks_for(case, checks)]
    if not jobs:
        raise OpcfgError(f"no selected case has the check {' or '.join(checks) or 'to run'}")
    return jobs


def in_shard(jobs: Sequence[Job], index: int, count: int) -> list[Job]:
    return [job for job in jobs if is_in_shard(job.case.id, index, count)]


def is_in_shard(case_id: str, index: int, count: int) -> bool:
    """Part `index` of `count`, from 1, by a hash of the id that never changes."""
    return zlib.crc32(case_id.encode()) % count == index - 1


def batches(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Neighbours with one environment, cut the same way for any number of workers."""
    size = min(max(len(jobs) // _PARTS, _SMALLEST), _LARGEST)
    by_environment = defaultdict[Environment, list[Job]](list)
    for job in jobs:
        by_environment[job.environment].append(job)
    for alike in by_environment.values():
        yield from (alike[start : start + size] for start in range(0, len(alike), size))
