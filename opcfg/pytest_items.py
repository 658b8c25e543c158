"""Cases as pytest items. MXNet runs in a worker, so a crash fails one item and no more."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from opcfg.api import Built, build, graph_numbers
from opcfg.checks.result import Result, Status
from opcfg.config import load_config
from opcfg.defects.register import REGISTER
from opcfg.report.causes import causes
from opcfg.report.terminal import describe, describe_cause, rerun_options
from opcfg.runner.jobs import Job, plan
from opcfg.runner.verdicts import Judge
from opcfg.runner.worker import Worker
from opcfg.search.drawn import id_of
from opcfg.search.explore import Explorer
from opcfg.spec import Case, OpcfgError, Registry


class Session:
    """What one pytest process shares between its items."""

    def __init__(self, config: pytest.Config) -> None:
        self._option = config.option
        self._folder = config.invocation_params.dir
        self._worker = Worker(self._option.opcfg_timeout)
        self._judge = Judge(() if self._option.opcfg_no_known else REGISTER)
        self._explorer = Explorer(self._option.opcfg_seed, not self._option.opcfg_no_known)

    def close(self) -> None:
        self._worker.close()

    def collector(self, parent: pytest.Session) -> pytest.Collector:
        try:
            checks = dict(self._checks())
        except OpcfgError as error:
            raise pytest.UsageError(f"opcfg: {error}") from None
        return _Checks.from_parent(parent, name="opcfg", nodeid="opcfg", checks=checks)

    def _checks(self) -> Iterator[tuple[str, Callable[[], None]]]:
        option = self._option
        if option.opcfg:
            cases = self._registry().cases(
                *option.opcfg, full=option.opcfg_full, dtypes=option.opcfg_dtype
            )
            for job in plan(cases, option.opcfg_check, option.opcfg_seed):
                yield f"{job.check}:{job.case.id}", partial(self._check, job)
        if option.opcfg_explore is not None:
            for number in graph_numbers(option.opcfg_explore, None):
                yield id_of(number), partial(self._check, number)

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

    def _check(self, what: Job | int) -> None:
        self.conclude(self._result(what))

    def conclude(self, result: Result) -> None:
        if result.status is Status.UNSUPPORTED:
            pytest.skip(result.message)
        if result.status is Status.KNOWN:
            pytest.xfail(f"known defect {result.message}")
        if result.status.is_unexpected:
            option = self._option
            again = rerun_options(option.opcfg_config, option.opcfg_seed, option.opcfg_no_known)
            shrunk = [describe_cause(cause, again, with_script=True) for cause in causes([result])]
            pytest.fail("".join(shrunk) or describe(result, again), pytrace=False)

    def _result(self, what: Job | int) -> Result:
        """Of a job, or of the random graph with that number."""
        try:
            if isinstance(what, Job):
                (result,) = self._judge.results(self._worker, [what])
            else:
                (result,) = self._explorer.results(self._worker, [what])
            return result
        except OpcfgError as error:
            problem = f"opcfg: {error}"
        pytest.fail(problem, pytrace=False)

    def _registry(self) -> Registry:
        return load_config(*(self._folder / path for path in self._option.opcfg_config))


class _Checks(pytest.Collector):
    def __init__(self, *, checks: dict[str, Callable[[], None]], **node: Any) -> None:
        super().__init__(**node)
        self.checks = checks

    def collect(self) -> Iterator[pytest.Item]:
        for name, check in self.checks.items():
            yield _Check.from_parent(self, name=name, check=check)


class _Check(pytest.Item):
    def __init__(self, *, check: Callable[[], None], **node: Any) -> None:
        super().__init__(**node)
        self.check = check

    def runtest(self) -> None:
        self.check()

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
