"""A pattern's graph before and after its backend, from a worker because the pass may crash."""

from collections.abc import Iterator
from functools import partial

from opcfg.backend import subgraphs, symbols
from opcfg.backend.instantiate import instantiate
from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.signatures import Unsupported
from opcfg.graph.graph import Graph
from opcfg.graph.symbol_json import graph_of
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
        with shape_semantics(graph.needs_numpy_shapes):
            symbol = symbols.build_symbol(graph)
            if fuse and case.subgraph:
                symbol = subgraphs.fuse(symbol, case.subgraph, graph.data)
            return _lines(graph_of(symbol))
    except (Unsupported, load_mxnet().MXNetError) as error:
        return [error_text(error)]


def _lines(graph: Graph) -> list[str]:
    """One line for each operator, with what a fused one holds."""
    lines = []
    for node in graph.nodes:
        arguments = [*map(str, node.sources), *(f"{k}={v}" for k, v in node.attrs.items())]
        inner = [held.facts.operator for subgraph in node.subgraphs for held in subgraph.nodes]
        line = f"{node.name} = {node.facts.operator}({', '.join(arguments)})"
        lines.append(line + (f"  # holds {', '.join(inner)}" if inner else ""))
    return [*lines, f"return {', '.join(map(str, graph.outputs))}"]
