"""Calls of MXNet's Python front end. docs/frontend.md says how they are declared."""

from opcfg.catalog.frontend import (
    arrays,
    augmenters,
    autograd,
    blocks,
    cells,
    classic,
    control,
    divergences,
    exchange,
    extensions,
    functions,
    indexing,
    initializers,
    iterators,
    layers,
    linalg,
    loaders,
    losses,
    metrics,
    mixed_precision,
    modules,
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
    *(layers, recurrent, cells, losses, mixed_precision),
    *(loaders, iterators, transforms, augmenters),
    *(classic, sparse, blocks, autograd),
    *(probability, multivariate, divergences),
    *(initializers, optimizers, training, metrics, modules),
)
ENTRIES = [entry for part in _PARTS for entry in part.ENTRIES]
