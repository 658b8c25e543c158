"""`opcfg list`, `show` and `defects`."""

from typing import Annotated

import typer

from opcfg.cli import options, output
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
        if output.is_lost():
            break


def show(
    name_or_id: Annotated[str, typer.Argument(help="An entry, an operator or a case id.")],
    config: options.Configs = None,
) -> None:
    """Print an entry or a case with its arguments' origins, its bounds and a pattern's graphs."""
    from opcfg.report import entries
    from opcfg.runner.graphs import graph_lines

    registry = options.registry_of(config)
    case = next(registry.cases(name_or_id))
    entry = registry._entry(case.entry)
    is_one_case = case.id == name_or_id
    lines = entries.case_lines(entry, case) if is_one_case else entries.entry_lines(entry)
    print(*lines, sep="\n", flush=True)
    for line in graph_lines(case):
        print(line)


def defects(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Operators to list defects for, or one defect to print as a script."),
    ] = None,
    severity: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only serious, edge or precision. Repeatable."),
    ] = None,
    workers: options.Workers = None,
    json: options.Json = None,
) -> None:
    """List the known defects that show on the installed build and this CPU, the serious first."""
    from opcfg.defects import text
    from opcfg.defects.record import Severity
    from opcfg.defects.register import BY_NAME, REGISTER
    from opcfg.runner.measure import present
    from opcfg.spec.int8 import require_choice
    from opcfg.spec.operators import canonical, canonical_names

    files.require_outputs([json], ())
    for name in severity or ():
        require_choice("severity", name, [level.value for level in Severity])
    for name in names or ():
        if name not in BY_NAME and name not in canonical_names():
            hint = did_you_mean(name, [*BY_NAME, *canonical_names()])
            raise OpcfgError(f"{name!r} is neither a defect nor an operator{hint}")
    if names and len(names) == 1 and names[0] in BY_NAME and not (json or severity):
        print(text.script_of(BY_NAME[names[0]]))
        return
    wanted = set(map(canonical, names or ()))
    selected = [
        defect
        for defect in text.worst_first(REGISTER)
        if (not wanted or wanted & {defect.name, *defect.aliases, *defect.operators.split()})
        and (not severity or defect.severity in severity)
    ]
    shown = present(selected, workers)
    if json:
        with output.going_on():
            files.write_json(json, {"defects": list(map(text.as_json, shown))}, indent=1)
    for defect in shown:
        print(text.describe(defect), end="\n\n")
    counts = f": {text.counts_text(shown)}" * bool(shown)
    print(
        f"{len(shown)} of {len(selected)} registered defects show on this build and CPU{counts}. "
        "`opcfg defects NAME` prints one's reproduction."
    )


def coverage(
    verbose: Annotated[
        bool, typer.Option("--verbose", help="List every operator and exclusion.")
    ] = False,
    config: options.Configs = None,
    json: options.Json = None,
) -> None:
    """Compare the installed build with the catalog. Exit status 1 if anything is missing."""
    from opcfg.backend.frontend import public_functions
    from opcfg.backend.signatures import forward_operators
    from opcfg.catalog import families
    from opcfg.catalog.exclusions import EXCLUDED, SHALLOW
    from opcfg.catalog.frontend.exclusions import NOT_CALLED
    from opcfg.report import coverage
    from opcfg.runner.worker import Worker

    files.require_outputs([json], config or ())
    registry = options.registry_of(config)
    with Worker() as worker:
        operators = worker.value_of(forward_operators)
        functions = worker.value_of(public_functions)
    found = coverage.coverage(operators, registry, families(), EXCLUDED, SHALLOW)
    found["depth"]["front-end functions"] = coverage.front_end(functions, registry, NOT_CALLED)
    print(*coverage.coverage_lines(found, verbose), sep="\n")
    if json:
        files.write_json(json, found)
    raise typer.Exit(int(not coverage.is_complete(found)))
