"""Convolution and its transpose."""

import math

import numpy as np

from opcfg.catalog.shared.templates import N, along, pinned
from opcfg.catalog.shared.windows import Sizes, cells, is_channels_last, or_default, padded, taps
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import require
from opcfg.spec import ACCUMULATING, DROP, EXACT, Op, derived, each, normal, rows


def convolve(
    data: Array,
    weight: Array,
    kernel: Sizes,
    bias: Array | None = None,
    stride: Sizes = (),
    dilate: Sizes = (),
    pad: Sizes = (),
    num_group: int = 1,
    layout: str | None = None,
) -> Array:
    if is_channels_last(layout):
        data, weight = np.moveaxis(data, -1, 1), np.moveaxis(weight, -1, 1)
        out = convolve(data, weight, kernel, bias, stride, dilate, pad, num_group)
        return np.moveaxis(out, 1, -1)
    rank, filters = len(kernel), len(weight)
    step, gap, margin = (
        or_default(stride, rank, 1),
        or_default(dilate, rank, 1),
        or_default(pad, rank, 0),
    )
    is_empty, data = not data.size, padded(data, margin, margin)
    size = (np.array(data.shape[2:]) - gap * (np.array(kernel) - 1) - 1) // step + 1
    require(is_empty or all(size > 0), "the kernel fits into the padded input")
    out = np.zeros((len(data), num_group, filters // num_group, size.prod()), like=data)
    for tap, window in taps(kernel, step, gap, size):
        patch = data[window].reshape(len(data), num_group, weight.shape[1], size.prod())
        out = out + _at(weight, tap).reshape(num_group, filters // num_group, -1) @ patch
    return _biased(out.reshape(len(data), filters, *size), bias)


def deconvolve(
    data: Array,
    weight: Array,
    kernel: Sizes,
    bias: Array | None = None,
    stride: Sizes = (),
    dilate: Sizes = (),
    pad: Sizes = (),
    adj: Sizes = (),
    target_shape: Sizes = (),
    num_group: int = 1,
) -> Array:
    rank, size = len(kernel), np.array(data.shape[2:])
    step, gap = or_default(stride, rank, 1), or_default(dilate, rank, 1)
    margin, extra = or_default(pad, rank, 0), or_default(adj, rank, 0)
    reach = step * (size - 1) + gap * (np.array(kernel) - 1) + 1
    if target_shape:
        margin, extra = (reach - target_shape + 1) // 2, (reach - target_shape) % 2
    require(all(reach + extra > 2 * margin), "the padding that is cut off leaves a result")
    filters = weight.shape[1] * num_group
    grouped = data.reshape(len(data), num_group, len(weight) // num_group, size.prod())
    out = np.zeros((len(data), filters, *(reach + extra)), like=data)
    for tap, window in taps(kernel, step, gap, size):
        matrices = _at(weight, tap).reshape(num_group, -1, weight.shape[1]).swapaxes(1, 2)
        out[window] += (matrices @ grouped).reshape(len(data), filters, *size)
    kept = (slice(cut, end - cut) for cut, end in zip(margin, out.shape[2:], strict=True))
    return _biased(out[(..., *kept)], bias)


def im2col(
    data: Array, kernel: Sizes, stride: Sizes = (), dilate: Sizes = (), pad: Sizes = ()
) -> Array:
    rank = len(kernel)
    step, gap, margin = (
        or_default(stride, rank, 1),
        or_default(dilate, rank, 1),
        or_default(pad, rank, 0),
    )
    data = padded(data, margin, margin)
    size = (np.array(data.shape[2:]) - gap * (np.array(kernel) - 1) - 1) // step + 1
    patches = cells(data, kernel, step, gap, size)
    return patches.reshape(len(data), data.shape[1] * patches.shape[2], size.prod())


def col2im(data: Array, output_size: Sizes, kernel: Sizes, **window: Sizes) -> Array:
    """The transpose of `im2col`, found by sending the pixels' numbers through it."""
    shape = (len(data), data.shape[1] // math.prod(kernel), *output_size)
    sources = im2col(1 + np.arange(math.prod(shape)).reshape(shape), kernel, **window)
    return np.bincount(sources.ravel(), data.ravel(), 1 + math.prod(shape))[1:].reshape(shape)


def _at(weight: Array, tap: tuple[int, ...]) -> Array:
    """One tap's weights, copied together. NumPy multiplies a strided matrix without BLAS."""
    return weight[(..., *tap)].ravel()


def _biased(out: Array, bias: Array | None) -> Array:
    return out if bias is None else out + along(bias, 1, out.ndim)


convolution = Op(
    "Convolution",
    args={
        "data,kernel": rows(
            image=(normal(N, 3, 9, 7), (3, 2)),
            line=(normal(N, 3, 9), (3,)),
            volume=(normal(N, 3, 5, 4, 6), (2, 3, 2)),
        ),
        "num_filter": each(16, 17),  # 17 leaves a partial block of channels
        "weight": normal(),
        "bias": derived(lambda no_bias=False: DROP if no_bias else normal()),
        "no_bias": False,
    },
    variations={
        "no_bias": {"no_bias": True},
        "window": {"stride": each(DROP, (2, 3)), "dilate": each(DROP, (2, 2)), "pad": (1, 2)},
        "dilated": {"stride": each((1, 1), (2, 2)), "dilate": (2, 3)},
        "pointwise": {"kernel": (1, 1), "stride": each(DROP, (2, 2))},
        "line-window": {
            "data,kernel": (normal(N, 3, 11), (3,)),
            "stride,dilate,pad": ((2,), (2,), (1,)),
        },
        "volume-window": {
            "data,kernel": (normal(N, 3, 5, 4, 6), (2, 3, 2)),
            "stride,dilate,pad": ((2, 1, 2), (1, 1, 2), (1, 1, 0)),
        },
        "groups": {"data": normal(N, 6, 5, 4), "num_group": 2, "pad": each(DROP, (1, 1))},
        "depthwise": {"data": normal(N, 16, 5, 4), "num_group": 16, "num_filter": each(16, 32)},
        "layout": {
            "data,kernel,layout": rows(
                NCW=(pinned(normal(2, 3, 9)), (3,), "NCW"),
                NCDHW=(pinned(normal(2, 3, 3, 4, 3)), (2, 3, 2), "NCDHW"),
            )
        },
        "channels-last": {"data,kernel,layout": (pinned(normal(2, 9, 3)), (3,), "NWC")},
        # A megabyte of scratch memory holds the windows of only some of the samples.
        "workspace": {"data": pinned(normal(5, 16, 32, 24)), "workspace": 1},
        "deep": {"data": normal(N, 35, 5, 4), "layout": "NCHW"},
    },
    illegal={
        "wrong-weight": {"weight": normal(16, 4, 3, 2)},
        "wrong-bias": {"bias": normal(15)},
        "uneven-groups": {"num_group": 2},
        "no-groups": {"num_group": 0},
        "no-stride": {"stride": (0, 1)},
        "rank": {"kernel": (3,)},
        # Only a GPU has this layout. With all sizes equal, nothing else gives it away.
        "NHWC": {
            "data,kernel,num_filter,pad,layout": (normal(2, 3, 3, 3), (3, 3), 3, (1, 1), "NHWC")
        },
    },
    reference=convolve,
    accuracy=ACCUMULATING,
)

ENTRIES = [
    convolution,
    Op(
        "Deconvolution",
        based_on=convolution,
        variations={
            "adj": {"stride": (2, 3), "adj": (1, 2), "pad": each(DROP, (1, 1))},
            "channels-last": DROP,
            "target_shape": {"stride": (2, 2), "target_shape": (16, 12)},
        },
        reference=deconvolve,
    ),
    Op(
        "Convolution_v1",
        based_on=convolution,
        only_if=lambda kernel: len(kernel) == 2,
        reference=convolve,
        dtypes=("float32", "float64"),
    ),
    Op(
        "im2col",
        args={
            "data,kernel,stride,dilate,pad": rows(
                image=(normal(N, 3, 5, 4), (3, 2), DROP, DROP, DROP),
                window=(normal(N, 2, 7, 6), (3, 2), (2, 1), (1, 2), (1, 2)),
                line=(normal(N, 3, 9), (3,), (2,), (2,), (1,)),
                volume=(normal(N, 2, 4, 3, 4), (2, 2, 3), (2, 1, 1), DROP, (0, 1, 1)),
            )
        },
        illegal={"no-stride": {"stride": (0, 1)}},
        reference=im2col,
        accuracy=EXACT,
    ),
    Op(
        "col2im",
        args={
            "data,output_size,kernel,stride,dilate,pad": rows(
                image=(normal(N, 12, 9), (5, 4), (3, 2), DROP, DROP, DROP),
                window=(normal(N, 12, 32), (7, 6), (3, 2), (2, 1), (1, 2), (1, 2)),
                line=(normal(N, 6, 4), (9,), (3,), (2,), (2,), (1,)),
            )
        },
        illegal={"size": {"output_size": (6, 4)}},
        reference=col2im,
        accuracy=ACCUMULATING,
    ),
]
