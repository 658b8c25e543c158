"""Checks cases or random graphs, or builds cases, from Python."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from typing import Any

from opcfg.backend import subgraphs, symbols
from opcfg.backend.arrays import to_numpy
from opcfg.backend.blocks import as_list
from opcfg.backend.instantiate import instantiate
from opcfg.backend.loader import shape_semantics
from opcfg.backend.model import Model
from opcfg.backend.signatures import Unsupported
from opcfg.checks.result import Result
from opcfg.graph.graph import Graph
from opcfg.graph.threads import Threading, choosing
from opcfg.numerics.arrays import Array
from opcfg.numerics.compare import compare_all
from opcfg.numerics.expected import Expected, expect, in_canonical_form
from opcfg.report.baseline import Baseline, load_baseline
from opcfg.report.journal import Journal
from opcfg.report.report import Report
from opcfg.runner.environment import environment_of
from opcfg.runner.gate import Gate
from opcfg.runner.jobs import Job, plan
from opcfg.runner.pool import Task, run_tasks
from opcfg.runner.worker import DEFAULT_TIMEOUT, Worker
from opcfg.search.drawn import number_of
from opcfg.search.explore import MOST_GRAPHS, Explorer
from opcfg.spec import Case, OpcfgError


def run(
    cases: Iterable[Case],
    *,
    checks: Sequence[str] = (),
    seed: int = 0,
    workers: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    known: bool = True,
    baseline: Report | str | PathLike[str] | None = None,
    expect_fixed: Iterable[str] = (),
    threads: int = 1,
    engine: str = "naive",
) -> Report:
    """Checks the cases in worker processes, on all cores unless `workers` says otherwise.

    `timeout` is in seconds for each action of a check. Without `known`, registered defects count
    as failures; those in `expect_fixed` always do. With a `baseline`, only what is new since that
    report is unexpected. Each kernel gets so many OpenMP `threads`, on the "naive" or the
    "threaded" `engine`.
    """
    before = None if baseline is None else load_baseline(baseline)
    with choosing(Threading(threads, engine)):
        gate = Gate(plan(cases, checks, seed), known, expect_fixed)
        report = run_gate(gate, seed, workers, timeout)
    if report.interrupted:
        raise KeyboardInterrupt
    return Baseline(before, report.environment, known).applied(report) if before else report


def run_jobs(
    jobs: Sequence[Job],
    seed: int,
    workers: int | None,
    timeout: float,
    known: bool,
    on_result: Callable[[Result], None] = lambda result: None,
) -> Report:
    """Like `run`, but Ctrl-C gives a report of what had finished."""
    return run_gate(Gate(jobs, known), seed, workers, timeout, on_result)


def run_gate(
    gate: Gate,
    seed: int,
    workers: int | None,
    timeout: float,
    on_result: Callable[[Result], None] = lambda result: None,
    journal: Journal | None = None,
) -> Report:
    """A batch that an earlier run left unfinished runs again whole, with the same history."""
    earlier = {(r.id, r.check): r for r in journal.earlier} if journal else {}
    done, tasks = [], []
    for keys, task in gate.tasks():
        if all(key in earlier for key in keys):
            done += [earlier[key] for key in keys]
        else:
            tasks.append(task)
    order = {key: place for place, key in enumerate(gate.keys)}
    return _report(
        tasks, seed, workers, timeout, on_result, lambda r: order[r.id, r.check], done, journal
    )


def explore(
    graphs: int | Iterable[str] | None = None,
    *,
    minutes: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    known: bool = True,
    threads: int = 1,
    engine: str = "naive",
) -> Report:
    """Checks random graphs: so many, or those with these ids, or as many as `minutes` allow.

    With neither, it checks 1,000. The other arguments are those of `run`.
    """
    tasks = Explorer(seed, known, minutes).tasks(graph_numbers(graphs, minutes))
    with choosing(Threading(threads, engine)):
        report = explore_graphs(tasks, seed, workers, timeout)
    if report.interrupted:
        raise KeyboardInterrupt
    return report


def graph_numbers(graphs: int | Iterable[str] | None, minutes: float | None) -> Sequence[int]:
    if not (minutes is None or minutes > 0):
        raise OpcfgError(f"minutes must be positive, not {minutes}")
    if graphs is None:
        return range(MOST_GRAPHS if minutes else 1000)
    if not isinstance(graphs, int):
        return sorted(set(map(number_of, [graphs] if isinstance(graphs, str) else graphs)))
    if not 0 < graphs <= MOST_GRAPHS:
        raise OpcfgError(f"the number of graphs is from 1 to {MOST_GRAPHS:,}, not {graphs:,}")
    return range(graphs)


def explore_graphs(
    tasks: Sequence[Task[Result]],
    seed: int,
    workers: int | None,
    timeout: float,
    on_result: Callable[[Result], None] = lambda result: None,
) -> Report:
    """Like `explore`, but Ctrl-C gives a report of what had finished."""
    return _report(tasks, seed, workers, timeout, on_result, lambda result: number_of(result.id))


def _report(
    tasks: Sequence[Task[Result]],
    seed: int,
    workers: int | None,
    timeout: float,
    on_result: Callable[[Result], None],
    order: Callable[[Result], int],
    done: Sequence[Result] = (),
    journal: Journal | None = None,
) -> Report:
    environment: dict[str, Any] = {
        "mxnet": "not loaded",
        "isa": "unknown CPU",
        "seed": seed,
    }

    def describe_build(worker: Worker) -> list[Result]:
        environment.update(environment_of(worker))
        return []

    if len(tasks) == 1 and workers is None:  # One batch is not worth a second import of MXNet.
        workers = 1
    results, interrupted = list[Result](), False
    try:
        with closing(run_tasks([describe_build, *tasks], workers, timeout)) as stream:
            for result in itertools.chain(done, stream):
                results.append(result)
                on_result(result)
                if journal and "checksum" in environment:
                    journal.record(environment, results)
        if journal:
            journal.record(environment, results)
    except KeyboardInterrupt:
        interrupted = True
    return Report(environment, tuple(sorted(results, key=order)), interrupted)


@dataclass(frozen=True, repr=False)
class Built:
    """A case as a `gluon.SymbolBlock` in this process: call `block(*inputs)`.

    `inputs` are NDArrays, arguments first and auxiliary states last, named by `input_names`.
    """

    case: Case
    block: Any
    inputs: list[Any]
    input_names: list[str]
    _graph: Graph

    def __repr__(self) -> str:
        return f"Built({self.case.id!r})"

    @property
    def reference(self) -> list[Array]:
        """The right outputs in predict mode, as float64 or exact integers."""
        return [expected.values for expected in self._expected()]

    def assert_close(self, outputs: Any) -> None:
        """Raises AssertionError unless the block's `outputs` are within the derived bounds."""
        __tracebackhide__ = True
        arrays, expected = [to_numpy(out) for out in as_list(outputs)], self._expected()
        for comparison in compare_all(in_canonical_form(self._graph, arrays, expected), expected):
            if comparison.symptom:
                raise AssertionError(f"{self.case.id}: {comparison.message}")

    def _expected(self) -> list[Expected]:
        for node in self.case.nodes:
            if node.facts.reference is None:
                raise OpcfgError(f"{self.case.id}: {node.facts.operator} has no reference")
        return expect(self._graph)


def build(case: Case, *, seed: int = 0) -> Built:
    """Builds the case in this process, with the data that a run with this seed gives it."""
    if case.front:
        raise OpcfgError(f"{case.id} calls the Python front end, so it has no SymbolBlock")
    if case.int8:
        raise OpcfgError(f"{case.id}: build the float case, and pass its symbol to `quantize`")
    try:
        graph = instantiate(case, seed)
        numpy_shapes = graph.needs_numpy_shapes
        with shape_semantics(numpy_shapes):
            symbol = symbols.build_symbol(graph)
            if case.subgraph:
                symbol = subgraphs.fuse(symbol, case.subgraph, graph.data)
            model = Model.of(graph, symbol, case.memory)
    except Unsupported as reason:
        raise OpcfgError(f"{case.id}: {reason}") from None
    return Built(case, model.block, list(model.arrays(graph.data).values()), model.names, graph)
