"""Defects of the functions of an element and a number."""

import numpy as np

from opcfg.defects.conditions import is_one_of, storage_of
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, ComputesGradient, Raises
from opcfg.defects.formulas import filled_like
from opcfg.defects.record import EDGE, SERIOUS, V2, Defect
from opcfg.defects.rewrites import WITH_DENSE_OPERANDS, in_float32
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives, has_gradient, runs, runs_backward
from opcfg.graph.graph import Node, Source
from opcfg.graph.program import Call
from opcfg.graph.terms import Term, op
from opcfg.numerics.arrays import is_float, narrow


def _with_array(node: Node, data: Source, scalar: float) -> Term:
    """The operator's form for two arrays."""
    name, number = node.operator.removesuffix("_scalar"), filled_like(data, scalar)
    if name.startswith("_npi_r"):
        return op(name.replace("_npi_r", "_npi_"), number, data)
    return op(name, data, number)


# A block builds its backward graph on the first call, whether or not that is recorded.
_MISCOUNTS_INPUTS = Raises("Number of inputs to operator _backward_npi_", at=(Call,))

_COMPARING = " ".join(
    f"_npi_{name}_scalar _{name.replace('less', 'lesser')}_scalar"
    for name in ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
)


def _as_operand(scene: Scene, scalar: float) -> float:
    return (
        float(narrow(scalar, scene.dtype))
        if is_float(scene.dtype)
        else int(narrow(scalar, scene.dtype))
    )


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
    Defect(
        "number-overflows-float16",
        "The number is cast to float16 first. So `x * 65536`, a usual loss scale, is infinite and "
        "`x / 65536` is 0, even where float16 holds the result.",
        severity=SERIOUS,
        source="src/operator/tensor/elemwise_binary_scalar_op.h: BinaryScalarOp::Compute_",
        operators="_mul_scalar _div_scalar _npi_multiply_scalar _npi_true_divide_scalar",
        dtypes="float16",
        when=lambda scene, scalar: np.isfinite(scalar) and np.isinf(_as_operand(scene, scalar)),
        effect=(
            Computes(given=lambda scene, scalar: {"scalar": _as_operand(scene, scalar)}),
            ComputesGradient(
                lambda head, scalar: head * scalar * np.inf,
                when=is_one_of("_mul_scalar _npi_multiply_scalar"),
            ),
        ),
        cure=Rewrite(in_float32),
        workaround="Compute in float32.",
        script=gives("_div_scalar", "np.float16([1024]), scalar=65536", "[1 / 64]"),
    ),
    Defect(
        "sparse-integers-and-a-fraction",
        "Adding a float to a sparse integer array raises, where a dense one gives floats.",
        severity=EDGE,
        source="src/operator/tensor/elemwise_binary_scalar_op.h: BinaryScalarOp::ComputeEx",
        operators="_plus_scalar _minus_scalar",
        dtypes="int8 uint8 int32 int64",
        when=lambda scene, is_int=True: not is_int and storage_of(scene, "data") != "default",
        effect=Raises("data type do not match specified type"),
        cure=WITH_DENSE_OPERANDS,
        workaround="Cast the array to a float first.",
        script=runs(
            "_plus_scalar", 'array(np.int32([[1]])).tostype("csr"), scalar=0.5, is_int=False'
        ),
    ),
    Defect(
        "number-wraps-to-integer-type",
        "The number is cast to the tensor's type first, so for uint8, `200 < 300` is false.",
        severity=EDGE,
        source="src/operator/tensor/elemwise_binary_scalar_op.h: BinaryScalarOp::LogicCompute",
        operators=f"{_COMPARING} _minimum_scalar _maximum_scalar",
        dtypes="int8 uint8 int32",
        when=lambda scene, scalar: scalar % 1 == 0 and _as_operand(scene, scalar) != scalar,
        effect=Computes(given=lambda scene, scalar: {"scalar": _as_operand(scene, scalar)}),
        workaround="Cast to a type that holds the number.",
        script=gives("_npi_less_scalar", "np.uint8([200]), scalar=300, is_int=True", "[True]"),
    ),
]
