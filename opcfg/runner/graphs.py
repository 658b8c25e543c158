"""What `opcfg show` can tell only with MXNet, which a worker asks since it may crash."""

from collections.abc import Callable, Iterator
from functools import partial

from opcfg.backend import subgraphs, symbols
from opcfg.backend.instantiate import instantiate
from opcfg.backend.limits import error_text
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.signatures import Unsupported
from opcfg.graph.graph import Graph
from opcfg.graph.symbol_json import graph_of
from opcfg.numerics.arrays import is_float
from opcfg.numerics.expected import expect_everywhere
from opcfg.runner.host import Died, Hung
from opcfg.runner.worker import Worker
from opcfg.spec.accuracy import EXACT
from opcfg.spec.args import Link
from opcfg.spec.case import Case
from opcfg.spec.errors import OpcfgError


def graph_lines(case: Case) -> Iterator[str]:
    """How the case's bounds are derived, and a pattern's graph before and after its backend."""
    questions = {"bounds": partial(_bounds, case)} if not case.illegal else {}
    if case.subgraph:
        questions |= {
            "before": partial(_describe, case, False),
            "after": partial(_describe, case, True),
        }
    with Worker() as worker:
        for title, question in questions.items():
            lines = worker.call(partial(_answer, question))
            yield f"{title} ({case.id}):"
            yield from (
                f"  {line}" for line in ([lines] if isinstance(lines, Died | Hung) else lines)
            )


def _answer(question: Callable[[], list[str]]) -> list[str]:
    try:
        return question()
    except (Unsupported, OpcfgError, load_mxnet().MXNetError) as error:
        return [error_text(error)]


def _bounds(case: Case) -> list[str]:
    graph = instantiate(case, 0)
    known, lines = expect_everywhere(graph), []
    for node in graph.nodes:
        accuracy, first = node.facts.accuracy_for(node.attrs), known[Link(node.name)]
        if accuracy.reason or accuracy == EXACT or not is_float(first.dtype):
            how = "as stated" if accuracy.reason else "none, since it is exact"
        else:
            how = "probed, since its reference cannot be traced" if first.is_probed else "traced"
        lines.append(f"{node.facts.operator}: {how}")
    return lines


def _describe(case: Case, fuse: bool) -> list[str]:
    graph = instantiate(case, 0)
    with shape_semantics(graph.needs_numpy_shapes):
        symbol = symbols.build_symbol(graph)
        if fuse and case.subgraph:
            symbol = subgraphs.fuse(symbol, case.subgraph, graph.data)
        return _lines(graph_of(symbol))


def _lines(graph: Graph) -> list[str]:
    """One line for each operator, with what a fused one holds."""
    lines = []
    for node in graph.nodes:
        arguments = [*map(str, node.sources), *(f"{k}={v}" for k, v in node.attrs.items())]
        inner = [held.facts.operator for subgraph in node.subgraphs for held in subgraph.nodes]
        line = f"{node.name} = {node.facts.operator}({', '.join(arguments)})"
        lines.append(line + (f"  # holds {', '.join(inner)}" if inner else ""))
    return [*lines, f"return {', '.join(map(str, graph.outputs))}"]
