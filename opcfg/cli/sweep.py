"""`opcfg sweep`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from opcfg.cli import options
from opcfg.spec import Case, files
from opcfg.spec.errors import OpcfgError
from opcfg.spec.int8 import CHOICES
from opcfg.spec.int8_variants import is_quantizable


def _repeatable(flag: str, choices: str) -> Any:
    return typer.Option(flag, metavar="NAME", help=f"{choices}. Repeatable.")


def sweep(
    select: options.Select = None,
    calibrator: Annotated[
        list[str] | None, _repeatable("--calibrator", ", ".join(CHOICES["calibrator"]))
    ] = None,
    dtype: Annotated[
        list[str] | None, _repeatable("--dtype", "int8 (default), uint8, auto")
    ] = None,
    granularity: Annotated[
        list[str] | None, _repeatable("--granularity", ", ".join(CHOICES["granularity"]))
    ] = None,
    distribution: Annotated[
        list[str] | None,
        _repeatable("--distribution", "normal, uniform, heavy-tailed, outliers, drifting"),
    ] = None,
    bits: options.Bits = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    timeout: options.Timeout = 30,
    config: options.Configs = None,
    json: options.Json = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the rows as CSV.")] = None,
) -> None:
    """Measure accuracy over quantization settings, on ids or on each entry's first case."""
    from opcfg.report.sweep import sweep_csv, sweep_lines
    from opcfg.runner.sweep import sweep as run_sweep

    for path in filter(None, (json, csv)):
        files.require_writable(path, inputs=config or ())
    if json and json == csv:
        raise OpcfgError(f"--json and --csv are both {json}")
    chosen: dict[str, Case] = {}
    for case in options.registry_of(config).cases(*select or ()):
        if case.id in (select or ()):
            chosen[case.id] = case
        elif case.relatives and not case.illegal and (select or is_quantizable(case)):
            chosen.setdefault(case.entry, case)
    given = {"calibrators": calibrator, "dtypes": dtype, "granularities": granularity}
    asked: dict[str, Any] = {**given, "distributions": distribution, "mantissa_bits": bits}
    with options.progress() as advance:
        rows = run_sweep(
            chosen.values(),
            **{name: values for name, values in asked.items() if values},
            seed=seed,
            workers=workers,
            timeout=timeout,
            on_row=advance,
        )
    if json:
        files.write_json(json, {"rows": [asdict(row) for row in rows]})
    if csv:
        files.write_text(csv, sweep_csv(rows))
    print(*sweep_lines(rows), sep="\n")
