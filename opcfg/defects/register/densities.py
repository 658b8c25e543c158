"""Defects of probability densities."""

from collections.abc import Callable

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, GradientWithin
from opcfg.defects.record import EDGE, PRECISION, Defect
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives
from opcfg.graph.graph import Node, Source
from opcfg.graph.terms import Term, op, same
from opcfg.numerics.arrays import Array, epsilon

PI_RATIO = np.pi / float(np.float32(np.pi))


def _for_each(parameter: Array, sample: Array) -> Array:
    padded = parameter.reshape(parameter.shape + (1,) * (sample.ndim - parameter.ndim))
    return np.broadcast_to(padded, sample.shape)


def _is_outside(sample: Array, low: Array, high: Array) -> bool:
    return bool(((sample < _for_each(low, sample)) | (sample > _for_each(high, sample))).any())


def _flat_everywhere(sample: Array, low: Array, high: Array, is_log: bool = False) -> Array:
    width = _for_each(high - low, sample)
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


def _digamma_error(
    node: Node,
    right: Callable[..., Array],
    head: Array,
    sample: Array,
    alpha: Array | None = None,
    k: Array | None = None,
    is_log: bool = False,
) -> Array:
    """digamma(x) is off by eps * (1 + log(s)), where s is x raised past 10 in steps of 1.

    Each sample adds at most two of them, times its head gradient and its density.
    """
    shape = k if alpha is None else alpha
    assert shape is not None
    is_inverse = "generalized" in node.operator  # There k = 1 / alpha, so |dk / dalpha| = k^2.
    shape = 1 / shape if is_inverse else shape
    largest = 11 + shape.sum() + sample.max()
    weights = np.abs(head if is_log else head * right())
    rows = shape.ndim - node.operator.endswith("dirichlet")
    total = _for_each(weights.sum(tuple(range(rows, weights.ndim))), shape)
    return 2 * epsilon("float32") * (1 + np.log(largest)) * total * (shape**2 if is_inverse else 1)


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
        "density-gradient-in-float32",
        "In float64, the gradient of a shape parameter has only float32's precision, since digamma "
        "takes a float32 logarithm.",
        severity=PRECISION,
        operators="_random_pdf_gamma _random_pdf_dirichlet _random_pdf_negative_binomial "
        "_random_pdf_generalized_negative_binomial",
        source="src/operator/special_functions-inl.h: cephes::psi",
        dtypes="float64",
        effect=GradientWithin(_digamma_error, of="alpha k"),
        script="""
            sample, alpha, beta = map(array, [np.ones((1, 1)), np.array([1.5]), np.ones(1)])
            alpha.attach_grad()
            with mx.autograd.record():
                y = call("_random_pdf_gamma", sample, alpha, beta, is_log=True)
            y.backward()
            close(alpha.grad, [-0.03648997397857652], rtol=1e-12)
        """,
    ),
]
