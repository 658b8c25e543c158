"""Defects of softmax and its relatives."""

from typing import Any

import numpy as np

from opcfg.catalog.layers.softmax import softmax
from opcfg.catalog.shared.templates import along
from opcfg.defects.conditions import is_adding, is_shared, may_be_blocked, operand
from opcfg.defects.cures import Rewrite, Setting
from opcfg.defects.effects import (
    BACKWARD,
    FORWARD,
    Buffer,
    Computes,
    ComputesGradient,
    Corrupts,
    Crashes,
    Garbage,
    GradientWithin,
    OnlyAt,
    Within,
)
from opcfg.defects.formulas import rounded, running_sum
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import PLAIN_COPY, times_one
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import IMAGES, gives, runs, runs_backward
from opcfg.graph.graph import Node
from opcfg.graph.program import WriteInto
from opcfg.graph.terms import op, same
from opcfg.numerics.arrays import Array
from opcfg.spec.layouts import BLOCKED_VIEW, VIEW

_LARGEST = float(np.finfo(np.float32).max)
_LOG_ERROR = 2.0**-18
"""oneDNN's vector logarithm, a table and a short polynomial, is good to 18 bits after the point."""


def _has_blocked_rows(
    scene: Scene,
    node: Node,
    data: Array,
    axis: int = -1,
    temperature: float | None = None,
    dtype: str | None = None,
    use_length: bool = False,
) -> bool:
    """Whether oneDNN's kernel takes the node, and may get its data in blocks of channels."""
    takes_temperature = node.release == 2 and node.operator != "log_softmax"
    is_native = use_length or dtype not in (None, "float32")
    if is_native or (temperature is not None and not takes_temperature):
        return False
    return axis in (-1, data.ndim - 1) and may_be_blocked(scene, node.input("data"))


def _over_a_huge_sum(node: Node, data: Array, got: Array, expected: Array) -> Array:
    """oneDNN's exp(NaN) is about the largest float, so a share is exp(x - max) over that.

    A NaN may hide the true maximum, so x - max is only known to be within the row's spread.
    """
    spread = np.ptp(np.where(np.isfinite(data), data, 0), -1, keepdims=True)
    logs = got if node.operator == "log_softmax" else np.log(got)
    is_tiny = logs <= spread + 1 - np.log(_LARGEST)
    return np.isnan(expected) & (data < np.inf) & is_tiny


def _spoilt_by_masking(data: Array, mask: Array, got: Array, temperature: float = 1) -> Array:
    """Masking subtracts the largest float, and later multiplies by 0. Neither removes a NaN."""
    lowered = np.float32(np.where(mask, data, data - _LARGEST) / temperature)
    is_spoilt = ~np.isfinite(np.max(lowered, -1, keepdims=True))
    return is_spoilt & (np.isnan(got) | (got == 0))


def _summed_in_half(
    node: Node, data: Array, length: Array | None = None, axis: int = -1, temperature: float = 1
) -> Array:
    signed = rounded(-data if node.operator == "softmin" else data, "float16")
    if length is not None:
        positions = along(np.arange(data.shape[axis]), axis, data.ndim)
        signed = np.where(positions < np.expand_dims(length, axis), signed, -np.inf)
    shifted = rounded(signed - signed.max(axis, keepdims=True), "float16")
    shifted = np.where(signed == -np.inf, signed, rounded(shifted / temperature, "float16"))
    total = np.expand_dims(running_sum(np.moveaxis(np.exp(shifted), axis, -1), "float16"), axis)
    if node.operator == "log_softmax":
        return shifted - np.log(total)
    return np.where(shifted == -np.inf, 0, np.exp(shifted) / total)


def _gradient_over_channels(head: Array, data: Array) -> Array:
    """Backward takes forward's shares of the last axis for shares of axis 1."""
    shares = softmax(data)
    return shares * (head - (head * shares).sum(1, keepdims=True))


_PLAIN_DATA: dict[str, Any] = {
    "cure": Rewrite(lambda node, data: same(node, data=times_one(data))),
    "workaround": f"Give it {PLAIN_COPY}.",
}
_WITHOUT_ONEDNN: dict[str, Any] = {"cure": Setting(native=True), "workaround": "Switch oneDNN off."}

DEFECTS = [
    Defect(
        "softmax-drops-nan",
        "In a row that holds NaN or +inf, the other elements get a share of 0 and not NaN.",
        severity=EDGE,
        operators="softmax log_softmax masked_softmax",
        kernel="onednn",
        when=lambda data: not (data < np.inf).all(),
        effect=OnlyAt(_over_a_huge_sum),
        script='close(call("softmax", [[1, np.nan, 2, 3, 4]]), np.full((1, 5), np.nan))',
        **_WITHOUT_ONEDNN,
    ),
    Defect(
        "log-softmax-bias",
        "Results are off by up to 4e-6, so a certain class has a log-probability above 0. Backward "
        "multiplies that by the sum of the head gradients.",
        severity=PRECISION,
        operators="log_softmax",
        kernel="onednn",
        effect=(
            Within(_LOG_ERROR),
            # The gradient is head - exp(output) * sum(head).
            GradientWithin(
                lambda data, head: _LOG_ERROR * softmax(data) * np.abs(head.sum(-1, keepdims=True))
            ),
        ),
        cure=Rewrite(lambda node, temperature=1.0: same(node, temperature=temperature)),
        workaround="Give `temperature=1`, which selects the native kernel.",
        script='close(call("log_softmax", [[2]]), [[0]], atol=1e-6)',
    ),
    Defect(
        "softmax-half-sum",
        "float16 is summed in float16, so a long row adds up to more than 1, and its gradient "
        "is off too.",
        severity=EDGE,
        source="src/operator/nn/softmax-inl.h: SoftmaxCompute",
        operators="softmax softmin log_softmax",
        dtypes="float16",
        effect=(Computes(_summed_in_half), Garbage(at=BACKWARD)),
        builds=(V1,),
        cure=Setting(variables={"MXNET_SAFE_ACCUMULATION": "1"}),
        workaround="Set MXNET_SAFE_ACCUMULATION=1.",
        debatable="MXNet logs advice to set that variable.",
        script='close(call("softmax", np.ones(4096, "float16"))[:1], [1 / 4096], rtol=0.01)',
    ),
    Defect(
        "masked-softmax-nan-where-masked",
        "Masked positions hold NaN and not 0, in a row that has a NaN or an infinity, and in a "
        "wholly masked row at a temperature below 1. A masked NaN or +inf also zeroes its row.",
        severity=EDGE,
        source="src/operator/nn/dnnl/dnnl_masked_softmax.cc: DNNLMaskedSoftmaxFwd::Execute",
        operators="masked_softmax",
        kernel="onednn",
        when=lambda data, temperature=1: temperature < 1 or not np.isfinite(data).all(),
        effect=OnlyAt(_spoilt_by_masking),
        builds=(V2,),
        script="""
            y = call("masked_softmax", [[1, 2]], np.zeros((1, 2), "bool"), temperature=0.5)
            close(y, [[0, 0]])
        """,
        **_WITHOUT_ONEDNN,
    ),
    Defect(
        "softmax-activation-instance",
        "For three or more axes, 'instance' normalises the last axis, and not each instance. "
        "Backward takes it to have normalised axis 1.",
        severity=EDGE,
        source="src/operator/nn/softmax_activation-inl.h: SoftmaxActivationCompute",
        operators="SoftmaxActivation",
        when=lambda data, mode="instance": mode == "instance" and data.ndim > 2,
        effect=(Computes(lambda data: softmax(data)), ComputesGradient(_gradient_over_channels)),
        cure=Rewrite(
            lambda node, data: times_one(
                op("reshape_like", same(node, data=op("Flatten", data)), data)
            )
        ),
        workaround="Flatten the data first.",
        debatable="Old releases refused such input.",
        script=gives("SoftmaxActivation", "np.zeros((1, 2, 2), 'f')", "np.full((1, 2, 2), 0.25)"),
    ),
    Defect(
        "softmax-activation-empty",
        "An empty batch divides by zero, in backward and with `mode='channel'`. That kills 1.9.1 "
        "with SIGFPE, and raises `FloatingPointError` on 2.0.0b1.",
        severity=EDGE,
        source="src/operator/nn/softmax_activation-inl.h: SoftmaxActivationGradCompute",
        operators="SoftmaxActivation",
        when=lambda data: 0 in data.shape[:2],
        effect=(
            Crashes("SIGFPE", when=lambda mode: mode == "channel"),
            Crashes("SIGFPE", at=BACKWARD),
        ),
        cure=Rewrite(lambda data: op("_mul_scalar", data, scalar=1)),
        workaround="Leave the operator out for an empty batch.",
        script=runs_backward("SoftmaxActivation", "np.ones((0, 2, 2), 'f'), mode='channel'"),
    ),
    Defect(
        "masked-softmax-spoils-next-gradient",
        "In a graph, the backward pass gives away the memory of an output that it does not have, "
        "which is the next operator's. If the data has a second user, its gradient is wrong, and "
        "with `static_alloc` the process may crash.",
        severity=SERIOUS,
        operators="masked_softmax masked_log_softmax",
        when=lambda moment: moment.interface != "imperative",
        effect=(
            Garbage(at=BACKWARD, when=lambda graph, node: is_shared(graph, node.input("data"))),
            Corrupts(at=BACKWARD, when=lambda moment: moment.block.static_alloc),
        ),
        builds=(V2,),
        source="src/operator/nn/softmax-inl.h: MaskedSoftmaxGradOpInplaceOption",
        script="""
            x, mask = mx.sym.var("x"), mx.sym.var("mask")
            net = mx.sym.Group([mx.sym.masked_softmax(x, mask), mx.sym.negative(x)])
            x = array([1, 1])
            x.attach_grad()
            with mx.autograd.record():
                y = mx.nd.CachedOp(net, [("static_alloc", True)])(x, array(np.ones(2, bool)))
            mx.autograd.backward(y)
            close(x.grad, [-1, -1])
        """,
        **_PLAIN_DATA,
    ),
    Defect(
        "masked-softmax-clears-buffer",
        "Under `grad_req='add'`, the buffer is zeroed at masked positions.",
        severity=EDGE,
        source="src/operator/nn/softmax-inl.h: MaskedSoftmaxGrad",
        operators="masked_softmax masked_log_softmax",
        when=is_adding,
        effect=Buffer(held=lambda data, mask: np.broadcast_to(mask, data.shape) * 1.0, of="data"),
        builds=(V2,),
        script="""
            mask = np.array([[True, False]])
            close(gradients("masked_softmax", [[1, 2]], mask, request="add", before=5)[0], [[5, 5]])
        """,
        **_PLAIN_DATA,
    ),
    Defect(
        "softmax-after-convolution",
        "Over the last axis of a convolution's result, it is a segmentation fault.",
        severity=SERIOUS,
        source="src/operator/nn/dnnl/dnnl_softmax.cc: DNNLSoftmaxFwd::Execute",
        operators="softmax log_softmax",
        kernel="onednn",
        when=_has_blocked_rows,
        effect=Crashes("SIGSEGV"),
        cpu="with AVX2 at least",
        script=IMAGES + runs("softmax", "blocked(x), axis=-1"),
        **_PLAIN_DATA,
    ),
    Defect(
        "masked-softmax-into-slice",
        "`out=` a slice of a larger array is written through freed memory, and may crash.",
        severity=EDGE,
        source="src/operator/nn/dnnl/dnnl_masked_softmax.cc: DNNLMaskedSoftmaxFwd::Execute",
        operators="masked_softmax",
        memory=f"{VIEW} {BLOCKED_VIEW}",
        effect=Crashes("SIGSEGV", at=(WriteInto,)),
        builds=(V2,),
        cpu="with AVX2 at least",
        workaround="Leave out `out=`, and assign the result.",
        script=IMAGES + "rows, mask = blocked(x)[1:], np.ones(x[1:].shape, bool)\n"
        'call("masked_softmax", rows, mask, out=blocked(x)[1:])',
    ),
    Defect(
        "masked-softmax-after-convolution",
        "Over the last axis of a convolution's result, it takes the elements in the wrong order.",
        severity=SERIOUS,
        source="src/operator/nn/dnnl/dnnl_masked_softmax.cc: DNNLMaskedSoftmaxFwd::Execute",
        operators="masked_softmax",
        kernel="onednn",
        when=_has_blocked_rows,
        # The order is that of the layout which oneDNN chose for the convolution.
        effect=(Garbage(), Garbage(at=BACKWARD)),
        builds=(V2,),
        cpu="with AVX2 at least",
        script=IMAGES + "mask = np.ones(x.shape, bool)\n"
        'close(call("masked_softmax", blocked(x), mask), call("masked_softmax", x, mask))',
        **_PLAIN_DATA,
    ),
    Defect(
        "softmax-length-overruns",
        "A `length` beyond the axis reads and writes the following rows, or past the array.",
        severity=EDGE,
        source="src/operator/nn/softmax-inl.h: Softmax",
        operators="softmax",
        when=lambda data, length, axis=-1: (length > data.shape[axis]).any(),
        effect=Corrupts(at=(*FORWARD, *BACKWARD)),
        cure=Rewrite(
            lambda scene, node, length, axis=-1: same(
                node,
                length=op(
                    "BlockGrad", op("clip", length, a_min=0, a_max=operand(scene).shape[axis])
                ),
            )
        ),
        workaround="Clip the lengths.",
        script=gives(
            "softmax", "np.zeros((2, 2), 'f'), np.int32([4, 2]), use_length=True", "[[0.5] * 2] * 2"
        ),
    ),
]
