"""Gluon's `Trainer` with each optimizer, for three steps on a weight and a bias."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry
from opcfg.catalog.training import optimizers as rules
from opcfg.catalog.training.optimizers import New, Rule, blend, clipped
from opcfg.numerics.arrays import Array
from opcfg.spec import Op, normal
from opcfg.spec.args import call_by_name

_TRAINING = """
{renaming}import tempfile
parameters = []
for name, x in zip(("dense_weight", "dense_bias"), weights):
    parameters.append(mx.gluon.Parameter(name, shape=x.shape, dtype=x.dtype))
    parameters[-1].initialize()
    parameters[-1].set_data(x)
parameters[1].lr_mult, parameters[1].wd_mult = mults or (1, 1)
trainer = mx.gluon.Trainer(parameters, mx.optimizer.{name}(**keywords))
for step in range(3):
    if resumed and step == 2:
        with tempfile.TemporaryDirectory() as folder:
            trainer.save_states(folder + "/states")
            trainer = mx.gluon.Trainer(parameters, mx.optimizer.{name}(**keywords))
            trainer.load_states(folder + "/states")
    with mx.autograd.record():
        losses = [p.data() * g[step] for p, g in zip(parameters, gradients)]
    mx.autograd.backward(losses)
    trainer.step(batch_size=2)
[p.data() for p in parameters]
"""
_RENAMING = """\
if mx.__version__ < "2":
    keywords = {{{}.get(key, key): value for key, value in keywords.items()}}
"""
_STATES = dict.fromkeys(("mom", "mean", "var", "n", "centre", "delta", "history", *"zdv"), 0.0)


def _steps(rule: Rule, weight: Array, gradients: Array, settings: dict[str, Any]) -> Array:
    """The rule gets `g`, the gradient rescaled and clipped, and `decayed`, that plus decay."""
    state: dict[str, Any] = {**_STATES, "weight": weight, "previous": weight}
    limit = settings.get("clip_gradient", -1)
    for step in range(len(gradients)):
        grad, decay = gradients[step] / 2, settings["wd"] * state["weight"]
        g = clipped(grad, limit)
        decayed = clipped(grad + decay, limit) if settings.get("decays_first") else g + decay
        given = {"grad": grad, "g": g, "decayed": decayed, "t": step + 1}
        state |= call_by_name(rule, {**given, **state, **settings})
    return state["weight"]


def optimizer(
    name: str,
    rule: Rule,
    keywords: str,
    defaults: dict[str, Any],
    in_mxnet1: Mapping[str, Any] = {},
    renamed: Mapping[str, str] = {},
) -> Op:
    """MXNet 1 has the defaults `in_mxnet1`, and its own names for the keywords in `renamed`."""

    def reference(
        weights: tuple[Array, ...],
        gradients: tuple[Array, ...],
        learning_rate: float,
        release: int,
        wd: float = 0,
        mults: tuple[float, float] = (1, 1),
        **given: Any,
    ) -> Iterator[Array]:
        settings = {**defaults, **(in_mxnet1 if release == 1 else {}), **given, "release": release}
        for place, (of_rate, of_decay) in enumerate([(1, 1), mults]):
            own = {"lr": learning_rate * of_rate, "wd": wd * of_decay, "place": place}
            yield _steps(rule, weights[place], gradients[place], settings | own)

    half = {
        "weights": (normal(3, 4, dtype="float16"), normal(5, dtype="float16")),
        "gradients": (normal(3, 3, 4, dtype="float16"), normal(3, 5, dtype="float16")),
    }
    # MXNet 2 has most optimizers with a kernel and without, and may update tensors together.
    ways: list[dict[str, Any]] = [
        {"use_fused_step": False},
        {"aggregate_num": 1},
        {"aggregate_num": 2},
    ]
    settings = {"wd": 0.125, "clip_gradient": 0.375, "mults": (0.5, 2)}
    settings |= {key: _SETTINGS[key] for key in keywords.split() if key in defaults}
    variations: dict[str, Any] = {
        "all": settings,
        "multi_precision": {**half, "multi_precision": True},
    }
    for label, way in zip(("unfused", "singly", "jointly"), ways, strict=True):
        variations |= {label: way, f"{label}-all": way | settings}
    if defaults.get("momentum") and "centered" not in defaults:
        variations["no-momentum"] = {**settings, "momentum": 0.0}
    variations["multi_precision-all"] = variations["multi_precision"] | settings
    variations["resumed-all"] = {"resumed": True, **settings}
    return entry(
        f"optimizer.{name}",
        f"weights gradients learning_rate!; wd clip_gradient mults? resumed? {keywords}",
        _TRAINING.format(name=name, renaming=_RENAMING.format(renamed) * bool(renamed)),
        front={"arrays": "gluon", "target": f"optimizer.{name}"},
        reference=lambda release, **args: tuple(reference(release=release, **args)),
        returns=lambda weights: weights[0],
        dtypes=["float32"],
        table=_SETTINGS,
        pairs=False,
        variations=variations,
    )


_SETTINGS: dict[str, Any] = {
    "weights": (normal(3, 4), normal(5)),
    "gradients": (normal(3, 3, 4), normal(3, 5)),
    "learning_rate": 0.25,
    "wd": 0.125,
    "clip_gradient": 0.375,
    "mults": (0.5, 2),
    "resumed": True,
    "momentum": 0.75,
    "beta1": 0.75,
    "beta2": 0.875,
    "rho": 0.75,
    "epsilon": 0.0625,
    "eta": 0.5,
    "wd_lh": 0.5,
    "lamda": 2.0,
    "lamda1": 0.25,
    "beta": 1.5,
    "schedule_decay": 4.0,
    "correct_bias": False,
    "bias_correction": False,
    "centered": True,
    "clip_weights": 0.875,
    "lower_bound": 5.0,
    "upper_bound": 0.5,
}


def _corrected(rule: Rule) -> Rule:
    """Adam's correction for moments that start at 0: lr * sqrt(1 - beta2^t) / (1 - beta1^t)."""

    def step(lr: float, t: int, correct_bias: bool = True, **args: Any) -> New:
        factor = (1 - args["beta2"] ** t) ** 0.5 / (1 - args["beta1"] ** t) if correct_bias else 1
        return call_by_name(rule, {**args, "lr": lr * factor, "eta": 1})

    return step


def _nesterov(weight: Array, g: Array, decayed: Array, lr: float, mom: Any, **args: Any) -> New:
    """`decays_last` is for a defect."""
    new = rules.nesterov(weight, decayed, lr, mom, args["momentum"])
    if args.get("decays_last"):
        new["mom"] = args["momentum"] * mom + lr * (g + args["wd"] * new["weight"])
    return new


def _adamw(weight: Array, g: Array, lr: float, wd: float, **args: Any) -> New:
    """`decays_last` is for a defect."""
    new = call_by_name(rules.adam, {**args, "weight": weight, "decayed": g, "lr": lr})
    decay = lr * wd * (new["weight"] if args.get("decays_last") else weight)
    return {**new, "weight": new["weight"] - decay}


def _adamax(weight: Array, decayed: Array, mean: Any, var: Any, lr: float, **args: Any) -> New:
    mean = blend(mean, decayed, args["beta1"])
    var = np.maximum(args["beta2"] * var, np.abs(decayed))
    step = lr / (1 - args["beta1"] ** args["t"]) * mean / (var + args["epsilon"])
    return {"weight": weight - step, "mean": mean, "var": var}


def _nadam(weight: Array, decayed: Array, lr: float, t: int, **args: Any) -> New:
    """Dozat's algorithm 8. `uses`, for a defect, gives each momentum's power in the product."""
    beta1, beta2 = args["beta1"], args["beta2"]
    mu = [beta1 * (1 - 0.96 ** (n * args["schedule_decay"]) / 2) for n in range(1, t + 2)]
    uses: Callable[[int, int], Any] = args.get("uses", lambda t, place: 1)
    product = float(np.prod(np.power(mu[:t], uses(t, args["place"]))))
    mean, var = blend(args["mean"], decayed, beta1), blend(args["var"], decayed**2, beta2)
    ahead = mu[t] * mean / (1 - product * mu[t]) + (1 - mu[t - 1]) * decayed / (1 - product)
    step = lr * ahead / (np.sqrt(var / (1 - beta2**t)) + args["epsilon"])
    return {"weight": weight - step, "mean": mean, "var": var}


def _adagrad(weight: Array, g: Array, decayed: Array, history: Any, **args: Any) -> New:
    """Each release documents its own places for epsilon and for the decay."""
    if args["release"] == 1:
        history = history + g**2
        step = g / np.sqrt(history + args["epsilon"]) + args["wd"] * weight
    else:
        history = history + decayed**2
        step = decayed / (np.sqrt(history) + args["epsilon"])
    return {"weight": weight - args["lr"] * step, "history": history}


def _adadelta(weight: Array, decayed: Array, n: Any, delta: Any, rho: float, **args: Any) -> New:
    """MXNet 1 documents no learning rate, and a second decay. `once` is for a defect."""
    g = args["g"] if args.get("once") else decayed
    n = blend(n, g**2, rho)
    step = np.sqrt(delta + args["epsilon"]) / np.sqrt(n + args["epsilon"]) * g
    lost = step + args["wd"] * weight if args["release"] == 1 else args["lr"] * step
    return {"weight": weight - lost, "n": n, "delta": blend(delta, step**2, rho)}


def _rmsprop(centre: Any, centered: bool, **args: Any) -> New:
    """`outside`, for a defect, adds epsilon to the root."""
    if centered:
        new = call_by_name(rules.centred_rmsprop, {**args, "g": centre})
        return {"centre": new.pop("g"), **new}
    if args.get("outside"):
        root = np.sqrt(blend(args["n"], args["decayed"] ** 2, args["rho"]))
        args["epsilon"] = (2 * root + args["epsilon"]) * args["epsilon"]
    return call_by_name(rules.rmsprop, args)


def _ftml(weight: Array, decayed: Array, d: Any, v: Any, z: Any, t: int, **args: Any) -> New:
    beta1, beta2 = args["beta1"], args["beta2"]
    v = blend(v, decayed**2, beta2)
    new_d = (1 - beta1**t) / args["lr"] * (np.sqrt(v / (1 - beta2**t)) + args["epsilon"])
    z = blend(z, decayed, beta1) - (new_d - beta1 * d) * weight
    return {"weight": -z / new_d, "d": new_d, "v": v, "z": z}


def _lamb(t: int, counts: int = 1, **args: Any) -> New:
    """`counts` is for a defect."""
    return rules.lamb(t=t * counts, **args)


def _lans(weight: Array, grad: Array, lr: float, **args: Any) -> New:
    """`decays_last`, for a defect, makes the second half of the step from where the first ends."""
    if not args.get("decays_last"):
        return rules.lans(weight, grad, lr=lr, **args)
    args |= {"g": clipped(grad / np.linalg.norm(grad), args.get("clip_gradient", -1))}
    new = rules.lamb(weight, lr=lr * args["beta1"], **args)
    way = call_by_name(rules.lamb_direction, {**args, "weight": new["weight"], "beta1": 0})[
        "weight"
    ]
    args |= {"weight": new["weight"], "g": way, "lr": lr * (1 - args["beta1"])}
    norms = {"r1": np.linalg.norm(weight), "r2": np.linalg.norm(way)}
    return new | call_by_name(rules.trusted_step, args | norms)


def _lars(weight: Array, grad: Array, lr: float, wd: float, place: int, **args: Any) -> New:
    """MXNet 1 documents that it leaves the rate of a bias alone."""
    size = np.linalg.norm(weight)
    trust = args["eta"] * size / (np.linalg.norm(grad) + wd * size + args["epsilon"])
    rate = lr if place and args.get("spares_bias") else lr * trust
    return rules.sgd(weight, args["decayed"], rate, args["mom"], args["momentum"])


def _dcasgd(weight: Array, g: Array, decayed: Array, previous: Array, **args: Any) -> New:
    """Only MXNet 2 counts the decay as part of the delayed gradient."""
    delay = args["lamda"] * (g if args["release"] == 1 else decayed) ** 2 * (weight - previous)
    new = rules.sgd(weight, decayed + delay, args["lr"], args["mom"], args["momentum"])
    return {**new, "previous": weight}


def _signum(momentum: float, wd: float, wd_lh: float, **args: Any) -> New:
    """Without momentum it is `signsgd_update`, whose decay is decoupled."""
    if momentum:
        return call_by_name(rules.signum, {**args, "momentum": momentum, "wd_lh": wd_lh})
    return call_by_name(rules.sign_sgd, {**args, "wd": wd + wd_lh})


_ADAM = {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}
_LATER = {**_ADAM, "epsilon": 1e-6}
_BETAS = "beta1 beta2 epsilon"
_FIRST = {"decays_first": True}

ENTRIES = [
    optimizer("SGD", rules.sgd, "momentum", {"momentum": 0}),
    optimizer("NAG", _nesterov, "momentum", {"momentum": 0.9}, {"momentum": 0}),
    optimizer("Signum", _signum, "momentum wd_lh", {"momentum": 0.9, "wd_lh": 0}),
    optimizer("Adam", _corrected(rules.adam), _BETAS, _ADAM, _FIRST),
    optimizer("AdamW", _corrected(_adamw), f"{_BETAS} correct_bias", _LATER),
    optimizer("AdaBelief", _corrected(rules.adabelief), f"{_BETAS} correct_bias", _LATER),
    optimizer("Adamax", _adamax, "beta1 beta2", _ADAM, {**_FIRST, "epsilon": 0}),
    optimizer(
        "Nadam", _nadam, f"{_BETAS} schedule_decay", {**_ADAM, "schedule_decay": 0.004}, _FIRST
    ),
    optimizer(
        "AdaGrad", _adagrad, "epsilon", {"epsilon": 1e-6}, {"epsilon": 1e-7}, {"epsilon": "eps"}
    ),
    optimizer(
        "AdaDelta",
        _adadelta,
        "rho epsilon",
        {"rho": 0.9, "epsilon": 1e-6},
        {**_FIRST, "epsilon": 1e-5},
    ),
    optimizer(
        "RMSProp",
        _rmsprop,
        "rho momentum epsilon centered clip_weights",
        {"rho": 0.9, "momentum": 0.9, "epsilon": 1e-8, "centered": False, "clip_weights": -1},
        _FIRST,
        {"rho": "gamma1", "momentum": "gamma2"},
    ),
    optimizer("Ftrl", rules.ftrl, "lamda1 beta", {"lamda1": 0.01, "beta": 1}),
    optimizer("FTML", _ftml, _BETAS, {**_ADAM, "beta1": 0.6}, _FIRST),
    optimizer("LAMB", _lamb, f"{_BETAS} bias_correction lower_bound upper_bound", _LATER),
    optimizer("LANS", _lans, f"{_BETAS} lower_bound upper_bound", _LATER),
    optimizer(
        "LARS",
        _lars,
        "momentum eta epsilon",
        {"momentum": 0, "eta": 0.001, "epsilon": 1e-8},
        {"epsilon": 0, "spares_bias": True},
        {"epsilon": "eps"},
    ),
    optimizer("DCASGD", _dcasgd, "momentum lamda", {"momentum": 0, "lamda": 0.04}),
]
