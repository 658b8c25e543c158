"""Defects of optimizer updates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.training.optimizers import apply, centred_rmsprop, clipped, ftml
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, Formula, Garbage
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import through_copies
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives
from opcfg.graph.graph import Node
from opcfg.graph.terms import op, same
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import outputs_of
from opcfg.spec import DROP
from opcfg.spec.args import call_by_name

CLIPPING = """
    sgd_update mp_sgd_update sgd_mom_update mp_sgd_mom_update nag_mom_update mp_nag_mom_update
    signum_update adam_update _adamw_update _mp_adamw_update _adabelief_update _mp_adabelief_update
    rmsprop_update rmspropalex_update ftrl_update lamb_update_phase1 mp_lamb_update_phase1
    _sparse_adagrad_update _contrib_group_adagrad_update
"""
NEARLY_ZERO = float(np.finfo(float).tiny)
"""A limit that the reference clips to, and that leaves nothing of a gradient but its sign."""


def _scaled(grad: Array, rescale_grad: Array, clip_gradient: float = -1) -> Array:
    return clipped(grad * rescale_grad, clip_gradient)


def _decayed(
    weight: Array, grad: Array, rescale_grad: Array, wd: float = 0, clip_gradient: float = -1
) -> Array:
    return clipped(grad * rescale_grad + wd * weight, clip_gradient)


def _swapped(result: str) -> Callable[..., Array]:
    def formula(
        node: Node,
        weight: Array,
        grad: Array,
        n: Array,
        g: Array,
        delta: Array,
        clip_gradient: float = -1,
    ) -> Array:
        inputs = {"weight": weight, "grad": grad, "n": g, "g": n, "delta": delta}
        return apply(centred_rmsprop, {**node.attrs, **inputs, "clip_gradient": clip_gradient})[
            result
        ]

    return formula


def _late_momentum(
    right: Callable[..., Array], mom: Array, lr: float, wd: float, momentum: float = 0
) -> Array:
    """In the kernel, new = momentum * mom - lr * decayed, and the step has momentum * new."""
    step = (1 + momentum) * right() - momentum * mom
    return right() - lr * wd * step


def _with_negated_state(right: Formula, mom: Array) -> Any:
    return right(mom=-mom)


def _outside_the_root(
    scene: Scene,
    node: Node,
    right: Formula,
    weight: Array,
    epsilon: float,
    clip_weights: float = -1,
    clip_gradient: float = -1,
) -> Array:
    (update,) = node.facts.updates.values()
    squares = outputs_of(
        node, update, node.bind(scene.values), False, {"clip_gradient": clip_gradient}
    )
    step = right(clip_weights=DROP) - weight
    return clipped(
        weight + step * np.sqrt(squares + epsilon) / (np.sqrt(squares) + epsilon), clip_weights
    )


def _ftml_by_paper(result: str) -> Formula:
    """z gains (1 - beta1) * g, which is (beta1^t - beta1) * g more than as documented."""

    def formula(
        node: Node, release: int, weight: Array, grad: Array, d: Array, v: Array, z: Array
    ) -> Array:
        args = {**node.attrs, "weight": weight, "grad": grad, "d": d, "v": v, "z": z}
        return apply(rule, args, decays_first=release == 1)[result]

    def rule(**args: Any) -> dict[str, Array]:
        new = call_by_name(ftml, args)
        z = new["z"] + (args["beta1"] ** args["t"] - args["beta1"]) * args["decayed"]
        return {"z": z, "weight": -z / new["d"]}

    return formula


DEFECTS = [
    Defect(
        "clip-gradient-zero",
        "`clip_gradient=0` zeroes the gradient, though the documentation says that it turns "
        "clipping off.",
        severity=EDGE,
        operators=CLIPPING,
        source="src/operator/optimizer_op-inl.h: SGDKernel",
        when=lambda clip_gradient: clip_gradient == 0,
        effect=(
            Computes(given={"clip_gradient": NEARLY_ZERO}),
            Computes(
                given=lambda grad: {"grad": grad.clip(0, 0)},
                when=lambda node: node.operator == "signum_update",
            ),
        ),
        cure=Rewrite(lambda node: same(node, clip_gradient=-1)),
        workaround="Pass -1.",
        debatable="Every update does it, so the mistake may be the documentation's.",
        script=gives("sgd_update", "[0], [1], lr=1, clip_gradient=0", "[-1]"),
    ),
    Defect(
        "adamw-scales-gradient",
        "The gradient input is overwritten with its rescaled and clipped values.",
        severity=EDGE,
        operators="_adamw_update",
        source="src/operator/contrib/adamw-inl.h: AdamWUpdate::Forward",
        effect=Computes(updates={"grad": _scaled}),
        cure=through_copies("grad"),
        workaround="Pass a copy of the gradient.",
        script="""
            grad = array([1])
            call("_adamw_update", [1], grad, [0], [0], [0.5], lr=1, eta=1)
            close(grad, [1])
        """,
    ),
    Defect(
        "adabelief-scales-gradient",
        "The gradient input is overwritten with its rescaled, decayed and clipped values.",
        severity=EDGE,
        operators="_adabelief_update",
        source="src/operator/contrib/adabelief-inl.h: AdaBeliefUpdate::Forward",
        builds=(V2,),
        effect=Computes(updates={"grad": _decayed}),
        cure=through_copies("grad"),
        workaround="Pass a copy of the gradient.",
        script="""
            grad = array([1])
            call("_adabelief_update", [1], grad, [0], [0], [0.5], lr=1, eta=1)
            close(grad, [1])
        """,
    ),
    Defect(
        "rmspropalex-swaps-states",
        "The inputs named `n` and `g` are read the other way round.",
        severity=EDGE,
        operators="rmspropalex_update",
        source="src/operator/optimizer_op-inl.h: RMSPropAlexUpdate",
        builds=(V2,),
        effect=Computes(
            _swapped("weight"),
            updates={"n": _swapped("g"), "g": _swapped("n"), "delta": _swapped("delta")},
        ),
        cure=Rewrite(lambda node, n, g: same(node, n=g, g=n)),
        workaround="Pass the mean first, as `optimizer.RMSProp` does.",
        script=gives(
            "rmspropalex_update", "[0], [1], [4], [0], [0], lr=1, rho=1, momentum=0", "[-0.5]"
        ),
    ),
    Defect(
        "mixed-lamb-keeps-master-weights",
        "The float32 copy of the weights is never updated, so training stays one step from its "
        "start.",
        severity=SERIOUS,
        operators="mp_lamb_update_phase2",
        source="src/operator/optimizer_op-inl.h: MPLambUpdatePhaseTwoKernel",
        effect=Computes(updates={"weight32": lambda weight32: weight32}),
        workaround="Use `multi_mp_lamb_update`.",
        script="""
            master = array([1])
            call("mp_lamb_update_phase2", np.float16([1]), [1], [1], [1], master, lr=0.5)
            close(master, [0.5])
        """,
    ),
    Defect(
        "mixed-nesterov-momentum",
        "The momentum takes its weight decay from the new weight, and not from the old.",
        severity=EDGE,
        operators="mp_nag_mom_update",
        source="src/operator/optimizer_op-inl.h: MP_NAGMomKernel",
        builds=(V1,),
        when=lambda wd: wd != 0,
        effect=Computes(updates={"mom": _late_momentum}),
        workaround="Add the decay to the gradient yourself, and pass `wd=0`.",
        script="""
            mom = array([0])
            call("mp_nag_mom_update", *np.float16([[1], [0]]), mom, [1], lr=0.5, wd=1)
            close(mom, [-0.5])
        """,
    ),
    Defect(
        "epsilon-outside-the-root",
        "The step is divided by sqrt(n) + epsilon, where the documentation and MXNet 1 have "
        "sqrt(n + epsilon). With small gradients it is several times as long.",
        severity=SERIOUS,
        operators="rmsprop_update _sparse_adagrad_update",
        source="src/operator/optimizer_op-inl.h: RMSPropUpdateKernel, AdagradDnsRspDnsKernel",
        builds=(V2,),
        effect=Computes(_outside_the_root),
        workaround="Pass the square root of the epsilon that you mean, which comes close.",
        debatable="MXNet 2's Python optimizers do the same, so the documentation may be stale.",
        script=gives("rmsprop_update", "[0], [1], [0], lr=1, rho=0, epsilon=3", "[-0.5]"),
    ),
    Defect(
        "momentum-state-negated",
        "The state holds the negative of what the documentation says. One that comes from the "
        "documented formula, or from another library, pushes the weights the wrong way.",
        severity=EDGE,
        operators="signum_update nag_mom_update mp_nag_mom_update",
        source="src/operator/optimizer_op-inl.h: SignumKernel, NAGMomKernel",
        effect=Computes(
            _with_negated_state,
            updates={
                "mom": lambda right, mom: -right(mom=-mom),
                "weight32": _with_negated_state,
            },
        ),
        workaround="Negate the state on its way in and out.",
        debatable="From a state of zeros, the weights are right.",
        script="""
            state = array([0])
            call("signum_update", [0], [1], state, lr=1, momentum=0.5)
            close(state, [0.5])
        """,
    ),
    Defect(
        "sign-update-drops-nan",
        "A gradient of NaN makes no step, which hides a diverged model.",
        severity=EDGE,
        operators="signsgd_update signum_update",
        source="src/operator/optimizer_op-inl.h: SignSGDKernel, SignumKernel",
        when=lambda right, weight: (np.isnan(right()) & ~np.isnan(weight)).any(),
        effect=Computes(
            lambda node, right, weight, lr, wd=0, wd_lh=0: np.where(
                np.isnan(right()),
                (1 - lr * (wd_lh if "mom" in node.inputs else wd)) * weight,
                right(),
            )
        ),
        workaround="Test the gradient with `all_finite`.",
        script=gives("signsgd_update", "[0], [np.nan], lr=1", "[np.nan]"),
    ),
    Defect(
        "signsgd-ignores-rescale",
        "`rescale_grad` is ignored, so 0 still makes a step and a negative one goes the wrong way.",
        severity=EDGE,
        operators="signsgd_update",
        source="src/operator/optimizer_op-inl.h: SignSGDKernel",
        when=lambda rescale_grad: rescale_grad <= 0,
        effect=Computes(given={"rescale_grad": 1}),
        workaround="Rescale the gradient yourself.",
        script=gives("signsgd_update", "[0], [1], lr=1, rescale_grad=-1", "[1]"),
    ),
    Defect(
        "ftml-differs-from-formula",
        "`z` gains (1 - beta1) times the gradient, where the documentation has 1 - beta1^t.",
        severity=EDGE,
        operators="ftml_update",
        source="src/operator/optimizer_op-inl.h: FTMLKernel",
        when=lambda t: t > 1,
        effect=Computes(_ftml_by_paper("weight"), updates={"z": _ftml_by_paper("z")}),
        debatable="The kernel follows the paper, so the mistake is likely the documentation's.",
        script="""
            z = array([0])
            call("ftml_update", [0], [1], [0], [0], z, lr=1, beta1=0.5, t=2)
            close(z, [0.75])
        """,
    ),
    Defect(
        "clip-weights-zero",
        "`clip_weights=0` zeroes the weights, though the documentation says that it turns clipping "
        "off.",
        severity=EDGE,
        operators="rmsprop_update rmspropalex_update",
        source="src/operator/optimizer_op-inl.h: RMSPropUpdateKernel, RMSPropAlexUpdateKernel",
        when=lambda clip_weights: clip_weights == 0,
        effect=Computes(lambda right: np.clip(right(), 0, 0)),
        workaround="Pass -1.",
        script=gives("rmsprop_update", "[5], [0], [1], lr=1, clip_weights=0", "[5]"),
    ),
    Defect(
        "skipped-update-is-unwritten",
        "When `rescale_grad` is 0, NaN or infinite, the result is uninitialised memory, and not "
        "the old weights.",
        severity=EDGE,
        operators="_adamw_update _adabelief_update",
        source="src/operator/contrib/adamw-inl.h: MPUpdate",
        when=lambda rescale_grad: not 0 < abs(rescale_grad) < np.inf,
        effect=Garbage(),
        cure=Rewrite(lambda weight, grad: op("elemwise_add", weight, op("zeros_like", grad))),
        workaround="Pass the weights as `out=`, as the optimizers do.",
        script=gives("_adamw_update", "[3], [1], [0], [0], [0], lr=1, eta=1", "[3]"),
    ),
    Defect(
        "adam-float16-loses-epsilon",
        "In float16 the default epsilon rounds to 0, so a weight with no gradient yet becomes NaN.",
        severity=SERIOUS,
        operators="adam_update",
        source="src/operator/optimizer_op-inl.h: AdamUpdate",
        dtypes="float16",
        when=lambda epsilon=1e-8: np.float16(epsilon) == 0,
        effect=Computes(given={"epsilon": 0}),
        workaround="Use `multi_precision=True`, or an epsilon of 1e-4.",
        script=gives("adam_update", "*np.float16([[1], [0], [0], [0]]), lr=1", "[1]"),
    ),
]
