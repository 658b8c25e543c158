"""Defects of quantized convolutions and dense layers. Patterns name nodes of the float graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.backend.probes import cpu_saturates, uses_avx512
from opcfg.defects.cures import EXCLUDE, LEAVE_IN_FLOAT, Setting
from opcfg.defects.effects import Computes, Crashes, Garbage, Raises
from opcfg.defects.passes.int8 import (
    activated_layer,
    as_int8,
    convolution_of,
    convolution_sum_of,
    dense_of,
    doubled,
    folded_weight,
    fused_from,
    has_int8_form,
    is_dynamic,
    is_relu,
    is_unsigned,
    largest_of,
    producer_of,
    top_of,
    users_of,
    users_once_fused,
)
from opcfg.defects.record import EDGE, SERIOUS, V1, V1_7, V1_8, V2, Defect
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import CONV, DATA, DENSE, IMAGE, UNCALIBRATED, quantizes_rightly
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Call, Moment, TapConversions
from opcfg.numerics.arrays import Array
from opcfg.numerics.int8 import STEPS, reach, to_integers
from opcfg.numerics.tracing.array import plain
from opcfg.trial import saturation

Right = Callable[..., Any]

_DYNAMIC_PARAMS = {"MXNET_ONEDNN_QFC_DYNAMIC_PARAMS": "1", "MXNET_MKLDNN_QFC_DYNAMIC_PARAMS": "1"}


def _keeps_first_scale(moment: Moment) -> bool:
    variables = dict(moment.program.environment.variables)
    is_watched = any(variables.get(name) == value for name, value in _DYNAMIC_PARAMS.items())
    is_later = moment.block.static_shape and len(moment.calls) > 1
    return is_dynamic(moment) and is_later and not is_watched


def _with_first_scale(scene: Scene, node: Node, moment: Moment, right: Right, data: Array) -> Any:
    """The data is rounded on its own range, and read on the range of the first call."""
    source = node.input("data")
    return right(data=data * largest_of(scene, source, moment.calls[0]) / largest_of(scene, source))


def _on_raw_sums(scene: Scene, node: Node, right: Right, data: Array) -> Array:
    """f(k x) / k, where k is the scale of the data times that of the weights."""
    layer = activated_layer(scene.graph, node)
    assert layer
    source = layer.input("data")
    steps = 255 if is_unsigned(scene, source) else 127
    weight, factor = folded_weight(scene, layer)
    is_stuck = layer.operator == "FullyConnected" and _keeps_first_scale(scene.moment)
    largest = largest_of(scene, source, scene.moment.calls[0] if is_stuck else None)
    scale = steps / largest * 127 / np.abs(weight * factor).max()
    return right(data=data * scale) / scale


def _on_output_steps(scene: Scene, node: Node, right: Right, data: Array) -> Array:
    """f(k x) / k, where k is the scale of the result."""
    scale = STEPS["uint8" if node.operator == "clip" else "int8"] / top_of(scene, node)
    return right(data=data * scale) / scale


def _drops_clip(graph: Graph, node: Node) -> bool:
    layer = activated_layer(graph, node)
    is_convolution = layer is not None and layer.operator == "Convolution"
    return node.release == 1 and node.operator == "clip" and is_convolution


def _scaled_by_group(scene: Scene, node: Node, right: Right, data: Array, num_group: int) -> Any:
    """Each filter of group g is rounded on the scale of filter g, and read on its own."""
    weight, factor = folded_weight(scene, node)
    weight = weight * factor
    own = STEPS["int8"] / np.abs(weight).max(axis=tuple(range(1, weight.ndim)), keepdims=True)
    used = np.repeat(own[:num_group], len(weight) // num_group, axis=0)
    # Without VNNI, oneDNN's direct kernel halves the weights for signed data before it rounds
    # them. It takes groups whose channels and filters are multiples of 4. With AVX-512, the
    # kernel for the other groups halves them too.
    is_direct = weight.shape[1] % 4 == 0 and len(weight) // num_group % 4 == 0
    is_signed = not is_unsigned(scene, node.input("data"))
    half = 0.5 if is_signed and cpu_saturates() and (is_direct or uses_avx512()) else 1
    integers = to_integers(np.asarray(weight, like=data), used * half)
    result, ends = (
        right(weight=integers / (own * half * factor)),
        scene.range_of(node.input("data")),
    )
    if not (cpu_saturates() and ends):
        return result
    # On the wrong scale even halved weights may fill int8, and then their pairs overflow.
    dtype = "int8" if is_signed else "uint8"
    step = reach(ends) / STEPS[dtype]
    held = to_integers(plain(data), 1 / step, dtype)
    unit = step / (own * half * factor).reshape(-1, *[1] * (weight.ndim - 2))
    lost = saturation.losses(node, held, plain(integers), is_signed) * unit
    return saturation.with_losses(result, np.sort(lost, 0))


def _addend(node: Node, graph: Graph, layer_of: Callable[..., Node | None]) -> Source | None:
    """The other operand of a sum that is fused into a layer."""
    lhs, rhs = node.sources
    return rhs if layer_of(graph, lhs) else lhs if layer_of(graph, rhs) else None


def _has_unsigned_addend(scene: Scene, total: Node, layer_of: Callable[..., Node | None]) -> bool:
    addend = _addend(total, scene.graph, layer_of)
    return addend is not None and is_unsigned(scene, addend)


def _is_dense_sum(graph: Graph, node: Node, moment: Moment) -> bool:
    """Only a calibrated sum is fused into a dense layer."""
    return not is_dynamic(moment) and _addend(node, graph, dense_of) is not None


def _top_of_dense(scene: Scene, total: Node) -> float:
    layers = (dense_of(scene.graph, operand) for operand in total.sources)
    return top_of(scene, next(filter(None, layers)))


def _dense_sum_as_int8(scene: Scene, node: Node, right: Right) -> Array:
    return doubled(right(), _top_of_dense(scene, node))


def _in_range_of_dense(scene: Scene, node: Node, right: Right) -> Array:
    top = _top_of_dense(scene, node)
    return np.clip(right(), -top, top)


def _read_as_channels_last(right: Right) -> Array:
    total = right()
    return np.moveaxis(total.reshape(np.moveaxis(total, 1, -1).shape), -1, 1)


def _ends_unsigned_sum(scene: Scene, graph: Graph, node: Node) -> bool:
    """A convolution, a sum and perhaps a leaky ReLU, with a uint8 addend and an int8 result."""
    if node.operator == "LeakyReLU" and activated_layer(graph, node):
        total = fused_from(graph, node.sources[0], "elemwise_add")
    else:
        is_last = not any(activated_layer(graph, user) for user in users_of(graph, node))
        total = node if node.operator == "elemwise_add" and is_last else None
    return total is not None and _has_unsigned_addend(scene, total, convolution_of)


def _stored_as_uint8(scene: Scene, node: Node, right: Right) -> Array:
    return as_int8(right(), top_of(scene, node) / STEPS["int8"])


def _ends_signed_sum(scene: Scene, graph: Graph, node: Node) -> bool:
    """A convolution, a sum and a ReLU, with an int8 addend and a uint8 result."""
    if not (is_relu(node) and convolution_sum_of(graph, node.sources[0])):
        return False
    total = producer_of(graph, node.sources[0])
    return total is not None and not _has_unsigned_addend(scene, total, convolution_of)


def _stays_in_integers(graph: Graph, node: Node, moment: Moment) -> bool:
    """Whether an activation is fused into a calibrated dense layer that feeds a quantized node."""
    layer = dense_of(graph, node.sources[0])
    users = users_once_fused(graph, layer) if layer and not is_dynamic(moment) else []
    return any(map(has_int8_form, users))


def _follows_dense(graph: Graph, node: Node) -> bool:
    return bool(graph.cut([node.input("data")]).find("FullyConnected"))


_CONV_SUM = f'mx.sym.elemwise_add({CONV}, mx.sym.var("data1"))'

_DENSE_KERNEL = "src/operator/subgraph/dnnl/dnnl_fc.cc: SgDNNLFCOp::Forward"
_CONV_KERNEL_1 = "src/operator/subgraph/mkldnn/mkldnn_conv.cc: SgMKLDNNConvOperator::Forward"

DEFECTS = [
    Defect(
        "int8-dense-channel-wise-crashes",
        "Channel-wise granularity without calibration raises, or is a segmentation fault.",
        severity=EDGE,
        operators="FullyConnected",
        int8=True,
        when=lambda moment: is_dynamic(moment) and moment.int8.granularity == "channel-wise",
        effect=(Crashes("SIGSEGV", at=(Call, TapConversions)), Raises("Type inconsistent")),
        cure=LEAVE_IN_FLOAT,
        workaround="Calibrate, or exclude the layer.",
        script=quantizes_rightly(
            DENSE, f'data=(4, 8), {UNCALIBRATED}, quantize_granularity="channel-wise"'
        ),
    ),
    Defect(
        "int8-dense-scale-sticks",
        "Without calibration and with `static_shape`, the first batch's scale is used for all "
        "others.",
        severity=SERIOUS,
        operators="FullyConnected",
        int8=True,
        when=_keeps_first_scale,
        effect=(
            Computes(_with_first_scale, at=(Call,)),
            # Its range is that of an earlier layer's wrong result.
            Garbage(at=(Call,), when=_follows_dense),
        ),
        source=_DENSE_KERNEL,
        cure=Setting(variables=_DYNAMIC_PARAMS),
        workaround="Set MXNET_ONEDNN_QFC_DYNAMIC_PARAMS=1 (MKLDNN on 1.9.1).",
        script=quantizes_rightly(DENSE, f"data=(4, 8), {UNCALIBRATED}, scales=(1, 6)"),
    ),
    Defect(
        "int8-activation-on-raw-sums",
        "Without calibration, an activation that is fused into a layer is applied to the raw int32 "
        "sums. `clip` then gives nearly 0, and ELU and GELU act as a ReLU.",
        severity=SERIOUS,
        operators="clip LeakyReLU",
        int8=True,
        when=lambda graph, node, moment, act_type="leaky": (
            is_dynamic(moment)
            and (node.operator == "clip" or act_type != "leaky")
            and activated_layer(graph, node)
            and not _drops_clip(graph, node)
        ),
        effect=Computes(_on_raw_sums),
        source=_DENSE_KERNEL,
        cure=LEAVE_IN_FLOAT,
        workaround="Calibrate, or exclude the layer.",
        aliases=("int8-clip-on-raw-sums", "int8-curve-on-raw-sums"),
        script=quantizes_rightly(f"mx.sym.clip({DENSE}, 0, 6)", f"data=(4, 8), {UNCALIBRATED}"),
    ),
    Defect(
        "int8-dense-activation-on-steps",
        "If a quantized layer follows a calibrated dense layer, the activation between them is "
        "applied to values that are already scaled to int8's range. `clip(0, 6)` then cuts off "
        "at 6 of 255 steps.",
        severity=SERIOUS,
        operators="clip",
        int8=True,
        builds=(V1_7, V1_8),
        when=lambda scene, graph, node: (
            activated_layer(graph, node) and scene.ask(_stays_in_integers)
        ),
        effect=Computes(_on_output_steps),
        source="src/operator/subgraph/mkldnn/mkldnn_fc.cc: SgMKLDNNFCOp::Forward",
        cure=LEAVE_IN_FLOAT,
        workaround=EXCLUDE,
        script=quantizes_rightly(
            f"mx.sym.FullyConnected(mx.sym.clip({DENSE}, 0, 6), num_hidden=4)", "data=(4, 8)"
        ),
    ),
    Defect(
        "int8-conv-gelu-is-relu",
        "A GELU that is fused into a calibrated convolution acts as a ReLU, since it is applied "
        "to values that are already scaled to int8's range.",
        severity=SERIOUS,
        operators="LeakyReLU",
        int8=True,
        builds=(V1,),
        when=lambda graph, node, moment, act_type: (
            act_type == "gelu"
            and not is_dynamic(moment)
            and (layer := activated_layer(graph, node))
            and layer.operator == "Convolution"
        ),
        effect=Computes(_on_output_steps),
        source=_CONV_KERNEL_1,
        cure=LEAVE_IN_FLOAT,
        workaround=EXCLUDE,
        script=quantizes_rightly(
            f'mx.sym.LeakyReLU({CONV}, act_type="gelu")', "data=(2, 1, 5, 4), scales=(0.1,)"
        ),
    ),
    Defect(
        "int8-dense-leaky-is-relu",
        "A calibrated dense layer with a leaky ReLU is stored as uint8 if a quantized layer "
        "follows, so all its negative results become 0.",
        severity=SERIOUS,
        operators="LeakyReLU",
        int8=True,
        when=lambda scene, act_type="leaky": act_type == "leaky" and scene.ask(_stays_in_integers),
        effect=Computes(lambda data: np.maximum(data, 0)),
        source="src/operator/subgraph/dnnl/dnnl_fc-inl.h: IsOutputUint8",
        cure=LEAVE_IN_FLOAT,
        workaround=EXCLUDE,
        script=quantizes_rightly(
            f"mx.sym.FullyConnected(mx.sym.LeakyReLU({DENSE}, slope=0.9), num_hidden=4)",
            "data=(4, 8)",
        ),
    ),
    Defect(
        "int8-conv-drops-clip",
        "A `clip` that is fused into a convolution is left to the calibrated range. Without "
        "calibration nothing is clipped.",
        severity=SERIOUS,
        operators="clip",
        int8=True,
        when=lambda graph, node, moment: is_dynamic(moment) and _drops_clip(graph, node),
        effect=Computes(lambda data: data),
        source=_CONV_KERNEL_1,
        builds=(V1,),
        cure=LEAVE_IN_FLOAT,
        workaround="Calibrate, or exclude the layer.",
        script=quantizes_rightly(
            f"mx.sym.relu(-mx.sym.clip({CONV}, 0, 6))", f"{IMAGE}, {UNCALIBRATED}"
        ),
    ),
    Defect(
        "int8-dense-sum-unsigned-addend",
        "A dense layer fused with a sum takes the type of a uint8 addend, but its result is read "
        "as int8: negative values become 0, the others double, and the upper half wraps around.",
        severity=SERIOUS,
        operators="elemwise_add",
        int8=True,
        when=lambda scene, node, moment: (
            not is_dynamic(moment) and _has_unsigned_addend(scene, node, dense_of)
        ),
        effect=Computes(_dense_sum_as_int8),
        source=_DENSE_KERNEL,
        builds=(V2,),
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the sum.",
        script=quantizes_rightly(
            f'mx.sym.elemwise_add({DENSE}, mx.sym.var("data1"))', 'data=(4, 8), unsigned=["data1"]'
        ),
    ),
    Defect(
        "int8-dense-sum-keeps-range",
        "A dense layer fused with a sum keeps its own calibrated range, so the sum is clipped to "
        "that.",
        severity=SERIOUS,
        operators="elemwise_add",
        int8=True,
        when=_is_dense_sum,
        effect=Computes(_in_range_of_dense),
        source="src/operator/subgraph/dnnl/dnnl_fc_sum_fuse.h: "
        "SgDNNLFCSumFuseProperty::CreateSubgraphNode",
        builds=(V2,),
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the sum.",
        script=f"""
            addend = mx.sym.var("data1") * 20
            similar_in_int8(mx.sym.elemwise_add({DENSE}, addend), data=(4, 8), data1=(4, 8))
        """,
    ),
    Defect(
        "int8-dense-sum-layout",
        "A dense layer fused with a sum of four axes writes in plain order into the addend, which "
        "is still read as channels-last. The result's elements are shuffled.",
        severity=EDGE,
        operators="elemwise_add",
        int8=True,
        when=_is_dense_sum,
        effect=Computes(_read_as_channels_last, when=lambda lhs: lhs.ndim == 4),
        source=_DENSE_KERNEL,
        builds=(V2,),
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the sum.",
        script=f"""
            fc = mx.sym.FullyConnected({DATA}, num_hidden=8, flatten=False, name="fc")
            similar_in_int8(mx.sym.elemwise_add(fc, mx.sym.var("data1")), data=(2, 3, 4, 64))
        """,
    ),
    Defect(
        "int8-grouped-convolution",
        "A calibrated convolution with several filters in each group scales its weights by group "
        "and its results by filter, so most channels are wrong. Before 1.9.1 it may raise.",
        severity=SERIOUS,
        operators="Convolution",
        int8=True,
        when=lambda moment, num_group, num_filter: (
            1 < num_group < num_filter and not is_dynamic(moment)
        ),
        effect=(Computes(_scaled_by_group), Raises("primitive descriptor for a reorder")),
        source="src/operator/subgraph/dnnl/dnnl_common.h: ConvertWeightBias2DNNL",
        cure=LEAVE_IN_FLOAT,
        workaround=f"{EXCLUDE} Depthwise convolutions with one filter for each channel are right.",
        script=quantizes_rightly(
            f'mx.sym.Convolution({DATA}, kernel=(3, 3), num_filter=16, num_group=2, name="c")',
            "data=(2, 6, 5, 4)",
        ),
    ),
    Defect(
        "int8-conv-sum-addend-type",
        "A calibrated convolution that is fused with a sum is stored in the addend's type. In "
        "uint8, negative results become 0 and those beyond the range wrap around. In int8, the "
        "upper half of a ReLU's range is cut off.",
        severity=SERIOUS,
        operators="elemwise_add Activation LeakyReLU",
        int8=True,
        when=lambda moment: not is_dynamic(moment),
        effect=(
            Computes(_stored_as_uint8, when=_ends_unsigned_sum),
            Computes(
                lambda right, scene, node: np.minimum(
                    right(), top_of(scene, node) * 127 / STEPS["uint8"]
                ),
                when=_ends_signed_sum,
            ),
        ),
        source=_CONV_KERNEL_1,
        builds=(V1,),
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the layer, or set MXNET_DISABLE_MKLDNN_FUSE_CONV_SUM=1 before "
        "importing MXNet.",
        aliases=("int8-conv-sum-signed-addend", "int8-conv-sum-unsigned-addend"),
        script=quantizes_rightly(f'mx.sym.Activation({_CONV_SUM}, act_type="relu")', IMAGE),
    ),
    Defect(
        "int8-conv-sum-activation",
        "A convolution and a sum are fused with a GELU, but then raise.",
        severity=EDGE,
        operators="LeakyReLU",
        int8=True,
        when=lambda graph, node, act_type: (
            act_type == "gelu" and convolution_sum_of(graph, node.sources[0])
        ),
        effect=Raises(r"postsum_act_param\.alg"),
        source=_CONV_KERNEL_1,
        builds=(V1,),
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the layer, or set MXNET_DISABLE_MKLDNN_FUSE_CONV_SUM=1 before "
        "importing MXNet.",
        script=quantizes_rightly(f'mx.sym.LeakyReLU({_CONV_SUM}, act_type="gelu")', IMAGE),
    ),
]
