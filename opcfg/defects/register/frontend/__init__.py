"""Defects of MXNet's Python front end, and the ways in which it meets those of the kernels."""

from opcfg.defects.register.frontend import (
    arrays,
    autograd,
    blocks,
    control,
    exchange,
    exporting,
    functions,
    gluon,
    gradients,
    images,
    iterators,
    kernels,
    loaders,
    modules,
    probability,
    recurrent,
    samplers,
    sparse,
    training,
)

_PARTS = (
    functions,
    samplers,
    arrays,
    sparse,
    control,
    autograd,
    blocks,
    exchange,
    exporting,
    gluon,
    recurrent,
    loaders,
    iterators,
    images,
    training,
    modules,
    probability,
)
DEFECTS = [defect for part in _PARTS for defect in part.DEFECTS]
THROUGH = kernels.THROUGH | gradients.THROUGH
