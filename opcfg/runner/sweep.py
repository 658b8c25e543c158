"""Crosses cases with quantization settings and distributions of data."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from opcfg.checks.sweep import DISTRIBUTIONS, SweepJob, SweepRow
from opcfg.runner.host import Died, Hung
from opcfg.runner.pool import run_tasks
from opcfg.runner.worker import DEFAULT_TIMEOUT, Worker
from opcfg.spec.case import Case
from opcfg.spec.errors import OpcfgError
from opcfg.spec.int8 import CHOICES, Int8, require_choice

_FLOAT32_BITS = 23


class Unfinished(KeyboardInterrupt):
    """Ctrl-C in a sweep, with the rows that were done."""

    def __init__(self, rows: list[SweepRow]) -> None:
        self.rows = rows


def sweep(
    cases: Iterable[Case],
    *,
    calibrators: Sequence[str] = ("minmax", "entropy", "percentile", "mse", "mxnet-none"),
    dtypes: Sequence[str] = ("int8",),
    granularities: Sequence[str] = CHOICES["granularity"],
    distributions: Sequence[str] = tuple(DISTRIBUTIONS),
    mantissa_bits: Sequence[int] = (_FLOAT32_BITS,),
    seed: int = 0,
    workers: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    on_row: Callable[[int], None] = lambda total: None,
) -> list[SweepRow]:
    """A row for every combination, and for each mantissa width one without int8."""
    for name in distributions:
        require_choice("distribution", name, DISTRIBUTIONS)
    if not all(bits in range(_FLOAT32_BITS + 1) for bits in mantissa_bits):
        raise OpcfgError(f"a mantissa has 0 to {_FLOAT32_BITS} bits here, not {mantissa_bits}")
    settings = [Int8(*how) for how in itertools.product(calibrators, dtypes, granularities)]
    groups = [
        [
            SweepJob(case, name, s, bits, seed)
            for bits in mantissa_bits
            for s in _for(case, settings)
        ]
        for case in cases
        for name in distributions
    ]
    if not any(groups):
        raise OpcfgError("there is nothing to sweep")
    done: dict[int, list[SweepRow]] = {}
    tasks = [partial(_measure, number, group) for number, group in enumerate(groups)]
    try:
        with closing(run_tasks(tasks, workers, timeout)) as measured:
            for number, row in measured:
                done.setdefault(number, []).append(row)
                on_row(sum(map(len, groups)))
    except KeyboardInterrupt:
        raise Unfinished(_in_order(done)) from None
    return _in_order(done)


def _in_order(done: dict[int, list[SweepRow]]) -> list[SweepRow]:
    return [row for number in sorted(done) for row in _with_best_marked(done[number])]


def _for(case: Case, settings: list[Int8]) -> list[Int8 | None]:
    """Granularity matters only to dense layers: calibrated convolutions are always channel-wise."""
    if case.dtype != "float32" or case.illegal or not all(n.facts.reference for n in case.nodes):
        raise OpcfgError(f"{case.id}: a sweep needs a legal float32 case with a reference")
    first = settings[0].granularity if settings else ""
    return [*(s for s in settings if "FullyConnected" in case.ops or s.granularity == first), None]


def _measure(number: int, jobs: list[SweepJob], worker: Worker) -> Iterator[tuple[int, SweepRow]]:
    # A process for each, since quantized operators keep state that would leak into the next row.
    for job in jobs:
        outcome = worker.call(job)
        if isinstance(outcome, Died | Hung):
            status = "crashed" if isinstance(outcome, Died) else "timeout"
            outcome = job.row(status=status, message=str(outcome))
        yield number, outcome


def _with_best_marked(rows: list[SweepRow]) -> list[SweepRow]:
    measured = [row for row in rows if row.calibrator and row.sqnr_db is not None]
    best = max(measured, key=lambda row: row.sqnr_db or 0, default=None)
    return [replace(row, is_best=row is best) for row in rows]
