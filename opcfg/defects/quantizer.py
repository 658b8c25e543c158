"""Defects of graphs that went through the quantizer."""

from typing import Any

from opcfg.defects.defect import V1, V2, Defect
from opcfg.defects.selectors import comes_from, consumers, has_label, is_output
from opcfg.spec.args import Link
from opcfg.spec.case import Case, Node
from opcfg.spec.tensor import Tensor

WRONG = "value gain"

_DATA = 'mx.sym.var("data")'
_DENSE = f'mx.sym.FullyConnected({_DATA}, num_hidden=8, name="fc")'
_CONV = f'mx.sym.Convolution({_DATA}, kernel=(1, 1), num_filter=16, name="conv")'
_CONV_SUM = f'mx.sym.elemwise_add({_CONV}, mx.sym.var("data1"))'
_IMAGE = "data=(2, 16, 5, 4)"


def _quantized(name: str, summary: str, net: str, how: str, **fields: Any) -> Defect:
    script = f"net = {net}\nsimilar_in_int8(net, {how})"
    return Defect(name, summary, int8=True, script=script, **fields)


def _is_dynamic(case: Case) -> bool:
    return case.int8 is not None and not case.int8.is_calibrated


def _may_be_unsigned(case: Case) -> bool:
    """Whether an input, or a result, can be given the type uint8."""
    return case.int8 is not None and case.int8.dtype != "int8"


def _adds_unsigned(case: Case, node: Node) -> bool:
    """Whether a sum's addend, as opposed to the layer's result, is given the type uint8."""
    assert case.int8
    addends = (node.args[side] for side in ("lhs", "rhs"))
    args = {Link(n.name, name): value for n in case.nodes for name, value in n.args.items()}
    tensors = (args.get(addend) if isinstance(addend, Link) else addend for addend in addends)
    is_cut = any(isinstance(tensor, Tensor) and tensor.domain[0] >= 0 for tensor in tensors)
    return case.int8.dtype == "uint8" or (case.int8.dtype == "auto" and is_cut)


def _follows_convolution(case: Case, node: Node) -> bool:
    return any(
        comes_from(case, node.args[side], "Convolution BatchNorm") for side in ("lhs", "rhs")
    )


DEFECTS = [
    _quantized(
        "int8-dense-channel-wise-crashes",
        "Channel-wise granularity without calibration raises, or is a segmentation fault.",
        _DENSE,
        'data=(4, 8), calibrate=False, dtype="int8", quantize_granularity="channel-wise"',
        operators="FullyConnected",
        symptoms="crash exception",
        message="SIGSEGV|Type inconsistent",
        when=lambda case: _is_dynamic(case) and case.int8.granularity == "channel-wise",
        workaround="Calibrate.",
    ),
    _quantized(
        "int8-dense-scale-sticks",
        "Without calibration and with `static_shape`, the first batch's scale is used for all "
        "others.",
        _DENSE,
        'data=(4, 8), calibrate=False, dtype="int8", scales=(1, 6)',
        operators="FullyConnected",
        symptoms=WRONG,
        stage="^static_shape",
        when=_is_dynamic,
        workaround="Set MXNET_ONEDNN_QFC_DYNAMIC_PARAMS=1 (MKLDNN on 1.9.1).",
    ),
    _quantized(
        "int8-clip-on-raw-sums",
        "Without calibration, a fused `clip` bounds the raw int32 sums, so the result is nearly 0.",
        f"mx.sym.clip({_DENSE}, 0, 6)",
        'data=(4, 8), calibrate=False, dtype="int8"',
        operators="clip",
        symptoms=WRONG,
        when=lambda case, a_min: _is_dynamic(case) and a_min == 0,
        workaround="Calibrate.",
    ),
    _quantized(
        "int8-dense-sum-unsigned-addend",
        "A dense layer fused with a sum takes the type of a uint8 addend, and its signed result "
        "wraps around.",
        f'mx.sym.elemwise_add({_DENSE}, mx.sym.var("data1"))',
        'data=(4, 8), unsigned=["data1"]',
        operators="elemwise_add",
        symptoms=WRONG,
        builds=(V2,),
        when=lambda case: (
            "FullyConnected" in case.ops and _may_be_unsigned(case) and not _is_dynamic(case)
        ),
        workaround="Use `quantized_dtype='int8'`.",
    ),
    _quantized(
        "int8-grouped-convolution",
        "A calibrated convolution with several filters in each group scales its weights by group "
        "and its results by filter, so most channels are wrong.",
        f'mx.sym.Convolution({_DATA}, kernel=(3, 3), num_filter=16, num_group=2, name="c")',
        "data=(2, 6, 5, 4)",
        operators="Convolution",
        symptoms=WRONG,
        when=lambda case, num_group, num_filter: (
            1 < num_group < num_filter and not _is_dynamic(case)
        ),
        workaround="Exclude the layer. Depthwise convolutions with one filter for each channel "
        "are right.",
    ),
    _quantized(
        "int8-batchnorm-ignores-fix-gamma",
        "The quantized kernel multiplies by gamma although `fix_gamma` is set.",
        f'mx.sym.BatchNorm({_DATA}, fix_gamma=True, name="bn")',
        _IMAGE,
        operators="BatchNorm",
        symptoms=WRONG,
        when=lambda fix_gamma=True: fix_gamma,
        workaround="Store gamma as ones.",
    ),
    _quantized(
        "int8-batchnorm-axis",
        "The quantized kernel ignores `axis`, and raises or is wrong.",
        f'mx.sym.BatchNorm({_DATA}, fix_gamma=False, axis=2, name="bn")',
        _IMAGE,
        operators="BatchNorm",
        symptoms=f"{WRONG} exception",
        when=lambda axis: axis != 1,
        workaround="Exclude the layer.",
    ),
    _quantized(
        "int8-pooling-crashes",
        "Quantizing sum or Lp pooling raises, or is a segmentation fault.",
        f'mx.sym.Pooling({_DATA}, kernel=(2, 2), pool_type="sum")',
        _IMAGE,
        operators="Pooling",
        symptoms="crash exception",
        message="SIGSEGV|in_shape->size",
        when=lambda pool_type: pool_type in ("sum", "lp"),
    ),
    _quantized(
        "int8-average-of-overhang",
        "With the 'full' convention, a window that hangs over the end is divided by its whole "
        "size.",
        f'mx.sym.Pooling({_DATA}, kernel=(2, 2), stride=(2, 2), pool_type="avg", '
        'pooling_convention="full")',
        _IMAGE,
        operators="Pooling",
        symptoms=WRONG,
        when=lambda pool_type, pooling_convention: (
            (pool_type, pooling_convention) == ("avg", "full")
        ),
        workaround="Exclude the layer.",
    ),
    _quantized(
        "int8-batch-dot-unsigned",
        "A right operand that is given the type uint8 raises.",
        f'mx.sym.batch_dot({_DATA}, mx.sym.var("data1"))',
        'data=(2, 3, 4), data1=(2, 4, 5), unsigned=["data1"]',
        operators="batch_dot",
        symptoms="exception",
        message="could not create a descriptor for a matmul",
        builds=(V2,),
        when=_may_be_unsigned,
        workaround="Use `quantized_dtype='int8'`.",
    ),
    Defect(
        "int8-batch-dot-scale-sticks",
        "Products of the same shapes share one cached scale, so all but the first in a process "
        "are scaled wrongly.",
        operators="batch_dot",
        symptoms=WRONG,
        int8=True,
        builds=(V2,),
        workaround="Exclude `batch_dot`.",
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
        operators="Activation Flatten Reshape transpose elemwise_mul",
        symptoms="uncalibrated",
        message="got no range",
        int8=True,
        when=lambda case: case.int8.calibrator.startswith("mxnet"),
        workaround="Use one of opcfg's calibrators.",
        script=f"""
            net = similar_in_int8(mx.sym.elemwise_mul({_DATA}, mx.sym.var("data1")), data=(4, 8))
            assert net.tojson().count("min_calib_range") >= 3
        """,
    ),
    _quantized(
        "int8-product-unsigned",
        "An operand that is given the type uint8 raises.",
        f'mx.sym.elemwise_mul({_DATA}, mx.sym.var("data1"))',
        'data=(4, 8), unsigned=["data1"]',
        operators="elemwise_mul",
        symptoms="exception",
        message="data type do not match",
        when=_may_be_unsigned,
        workaround="Use `quantized_dtype='int8'`.",
    ),
    _quantized(
        "int8-relu-of-unsigned",
        "A quantized ReLU on uint8 input is read back as int8, so the upper half of the range "
        "turns negative.",
        f'mx.sym.Activation(mx.sym.Pooling({_DATA}, kernel=(1, 1)), act_type="relu")',
        f'{_IMAGE}, unsigned=["data"], calibrate=False, dtype="uint8"',
        operators="Activation",
        symptoms=WRONG,
        when=lambda case, act_type: (
            act_type == "relu"
            and _may_be_unsigned(case)
            and (_is_dynamic(case) or len(case.nodes) == 1)
        ),
        workaround="Use `quantized_dtype='int8'`.",
    ),
    _quantized(
        "int8-conv-sum-signed-addend",
        "A convolution, a sum and a ReLU are scaled for uint8 but stored in the addend's int8, so "
        "the upper half of the range is cut off.",
        f'mx.sym.Activation({_CONV_SUM}, act_type="relu")',
        _IMAGE,
        operators="elemwise_add",
        symptoms=WRONG,
        builds=(V1,),
        when=lambda case, node: (
            _follows_convolution(case, node)
            and consumers(case, node)
            and not _adds_unsigned(case, node)
        ),
        workaround="Set MXNET_DISABLE_MKLDNN_FUSE_CONV_SUM=1.",
    ),
    _quantized(
        "int8-conv-sum-unsigned-addend",
        "A convolution fused with a sum is stored in the addend's uint8, so negative results "
        "become 0.",
        _CONV_SUM,
        f'{_IMAGE}, unsigned=["data1"]',
        operators="elemwise_add",
        symptoms=WRONG,
        builds=(V1,),
        when=lambda case, node: _follows_convolution(case, node) and _adds_unsigned(case, node),
        workaround="Use `quantized_dtype='int8'`.",
    ),
    _quantized(
        "int8-conv-sum-activation",
        "A convolution and a sum are fused with any activation, but then raise for all but a ReLU.",
        f'mx.sym.LeakyReLU({_CONV_SUM}, act_type="gelu")',
        _IMAGE,
        operators="elemwise_add",
        symptoms="exception",
        message="postsum_act_param.alg",
        builds=(V1,),
        workaround="Set MXNET_DISABLE_MKLDNN_FUSE_CONV_SUM=1.",
    ),
    _quantized(
        "int8-attention-types",
        "The quantizer makes a graph that raises, unless the attention weights are uint8 and the "
        "values int8.",
        f'mx.sym.contrib.interleaved_matmul_selfatt_valatt({_DATA}, mx.sym.var("data1"), heads=2)',
        "data=(4, 1, 12), data1=(2, 4, 4)",
        operators="_contrib_interleaved_matmul_selfatt_valatt",
        symptoms="exception",
        message="Type inconsistent",
        builds=(V1,),
        workaround="Calibrate with `quantized_dtype='auto'`, on weights from a softmax.",
    ),
    _quantized(
        "int8-attention-uncalibrated",
        "Without calibration, attention scores get a range that has nothing to do with them.",
        f"mx.sym.contrib.interleaved_matmul_selfatt_qk({_DATA}, heads=2)",
        'data=(4, 1, 12), calibrate=False, dtype="int8"',
        operators="_contrib_interleaved_matmul_selfatt_qk "
        "_contrib_interleaved_matmul_selfatt_valatt",
        symptoms=f"{WRONG} not-finite",
        builds=(V1,),
        when=_is_dynamic,
        workaround="Calibrate.",
    ),
    _quantized(
        "int8-batchnorm-eps-twice",
        "`eps` is folded into gamma and then applied again, which shrinks the result by sqrt(1 + "
        "eps).",
        f'mx.sym.BatchNorm({_DATA}, fix_gamma=False, eps=1, name="bn")',
        _IMAGE,
        operators="BatchNorm",
        symptoms=WRONG,
        when=lambda eps: eps > 0.01,
        workaround="Add `eps` to the moving variance, and set it to 0.",
    ),
    _quantized(
        "int8-batchnorm-statistics",
        "With `output_mean_var`, the quantizer takes the mean and variance for the output's range.",
        f'mx.sym.BatchNorm({_DATA}, fix_gamma=False, output_mean_var=True, name="bn")',
        _IMAGE,
        operators="BatchNorm",
        symptoms="crash exception hang",
        when=lambda output_mean_var: output_mean_var,
        workaround="Exclude the layer.",
    ),
    Defect(
        "int8-copy-of-branch",
        "A convolution that feeds both a copy and another operator is quantized into a broken "
        "graph.",
        operators="_copy _npi_copy",
        symptoms="crash exception",
        int8=True,
        when=has_label("near=conv.consumer-*"),
        script=f"""
        conv = {_CONV}
        is_1x = mx.__version__ < "2"
        copy = mx.sym.identity(conv) if is_1x else mx.sym.np.copy(conv.as_np_ndarray())
        similar_in_int8(mx.sym.Group([copy.as_nd_ndarray(), mx.sym.negative(conv)]), {_IMAGE})
    """,
    ),
    Defect(
        "int8-reshape-as-output",
        "A reshape that is both quantized and an output of the graph crashes the process.",
        operators="_npx_reshape",
        symptoms="crash",
        int8=True,
        builds=(V2,),
        when=is_output,
        script="""
        q, k = (mx.sym.var(name).as_np_ndarray() for name in ("data", "data1"))
        q, k = (mx.sym.npx.reshape(x, (-2, -2, 3, -1)).as_nd_ndarray() for x in (q, k))
        dot = mx.sym.batch_dot(mx.sym.SwapAxis(q, 1, 2), mx.sym.SwapAxis(k, 1, 2), transpose_b=True)
        similar_in_int8(mx.sym.Group([dot, q]), data=(2, 5, 12), data1=(2, 7, 12))
    """,
    ),
    _quantized(
        "int8-curve-on-raw-sums",
        "Without calibration, a fused ELU or GELU is applied to the raw int32 sums, which makes it "
        "a ReLU.",
        f'mx.sym.LeakyReLU({_DENSE}, act_type="elu", slope=1)',
        'data=(4, 8), calibrate=False, dtype="int8", scales=[0.3]',
        operators="LeakyReLU",
        symptoms=WRONG,
        when=lambda case, act_type: (
            _is_dynamic(case) and act_type in ("elu", "gelu") and "FullyConnected" in case.ops
        ),
        workaround="Calibrate.",
    ),
]
