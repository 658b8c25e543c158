"""`--threads` and `--engine`, for each command that runs a graph."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from opcfg.graph.threads import ENGINES, SERIAL, Threading, choosing

Threads = Annotated[int, typer.Option(metavar="N", help="OpenMP threads for each kernel.")]
Engine = Annotated[str, typer.Option(metavar="|".join(ENGINES), help="MXNet's engine.")]


def threaded(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def with_threads(threads: int, engine: str, **arguments: Any) -> None:
        with choosing(Threading(threads, engine)):
            command(**arguments)

    signature, kind = inspect.signature(command), inspect.Parameter.KEYWORD_ONLY
    added = [
        inspect.Parameter("threads", kind, default=SERIAL.threads, annotation=Threads),
        inspect.Parameter("engine", kind, default=SERIAL.engine, annotation=Engine),
    ]
    vars(with_threads)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), *added]
    )
    return with_threads
