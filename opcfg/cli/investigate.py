"""`opcfg repro`, `audit` and `mantissa`."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from opcfg.cli import options
from opcfg.spec import files
from opcfg.spec.errors import OpcfgError
from opcfg.spec.int8 import require_choice

AUDIT_TARGET = 0.99


def repro(
    case_id: Annotated[str, typer.Argument(metavar="ID", help="The case that goes wrong.")],
    check: options.Checks = None,
    seed: options.Seed = 0,
    budget: Annotated[float, typer.Option(min=0, metavar="S", help="Seconds for shrinking.")] = 30,
    timeout: options.Timeout = 30,
    config: options.Configs = None,
) -> None:
    """Shrink a failure, and print a script that shows it with only MXNet and NumPy."""
    from opcfg.runner.jobs import plan
    from opcfg.runner.worker import Worker
    from opcfg.search.shrink import find_failure, script_of, shows_fault, shrink

    (case,) = options.vetted([options.registry_of(config).case(case_id)], timeout)
    with Worker(timeout) as worker:
        failing = shrink(worker, *find_failure(worker, plan([case], check or (), seed)), budget)
        script = script_of(worker, failing)
        print(script, end="")
        if not shows_fault(worker, script, failing):
            print("opcfg: the script does not show this fault; rerun the case.", file=sys.stderr)
            raise typer.Exit(1)


def audit(
    select: options.Select = None,
    check: options.Checks = None,
    dtype: options.Dtypes = None,
    full: options.Full = False,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    timeout: options.Timeout = 120,
    config: options.Configs = None,
    shard: options.Shard = "1/1",
    fault: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this fault. Repeatable.")
    ] = None,
    json: options.Json = None,
) -> None:
    """Inject faults into real results, and count those caught. Exit status 1 below 99%."""
    from opcfg.checks.faults import FAULTS
    from opcfg.report import measurements
    from opcfg.runner import measure
    from opcfg.runner.jobs import in_shard, plan

    part = options.parse_shard(shard)
    for name in fault or ():
        require_choice("fault", name, FAULTS)
    if json:
        files.require_writable(json, inputs=config or ())
    cases = options.vetted(options.selected(select, config, full, dtype), timeout)
    jobs = in_shard(plan(cases, check or (), seed), *part)
    faults = list(dict.fromkeys(fault or FAULTS))
    injections = options.gather(measure.audit(jobs, faults, workers, timeout), len(jobs))
    if not injections:
        raise OpcfgError("no selected case passes a check that faults can be injected into")
    summary = measurements.audit_summary(injections)
    print(*measurements.audit_lines(summary), sep="\n")
    if json:
        files.write_json(json, summary)
    raise typer.Exit(int(summary["caught"] < AUDIT_TARGET * summary["injected"]))


def mantissa(
    select: Annotated[list[str], typer.Argument(help="Operator names, case ids or globs.")],
    bits: options.Bits = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    timeout: options.Timeout = 30,
    config: options.Configs = None,
    json: options.Json = None,
) -> None:
    """Show how the error grows as the first input, or the others, lose mantissa bits."""
    from opcfg.report import measurements
    from opcfg.runner import measure
    from opcfg.runner.jobs import Job

    if json:
        files.require_writable(json, inputs=config or ())
    widths = sorted(set(bits or (23, 15, 10, 7, 3, 2)), reverse=True)
    cases = options.vetted(options.registry_of(config).cases(*select), timeout)
    declared = [c for c in cases if c.id in select or (c.relatives and not c.native)]
    jobs = [Job(case, "forward", seed) for case in declared if not case.illegal]
    losses = options.gather(measure.mantissa_losses(jobs, widths, workers, timeout), len(jobs))
    if not losses:
        raise OpcfgError("no selected case runs on this build with a float input")
    losses.sort(key=lambda loss: loss.id)
    print(*measurements.mantissa_lines(losses, widths), sep="\n")
    if json:
        files.write_json(json, {"losses": [asdict(loss) for loss in losses]})
