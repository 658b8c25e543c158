"""Whether a graph that nobody declared is one that can be judged."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.backend import symbols
from opcfg.backend.instantiate import set_up_all
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.signatures import Unsupported
from opcfg.graph.graph import UNDRAWN, Graph, Node
from opcfg.numerics.answers import Answers
from opcfg.numerics.arrays import epsilon, is_float, narrow, typical
from opcfg.numerics.expected import Expected
from opcfg.spec.args import Link
from opcfg.spec.case import SINGLE
from opcfg.spec.errors import OpcfgError
from opcfg.spec.operators import has_dynamic_shape

_LARGEST = 1e4
"""Values inside a graph stay under this, so that no product of a few overflows."""


def refusals() -> tuple[type[Exception], ...]:
    """What a reference, an entry or MXNet's inference raises for arguments that do not fit."""
    return OpcfgError, Unsupported, load_mxnet().MXNetError, IndexError, ValueError, TypeError


def inferred_forms(graph: Graph) -> list[tuple[Any, Any]]:
    """The shape and dtype of each output; None where they depend on the data.

    A node of a larger graph gets NumPy's shapes, since any of the others may need those.
    """
    set_up_all(graph)
    with shape_semantics(graph.needs_numpy_shapes or graph.nodes[0].name != SINGLE):
        symbol = symbols.build_symbol(graph)
        _, shapes = symbols.infer_shapes(symbol, {k: v.shape for k, v in graph.data.items()})
        _, dtypes = symbols.infer_dtypes(symbol, {k: v.dtype.name for k, v in graph.data.items()})
    return list(zip(shapes, dtypes, strict=True))


def are_alike(node: Node, forms: Sequence[tuple[Any, Any]], outputs: Sequence[Expected]) -> bool:
    """Whether inference and the reference tell the next node the same."""
    is_open = has_dynamic_shape(node.operator)
    return len(forms) == len(outputs) and all(
        (is_open or (shape or ()) == y.values.shape) and dtype in (None, y.dtype)
        for (shape, dtype), y in zip(forms, outputs, strict=True)
    )


def _alone(answers: Answers, node: Node) -> Graph:
    names = {source: f"input{place}" for place, source in enumerate(node.sources)}
    given = {name: answers.value(source) for source, name in names.items()}
    data = {name: narrow(x.values, x.dtype) for name, x in given.items()}
    node = replace(node, inputs=node.bind(names.__getitem__))
    return Graph((node,), (), dict.fromkeys(data, UNDRAWN), data)


def is_in_range(edge: Expected) -> bool:
    """Whether the nodes after it can still be judged: it is known to half of its digits."""
    sizes = np.abs(1.0 * edge.values)
    if not (sizes.size and sizes.max() <= _LARGEST):
        return False
    if not is_float(edge.dtype):
        return not edge.allowed.any()
    scale = sizes + (typical(sizes) or 1 / _LARGEST)
    return bool((edge.allowed <= np.sqrt(epsilon(edge.dtype)) * scale).all())


def is_valid(answers: Answers) -> bool:
    """Whether the references and MXNet's inference take each node, and its edges are in range."""
    edges = (s for node in answers.graph.nodes for s in node.sources if isinstance(s, Link))
    try:
        answers.outputs()
        for node in answers.graph.nodes:
            forms = inferred_forms(_alone(answers, node))
            if node.name != SINGLE and not are_alike(node, forms, answers.results_of(node)):
                return False
        return all(is_in_range(answers.value(edge)) for edge in edges)
    except refusals():
        return False
