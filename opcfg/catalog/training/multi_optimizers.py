"""Optimizer updates of several weights at once, whose tensors all come in one list."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opcfg.catalog.shared.templates import WIDE, M, pinned
from opcfg.catalog.training import optimizers
from opcfg.catalog.training.optimizers import BETAS, MOMENTUM, New, Rule, apply, states
from opcfg.numerics.arrays import Array
from opcfg.spec import DROP, Op, Tensor, constant, rows
from opcfg.spec.op import NO_BACKWARD

SHAPES = ((M, WIDE), (5,))
MANY = 64
"""As many weights as a small network has."""
RATES, DECAYS = (0.25, 0.5), (0.125, 0.0625)
_FOR_EACH = {"lrs": "lr", "learning_rates": "lr", "wds": "wd", "etas": "eta", "step_count": "t"}
"""The attributes with a value for each weight, and their names in a rule."""


_UNBOUNDED = {"unbounded": {"lower_bound,upper_bound": (0, 0)}}
_VARIATIONS: dict[Rule, dict[str, Any]] = {
    optimizers.lamb: {**_UNBOUNDED, "uncorrected": {"bias_correction": False}},
    optimizers.lans: _UNBOUNDED,
}


def _tensors(shape: tuple[int, ...], kept: str, is_mixed: bool) -> dict[str, Tensor]:
    tensors = states(shape, "weight grad") | states(shape, kept, "float32" if is_mixed else None)
    if is_mixed:  # The two copies agree, as either may give the weight's norm.
        weight = Tensor(shape, _eighths, "eighths", role="fixed")
        tensors |= {"weight": weight, "weight32": replace(weight, dtype="float32")}
    return tensors


def _eighths(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return (np.arange(np.prod(shape)) * 7 % 23 - 11).reshape(shape) / 8


def several(
    name: str,
    rule: Rule,
    kept: str,
    args: dict[str, Any],
    shapes: Sequence[tuple[int, ...]],
    **trailing: Tensor,
) -> Op:
    """Each weight comes with its gradient and states. `trailing` follows them all."""
    is_mixed = "mp_" in name
    kept += " weight32" * is_mixed
    names = ["weight", "grad", *kept.split()]
    tensors = [tensor for shape in shapes for tensor in _tensors(shape, kept, is_mixed).values()]

    def each_update(data: tuple[Array, ...], **given: Any) -> list[tuple[New, New]]:
        given |= dict(zip(trailing, data[len(tensors) :], strict=True))
        updates = []
        for n in range(len(shapes)):
            old = dict(zip(names, data[n * len(names) :], strict=False))
            own = {_FOR_EACH[key]: values[n] for key, values in given.items() if key in _FOR_EACH}
            updates.append(
                (old, apply(rule, {**given, **own, **old}, rule is optimizers.adabelief))
            )
        return updates

    def inputs_after(data: tuple[Array, ...], **given: Any) -> list[Array]:
        after = [
            (new if key in kept.split() else old)[key]
            for old, new in each_update(data, **given)
            for key in names
        ]
        return [*after, *data[len(tensors) :]]

    return Op(
        name,
        args={"data": (*tensors, *trailing.values()), **args},
        variations={"clip": {"clip_gradient": 0.125}, **_VARIATIONS.get(rule, {})},
        reference=lambda **given: [new["weight"] for _, new in each_update(**given)],
        updates={"data": inputs_after},
        dtypes=["float16"] if is_mixed else ["float32"],
        mixed=is_mixed,
        in_place=range(0, len(tensors), len(names)),
        differentiable=NO_BACKWARD,
    )


def both(
    prefix: str, name: str, rule: Rule, kept: str, args: dict[str, Any], **trailing: Tensor
) -> list[Op]:
    """In one precision, and with a float32 copy of float16 weights."""
    return [
        several(f"{prefix}{mixed}{name}_update", rule, kept, args, SHAPES, **trailing)
        for mixed in ("_", "_mp_")
    ]


def many(name: str, rule: Rule, kept: str, args: dict[str, Any], **trailing: Tensor) -> Op:
    """It is about the count alone, so its tensors get no general inputs."""
    lists = {key: values * (MANY // 2) for key, values in args.items() if key in _FOR_EACH}
    entry = several(
        name, rule, kept, {**args, **lists, "num_weights": MANY}, [(3,)] * MANY, **trailing
    )
    data = tuple(map(pinned, entry.args["data"]))
    return replace(
        entry, name=f"{name}.many", operator=name, args={**entry.args, "data": data}, variations={}
    )


PRELOADED = {"num_weights": 2, "rescale_grad": 0.5}
LISTED = {**PRELOADED, "lrs": RATES, "wds": DECAYS}
TENSORS = {"lrs": constant(RATES, dtype="float32"), "wds": constant(DECAYS, dtype="float32")}
ADAM = {**LISTED, **BETAS, "rescale_grad": DROP, "etas": (1.5, 0.75)}
RESCALE = constant([0.5], dtype="float32")
_HALVES = constant([0.5] * MANY, dtype="float32")
LAYERWISE = {
    **BETAS,
    "num_tensors,rescale_grad": (2, 0.5),
    "learning_rates,wds,step_count": (RATES, DECAYS, (3, 1)),
    "lower_bound,upper_bound": rows(free=DROP, bounded=(3, 4)),
}

ENTRIES = [
    *both("multi", "sgd", optimizers.sgd, "", LISTED),
    *both("multi", "sgd_mom", optimizers.sgd, "mom", LISTED | MOMENTUM),
    *both("preloaded_multi", "sgd", optimizers.sgd, "", PRELOADED, **TENSORS),
    *both("preloaded_multi", "sgd_mom", optimizers.sgd, "mom", PRELOADED | MOMENTUM, **TENSORS),
    *both("_multi", "adamw", optimizers.adamw, "mean var", ADAM, rescale_grad=RESCALE),
    *both("_multi", "adabelief", optimizers.adabelief, "mean var", ADAM, rescale_grad=RESCALE),
    *both("_multi", "lamb", optimizers.lamb, "mean var", LAYERWISE),
    *both("_multi", "lans", optimizers.lans, "mean var", LAYERWISE),
    many("multi_sgd_update", optimizers.sgd, "", LISTED),
    many("preloaded_multi_sgd_update", optimizers.sgd, "", PRELOADED, lrs=_HALVES, wds=_HALVES),
    many("_multi_adamw_update", optimizers.adamw, "mean var", ADAM, rescale_grad=RESCALE),
    many("_multi_adabelief_update", optimizers.adabelief, "mean var", ADAM, rescale_grad=RESCALE),
]
