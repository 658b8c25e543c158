"""The built-in entries: one module for each family, each entry beside its reference."""

from functools import cache

from opcfg.catalog import (
    activation,
    attention,
    attention_fusions,
    binary,
    boxes,
    casts,
    control,
    convolution,
    creation,
    densities,
    detectors,
    frontend,
    fusions,
    graphs,
    image,
    indexing,
    integer_layers,
    joining,
    linalg,
    losses,
    multi_optimizers,
    normalization,
    optimizers,
    ordering,
    pooling,
    products,
    quantized,
    rearranging,
    recurrent,
    reduction,
    regions,
    resampling,
    samplers,
    scalar,
    scattering,
    shapes,
    softmax,
    sparse,
    statistics,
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
    recurrent,
    losses,
    resampling,
    unary,
    binary,
    scalar,
    reduction,
    statistics,
    ordering,
    shapes,
    rearranging,
    joining,
    indexing,
    scattering,
    creation,
    casts,
    linalg,
    optimizers,
    multi_optimizers,
    quantized,
    integer_layers,
    samplers,
    densities,
    image,
    regions,
    boxes,
    detectors,
    sparse,
    control,
    fusions,
    attention_fusions,
    graphs,
    frontend,
)


@cache
def builtin() -> Registry:
    """The built-in registry. Add entries of your own with its `extended` method."""
    return Registry(op for family in FAMILIES for op in family.ENTRIES)


def families() -> dict[str, str]:
    """Each entry's family, by the entry's name."""
    return {
        op.name: family.__name__.rpartition(".")[2] for family in FAMILIES for op in family.ENTRIES
    }
