"""Defects that show only when an input is in oneDNN's layout, or is part of a larger array."""

from typing import Any

from opcfg.defects.defect import V1, V2, Defect
from opcfg.spec.layouts import BLOCKED, BLOCKED_VIEW, VIEW

_CPU = "with AVX2 at least"
_IMAGES = "x = np.sin(ramp(2, 32, 3, 5) * 500)\n"


def _after_convolution(name: str, summary: str, script: str, **fields: Any) -> Defect:
    usual: dict[str, Any] = {
        "memory": BLOCKED,
        "cpu": _CPU,
        "workaround": "Switch oneDNN off.",
    }
    return Defect(name, summary, script=_IMAGES + script, **usual | fields)


DEFECTS = [
    _after_convolution(
        "softmax-after-convolution",
        "Over the last axis of a convolution's result, it is a segmentation fault.",
        'call("softmax", blocked(x), axis=-1)',
        operators="softmax log_softmax",
        symptoms="crash",
        when=lambda axis=-1: axis in (-1, 3),
    ),
    _after_convolution(
        "masked-softmax-after-convolution",
        "Over the last axis of a convolution's result, it takes the elements in the wrong order.",
        "mask = np.ones(x.shape, bool)\n"
        'close(call("masked_softmax", blocked(x), mask), call("masked_softmax", x, mask))',
        operators="masked_softmax",
        symptoms="value",
        builds=(V2,),
        when=lambda axis=-1: axis in (-1, 3),
    ),
    _after_convolution(
        "sum-after-convolution",
        "Over the last axes of a convolution's result, NumPy's `sum` and `mean` are a "
        "segmentation fault.",
        'call("_npi_sum", blocked(x), axis=(-1,))',
        operators="_npi_sum _npi_mean",
        symptoms="crash",
        builds=(V2,),
    ),
    _after_convolution(
        "stack-after-convolution",
        "The plain copies of convolutions' results are freed before they are read, so one "
        "overwrites another.",
        'close(call("stack", blocked(x), blocked(-x), num_args=2), [x, -x])',
        operators="stack",
        symptoms="value",
        builds=(V2,),
    ),
    _after_convolution(
        "slice-after-convolution",
        "A slice of a convolution's result raises if it cuts through a block of channels.",
        'call("slice", blocked(x), begin=(0, 1), end=(2, 4))',
        operators="slice",
        symptoms="exception",
        message="could not construct a sub-memory",
        workaround="Use `slice_axis`.",
    ),
    _after_convolution(
        "lrn-gradient-before-convolution",
        "The gradient is wrong if the head gradient is in oneDNN's layout, as it is when a "
        "convolution follows.",
        'right = gradients("LRN", x, nsize=3, alpha=0.5, head=x)[0]\n'
        'close(gradients("LRN", x, nsize=3, alpha=0.5, head=blocked(x))[0], right, atol=1e-3)',
        operators="LRN",
        symptoms="gradient",
        workaround="Switch oneDNN off for training.",
    ),
    _after_convolution(
        "batchnorm-axis-after-convolution",
        "With an `axis` other than 1 on a convolution's result, backward raises.",
        'gradients("BatchNorm", blocked(x), *[ramp(5)] * 4, axis=3, head=blocked(x))',
        operators="BatchNorm _contrib_BatchNormWithReLU",
        symptoms="exception",
        message="Check failed: !is_view",
        stage="grad_req",
        when=lambda axis: axis != 1,
        workaround="Switch oneDNN off for training.",
    ),
    _after_convolution(
        "deconvolution-computed-weights",
        "Weights that are a convolution's result raise.",
        'call("Deconvolution", x[:, :2], blocked(x), kernel=(3, 5), num_filter=32)',
        operators="Deconvolution",
        symptoms="exception",
        message="IOLogicalSwapDesc",
    ),
    _after_convolution(
        "quantize-slice-of-convolution",
        "Without a calibrated range, a slice of a convolution's result is read from freed memory.",
        'right = call("_contrib_quantize_v2", x[1:])[0]\n'
        'close(call("_contrib_quantize_v2", blocked(x)[1:])[0], right, atol=1)',
        operators="_contrib_quantize_v2",
        symptoms="value crash",
        builds=(V1,),
        memory=BLOCKED_VIEW,
        when=lambda min_calib_range=None: min_calib_range is None,
        workaround="Calibrate.",
    ),
    Defect(
        "convolution-weights-in-a-slice",
        "Weights that are a slice of a larger array raise, since they are re-laid out in place.",
        operators="Convolution Deconvolution _contrib_quantized_conv",
        symptoms="exception",
        message="Check failed: !is_view",
        memory=f"{VIEW} {BLOCKED_VIEW}",
        cpu=_CPU,
        workaround="Copy the slice.",
        script="""
            weight = array(ramp(17, 16, 3, 3))[1:]
            layer = dict(kernel=(3, 3), num_filter=16, no_bias=True)
            call("Convolution", ramp(1, 16, 5, 5), weight, **layer)
        """,
    ),
]
