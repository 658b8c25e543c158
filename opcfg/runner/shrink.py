"""Shrinks a failure while its symptom stays the same, crashes and hangs included."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from opcfg.backend.instantiate import instantiate
from opcfg.checks.perform import perform
from opcfg.checks.result import Finding, Result
from opcfg.checks.trial import Subject
from opcfg.defects import REGISTER
from opcfg.numerics.graph import Graph
from opcfg.numerics.reference import expect
from opcfg.runner.jobs import Job
from opcfg.runner.smaller import plainer_data, smaller_cases
from opcfg.runner.verdicts import Judge, as_result
from opcfg.runner.worker import Worker
from opcfg.spec.errors import OpcfgError
from opcfg.spec.neighbours import free_to_fuse

_HANG_SECONDS = 2.0
_ABOUT_THE_ENTRY = ("accepted", "unfused", "declaration")
"""Symptoms that any other input would have too, for other reasons. They are not shrunk."""


@dataclass(frozen=True)
class Failure:
    job: Job
    graph: Graph
    finding: Finding


def find_failure(worker: Worker, jobs: Sequence[Job]) -> tuple[Job, Finding]:
    """The first finding that no registered defect explains, or else the first of all."""
    judge = Judge(REGISTER)
    results = [(job, result) for job in jobs for result in judge.results(worker, [job])]
    results.sort(key=lambda pair: not pair[1].status.is_unexpected)
    for job, result in results:
        if result.findings:
            leading = (f for f in result.findings if result.message.startswith(str(f)))
            return job, next(leading, result.findings[0])
    verdicts = ", ".join(f"{result.check} {result.status}" for _, result in results)
    raise OpcfgError(f"{jobs[0].case.id} has no failure to reproduce: {verdicts}")


def shrink(worker: Worker, job: Job, finding: Finding, seconds: float) -> Failure:
    graph = worker.value_of(partial(_graph_of, job))
    if graph is None:
        raise OpcfgError(f"{job.case.id} fails before it has any data: {finding}")
    best = Failure(job, graph, finding)
    if finding.symptom in _ABOUT_THE_ENTRY:
        return best
    if finding.symptom == "hang":
        worker.timeout = min(worker.timeout, _HANG_SECONDS)
    deadline = time.monotonic() + seconds

    def first_alike(candidates: Iterable[tuple[Job, Graph | None]]) -> Failure | None:
        for candidate, data in candidates:
            if time.monotonic() > deadline:
                break
            if failure := _attempt(worker, candidate, data, finding):
                return failure
        return None

    while smaller := first_alike(_smaller_jobs(best)):
        best = smaller
    for name in best.graph.data:
        graphs = [best.graph.with_data({name: v}) for v in plainer_data(best.graph, name)]
        best = first_alike((best.job, graph) for graph in graphs) or best
    return best


def _smaller_jobs(failure: Failure) -> Iterator[tuple[Job, None]]:
    case = failure.job.case
    with suppress(OpcfgError):
        for smaller in smaller_cases(free_to_fuse(case) if case.subgraph else case, failure.graph):
            with suppress(OpcfgError):
                if repr(smaller.args) != repr(case.args) or smaller.outputs != case.outputs:
                    yield replace(failure.job, case=smaller), None


def _attempt(worker: Worker, job: Job, graph: Graph | None, wanted: Finding) -> Failure | None:
    if graph is None:
        made = worker.call(partial(_legal_graph_of, job))
        if not isinstance(made, Graph):
            return None
        graph = made
    result = as_result(job, worker.call(partial(_perform, job, graph), job.case.native))
    alike = (finding for finding in result.findings if _essence(finding) == _essence(wanted))
    return next((Failure(job, graph, finding) for finding in alike), None)


def _essence(finding: Finding) -> tuple[str, ...]:
    is_told_by_message = finding.symptom in ("exception", "crash")
    wording = re.sub(r"[-\d]+", "", finding.message)[:80] if is_told_by_message else ""
    return finding.symptom, finding.stage, wording


def _graph_of(job: Job) -> Graph | None:
    with suppress(Exception):
        return instantiate(job.case, job.seed)
    return None


def _legal_graph_of(job: Job) -> Graph | None:
    """The reference is the judge of whether a smaller case still makes sense."""
    graph = _graph_of(job)
    with suppress(OpcfgError):
        return graph if graph and (job.case.illegal or expect(graph)) else None
    return None


def _perform(job: Job, graph: Graph) -> Result:
    subject = Subject(job.case, job.seed)
    subject.graph = graph
    return perform(subject, job.check)
