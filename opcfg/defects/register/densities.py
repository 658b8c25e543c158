"""Defects of probability densities."""

from collections.abc import Callable

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes
from opcfg.defects.formulas import for_each
from opcfg.defects.record import EDGE, PRECISION, Defect
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives
from opcfg.graph.graph import Node, Source
from opcfg.graph.terms import Term, op, same
from opcfg.numerics.arrays import Array

PI_RATIO = np.pi / float(np.float32(np.pi))


def _is_outside(sample: Array, low: Array, high: Array) -> bool:
    return bool(((sample < for_each(low, sample)) | (sample > for_each(high, sample))).any())


def _flat_everywhere(sample: Array, low: Array, high: Array, is_log: bool = False) -> Array:
    width = for_each(high - low, sample)
    return -np.log(width) if is_log else 1 / width


def _masked(
    scene: Scene, node: Node, sample: Source, low: Source, high: Source, is_log: bool = False
) -> Term:
    rank = scene.values(low).ndim
    shape = (0,) * rank + (1,) * (scene.values(sample).ndim - rank)
    inside = op(
        "elemwise_mul",
        op("broadcast_greater_equal", sample, op("Reshape", low, shape=shape)),
        op("broadcast_lesser_equal", sample, op("Reshape", high, shape=shape)),
    )
    if is_log:
        return op("elemwise_add", same(node), op("log", inside))
    return op("elemwise_mul", same(node), inside)


def _with_rounded_pi(right: Callable[..., Array], is_log: bool = False) -> Array:
    return right() + np.log(PI_RATIO) / 2 if is_log else right() * np.sqrt(PI_RATIO)


DEFECTS = [
    Defect(
        "uniform-density-outside",
        "The density is 1 / (high - low) outside the interval too, where it should be 0.",
        severity=EDGE,
        operators="_random_pdf_uniform",
        source="src/operator/random/pdf_op.h: PDF_Uniform",
        when=_is_outside,
        effect=Computes(_flat_everywhere),
        cure=Rewrite(_masked),
        workaround="Multiply by `(sample >= low) * (sample <= high)`, or add its logarithm.",
        debatable="A comment in the source says that the check is left out. The manual does not.",
        script=gives("_random_pdf_uniform", "[[5]], [0], [1]", "[[0]]"),
    ),
    Defect(
        "normal-density-in-float32",
        "In float64 the density has only float32's precision, as it uses pi in float32.",
        severity=PRECISION,
        operators="_random_pdf_normal",
        source="src/operator/random/pdf_op.h: PDF_Normal",
        dtypes="float64",
        effect=Computes(_with_rounded_pi),
        script=gives(
            "_random_pdf_normal",
            "np.zeros((1, 1)), np.zeros(1), np.ones(1)",
            "[[(2 * np.pi) ** -0.5]], rtol=1e-12",
        ),
    ),
    Defect(
        "exponential-density-outside",
        "Below 0 the density goes on growing, where it should be 0.",
        severity=EDGE,
        source="src/operator/random/pdf_op.h: PDF_Exponential",
        operators="_random_pdf_exponential",
        when=lambda sample: (sample < 0).any(),
        effect=Computes(
            lambda sample, lam, is_log=False: (np.positive if is_log else np.exp)(
                np.log(for_each(lam, sample)) - for_each(lam, sample) * sample
            )
        ),
        workaround="Multiply by `sample >= 0`.",
        script=gives("_random_pdf_exponential", "[[-1]], [1]", "[[0]]"),
    ),
]
