"""Defects of optimizer updates."""

from collections.abc import Callable

import numpy as np

from opcfg.catalog.optimizers import apply, centred_rmsprop, clipped
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import through_copies
from opcfg.defects.scripts import gives
from opcfg.graph.graph import Node
from opcfg.graph.terms import same
from opcfg.numerics.arrays import Array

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
    """The step is momentum * new - lr * decayed, and new = momentum * mom - lr * decayed."""
    step = (1 + momentum) * right() - momentum * mom
    return right() - lr * wd * step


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
]
