"""`opcfg list`, `show` and `defects`."""

from functools import partial
from typing import Annotated

import typer

from opcfg.cli import options
from opcfg.spec import files
from opcfg.spec.errors import OpcfgError, did_you_mean


def list_cases(
    select: options.Select = None,
    dtype: options.Dtypes = None,
    full: options.Full = False,
    config: options.Configs = None,
) -> None:
    """Print case ids, one a line."""
    for case in options.selected(select, config, full, dtype):
        print(case.id)


def show(
    name_or_id: Annotated[str, typer.Argument(help="An entry, an operator or a case id.")],
    config: options.Configs = None,
) -> None:
    """Print an entry or a case with where each argument came from, and a pattern's graphs."""
    from opcfg.report import entries

    registry = options.registry_of(config)
    case = next(registry.cases(name_or_id))
    entry = registry._entry(case.entry)
    is_one_case = case.id == name_or_id
    lines = entries.case_lines(entry, case) if is_one_case else entries.entry_lines(entry)
    print(*lines, sep="\n", flush=True)
    if case.subgraph:
        from opcfg.runner.graphs import graph_lines

        print(*graph_lines(case), sep="\n")


def defects(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Operators to list defects for, or one defect to print as a script."),
    ] = None,
    workers: options.Workers = None,
) -> None:
    """List the known defects whose reproduction shows them on the installed build and this CPU."""
    from opcfg.defects import REGISTER, Defect
    from opcfg.defects.text import describe, script_of
    from opcfg.runner.pool import run_tasks
    from opcfg.runner.verdicts import Judge
    from opcfg.runner.worker import DEFAULT_TIMEOUT, Worker
    from opcfg.spec.operators import canonical, canonical_names

    by_name = {defect.name: defect for defect in REGISTER}
    if names and len(names) == 1 and names[0] in by_name:
        print(script_of(by_name[names[0]]))
        return
    for name in names or ():
        if name not in by_name and name not in canonical_names():
            hint = did_you_mean(name, [*by_name, *canonical_names()])
            raise OpcfgError(f"{name!r} is neither a defect nor an operator{hint}")
    wanted = set(map(canonical, names or ()))
    selected = [d for d in REGISTER if not wanted or wanted & {d.name, *d.operators.split()}]
    judge = Judge(selected)

    def probe(defect: Defect, worker: Worker) -> list[str]:
        return [defect.name] * judge.is_present(worker, defect)

    present = set(run_tasks([partial(probe, d) for d in selected], workers, DEFAULT_TIMEOUT))
    for defect in selected:
        if defect.name in present:
            print(describe(defect), end="\n\n")
    print(
        f"{len(present)} of {len(selected)} registered defects show on this build and CPU. "
        "`opcfg defects NAME` prints one's reproduction."
    )


def coverage(
    verbose: Annotated[bool, typer.Option("--verbose", help="List every operator.")] = False,
    config: options.Configs = None,
    json: options.Json = None,
) -> None:
    """Compare the installed build's operators with the catalog. Exit status 1 if any is missing."""
    from opcfg.backend.signatures import forward_operators
    from opcfg.catalog import families
    from opcfg.catalog.exclusions import EXCLUDED
    from opcfg.report import coverage
    from opcfg.runner.worker import Worker

    files.require_outputs([json], config or ())
    registry = options.registry_of(config)
    with Worker() as worker:
        operators = worker.value_of(forward_operators)
    found = coverage.coverage(operators, registry, families(), EXCLUDED)
    print(*coverage.coverage_lines(found, verbose), sep="\n")
    if json:
        files.write_json(json, found)
    raise typer.Exit(int(bool(found["missing"])))
