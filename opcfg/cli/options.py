"""Arguments and options that several commands share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from opcfg.spec import Registry

INTERRUPTED = 130
T = TypeVar("T")

Select = Annotated[
    list[str] | None,
    typer.Argument(help="Operator or entry names, case ids, or globs over ids. Default: all."),
]
Checks = Annotated[
    list[str] | None, typer.Option("--check", metavar="NAME", help="Only this check. Repeatable.")
]
Dtypes = Annotated[
    list[str] | None, typer.Option("--dtype", metavar="NAME", help="Only this dtype. Repeatable.")
]
Full = Annotated[bool, typer.Option("--full", help="Every general input, not a sample.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Seeds the data.")]
Workers = Annotated[
    int | None,
    typer.Option(
        min=1, max=1024, metavar="N", help="Worker processes. Default: one for each core."
    ),
]
Timeout = Annotated[
    float, typer.Option(min=0.001, max=86_400, metavar="S", help="Seconds for each check.")
]
Configs = Annotated[
    list[Path] | None,
    typer.Option("--config", metavar="FILE", help="A Python file of your own entries. Repeatable."),
]
Bits = Annotated[
    list[int] | None,
    typer.Option(min=0, max=23, metavar="N", help="Round floats to N mantissa bits. Repeatable."),
]
Json = Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write a JSON report.")]


def registry_of(configs: list[Path] | None) -> "Registry":
    from opcfg.config import load_registry

    return load_registry(configs or ())


@contextmanager
def progress() -> Iterator[Callable[[int], None]]:
    """A function to call with the total for each finished item.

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
