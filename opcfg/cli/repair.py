"""`opcfg model repair`."""

import typer

from opcfg.cli import model, options
from opcfg.spec import files


def repair(
    symbol: model.Symbol,
    out: model.Out,
    params: model.Params = None,
    data: model.Data = None,
    shape: model.Shapes = None,
    batch_size: model.BatchSize = 2,
    batch_axis: model.BatchAxes = None,
    json: options.Json = None,
) -> None:
    """Rewrite the model around what goes wrong. Exit status 1 if no repair is proved."""
    from opcfg.report.repair import repair_lines

    with model._opened(symbol, params, [data], [json], batch_axis) as opened:
        files.require_outputs([json], opened._output_paths(out)[:2])
        found = opened.repair(data, out=out, shapes=model._shapes(shape), batch_size=batch_size)
    print(*repair_lines(found), sep="\n")
    if json:
        files.write_json(json, found)
    raise typer.Exit(int(found["status"] == "unrepaired"))
