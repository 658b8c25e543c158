"""Generates test cases for MXNet operators, and checks them against NumPy."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opcfg.api import Built, build, run
    from opcfg.backend.loader import load_mxnet
    from opcfg.catalog import builtin
    from opcfg.checks.result import Result, Status
    from opcfg.numerics.formats import FloatFormat, join_float, pack24, split_float, unpack24
    from opcfg.report.report import Report
    from opcfg.spec import *  # noqa: F403

# Loaded on first use: pytest imports this package in every run, for its plugin.
_HOMES = {
    "opcfg.api": ("Built", "build", "run"),
    "opcfg.backend.loader": ("load_mxnet",),
    "opcfg.catalog": ("builtin",),
    "opcfg.checks.result": ("Result", "Status"),
    "opcfg.numerics.formats": ("FloatFormat", "join_float", "pack24", "split_float", "unpack24"),
    "opcfg.report.report": ("Report",),
}

__all__ = [
    "ACCUMULATING",
    "ANYTHING",
    "CONDITIONED",
    "DROP",
    "EXACT",
    "POINTWISE",
    "UNFUSED",
    "UNIT_SCALE",
    "Axis",
    "Built",
    "Case",
    "FloatFormat",
    "Op",
    "OpcfgError",
    "Registry",
    "Report",
    "Result",
    "SpecError",
    "Status",
    "Subgraph",
    "Tensor",
    "build",
    "builtin",
    "constant",
    "derived",
    "each",
    "from_values",
    "fused",
    "indices",
    "join_float",
    "link",
    "load_mxnet",
    "normal",
    "pack24",
    "positive",
    "rows",
    "run",
    "split_float",
    "tolerance",
    "uniform",
    "unpack24",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'opcfg' has no attribute {name!r}")
    home = next((module for module, names in _HOMES.items() if name in names), "opcfg.spec")
    return getattr(importlib.import_module(home), name)


def __dir__() -> list[str]:
    return list(__all__)
