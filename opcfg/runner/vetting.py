"""Finds a config's mistakes for a command that gives no verdicts of its own."""

from collections.abc import Iterable

from opcfg.checks.table import checks_for
from opcfg.runner.gate import Gate
from opcfg.runner.jobs import Job
from opcfg.runner.worker import Worker
from opcfg.spec import Case, OpcfgError


def require_no_mistakes(cases: Iterable[Case], timeout: float) -> None:
    """Tries the cases as they are written, and of an entry that has none here, its first."""
    own = [case for case in cases if case.places]
    firsts = {case.entry: case for case in reversed(own)}
    tried = (case for case in own if not case.changes or case is firsts[case.entry])
    jobs = [Job(case, check) for case in tried for check in checks_for(case)[:1]]
    with Worker(timeout) as worker:
        for result in (result for _, task in Gate(jobs).tasks() for result in task(worker)):
            if "mistake" in result.observed:
                raise OpcfgError(result.message)
