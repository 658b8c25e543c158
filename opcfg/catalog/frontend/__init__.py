"""Calls of MXNet's Python front end. docs/frontend.md says how they are declared."""

from opcfg.catalog.frontend import (
    arrays,
    autograd,
    blocks,
    classic,
    control,
    divergences,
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
    multivariate,
    optimizers,
    probability,
    recurrent,
    samplers,
    sparse,
    training,
    transforms,
)

_PARTS = (
    *(functions, linalg, samplers, extensions, arrays, indexing, exchange, control),
    *(layers, recurrent, losses, transforms, mixed_precision),
    *(classic, sparse, blocks, autograd),
    *(probability, multivariate, divergences),
    *(initializers, optimizers, training, metrics),
)
ENTRIES = [entry for part in _PARTS for entry in part.ENTRIES]
