"""Defects of the functions of an element and a number."""

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import ComputesGradient, Raises
from opcfg.defects.formulas import filled_like
from opcfg.defects.record import SERIOUS, V2, Defect
from opcfg.defects.scripts import has_gradient, runs_backward
from opcfg.graph.graph import Node, Source
from opcfg.graph.program import Call
from opcfg.graph.terms import Term, op


def _with_array(node: Node, data: Source, scalar: float) -> Term:
    """The operator's form for two arrays."""
    name, number = node.operator.removesuffix("_scalar"), filled_like(data, scalar)
    if name.startswith("_npi_r"):
        return op(name.replace("_npi_r", "_npi_"), number, data)
    return op(name, data, number)


# A block builds its backward graph on the first call, whether or not that is recorded.
_MISCOUNTS_INPUTS = Raises("Number of inputs to operator _backward_npi_", at=(Call,))

DEFECTS = [
    Defect(
        "arctan2-scalar-gradient",
        "With a number as the first operand, the gradient is that for the other order.",
        severity=SERIOUS,
        source="src/operator/numpy/np_elemwise_broadcast_op_extended.cc: "
        "_backward_npi_rarctan2_scalar",
        operators="_npi_rarctan2_scalar",
        effect=ComputesGradient(lambda head, data, scalar: -head * data / (data**2 + scalar**2)),
        cure=Rewrite(_with_array),
        workaround="Pass the number as an array.",
        script=has_gradient("_npi_rarctan2_scalar", "[1], scalar=2", "[-0.4]"),
    ),
    Defect(
        "copysign-scalar-in-block",
        "With a number as an operand, it raises in any hybridized block, even without a backward "
        "pass.",
        severity=SERIOUS,
        source="src/operator/numpy/np_elemwise_broadcast_op_extended.cc: "
        "_backward_npi_copysign_scalar",
        operators="_npi_copysign_scalar _npi_rcopysign_scalar",
        when=lambda node, release: release == 1 or node.operator == "_npi_copysign_scalar",
        effect=_MISCOUNTS_INPUTS,
        cure=Rewrite(_with_array),
        workaround="Pass the number as an array.",
        script=runs_backward("_npi_copysign_scalar", "[1], scalar=-1"),
    ),
    Defect(
        "shift-scalar-in-block",
        "A shift by a number raises in any hybridized block, even without a backward pass.",
        severity=SERIOUS,
        source="src/operator/numpy/np_elemwise_broadcast_op_extended_thi.cc: "
        "_backward_npi_bitwise_left_shift_scalar, _backward_npi_bitwise_right_shift_scalar",
        operators="_npi_bitwise_left_shift_scalar _npi_bitwise_right_shift_scalar",
        builds=(V2,),
        effect=_MISCOUNTS_INPUTS,
        cure=Rewrite(_with_array),
        workaround="Pass the number as an array.",
        script=runs_backward("_npi_bitwise_left_shift_scalar", "np.int32([1]), scalar=1"),
    ),
]
