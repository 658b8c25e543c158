"""The register of known MXNet defects."""

from opcfg.defects import (
    arithmetic,
    buffers,
    convolution,
    elementwise,
    fusion,
    illegal,
    int8,
    layers,
    linalg,
    memory,
    movement,
    normalization,
    quantizer,
    statistics,
    tensors,
    training,
    vision,
)
from opcfg.defects.defect import Defect

_FAMILIES = (
    convolution,
    normalization,
    layers,
    elementwise,
    arithmetic,
    tensors,
    statistics,
    movement,
    linalg,
    training,
    vision,
    buffers,
    memory,
    fusion,
    quantizer,
    int8,
    illegal,
)
REGISTER: tuple[Defect, ...] = tuple(defect for family in _FAMILIES for defect in family.DEFECTS)

__all__ = ["REGISTER", "Defect"]
