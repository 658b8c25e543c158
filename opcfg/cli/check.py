"""`opcfg run`, and `diff` and `merge` for its reports."""

import hashlib
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opcfg.cli import options, output
from opcfg.spec import Case, files
from opcfg.spec.errors import OpcfgError

if TYPE_CHECKING:
    from opcfg.report.journal import Journal
    from opcfg.report.report import Report
    from opcfg.runner.jobs import Job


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
    baseline: Annotated[
        Path | None, typer.Option(metavar="REPORT", help="Fail only on what is new since this.")
    ] = None,
    expect_fixed: Annotated[
        list[str] | None, options.repeatable("--expect-fixed", "Count this defect as a failure")
    ] = None,
    require_onednn: Annotated[
        bool,
        typer.Option("--require-onednn", help="Fail what needs oneDNN if it is absent or off."),
    ] = False,
    shard: options.Shard = "1/1",
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish the run that was to write the --json file.")
    ] = False,
    json: options.Json = None,
    html: options.Html = None,
) -> None:
    """Run checks, and say which results are right."""
    from opcfg.api import run_gate
    from opcfg.report.baseline import Baseline, load_baseline
    from opcfg.report.terminal import rerun_options
    from opcfg.runner.gate import Gate
    from opcfg.runner.jobs import plan

    configs = config or []
    files.require_outputs([json, html], [*configs, baseline])
    part, before = options.parse_shard(shard), baseline and load_baseline(baseline)
    cases = list(options.selected(select, config, full, dtype, check))
    jobs = plan(cases, check or (), seed)
    gate = Gate(jobs, not no_known, expect_fixed or (), part, require_onednn)
    selection = {
        "select": select or [],
        "checks": check or [],
        "dtypes": dtype or [],
        "full": full,
        "configs": list(map(str, configs)),
        "known": gate.known,
        "expect_fixed": gate.expect_fixed,
        "timeout": timeout,
        "shard": list(part),
        "planned": len(gate.keys),
        "digest": digest(
            [(job.case.id, job.check) for job in jobs],
            [path.read_bytes() for path in configs],
            gate.known,
            gate.expect_fixed,
            require_onednn,
        ),
    }
    journal = _journal(json, selection, resume)
    with options.progress() as advance:
        report = run_gate(gate, seed, workers, timeout, lambda _: advance(len(gate.keys)), journal)
    notes = _without_checks(cases, jobs, check) if select or config else []
    if not (select or config or full or dtype or check):
        notes += ["This was a brief sample of each entry. `opcfg run '*'` checks far more."]
    notes += [journal.problem] if journal and journal.problem else []
    again = tuple(rerun_options(configs, seed, no_known, gate.expect_fixed, baseline))
    again += ("--require-onednn",) * require_onednn
    report = replace(report, selection=selection, rerun_options=again, notes=tuple(notes))
    if before:
        report = Baseline(before, report.environment, gate.known).applied(report)
    conclude(report, json, html, journal=journal)


def digest(*work: object) -> str:
    """The same for each shard of a run, wherever its configs lie."""
    return hashlib.sha256(repr(work).encode()).hexdigest()[:16]


def _journal(json: Path | None, selection: dict[str, Any], resume: bool) -> "Journal | None":
    from opcfg.report.journal import Journal

    if not (json and files.is_replaceable(json)):
        if resume:
            raise OpcfgError("--resume needs the --json FILE of the run that it finishes")
        return None
    journal = Journal(json.resolve() if json.is_symlink() else json, selection)
    if resume and journal.path.exists():
        journal.resume()
        count = f"{len(journal.earlier):,} of {selection['planned']:,}"
        print(f"opcfg: resuming after {count} results", file=sys.stderr)
    elif resume:
        print(f"opcfg: there is no {journal.path}, so the run starts anew", file=sys.stderr)
    return journal


def _without_checks(cases: list[Case], jobs: list["Job"], checks: list[str] | None) -> list[str]:
    busy = {job.case.entry for job in jobs}
    idle = [entry for entry in dict.fromkeys(case.entry for case in cases) if entry not in busy]
    names = ", ".join(idle[:10]) + f" and {len(idle) - 10:,} more" * (len(idle) > 10)
    why = f"no selected case has the check {' or '.join(checks or ['to run'])}"
    return [f"Nothing was checked for {names}: {why}."] * bool(idle)


def conclude(
    report: "Report",
    json: Path | None,
    html: Path | None,
    with_scripts: bool = False,
    journal: "Journal | None" = None,
) -> None:
    from opcfg.report.terminal import mistakes, summary_lines

    if json or html:
        content = {**report._content(), "rerun_options": report.rerun_options}
        options.write_reports(content, "run", json, html)
    resume = ""
    if journal and not (report.interrupted or output.problems):
        journal.remove()
    elif journal and journal.path.exists():
        words = [word for word in sys.argv[1:] if word != "--resume"]
        resume = f"`{shlex.join(['opcfg', *words, '--resume'])}` finishes the run."
    print(*summary_lines(report, with_scripts, resume), sep="\n")
    output.problems += mistakes(report)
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
    # A report that was saved from Python has only its seed.
    again = report.rerun_options or rerun_options((), report.environment.get("seed", 0), False)
    conclude(replace(report, rerun_options=tuple(again)), json, html)


def diff(before: Path, after: Path, json: options.Json = None) -> None:
    """Show what changed between two reports. Exit status 1 if a result broke or is missing."""
    from opcfg.report.comparison import changes, diff_lines, is_worse
    from opcfg.report.report import Report

    files.require_outputs([json], [before, after])
    old, new = Report.load(before), Report.load(after)
    found = changes(old, new)
    print(*diff_lines(old, new, found), sep="\n")
    if json:
        files.write_json(json, found)
    raise typer.Exit(int(is_worse(new, found)))
