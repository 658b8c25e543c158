"""Defects of convolution and its transpose."""

import math
from typing import Any

import numpy as np

from opcfg.catalog.layers.convolution import col2im
from opcfg.catalog.shared.templates import along
from opcfg.catalog.shared.windows import Sizes, or_default
from opcfg.defects.conditions import adds_to, is_frozen, may_be_blocked
from opcfg.defects.cures import Rewrite, Setting
from opcfg.defects.effects import (
    BACKWARD,
    FORWARD,
    INFERENCE,
    Buffer,
    Computes,
    ComputesGradient,
    Corrupts,
    Crashes,
    Garbage,
    GradientOnlyAt,
    Raises,
    Shows,
)
from opcfg.defects.record import EDGE, SERIOUS, V1, V1_7, V1_8, V1_9_0, V2, Defect
from opcfg.defects.rewrites import times_one
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import IMAGES, refuses, runs, writes
from opcfg.defects.templates import kept_beside_empty
from opcfg.graph.graph import Node, Source
from opcfg.graph.program import BackwardTwice
from opcfg.graph.terms import Operand, Term, op, same
from opcfg.numerics.arrays import Array
from opcfg.numerics.symptoms import Symptom
from opcfg.spec import DROP
from opcfg.spec.layouts import BLOCKED, BLOCKED_VIEW, VIEW


def _pack(columns: Array, size: Sizes, stride: Sizes, dilate: Sizes, pad: Sizes) -> Array:
    """Adds (N, C, *taps, *windows) into images, visiting the windows that mshadow visits."""
    rank = len(size)
    steps, gaps = or_default(stride, rank, 1), or_default(dilate, rank, 1)
    for axis, margin in enumerate(or_default(pad, rank, 0)):
        step, gap = steps[axis], gaps[axis]
        taps, count = columns.shape[2], columns.shape[2 + rank - axis]
        span = gap * (taps - 1) + 1
        columns = np.moveaxis(columns, (2, 2 + rank - axis), (-2, -1))
        images = np.zeros((*columns.shape[:-2], size[axis]))
        for y in range(margin, margin + size[axis]):
            # Every gap-th window from `first` on holds pixel y only if the stride is 1.
            first = y % gap if y < span else (y - span + step) // step
            windows = np.arange(first, min(y // step + 1, count), gap)
            images[..., y - margin] = columns[..., (y - windows * step) // gap, windows].sum(-1)
        columns = images
    return columns


def _columns(data: Array, weight: Array, num_group: int) -> Array:
    """What each input pixel of a deconvolution adds at each tap: (N, C, *taps, *pixels)."""
    matrices = weight.reshape(num_group, len(weight) // num_group, -1).swapaxes(1, 2)
    grouped = data.reshape(len(data), *matrices.shape[::2], math.prod(data.shape[2:]))
    shape = (len(data), num_group * weight.shape[1], *weight.shape[2:], *data.shape[2:])
    return (matrices @ grouped).reshape(shape)


def _implied(data: Array, kernel: Sizes, target: Sizes, stride: Sizes, dilate: Sizes) -> Array:
    """The `pad` and `adj` that give a deconvolution the target shape."""
    step, gap = or_default(stride, len(kernel), 1), or_default(dilate, len(kernel), 1)
    excess = step * (np.array(data.shape[2:]) - 1) + gap * (np.array(kernel) - 1) + 1 - target
    return np.array([(excess + 1) // 2, excess % 2])


def _padding(scene: Scene) -> tuple[Array, Array, Array]:
    """A deconvolution's `pad` as given, and the `pad` and `adj` that are due."""
    attrs = scene.node.attrs
    rank = len(attrs["kernel"])
    pad, adj = (or_default(attrs.get(name, ()), rank, 0) for name in ("pad", "adj"))
    if not any(attrs.get("target_shape", ())):
        return pad, pad, adj
    data = scene.values(scene.node.sources[0])
    window = attrs.get("stride", ()), attrs.get("dilate", ())
    due, adj = _implied(data, attrs["kernel"], attrs["target_shape"], *window)
    return pad, due, adj


def _has_other_padding(scene: Scene) -> bool:
    given, due, _ = _padding(scene)
    return bool((given != due).any())


def _has_more_padding(scene: Scene) -> bool:
    given, due, _ = _padding(scene)
    return bool((given > due).any())


def _with_stated_padding(scene: Scene, node: Node) -> Term:
    _, pad, adj = _padding(scene)
    return same(node, target_shape=DROP, pad=tuple(pad.tolist()), adj=tuple(adj.tolist()))


def _mispacked(
    scene: Scene,
    right: Any,
    data: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = (),
    dilate: Sizes = (),
    num_group: int = 1,
) -> Array:
    columns, pad = _columns(data, weight, num_group), _padding(scene)[1].tolist()
    out = _pack(columns, right().shape[2:], stride, dilate, pad)
    return out if bias is None else out + along(bias, 1, out.ndim)


def _with_given_padding(
    data: Array,
    weight: Array,
    kernel: Sizes,
    target_shape: Sizes,
    bias: Array | None = None,
    stride: Sizes = (),
    dilate: Sizes = (),
    pad: Sizes = (),
    num_group: int = 1,
) -> Array:
    """The 2-D kernel counts the windows from `pad`, and so reads shorter rows than were written."""
    step, gap, margin = or_default(stride, 2, 1), or_default(dilate, 2, 1), or_default(pad, 2, 0)
    count = math.prod((target_shape + 2 * margin - gap * (np.array(kernel) - 1) - 1) // step + 1)
    columns = _columns(data, weight, num_group)
    rows = math.prod(columns.shape[1:4])
    flat = columns.reshape(len(data), math.prod(columns.shape[1:]))
    read = flat[:, : rows * count].reshape(len(data), rows, count)
    out = col2im(read, target_shape, kernel, stride=stride, dilate=dilate, pad=pad)
    return out if bias is None else out + along(bias, 1, out.ndim)


def _dense_kernel(scene: Scene, node: Node, weight: Source, kernel: Sizes, dilate: Sizes) -> Term:
    """The same layer without dilation: zeros go between the weights."""
    shape = list(scene.values(weight).shape)
    spread: Operand = weight
    for axis, gap in enumerate(dilate, 2):
        if gap > 1:
            cells = [spread, *[op("zeros_like", spread)] * (gap - 1)]
            stacked = op("stack", *cells, axis=axis + 1, num_args=gap)
            shape[axis] *= gap
            spread = op("Reshape", stacked, shape=tuple(shape))
            shape[axis] -= gap - 1
            spread = op("slice_axis", spread, axis=axis, begin=0, end=shape[axis])
    return same(node, weight=spread, kernel=tuple(shape[2:]), dilate=DROP)


def _with_bias_apart(node: Node, bias: Source, kernel: Sizes) -> Term:
    spread = op("Reshape", bias, shape=(1, -1, *[1] * len(kernel)))
    return op("broadcast_add", same(node, bias=DROP, no_bias=True), spread)


_ONES = 'np.ones((2, 4, 3, 3), "f")'
_STATE_PADDING = "Give `pad` and `adj`."

DEFECTS = [
    Defect(
        "deconvolution-dilation",
        "With both stride and dilation on an axis, the native Deconvolution adds its products to "
        "the wrong pixels. So does the data's gradient of `Convolution_v1`.",
        severity=EDGE,
        source="3rdparty/mshadow/mshadow/extension/pack_col2patch.h: Plan::Eval",
        operators="Deconvolution Convolution_v1",
        kernel="native",
        when=lambda stride, dilate: any(
            min(pair) > 1 for pair in zip(stride, dilate, strict=False)
        ),
        effect=(
            Computes(_mispacked, when=lambda node: node.operator == "Deconvolution"),
            ComputesGradient(
                lambda head, data, weight, stride, dilate, pad=(), num_group=1: _pack(
                    _columns(head, weight, num_group), data.shape[2:], stride, dilate, pad
                ),
                of="data",
                when=lambda node: node.operator == "Convolution_v1",
            ),
        ),
        builds=(V1,),
        cure=Rewrite(_dense_kernel),
        workaround="Put zeros between the weights in place of `dilate`. Or use Deconvolution in "
        "float32 with oneDNN on, and `Convolution` for `Convolution_v1`.",
        aliases=("old-convolution-dilated-gradient",),
        script="""
            x = [[[[1, 2], [3, 4]]]]
            y = call("Deconvolution", x, np.ones((1, 1, 2, 2), "f"), kernel=(2, 2), stride=(2, 2),
                     dilate=(2, 2), num_filter=1)
            close(y[0, 0, ::2, ::2], [[1, 3, 2], [4, 10, 6], [3, 7, 4]])
        """,
    ),
    Defect(
        "deconvolution-target-shape",
        "The native kernel does not apply the padding that `target_shape` implies, so the output "
        "is scrambled and the gradients include leftover scratch memory.",
        severity=EDGE,
        source="src/operator/nn/deconvolution-inl.h: DeconvolutionOp::InitConv",
        operators="Deconvolution",
        kernel="native",
        when=_has_other_padding,
        effect=(
            Computes(
                _with_given_padding,
                when=lambda scene, kernel: len(kernel) == 2 and not _has_more_padding(scene),
            ),
            Garbage(when=lambda kernel: len(kernel) != 2),
            Garbage(at=BACKWARD),
            # More padding means more windows than the scratch memory has room for.
            Corrupts(at=(*FORWARD, *BACKWARD), when=_has_more_padding),
        ),
        builds=(V2,),
        cure=Rewrite(_with_stated_padding),
        workaround=_STATE_PADDING,
        script="""
            x, w = np.arange(9, dtype="f").reshape(1, 1, 3, 3), np.ones((1, 1, 3, 3), "f")
            same = dict(kernel=(3, 3), stride=(2, 2), num_filter=1)
            close(call("Deconvolution", x, w, target_shape=(5, 5), **same),
                  call("Deconvolution", x, w, pad=(1, 1), **same))
        """,
    ),
    Defect(
        "deconvolution-target-shape-raises",
        "A `target_shape` that implies padding raises.",
        severity=SERIOUS,
        source="src/operator/nn/dnnl/dnnl_deconvolution.cc: DeconvDescCreator::DeconvDescCreator",
        operators="Deconvolution",
        kernel="onednn",
        when=_has_other_padding,
        effect=Raises("could not create a descriptor for a (dilated )?(de)?convolution"),
        cure=Rewrite(_with_stated_padding),
        workaround=_STATE_PADDING,
        script="""
            ones = np.ones((1, 1, 3, 3), "f")
            call("Deconvolution", ones, ones, kernel=(3, 3), stride=(2, 2), num_filter=1,
                 target_shape=(5, 5))
        """,
    ),
    Defect(
        "im2col-other-ranks",
        "One or three spatial axes raise, though the documentation has them.",
        severity=EDGE,
        source="src/operator/nn/im2col-inl.h: Im2colCompute",
        operators="im2col col2im",
        when=lambda kernel: len(kernel) != 2,
        effect=Raises(r"index = 3 must be in range \[0, 3\)|do not match total elements"),
        workaround="Give a line a second spatial axis of size 1.",
        script=runs("im2col", "ramp(1, 1, 3), kernel=(2,)"),
    ),
    Defect(
        "convolution-1x1-ignores-add",
        "A native 1x1 convolution overwrites the data's gradient under `grad_req='add'`.",
        severity=EDGE,
        source="src/operator/nn/convolution-inl.h: ConvolutionOp::_BackwardData",
        operators="Convolution",
        kernel="native",
        when=lambda kernel, stride=(), pad=(): max((*kernel, *stride)) == 1 and not any(pad),
        effect=Buffer(held=0, of="data"),
        cure=Rewrite(lambda node, data: same(node, data=times_one(data))),
        workaround="Multiply the data by 1 first.",
        script="""
            dx, _, _ = gradients("Convolution", [[[[1]]]], [[[[2]]]], [0], kernel=(1, 1),
                                 num_filter=1, request="add", before=5)
            close(dx, [[[[7]]]])
        """,
    ),
    Defect(
        "deconvolution-computed-weights",
        "Outside training, weights that are a convolution's result raise.",
        severity=EDGE,
        source="src/operator/nn/dnnl/dnnl_deconvolution.cc: DNNLDeconvFwd::ControlWeightsFormat",
        operators="Deconvolution",
        kernel="onednn",
        when=lambda scene, node, training: (
            not training and may_be_blocked(scene, node.input("weight"))
        ),
        effect=Raises(r"get_desc\(\) == IOLogicalSwapDesc"),
        cpu="with AVX2 at least",
        cure=Setting(native=True),
        workaround="Switch oneDNN off. For inference, it is enough to multiply the weights by 1.",
        script=IMAGES + 'call("Deconvolution", x[:, :2], blocked(x), kernel=(3, 5), num_filter=32)',
    ),
    Defect(
        "grouped-gradient-added-in-wrong-order",
        "Under `grad_req='add'`, the gradient of grouped weights is added to the wrong elements if "
        "the buffer is in oneDNN's layout, as a convolution's result is.",
        severity=EDGE,
        source="src/operator/nn/dnnl/dnnl_base.cc: CommitOutput",
        operators="Convolution Deconvolution",
        kernel="onednn",
        memory=BLOCKED,
        when=lambda scene, num_group: num_group > 1 and adds_to(scene, "weight"),
        effect=GradientOnlyAt(lambda: True, of="weight"),
        cpu="with AVX2 at least",
        cure=Setting(native=True),
        workaround="Let `attach_grad` make the buffer.",
        script=IMAGES
        + """layer = dict(kernel=(1, 2), num_filter=16, num_group=2, no_bias=True)
weight, zeros = array(ramp(16, 16, 1, 2)), np.zeros((16, 16, 1, 2), "f")
buffers = array(zeros), blocked(zeros)
for buffer in buffers:
    mx.autograd.mark_variables([weight], [buffer], "add")
    with mx.autograd.record():
        y = call("Convolution", x, weight, **layer)
    y.backward()
close(*buffers, atol=1e-3)""",
    ),
    Defect(
        "convolution-weights-in-a-slice",
        "Outside training, weights that are a slice of a larger array raise, since they are "
        "re-laid out in place.",
        severity=EDGE,
        source="src/operator/nn/dnnl/dnnl_convolution.cc: DNNLConvolutionForwardFullFeature",
        operators="Convolution Deconvolution _contrib_quantized_conv",
        kernel="onednn",
        memory=f"{VIEW} {BLOCKED_VIEW}",
        when=lambda graph, node, training: (
            not training and graph.producer(node.input("weight")) is None
        ),
        effect=Raises("Check failed: !is_view"),
        cpu="with AVX2 at least",
        cure=Rewrite(lambda node, weight: same(node, weight=op("_copy", weight))),
        workaround="Copy the slice.",
        script="""
            weight = array(ramp(17, 16, 3, 3))[1:]
            layer = dict(kernel=(3, 3), num_filter=16, no_bias=True)
            call("Convolution", ramp(1, 16, 5, 5), weight, **layer)
        """,
    ),
    Defect(
        "deconvolution-weights-in-a-slice",
        "Weights that are a slice of a larger array raise, since their axes are swapped in place.",
        severity=EDGE,
        source="src/operator/nn/dnnl/dnnl_deconvolution-inl.h: IOLogicalSwapDNNLMem",
        operators="Deconvolution",
        kernel="onednn",
        memory=f"{VIEW} {BLOCKED_VIEW}",
        when=lambda graph, node: graph.producer(node.input("weight")) is None,
        # It has queued work by then, which the next kernel runs on freed memory.
        effect=(Raises("Check failed: !is_view"), Corrupts()),
        cure=Setting(native=True),
        workaround="Copy the slice beforehand, or switch oneDNN off.",
        script="""
            weight = array(ramp(17, 16, 3, 3))[1:]
            with mx.autograd.train_mode():
                call("Deconvolution", ramp(1, 16, 5, 5), weight, kernel=(3, 3), num_filter=16)
        """,
    ),
    Defect(
        "deconvolution-computed-weights-gradient",
        "If the weights are another operator's result, as under weight or spectral normalisation, "
        "or are shared, or under `autograd.grad`, backward crashes or raises: their gradient has "
        "no memory yet.",
        severity=SERIOUS,
        source="src/ndarray/ndarray.cc: NDArray::UpdateDNNLMemDesc",
        operators="Deconvolution",
        kernel="onednn",
        when=lambda scene, graph, node, moment: (
            (
                graph.producer(weight := node.input("weight"))
                or graph.users(weight)[1:]
                or isinstance(moment.action, BackwardTwice)
            )
            and not is_frozen(scene, "weight")
        ),
        effect=(
            Crashes("SIGSEGV", at=BACKWARD),
            Raises("could not execute a primitive", at=BACKWARD),
        ),
        cure=Setting(native=True),
        workaround="Switch oneDNN off.",
        script="""
            weight = array(ramp(32, 16, 3, 2))
            weight.attach_grad()
            with mx.autograd.record():
                y = call("Deconvolution", ramp(2, 32, 5, 4), call("_mul_scalar", weight, scalar=2),
                         kernel=(3, 2), num_filter=16)
            y.backward()
            weight.grad.wait_to_read()
        """,
    ),
    Defect(
        "zero-groups",
        "`num_group=0` divides by zero, which kills 1.9.1 with SIGFPE. On 2.0.0b1 only "
        "Deconvolution does so, and raises `FloatingPointError`.",
        severity=EDGE,
        source="src/operator/nn/deconvolution.cc: DeconvolutionShape",
        operators="Convolution Deconvolution Convolution_v1",
        when=lambda node, release, num_group: (
            num_group == 0 and (release == 1 or node.operator == "Deconvolution")
        ),
        effect=Crashes("SIGFPE", at=INFERENCE),
        script=runs("Deconvolution", f"{_ONES}, {_ONES}, kernel=(3, 3), num_filter=4, num_group=0"),
    ),
    kept_beside_empty(
        "empty-batch-keeps-gradient",
        "With an empty batch, the gradient of a native convolution's weights",
        of="weight",
        source="src/operator/nn/convolution-inl.h: ConvolutionOp::_BackwardWeightsBias",
        operators="Convolution Deconvolution Convolution_v1",
        kernel="native",
        script=writes(
            "Convolution",
            "np.ones((0, 1, 2)), np.ones((1, 1, 2)), np.ones(1), kernel=2, num_filter=1",
        ),
    ),
    Defect(
        "convolution-weights-in-another-layout",
        "Outside training, weights that are in one of oneDNN's layouts raise unless it is the one "
        "that this call wants. So a layer may raise on an input of another size than its first.",
        severity=SERIOUS,
        source="src/operator/nn/mkldnn/mkldnn_convolution.cc: MKLDNNConvolutionForwardFullFeature",
        operators="Convolution Deconvolution",
        kernel="onednn",
        when=lambda training: not training,
        effect=Raises(r"Check failed: weight_mem->get_desc\(\) =="),
        builds=(V1_7, V1_8, V1_9_0),
        cpu="with AVX2 at least",
        cure=Rewrite(lambda node, weight: same(node, weight=times_one(weight))),
        workaround="Pass `weight * 1`.",
        script="""
            layer = dict(kernel=(3, 3), num_filter=16, no_bias=True)
            call("Convolution", ramp(1, 16, 5, 5), blocked(ramp(16, 16, 3, 3)), **layer)
        """,
    ),
    Defect(
        "convolution-channels-last-raises",
        "The layout 'NWC' raises, though the documentation offers it, and keeps only 'NHWC' and "
        "'NDHWC' for GPUs.",
        severity=EDGE,
        source="src/operator/nn/convolution-inl.h: ConvolutionOp::Init",
        operators="Convolution",
        builds=(V2,),
        when=lambda layout: layout == "NWC",
        effect=Raises("Only support NCW|could not create a descriptor"),
        workaround="Move the channels of the data and of the weights to axis 1.",
        script=runs(
            "Convolution",
            "ramp(1, 4, 2), ramp(1, 2, 2), [0], kernel=2, num_filter=1, layout='NWC'",
        ),
    ),
    Defect(
        "convolution-ignores-layout",
        "If the sizes happen to fit, 'NHWC' is accepted and the data is read as 'NCHW'. The native "
        "kernels refuse it, but for MXNet 1's Deconvolution.",
        severity=EDGE,
        source="src/operator/nn/dnnl/dnnl_convolution.cc: SupportDNNLConv",
        operators="Convolution Deconvolution",
        when=lambda scene, node, release, layout: (
            layout == "NHWC"
            and ("onednn" in scene.kernels or (node.operator, release) == ("Deconvolution", 1))
        ),
        effect=Shows(Symptom.ACCEPTED),
        workaround="Move the channels of the data and of the weights to axis 1.",
        script=refuses(
            "Convolution",
            "ramp(1, 3, 3, 3), ramp(3, 3, 3, 3), [0, 0, 0], kernel=(3, 3), pad=(1, 1), "
            "num_filter=3, layout='NHWC'",
        ),
    ),
    Defect(
        "deconvolution-volume-dilation",
        "With three spatial axes any `dilate` raises, though `Conv3DTranspose` documents one.",
        severity=EDGE,
        source="src/operator/nn/deconvolution.cc: DeconvolutionShape",
        operators="Deconvolution",
        when=lambda kernel, dilate: len(kernel) == 3 and max(dilate, default=1) > 1,
        effect=Raises("Dilate is not supported in 3d", at=INFERENCE),
        workaround="Put zeros between the weights in place of `dilate`.",
        script=runs(
            "Deconvolution",
            "*np.ones((2, 1, 1, 2, 2, 2), 'f'), kernel=(2, 2, 2), dilate=(1, 1, 2), num_filter=1",
        ),
    ),
    Defect(
        "deconvolution-drops-bias",
        "If oneDNN writes the result in a layout of its own, as it does for whole blocks of "
        "channels, the bias is added to a copy and is lost.",
        severity=SERIOUS,
        source="src/operator/nn/mkldnn/mkldnn_deconvolution.cc: MKLDNNDeconvFwdBiasPostProcess",
        operators="Deconvolution",
        kernel="onednn",
        when=lambda bias: bias.any(),
        effect=Computes(lambda right, bias: right(bias=0 * bias)),
        builds=(V1_7, V1_8),
        cpu="with AVX2 at least",
        cure=Rewrite(_with_bias_apart),
        workaround="Pass `no_bias=True`, and add the bias with `broadcast_add`.",
        script="""
            x, weight = np.zeros((1, 16, 5, 4), "f"), np.ones((16, 1, 3, 2), "f")
            layer = dict(kernel=(3, 2), num_filter=16, num_group=16, no_bias=False)
            close(call("Deconvolution", x, weight, [1] * 16, **layer), np.ones((1, 16, 7, 5)))
        """,
    ),
]
