"""Whether a graph that nobody declared is one that can be judged."""

from typing import Any

import numpy as np

from opcfg.backend import symbols
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.signatures import Unsupported
from opcfg.graph.graph import Graph
from opcfg.numerics.answers import Answers
from opcfg.numerics.arrays import epsilon, is_float, typical
from opcfg.numerics.expected import Expected
from opcfg.spec.args import Link
from opcfg.spec.errors import OpcfgError

_LARGEST = 1e4
"""Values inside a graph stay under this, so that no product of a few overflows."""


def refusals() -> tuple[type[Exception], ...]:
    """What a reference, an entry or MXNet's inference raises for arguments that do not fit."""
    return OpcfgError, Unsupported, load_mxnet().MXNetError, IndexError, ValueError, TypeError


def inferred_forms(graph: Graph) -> list[tuple[Any, Any]]:
    """The shape and dtype of each output; None where they depend on the data."""
    with shape_semantics(graph.needs_numpy_shapes):
        symbol = symbols.build_symbol(graph)
        _, shapes = symbols.infer_shapes(symbol, {k: v.shape for k, v in graph.data.items()})
        _, dtypes = symbols.infer_dtypes(symbol, {k: v.dtype.name for k, v in graph.data.items()})
    return list(zip(shapes, dtypes, strict=True))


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
    """Whether the references and MXNet's inference take the graph, and its edges are in range."""
    edges = (s for node in answers.graph.nodes for s in node.sources if isinstance(s, Link))
    try:
        answers.outputs()
        inferred_forms(answers.graph)
        return all(is_in_range(answers.value(edge)) for edge in edges)
    except refusals():
        return False
