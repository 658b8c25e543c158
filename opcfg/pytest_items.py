"""Cases as pytest items. MXNet runs in a worker, so a crash fails one item and no more."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from opcfg.api import Built, build
from opcfg.checks.result import Result, Status
from opcfg.config import load_config
from opcfg.defects.register import REGISTER
from opcfg.report.terminal import describe, rerun_options
from opcfg.runner.jobs import Job, plan
from opcfg.runner.verdicts import Judge
from opcfg.runner.worker import Worker
from opcfg.spec import Case, OpcfgError, Registry


class Session:
    """What one pytest process shares between its items."""

    def __init__(self, config: pytest.Config) -> None:
        self._option = config.option
        self._folder = config.invocation_params.dir
        self._worker = Worker(self._option.opcfg_timeout)
        self._judge = Judge(() if self._option.opcfg_no_known else REGISTER)

    def close(self) -> None:
        self._worker.close()

    def collector(self, parent: pytest.Session) -> pytest.Collector:
        option = self._option
        try:
            cases = self._registry().cases(
                *option.opcfg, full=option.opcfg_full, dtypes=option.opcfg_dtype
            )
            jobs = plan(cases, option.opcfg_check, option.opcfg_seed)
        except OpcfgError as error:
            raise pytest.UsageError(f"opcfg: {error}") from None
        return _Checks.from_parent(parent, name="opcfg", nodeid="opcfg", session_=self, jobs=jobs)

    def marked_cases(
        self,
        *select: str,
        registry: Registry | None = None,
        full: bool = False,
        dtypes: Sequence[str] = (),
    ) -> list[Case]:
        """Leaves out illegal and int8 cases, and native ones, which need a process of their own."""
        try:
            source = registry or self._registry()
            cases = source.cases(*select, full=full or self._option.opcfg_full, dtypes=dtypes)
            return [case for case in cases if not (case.native or case.illegal or case.int8)]
        except OpcfgError as error:
            problem = f"opcfg: {error}"
        pytest.fail(problem, pytrace=False)

    def build(self, case: Case) -> Built:
        """Tries the case in a worker first, and keeps one that would crash out of this process."""
        seed = self._option.opcfg_seed
        if all(node.facts.reference for node in case.nodes):
            result = self._result(Job(case, "forward", seed))
            # A plain failure is left for the user's own test to find.
            if result.status is not Status.FAILED:
                self.conclude(result)
        return build(case, seed=seed)

    def check(self, job: Job) -> None:
        self.conclude(self._result(job))

    def conclude(self, result: Result) -> None:
        if result.status is Status.UNSUPPORTED:
            pytest.skip(result.message)
        if result.status is Status.KNOWN:
            pytest.xfail(f"known defect {result.message}")
        if result.status.is_unexpected:
            option = self._option
            again = rerun_options(option.opcfg_config, option.opcfg_seed, option.opcfg_no_known)
            pytest.fail(describe(result, again), pytrace=False)

    def _result(self, job: Job) -> Result:
        try:
            (result,) = self._judge.results(self._worker, [job])
            return result
        except OpcfgError as error:
            problem = f"opcfg: {error}"
        pytest.fail(problem, pytrace=False)

    def _registry(self) -> Registry:
        return load_config(*(self._folder / path for path in self._option.opcfg_config))


class _Checks(pytest.Collector):
    def __init__(self, *, session_: Session, jobs: list[Job], **node: Any) -> None:
        super().__init__(**node)
        self.session_, self.jobs = session_, jobs

    def collect(self) -> Iterator[pytest.Item]:
        for job in self.jobs:
            yield _Check.from_parent(self, name=f"{job.check}:{job.case.id}", job=job)


class _Check(pytest.Item):
    parent: _Checks

    def __init__(self, *, job: Job, **node: Any) -> None:
        super().__init__(**node)
        self.job = job

    def runtest(self) -> None:
        self.parent.session_.check(self.job)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
