"""The register of known MXNet defects."""

from opcfg.defects import (
    buffers,
    convolution,
    elementwise,
    fusion,
    illegal,
    int8,
    normalization,
    tensors,
)
from opcfg.defects.defect import Defect

REGISTER: tuple[Defect, ...] = tuple(
    defect
    for module in (convolution, normalization, elementwise, tensors, buffers, fusion, int8, illegal)
    for defect in module.DEFECTS
)

__all__ = ["REGISTER", "Defect"]
