"""The table of op_cfg.py's 58 operators, made from the catalog for the installed build."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from opcfg.backend.arrays import to_numpy
from opcfg.backend.build import installed
from opcfg.backend.signatures import Unsupported
from opcfg.backend.symbols import lower
from opcfg.catalog import builtin
from opcfg.graph.graph import Node
from opcfg.numerics import fills
from opcfg.numerics.arrays import widen
from opcfg.op_cfg.table import (
    CFG_RTOL_ATOL,
    CFG_SUBGRAPH,
    CfgBasedArg,
    Config,
    SubgraphCfg,
    TensorArg,
    scenarios_of,
)
from opcfg.op_cfg.tensors import draw, dtype_name, valatt_attention_tensor
from opcfg.spec import Case, OpcfgError, Tensor, normal
from opcfg.spec.args import Derived, call_by_name, members, parameters
from opcfg.spec.errors import did_you_mean
from opcfg.spec.expand import declared_cases

PLAIN = """
    Convolution Deconvolution Pooling FullyConnected _contrib_AdaptiveAvgPooling2D Cast
    _contrib_quantize_v2 Flatten Concat Reshape transpose expand_dims where take stack _split_v2
    slice
    space_to_depth _copy _npi_transpose _npi_where _npx_reshape LayerNorm BatchNorm LRN mean sum
    _npi_mean _npi_sum softmax log_softmax masked_softmax Activation LeakyReLU _npi_exp _npi_sqrt
    _npi_square _npi_tanh dot batch_dot broadcast_add broadcast_div broadcast_mul broadcast_sub
    elemwise_add add_n _npi_dot _npi_add _npi_multiply _npi_subtract _npi_true_divide
""".split()  # noqa: SIM905
FUSED = {
    "_sg_onednn_conv": "Convolution",
    "_sg_onednn_fully_connected": "FullyConnected",
    "_sg_onednn_batch_dot": "batch_dot",
    "_sg_onednn_batch_norm": "BatchNorm",
}
ATTENTION = ("_sg_onednn_selfatt_qk", "_sg_onednn_selfatt_qk_split", "_sg_onednn_selfatt_valatt")
_ONLY_MXNET2 = ("_sg_onednn_batch_dot", "_sg_onednn_batch_norm", *ATTENTION)


def get_all_ops_cfgs(dtype: Any) -> dict[str, dict[str, list[Any]]]:
    """The table. It leaves out the operators and enum values that this build lacks."""
    configs = {name: _config(name, dtype_name(dtype)) for name in (*PLAIN, *FUSED, *ATTENTION)}
    return {name: config for name, config in configs.items() if config}


def get_op_cfg_generator(op_names: Iterable[str], dtype: Any) -> Iterator[tuple[str, Config]]:
    """Each name with each of its scenarios; none for an operator that this build lacks."""
    known = (*PLAIN, *FUSED, *ATTENTION)
    for name in [op_names] if isinstance(op_names, str) else op_names:
        if name not in known:
            raise OpcfgError(f"the table has no operator {name!r}{did_you_mean(name, known)}")
        if config := _config(name, dtype_name(dtype)):
            yield from ((name, scenario) for scenario in scenarios_of(name, {name: config}))


def _config(name: str, dtype: str) -> dict[str, list[Any]]:
    if name in _ONLY_MXNET2 and installed().release == 1:
        return {}
    if name not in PLAIN and installed().why_no_onednn:
        return {}
    if name in ATTENTION:
        return _attention(name, dtype)
    source = "BatchNorm" if name == "_sg_onednn_batch_norm" else name
    config = _columns([_arguments(case, dtype) for case in _main_cases(source)])
    if name in FUSED:
        config[CFG_SUBGRAPH] = [SubgraphCfg(FUSED[name], "ONEDNN")]
    if name == "_contrib_quantize_v2":
        config[CFG_RTOL_ATOL] = [(0, 0)]
    return config


def _main_cases(name: str) -> Iterator[Case]:
    """The product of the alternatives, without 0-d inputs, which these tests do not expect."""
    entry = builtin()._entry(name)
    for case in declared_cases(replace(entry, variations={}, illegal={})):
        node = case.nodes[0]
        attrs = {key: value for key, value in node.args.items() if isinstance(value, str)}
        try:
            lower(Node(node.name, node.facts, attrs, {}))
        except Unsupported:
            continue
        if all(tensor.shape != () for tensor in case.tensors()):
            yield case


def _arguments(case: Case, dtype: str) -> dict[str, Any]:
    def tensor_for(name: str, tensor: Tensor) -> Any:
        def make(shape: Any, inferred: Any) -> Any:
            return draw(tensor, shape, inferred, fills.generator(case.id, name))

        return (
            TensorArg(make) if tensor.shape is None else make(tensor.shape, tensor.dtype or dtype)
        )

    args: dict[str, Any] = {}
    for name, value in case.args.items():
        if isinstance(value, Tensor):
            args[name] = tensor_for(name, value)
        elif isinstance(value, Derived):
            args[name] = CfgBasedArg(partial(_from_values, value))
        elif isinstance(members(value)[0], Tensor):
            args |= {str(i): tensor_for(str(i), tensor) for i, tensor in enumerate(value)}
        else:
            args[name] = value
    if case.entry == "_split_v2":  # Its Python function has other arguments than the operator.
        parts = args["sections"] or args["indices"][1:]
        return {"ary": args["data"], "indices_or_sections": parts, "axis": args["axis"]}
    return args


def _from_values(rule: Derived, scenario: Config) -> Any:
    values = {name: scenario[name] for name in parameters(rule.function)}
    arrays = {k: widen(to_numpy(v)) for k, v in values.items() if hasattr(v, "asnumpy")}
    return call_by_name(rule.function, values | arrays)


def _columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """An argument that is the same in all rows gets its own key. The others share a bound one."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    varying = [name for name in names if len({repr(row.get(name)) for row in rows}) > 1]
    config = {name: [rows[0][name]] for name in names if name not in varying}
    if varying:
        bound = [tuple(row.get(name) for name in varying) for row in rows]
        config[",".join(varying)] = bound if len(varying) > 1 else [row[0] for row in bound]
    return config


def _attention(name: str, dtype: str) -> dict[str, list[Any]]:
    def tensor(argument: str, *shape: int) -> list[Any]:
        return [draw(normal(), shape, dtype, fills.generator(name, argument))]

    config: dict[str, list[Any]] = {"heads": [3], CFG_SUBGRAPH: [SubgraphCfg(name, "ONEDNN")]}
    if name == "_sg_onednn_selfatt_qk":
        return config | {"queries": tensor("queries", 2, 5, 12), "keys": tensor("keys", 2, 7, 12)}
    config["queries_keys_values"] = tensor("projections", 2, 5, 36)
    if name == "_sg_onednn_selfatt_valatt":
        config["attention"] = [CfgBasedArg(valatt_attention_tensor)]
    return config
