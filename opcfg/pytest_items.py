"""Cases as pytest items. MXNet runs in a worker, so a crash fails one item and no more."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from opcfg.api import Built, build, graph_numbers
from opcfg.checks.result import Result, Status
from opcfg.config import load_config
from opcfg.graph.threads import Threading, choosing
from opcfg.report import terminal
from opcfg.report.baseline import Baseline, differences, load_baseline
from opcfg.report.causes import causes
from opcfg.report.report import Report
from opcfg.runner.environment import environment_of
from opcfg.runner.gate import Gate
from opcfg.runner.jobs import Job, plan
from opcfg.runner.pool import Task
from opcfg.runner.worker import Worker
from opcfg.search.drawn import id_of
from opcfg.search.explore import Explorer
from opcfg.spec import Case, OpcfgError, Registry


class Session:
    """What one pytest process shares between its items."""

    def __init__(self, config: pytest.Config) -> None:
        self._option = config.option
        self._folder = config.invocation_params.dir
        self._resources = ExitStack()
        try:
            threading = Threading(self._option.opcfg_threads, self._option.opcfg_engine)
        except OpcfgError as error:
            raise pytest.UsageError(f"opcfg: {error}") from None
        self._resources.enter_context(choosing(threading))
        self._worker = self._resources.enter_context(Worker(self._option.opcfg_timeout))
        self._gate = Gate([], not self._option.opcfg_no_known)
        self._before: Report | None = None
        self._baseline: Baseline | None = None
        self._environment: dict[str, Any] = {}
        self._explorer = Explorer(self._option.opcfg_seed, not self._option.opcfg_no_known)

    def close(self) -> None:
        self._resources.close()

    def collector(self, parent: pytest.Session) -> pytest.Collector:
        try:
            if path := self._option.opcfg_baseline:
                self._before = load_baseline(self._folder / path)
            checks = dict(self._checks())
        except OpcfgError as error:
            raise pytest.UsageError(f"opcfg: {error}") from None
        return _Checks.from_parent(parent, name="opcfg", nodeid="opcfg", checks=checks)

    def _checks(self) -> Iterator[tuple[str, Callable[[pytest.Item], None]]]:
        option, jobs = self._option, []
        if option.opcfg:
            cases = self._registry().cases(
                *option.opcfg, full=option.opcfg_full, dtypes=option.opcfg_dtype
            )
            jobs = plan(cases, option.opcfg_check, option.opcfg_seed)
        gate = self._gate = Gate(
            jobs,
            not option.opcfg_no_known,
            option.opcfg_expect_fixed,
            require_onednn=option.opcfg_require_onednn,
        )
        tasks: dict[str, Task[Result]] = {
            f"{job.check}:{job.case.id}": partial(gate.results, batch=[job]) for job in jobs
        }
        tasks |= {f"{k[1]}:{k[0]}": partial(gate.script_results, key=k) for k in gate.scripts}
        if option.opcfg_explore is not None:
            for number in graph_numbers(option.opcfg_explore, None):
                tasks[id_of(number)] = partial(self._explorer.results, numbers=[number])
        return ((name, partial(self._check, task)) for name, task in tasks.items())

    def marked_cases(
        self,
        *select: str,
        registry: Registry | None = None,
        full: bool = False,
        dtypes: Sequence[str] = (),
    ) -> list[Case]:
        """Those that a block in this process can run. Native ones need a process of their own."""
        try:
            source = registry or self._registry()
            cases = source.cases(*select, full=full or self._option.opcfg_full, dtypes=dtypes)
            if kept := [c for c in cases if not (c.native or c.illegal or c.int8 or c.front)]:
                return kept
            problem = "opcfg: the marker takes no native, illegal, int8 or front-end case"
        except OpcfgError as error:
            problem = f"opcfg: {error}"
        pytest.fail(problem, pytrace=False)

    def build(self, case: Case) -> Built:
        """Tries the case in a worker first, and keeps one that would crash out of this process."""
        seed = self._option.opcfg_seed
        if all(node.facts.reference for node in case.nodes):
            result = self._result(partial(self._gate.results, batch=[Job(case, "forward", seed)]))
            # A plain failure is left for the user's own test to find.
            if result.status is not Status.FAILED:
                self.conclude(result)
        return build(case, seed=seed)

    def _check(self, task: Task[Result], item: pytest.Item) -> None:
        result, lines = self._result(task), self._first_lines()
        if self._baseline:
            result = self._baseline.judged(result)
        lines += filter(None, [terminal.fixed_line(result)])
        if (known := result.observed.get("known_failures", {})) or lines:
            item.user_properties.append(("opcfg", json.dumps([lines, known])))
        self.conclude(result)

    def _first_lines(self) -> list[str]:
        """The first item finds out what it runs on, and has what is to be said of that."""
        if self._environment:
            return []
        self._environment = {**environment_of(self._worker), "seed": self._option.opcfg_seed}
        lines = list(terminal.overridden_lines(self._environment))
        if self._before:
            self._baseline = Baseline(self._before, self._environment, self._gate.known)
            lines += differences(self._before.environment, self._environment)
        return lines

    def conclude(self, result: Result) -> None:
        if result.is_unexpected:
            option = self._option
            again = terminal.rerun_options(
                option.opcfg_config,
                option.opcfg_seed,
                option.opcfg_no_known,
                (),
                option.opcfg_baseline,
            )
            again += ["--require-onednn"] * option.opcfg_require_onednn
            shrunk = [terminal.describe_cause(cause, again, True) for cause in causes([result])]
            pytest.fail("".join(shrunk) or terminal.describe(result, again), pytrace=False)
        if result.status is Status.UNSUPPORTED:
            pytest.skip(result.message)
        if result.status is Status.KNOWN:
            pytest.xfail(f"known defect {result.message}")
        if result.status.is_unexpected:
            pytest.xfail(f"as in the baseline: {result.message}")

    def _result(self, task: Task[Result]) -> Result:
        try:
            (result,) = task(self._worker)
            return result
        except OpcfgError as error:
            problem = f"opcfg: {error}"
        pytest.fail(problem, pytrace=False)

    def _registry(self) -> Registry:
        return load_config(*(self._folder / path for path in self._option.opcfg_config))


def summary_lines(properties: Iterable[str]) -> Iterator[str]:
    told = list(map(json.loads, properties))
    yield from dict.fromkeys(line for lines, _ in told for line in lines)
    yield from terminal.known_failure_lines(known for _, known in told)


class _Checks(pytest.Collector):
    def __init__(self, *, checks: dict[str, Callable[[pytest.Item], None]], **node: Any) -> None:
        super().__init__(**node)
        self.checks = checks

    def collect(self) -> Iterator[pytest.Item]:
        for name, check in self.checks.items():
            yield _Check.from_parent(self, name=name, check=check)


class _Check(pytest.Item):
    def __init__(self, *, check: Callable[[pytest.Item], None], **node: Any) -> None:
        super().__init__(**node)
        self.check = check

    def runtest(self) -> None:
        self.check(self)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
