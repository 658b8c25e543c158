"""Defects of the attention operators."""

from opcfg.defects.conditions import is_frozen
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Buffer, Crashes, Shows
from opcfg.defects.record import EDGE, V2, Defect
from opcfg.defects.rewrites import times_one
from opcfg.defects.scripts import adds, refuses, runs, writes
from opcfg.graph.graph import Node
from opcfg.graph.terms import Term, op, same
from opcfg.numerics.symptoms import Symptom

_SELF = "_contrib_interleaved_matmul_selfatt_qk _contrib_interleaved_matmul_selfatt_valatt"


def _tied_to_second(node: Node) -> Term:
    """The first input plus zeros made from the second, so that backward needs its gradient."""
    (name, _), (first, second) = node.inputs, node.sources
    zero = op("sum", op("_mul_scalar", second, scalar=0), keepdims=True)
    return same(node, **{name: op("broadcast_add", first, zero)})


def _times_one(node: Node) -> Term:
    floats = node.inputs.keys() - {"dilation"}
    return same(node, **{name: times_one(node.input(name)) for name in floats})


DEFECTS = [
    Defect(
        "sldwin-atten-score-ignores-add",
        "Under `grad_req='add'`, the gradient overwrites the buffer.",
        severity=EDGE,
        source="src/operator/contrib/transformer-inl.h: DiagMMImpl",
        operators="_contrib_sldwin_atten_score _contrib_sldwin_atten_context",
        effect=Buffer(held=0),
        builds=(V2,),
        cure=Rewrite(_times_one),
        workaround="Multiply the inputs by 1 first.",
        script=adds(
            "_contrib_sldwin_atten_score",
            "*ramp(2, 1, 2, 1, 1), np.int32([1]), w=1, symmetric=True, only=0",
        ),
    ),
    Defect(
        "interleaved-matmul-selfatt-valatt-keeps-gradient",
        "With the first input frozen, the second's gradient is not written. The buffer keeps the "
        "previous step's values.",
        severity=EDGE,
        source="src/operator/contrib/transformer.cc: BackwardInterleavedMatMulSelfAttValAttCPU",
        operators="_contrib_interleaved_matmul_selfatt_valatt "
        "_contrib_interleaved_matmul_encdec_qk",
        when=lambda scene, node: is_frozen(scene, next(iter(node.inputs))),
        effect=Buffer(held=1, new=0),
        cure=Rewrite(_tied_to_second),
        workaround="Ask for both gradients, or add 0 times the second input's sum to the first.",
        script=writes(
            "_contrib_interleaved_matmul_selfatt_valatt",
            "ramp(2, 1, 3), ramp(1, 2, 2), heads=1, only=1",
        ),
    ),
    Defect(
        "attention-uneven-heads",
        "A width that the heads do not divide is accepted, and part of it is ignored.",
        severity=EDGE,
        source="src/operator/contrib/transformer.cc: InterleavedMatMulSelfAttQKShape",
        operators=_SELF,
        when=lambda node, queries_keys_values: (
            node.attrs["heads"] > 0 and queries_keys_values.shape[-1] % (3 * node.attrs["heads"])
        ),
        effect=Shows(Symptom.ACCEPTED),
        script=refuses(
            "_contrib_interleaved_matmul_selfatt_qk", 'np.ones((2, 1, 36), "f"), heads=5'
        ),
    ),
    Defect(
        "zero-heads",
        "`heads=0` divides by zero. That kills 1.9.1 with SIGFPE, and raises `FloatingPointError` "
        "on 2.0.0b1.",
        severity=EDGE,
        source="src/operator/contrib/transformer.cc: InterleavedMatMulSelfAttQKCPU",
        operators=_SELF,
        when=lambda node: node.attrs["heads"] == 0,
        effect=Crashes("SIGFPE"),
        script=runs("_contrib_interleaved_matmul_selfatt_qk", 'np.ones((2, 1, 36), "f"), heads=0'),
    ),
]
