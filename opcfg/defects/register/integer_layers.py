"""Defects of the quantized layers, whether they are called directly or by the quantizer."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.defects.cures import LEAVE_IN_FLOAT, Otherwise
from opcfg.defects.effects import Computes, Corrupts, Crashes, Garbage, Raises
from opcfg.defects.passes.int8 import (
    activated_layer,
    convolution_of,
    doubled,
    head_of,
    is_dynamic,
    is_quantized,
    is_relu,
    is_unsigned,
    largest_of,
)
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives, quantizes_rightly, runs
from opcfg.defects.templates import insists_on_writing, needs_first_output
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Call, Moment, TapConversions, WriteInto
from opcfg.numerics.arrays import Array
from opcfg.numerics.int8 import reach
from opcfg.numerics.reference import Between
from opcfg.spec.args import Link


def _wrapped_product(
    right: Callable[..., Any],
    lhs: Array,
    rhs: Array,
    lhs_max: Array,
    rhs_max: Array,
    max_calib_range: float,
) -> tuple[Any, ...]:
    """The scaled product is truncated, and only its low byte is kept."""
    steps = lhs * rhs * lhs_max * rhs_max / (127.5 * max_calib_range)
    # The scale and the product take six float32 roundings, which may cross an integer.
    ends = [(np.trunc(steps * (1 + sign * 6 * 2.0**-24)) + 128) % 256 - 128 for sign in (-1, 1)]
    return Between(np.minimum(*ends), np.maximum(*ends)), *right()[1:]


def _range_of_signed_data(
    right: Callable[..., Any], max_data: Array, max_weight: Array
) -> tuple[Any, ...]:
    """A step of the data is taken for max / 127, and not max / 255."""
    top = max_data / 127 * max_weight / 127 * 2**31
    least, most = top * (1 - 4 * 2.0**-24), top * (1 + 4 * 2.0**-24)  # four float32 roundings
    return right()[0], Between(-most, -least), Between(least, most)


def _is_relu_of_unsigned(scene: Scene, graph: Graph, node: Node) -> bool:
    if node.operator != "Activation":
        return scene.dtype_of(node.input("data")) == "uint8"
    is_alone = bool(scene.moment.int8) and is_relu(node) and not activated_layer(graph, node)
    return is_alone and is_unsigned(scene, node.sources[0])


def _is_channels_last(scene: Scene, source: Source) -> bool:
    """`quantize_v2` lays out four axes so, and a convolution also five."""
    rank = scene.values(source).ndim
    return rank == 4 or (rank == 5 and isinstance(source, Link))


def _relu_as_int8(scene: Scene, node: Node, data: Array) -> Array:
    """Memory in oneDNN's own layout remembers that it is uint8, so only its scale is wrong."""
    (source,) = node.sources
    if _is_channels_last(scene, source):
        return 2 * np.maximum(data, 0)
    ends = scene.range_of(source)
    return doubled(data, reach(ends) if ends else largest_of(scene, source))


def _wraps_on_unknown_range(scene: Scene, node: Node, moment: Moment) -> bool:
    source = node.input("data")
    return is_dynamic(moment) and isinstance(source, Link) and not _is_channels_last(scene, source)


def _with_raw_bias(
    right: Callable[..., Any], data: Array, max_data: Array, max_weight: Array
) -> Any:
    """As if the bias had the step of the int32 sums."""
    return right(max_bias=max_data / (127.5 if data.min() < 0 else 255.5) * max_weight)


def _is_own_kernel(graph: Graph, node: Node, moment: Moment) -> bool:
    """Whether a BatchNorm runs as `_contrib_quantized_batch_norm`."""
    if node.operator != "BatchNorm":
        return True
    is_folded = convolution_of(graph, node.input("data")) and head_of(graph, node) is not node
    return bool(moment.int8) and not is_folded and is_quantized(graph, node, moment)


def _quantizes_batch_norm(attributes: str) -> str:
    net = f'mx.sym.BatchNorm(mx.sym.var("data"), {attributes}, name="bn")'
    return quantizes_rightly(net, "data=(2, 16, 5, 4)")


_BATCH_NORMS = "_contrib_quantized_batch_norm BatchNorm"
_BATCH_NORM_KERNEL = (
    "src/operator/quantization/dnnl/dnnl_quantized_batch_norm.cc: DNNLQuantizedBatchNormForward"
)

DEFECTS = [
    Defect(
        "int8-product-wraps",
        "A product beyond the calibrated range wraps around, where it should saturate.",
        severity=SERIOUS,
        operators="_contrib_quantized_elemwise_mul",
        when=lambda max_calib_range, enable_float_output=False: not enable_float_output,
        effect=Computes(_wrapped_product),
        source="src/operator/quantization/quantized_elemwise_mul.cc: QuantizedElemwiseMulOpForward",
        workaround="Exclude `elemwise_mul`, or calibrate by min-max on ample data.",
        script="""
            x = dict(zip("abcdef", map(array, [np.int8([127])] * 2 + [[-1], [1]] * 2)))
            net = mx.sym.contrib.quantized_elemwise_mul(
                *map(mx.sym.var, x), min_calib_range=-0.5, max_calib_range=0.5)
            close((getattr(net, "_bind", None) or net.bind)(mx.cpu(), x).forward()[0], [127])
        """,
    ),
    Defect(
        "int8-product-imperative",
        "It raises outside a graph, and in one that has a shape which depends on the data.",
        severity=EDGE,
        operators="_contrib_quantized_elemwise_mul",
        effect=Raises(r"out_shapes\.size\(\) == outputs\.size\(\) \(0 vs"),
        source="src/operator/quantization/quantized_elemwise_mul.cc: QuantizedElemwiseMulOpShape",
        builds=(V1,),
        workaround="Call it through a symbol.",
        script=runs(
            "_contrib_quantized_elemwise_mul", "np.int8([1]), np.int8([1]), *[[-1], [1]] * 2"
        ),
    ),
    Defect(
        "quantize-asym-rank",
        "Any input without three axes is a segmentation fault.",
        severity=EDGE,
        operators="_contrib_quantize_asym",
        when=lambda data: data.ndim != 3,
        effect=Crashes("SIGSEGV"),
        source="src/operator/quantization/quantize_asym.cc: CreateQuantizeAsymState",
        builds=(V1,),
        workaround="Reshape the input to three axes.",
        script=runs("_contrib_quantize_asym", "ramp(2, 3)"),
    ),
    Defect(
        "int8-convolution-unsigned-range",
        "With uint8 data the output's range is that of int8 data, so the result dequantizes to "
        "twice its value.",
        severity=SERIOUS,
        operators="_contrib_quantized_conv",
        when=lambda scene, node: scene.dtype_of(node.input("data")) == "uint8",
        effect=Computes(_range_of_signed_data),
        source="src/operator/quantization/dnnl/dnnl_quantized_conv.cc: DNNLQuantizedConvForward",
        workaround="Use the fused convolution.",
        script="""
            x, weight = np.full((1, 4, 1, 1), 255, np.uint8), np.zeros((4, 4, 1, 1), np.int8)
            weight[:, 0] = 127
            layer = dict(kernel=(1, 1), num_filter=4, no_bias=True)
            y, _, top = call("_contrib_quantized_conv", x, weight, [0], [1], [-1], [1], **layer)
            close(y.asnumpy() * top.asnumpy() / 2**31, np.ones((1, 4, 1, 1)), rtol=0.05)
        """,
    ),
    Defect(
        "int8-relu-of-unsigned",
        "A quantized ReLU on uint8 input is read back as int8, so its result doubles, and the "
        "upper half of the range may turn negative.",
        severity=SERIOUS,
        operators="_contrib_quantized_act Activation",
        when=_is_relu_of_unsigned,
        effect=(
            Computes(
                lambda right: (right()[0].astype(np.int8), *right()[1:]),
                dtype=lambda: ("int8", "float32", "float32"),
                when=lambda moment: not moment.int8,
            ),
            Raises("Type inconsistent", at=(WriteInto,)),
            Computes(_relu_as_int8, at=(Call,), when=lambda moment: moment.int8),
            # The `dequantize` after it may see uint8 memory in an array of the type int8.
            Garbage(at=(TapConversions,)),
            # Where it wraps depends on a range that another quantized node finds as it runs.
            Garbage(when=_wraps_on_unknown_range),
        ),
        source="src/operator/quantization/quantized_activation.cc: QuantizedActivationType",
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the ReLU.",
        script=quantizes_rightly(
            'mx.sym.Activation(mx.sym.Pooling(mx.sym.var("data"), kernel=(1, 1)), act_type="relu")',
            'data=(2, 16, 5, 4), unsigned=["data"], calibrate=False, dtype="uint8"',
        ),
    ),
    Defect(
        "int8-convolution-raw-bias",
        "The bias is added to the int32 sums as the bare integers, and its range is ignored. So "
        "it is all but lost.",
        severity=SERIOUS,
        operators="_contrib_quantized_conv",
        when=lambda no_bias=False: not no_bias,
        effect=Computes(_with_raw_bias),
        source="src/operator/quantization/dnnl/dnnl_quantized_conv.cc: DNNLQuantizedConvForward",
        workaround="Use the fused convolution, or add the bias after `dequantize`.",
        script="""
            x, weight = np.zeros((1, 4, 1, 1), np.uint8), np.zeros((4, 4, 1, 1), np.int8)
            ranges, layer = ([0], [1], *[[-1], [1]] * 2), dict(kernel=(1, 1), num_filter=4)
            y = call("_contrib_quantized_conv", x, weight, np.int8([127] * 4), *ranges, **layer)
            assert y[0].asnumpy().min() > 127
        """,
    ),
    Defect(
        "int8-lstm-weights",
        "oneDNN cannot reorder its weights, so it raises.",
        severity=SERIOUS,
        operators="_contrib_quantized_rnn",
        effect=Raises("could not create a primitive descriptor for a reorder primitive"),
        builds=(V1,),
        cpu="some with AVX-512",
        workaround="Set `DNNL_MAX_CPU_ISA=AVX2` before MXNet runs its first operator.",
        script=runs(
            "_contrib_quantized_rnn",
            "np.ones((1, 1, 4), np.uint8), ramp(160), *[ramp(1, 1, 4)] * 2, [63], [64], "
            'mode="lstm", state_size=4, num_layers=1',
        ),
    ),
    Defect(
        "int8-batchnorm-ignores-fix-gamma",
        "The quantized kernel multiplies by gamma although `fix_gamma` is set.",
        severity=EDGE,
        operators=_BATCH_NORMS,
        when=_is_own_kernel,
        effect=Computes(given={"fix_gamma": False}, when=lambda fix_gamma=True: fix_gamma),
        source=_BATCH_NORM_KERNEL,
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the layer, or store ones as gamma.",
        script=_quantizes_batch_norm("fix_gamma=True"),
    ),
    Defect(
        "int8-batchnorm-axis",
        "The quantized kernel normalizes along axis 1 whatever `axis` is, and raises if the two "
        "differ in size.",
        severity=EDGE,
        operators=_BATCH_NORMS,
        when=_is_own_kernel,
        effect=(
            Computes(
                given={"axis": 1},
                when=lambda data, axis: axis % data.ndim != 1 and data.shape[axis] == data.shape[1],
            ),
            Raises(
                r"get_size\(\) == channel_count",
                when=lambda data, axis: data.shape[axis] != data.shape[1],
            ),
        ),
        source=_BATCH_NORM_KERNEL,
        cure=LEAVE_IN_FLOAT,
        workaround="Exclude the layer.",
        script=_quantizes_batch_norm("fix_gamma=False, axis=2"),
    ),
    Defect(
        "int8-batchnorm-eps-twice",
        "The quantized kernel folds `eps` into gamma and then applies it again, which divides the "
        "data by sqrt(1 + eps).",
        severity=EDGE,
        operators=_BATCH_NORMS,
        when=_is_own_kernel,
        effect=Computes(lambda right, data, eps=1e-3: right(data=data / math.sqrt(1 + eps))),
        source=_BATCH_NORM_KERNEL,
        workaround="Add `eps` to the stored moving variance, and set it to 0.",
        aliases=("quantized-batchnorm-eps-twice",),
        script=_quantizes_batch_norm("fix_gamma=False, eps=1"),
    ),
    Defect(
        "int8-max-pooling-in-training",
        "Quantized max pooling raises in training mode, as under `autograd.record()`.",
        severity=EDGE,
        operators="_contrib_quantized_pooling",
        when=lambda training, pool_type="max": training and pool_type == "max",
        effect=Raises("incorrect workspace input"),
        source="src/operator/quantization/mkldnn/mkldnn_quantized_pooling.cc: "
        "MKLDNNQuantizedPoolingForward",
        builds=(V1,),
        workaround="Call it in predict mode.",
        debatable="Quantized operators are meant for inference.",
        script="""
            with mx.autograd.train_mode():
                x = np.ones((1, 1, 2, 2), "int8")
                call("_contrib_quantized_pooling", x, [-1], [1], kernel=(2, 2))[0].asnumpy()
        """,
    ),
    Defect(
        "int8-max-pooling-overruns",
        "In training mode, as under `autograd.record()`, quantized max pooling writes the places "
        "of its maxima over the one number of its second output, and far past it.",
        severity=EDGE,
        operators="_contrib_quantized_pooling",
        when=lambda training, pool_type="max": training and pool_type == "max",
        effect=Corrupts(),
        source="src/operator/nn/dnnl/dnnl_pooling.cc: DNNLPoolingCompute",
        builds=(V2,),
        cure=Otherwise(Call, lambda: {"training": False}),
        workaround="Call it in predict mode.",
        debatable="Quantized operators are meant for inference.",
        script="""
            import contextlib
            with mx.autograd.train_mode(), contextlib.suppress(mx.MXNetError):  # MXNet 1 raises.
                x = np.ones((8, 32, 256, 256), "int8")
                call("_contrib_quantized_pooling", x, [-1], [1], kernel=(2, 2))[0].asnumpy()
        """,
    ),
    needs_first_output(
        "quantized-transpose-range-alone",
        "the range is",
        'mx.sym.contrib.quantized_transpose(*mx.sym.contrib.quantize_v2(mx.sym.var("x")))',
        "x=(2, 3)",
        operators="_contrib_quantized_transpose _npx_quantized_transpose",
        builds=(V2,),
        source="src/operator/quantization/dnnl/dnnl_quantized_transpose.cc",
    ),
    insists_on_writing(
        "quantized-embedding-range-alone",
        "mx.sym.contrib.quantized_embedding(mx.sym.zeros(1), *mx.sym.contrib.quantize_v2("
        'mx.sym.var("x")), input_dim=2, output_dim=3)',
        "x=(2, 3)",
        operators="_contrib_quantized_embedding",
        source="src/operator/quantization/quantized_indexing_op.cc: QuantizedEmbeddingForward",
    ),
    Defect(
        "older-quantize-uint8-ignores-minimum",
        "For uint8 the minimum of the range is ignored, so negative values become 0 although the "
        "returned range includes them.",
        severity=SERIOUS,
        source="src/operator/quantization/dnnl/dnnl_quantize-inl.h: DNNLQuantizeComputeKer",
        operators="_contrib_quantize",
        when=lambda min_range, out_type="uint8": out_type == "uint8" and min_range != 0,
        effect=Computes(
            lambda right, min_range, max_range: (
                right(min_range=0 * min_range, max_range=np.maximum(-min_range, max_range))[0],
                min_range,
                max_range,
            )
        ),
        workaround="Use int8 for signed data.",
        script=gives("_contrib_quantize", "[0], [-1], [2], out_type='uint8'", "[85], atol=1"),
    ),
]
