"""The `opcfg` command. Each command imports what it needs when it runs, so `--help` is quick."""

import signal
import sys
from typing import Annotated

import typer

from opcfg.cli import (
    browse,
    check,
    explore,
    export,
    investigate,
    model,
    model_check,
    options,
    output,
    repair,
    sweep,
)
from opcfg.cli.threads import threaded

app = typer.Typer(
    help="Checks MXNet's operators against NumPy. "
    "Exit status: 0 nothing unexpected, 1 findings, 2 bad usage or input.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(browse.list_cases)
app.command("show")(browse.show)
app.command("run")(threaded(check.run))
app.command("explore")(threaded(explore.explore))
app.command("export")(export.export)
app.command("defects")(browse.defects)
app.command("coverage")(browse.coverage)
app.command("diff")(check.diff)
app.command("merge")(check.merge)
app.command("repro")(threaded(investigate.repro))
app.command("audit")(investigate.audit)
app.command("sweep")(sweep.sweep)
app.command("mantissa")(investigate.mantissa)
model.app.command("check")(threaded(model_check.check))
model.app.command("repair")(threaded(repair.repair))
app.add_typer(model.app, name="model")


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"opcfg {version('opcfg')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print opcfg's version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # A plain `kill` or a lost terminal then cleans up and reports, as Ctrl-C does.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    output.guard_streams()
    sys.exit(status_of(sys.argv[1:]))


def status_of(words: list[str]) -> str | int | None:
    """Runs a command."""
    status: str | int | None = 0
    try:
        with output.going_on():
            app(words, prog_name="opcfg")
    except SystemExit as ending:
        status = ending.code
    print(end="", flush=True)
    problems, output.problems = output.problems, []
    for problem in problems:
        print(f"opcfg: {problem}", file=sys.stderr)
    return 2 if problems and status != options.INTERRUPTED else status
