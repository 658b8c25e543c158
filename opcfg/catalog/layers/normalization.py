"""Normalisation layers."""

import math
from collections.abc import Callable

import numpy as np

from opcfg.catalog.shared.templates import WIDE, K, N, along, pinned, single
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import require
from opcfg.spec import DROP, Axis, Op, derived, each, normal, positive, rows
from opcfg.spec.args import call_by_name

B = Axis("B", 4, least=1)
SPREAD = Axis("K", 5, least=2)
"""Two values always normalise to -1 and 1, so their gradient is nothing but rounding."""


def layer_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> tuple[Array, ...]:
    mean = data.mean(axis, keepdims=True)
    deviation = np.sqrt(data.var(axis, keepdims=True) + single(eps))
    out = (data - mean) / deviation * along(gamma, axis, data.ndim) + along(beta, axis, data.ndim)
    return (out, mean, deviation) if output_mean_var else (out,)


def _moments(data: Array, axis: int) -> tuple[Array, Array]:
    others = tuple(other for other in range(data.ndim) if other != axis % data.ndim)
    return data.mean(others), data.var(others)


def batch_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    moving_mean: Array,
    moving_var: Array,
    training: bool,
    axis: int = 1,
    eps: float = 1e-3,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
) -> tuple[Array, ...]:
    require(beta.size == data.shape[axis], "each channel has its own parameters")
    learns = training and not use_global_stats
    mean, variance = _moments(data, axis) if learns else (moving_mean, moving_var)
    inverse = 1 / np.sqrt(variance + single(eps))
    scale = inverse if fix_gamma else inverse * gamma
    centred = data - along(mean, axis, data.ndim)
    out = centred * along(scale, axis, data.ndim) + along(beta, axis, data.ndim)
    return (out, mean, inverse) if output_mean_var else (out,)


def _moving(statistic: str) -> Callable[..., Array]:
    def update(
        data: Array,
        moving_mean: Array,
        moving_var: Array,
        training: bool,
        axis: int = 1,
        momentum: float = 0.9,
        use_global_stats: bool = False,
    ) -> Array:
        old = {"mean": moving_mean, "var": moving_var}[statistic]
        new = dict(zip(("mean", "var"), _moments(data, axis), strict=True))[statistic]
        kept = single(momentum) if training and not use_global_stats else 1
        return old if kept == 1 else old * kept + new * (1 - kept)

    return update


def batch_norm_relu(training: bool, **args: object) -> tuple[Array, ...]:
    out, *statistics = call_by_name(batch_norm, {**args, "training": training})
    return np.maximum(out, 0), *statistics


def group_norm(
    data: Array,
    gamma: Array,
    beta: Array,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> tuple[Array, ...]:
    """MXNet 1 has a gamma and a beta for each group, and MXNet 2 for each channel."""
    groups = data.reshape(len(data), num_groups, math.prod(data.shape[1:]) // num_groups)
    mean, deviation = groups.mean(2), np.sqrt(groups.var(2) + single(eps))
    out = ((groups - mean[..., None]) / deviation[..., None]).reshape(data.shape)
    scale, offset = (along(p.repeat(data.shape[1] // len(p)), 1, data.ndim) for p in (gamma, beta))
    return (out * scale + offset, mean, deviation)[: 3 if output_mean_var else 1]


def l2_normalize(data: Array, mode: str, eps: float = 1e-10) -> Array:
    axes = {"channel": (1,), "spatial": range(2, data.ndim), "instance": range(1, data.ndim)}[mode]
    return data / np.sqrt(np.sum(data**2, tuple(axes), keepdims=True) + single(eps))


def local_response_norm(
    data: Array, nsize: int, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2
) -> Array:
    """As documented, the window reaches nsize / 2 channels to each side."""
    squares = np.pad(data**2, [(0, 0), (nsize // 2, nsize // 2), *[(0, 0)] * (data.ndim - 2)])
    near = sum(squares[:, start : start + data.shape[1]] for start in range(nsize // 2 * 2 + 1))
    return data * (single(knorm) + single(alpha) / nsize * near) ** -single(beta)


batch_normalization = Op(
    "BatchNorm",
    args={
        "data": rows(
            image=normal(B, 3, 2, 5),
            blocked=normal(2, 16, 3, 5),
            matrix=normal(B, WIDE),
            volume=normal(2, 3, 2, 4, 3),
        ),
        "gamma": normal(),
        "beta": normal(),
        "moving_mean": normal(),
        "moving_var": positive(),
        "fix_gamma": each(False, True),
    },
    variations={
        "axis": {"axis": each(0, 2, 3, -1), "use_global_stats": each(False, True)},
        "eps": {"eps": 0.25},
        "momentum": {"momentum": 0.5},
        "global": {"use_global_stats": True, "fix_gamma": each(False, True)},
        "statistics": {"output_mean_var": True},
    },
    illegal={"wrong-gamma": {"gamma": normal(4)}, "axis": {"axis": 4}},
    reference=batch_norm,
    returns=lambda data, gamma: (data, gamma, gamma),
    updates={"moving_mean": _moving("mean"), "moving_var": _moving("var")},
    differentiable=1,
)

ENTRIES = [
    batch_normalization,
    Op(
        "_contrib_BatchNormWithReLU",
        based_on=batch_normalization,
        reference=batch_norm_relu,
    ),
    Op(
        "LayerNorm",
        args={
            "data,axis": rows(
                last=(normal(N, 3, K), -1),
                middle=(normal(N, K, 4), 1),
                first=(normal(K, WIDE), 0),
                negative=(normal(2, 3, K, 2), -2),
                vector=(normal(WIDE), DROP),
            ),
            "gamma": normal(),
            "beta": normal(),
        },
        variations={
            "eps": {"eps": 0.25},
            "statistics": {"output_mean_var": True, "axis": each(-1, 1)},
            # oneDNN takes over from 1,024 rows of 1,024 elements.
            "large": {"data": normal(1024, 1024), "output_mean_var": each(False, True)},
        },
        illegal={"wrong-gamma": {"gamma": normal(4)}, "axis": {"axis": 3}},
        reference=layer_norm,
        differentiable=1,
    ),
    Op(
        "LRN",
        args={
            "data": rows(image=normal(N, K, 3, 2), blocked=normal(2, 16, 3, 5)),
            "nsize": each(3, 5),
            "alpha": 0.5,  # the default changes the data by too little to show a fault
        },
        variations={
            "defaults": {"alpha": DROP},
            "shape": {"beta": 0.5, "knorm": 1.5},
            "one": {"nsize": 1},
            "even": {"data": pinned(normal(2, 7, 3, 2)), "nsize": 4},
        },
        illegal={"even": {"nsize": 2}, "rank": {"data": normal(2, 5, 3)}},
        reference=local_response_norm,
    ),
    *(
        Op(
            name,
            based_on=batch_normalization,
            args={"data": rows(image=normal(B, 3, 2, 5), matrix=normal(B, WIDE)), **extra},
            variations={"axis": DROP},
            illegal={"axis": DROP},
            reference=batch_norm,
            dtypes=["float32"],
        )
        for name, extra in (
            ("BatchNorm_v1", {}),
            # The key names buffers that every operator with that key shares.
            ("_contrib_SyncBatchNorm", {"key": derived(lambda data: f"channels{data.shape[1]}")}),
        )
    ),
    Op(
        "GroupNorm",
        args={
            "data": rows(image=normal(N, 6, 2, SPREAD), line=normal(2, 6, WIDE)),
            "num_groups": each(2, 1, 6),
            "gamma": normal(),
            "beta": normal(),
        },
        variations={"eps": {"eps": 0.25}, "statistics": {"output_mean_var": True}},
        illegal={"groups": {"num_groups": each(4, 0), "gamma,beta": (normal(6), normal(6))}},
        reference=group_norm,
        differentiable=1,
    ),
    Op(
        "InstanceNorm",
        args={
            "data": rows(image=normal(N, 3, 2, SPREAD), line=normal(2, 3, WIDE)),
            "gamma": normal(),
            "beta": normal(),
        },
        variations={"eps": {"eps": 0.25}},
        illegal={"wrong-gamma": {"gamma": normal(4)}},
        reference=lambda data, gamma, beta, eps=1e-3: group_norm(
            data, gamma, beta, len(gamma), eps
        ),
    ),
    Op(
        "L2Normalization",
        args={
            "data": rows(image=normal(N, 3, 2, K), line=normal(2, 3, WIDE)),
            "mode": each("instance", "channel", "spatial"),
        },
        variations={"eps": {"eps": 0.25}, "matrix": {"data": normal(N, K)}},
        reference=l2_normalize,
    ),
]
