"""Defects of the optimizers, the schedules of their rate, the key-value store and the metrics."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.frontend.metrics import BATCHES
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, Corrupts, OnlyAt, Raises
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.register.frontend.shared import in_gluon_mode, under
from opcfg.graph.terms import same
from opcfg.numerics.arrays import Array

_OPTIMIZERS_1 = "python/mxnet/optimizer/optimizer.py"
_SCHEDULES = "python/mxnet/lr_scheduler.py"
_METRICS = "metric = (mx.gluon if is_numpy else mx).metric\n"


def _trains(optimizer: str, then: str = "", steps: int = 1) -> str:
    """A script with a weight `w` and a bias `b`, which start at 1 and have the gradient 1."""
    return in_gluon_mode(f"""
        both = [mx.gluon.Parameter(name, shape=(2,), init="ones") for name in ("weight", "bias")]
        for parameter in both:
            parameter.initialize()
        trainer = mx.gluon.Trainer(both, mx.optimizer.{optimizer})
        for step in range({steps}):
            with mx.autograd.record():
                loss = both[0].data() + both[1].data()
            loss.backward()
            trainer.step(1)
        w, b = (parameter.data().asnumpy()[0] for parameter in both)
        {then}
    """)


def _once_for_each_tensor(t: int, place: int) -> list[int]:
    """Both tensors have made the earlier steps, and those up to `place` this one."""
    return [2] * (t - 1) + [place + 1]


def _mean_of_batches(right: Callable[..., Any], label: Array, pred: Array) -> Any:
    return sum(right(label=label[batch], pred=pred[batch]) for batch in BATCHES) / len(BATCHES)


DEFECTS = [
    Defect(
        "nadam-shares-its-schedule",
        "Nadam keeps one product of momenta for all parameters, and advances it for each. So a "
        "parameter's step depends on how many others there are, and on its place among them.",
        severity=SERIOUS,
        source="python/mxnet/optimizer/nadam.py: Nadam.step",
        operators="optimizer.Nadam",
        effect=Computes(given={"uses": _once_for_each_tensor}),
        workaround="Give each parameter a `Trainer` of its own.",
        script=_trains("Nadam(learning_rate=0.5)", "close(w, b)"),
    ),
    Defect(
        "lamb-counts-steps-twice",
        "With `aggregate_num=1`, LAMB counts each step twice. That spoils its bias correction, "
        "and runs a schedule of the learning rate at double speed.",
        severity=SERIOUS,
        source="python/mxnet/optimizer/lamb.py: LAMB.fused_step",
        operators="optimizer.LAMB",
        builds=(V2,),
        when=lambda aggregate_num: aggregate_num == 1,
        effect=Computes(given={"counts": 2}),
        workaround="Leave `aggregate_num` at its default.",
        script=_trains("LAMB(aggregate_num=1)", "assert trainer.optimizer.num_update == 1"),
    ),
    Defect(
        "unfused-decay-of-moved-weight",
        "With `use_fused_step=False`, AdamW and LANS take their weight decay from a weight that "
        "the same step has already moved, unlike their kernels.",
        severity=EDGE,
        source="python/mxnet/optimizer/adamW.py: AdamW.step; lans.py: LANS.step",
        operators="optimizer.AdamW optimizer.LANS",
        builds=(V2,),
        when=lambda use_fused_step, wd: not use_fused_step,
        effect=Computes(given={"decays_last": True}),
        workaround="Leave `use_fused_step` on.",
        script=_trains("AdamW(0.5, 0, 0, wd=1, use_fused_step=False)", "close(w, 0, atol=1e-4)"),
    ),
    Defect(
        "adabelief-clips-its-decay",
        "AdaBelief adds the weight decay before it clips the gradient. It is documented to add "
        "it afterwards, as the other optimizers do.",
        severity=EDGE,
        source="python/mxnet/optimizer/adabelief.py: AdaBelief.step",
        operators="optimizer.AdaBelief",
        builds=(V2,),
        when=lambda wd, clip_gradient: True,
        effect=Computes(given={"decays_first": True}),
        workaround="Clip the gradients yourself.",
        debatable="Its operator documents the order that it has.",
        script=_trains("AdaBelief(wd=-1, clip_gradient=0.5)", "assert w > 1"),
    ),
    Defect(
        "nesterov-decays-new-weight",
        "NAG's momentum takes its weight decay from the new weight, and not from the old: the "
        "kernel reads the weight again after it has written it.",
        severity=SERIOUS,
        source="src/operator/optimizer_op-inl.h: NAGMomKernel",
        operators="optimizer.NAG",
        builds=(V1,),
        when=lambda wd, momentum: momentum,
        effect=Computes(given={"decays_last": True}),
        workaround="Add the decay to the loss, and pass `wd=0`.",
        script=_trains("NAG(learning_rate=0.5, momentum=0.5, wd=1)", "close(w, -1.125)", 2),
    ),
    Defect(
        "adadelta-decays-once",
        "AdaDelta does not add the weight decay to the gradient, as its documentation says.",
        severity=EDGE,
        source=f"{_OPTIMIZERS_1}: AdaDelta.update",
        operators="optimizer.AdaDelta",
        builds=(V1,),
        when=lambda wd: True,
        effect=Computes(given={"once": True}),
        debatable="The documented formula has the decay twice, and the code has the second.",
        script=_trains("AdaDelta(wd=-1)", "close(w, round(w))"),
    ),
    Defect(
        "lars-scales-biases",
        "Under a `Trainer`, LARS scales the rate of biases and of BatchNorm's parameters too, so "
        "they learn about 1000 times too slowly. It looks for their names in an empty table.",
        severity=SERIOUS,
        source=f"{_OPTIMIZERS_1}: LARS._update_impl",
        operators="optimizer.LARS",
        builds=(V1,),
        effect=Computes(given={"spares_bias": False}),
        workaround="Give `param_idx2name`.",
        script=_trains("LARS(learning_rate=0.5)", "assert is_numpy or b == 0.5"),
    ),
    Defect(
        "dcasgd-momentum-raises",
        "DCASGD raises if it has a momentum: it asks for the truth value of that array.",
        severity=SERIOUS,
        source=f"{_OPTIMIZERS_1}: DCASGD.update",
        operators="optimizer.DCASGD",
        builds=(V1,),
        when=lambda momentum: momentum,
        effect=Raises("truth value of an NDArray"),
        script=_trains("DCASGD(momentum=0.5)"),
    ),
    Defect(
        "signum-decay-needs-momentum",
        "Signum raises if it has `wd_lh` and no momentum.",
        severity=EDGE,
        source=f"{_OPTIMIZERS_1}: Signum._update_impl",
        operators="optimizer.Signum",
        builds=(V1,),
        when=lambda momentum, wd_lh: not momentum,
        effect=Raises("Cannot find argument 'wd_lh'"),
        workaround="Add it to `wd`, which is then decoupled too.",
        script=_trains("Signum(momentum=0, wd_lh=0.5)"),
    ),
    Defect(
        "schedule-ignores-learning-rate",
        "An optimizer's `learning_rate` does not replace the `base_lr` of a `PolyScheduler` or a "
        "`CosineScheduler`, though it says so. Nor does any schedule warm up to it.",
        severity=SERIOUS,
        source=f"{_SCHEDULES}: base_lr_orig and warmup_final_lr, which are set once",
        operators=under(
            "lr_scheduler", "PolyScheduler CosineScheduler FactorScheduler MultiFactorScheduler"
        ),
        when=lambda learning_rate: True,
        effect=Computes(
            given=lambda node, base_lr=0.01: {
                "warmed_to" if "Factor" in node.operator else "learning_rate": base_lr
            }
        ),
        workaround="Give the schedule the same `base_lr`.",
        script="""
            schedule = mx.lr_scheduler.CosineScheduler(9)
            close(mx.optimizer.SGD(learning_rate=0.5, lr_scheduler=schedule).learning_rate, 0.5)
        """,
    ),
    Defect(
        "factor-schedule-one-late",
        "`FactorScheduler` and `MultiFactorScheduler` lower the rate one update later than their "
        "documented formulas do.",
        severity=EDGE,
        source=f"{_SCHEDULES}: FactorScheduler.__call__, MultiFactorScheduler.__call__",
        operators="lr_scheduler.FactorScheduler lr_scheduler.MultiFactorScheduler",
        effect=Computes(given={"late": 1}),
        debatable="An optimizer counts from 1, so each rate does last for `step` updates.",
        script="close(mx.lr_scheduler.FactorScheduler(4, 0.5, base_lr=1)(4), 0.5)",
    ),
    Defect(
        "errors-averaged-by-batch",
        "`MAE`, `MSE` and `RMSE` give the mean of each batch's figure. So a short batch counts as "
        "much as a full one, and RMSE changes with the batch size.",
        severity=SERIOUS,
        source="python/mxnet/metric.py: MAE.update, MSE.update, RMSE.update",
        operators=under("metric", "MAE MSE RMSE"),
        builds=(V1,),
        effect=Computes(_mean_of_batches),
        workaround="Update once, with all samples.",
        script=in_gluon_mode(
            f"{_METRICS}error = metric.MAE()\n"
            "error.update([A([0, 0, 0])], [A([0, 0, 0])]), error.update([A([0])], [A([4])])\n"
            "close(error.get()[1], 1)"
        ),
    ),
    Defect(
        "pairwise-distance-keeps-signs",
        "For an odd `p`, `MeanPairwiseDistance` lets differences of opposite signs cancel, so a "
        "distance can be negative.",
        severity=EDGE,
        source="python/mxnet/gluon/metric.py: MeanPairwiseDistance.update",
        operators="metric.MeanPairwiseDistance",
        builds=(V2,),
        when=lambda p: p % 2,
        effect=Computes(lambda label, pred, p: np.mean(((label - pred) ** p).sum(1) ** (1 / p))),
        debatable="Its documented formula has no absolute value either.",
        script=in_gluon_mode(
            f"{_METRICS}distance = metric.MeanPairwiseDistance(p=1)\n"
            "distance.update([A([[0]])], [A([[1]])])\nclose(distance.get()[1], 1)"
        ),
    ),
    Defect(
        "perplexity-refuses-sequences",
        "`Perplexity` raises for predictions of (batch, time, classes), which pass its own check "
        "of shapes: it flattens the labels alone.",
        severity=EDGE,
        source="python/mxnet/gluon/metric.py: CrossEntropy.update",
        operators="metric.Perplexity",
        when=lambda pred: pred.ndim > 2,
        effect=Raises("Shape inconsistent"),
        workaround="Reshape the predictions to (-1, classes).",
        script=in_gluon_mode(
            f"{_METRICS}metric.Perplexity(ignore_label=None)"
            ".update([A([[0, 0]] * 2)], [A([[[1]] * 2] * 2)])"
        ),
    ),
    Defect(
        "estimator-maximizes-loss",
        "By default, `EarlyStoppingHandler` and `CheckpointHandler` take a larger value for better "
        "whatever the metric. Watching a loss, they keep the worst model and stop as it improves.",
        severity=SERIOUS,
        source="python/mxnet/gluon/contrib/estimator/event_handler.py: both handlers' __init__",
        operators="gluon.contrib.estimator.EarlyStoppingHandler",
        when=lambda watched, mode="auto": (watched, mode) == ("loss", "auto"),
        effect=Computes(given={"mode": "max"}),
        workaround="Give `mode='min'`.",
        debatable="A warning says which way it has chosen.",
        script=in_gluon_mode(
            f"from mxnet.gluon.contrib.estimator import EarlyStoppingHandler\n{_METRICS}"
            "assert EarlyStoppingHandler(metric.Loss()).monitor_op(1, 2)"
        ),
    ),
    Defect(
        "global-norm-overflows-float16",
        "`clip_global_norm` squares float16 gradients in float16. A norm above 256 overflows, and "
        "every gradient becomes NaN or 0.",
        severity=SERIOUS,
        source="python/mxnet/gluon/utils.py: clip_global_norm",
        operators="gluon.utils.clip_global_norm",
        dtypes="float16",
        builds=(V2,),
        effect=OnlyAt(lambda got: ~np.isfinite(got) | (got == 0)),
        workaround="Compute the norm from float32 copies.",
        script=in_gluon_mode("""
            if is_numpy:
                close(mx.gluon.utils.clip_global_norm([A([300, 400], "float16")], 1), 500, 1e-2)
        """),
    ),
    Defect(
        "kvstore-overrun-by-more-devices",
        "A `KVStore` sizes its buffers for the first list of arrays that is pushed to a key. A "
        "longer list is copied past their end, which crashes.",
        severity=EDGE,
        source="src/kvstore/comm.h: CommCPU::Reduce",
        operators="kv.KVStore.push",
        when=lambda counts: counts[-1] > counts[0] > 1,
        effect=Corrupts(),
        cure=Rewrite(lambda node, counts: same(node, counts=(counts[-1],))),
        workaround="Always push as many arrays, or add them up first.",
        script="""
            store = mx.kv.create()
            store.init(0, mx.nd.zeros(1))
            for count in (2, 64):
                store.push(0, [mx.nd.ones(1)] * count)
        """,
    ),
    Defect(
        "kvstore-keeps-pushed-array",
        "Without an optimizer, a `KVStore` keeps a single pushed array itself and no copy. What "
        "is written there later changes the stored value.",
        severity=EDGE,
        source="src/kvstore/kvstore_local.h: KVStoreLocal::PushImpl",
        operators="kv.KVStore.push",
        when=lambda counts, cleared: cleared and counts[-1] == 1,
        effect=Computes(lambda right: 0 * right()),
        workaround="Push a copy.",
        script="""
            store, x, pulled = mx.kv.create(), mx.nd.ones(1), mx.nd.zeros(1)
            store.init(0, pulled)
            store.push(0, x)
            x[:] = 5
            store.pull(0, pulled)
            close(pulled, [1])
        """,
    ),
]
