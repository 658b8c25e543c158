"""`opcfg export`."""

from pathlib import Path
from typing import Annotated

import typer

from opcfg.cli import options
from opcfg.spec.errors import OpcfgError


def export(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write into.")],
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
) -> None:
    """Write pytest files that need only MXNet and NumPy. Exit status 1 if a check is left out."""
    from opcfg.export import writing
    from opcfg.runner.gate import Gate
    from opcfg.runner.jobs import in_shard, plan

    if not (select or config):
        raise OpcfgError("name the operators or cases to export; '*' is all of them")
    offered = ", ".join(writing.CHECKS)
    part = options.parse_shard(shard)
    cases = options.selected(select, config, full, dtype, check)
    jobs = in_shard(plan(cases, check or (), seed), *part)
    for name in (name for name in check or () if name not in writing.CHECKS):
        raise OpcfgError(f"the check {name} cannot be exported, only {offered}")
    if not (jobs := list(filter(writing.is_exportable, jobs))):
        raise OpcfgError(f"no selected case has a check that can be exported: {offered}")
    done = ([entry] for entry in writing.export(Gate(jobs, not no_known), out, workers, timeout))
    entries = options.gather(done, len({job.case.entry for job in jobs}))
    print(*writing.summary_lines(entries, out), sep="\n")
    raise typer.Exit(int(any(e.left_out for e in entries) or not any(e.tests for e in entries)))
