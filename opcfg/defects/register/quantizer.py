"""Defects of graphs that went through the quantizer. Patterns name nodes of the float graph."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.backend.probes import cpu_saturates, uses_avx512
from opcfg.defects.cures import FRESH_PROCESS, LEAVE_IN_FLOAT, Setting
from opcfg.defects.effects import Computes, Corrupts, Crashes, Garbage, Hangs, Raises, Shows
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
    head_of,
    is_dynamic,
    is_quantized,
    is_relu,
    is_unsigned,
    largest_of,
    producer_of,
    times_returned,
    top_of,
    users_of,
)
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V1, V1_7, V1_8, V2, Defect
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import quantizes_rightly
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Call, Moment, Quantize, TapConversions
from opcfg.numerics.arrays import Array
from opcfg.numerics.int8 import STEPS, reach, to_integers
from opcfg.numerics.symptoms import Symptom
from opcfg.numerics.tracing.array import plain
from opcfg.spec.int8_variants import QUANTIZABLE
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
    scale = STEPS["uint8"] / top_of(scene, node)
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


def _is_attention(graph: Graph, source: Source) -> bool:
    """Whether an operand of `batch_dot` is a part of a projection, cut into heads."""
    for operator in ("SwapAxis", "_npx_reshape", "_split_v2"):
        node = producer_of(graph, source)
        if node is None or node.operator != operator:
            return False
        source = node.sources[0]
    return True


def _is_scores(graph: Graph, node: Node) -> bool:
    if node.operator == "batch_dot":
        return all(_is_attention(graph, source) for source in node.sources)
    return node.release == 1


def _is_misnamed(graph: Graph, node: Node) -> bool:
    """Whether the pass and the collector's hook have different names for one of its tensors."""
    if node.operator == "elemwise_mul":
        return True
    is_quantized = node.operator != "Activation" or is_relu(node)
    return is_quantized and producer_of(graph, node.sources[0]) is None


def _users_once_fused(graph: Graph, head: Node) -> list[Node]:
    members = (member for member in graph.nodes if head_of(graph, member) is head)
    users = (head_of(graph, user) for member in members for user in users_of(graph, member))
    return [user for user in users if user is not head]


def _stays_in_integers(graph: Graph, node: Node, moment: Moment) -> bool:
    """Whether an activation is fused into a calibrated dense layer that feeds a quantized node."""
    layer = dense_of(graph, node.sources[0])
    users = _users_once_fused(graph, layer) if layer and not is_dynamic(moment) else []
    return any(map(has_int8_form, users))


def _follows_dense(graph: Graph, node: Node) -> bool:
    return bool(graph.cut([node.input("data")]).find("FullyConnected"))


def _is_returned_and_used_in_float(graph: Graph, node: Node, moment: Moment) -> bool:
    if not (has_int8_form(node) and times_returned(graph, node)):
        return False
    return not all(is_quantized(graph, user, moment) for user in _users_once_fused(graph, node))


def _shares_requantize(graph: Graph, node: Node, moment: Moment) -> bool:
    """Whether the layer takes in a `dequantize` although its `requantize` has other users."""
    if is_dynamic(moment) or (node.release == 1 and node.operator != "FullyConnected"):
        return False
    returned = times_returned(graph, node)
    users = users_of(graph, node)
    users = users if len(users) > 1 else _users_once_fused(graph, node)
    in_int8 = {*(is_quantized(graph, user, moment) for user in users), *[False] * returned}
    return returned > 1 or (node.release == 1 and in_int8 == {True, False})


_DATA = 'mx.sym.var("data")'
_DENSE = f'mx.sym.FullyConnected({_DATA}, num_hidden=8, name="fc")'
_CONV = f'mx.sym.Convolution({_DATA}, kernel=(1, 1), num_filter=16, name="conv")'
_CONV_SUM = f'mx.sym.elemwise_add({_CONV}, mx.sym.var("data1"))'
_IMAGE = "data=(2, 16, 5, 4)"
_UNCALIBRATED = 'calibrate=False, dtype="int8"'

_DENSE_KERNEL = "src/operator/subgraph/dnnl/dnnl_fc.cc: SgDNNLFCOp::Forward"
_CONV_KERNEL_1 = "src/operator/subgraph/mkldnn/mkldnn_conv.cc: SgMKLDNNConvOperator::Forward"
_PASS = "src/operator/quantization/quantize_graph_pass.cc: QuantizeGraph"
_EXCLUDE = "Exclude the layer."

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
            _DENSE, f'data=(4, 8), {_UNCALIBRATED}, quantize_granularity="channel-wise"'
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
        script=quantizes_rightly(_DENSE, f"data=(4, 8), {_UNCALIBRATED}, scales=(1, 6)"),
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
        script=quantizes_rightly(f"mx.sym.clip({_DENSE}, 0, 6)", f"data=(4, 8), {_UNCALIBRATED}"),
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
        workaround=_EXCLUDE,
        script=quantizes_rightly(
            f"mx.sym.FullyConnected(mx.sym.clip({_DENSE}, 0, 6), num_hidden=4)", "data=(4, 8)"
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
        effect=Computes(lambda data: np.maximum(data, 0)),
        source=_CONV_KERNEL_1,
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the layer.",
        script=quantizes_rightly(
            f'mx.sym.LeakyReLU({_CONV}, act_type="gelu")', "data=(2, 1, 5, 4), scales=(0.1,)"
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
        workaround=_EXCLUDE,
        script=quantizes_rightly(
            f"mx.sym.FullyConnected(mx.sym.LeakyReLU({_DENSE}, slope=0.9), num_hidden=4)",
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
            f"mx.sym.relu(-mx.sym.clip({_CONV}, 0, 6))", f"{_IMAGE}, {_UNCALIBRATED}"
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
            f'mx.sym.elemwise_add({_DENSE}, mx.sym.var("data1"))', 'data=(4, 8), unsigned=["data1"]'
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
            similar_in_int8(mx.sym.elemwise_add({_DENSE}, addend), data=(4, 8), data1=(4, 8))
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
            fc = mx.sym.FullyConnected({_DATA}, num_hidden=8, flatten=False, name="fc")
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
        workaround=f"{_EXCLUDE} Depthwise convolutions with one filter for each channel are right.",
        script=quantizes_rightly(
            f'mx.sym.Convolution({_DATA}, kernel=(3, 3), num_filter=16, num_group=2, name="c")',
            "data=(2, 6, 5, 4)",
        ),
    ),
    Defect(
        "int8-batchnorm-statistics",
        "With `output_mean_var`, the quantizer looks for the output's range in outputs that do not "
        "exist. The process crashes or hangs, or MXNet raises.",
        severity=EDGE,
        operators="BatchNorm",
        int8=True,
        when=lambda output_mean_var: output_mean_var,
        effect=(Corrupts(), Hangs()),
        source=_PASS,
        cure=LEAVE_IN_FLOAT,
        workaround=_EXCLUDE,
        script=quantizes_rightly(
            f'mx.sym.BatchNorm({_DATA}, fix_gamma=False, output_mean_var=True, name="bn")', _IMAGE
        ),
    ),
    Defect(
        "int8-pooling-crashes",
        "Quantizing sum or Lp pooling raises, or is a segmentation fault.",
        severity=EDGE,
        operators="Pooling",
        int8=True,
        when=lambda pool_type: pool_type in ("sum", "lp"),
        # The float operator is put in as if it were the quantized one, with ranges as inputs.
        # Its user then reads outputs 1 and 2, which lie past the end of the graph's tables.
        effect=(
            Shows(Symptom.UNQUANTIZED, at=(Quantize,)),
            Corrupts(),
            Raises(r"in_shape->size"),
        ),
        source="src/operator/quantization/quantized_pooling.cc: FQuantizedOp of Pooling",
        cure=LEAVE_IN_FLOAT,
        workaround=_EXCLUDE,
        script=quantizes_rightly(
            f'mx.sym.Pooling({_DATA}, kernel=(2, 2), pool_type="sum")', _IMAGE
        ),
    ),
    Defect(
        "int8-average-of-overhang",
        "With the 'full' convention, a window that hangs over the end is divided by its whole "
        "size.",
        severity=EDGE,
        operators="Pooling",
        int8=True,
        when=lambda pool_type, pooling_convention, count_include_pad=True, global_pool=False: (
            (pool_type, pooling_convention) == ("avg", "full")
            and count_include_pad
            and not global_pool
        ),
        effect=Computes(lambda right, kernel: right(pool_type="sum") / math.prod(kernel)),
        source="src/operator/quantization/quantized_pooling.cc: QuantizedPoolingStorageType",
        cure=LEAVE_IN_FLOAT,
        workaround=_EXCLUDE,
        script=quantizes_rightly(
            f'mx.sym.Pooling({_DATA}, kernel=(2, 2), stride=(2, 2), pool_type="avg", '
            'pooling_convention="full")',
            _IMAGE,
        ),
    ),
    Defect(
        "int8-batch-dot-unsigned",
        "A right operand that is given the type uint8 raises.",
        severity=SERIOUS,
        operators="batch_dot",
        int8=True,
        when=lambda scene, node: is_unsigned(scene, node.input("rhs")),
        effect=Raises("could not create a descriptor for a matmul"),
        source="src/operator/subgraph/dnnl/dnnl_batch_dot.cc: DNNLBatchDotType",
        builds=(V2,),
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the layer, or use `quantized_dtype='int8'`.",
        script=quantizes_rightly(
            f'mx.sym.batch_dot({_DATA}, mx.sym.var("data1"))',
            'data=(2, 3, 4), data1=(2, 4, 5), unsigned=["data1"]',
        ),
    ),
    Defect(
        "int8-batch-dot-scale-sticks",
        "Calibrated products of the same shapes share one cached scale, so all but the first in a "
        "process are scaled wrongly.",
        severity=SERIOUS,
        operators="batch_dot",
        int8=True,
        when=lambda graph, node, moment: not (is_dynamic(moment) or _is_scores(graph, node)),
        # The scale is that of whichever such product the process ran first.
        effect=Garbage(),
        source="src/operator/nn/dnnl/dnnl_batch_dot.cc: DNNLBatchDotFwd::GetCached",
        builds=(V2,),
        cure=FRESH_PROCESS,
        workaround="Run one such product in a process, and exclude the others.",
        script=f"""
            net = mx.sym.batch_dot({_DATA}, mx.sym.var("data1"))
            for scale in (1, 3):
                similar_in_int8(net, data=(2, 3, 4), data1=(2, 4, 5), scales=[scale])
        """,
    ),
    Defect(
        "int8-range-never-arrives",
        "MXNet's collectors are given a wrong name for some tensors, which then stay uncalibrated "
        "without a word.",
        severity=PRECISION,
        operators="Activation Flatten Reshape transpose elemwise_mul",
        int8=True,
        when=lambda graph, node, moment: (
            moment.int8.calibrator.startswith("mxnet") and _is_misnamed(graph, node)
        ),
        effect=Shows(Symptom.UNCALIBRATED, at=(Quantize,)),
        source=_PASS,
        workaround="Use one of opcfg's calibrators.",
        script=f"""
            net = similar_in_int8(mx.sym.elemwise_mul({_DATA}, mx.sym.var("data1")), data=(4, 8))
            assert net.tojson().count("min_calib_range") >= 3
        """,
    ),
    Defect(
        "int8-product-unsigned",
        "An operand that is given the type uint8 raises.",
        severity=SERIOUS,
        operators="elemwise_mul",
        int8=True,
        when=lambda scene, node: any(is_unsigned(scene, source) for source in node.sources),
        effect=Raises("data type do not match specified type.Expected: unsigned char"),
        source="src/operator/quantization/quantized_elemwise_mul.cc: QuantizedElemwiseMulOpType",
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the layer, or use `quantized_dtype='int8'`.",
        script=quantizes_rightly(
            f'mx.sym.elemwise_mul({_DATA}, mx.sym.var("data1"))', 'data=(4, 8), unsigned=["data1"]'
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
        script=quantizes_rightly(f'mx.sym.Activation({_CONV_SUM}, act_type="relu")', _IMAGE),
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
        script=quantizes_rightly(f'mx.sym.LeakyReLU({_CONV_SUM}, act_type="gelu")', _IMAGE),
    ),
    Defect(
        "int8-attention-types",
        "The quantizer makes a graph that raises, unless the attention weights are uint8 and the "
        "values int8.",
        severity=EDGE,
        operators="_contrib_interleaved_matmul_selfatt_valatt",
        int8=True,
        when=lambda scene, node: [is_unsigned(scene, s) for s in node.sources] != [False, True],
        effect=Raises("selfatt_valatt.*Type inconsistent"),
        source="src/operator/subgraph/mkldnn/mkldnn_transformer.cc: SgMKLDNNSelfAttValAttInferType",
        builds=(V1,),
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the layer, or calibrate with `quantized_dtype='auto'` on weights from "
        "a softmax.",
        script=quantizes_rightly(
            f'mx.sym.contrib.interleaved_matmul_selfatt_valatt({_DATA}, mx.sym.var("data1"), '
            "heads=2)",
            "data=(4, 1, 12), data1=(2, 4, 4)",
        ),
    ),
    Defect(
        "int8-attention-uncalibrated",
        "Without calibration, fused attention scores get a range of 0, so they are all 0.",
        severity=SERIOUS,
        operators="_contrib_interleaved_matmul_selfatt_qk batch_dot",
        int8=True,
        when=lambda graph, node, moment: is_dynamic(moment) and _is_scores(graph, node),
        effect=Computes(lambda right: 0 * right()),
        source="src/operator/subgraph/dnnl/dnnl_transformer.cc: SgDNNLSelfAttQKOp::Initialize",
        cure=LEAVE_IN_FLOAT,
        workaround="Calibrate, or exclude the layer.",
        script=f"""
            data = {_DATA}
            if mx.__version__ < "2":
                net = mx.sym.contrib.interleaved_matmul_selfatt_qk(data, heads=2)
            else:
                parts = mx.sym._internal._split_v2(data, axis=-1, sections=3, indices=())
                q, k = (parts[i].as_np_ndarray() for i in (0, 1))
                q, k = (mx.sym.npx.reshape(x, (-2, -2, 2, -1)) for x in (q, k))
                q, k = (mx.sym.SwapAxis(x.as_nd_ndarray(), dim1=1, dim2=2) for x in (q, k))
                net = mx.sym.batch_dot(q, k, transpose_b=True)
            similar_in_int8(net, data=(4, 3, 12), {_UNCALIBRATED})
        """,
    ),
    Defect(
        "int8-output-with-float-user",
        "A quantized result that is an output of the graph, and also feeds an operator that stays "
        "in float32, is dequantized twice. The graph is broken, and mostly crashes the process.",
        severity=SERIOUS,
        operators=" ".join(QUANTIZABLE),
        int8=True,
        when=_is_returned_and_used_in_float,
        effect=Corrupts(),
        source=_PASS,
        cure=LEAVE_IN_FLOAT,
        workaround=_EXCLUDE,
        aliases=("int8-copy-of-branch", "int8-reshape-as-output"),
        script=f"""
            conv = {_CONV}
            similar_in_int8(mx.sym.Group([conv, mx.sym.negative(conv)]), {_IMAGE})
        """,
    ),
    Defect(
        "int8-float-output-shared",
        "A calibrated layer is made to give floats although something else still needs its "
        "integers, and MXNet raises or crashes. It happens if the layer is an output of the graph "
        "twice, and on 1.9.1 if a dense layer has both quantized and float32 users.",
        severity=EDGE,
        operators="FullyConnected Convolution",
        int8=True,
        when=_shares_requantize,
        effect=Corrupts(),
        source="src/operator/subgraph/dnnl/dnnl_post_quantize_property.h: "
        "SgDNNLPostQuantizeSelector::SelectOutput",
        cure=LEAVE_IN_FLOAT,
        workaround=_EXCLUDE,
        script=f"""
            fc = {_DENSE}
            similar_in_int8(mx.sym.Group([fc, fc]), data=(4, 8))
        """,
    ),
]
