"""Fits data to a model: the dtype of each input, and values for what the user did not give."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from opcfg.backend import symbols
from opcfg.backend.exported import load_symbol
from opcfg.backend.loader import load_mxnet
from opcfg.graph.graph import Graph
from opcfg.graph.symbol_json import to_json
from opcfg.numerics import fills
from opcfg.numerics.arrays import Array, is_float, narrow
from opcfg.spec.errors import OpcfgError
from opcfg.spec.tensor import Shape

_MOST_TRIED = 256
_RARE = ("int16", "uint16", "uint32", "uint64", "bfloat16")
"""Few of MXNet's kernels take these."""


def dtype_choices(values: Array, declared: str | None) -> tuple[str, ...]:
    """What an input may be fed as, the likeliest first. Undeclared, no integer is rounded."""
    if declared:
        return (declared,)
    names = ["float32", "float16", "float64", "bfloat16", "int32", "int64"]
    if is_float(values.dtype.name):
        return (*names[:4], *(name for name in names[4:] if _holds(name, values)))
    exact = [name for name in dict.fromkeys([values.dtype.name, *names]) if _holds(name, values)]
    return tuple(sorted(exact, key=lambda name: (name != "float32", name in _RARE)))


def _holds(dtype: str, values: Array) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(narrow(values, dtype).astype(values.dtype), values)


def fed_as(values: Array, dtype: str, title: str) -> Array:
    fed = narrow(values, dtype)
    if not (np.isfinite(fed).all() if is_float(dtype) else np.array_equal(fed, values)):
        raise OpcfgError(f"{title} has values that the model's {dtype} cannot hold")
    return fed


def fit(
    network: Graph,
    params: Mapping[str, Array],
    shapes: Mapping[str, Shape],
    choices: Mapping[str, Sequence[str]],
) -> tuple[dict[str, str], dict[str, Array]]:
    """The dtype of each input, and zeros for those that prediction ignores.

    MXNet raises if the shapes do not fit.
    """
    symbol = load_symbol(to_json(network))
    found, _ = symbols.infer_shapes(symbol, {**{n: x.shape for n, x in params.items()}, **shapes})
    stored = {name: values.dtype.name for name, values in params.items()}
    # Most operators infer no dtype from their weights to their data, so each choice is tried.
    tried = itertools.islice(itertools.product(*choices.values()), _MOST_TRIED)
    ways = [dict(zip(choices, dtypes, strict=True)) for dtypes in tried]
    chosen = next((way for way in ways if _dtypes(network, symbol, stored | way)), ways[0])
    dtypes = _dtypes(network, symbol, stored | chosen)
    return chosen, {
        name: narrow(np.zeros(_known(name, shape)), dtypes.get(name) or "float32")
        for name, shape in found.items()
        if name not in params and name not in shapes
    }


def _dtypes(network: Graph, symbol: Any, given: Mapping[str, str]) -> dict[str, str | None]:
    """Of all variables; empty if these do not go together."""
    declared = {name: tensor.dtype for name, tensor in network.tensors.items() if tensor.dtype}
    with suppress(load_mxnet().MXNetError):
        return symbols.infer_dtypes(symbol, {**declared, **given})[0]
    return {}


def _known(name: str, shape: Shape | None) -> Shape:
    if shape is None:
        raise OpcfgError(f"the shape of {name!r} is unknown; give it, or the model's parameters")
    return shape


def random_params(network: Graph, shapes: Mapping[str, Shape]) -> dict[str, Array]:
    """For all variables but those in `shapes`."""
    symbol = load_symbol(to_json(network))
    found, _ = symbols.infer_shapes(symbol, shapes)
    dtypes = _dtypes(network, symbol, {})
    variances = {layer.sources[-1] for layer in network.find("BatchNorm")}
    params = {}
    for name in (name for name in found if name not in shapes):
        rng, shape = fills.generator(name), _known(name, found[name])
        # Scaled so that activations neither die out nor blow up.
        values = rng.normal(0, np.prod(shape[1:]) ** -0.5 if shape[1:] else 0.1, shape)
        values += name in variances or name.endswith(("var", "gamma"))
        params[name] = narrow(values, network.tensors[name].dtype or dtypes.get(name) or "float32")
    return params
