"""Calls of MXNet's Python front end. docs/frontend.md says how they are declared."""

from opcfg.catalog.frontend import (
    arrays,
    control,
    exchange,
    extensions,
    functions,
    indexing,
    initializers,
    layers,
    linalg,
    losses,
    metrics,
    mixed_precision,
    optimizers,
    probability,
    recurrent,
    samplers,
    training,
    transforms,
)

_PARTS = (
    *(functions, linalg, samplers, extensions, arrays, indexing, exchange, control),
    *(layers, recurrent, losses, transforms, probability, mixed_precision),
    *(initializers, optimizers, training, metrics),
)
ENTRIES = [entry for part in _PARTS for entry in part.ENTRIES]
