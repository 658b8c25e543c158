"""Defects of the int8 operators when they are called directly."""

import re

from opcfg.checks.result import Finding
from opcfg.defects.defect import V1, Defect
from opcfg.defects.selectors import has_label
from opcfg.defects.shorthand import crashes, raises, wrong
from opcfg.spec.case import Case


def _requantizes_an_extreme(case: Case, finding: Finding, min_calib_range: object = None) -> bool:
    if case.int8:  # The quantizer puts one after a sum, which can fill the range of int32.
        is_flipped = re.search("^requantize|, 0% of signs", finding.message)
        return not case.int8.is_calibrated and bool(is_flipped)
    is_direct = "_contrib_requantize" in case.ops and "spread" not in case.id
    return is_direct and min_calib_range is None


DEFECTS = [
    Defect(
        "requantize-flips-signs",
        "Without a calibrated range, an input that holds int32's largest or smallest value comes "
        "out with every sign flipped.",
        operators="_contrib_requantize elemwise_add",
        symptoms="value",
        when=_requantizes_an_extreme,
        script="""
            q = call("_contrib_requantize", np.int32([[2**31 - 1, 2**30]]), [-4], [4])
            close(call("_contrib_dequantize", *q), [[4, 2]], atol=0.1)
        """,
    ),
    Defect(
        "int8-sum-scale-sticks",
        "Sums of the same shapes share one cached scale, whatever their calibrated ranges.",
        operators="_contrib_quantized_elemwise_add",
        symptoms="value",
        script="""
            x, ends = np.int8([[127, 64, -32, 0]]), [[-1], [1]] * 2
            for limit in (2, 4, 8, 2):
                q = call("_contrib_quantized_elemwise_add", x, x, *ends, min_calib_range=-limit,
                         max_calib_range=limit)
                close(call("_contrib_dequantize", *q), [[2, 1, -0.5, 0]], atol=0.1)
        """,
    ),
    Defect(
        "int8-product-wraps",
        "A product beyond the calibrated range wraps around, where it should saturate.",
        operators="_contrib_quantized_elemwise_mul",
        symptoms="value",
        when=has_label("clipping"),
        workaround="Exclude `elemwise_mul`, or calibrate by min-max on ample data.",
        script="""
        x = dict(zip("abcdef", map(array, [np.int8([127])] * 2 + [[-1], [1]] * 2)))
        net = mx.sym.contrib.quantized_elemwise_mul(
            *map(mx.sym.var, x), min_calib_range=-0.5, max_calib_range=0.5)
        close((getattr(net, "_bind", None) or net.bind)(mx.cpu(), x).forward()[0], [127])
    """,
    ),
    wrong(
        "quantized-batchnorm-eps-twice",
        "`eps` is applied twice, as it is after the quantizer.",
        "_contrib_quantized_batch_norm",
        "np.int8([[[[100]]]]), [1], [0], [0], [0], [-1], [1], eps=1, min_calib_range=-1, "
        "max_calib_range=1",
        "[[[[100]]]], atol=1",
        when=lambda eps: eps > 0.01,
    ),
    raises(
        "int8-product-imperative",
        "Called outside a graph, it raises.",
        "_contrib_quantized_elemwise_mul",
        "np.int8([1]), np.int8([1]), *[[-1], [1]] * 2",
        "out_shapes.size",
        builds=(V1,),
    ),
    crashes(
        "quantize-asym-rank",
        "Any input without three axes is a segmentation fault.",
        "_contrib_quantize_asym",
        "ramp(2, 3)",
        builds=(V1,),
        when=lambda data: len(data.shape) != 3,
    ),
    Defect(
        "int8-convolution-unsigned-range",
        "With uint8 data the output's range is that of int8 data, so the result dequantizes to "
        "twice its value.",
        operators="_contrib_quantized_conv",
        symptoms="value",
        message="output [12]",
        when=has_label("unsigned"),
        workaround="Use the fused convolution.",
        script="""
        x, weight = np.full((1, 4, 1, 1), 255, np.uint8), np.zeros((4, 4, 1, 1), np.int8)
        weight[:, 0] = 127
        layer = dict(kernel=(1, 1), num_filter=4, no_bias=True)
        y, _, top = call("_contrib_quantized_conv", x, weight, [0], [1], [-1], [1], **layer)
        close(y.asnumpy() * top.asnumpy() / 2**31, np.ones((1, 4, 1, 1)), rtol=0.05)
    """,
    ),
    raises(
        "int8-lstm-weights",
        "oneDNN cannot reorder its weights, so it raises.",
        "_contrib_quantized_rnn",
        "np.ones((1, 1, 4), np.uint8), ramp(160), *[ramp(1, 1, 4)] * 2, [63], [64], "
        'mode="lstm", state_size=4, num_layers=1',
        "for a reorder primitive",
        builds=(V1,),
        cpu="some with AVX-512",
        workaround="Set `DNNL_MAX_CPU_ISA=AVX2`.",
    ),
]
