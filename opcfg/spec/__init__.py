"""What a case is. This package needs neither MXNet nor NumPy."""

from opcfg.spec.accuracy import (
    ACCUMULATING,
    CONDITIONED,
    EXACT,
    POINTWISE,
    UNIT_SCALE,
    tolerance,
)
from opcfg.spec.args import DROP, derived, each, from_values, link, rows
from opcfg.spec.case import Case
from opcfg.spec.errors import OpcfgError, SpecError
from opcfg.spec.known import KnownFailure
from opcfg.spec.op import ANYTHING, UNFUSED, Op, Subgraph, fused
from opcfg.spec.registry import Registry
from opcfg.spec.tensor import Axis, Tensor, constant, indices, normal, positive, uniform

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
    "Case",
    "KnownFailure",
    "Op",
    "OpcfgError",
    "Registry",
    "SpecError",
    "Subgraph",
    "Tensor",
    "constant",
    "derived",
    "each",
    "from_values",
    "fused",
    "indices",
    "link",
    "normal",
    "positive",
    "rows",
    "tolerance",
    "uniform",
]
