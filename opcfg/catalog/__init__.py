"""The built-in entries: one module for each family, each entry beside its reference."""

from collections import defaultdict
from functools import cache
from importlib.resources import files

from opcfg.catalog import frontend
from opcfg.catalog.arrays import (
    creation,
    indexing,
    joining,
    linalg,
    ordering,
    rearranging,
    reduction,
    scattering,
    shapes,
    sparse,
    statistics,
)
from opcfg.catalog.composite import attention_fusions, control, curved, fusions, graphs
from opcfg.catalog.elementwise import binary, casts, scalar, unary
from opcfg.catalog.int8 import integer_layers, quantized
from opcfg.catalog.layers import (
    activation,
    attention,
    convolution,
    normalization,
    pooling,
    products,
    recurrent,
    softmax,
)
from opcfg.catalog.probability import densities, samplers
from opcfg.catalog.training import losses, multi_optimizers, optimizers
from opcfg.catalog.vision import boxes, detectors, image, regions, resampling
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
    curved,
    frontend,
)


@cache
def builtin() -> Registry:
    """The built-in registry. Add entries of your own with its `extended` method."""
    registry = Registry(op for family in FAMILIES for op in family.ENTRIES)
    kept: dict[str, dict[str, set[str]]] = defaultdict(dict)
    for _, case_id, check in witnesses():
        kept[case_id.partition("/")[0]].setdefault(case_id, set()).add(check)
    registry._brief = {name: kept[name] for name in registry.names()}
    return registry


def witnesses() -> list[list[str]]:
    """Rows of a defect or a oneDNN primitive, and the id and check that were seen to meet it."""
    rows = files(__package__).joinpath("witnesses.tsv").read_text("utf-8").splitlines()
    return [row.split("\t") for row in rows]


def families() -> dict[str, str]:
    """Each entry's family, by the entry's name."""
    return {
        op.name: family.__name__.rpartition(".")[2] for family in FAMILIES for op in family.ENTRIES
    }
