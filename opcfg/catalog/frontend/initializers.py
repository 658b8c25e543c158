"""The initializers, as a parameter's own and as the default that a network passes to it."""

import math
from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry
from opcfg.catalog.shared.distributions import QUANTILES, band
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import Between
from opcfg.spec import EXACT, Op, each, tolerance

_INITIALIZED = """
init = mx.init.{}(**keywords)
parameter = mx.gluon.Parameter("dense_weight", shape=shape, init=None if as_default else init)
parameter.initialize(**({{"default_init": init}} if as_default else {{}}))
y = parameter.data().asnumpy()
"""


def initializer(name: str, signature: str, reference: Any, result: str = "y", **stated: Any) -> Op:
    required, _, keywords = signature.partition(";")
    return entry(
        f"init.{name}",
        f"shape {required}; as_default? {keywords}",
        _INITIALIZED.format(name) + result,
        front={"arrays": "gluon", "target": f"init.{name}"},
        reference=reference,
        returns=lambda: "float32",
        table={"as_default": True, "shape": (3, 4)},
        **{"accuracy": EXACT, **stated},
    )


def drawn(name: str, keywords: str, reference: Any, **stated: Any) -> Op:
    """Each shape holds `DRAWS` elements."""
    stated |= {"shape": each((32, 512), (8, 32, 4, 16)), "random": True}
    return initializer(name, f"; {keywords}", reference, "np.sort(y, None)", **stated)


def _xavier(
    shape: tuple[int, ...],
    rnd_type: str = "uniform",
    factor_type: str = "avg",
    magnitude: float = 3,
) -> Between:
    fans = {"out": shape[0], "in": shape[1], "avg": (shape[0] + shape[1]) / 2}
    scale = math.sqrt(magnitude / (fans[factor_type] * math.prod(shape[2:])))
    is_even = rnd_type == "uniform"
    return band(QUANTILES["uniform" if is_even else "normal"], -scale * is_even, scale)


def _bilinear(shape: tuple[int, ...]) -> Array:
    """A tent that falls to 0 at a distance of the factor of upsampling."""
    size = shape[-1]
    tent = 1 - np.abs(np.arange(size) - (size - 1) / 2) / math.ceil(size / 2)
    return np.broadcast_to(np.outer(tent, tent), shape)


_FANS = each("in", "out")
ENTRIES = [
    initializer("Zero", "", lambda shape: np.zeros(shape)),
    initializer("One", "", lambda shape: np.ones(shape)),
    initializer("Constant", "value!", lambda shape, value: np.full(shape, value), value=2.5),
    initializer(
        "LSTMBias",
        "; forget_bias",
        lambda forget_bias=1.0: np.repeat([0, forget_bias, 0, 0], 3),
        shape=(12,),
        forget_bias=2.5,
    ),
    initializer("Bilinear", "", _bilinear, shape=each((2, 1, 4, 4), (1, 2, 5, 5))),
    initializer(
        "Orthogonal",
        "; scale rand_type",
        lambda shape, scale=1.414: scale**2 * np.eye(min(shape[0], math.prod(shape[1:]))),
        "y = y.reshape(len(y), -1)\ny @ y.T if len(y) <= y.shape[1] else y.T @ y",
        shape=each((3, 5), (5, 3), (3, 2, 2)),
        scale=0.5,
        rand_type="normal",
        random=True,
        accuracy=tolerance(atol=2 * 5 * 2 * 2**-21, reason="4 ulp a row in each of two factors"),
    ),
    drawn(
        "Uniform", "scale", lambda scale=0.07: band(QUANTILES["uniform"], -scale, scale), scale=2.5
    ),
    drawn("Normal", "sigma", lambda sigma=0.01: band(QUANTILES["normal"], 0, sigma), sigma=2.5),
    drawn(
        "Xavier",
        "rnd_type factor_type magnitude",
        _xavier,
        rnd_type="gaussian",
        factor_type=_FANS,
        magnitude=0.5,
    ),
    drawn(
        "MSRAPrelu",
        "factor_type slope",
        lambda shape, factor_type="avg", slope=0.25: _xavier(
            shape, "gaussian", factor_type, 2 / (1 + slope**2)
        ),
        factor_type=_FANS,
        slope=2,
    ),
]
