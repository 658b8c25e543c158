"""Exports checks, an entry to a file."""

import io
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.resources import files as package_files
from pathlib import Path

import numpy as np

from opcfg.backend.build import installed
from opcfg.checks.result import Result, Status
from opcfg.export import layout
from opcfg.export.claims import Arrays
from opcfg.export.printing import Printed, Printer
from opcfg.runner.gate import Gate
from opcfg.runner.jobs import Job, batches
from opcfg.runner.pool import run_tasks
from opcfg.runner.worker import Worker
from opcfg.spec import files
from opcfg.spec.errors import OpcfgError

CHECKS = ("forward", "precision", "gradient", "fusion", "ways")


@dataclass
class Exported:
    """What became of one entry.

    results: this build's verdicts on the checks that were written, or that it does not support.
    left_out: checks that it can run but that no file can hold, each with the reason.
    """

    path: Path
    tests: int = 0
    results: list[Result] = field(default_factory=list)
    left_out: list[tuple[Job, str]] = field(default_factory=list)


def is_exportable(job: Job) -> bool:
    """With `draws`, the right values follow what was drawn, so none can be stored."""
    return job.check in CHECKS and not any(node.facts.draws for node in job.case.nodes)


def export(gate: Gate, folder: Path, workers: int | None, timeout: float) -> Iterator[Exported]:
    entries = [list(own) for _, own in itertools.groupby(gate.jobs, lambda job: job.case.entry)]
    names = layout.unique(layout.identifier(own[0].case.entry) for own in entries)
    paths = [folder / f"test_{name}.py" for name in names]
    runner = folder / f"{layout.RUNNER}.py"
    files.make_folder(folder)
    for path in (runner, *paths):
        _require_ours(path)
    source = package_files(__package__).joinpath("replay.py").read_text("utf-8")
    files.write_text(runner, layout.runner_text(source))
    tasks = [partial(_write, gate, own, path) for own, path in zip(entries, paths, strict=True)]
    yield from run_tasks(tasks, workers, timeout)


def _require_ours(path: Path) -> None:
    files.require_writable(path)
    if path.exists() and not path.read_bytes().startswith(layout.MARK.encode()):
        raise OpcfgError(f"cannot write {path}: it is there already, and no export made it")
    if path.with_suffix(".npz").exists() and not path.exists():
        raise OpcfgError(f"cannot write {path.with_suffix('.npz')}: no export made it")


def _write(gate: Gate, jobs: list[Job], path: Path, worker: Worker) -> Iterator[Exported]:
    done, checks, arrays = Exported(path), list[layout.Check](), Arrays()
    for batch in batches(jobs):
        results = {(r.id, r.check): r for r in gate.results(worker, batch)}
        done.results += [r for r in results.values() if r.status is Status.UNSUPPORTED]
        pairs = [(job, results[job.case.id, job.check]) for job in batch]
        pairs = [pair for pair in pairs if pair[1].status is not Status.UNSUPPORTED]
        for (job, result), printed in zip(pairs, _printed(worker, pairs), strict=True):
            try:
                if printed.obstacle:
                    raise OpcfgError(printed.obstacle)
                checks.append(layout.Check(job, layout.portable_code(job), printed.tests))
            except OpcfgError as error:
                done.left_out.append((job, str(error)))
                continue
            arrays.update(printed.arrays)
            done.results.append(result)
            done.tests += len(printed.tests)
    if checks:
        text = layout.file_text(jobs[0].case.entry, checks, worker.value_of(_build), jobs[0].seed)
        content = io.BytesIO()
        np.savez_compressed(content, **arrays)
        files.write_text(path, text)
        files.write_bytes(path.with_suffix(".npz"), content.getvalue())
    yield done


def _build() -> tuple[str, bool]:
    return installed().version, "ONEDNN" in installed().features


def _printed(worker: Worker, pairs: Sequence[tuple[Job, Result]]) -> Iterator[Printed]:
    """A check with known defects runs again, in a process of its own since they may kill it."""
    printers = [Printer(job, [f for f in result.findings if f.defects]) for job, result in pairs]
    waiting, shared = [p for p in printers if not p.known], list[object]()
    while len(shared) < len(waiting):
        shared += worker.run(waiting[len(shared) :], waiting[0].job.environment)
    outcomes = iter(shared)
    for printer in printers:
        call = partial(worker.call, environment=printer.job.environment)
        outcome = call(replace(printer, may_run=True)) if printer.known else next(outcomes)
        if printer.known and not isinstance(outcome, Printed):
            outcome = call(printer)
        yield (
            outcome if isinstance(outcome, Printed) else Printed(obstacle=f"its worker: {outcome}")
        )


def summary_lines(entries: Sequence[Exported], folder: Path) -> Iterator[str]:
    results = [result for entry in entries for result in entry.results]
    left_out = [pair for entry in entries for pair in entry.left_out]
    for reason, count in Counter(reason for _, reason in left_out).most_common(20):
        job = next(job for job, own in left_out if own == reason)
        others = f" and {count - 1:,} more" * (count > 1)
        yield f"LEFT OUT {job.case.id} ({job.check}){others}\n  {reason}"
    counts = Counter(result.status for result in results)
    unsupported = [result for result in results if result.status is Status.UNSUPPORTED]
    if unsupported:
        example = f"{unsupported[0].id}: {unsupported[0].message}"
        yield f"Unsupported here, so not written: {len(unsupported):,} checks, such as {example}"
    if counts[Status.KNOWN]:
        yield f"Known defects, which pytest reports as xfail: {counts[Status.KNOWN]:,} checks"
    if failing := [result for result in results if result.status.is_unexpected]:
        yield f"Failing on this build: {len(failing):,} checks, such as {failing[0].id}"
    tests, written = sum(e.tests for e in entries), sum(e.tests > 0 for e in entries)
    yield f"Wrote {tests:,} tests in {written:,} file{'s' * (written != 1)} to {folder}"
