"""Activation functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.shared import storages
from opcfg.catalog.shared.templates import WIDE, M, along, elementwise_shapes, pinned, single
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import require, undefined_where
from opcfg.spec import DROP, EXACT, POINTWISE, UNIT_SCALE, Op, each, normal, rows
from opcfg.spec.accuracy import Accuracy
from opcfg.spec.op import NoGradient

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554804934, 1.6732632423543772848


def softplus(x: Array) -> Array:
    return np.logaddexp(0, x)


def gated(x: Array, gate: Array) -> Array:
    """`x * gate`, for a gate that closes faster than x falls. At -inf, 0 and NaN are both fair."""
    return undefined_where(x == -np.inf, x * gate)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: scipy.special.expit(x),
    "log_sigmoid": lambda x: -softplus(-x),
    "tanh": np.tanh,
    "softrelu": softplus,
    "softsign": lambda x: undefined_where(np.isinf(x), x / (1 + np.abs(x))),
    "mish": lambda x: gated(x, np.tanh(softplus(x))),
}


def leaky_relu(
    data: Array,
    gamma: Array | None = None,
    act_type: str = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Array:
    if act_type == "gelu":
        return gated(data, scipy.special.ndtr(data))
    if act_type == "selu":
        return _SELU_SCALE * np.where(data > 0, data, _SELU_ALPHA * np.expm1(data))
    if act_type == "elu":
        return np.where(data > 0, data, single(slope) * np.expm1(data))
    factor: Array | float = single(slope)
    if act_type == "rrelu":
        factor = (single(lower_bound) + single(upper_bound)) / 2
    elif gamma is not None:
        require(gamma.ndim in (1, data.ndim), "gamma is a vector, or has the rank of the data")
        factor = along(gamma, min(1, data.ndim - 1), data.ndim) if gamma.ndim == 1 else gamma
        factor = np.broadcast_to(factor, data.shape)  # The data is not broadcast to gamma.
    return np.where(data > 0, data, factor * data)


def randomized_leaky_relu(data: Array, training: bool, **args: Any) -> tuple[Array, Array]:
    """In training the slopes are random. The second output holds them."""
    out = undefined_where(training and data < 0, leaky_relu(data, **args))
    return out, np.ma.masked_all(data.shape)


def accuracy_of(act_type: str) -> Accuracy:
    return POINTWISE if act_type in ("relu", "tanh", "softsign") else UNIT_SCALE


activation = Op(
    "Activation",
    args={"data": normal(M, WIDE), "act_type": each(*ACTIVATIONS)},
    variations={"shapes": {"data": elementwise_shapes(), "act_type": each("relu", "tanh")}},
    reference=lambda data, act_type: ACTIVATIONS[act_type](data),
    accuracy=accuracy_of,
)
leaky = Op(
    "LeakyReLU",
    args={"data": normal(M, WIDE), "act_type": each("leaky", "elu", "gelu", "selu")},
    variations={
        "shapes": {"data": elementwise_shapes()},
        "slope": {"slope": each(1.5, -0.5), "act_type": each("leaky", "elu")},
        "prelu": {
            "act_type": "prelu",
            "data,gamma": rows(
                channels=(normal(2, M, 4, 5), normal(M)),
                shared=(normal(M, WIDE), normal(1)),
                full=(normal(M, WIDE), normal(M, WIDE)),
            ),
        },
    },
    illegal={"wrong-gamma": {"act_type": "prelu", "gamma": normal(4)}},
    reference=leaky_relu,
    accuracy=UNIT_SCALE,
)


def clipped(data: Array, a_min: float, a_max: float) -> Array:
    """The documented max(min(x, a_max), a_min), which is a_min if the ends are crossed."""
    return np.clip(data, single(a_min), single(max(a_min, a_max)))


clip = Op(
    "clip",
    args={
        "a_min,a_max": rows(around=(-0.5, 1.25), from_zero=(0, 1.25)),
        "data": normal(M, WIDE, edges=(1.25,)),
    },
    variations={
        "crossed": {"a_min,a_max": (0.75, -0.5), "data": pinned(normal(3, WIDE))},
        "above-zero": {"a_min,a_max": (0.25, 1.25)},
    },
    reference=clipped,
    sparse=storages.of_clip,
    accuracy=EXACT,
)

ENTRIES = [
    activation,
    leaky,
    clip,
    Op(
        "LeakyReLU.rrelu",
        operator="LeakyReLU",
        args={
            "data": normal(M, WIDE),
            "act_type": "rrelu",
            "lower_bound,upper_bound": rows(default=DROP, wide=(0.25, 0.75)),
        },
        reference=randomized_leaky_relu,
        accuracy=POINTWISE,
        differentiable=NoGradient("it crashes in training, where its slopes are random"),
    ),
]
