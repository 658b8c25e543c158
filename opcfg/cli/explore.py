"""`opcfg explore`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opcfg.cli import options, output
from opcfg.cli.check import conclude, digest
from opcfg.spec import files
from opcfg.spec.errors import OpcfgError

if TYPE_CHECKING:
    from opcfg.report.report import Report


def explore(
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID]...", help="Only these graphs, such as graph/12."),
    ] = None,
    graphs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many. Default: 1,000.")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0.001, metavar="M", help="Start no graph after this long.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the graphs and their data.")] = 0,
    workers: options.Workers = None,
    timeout: options.Timeout = 30,
    no_known: options.NoKnown = False,
    shard: options.Shard = "1/1",
    json: options.Json = None,
    html: options.Html = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write a script and a config for each cause."),
    ] = None,
) -> None:
    """Check random graphs, and shrink each failure to its cause."""
    from opcfg.api import explore_graphs, graph_numbers
    from opcfg.report.terminal import rerun_options
    from opcfg.search.explore import Explorer

    files.require_outputs([json, html])
    numbers, part = graph_numbers(ids or graphs, minutes), options.parse_shard(shard)
    if ids and graphs:
        raise OpcfgError("give either ids or --graphs")
    if out:
        files.make_folder(out)
    tasks = Explorer(seed, not no_known, minutes).tasks(numbers, part)
    total = None if minutes and not (ids or graphs) else len(numbers) // part[1]
    with options.progress() as advance:
        report = explore_graphs(tasks, seed, workers, timeout, lambda _: advance(total))
    if out:
        with output.going_on():
            _write_causes(report, out)
    asked = {"select": ids or [], "graphs": graphs, "minutes": minutes, "known": not no_known}
    selection = {**asked, "timeout": timeout, "shard": list(part), "digest": digest(asked)}
    again = tuple(rerun_options((), seed, no_known))
    conclude(replace(report, selection=selection, rerun_options=again), json, html, bool(ids))


def _write_causes(report: "Report", folder: Path) -> None:
    from opcfg.config.document import as_yaml
    from opcfg.report.causes import causes

    for cause in (cause for cause in causes(report.results) if "script" in cause.shrunk):
        stem = folder / cause.example.id.replace("/", "-")
        files.write_text(f"{stem}.py", cause.shrunk["script"])
        files.write_text(f"{stem}.yaml", as_yaml(cause.shrunk["config"]))
