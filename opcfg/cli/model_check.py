"""`opcfg model check`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from opcfg.cli import options, output
from opcfg.cli.model import (
    BatchAxes,
    BatchSize,
    Data,
    Params,
    Shapes,
    Symbol,
    _file,
    _opened,
    _shapes,
)
from opcfg.graph.threads import chosen
from opcfg.spec import files


def check(
    symbol: Symbol,
    params: Params = None,
    data: Data = None,
    shape: Shapes = None,
    batch_size: BatchSize = 2,
    batch_axis: BatchAxes = None,
    workers: options.Workers = None,
    save: Annotated[Path | None, _file("Store the outputs and each layer's result.")] = None,
    against: Annotated[
        Path | None, _file("Compare with what --save stored, or with a .npz of outputs.")
    ] = None,
    script: Annotated[Path | None, _file("Write the script of a failure's minimal graph.")] = None,
    json: options.Json = None,
    html: options.Html = None,
) -> None:
    """Check each layer against its reference, then the whole model, unfused and fused."""
    from opcfg.report.model_check import check_lines
    from opcfg.report.report import Report

    outputs = [json, html, script, save]
    try:
        with _opened(symbol, params, [data, against], outputs, batch_axis) as model:
            report = model.check(
                data,
                shapes=_shapes(shape),
                batch_size=batch_size,
                workers=workers,
                save=save,
                against=against,
            )
    except KeyboardInterrupt:
        report = Report({"mxnet": "not loaded", "isa": "unknown CPU", "seed": 0}, (), True)
    inputs = _flags(params=params, data=data, shape=shape, batch_axis=batch_axis)
    inputs += _flags(batch_size=batch_size != 2 and batch_size) + chosen().options
    needed = [] if data or shape else ["--data", "FILE"]
    repair = ["opcfg", "model", "repair", str(symbol), *inputs, *needed, "--out", "fixed"]
    print(*check_lines(report, repair), sep="\n")
    shrunk = (result.observed.get("shrunk", {}) for result in report.results)
    if script and (text := next((each["script"] for each in shrunk if "script" in each), None)):
        with output.going_on():
            files.write_text(script, text)
            print(f"Wrote {script}")
    elif script:
        print(f"opcfg: no failure has a script, so {script} was not written", file=sys.stderr)
    commands = {"command": ["opcfg", *sys.argv[1:]], "repair": repair}
    options.write_reports({**report._content(), **commands}, "check", json, html)
    # A model's result is wrong whether or not the defect behind it is known.
    is_wrong = any(result.findings for result in report.results)
    raise typer.Exit(options.INTERRUPTED if report.interrupted else int(is_wrong))


def _flags(**given: Any) -> list[str]:
    """The words of a command for the options that have values, or lists of them."""
    listed = {name: v if isinstance(v, list) else [v] for name, v in given.items() if v}
    pairs = ((f"--{name.replace('_', '-')}", v) for name, vs in listed.items() for v in vs)
    return [str(word) for pair in pairs for word in pair]
