"""`opcfg sweep`."""

import math
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from opcfg.cli import options
from opcfg.cli.model import Minutes
from opcfg.spec import Case, files
from opcfg.spec.int8_variants import is_quantizable

_MOST_AXES = 6
"""Of an array that MXNet hands to oneDNN."""


def sweep(
    select: options.Select = None,
    calibrator: options.Calibrators = None,
    dtype: options.Int8Types = None,
    granularity: options.Granularities = None,
    distribution: Annotated[
        list[str] | None,
        options.repeatable("--distribution", "normal, uniform, heavy-tailed, outliers, drifting"),
    ] = None,
    bits: options.Bits = None,
    minutes: Minutes = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    timeout: options.Timeout = 30,
    config: options.Configs = None,
    json: options.Json = None,
    html: options.Html = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the rows as CSV.")] = None,
) -> None:
    """Measure accuracy over quantization settings, on ids or on each entry's first case."""
    from opcfg.report.search import stop_lines
    from opcfg.report.sweep import sweep_csv, sweep_lines
    from opcfg.runner.sweep import Unfinished
    from opcfg.runner.sweep import sweep as run_sweep

    deadline, stopped = time.monotonic() + 60 * (math.inf if minutes is None else minutes), ""
    files.require_outputs([json, csv, html], config or ())
    chosen: dict[str, Case] = {}
    for case in options.selected(select, config, checks=["int8"]):
        if case.id in (select or ()):
            chosen[case.id] = case
        elif case.entry not in (select or ()) and any(
            tensor.storage or len(tensor.shape or ()) > _MOST_AXES for tensor in case.tensors()
        ):
            continue  # An operator's name also selects such entries, which have no int8 form.
        elif case.relatives and not case.illegal and (select or is_quantizable(case)):
            chosen.setdefault(case.entry, case)
    given = {"calibrators": calibrator, "dtypes": dtype, "granularities": granularity}
    asked: dict[str, Any] = {**given, "distributions": distribution, "mantissa_bits": bits}
    with options.progress() as advance:

        def on_row(total: int) -> None:
            advance(total)
            if time.monotonic() > deadline:
                raise KeyboardInterrupt

        try:
            rows = run_sweep(
                chosen.values(),
                **{name: values for name, values in asked.items() if values},
                seed=seed,
                workers=workers,
                timeout=timeout,
                on_row=on_row,
            )
        except Unfinished as unfinished:
            rows = unfinished.rows
            stopped = "time" if time.monotonic() > deadline else "interrupted"
    print(*sweep_lines(rows), *stop_lines(stopped), sep="\n")
    content = {"rows": [asdict(row) for row in rows], "stopped": stopped}
    options.write_reports(content, "sweep", json, html)
    if csv:
        files.write_text(csv, sweep_csv(rows))
    raise typer.Exit(options.INTERRUPTED * (stopped == "interrupted"))
