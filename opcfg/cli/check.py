"""`opcfg run`."""

from typing import Annotated

import typer

from opcfg.cli import options


def run(
    select: options.Select = None,
    check: options.Checks = None,
    dtype: options.Dtypes = None,
    full: options.Full = False,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    timeout: options.Timeout = 30,
    config: options.Configs = None,
    no_known: Annotated[
        bool, typer.Option("--no-known", help="Count registered defects as failures.")
    ] = False,
    json: options.Json = None,
) -> None:
    """Run checks, and say which results are right."""
    from opcfg.api import run_jobs
    from opcfg.report.terminal import rerun_options, summary_lines
    from opcfg.runner.jobs import plan
    from opcfg.spec.files import require_writable

    if json:
        require_writable(json, inputs=config or ())
    cases = options.registry_of(config).cases(*select or (), full=full, dtypes=dtype or ())
    jobs = plan(cases, check or (), seed)
    with options.progress() as advance:
        report = run_jobs(jobs, workers, timeout, not no_known, lambda result: advance(len(jobs)))
    again = rerun_options(config or (), seed, no_known)
    try:
        if json:
            report.save(json)
    finally:
        print(*summary_lines(report, again), sep="\n")
    raise typer.Exit(options.INTERRUPTED if report.interrupted else int(bool(report.unexpected)))
