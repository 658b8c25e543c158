"""Defects of the updates of several weights at once."""

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Crashes, Garbage
from opcfg.defects.record import EDGE, Defect
from opcfg.graph.terms import same

_MIXED = ("", "mp_")
_UPDATES = (
    *(
        f"{p}multi_{mp}sgd_{mom}update"
        for p in ("", "preloaded_")
        for mp in _MIXED
        for mom in ("", "mom_")
    ),
    *(f"_multi_{mp}{rule}_update" for mp in _MIXED for rule in ("adamw", "adabelief")),
)

DEFECTS = [
    Defect(
        "many-tensors-overrun",
        "An update of more than 60 weights at once, as with `aggregate_num=np.inf`, overwrites the "
        "stack and crashes. So do AdamW and AdaBelief past 50, and `multi_all_finite` past 200.",
        severity=EDGE,
        operators=" ".join((*_UPDATES, "multi_all_finite")),
        source="src/operator/optimizer_op-inl.h: FillMultiSGDKernelParam; "
        "src/operator/contrib/adamw-inl.h: FillMultiAdamKernelParam; "
        "src/operator/all_finite-inl.h: FillMultiAllFiniteParam",
        when=lambda node, num_weights=0, num_arrays=0: (
            num_weights > (60 if "sgd" in node.operator else 50) or num_arrays > 200
        ),
        effect=Crashes("SIGSEGV SIGABRT"),
        workaround="Pass fewer tensors to each call.",
        script="""
            weights, rates = [array([1]) for _ in range(64)], (0.5,) * 64
            pairs = [x for weight in weights for x in (weight, [1])]
            call("multi_sgd_update", *pairs, out=weights, num_weights=64, lrs=rates, wds=rates)
        """,
    ),
    Defect(
        "upper-bound-zero",
        "`upper_bound=0` switches the trust ratio off, though the documentation says that it sets "
        "no limit.",
        severity=EDGE,
        operators="_multi_lamb_update _multi_mp_lamb_update _multi_lans_update "
        "_multi_mp_lans_update",
        source="src/operator/contrib/multi_lamb.cc: MultiLAMBKernelStep2",
        when=lambda upper_bound: upper_bound == 0,
        effect=Garbage(),
        cure=Rewrite(lambda node: same(node, upper_bound=-1)),
        workaround="Pass -1.",
        script="""
            w = array([4])
            call("_multi_lamb_update", w, [1], [0], [0], out=w, learning_rates=(0.5,), wds=(0,),
                 step_count=(1,), num_tensors=1, upper_bound=0)
            close(w, [2])
        """,
    ),
]
