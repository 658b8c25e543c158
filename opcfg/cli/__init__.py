"""The `opcfg` command. Each command imports what it needs when it runs, so `--help` is quick."""

import os
import signal
import sys

import typer

from opcfg.cli import browse, check, explore, investigate, model, model_check, repair, sweep
from opcfg.cli.threads import threaded
from opcfg.spec.errors import OpcfgError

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


def main() -> None:
    # A plain `kill` then cleans up and reports, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="opcfg")
    except OpcfgError as error:
        print(f"opcfg: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
