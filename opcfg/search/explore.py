"""Checks random graphs by their numbers, and traces each failure to a minimal graph."""

import itertools
import math
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from opcfg.backend.loader import MXNetUnavailable
from opcfg.checks.result import Result, Status
from opcfg.defects.register import REGISTER
from opcfg.numerics.symptoms import Symptom
from opcfg.runner.host import Died, Hung
from opcfg.runner.jobs import Job, is_in_shard
from opcfg.runner.launch import Stopped
from opcfg.runner.pool import Task
from opcfg.runner.verdicts import Judge
from opcfg.runner.worker import Worker
from opcfg.search import saving
from opcfg.search.drawn import Drawn, id_of
from opcfg.search.generate import palette
from opcfg.search.generate.draw import draw, kind_of
from opcfg.search.reduce import Reduced, Reducer, essence
from opcfg.search.shrink import script_of, shows_fault, with_plainer_data
from opcfg.spec.errors import OpcfgError
from opcfg.trial.finding import Finding

MOST_GRAPHS = 10**7
_BATCH = 120
_ATTEMPTS = 8
_DATA_SECONDS = 10


class Explorer:
    """Threads may share one. No batch but the first starts once `minutes` have passed."""

    def __init__(self, seed: int, known: bool, minutes: float | None = None) -> None:
        self._seed, self._known = seed, known
        self._judge = Judge(REGISTER if known else (), starts_anew=True)
        self._deadline = time.monotonic() + 60 * (math.inf if minutes is None else minutes)
        self._fewest_nodes: dict[str, int] = {}

    def tasks(self, numbers: Sequence[int], shard: tuple[int, int] = (1, 1)) -> list[Task[Result]]:
        """They are cut the same way for any number of workers."""

        def task(among: Sequence[int], worker: Worker) -> Iterator[Result]:
            if among[0] == numbers[0] or time.monotonic() < self._deadline:
                yield from self.results(worker, [n for n in among if is_in_shard(id_of(n), *shard)])

        size = _BATCH * shard[1]
        return [partial(task, numbers[at : at + size]) for at in range(0, len(numbers), size)]

    def results(self, worker: Worker, numbers: Sequence[int]) -> Iterator[Result]:
        """An error of opcfg's own costs the one graph that meets it, not the run."""
        waiting = {id_of(number): number for number in numbers}
        try:
            for result in self._results(worker, numbers):
                del waiting[result.id]
                yield result
        except (MXNetUnavailable, Stopped):
            raise
        except Exception as error:
            if len(numbers) == 1:
                yield _own_error(numbers[0], error)
            for number in waiting.values() if len(numbers) > 1 else ():
                yield from self.results(worker, [number])

    def _results(self, worker: Worker, numbers: Sequence[int]) -> Iterator[Result]:
        drawn = sorted(self._drawn(worker, numbers), key=lambda pair: pair[0].native)
        by_id = {graph.id: graph for graph, _ in drawn}
        for _, alike in itertools.groupby(drawn, lambda pair: pair[0].native):
            for result in self._judge.results(worker, [job for _, job in alike]):
                yield self.concluded(worker, by_id[result.id], result)

    def _drawn(self, worker: Worker, numbers: Sequence[int]) -> Iterator[tuple[Drawn, Job]]:
        """Inference may crash on arguments that do not fit. That number then gets another graph."""
        waiting = [(number, 0) for number in numbers]
        if len(numbers) > 1:
            worker.warm_ups.add(palette.warm_up)
        while waiting:
            calls = [partial(draw, n, self._seed, self._known, attempt) for n, attempt in waiting]
            for outcome in list(worker.run(calls))[: len(waiting)]:
                number, attempt = waiting.pop(0)
                if not isinstance(outcome, Died | Hung):
                    yield outcome
                elif attempt < _ATTEMPTS:
                    waiting.insert(0, (number, attempt + 1))
                else:
                    raise OpcfgError(f"{id_of(number)} cannot be drawn: {outcome}")

    def concluded(self, worker: Worker, drawn: Drawn, result: Result) -> Result:
        """The id redraws the arguments, so a long run need not hold them."""
        told: dict[str, Any] = {"graph_kind": drawn.kind, "ways": list(map(str, drawn.ways))}
        if not result.status.is_unexpected:
            return replace(result, args={}, observed=told)
        result = replace(result, observed={**result.observed, **told})
        reducer = Reducer(worker, self._seed, self._known)
        unexplained = [finding for finding in result.findings if not finding.defects]
        best = reducer.fewest_nodes(drawn, unexplained[0])
        if best is None:
            return result
        # A refusal excuses itself, and nothing else that went wrong in another way of running.
        if len(set(map(essence, unexplained))) == 1 and reducer.is_refusal(best):
            message = f"MXNet declines the drawn arguments ({best.failing.finding.error})"
            return replace(
                result, status=Status.UNSUPPORTED, message=message, findings=(), defects=()
            )
        shrunk = self._shrunk(worker, reducer, best)
        return replace(result, observed={**result.observed, "shrunk": shrunk})

    def _shrunk(self, worker: Worker, reducer: Reducer, best: Reduced) -> dict[str, Any]:
        """Only the smallest graph of a cause is shrunk all the way, and gets a script."""
        cause, count, files = best.cause, len(best.drawn.graph.nodes), dict[str, Any]()
        if count < self._fewest_nodes.get(cause, math.inf):
            best = reducer.smallest(best)
            failing = with_plainer_data(worker, best.failing, time.monotonic() + _DATA_SECONDS)
            best = replace(best, failing=failing)
            with suppress(OpcfgError):  # Garbage may look right a second time.
                if shows_fault(worker, script := script_of(worker, failing), failing):
                    self._fewest_nodes[cause] = count
                    config = saving.as_config(replace(best.drawn, graph=failing.program.graph))
                    files = {"script": script, "config": config}
        return {
            "cause": cause,
            "way": best.drawn.circumstances,
            "message": best.failing.finding.message,
            **saving.outline(best.drawn.graph),
            **files,
        }


def _own_error(number: int, error: Exception) -> Result:
    trace = "".join(traceback.format_exception(error))
    message = f"opcfg cannot judge this graph: {trace.strip().splitlines()[-1]}"
    finding = Finding(Symptom.DECLARATION, message, fingerprint="declaration")
    observed = {"graph_kind": kind_of(number), "error": trace}
    told: dict[str, Any] = {"message": message, "findings": (finding,), "observed": observed}
    return Result(id_of(number), "ways", Status.FAILED, (), "", {}, **told)
