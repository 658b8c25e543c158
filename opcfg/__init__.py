"""Generates test cases for MXNet operators, and checks them against NumPy."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opcfg._public import *  # noqa: F403

# fmt: off
__all__ = [
    "ACCUMULATING", "ANYTHING", "CONDITIONED", "DROP", "EXACT", "POINTWISE", "UNFUSED",
    "UNIT_SCALE",
    "Axis", "Built", "CalibrationTable", "Case", "ExportedModel", "FloatFormat", "KnownFailure",
    "Observer", "Op", "OpcfgError",
    "Registry", "Report", "Result", "SpecError", "Status", "Subgraph", "Tensor",
    "advise", "amplification", "build", "builtin", "calibrate", "constant", "derived", "each",
    "explore", "from_values", "fused", "indices", "join_float", "link", "load_config", "load_mxnet",
    "normal", "observe_weights", "pack24", "pair_statistics", "positive", "quantize", "rows", "run",
    "split_float", "sweep", "tensor_statistics", "tolerance", "uniform", "unpack24",
]
# fmt: on


def __getattr__(name: str) -> Any:
    """Loads names on first use: pytest imports this package in every run, for its plugin."""
    if name not in __all__:
        raise AttributeError(f"module 'opcfg' has no attribute {name!r}")
    spec = importlib.import_module("opcfg.spec")
    return getattr(spec if name in spec.__all__ else importlib.import_module("opcfg._public"), name)


def __dir__() -> list[str]:
    return list(__all__)
