"""MXNet's Python front end: what it offers, and how it says that it does not offer something."""

import importlib
import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from opcfg.backend.arrays import to_mxnet
from opcfg.backend.build import installed
from opcfg.backend.loader import load_mxnet, shape_semantics
from opcfg.backend.probes import cpu_has_bfloat16
from opcfg.backend.signatures import Unsupported
from opcfg.numerics.arrays import Array
from opcfg.spec.front import Front

MODULES = ("np", "np.linalg", "np.random", "npx", "npx.random", "gluon.nn", "gluon.loss")
"""Those whose public names `opcfg coverage` accounts for."""

_MOVED = {
    "amp": ("mxnet.contrib.amp", "mxnet.amp"),
    "metric": ("mxnet.metric", "mxnet.gluon.metric"),
}
"""Packages, by where they are in MXNet 1 and in MXNet 2."""

_DECLINES = re.compile(
    r"^NotImplemented(Error|ForSymbol)"
    r"|(?i:not (yet |currently )?(support|implemented)|only support)"
    r"|^(Value|Type)Error: (unsupported|only .* supported|order must be|`pad_width` must be)"
    r"|Incompatible attr in node +at 1-th input: expected (float|int|bool)"
)
# What is documented without a reservation is not excused by a refusal.
_PROMISED = re.compile("hermitian is not supported|Dilate is not supported|not support converting")
_LATER_OPTIONS = re.compile(
    r"Cannot find argument 'where'|Invalid Input: '\w+', valid values|format for repeats expect int"
    r"|only 1D or 2D Deconvolution is supported"
    r"|(TripletLoss.hybrid_|RandomRotation.)forward\(\) takes"
)
# MXNet 1 hybridizes with symbols, which offer less than arrays. No block holds a constant.
_UNTRACEABLE = re.compile(
    r"^(Attribute|Type|Assertion)Error: .*(?i:symbol)|^IndexError: Only integer, slice"
    r"|value='\[(True|False)\]'"
    r"|is non-differentiable because|Incompatible attr in node front|Cannot find argument 'copy'"
    r"|must be associated with a symbolic variable|HybridBlock output must be"
    r"|arrays have to be used in the loop body|inputs of the subgraph don't have unique names"
)
_UNKNOWN_KEYWORD = re.compile(r"^TypeError: .* unexpected keyword argument '(\w+)'")


def has_numpy_arrays(front: Front) -> bool:
    return front.arrays == "np" or (front.arrays == "gluon" and installed().release > 1)


@contextmanager
def semantics_for(front: Front) -> Iterator[None]:
    is_numpy = has_numpy_arrays(front)
    with shape_semantics(is_numpy), load_mxnet().util.np_array(is_numpy):
        yield


def front_array(front: Front, values: Array) -> Any:
    array = to_mxnet(values)
    return array.as_np_ndarray() if has_numpy_arrays(front) else array


def resolve(target: str) -> Any:
    mx, path = load_mxnet(), list(filter(None, target.split(".")))
    is_moved = bool(path) and path[0] in _MOVED
    root = importlib.import_module(_MOVED[path.pop(0)][installed().release - 1]) if is_moved else mx
    try:
        return reduce(getattr, path, root)
    except AttributeError:
        raise Unsupported(f"MXNet {mx.__version__} has no function {target}") from None


def declines(front: Front, message: str) -> bool:
    """Whether the error is a deliberate refusal, or is for a keyword that this release lacks."""
    if unknown := _UNKNOWN_KEYWORD.search(message):
        return unknown[1] not in _documented(resolve(front.target))
    if front.target.startswith("amp.") and "primitive descriptor" in message:
        return not cpu_has_bfloat16()
    return bool(_DECLINES.search(message)) and not _PROMISED.search(message)


def lacks_option(message: str) -> bool:
    """Whether MXNet 1 refuses what only MXNet 2 documents."""
    return installed().release == 1 and bool(_LATER_OPTIONS.search(message))


def cannot_trace(message: str) -> bool:
    """Whether the error only says that a hybridized block has no way to make the call."""
    return bool(_UNTRACEABLE.search(message))


def _documented(function: Any) -> list[str]:
    """The parameters that both its signature and its docstring have."""
    told = re.findall(r"^\s*(\w+) ?:", function.__doc__ or "", re.MULTILINE)
    return [name for name in _parameters(function) if name in told]


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return {}


def public_functions() -> list[str]:
    """The functions of `MODULES`, and Gluon's classes, as paths under `mx`."""
    found = []
    for path in MODULES:
        for name, value in sorted(vars(resolve(path)).items()):
            is_block = inspect.isclass(value) and issubclass(value, load_mxnet().gluon.Block)
            is_function = callable(value) and not inspect.isclass(value)
            if not name.startswith("_") and (is_block if "gluon" in path else is_function):
                found.append(f"{path}.{name}")
    return found
