"""MXNet's Python symbol functions, whose argument names tables use."""

import ctypes
from collections.abc import Callable
from functools import reduce
from typing import Any

from opcfg.backend.build import installed
from opcfg.backend.loader import load_mxnet
from opcfg.backend.signatures import Unsupported, registered_names, signature
from opcfg.spec.errors import OpcfgError, did_you_mean
from opcfg.spec.operators import canonical_names

_ADAPTIVE = "_contrib_AdaptiveAvgPooling2D"
_MODULES = {
    "_np_": "np",
    "_npi_": "np._internal",
    "_npx_": "npx",
    **{f"_{name}_": name for name in ("contrib", "image", "linalg", "random", "sparse")},
}


class NotInBuild(Unsupported, OpcfgError):
    """A table asks for what another build of MXNet has, so the table is not at fault."""


def get_op_sym_fn(op_name: str) -> Callable[..., Any]:
    """The function that builds this operator's symbol."""
    sym = load_mxnet().sym
    if op_name.startswith("_sg_") and installed().release == 1:
        raise NotInBuild(f"on MXNet 1, {op_name} comes only from a graph pass; give a CFG_SUBGRAPH")
    prefixed = (
        f"{m}.{op_name.removeprefix(p)}" for p, m in _MODULES.items() if op_name.startswith(p)
    )
    for path in (*prefixed, op_name, op_name.removeprefix("_"), f"_internal.{op_name}"):
        function = reduce(lambda owner, name: getattr(owner, name, None), path.split("."), sym)
        if callable(function):
            return function
    try:
        found = signature(op_name)
    except Unsupported as error:
        if op_name in canonical_names():
            raise NotInBuild(str(error)) from None
        raise OpcfgError(f"{error}{did_you_mean(op_name, registered_names())}") from None
    made: Callable[..., Any] = sym.register._make_symbol_function(
        ctypes.c_void_p(found.handle), found.name, found.name
    )
    return made


def builder_for(op_name: str, base_op: str) -> tuple[Callable[..., Any], str]:
    """What builds an entry's graph, and the operator that the graph then has or is fused into.

    Three operators exist only in MXNet's unreleased master, and get their nearest form. Master's
    adaptive pooling also wants a `kernel`, which has no bearing on its result.
    """
    sym = load_mxnet().sym

    def batch_norm_relu(*inputs: Any, **args: Any) -> Any:
        return sym.Activation(sym.BatchNorm(*inputs, **args), act_type="relu")

    def scores(queries: Any, keys: Any, heads: int) -> Any:
        def by_head(part: Any) -> Any:
            return sym.SwapAxis(sym.Reshape(part, shape=(0, 0, heads, -1)), dim1=1, dim2=2)

        return sym.batch_dot(by_head(queries), by_head(keys), transpose_b=True)

    def adaptive_pooling(*inputs: Any, kernel: object = None, **args: Any) -> Any:
        return sym.contrib.AdaptiveAvgPooling2D(*inputs, **args)

    if op_name == _ADAPTIVE and "kernel" not in signature(op_name).arguments:
        return adaptive_pooling, op_name
    if op_name == "_sg_onednn_batch_norm":
        return batch_norm_relu, "_contrib_BatchNormWithReLU"
    if op_name == "_sg_onednn_selfatt_qk_split":
        return get_op_sym_fn("_sg_onednn_selfatt_qk"), "_sg_onednn_selfatt_qk"
    if op_name == base_op == "_sg_onednn_selfatt_qk":
        return scores, "_sg_onednn_batch_dot"
    return get_op_sym_fn(base_op), op_name
