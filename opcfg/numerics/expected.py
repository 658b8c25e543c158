"""What a graph's results must be: its references' values, with error bounds along its edges."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.graph.graph import Graph, Node, Source
from opcfg.numerics import bounds, front_dtypes
from opcfg.numerics.arrays import Array, epsilon, is_float, narrow, widen
from opcfg.numerics.reference import (
    Between,
    ReferenceFailed,
    as_list,
    call,
    filled,
    graph_outputs,
    invoke,
    look_up,
)
from opcfg.numerics.tracing.array import Traced
from opcfg.spec import dtypes as dtype_names
from opcfg.spec.accuracy import EXACT
from opcfg.spec.args import Link, parameters


@dataclass(frozen=True)
class Expected:
    """One right output: float64 or exact integer values, and the error allowed in each.

    An infinite allowance marks an element that the operator leaves undefined.
    traced: what the nodes that take it start from.
    is_probed: its reference could not be traced.
    """

    values: Array
    dtype: str
    allowed: Array
    traced: Traced | None = None
    is_probed: bool = False

    @classmethod
    def exactly(cls, array: Array) -> "Expected":
        return cls(widen(array), array.dtype.name, np.zeros(()))


Known = Mapping[Source, Expected]


def expect(graph: Graph, training: bool = False) -> list[Expected]:
    """What each of the graph's outputs must be."""
    return graph_outputs(graph, expect_everywhere(graph, training))


def expect_everywhere(
    graph: Graph, training: bool = False, seen: Mapping[Source, Array] | None = None
) -> dict[Source, Expected]:
    """A node that takes a value in `seen` is judged on that, and inherits no error by it."""
    known: dict[Source, Expected] = {name: Expected.exactly(x) for name, x in graph.data.items()}
    for node in graph.nodes:
        real = {
            source: Expected.exactly(seen[source])
            for source in node.sources
            if seen and source in seen and seen[source].shape == known[source].values.shape
        }
        outputs = expect_node(graph, node, node.facts.reference, known | real, training)
        known |= {Link(node.name, port): output for port, output in enumerate(outputs)}
    return known


def expect_updates(graph: Graph, training: bool, known: Known) -> dict[str, Expected]:
    """The new value of each variable that the graph's operators declare they overwrite."""
    values = {source: expected.values for source, expected in known.items()}
    updates: dict[str, Expected] = {}
    for node in graph.nodes:
        for argument, function in node.facts.updates.items():
            sources = node.inputs[argument]
            sources = sources if isinstance(sources, tuple) else (sources,)
            if not training and "training" in parameters(function):
                results = map(filled, call(node, function, values, training))
                if all(map(np.array_equal, results, (values[source] for source in sources))):
                    # Statistics that only training moves need no bound.
                    updates |= {s: known[s] for s in sources if isinstance(s, str)}
                    continue
            dtypes = [known[source].dtype for source in sources]
            new = expect_node(graph, node, function, known, training, dtypes)
            updates |= {s: e for s, e in zip(sources, new, strict=True) if isinstance(s, str)}
    return updates


def in_canonical_form(graph: Graph, outputs: list[Array], right: list[Expected]) -> list[Array]:
    """MXNet's outputs with the reference's choice of signs or order, where that is free."""
    if front_dtypes.apply_to(graph.nodes[-1]):
        outputs = front_dtypes.in_due_dtypes(graph, outputs, [e.dtype for e in right])
    canonical = graph.nodes[-1].facts.canonical
    if canonical is None or [o.shape for o in outputs] != [e.values.shape for e in right]:
        return outputs
    with np.errstate(all="ignore"):
        forms = as_list(canonical(*map(widen, outputs)))
    return [narrow(form, output.dtype.name) for form, output in zip(forms, outputs, strict=True)]


def evaluation(
    graph: Graph,
    node: Node,
    function: Callable[..., Any] | None,
    known: Known,
    training: bool,
    dtypes: list[str] | None = None,
) -> tuple[bounds.Evaluation, list[Array | Between]]:
    """The function on plain arrays, and its outputs as it states them."""
    given = {source: look_up(known, source) for source in node.sources}
    values = {source: expected.values for source, expected in given.items()}
    stated = call(node, function, values, training)
    dtypes = dtypes or _output_dtypes(graph, node, given, len(stated))
    outputs = [
        y * 1.0 if y.dtype.kind != "f" and is_float(dtype) else y
        for y, dtype in zip(map(filled, stated), dtypes, strict=True)
    ]
    # Integers are rounded like any operand on their way to a float result.
    rounded = dtype_names.NUMBERS if all(map(is_float, dtypes)) else dtype_names.FLOATS
    operands = [s for s, x in given.items() if x.dtype in rounded and not _is_index(graph, s)]
    own = {source: expected.dtype for source, expected in given.items()}
    run = bounds.Evaluation(node, function, training, values, own, operands, outputs, dtypes)
    return run, stated


def expect_node(
    graph: Graph,
    node: Node,
    function: Callable[..., Any] | None,
    known: Known,
    training: bool,
    dtypes: list[str] | None = None,
) -> list[Expected]:
    run, stated = evaluation(graph, node, function, known, training, dtypes)
    earlier = {s: x for s in node.sources if (x := known[s].traced) is not None}
    results = []
    with np.errstate(all="ignore"):
        found, is_probed = bounds.bounded(run, earlier)
        for port, (y, dtype) in enumerate(zip(found, run.dtypes, strict=True)):
            free = _latitude(stated[port], dtype) + _overflow(graph, run, port)
            values = run.outputs[port]
            if run.accuracy == EXACT or not is_float(dtype):
                values = widen(narrow(values, dtype))
            if run.accuracy == EXACT and is_float(dtype) and _may_convert(run, dtype):
                # An operand that is a little off may round to the next value.
                free = free + np.where(y.error > 0, epsilon(dtype) * np.abs(values), 0)
            is_whole = y.is_whole and not np.any(free)
            carried = Traced(values, y.error + free, y.precision, y.terms, is_whole, y.has_ties)
            allowed = free if y.is_whole else y.error + free
            results.append(Expected(values, dtype, allowed, carried, is_probed))
    return results


def _may_convert(run: bounds.Evaluation, dtype: str) -> bool:
    """Whether a result of this dtype may be made from an operand that it cannot hold."""
    floats = filter(is_float, map(run.input_dtypes.__getitem__, run.operands))
    has_finer = any(epsilon(given) < epsilon(dtype) for given in floats)
    return has_finer or dtype not in run.input_dtypes.values()


def _latitude(stated: Array | Between, dtype: str) -> Array:
    """The error that the reference itself allows: by an interval, or by leaving it undefined."""
    if not isinstance(stated, Between):
        return np.where(np.ma.getmaskarray(stated), np.inf, 0.0)
    radius = (stated.high - stated.low) / 2
    if is_float(dtype):
        return radius + epsilon(dtype) * np.maximum(np.abs(stated.low), np.abs(stated.high))
    return np.ceil(radius)


def _overflow(graph: Graph, run: bounds.Evaluation, port: int) -> Array | float:
    """C leaves signed overflow undefined. Narrow integers are computed as `int`, so they wrap."""
    dtype = run.dtypes[port]
    if run.accuracy == EXACT or dtype not in ("int32", "int64", "uint64"):
        return 0.0
    real = run.on({s: x * 1.0 for s, x in run.inputs.items() if not _is_index(graph, s)})[port]
    fits = np.abs(filled(real)) < np.iinfo(dtype).max + 1.0  # NaN does not.
    return np.where(fits, 0.0, np.inf)


def _is_index(graph: Graph, source: Source) -> bool:
    return isinstance(source, str) and graph.tensors[source].role == "index"


def _output_dtypes(graph: Graph, node: Node, given: Known, count: int) -> list[str]:
    if front_dtypes.apply_to(node):
        return front_dtypes.due_dtypes(graph, node)
    if node.facts.returns is None:
        operands = [e.dtype for source, e in given.items() if not _is_index(graph, source)]
        return [next(iter(operands or [e.dtype for e in given.values()]), "float32")] * count
    stated = invoke(node, node.facts.returns, node.bind(lambda source: given[source].dtype))
    if isinstance(stated, str):
        return [stated] * count
    if len(stated) < count:
        raise ReferenceFailed(f"`returns` gives {len(stated)} dtypes for {count} outputs")
    return list(stated[:count])
