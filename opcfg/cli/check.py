"""`opcfg run`, and `diff` and `merge` for its reports."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opcfg.cli import options
from opcfg.spec import files

if TYPE_CHECKING:
    from opcfg.report.report import Report


def run(
    select: options.Select = None,
    check: options.Checks = None,
    dtype: options.Dtypes = None,
    full: options.Full = False,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    timeout: options.Timeout = 30,
    config: options.Configs = None,
    no_known: options.NoKnown = False,
    shard: options.Shard = "1/1",
    json: options.Json = None,
    html: options.Html = None,
) -> None:
    """Run checks, and say which results are right."""
    from opcfg.api import run_jobs
    from opcfg.report.terminal import rerun_options
    from opcfg.runner.jobs import in_shard, plan

    files.require_outputs([json, html], config or ())
    part = options.parse_shard(shard)
    jobs = in_shard(plan(options.selected(select, config, full, dtype), check or (), seed), *part)
    with options.progress() as advance:
        report = run_jobs(jobs, seed, workers, timeout, not no_known, lambda _: advance(len(jobs)))
    conclude(report, rerun_options(config or (), seed, no_known), json, html)


def conclude(
    report: "Report",
    again: list[str],
    json: Path | None,
    html: Path | None,
    with_scripts: bool = False,
) -> None:
    from opcfg.report.terminal import summary_lines

    try:
        if json or html:
            options.write_reports({**report._content(), "rerun_options": again}, "run", json, html)
    finally:
        print(*summary_lines(report, again, with_scripts), sep="\n")
    raise typer.Exit(options.INTERRUPTED if report.interrupted else int(bool(report.unexpected)))


def merge(
    reports: Annotated[list[Path], typer.Argument(help="The JSON reports of the shards.")],
    json: options.Json = None,
    html: options.Html = None,
) -> None:
    """Join the reports of a run's shards into one."""
    from opcfg.report.comparison import merged
    from opcfg.report.report import Report
    from opcfg.report.terminal import rerun_options

    files.require_outputs([json, html], reports)
    report = merged({path: Report.load(path) for path in reports})
    conclude(report, rerun_options((), report.environment.get("seed", 0), False), json, html)


def diff(before: Path, after: Path, json: options.Json = None) -> None:
    """Show what broke, was fixed or drifted between two reports. Exit status 1 if any broke."""
    from opcfg.report.comparison import changes, diff_lines
    from opcfg.report.report import Report

    files.require_outputs([json], [before, after])
    old, new = Report.load(before), Report.load(after)
    found = changes(old, new)
    print(*diff_lines(old, new, found), sep="\n")
    if json:
        files.write_json(json, found)
    raise typer.Exit(int(bool(found["broke"])))
