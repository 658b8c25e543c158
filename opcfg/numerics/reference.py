"""Runs a graph's references, and carries error bounds along its edges."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcfg.graph.graph import Graph, Node, Source
from opcfg.numerics import bounds
from opcfg.numerics.arrays import Array, epsilon, is_float, narrow, widen
from opcfg.spec import dtypes as dtype_names
from opcfg.spec.accuracy import EXACT, POINTWISE, UNIT_SCALE
from opcfg.spec.args import DROP, Link, call_by_name, parameters
from opcfg.spec.errors import OpcfgError


class ReferenceFailed(OpcfgError):
    """The entry's own code raised, so there is nothing to compare with."""


@dataclass(frozen=True)
class Expected:
    """One right output: float64 or exact integer values, and the error allowed in each.

    An infinite allowance marks an element that the operator leaves undefined.
    """

    values: Array
    dtype: str
    allowed: Array


@dataclass(frozen=True)
class Between:
    """An output of a reference that may be anywhere from `low` to `high`, element by element."""

    low: Array
    high: Array


@dataclass(frozen=True)
class Whole:
    """A reference that takes all of a node's inputs as one dict, and whether it is training."""

    compute: Callable[[dict[str, Any], bool], Any]

    def __call__(self, inputs: dict[str, Any], training: bool) -> Any:
        return self.compute(inputs, training)


def outputs_of(
    node: Node,
    function: Callable[..., Any] | None,
    inputs: Mapping[str, Any],
    training: bool,
    changes: Mapping[str, Any],
) -> Any:
    """What a function of the node's entry gives, with some inputs or attributes changed."""
    assert function is not None
    attrs = {
        k: v for k, v in {**node.attrs, **changes}.items() if k not in inputs and v is not DROP
    }
    given = {name: copy.deepcopy(changes.get(name, value)) for name, value in inputs.items()}
    return _invoke(replace(node, attrs=attrs), function, given, training)


def evaluate(
    graph: Graph,
    data: Mapping[str, Array],
    training: bool = False,
    visit: Callable[[Source, Array], Array] = lambda source, values: values,
) -> list[Array]:
    """The graph's outputs for widened `data`, unrounded. Undefined elements are NaN.

    `visit` sees every input and every result, and may replace it.
    """
    known: dict[Source, Array] = {name: visit(name, values) for name, values in data.items()}
    for node in graph.nodes:
        outputs = _call(node, node.facts.reference, known, training)
        for port, output in enumerate(outputs):
            known[Link(node.name, port)] = visit(Link(node.name, port), _filled(output))
    return graph_outputs(graph, known)


def expect(graph: Graph, training: bool = False) -> list[Expected]:
    """What each of the graph's outputs must be."""
    return graph_outputs(graph, expect_everywhere(graph, training))


def expect_everywhere(graph: Graph, training: bool = False) -> dict[Source, Expected]:
    known = _given(graph)
    for node in graph.nodes:
        outputs = _expect_node(graph, node, node.facts.reference, known, training)
        known |= {Link(node.name, port): output for port, output in enumerate(outputs)}
    return known


def expect_updates(
    graph: Graph, training: bool, known: Mapping[Source, Expected]
) -> dict[str, Expected]:
    """The new value of each variable that the graph's operators declare they overwrite."""
    values = {source: expected.values for source, expected in known.items()}
    updates: dict[str, Expected] = {}
    for node in graph.nodes:
        for argument, function in node.facts.updates.items():
            sources = node.inputs[argument]
            sources = sources if isinstance(sources, tuple) else (sources,)
            if not training and "training" in parameters(function):
                results = map(_filled, _call(node, function, values, training))
                if all(map(np.array_equal, results, (values[source] for source in sources))):
                    # Statistics that only training moves need no bound.
                    updates |= {s: known[s] for s in sources if isinstance(s, str)}
                    continue
            dtypes = [known[source].dtype for source in sources]
            new = _expect_node(graph, node, function, known, training, dtypes)
            updates |= {s: e for s, e in zip(sources, new, strict=True) if isinstance(s, str)}
    return updates


def in_canonical_form(graph: Graph, outputs: list[Array], right: list[Expected]) -> list[Array]:
    """MXNet's outputs with the reference's choice of signs or order, where that is free."""
    canonical = graph.nodes[-1].facts.canonical
    if canonical is None or [o.shape for o in outputs] != [e.values.shape for e in right]:
        return outputs
    with np.errstate(all="ignore"):
        forms = as_list(canonical(*map(widen, outputs)))
    return [narrow(form, output.dtype.name) for form, output in zip(forms, outputs, strict=True)]


def _given(graph: Graph) -> dict[Source, Expected]:
    return {
        name: Expected(widen(values), values.dtype.name, np.zeros(()))
        for name, values in graph.data.items()
    }


def graph_outputs(graph: Graph, known: Mapping[Source, Any]) -> list[Any]:
    last = graph.nodes[-1].name
    links: Sequence[Source] = graph.outputs or [
        s for s in known if isinstance(s, Link) and s.node == last
    ]
    return [_look_up(known, link) for link in links]


def _look_up(known: Mapping[Source, Any], source: Source) -> Any:
    if source not in known:
        raise ReferenceFailed(f"the reference has no output {source!r}")
    return known[source]


def _expect_node(
    graph: Graph,
    node: Node,
    reference: Callable[..., Any] | None,
    known: Mapping[Source, Expected],
    training: bool,
    dtypes: list[str] | None = None,
) -> list[Expected]:
    given = {source: _look_up(known, source) for source in node.sources}
    values = {source: expected.values for source, expected in given.items()}
    raw = _call(node, reference, values, training)
    outputs = [_filled(output) for output in raw]
    dtypes = dtypes or _output_dtypes(graph, node, given, len(outputs))

    def varied(changes: bounds.Values) -> list[Array]:
        return [_filled(out) for out in _call(node, reference, {**values, **changes}, training)]

    outputs = [
        o * 1.0 if o.dtype == bool and is_float(d) else o
        for o, d in zip(outputs, dtypes, strict=True)
    ]
    # Integers are rounded like any operand on their way to a float result.
    rounded = dtype_names.NUMBERS if all(map(is_float, dtypes)) else dtype_names.FLOATS
    operands = {
        source: expected.values * 1.0
        for source, expected in given.items()
        if expected.dtype in rounded and not _is_index(graph, source)
    }
    accuracy = node.facts.accuracy_for(node.attrs)
    with np.errstate(all="ignore"):
        # Asking for a wider result buys no more precision, unless operands are promoted to it.
        floats = [given[source].dtype for source in operands if is_float(given[source].dtype)]
        coarse = [] if node.facts.mixed else floats
        working = [max([d, *coarse], key=epsilon) if is_float(d) else d for d in dtypes]
        own = bounds.allowed_errors(accuracy, varied, operands, outputs, working)
        if accuracy != EXACT and {"int32", "int64"} & set(dtypes):
            real = varied({s: v * 1.0 for s, v in values.items() if not _is_index(graph, s)})
            own = [a + _overflow(b, d) for a, b, d in zip(own, real, dtypes, strict=True)]
        errors = {source: given[source].allowed for source in operands}
        for source in (s for s in operands if not is_float(given[s].dtype)):
            errors[source] = np.abs(widen(narrow(operands[source], dtypes[0])) - operands[source])
        mixes = accuracy not in (POINTWISE, UNIT_SCALE)
        errors = {source: error for source, error in errors.items() if error.any()}
        inherited = bounds.spread(varied, operands, errors, outputs, mixes)
    return [
        Expected(
            widen(narrow(output, dtype)) if accuracy == EXACT or not is_float(dtype) else output,
            dtype,
            made + carried + _latitude(stated, dtype),
        )
        for stated, output, dtype, made, carried in zip(
            raw, outputs, dtypes, own, inherited, strict=True
        )
    ]


def _latitude(stated: Array | Between, dtype: str) -> Array:
    """The error that the reference itself allows: by an interval, or by leaving it undefined."""
    if not isinstance(stated, Between):
        return np.where(np.ma.getmaskarray(stated), np.inf, 0.0)
    radius = (stated.high - stated.low) / 2
    if is_float(dtype):
        return radius + epsilon(dtype) * np.maximum(np.abs(stated.low), np.abs(stated.high))
    return np.ceil(radius)


def _overflow(real: Array, dtype: str) -> Array | float:
    """C leaves signed overflow undefined. 8-bit integers are computed as `int`, so they wrap."""
    if dtype not in ("int32", "int64"):
        return 0.0
    return np.where(np.abs(real) >= np.iinfo(dtype).max + 1.0, np.inf, 0.0)


def _is_index(graph: Graph, source: Source) -> bool:
    return isinstance(source, str) and graph.tensors[source].role == "index"


def _output_dtypes(
    graph: Graph, node: Node, given: Mapping[Source, Expected], count: int
) -> list[str]:
    if node.facts.returns is None:
        operands = [e.dtype for source, e in given.items() if not _is_index(graph, source)]
        return [next(iter(operands or [e.dtype for e in given.values()]), "float32")] * count
    stated = _invoke(node, node.facts.returns, node.bind(lambda source: given[source].dtype))
    if isinstance(stated, str):
        return [stated] * count
    if len(stated) < count:
        raise ReferenceFailed(f"`returns` gives {len(stated)} dtypes for {count} outputs")
    return list(stated[:count])


def _call(
    node: Node, reference: Callable[..., Any] | None, known: bounds.Values, training: bool
) -> list[Array | Between]:
    if reference is None:
        raise ReferenceFailed(f"{node.facts.operator} has no reference")
    # Copies, so that a reference that writes to its argument cannot change the data.
    inputs = node.bind(lambda source: _look_up(known, source).copy())
    with np.errstate(all="ignore"):
        result = _invoke(node, reference, inputs, training)
    return [out if isinstance(out, Between) else np.asanyarray(out) for out in as_list(result)]


def as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def _invoke(
    node: Node, function: Callable[..., Any], inputs: dict[str, Any], training: bool = False
) -> Any:
    """Calls an entry's function: by name, but by position for digit keys and for `*args`."""
    args = {**inputs, **node.attrs}
    wanted, extra = parameters(function), {"training": training, "release": node.release}
    try:
        if isinstance(function, Whole):
            return function(inputs, training)
        if not wanted and isinstance(function, np.ufunc):
            return function(*inputs.values())
        keywords = {name: value for name, value in extra.items() if name in wanted}
        keywords |= {name: value for name, value in args.items() if not name.isdigit()}
        positional = [args[key] for key in sorted(filter(str.isdigit, args), key=int)]
        if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in wanted.values()):
            positional += [keywords.pop(name) for name in inputs if name in keywords]
        return call_by_name(function, keywords, positional)
    except Exception as error:
        name = getattr(function, "__name__", "function")
        problem = f"{name} of {node.facts.operator} raised {type(error).__name__}: {error}"
        raise ReferenceFailed(problem) from error


def _filled(output: Array | Between) -> Array:
    if isinstance(output, Between):
        return np.asarray((output.low + output.high) / 2)
    if isinstance(output, np.ma.MaskedArray):
        output = output.filled(np.nan if output.dtype.kind == "f" else 0)
    return widen(np.asarray(output))
