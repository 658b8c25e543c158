"""Calls the functions of entries: references, and those like them."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from opcfg.graph.graph import Graph, Node, Source
from opcfg.numerics.arrays import Array, widen
from opcfg.numerics.tracing.array import Traced
from opcfg.spec.args import DROP, Link, call_by_name, parameters
from opcfg.spec.errors import OpcfgError


class ReferenceFailed(OpcfgError):
    """The entry's own code raised, so there is nothing to compare with."""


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


def require(condition: object, otherwise: str) -> None:
    """For a reference that does not describe all the arguments which MXNet lets through."""
    if not condition:
        raise ValueError(otherwise)


def undefined_where(condition: Any, values: Any) -> Array:
    """`np.ma.masked_where`, for a reference that is to be traced. Its plain run gives the mask."""
    if isinstance(values, Traced):
        return cast(Array, values)
    return np.ma.masked_where(np.broadcast_to(condition, np.shape(values)), values)


def no_gradient(data: Array) -> Array:
    """The objective of an operator that stops gradients. It alone may be inside a graph."""
    return 0 * data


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
    return invoke(replace(node, attrs=attrs), function, given, training)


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
        outputs = call(node, node.facts.reference, known, training)
        for port, output in enumerate(outputs):
            known[Link(node.name, port)] = visit(Link(node.name, port), filled(output))
    return graph_outputs(graph, known)


def graph_outputs(graph: Graph, known: Mapping[Source, Any]) -> list[Any]:
    last = graph.nodes[-1].name
    links: Sequence[Source] = graph.outputs or [
        s for s in known if isinstance(s, Link) and s.node == last
    ]
    return [look_up(known, link) for link in links]


def look_up(known: Mapping[Source, Any], source: Source) -> Any:
    if source not in known:
        raise ReferenceFailed(f"the reference has no output {source!r}")
    return known[source]


def call(
    node: Node, reference: Callable[..., Any] | None, known: Mapping[Source, Any], training: bool
) -> list[Any]:
    if reference is None:
        raise ReferenceFailed(f"{node.facts.operator} has no reference")
    # Copies, so that a reference that writes to its argument cannot change the data.
    inputs = node.bind(lambda source: look_up(known, source).copy())
    with np.errstate(all="ignore"):
        result = invoke(node, reference, inputs, training)
    return [y if isinstance(y, Between | Traced) else np.asanyarray(y) for y in as_list(result)]


def as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def invoke(
    node: Node, function: Callable[..., Any], inputs: dict[str, Any], training: bool = False
) -> Any:
    """Calls an entry's function: by name, but by position for digit keys and for `*args`."""
    args = {**inputs, **node.attrs}
    wanted = parameters(function)
    extra = {"training": training, "release": node.release, "subgraphs": node.subgraphs}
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


def filled(output: Array | Between) -> Array:
    if isinstance(output, Between):
        return np.asarray((output.low + output.high) / 2)
    if isinstance(output, np.ma.MaskedArray):
        output = output.filled(np.nan if output.dtype.kind == "f" else 0)
    return widen(np.asarray(output))
