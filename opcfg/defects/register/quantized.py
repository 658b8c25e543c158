"""Defects of the operators that convert and add quantized tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.defects.cures import FRESH_PROCESS
from opcfg.defects.effects import Computes, Garbage, Shows
from opcfg.defects.passes.int8 import head_of, is_unsigned
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, Defect
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives
from opcfg.graph.graph import Graph, Node
from opcfg.graph.program import TapConversions
from opcfg.numerics.arrays import Array
from opcfg.numerics.int8 import STEPS, reach
from opcfg.numerics.reference import Between
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.args import Link


def _holds_an_extreme(data: Array, min_calib_range: float | None = None) -> bool:
    """The largest magnitude goes through float32 into int32, where 2^31 becomes -2^31."""
    return min_calib_range is None and bool(np.abs(data.astype(np.float32)).max() >= 2**31)


def _flipped(right: Callable[..., Any]) -> tuple[Between, Array, Array]:
    steps, low, high = right()
    return Between(-steps.high, -steps.low), high, low


def _fills_int32(scene: Scene, lhs: Array, rhs: Array) -> bool:
    """Uncalibrated, int32 stands for max|lhs| + max|rhs|. Only -128 in both operands gets there."""
    setting = scene.moment.int8
    if setting is None or setting.is_calibrated or setting.dtype == "uint8":
        return False
    lowest = [side <= -np.abs(side).max() * 126 / 127.5 for side in (lhs, rhs)]
    return bool(np.any(lowest[0] & lowest[1]))


def _unsigned_side(scene: Scene, graph: Graph, node: Node) -> str:
    """The uint8 operand of a sum that has its own int8 kernel, if the other is int8."""
    if node.operator != "elemwise_add":
        signs = {side: scene.dtype_of(node.input(side)) == "uint8" for side in ("lhs", "rhs")}
    elif scene.moment.int8 and head_of(graph, node) is node:
        signs = {side: is_unsigned(scene, node.input(side)) for side in ("lhs", "rhs")}
    else:
        return ""
    return max(signs, key=signs.__getitem__) if sum(signs.values()) == 1 else ""


def _with_operand_clipped(
    scene: Scene, node: Node, right: Callable[..., Any], lhs: Array, rhs: Array
) -> Any:
    """To 127 of the sum's steps, which is next to nothing if those are int32's."""
    side = scene.ask(_unsigned_side)
    if node.operator == "elemwise_add":
        top: Any = 127 * reach(scene.range_of(Link(node.name)) or (0, 0)) / STEPS["int8"]
    else:  # In the operand's own steps.
        levels = STEPS["int8" if "max_calib_range" in node.attrs else "int32"]
        own = scene.values(node.input(f"{side}_max")) / STEPS["uint8"]
        top = 127 * reach(right()[1:]) / levels / own
    return right(**{side: np.minimum(lhs if side == "lhs" else rhs, top)})


def _with_half_a_step_more(scene: Scene, node: Node, right: Callable[..., Array]) -> Array:
    steps = STEPS[scene.dtype_of(node.input("data"))]
    return right() * (steps - 0.5) / steps


DEFECTS = [
    Defect(
        "int8-sum-clips-unsigned-operand",
        "In a sum of uint8 and int8, as of a ReLU and a residual, the uint8 operand is clipped to "
        "the range of the result before it is added. Without a calibrated range it is lost.",
        severity=SERIOUS,
        operators="_contrib_quantized_elemwise_add elemwise_add",
        when=_unsigned_side,
        effect=Computes(_with_operand_clipped),
        source="src/operator/quantization/dnnl/dnnl_quantized_elemwise_add.cc: "
        "DNNLQuantizedElemwiseAddForward",
        workaround="Exclude the sum, or give both operands the type int8.",
        script="""
            x, ends = (np.uint8([[255]]), np.int8([[-127]])), [[0], [3], [-2.5], [2.5]]
            limits = dict(min_calib_range=-1, max_calib_range=1)
            q = call("_contrib_quantized_elemwise_add", *x, *ends, **limits)
            close(call("_contrib_dequantize", *q), [[0.5]], atol=0.05)
        """,
    ),
    Defect(
        "requantize-flips-signs",
        "Without a calibrated range, an input that holds int32's largest or smallest value comes "
        "out with every sign flipped. An uncalibrated int8 sum gets there if both operands have "
        "their extreme in the same element.",
        severity=EDGE,
        operators="_contrib_requantize elemwise_add",
        effect=(
            Computes(_flipped, when=_holds_an_extreme),
            Computes(lambda right: -right(), when=_fills_int32),
            Shows(Symptom.MALFORMED, at=(TapConversions,), when=_fills_int32),
        ),
        source="src/operator/quantization/dnnl/dnnl_requantize-inl.h: DNNLRequantizeForward",
        workaround="Calibrate.",
        script="""
            q = call("_contrib_requantize", np.int32([[2**31 - 1, 2**30]]), [-4], [4])
            close(call("_contrib_dequantize", *q), [[4, 2]], atol=0.1)
        """,
    ),
    Defect(
        "int8-sum-scale-sticks",
        "Sums with the same shapes and input ranges share one cached scale, so all but the first "
        "in a process ignore their calibrated range.",
        severity=SERIOUS,
        operators="_contrib_quantized_elemwise_add",
        when=lambda max_calib_range: max_calib_range is not None,
        # The scale is that of whichever such sum the process ran first.
        effect=Garbage(),
        source="src/operator/quantization/dnnl/dnnl_quantized_elemwise_add.cc: "
        "GetQuantizedElemwiseAddForward",
        cure=FRESH_PROCESS,
        workaround="Run sums that differ only in their calibrated range in separate processes.",
        script="""
            x, ends = np.int8([[127, 64, -32, 0]]), [[-1], [1]] * 2
            for limit in (2, 4, 8, 2):
                q = call("_contrib_quantized_elemwise_add", x, x, *ends, min_calib_range=-limit,
                         max_calib_range=limit)
                close(call("_contrib_dequantize", *q), [[2, 1, -0.5, 0]], atol=0.1)
        """,
    ),
    Defect(
        "dequantize-adds-half-a-step",
        "It divides by 127.5, or 255.5 for uint8, and not by the documented 127 or 255. What "
        "`quantize` or `requantize` made comes back up to 0.4% too small.",
        severity=PRECISION,
        source="src/operator/quantization/dnnl/dnnl_dequantize-inl.h: "
        "SgDNNLDequantizeOperator::Forward",
        operators="_contrib_dequantize",
        effect=Computes(_with_half_a_step_more),
        workaround="Multiply the result by 127.5 / 127, or by 255.5 / 255 for uint8.",
        debatable="`quantize_v2` and the fused int8 kernels of oneDNN use the same scale.",
        script=gives("_contrib_dequantize", "np.int8([127]), [-1], [1]", "[1]"),
    ),
    Defect(
        "dequantize-uint8-ignores-minimum",
        "For uint8 the minimum of the range is ignored, so no result is negative. With `quantize`, "
        "[-1, 0, 1] comes back as [0, 0, 1].",
        severity=SERIOUS,
        source="src/operator/quantization/dnnl/dnnl_dequantize-inl.h: "
        "SgDNNLDequantizeOperator::Forward",
        operators="_contrib_dequantize",
        when=lambda scene, node, moment, min_range: (
            scene.dtype_of(node.input("data")) == "uint8" and not moment.int8 and min_range != 0
        ),
        effect=Computes(
            lambda data, min_range, max_range: data * np.maximum(-min_range, max_range) / 255.5
        ),
        workaround="Use int8 for signed data.",
        script=gives("_contrib_dequantize", "np.uint8([0]), [-1], [1]", "[-1]"),
    ),
]
