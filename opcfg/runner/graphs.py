"""A pattern's graph before and after its backend, from a worker because the pass may crash."""

from collections.abc import Iterator
from functools import partial

from opcfg.backend import subgraphs, symbols
from opcfg.backend.instantiate import instantiate
from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.signatures import Unsupported
from opcfg.runner.host import Died, Hung
from opcfg.runner.worker import Worker
from opcfg.spec.case import Case


def graph_lines(case: Case) -> Iterator[str]:
    with Worker() as worker:
        for title, fuse in (("before", False), ("after", True)):
            lines = worker.call(partial(_describe, case, fuse))
            yield f"{title} ({case.id}):"
            yield from (
                f"  {line}" for line in ([lines] if isinstance(lines, Died | Hung) else lines)
            )


def _describe(case: Case, fuse: bool) -> list[str]:
    try:
        graph = instantiate(case, 0)
        with shape_semantics(symbols.needs_numpy_shapes(graph)):
            symbol = symbols.build_symbol(graph)
            if fuse and case.subgraph:
                symbol = subgraphs.fuse(symbol, case.subgraph, graph.data)
            return subgraphs.describe(symbol)
    except (Unsupported, load_mxnet().MXNetError) as error:
        return [error_text(error)]
