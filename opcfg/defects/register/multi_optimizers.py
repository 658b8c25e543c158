"""Defects of the updates of several weights at once."""

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Garbage
from opcfg.defects.record import EDGE, Defect
from opcfg.graph.terms import same

DEFECTS = [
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
