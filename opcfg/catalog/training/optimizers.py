"""Optimizer updates. A rule gives the new weight as "weight", and each new state by its name."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from opcfg.catalog.shared.templates import WIDE, M, Maker, pinned
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import require, undefined_where
from opcfg.spec import DROP, EXACT, Op, Tensor, constant, dtypes, each, normal, positive, rows
from opcfg.spec.args import call_by_name
from opcfg.spec.op import NO_BACKWARD

New = dict[str, Array]
Rule = Callable[..., New]


def clipped(values: Array, limit: float) -> Array:
    return np.clip(values, -limit, limit) if limit > 0 else values


def apply(rule: Rule, args: Mapping[str, Any], decays_first: bool = False) -> New:
    """Gives the rule `g`, the gradient rescaled and clipped, and `decayed`, that plus decay."""
    weight = args.get("weight32", args["weight"])
    limit = args.get("clip_gradient", args.get("clip_grad", -1))
    scaled, decay = (
        args.get("grad", 0) * np.squeeze(args.get("rescale_grad", 1)),
        args.get("wd", 0) * weight,
    )
    g = clipped(scaled, limit)
    decayed = clipped(scaled + decay, limit) if decays_first else g + decay
    new = call_by_name(rule, {"g": g, **args, "weight": weight, "decayed": decayed})
    if args.get("lazy_update"):  # Rows that a sparse gradient lacks are left alone.
        new = {
            key: np.where(args["grad"].any(1, keepdims=True), new[key], args.get(key, 0))
            for key in new
        }
    if (
        isinstance(args.get("rescale_grad"), np.ndarray)
        and not 0 < abs(args["rescale_grad"]) < np.inf
    ):
        new = {key: args.get(key, weight) for key in new}  # Documented: the update is skipped.
    # An infinite weight less its decay is infinite or NaN, as the terms are grouped.
    new["weight"] = undefined_where(np.isinf(weight), new["weight"])
    return {"weight32": new["weight"], **new}


def blend(old: Array, new: Array, kept: float) -> Array:
    """kept * old + (1 - kept) * new, in the form that cancels more, as some kernels have it."""
    return np.where(np.isfinite(new), kept * (old - new) + new, kept * old + (1 - kept) * new)


def sgd(weight: Array, decayed: Array, lr: float, mom: Any = 0, momentum: float = 0) -> New:
    mom = momentum * mom - lr * decayed
    return {"weight": weight + mom, "mom": mom}


def nesterov(weight: Array, decayed: Array, lr: float, mom: Array, momentum: float) -> New:
    """As documented, the state is what the weight loses."""
    mom = momentum * mom + lr * decayed
    return {"weight": weight - momentum * mom - lr * decayed, "mom": mom}


def sign_sgd(weight: Array, grad: Array, lr: float, rescale_grad: float = 1, wd: float = 0) -> New:
    return {"weight": (1 - lr * wd) * weight - lr * np.sign(rescale_grad * grad)}


def signum(
    weight: Array, decayed: Array, mom: Array, lr: float, momentum: float, wd_lh: float
) -> New:
    mom = blend(mom, decayed, momentum)
    return {"weight": (1 - lr * wd_lh) * weight - lr * np.sign(mom), "mom": mom}


def _moments(g: Array, mean: Array, var: Array, beta1: float, beta2: float) -> New:
    return {"mean": blend(mean, g, beta1), "var": blend(var, g**2, beta2)}


def adam(
    weight: Array,
    decayed: Array,
    mean: Array,
    var: Array,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> New:
    new = _moments(decayed, mean, var, beta1, beta2)
    return {**new, "weight": weight - lr * new["mean"] / (np.sqrt(new["var"]) + epsilon)}


def adam_at_rest(weight: Array, mean: Array, var: Array, epsilon: float, wd: float = 0) -> Array:
    require(not wd, "decay moves even a weight that has no gradient")
    return weight - mean / (np.sqrt(var) + epsilon)


def adamw(
    weight: Array,
    g: Array,
    mean: Array,
    var: Array,
    lr: float,
    eta: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    wd: float = 0,
) -> New:
    return adam(weight - eta * wd * weight, g, mean, var, eta * lr, beta1, beta2, epsilon)


def adabelief(
    weight: Array,
    decayed: Array,
    mean: Array,
    var: Array,
    lr: float,
    eta: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> New:
    mean = blend(mean, decayed, beta1)
    var = blend(var, (decayed - mean) ** 2, beta2) + epsilon
    return {"weight": weight - eta * lr * mean / (np.sqrt(var) + epsilon), "mean": mean, "var": var}


def rmsprop(
    weight: Array,
    decayed: Array,
    n: Array,
    lr: float,
    rho: float,
    epsilon: float,
    clip_weights: float = -1,
) -> New:
    n = blend(n, decayed**2, rho)
    return {
        "weight": clipped(weight - lr * decayed / np.sqrt(n + epsilon), clip_weights),
        "n": n,
    }


def centred_rmsprop(
    weight: Array,
    decayed: Array,
    n: Array,
    g: Array,
    delta: Array,
    lr: float,
    rho: float,
    momentum: float,
    epsilon: float,
    clip_weights: float = -1,
) -> New:
    n, g = blend(n, decayed**2, rho), blend(g, decayed, rho)
    delta = momentum * delta - lr * decayed / np.sqrt(n - g**2 + epsilon)
    return {"weight": clipped(weight + delta, clip_weights), "n": n, "g": g, "delta": delta}


def adagrad(weight: Array, g: Array, history: Array, lr: float, epsilon: float) -> New:
    history = history + g**2
    return {"weight": weight - lr * g / np.sqrt(history + epsilon), "history": history}


def group_adagrad(
    weight: Array, g: Array, history: Array, lr: float, epsilon: float, release: int
) -> New:
    """Each release documents its own place for epsilon."""
    history = history + np.mean(g**2, 1, keepdims=True)
    root = np.sqrt(history + epsilon) if release == 1 else np.sqrt(history) + epsilon
    return {"weight": weight - lr * g / root, "history": history}


def ftrl(
    weight: Array,
    g: Array,
    z: Array,
    n: Array,
    lr: float,
    lamda1: float,
    beta: float,
    wd: float = 0,
) -> New:
    z, n = z + g - (np.sqrt(n + g**2) - np.sqrt(n)) * weight / lr, n + g**2
    shrunk = np.sign(z) * np.maximum(np.abs(z) - lamda1, 0)
    return {"weight": -shrunk / ((beta + np.sqrt(n)) / lr + wd), "z": z, "n": n}


def ftml(
    weight: Array,
    decayed: Array,
    d: Array,
    v: Array,
    z: Array,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    t: int,
) -> New:
    v = blend(v, decayed**2, beta2)
    new_d = (1 - beta1**t) / lr * (np.sqrt(v / (1 - beta2**t)) + epsilon)
    z = beta1 * z + (1 - beta1**t) * decayed - (new_d - beta1 * d) * weight
    return {"weight": -z / new_d, "d": new_d, "v": v, "z": z}


def lamb_direction(
    weight: Array,
    g: Array,
    mean: Array,
    var: Array,
    beta1: float,
    beta2: float,
    epsilon: float,
    t: int,
    wd: float,
    bias_correction: bool = True,
) -> New:
    """The first half of LAMB, whose output is the direction of the step."""
    new = _moments(g, mean, var, beta1, beta2)
    first, second = (1 - beta**t * bias_correction for beta in (beta1, beta2))
    return {
        **new,
        "weight": new["mean"] / first / (np.sqrt(new["var"] / second) + epsilon) + wd * weight,
    }


def trusted_step(
    weight: Array,
    g: Array,
    r1: Any,
    r2: Any,
    lr: float,
    lower_bound: float = 0,
    upper_bound: float = np.inf,
) -> New:
    r1 = np.clip(r1, lower_bound, upper_bound if upper_bound > 0 else np.inf)
    return {"weight": weight - lr * g * (r1 / r2 if r1 and r2 else 1)}


def lamb(weight: Array, **args: Any) -> New:
    new = call_by_name(lamb_direction, {"weight": weight, **args})
    norms = {"r1": np.linalg.norm(weight), "r2": np.linalg.norm(new["weight"])}
    return new | call_by_name(trusted_step, {**args, **norms, "weight": weight, "g": new["weight"]})


def lans(weight: Array, grad: Array, **args: Any) -> New:
    """Two steps of LAMB, with and without momentum, on a gradient of norm 1."""
    g = clipped(grad / np.linalg.norm(grad), args.get("clip_gradient", -1))
    with_momentum = lamb(weight, **{**args, "g": g})
    without = lamb(weight, **{**args, "g": g, "beta1": 0})
    return {
        **with_momentum,
        "weight": blend(with_momentum["weight"], without["weight"], args["beta1"]),
    }


def states(shape: tuple[int, ...], names: str, dtype: str | None = None) -> dict[str, Tensor]:
    """States of the weight's shape. Those that hold squares are positive."""
    makers: dict[str, Maker] = dict.fromkeys(("var", "n", "v", "history"), positive)
    makers["g"] = partial(normal, scale=0.15, role="fixed")  # a mean, whose square stays below n
    return {name: makers.get(name, normal)(shape, dtype=dtype) for name in names.split()}


def optimizer(
    name: str, rule: Rule, kept: str = "", args: Any = None, decays_first: Any = (), **facts: Any
) -> Op:
    """`kept` names the states, and `decays_first` the releases that clip after adding decay."""
    is_mixed = "mp_" in name
    kept += " weight32" * is_mixed

    def part(key: str) -> Callable[..., Array]:
        return lambda release, **given: apply(
            rule, {**given, "release": release}, release in decays_first
        )[key]

    tensors = {
        **states((M, WIDE), "weight grad"),
        **states((M, WIDE), kept, "float32" if is_mixed else None),
    }
    usual: dict[str, Any] = {
        "variations": STEP_VARIATIONS,
        "updates": {state: part(state) for state in kept.split()},
        "dtypes": ["float16"] if is_mixed else dtypes.FLOATS[:2],
        "mixed": is_mixed,
    }
    return Op(
        name,
        args={**tensors, "lr": 0.25, "wd": 0.125, "rescale_grad": 0.5, **(args or {})},
        illegal={"shapes": {"weight": normal(2, 5)}},
        reference=part("weight"),
        differentiable=NO_BACKWARD,
        **usual | facts,
    )


STEP_VARIATIONS: dict[str, Any] = {"clip": {"clip_gradient": each(0.375, 0)}}


def _pinned_step(kept: str = "") -> dict[str, Tensor]:
    return {key: pinned(t) for key, t in states((3, WIDE), f"weight grad {kept}").items()}


def _unclipped(kept: str) -> dict[str, Any]:
    return {"unclipped": {**_pinned_step(kept), "clip_weights": 0}}


SIGNS: dict[str, Any] = {
    "ascent": {**_pinned_step(), "rescale_grad": -0.5},
    "diverged": {"weight": pinned(normal(2)), "grad": pinned(constant([np.nan, 1]))},
}
SKIPPING: dict[str, Any] = {
    **STEP_VARIATIONS,
    "skipped": {**_pinned_step("mean var"), "rescale_grad": constant([np.nan], dtype="float32")},
}
_ZEROS = constant(np.zeros((3, WIDE)), dtype="float16")
MOMENTUM = {"momentum": 0.75}
BETAS = {"beta1,beta2,epsilon": (0.75, 0.875, 0.0625)}
SCALED_BY_TENSOR = {**BETAS, "eta": 1.5, "rescale_grad": constant([0.5], dtype="float32")}
RMS = {"rho,epsilon": (0.75, 0.0625), "clip_weights": each(DROP, 0.875)}
DIRECTION = {**BETAS, "lr": DROP, "t": 3, "bias_correction": each(True, False)}
STEP = {
    **dict.fromkeys(["grad", "wd", "rescale_grad"], DROP),
    "lower_bound,upper_bound": rows(free=DROP, raised=(3, DROP), lowered=(DROP, 0.25)),
}
SPARSE_GRADIENT = {"grad": normal(5, WIDE, storage="row_sparse"), "wd": DROP, "epsilon": 0.0625}


def with_sparse_gradient(name: str) -> Op:
    gradient = normal(M, WIDE, storage="row_sparse")
    args = {"grad": gradient, "lazy_update": each(True, False)}
    return Op(
        f"{name}.sparse",
        based_on=name,
        args=args,
        variations={"clip": {"clip_gradient": 0.375}},
        in_place=[0],
    )


def _step(dtype: str | None) -> dict[str, Any]:
    return {**STEP, "g": normal(M, WIDE, dtype=dtype), "r1,r2": (positive(1, dtype=dtype),) * 2}


def lars(
    lrs: Array,
    weights_sum_sq: Array,
    grads_sum_sq: Array,
    wds: Array,
    eta: float,
    eps: float,
    rescale_grad: float,
) -> Array:
    weights, gradients = np.sqrt(weights_sum_sq), np.sqrt(grads_sum_sq) * rescale_grad
    return lrs * np.where(
        weights * gradients > 0, eta * weights / (gradients + wds * weights + eps), 1
    )


ENTRIES = [
    optimizer("sgd_update", sgd),
    optimizer("mp_sgd_update", sgd),
    optimizer("sgd_mom_update", sgd, "mom", MOMENTUM),
    optimizer("mp_sgd_mom_update", sgd, "mom", MOMENTUM),
    optimizer("nag_mom_update", nesterov, "mom", MOMENTUM),
    optimizer("mp_nag_mom_update", nesterov, "mom", MOMENTUM),
    optimizer("signsgd_update", sign_sgd, variations=STEP_VARIATIONS | SIGNS),
    optimizer("signum_update", signum, "mom", {**MOMENTUM, "wd_lh": 0.5}),
    optimizer("adam_update", adam, "mean var", BETAS, [1]),
    *map(with_sparse_gradient, ("sgd_update", "sgd_mom_update", "adam_update")),
    # Without a gradient the weights stay as they are. A traced bound would allow anything here.
    Op(
        "adam_update.unused",
        based_on="adam_update",
        fresh=True,
        args={
            "weight": pinned(normal(3, WIDE), "float16"),
            "grad,mean,var,lr,wd": (_ZEROS, _ZEROS, _ZEROS, 0.25, 0),
            "beta1,beta2,epsilon": (0.75, 0.875, 1e-8),
        },
        reference=adam_at_rest,
        accuracy=EXACT,
        dtypes=["float32"],
    ),
    optimizer("_adamw_update", adamw, "mean var", SCALED_BY_TENSOR, variations=SKIPPING),
    optimizer("_mp_adamw_update", adamw, "mean var", SCALED_BY_TENSOR),
    optimizer(
        "_adabelief_update", adabelief, "mean var", SCALED_BY_TENSOR, [2], variations=SKIPPING
    ),
    optimizer("_mp_adabelief_update", adabelief, "mean var", SCALED_BY_TENSOR, [2]),
    optimizer(
        "rmsprop_update", rmsprop, "n", RMS, [1], variations=STEP_VARIATIONS | _unclipped("n")
    ),
    optimizer(
        "rmspropalex_update",
        centred_rmsprop,
        "n g delta",
        {**RMS, **MOMENTUM},
        [1],
        variations=STEP_VARIATIONS | _unclipped("n g delta"),
    ),
    optimizer("ftrl_update", ftrl, "z n", {"lamda1,beta": (0.25, 1.5)}),
    optimizer(
        "ftml_update",
        ftml,
        "d v z",
        {**BETAS, "t": 3},
        [1],
        variations={"clip": {"clip_grad": 0.375}},
    ),
    optimizer("lamb_update_phase1", lamb_direction, "mean var", DIRECTION),
    optimizer(
        "mp_lamb_update_phase1",
        lamb_direction,
        "mean var",
        DIRECTION,
        updates={
            state: lambda state=state, **given: apply(lamb_direction, given)[state]
            for state in ("mean", "var")
        },
        returns=lambda: "float32",
    ),
    optimizer("lamb_update_phase2", trusted_step, "", _step(None), variations={}),
    optimizer("mp_lamb_update_phase2", trusted_step, "", _step("float32"), variations={}),
    optimizer(
        "_sparse_adagrad_update",
        adagrad,
        "history",
        {
            **SPARSE_GRADIENT,
            "weight": normal(5, WIDE, storage="row_sparse", role="fixed"),
            "history": positive(5, WIDE, storage="row_sparse"),
        },
        in_place=[0],
    ),
    optimizer(
        "_contrib_group_adagrad_update",
        group_adagrad,
        "history",
        {**SPARSE_GRADIENT, "weight": normal(5, WIDE), "history": positive(5, 1)},
        in_place=[0],
    ),
    Op(
        "multi_lars",
        args={
            "lrs,wds": (positive(4), positive(4)),
            "weights_sum_sq,grads_sum_sq": (constant([2, 0, 3, 5]), constant([7, 1, 0, 0.5])),
            "eta,eps,rescale_grad": (0.25, 0.0625, 0.5),
        },
        reference=lars,
        dtypes=["float32"],
        differentiable=NO_BACKWARD,
    ),
]
