"""A drop-in for the `op_cfg.py` of MXNet's test suite. Importing this imports MXNet."""

from opcfg.backend.loader import load_mxnet
from opcfg.op_cfg.building import get_symblock_from_args_scenario
from opcfg.op_cfg.builtin_table import get_all_ops_cfgs, get_op_cfg_generator
from opcfg.op_cfg.functions import get_op_sym_fn
from opcfg.op_cfg.loading import load_table
from opcfg.op_cfg.table import (
    CFG_BASED_ON,
    CFG_RTOL_ATOL,
    CFG_SUBGRAPH,
    CfgBasedArg,
    SubgraphCfg,
    TensorArg,
    product_dict,
    resolve_cfg_references,
)
from opcfg.op_cfg.tensors import (
    DEFAULT_SHAPE,
    common_weight_tensor,
    default_tensor,
    valatt_attention_tensor,
)

__all__ = [
    "CFG_BASED_ON",
    "CFG_RTOL_ATOL",
    "CFG_SUBGRAPH",
    "DEFAULT_SHAPE",
    "CfgBasedArg",
    "SubgraphCfg",
    "TensorArg",
    "common_weight_tensor",
    "default_tensor",
    "get_all_ops_cfgs",
    "get_op_cfg_generator",
    "get_op_sym_fn",
    "get_symblock_from_args_scenario",
    "load_table",
    "product_dict",
    "resolve_cfg_references",
    "valatt_attention_tensor",
]

# Test files import mxnet right after this module, and that needs the loader's repairs.
load_mxnet()
