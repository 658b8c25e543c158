"""Arguments and options that several commands share."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from opcfg.cli import output
from opcfg.spec.errors import OpcfgError
from opcfg.spec.int8 import CHOICES

if TYPE_CHECKING:
    from opcfg.spec import Case, Registry

INTERRUPTED = 130
T = TypeVar("T")


def repeatable(flag: str, choices: str) -> Any:
    return typer.Option(flag, metavar="NAME", help=f"{choices}. Repeatable.")


Calibrators = Annotated[
    list[str] | None, repeatable("--calibrator", ", ".join(CHOICES["calibrator"]))
]
Int8Types = Annotated[list[str] | None, repeatable("--dtype", ", ".join(CHOICES["dtype"]))]
Granularities = Annotated[
    list[str] | None, repeatable("--granularity", ", ".join(CHOICES["granularity"]))
]
Select = Annotated[
    list[str] | None,
    typer.Argument(
        help="Operators, entries, case ids, their prefixes or globs. Default: a few cases of each."
    ),
]
Checks = Annotated[
    list[str] | None, typer.Option("--check", metavar="NAME", help="Only this check. Repeatable.")
]
Dtypes = Annotated[
    list[str] | None, typer.Option("--dtype", metavar="NAME", help="Only this dtype. Repeatable.")
]
Full = Annotated[bool, typer.Option("--full", help="Every general input, not a sample.")]
NoKnown = Annotated[bool, typer.Option("--no-known", help="Count registered defects as failures.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Seeds the data.")]
Workers = Annotated[
    int | None,
    typer.Option(
        min=1, max=1024, metavar="N", help="Worker processes. Default: one for each core."
    ),
]
Timeout = Annotated[
    float,
    typer.Option(min=0.001, max=86_400, metavar="S", help="Seconds for each action."),
]
Configs = Annotated[
    list[Path] | None,
    typer.Option("--config", metavar="FILE", help="Your entries, in YAML, JSON or Python."),
]
Bits = Annotated[
    list[int] | None,
    typer.Option(min=0, max=23, metavar="N", help="Round floats to N mantissa bits. Repeatable."),
]
Shard = Annotated[str, typer.Option(metavar="I/N", help="Only part I of N, counted from 1.")]
Json = Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write a JSON report.")]
Html = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write a web page.")]


def registry_of(configs: list[Path] | None) -> "Registry":
    from opcfg.config import load_config

    return load_config(*configs or ())


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise OpcfgError(f"--shard is I/N with I from 1 to N, such as 1/4, not {text!r}")
    return int(found[1]), int(found[2])


def selected(
    select: list[str] | None,
    configs: list[Path] | None,
    full: bool = False,
    dtypes: list[str] | None = None,
    checks: list[str] | None = None,
) -> "Iterator[Case]":
    """Without a selection, config files stand for their own entries, and checks for all cases."""
    from opcfg.config import default_selection

    registry = registry_of(configs)
    select = select or default_selection(registry) or ["*"] * bool(checks)
    return registry.cases(*select, full=full, dtypes=dtypes or ())


def vetted(cases: "Iterable[Case]", timeout: float) -> "list[Case]":
    """The cases, unless a config has a mistake in them that takes MXNet to tell."""
    from opcfg.runner.vetting import require_no_mistakes

    cases = list(cases)
    require_no_mistakes(cases, timeout)
    return cases


def write_reports(content: dict[str, Any], kind: str, json: Path | None, html: Path | None) -> None:
    from opcfg.spec import files

    if json:
        with output.going_on():
            files.write_json(json, content)
    if html:
        from opcfg.report.html import page

        with output.going_on():
            files.write_text(html, page(kind, content))


@contextmanager
def progress() -> Iterator[Callable[[int | None], None]]:
    """A function to call with the total, if that is known, for each finished item.

    It draws a bar if there is a terminal.
    """
    if not sys.stderr.isatty():
        yield lambda total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda total: bar.update(task, total=total, advance=1)


def gather(lists: Iterator[list[T]], total: int) -> list[T]:
    """All items of `total` lists, under a progress bar."""
    items: list[T] = []
    with progress() as advance:
        for found in lists:
            items += found
            advance(total)
    return items
