"""The built-in entries: one module for each family, each entry beside its reference."""

from functools import cache

from opcfg.catalog import (
    activation,
    attention,
    attention_fusions,
    binary,
    casts,
    convolution,
    fusions,
    indexing,
    joining,
    normalization,
    pooling,
    products,
    quantized,
    reduction,
    shapes,
    softmax,
    unary,
)
from opcfg.spec import Registry

FAMILIES = (
    convolution,
    pooling,
    products,
    normalization,
    softmax,
    activation,
    attention,
    unary,
    binary,
    reduction,
    shapes,
    joining,
    indexing,
    casts,
    quantized,
    fusions,
    attention_fusions,
)


@cache
def builtin() -> Registry:
    """The built-in registry. Add entries of your own with its `extended` method."""
    return Registry(op for family in FAMILIES for op in family.ENTRIES)
