"""`opcfg model`."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opcfg.cli import options
from opcfg.cli.threads import threaded
from opcfg.spec import files
from opcfg.spec.errors import OpcfgError

if TYPE_CHECKING:
    from opcfg.model.exported import ExportedModel

app = typer.Typer(help="Check, observe and quantize a model of your own.", no_args_is_help=True)


def _file(text: str) -> Any:
    return typer.Option(metavar="FILE", help=text)


Symbol = Annotated[Path, typer.Argument(metavar="SYMBOL.json", help="The exported graph.")]
Params = Annotated[Path | None, _file("Its parameters. Default: the latest epoch beside it.")]
Data = Annotated[Path | None, _file("Samples, as .npy, or as .npz by input name.")]
Labels = Annotated[Path | None, _file("Their classes, or what a metric of your own takes.")]
Calib = Annotated[Path | None, _file("Samples to calibrate on. Default: the data.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="NAME=1,3,8,8", help="An input's shape, in place of data. Repeatable."
    ),
]
BatchSize = Annotated[int, typer.Option(min=1, metavar="N", help="Samples in a batch.")]
BatchAxes = Annotated[
    list[str] | None,
    typer.Option(
        "--batch-axis",
        metavar="[NAME=]N",
        help="The axis that counts samples, if not the first. Repeatable.",
    ),
]
Exclude = Annotated[
    list[str] | None, typer.Option(metavar="LAYER", help="Keep in float32. Repeatable.")
]
Out = Annotated[Path, typer.Option(metavar="PREFIX", help="Starts the names of the files written.")]
Metric = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The score: accuracy, top-K, agreement, pixel-agreement, cosine, relative-error, "
        "detections or MODULE:FUNCTION. Default: chosen for the model.",
    ),
]
Output = Annotated[
    str | None, typer.Option(metavar="NAME|N", help="The output to score, by layer or number.")
]
Minutes = Annotated[
    float | None,
    typer.Option(min=0, metavar="M", help="Stop after so long, and report what is done."),
]


@contextmanager
def _opened(
    symbol: Path,
    params: Path | None,
    inputs: list[Any],
    outputs: list[Any],
    batch_axis: list[str] | None = None,
) -> Iterator["ExportedModel"]:
    from opcfg.model.exported import ExportedModel

    model = ExportedModel(symbol, params, batch_axis=_axes(batch_axis))
    if not params and model._params and not model._params.name.endswith("-0000.params"):
        print(f"opcfg: using {model._params}, the latest beside the symbol", file=sys.stderr)
    files.require_outputs(outputs, model._files(*inputs))
    with options.progress() as model._progress:
        yield model


def _shapes(texts: list[str] | None) -> dict[str, list[int]]:
    shapes = {}
    for text in texts or ():
        name, _, sizes = text.rpartition("=")
        if not re.fullmatch(r"[(\[]? *\d{1,9}( *[,x] *\d{1,9})*,? *[)\]]?", sizes):
            raise OpcfgError(f"--shape is like data=1,3,224,224, not {text!r}")
        shapes[name] = list(map(int, re.findall(r"\d+", sizes)))
    return shapes


def _axes(texts: list[str] | None) -> dict[str, int]:
    axes = {}
    for text in texts or ():
        name, _, axis = text.rpartition("=")
        if not re.fullmatch(r"\d{1,2}", axis):
            raise OpcfgError(f"--batch-axis is like 1 or state=1, not {text!r}")
        axes[name] = int(axis)
    return axes


def _required(data: Path | None, calib: Path | None) -> Path:
    if path := data or calib:
        return path
    raise OpcfgError("this needs samples; give --data FILE")


def _searching(calibrator: Any, dtype: Any, granularity: Any, **others: Any) -> dict[str, Any]:
    """The options that were given, by their names in Python."""
    if ":" in (others["metric"] or ""):
        sys.path.append(os.getcwd())  # The user's module is most likely here.
    given = {"calibrators": calibrator, "dtypes": dtype, "granularities": granularity, **others}
    return {name: value for name, value in given.items() if value not in (None, [])}


def _report_search(found: dict[str, Any], json: Path | None, html: Path | None) -> None:
    from opcfg.report.search import search_lines

    print(*search_lines(found), sep="\n")
    options.write_reports(found, "search", json, html)
    if found["stopped"] == "interrupted":
        raise typer.Exit(options.INTERRUPTED)


@app.command()
def extract(
    symbol: Symbol,
    params: Params = None,
    data: Data = None,
    shape: Shapes = None,
    batch_size: BatchSize = 2,
    batch_axis: BatchAxes = None,
    out: Annotated[Path | None, _file("Write the config here. Default: print it.")] = None,
    json: Annotated[Path | None, _file("Write the config as JSON.")] = None,
) -> None:
    """Write a config with each distinct layer and fused chain: a regression suite for the model."""
    with _opened(symbol, params, [data], [out, json], batch_axis) as model:
        config, left_out = model._config(data, _shapes(shape), batch_size)
    from opcfg.config.document import as_yaml
    from opcfg.model.extract import write_config

    if json:
        files.write_json(json, config, indent=1)
    if out:
        write_config(out, config)
    for name, reason in left_out.items():
        print(f"opcfg: left out {name}: {reason}", file=sys.stderr)
    count = len(config["entries"])
    print(
        f"{count} entries. Check them with: opcfg run --config {out or json}"
        if out or json
        else as_yaml(config)
    )


@app.command()
@threaded
def observe(
    symbol: Symbol,
    params: Params = None,
    data: Data = None,
    calib: Calib = None,
    batch_size: BatchSize = 32,
    batch_axis: BatchAxes = None,
    json: options.Json = None,
    html: options.Html = None,
) -> None:
    """Show each layer's statistics, noise amplification and advice, and outlying samples."""
    from opcfg.report.model import observe_lines

    with _opened(symbol, params, [data, calib], [json, html], batch_axis) as model:
        found = model.observe(_required(calib, data), batch_size=batch_size)
    print(*observe_lines(found), sep="\n")
    options.write_reports(found, "observe", json, html)


@app.command()
@threaded
def sweep(
    symbol: Symbol,
    params: Params = None,
    data: Data = None,
    labels: Labels = None,
    calib: Calib = None,
    metric: Metric = None,
    output: Output = None,
    minutes: Minutes = None,
    calibrator: options.Calibrators = None,
    dtype: options.Int8Types = None,
    granularity: options.Granularities = None,
    bits: options.Bits = None,
    exclude: Exclude = None,
    batch_size: BatchSize = 32,
    batch_axis: BatchAxes = None,
    json: options.Json = None,
    html: options.Html = None,
) -> None:
    """Measure accuracy, latency and each layer's error over int8 settings."""
    asked = {"metric": metric, "output": output, "minutes": minutes, "exclude": exclude}
    search = _searching(calibrator, dtype, granularity, mantissa_bits=bits, **asked)
    with _opened(symbol, params, [data, labels, calib], [json, html], batch_axis) as model:
        found = model.sweep(
            _required(data, calib), labels, calibration=calib, batch_size=batch_size, **search
        )
    _report_search(found, json, html)


@app.command()
@threaded
def tune(
    symbol: Symbol,
    out: Out,
    params: Params = None,
    data: Data = None,
    labels: Labels = None,
    calib: Calib = None,
    holdout: Annotated[
        Path | None, _file("Samples for the verdict alone. Default: half of the data.")
    ] = None,
    holdout_labels: Annotated[Path | None, _file("Their labels.")] = None,
    metric: Metric = None,
    output: Output = None,
    max_drop: Annotated[float, typer.Option(min=0, help="How far the score may worsen.")] = 0.01,
    min_sqnr: Annotated[
        float, typer.Option(metavar="DB", help="The least signal-to-noise ratio of every output.")
    ] = 15.0,
    minutes: Minutes = None,
    recipe: Annotated[Path | None, _file("Rebuild the model from this, with no search.")] = None,
    calibrator: options.Calibrators = None,
    dtype: options.Int8Types = None,
    granularity: options.Granularities = None,
    exclude: Exclude = None,
    batch_size: BatchSize = 32,
    batch_axis: BatchAxes = None,
    json: options.Json = None,
    html: options.Html = None,
) -> None:
    """Write the fastest int8 model that meets the target. Exit status 1 if none."""
    asked = {"metric": metric, "output": output, "minutes": minutes, "exclude": exclude}
    search = _searching(calibrator, dtype, granularity, **asked)
    inputs = [data, labels, calib, holdout, holdout_labels, recipe]
    with _opened(symbol, params, inputs, [json, html], batch_axis) as model:
        files.require_outputs([json, html], model._output_paths(out))
        if recipe:
            model.rebuild(recipe, out)
            print(f"Wrote {out}-symbol.json, {out}-0000.params")
            return
        found = model.tune(
            _required(data, calib),
            labels,
            out=out,
            max_drop=max_drop,
            min_sqnr=min_sqnr,
            holdout=holdout,
            holdout_labels=holdout_labels,
            # If these are the data too, their held-out part must not calibrate.
            calibration=calib if data not in (None, calib) else None,
            batch_size=batch_size,
            **search,
        )
    _report_search(found, json, html)
    raise typer.Exit(int(not found["met"]))
