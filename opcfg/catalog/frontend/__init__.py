"""Calls of MXNet's Python front end. docs/frontend.md says how they are declared."""

from opcfg.catalog.frontend import (
    arrays,
    extensions,
    functions,
    indexing,
    layers,
    linalg,
    losses,
    mixed_precision,
    samplers,
    training,
)

_PARTS = (
    *(functions, linalg, samplers, extensions, arrays, indexing),
    *(layers, losses, mixed_precision, training),
)
ENTRIES = [entry for part in _PARTS for entry in part.ENTRIES]
