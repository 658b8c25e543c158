"""Softmax and its relatives."""

import math

import numpy as np

from opcfg.catalog.shared.templates import WIDE, K, N, along, pinned
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import require, undefined_where
from opcfg.spec import DROP, Op, constant, derived, each, indices, normal, rows


def log_softmax(data: Array, axis: int = -1, temperature: float = 1) -> Array:
    shifted = (data - data.max(axis, keepdims=True)) / temperature
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def masked_softmax(data: Array, mask: Array, axis: int = -1, temperature: float = 1) -> Array:
    shares = np.exp(log_softmax(np.where(mask, data, -np.inf), axis, temperature))
    shares = np.where(mask, shares, 0)
    return undefined_where(np.isnan(shares) & (data == -np.inf), shares)  # 0 is fair too


def softmax(
    data: Array, length: Array | None = None, axis: int = -1, temperature: float = 1
) -> Array:
    if length is None:
        return np.exp(log_softmax(data, axis, temperature))
    positions = along(np.arange(data.shape[axis]), axis, data.ndim)
    return masked_softmax(data, positions < np.expand_dims(length, axis), axis, temperature)


def masked_log_softmax(data: Array, mask: Array, axis: int = -1, temperature: float = 1) -> Array:
    logs = np.where(mask, log_softmax(np.where(mask, data, -np.inf), axis, temperature), -np.inf)
    return undefined_where(np.isnan(logs) & (data == -np.inf), logs)  # -inf is fair too


def softmax_of_instances(data: Array) -> Array:
    require(data.ndim > 1, "a vector may be one instance or many")
    return softmax(data.reshape(len(data), math.prod(data.shape[1:]))).reshape(data.shape)


over_an_axis = Op(
    "over_an_axis",
    abstract=True,
    args={
        "data,axis": rows(
            last=(normal(N, 3, K), -1),
            wide=(normal(3, WIDE), DROP),
            first=(normal(K, WIDE), 0),
            middle=(normal(2, K, 4, 3), 1),
            negative=(normal(2, 3, K, 2), -2),
            vector=(normal(K), 0),
        )
    },
    variations={"temperature": {"temperature": each(0.5, 4), "axis": each(-1, 1)}},
    illegal={"axis": {"axis": each(3, -4)}},
)
logarithmic = Op(
    "log_softmax",
    based_on=over_an_axis,
    variations={
        "result": {"dtype": each("float32", "float64")},
        "narrower": {"data,dtype": (pinned(normal(2, 3, 5)), "float16")},
    },
    reference=log_softmax,
    returns=lambda data, dtype=None: dtype or data,
)
plain = Op(
    "softmax",
    based_on=logarithmic,
    variations={
        "length": {
            "use_length": True,
            "axis": each(-1, 1),
            "length": derived(
                lambda data, axis: indices(
                    tuple(np.delete(np.array(data.shape, object), axis)),
                    high=data.shape[axis] + 1,
                    dtype="int32",
                )
            ),
            "temperature": each(DROP, 2),
        },
        "overlong": {
            "data,use_length": (pinned(normal(3, 5)), True),
            "length": constant([2, 7, 5], dtype="int32", role="index"),
        },
    },
    reference=softmax,
)

ENTRIES = [
    plain,
    logarithmic,
    Op(
        "masked_softmax",
        based_on=over_an_axis,
        args={"mask": derived(lambda data: indices(data.shape, high=3, dtype="bool"))},
        variations={
            "broadcast": {
                "data": normal(2, 3, 4, K),
                "mask": each(
                    keys=indices(2, 1, 1, K, high=3, dtype="bool"),
                    rows=indices(2, 3, 4, 1, high=3, dtype="bool"),
                ),
            },
            # Without the shift by the maximum, keeping exp() finite is the caller's job.
            "unshifted": {"normalize": False, "data": normal(N, 3, K, domain=(-2, 2))},
        },
        reference=masked_softmax,
    ),
    Op(
        "softmin",
        based_on=logarithmic,
        reference=lambda data, axis=-1, temperature=1: softmax(-data, None, axis, temperature),
    ),
    Op("masked_log_softmax", based_on="masked_softmax", reference=masked_log_softmax),
    Op(
        "SoftmaxActivation",
        args={
            "data,mode": rows(
                matrix=(normal(N, K), "instance"),
                image=(normal(N, 3, 2, 2), "instance"),
                channel=(normal(N, K, 3, 2), "channel"),
            )
        },
        reference=lambda data, mode: (
            softmax(data, None, 1) if mode == "channel" else softmax_of_instances(data)
        ),
    ),
]
