"""Pooling."""

import numpy as np

from opcfg.catalog.shared.templates import N, pinned
from opcfg.catalog.shared.windows import Sizes, cells, is_channels_last, or_default, padded
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import require, undefined_where
from opcfg.spec import (
    ACCUMULATING,
    CONDITIONED,
    DROP,
    EXACT,
    Axis,
    Op,
    derived,
    each,
    normal,
    rows,
    uniform,
)


def pool(
    data: Array,
    pool_type: str = "max",
    kernel: Sizes = (),
    stride: Sizes = (),
    pad: Sizes = (),
    global_pool: bool = False,
    pooling_convention: str = "valid",
    count_include_pad: bool = True,
    p_value: int = 1,
    layout: str | None = None,
) -> Array:
    require(len(layout or data.shape) == data.ndim, "the layout has a letter for each axis")
    if is_channels_last(layout):
        data = np.moveaxis(data, -1, 1)
    size = np.array(data.shape[2:])
    step, margin = or_default(stride, len(size), 1), or_default(pad, len(size), 0)
    slack = size + 2 * margin - (size if global_pool else kernel)
    counts = {"valid": slack // step + 1, "full": -(-slack // step) + 1, "same": -(-size // step)}
    count = counts[pooling_convention]

    def windows(values: Array, before: Array, filler: float) -> Array:
        """Each window's cells along a new axis 2. The last may hang over the end."""
        if global_pool:
            return values.reshape(*values.shape[:2], size.prod(), *count)
        values = padded(values, before, before + np.add(kernel, step), filler)
        return cells(values, kernel, step, np.ones_like(step), count)

    ones = np.ones((1, 1, *size))
    inside = windows(ones, margin, 0).sum(axis=2)
    if pool_type == "max":
        out = windows(data, margin, -np.inf).max(axis=2)
    elif pool_type == "lp":
        root: np.ufunc = (np.positive, np.sqrt, np.cbrt)[p_value - 1]
        out = root(windows(data**p_value, margin, 0).sum(axis=2))
    else:
        out = windows(data, margin, 0).sum(axis=2)
    if pool_type == "avg":
        with_padding = windows(padded(ones, margin, margin, 1), 0 * margin, 0).sum(axis=2)
        out = out / (with_padding if count_include_pad else inside)
    # A window that holds no data has no mean, and a cube root of 0 no gradient.
    undefined = ((inside == 0) & (pool_type == "avg")) | ((out == 0) & (p_value == 3))
    out = undefined_where(undefined, out) if undefined.any() else out
    return np.moveaxis(out, 1, -1) if is_channels_last(layout) else out


def adaptive_average(data: Array, output_size: Sizes = (1,)) -> Array:
    require(data.ndim == 4, "it pools images")
    for axis, count in zip((2, 3), np.broadcast_to(output_size, 2), strict=True):
        size = data.shape[axis]
        bins = [range(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        data = np.stack([data.take(span, axis).mean(axis) for span in bins], axis)
    return data


W = Axis("W", 5, least=1)

pooling = Op(
    "Pooling",
    args={
        "pool_type": "max",
        "data,kernel": rows(
            image=(normal(N, 3, 7, 6), (3, 2)),
            line=(normal(N, 3, 9), (3,)),
            volume=(normal(N, 2, 5, 4, 6), (2, 3, 2)),
        ),
    },
    variations={
        "window": {
            "stride": (2, 3),
            "pad": each(DROP, (1, 1)),
            "data": normal(N, 17, 8, 8),
            "pooling_convention": each("valid", "full"),
        },
        "line-window": {"data,kernel,stride,pad": (normal(N, 3, 10), (3,), (2,), (1,))},
        "volume-window": {
            "data,kernel,stride,pad": (normal(N, 2, 5, 4, 6), (2, 3, 3), (2, 1, 2), (1, 1, 1)),
            "pooling_convention": "full",
        },
        # The last window hangs over the end, and the result's length is odd or even.
        "overhang": {
            "data": each(nine=pinned(normal(2, 3, 9)), seven=pinned(normal(2, 3, 7))),
            "kernel,stride,pooling_convention": ((2,), (2,), "full"),
        },
        "same": {
            "data,kernel,stride": (normal(N, 3, 10), (3,), (3,)),
            "pooling_convention": "same",
        },
        "channels-first": {
            "data,kernel,layout": rows(
                NCW=(pinned(normal(2, 3, 9)), (3,), "NCW"),
                NCHW=(pinned(normal(2, 3, 7, 6)), (3, 2), "NCHW"),
                NCDHW=(pinned(normal(2, 2, 3, 4, 3)), (2, 3, 2), "NCDHW"),
            )
        },
        "past-the-end": {
            "data,kernel,stride,pad": (pinned(normal(2, 3, 5, 5)), (2, 2), (2, 2), (1, 1)),
            "pooling_convention": "full",
        },
        "global": {"global_pool": True, "data": normal(2, 3, 2, W), "kernel": DROP},
        "unused-kernel": {"global_pool": True, "data": pinned(normal(2, 3, 2, 4)), "kernel": (1,)},
        "layout": {
            "data,kernel,layout": rows(
                NWC=(normal(N, 9, 3), (3,), "NWC"),
                NHWC=(normal(N, 7, 6, 3), (3, 2), "NHWC"),
                NDHWC=(normal(N, 5, 4, 6, 2), (2, 3, 2), "NDHWC"),
            ),
            "stride": derived(lambda kernel: (2,) * len(kernel)),
        },
    },
    illegal={
        "kernel-too-large": {"kernel": (8, 2)},
        "no-stride": {"stride": (0, 1)},
        "no-kernel": {"kernel": (0, 2)},
        "rank": {"kernel": (3,)},
    },
    reference=pool,
    accuracy=lambda pool_type="max": {"max": EXACT, "lp": CONDITIONED}.get(pool_type, ACCUMULATING),
)
summing = Op(
    "Pooling.sum",
    based_on=pooling,
    args={"pool_type": "sum"},
    variations={"same": DROP},
)

ENTRIES = [
    pooling,
    summing,
    Op(
        "Pooling.avg",
        based_on=summing,
        args={"pool_type": "avg"},
        variations={
            "exclude-pad": {
                "count_include_pad,pad,stride": (False, (1, 1), (3, 2)),
                "pooling_convention": each("valid", "full"),
            },
            # As at the end of a classifier: the means are far smaller than the data.
            "head": {"global_pool": True, "data": normal(2, 32, 7, 7), "kernel": (1, 1)},
        },
    ),
    Op(
        "Pooling.lp",
        based_on=summing,
        args={"pool_type": "lp", "p_value": each(2, 1, 3)},
    ),
    Op(
        "_contrib_AdaptiveAvgPooling2D",
        args={
            "data,output_size": rows(
                even=(normal(N, 3, 8, 6), (4, 2)),
                uneven=(normal(N, 3, 7, 10), (3, 4)),
                half=(normal(N, 17, 6, 5), (4, 2)),
                larger=(normal(N, 3, 2, 3), (3, 5)),
                square=(normal(N, 3, 6, 9), (3,)),
                whole=(normal(2, 3, 2, W), (1, 1)),
            )
        },
        variations={"default": {"data,output_size": (pinned(normal(2, 3, 4, 5)), DROP)}},
        illegal={"rank": {"data": normal(2, 3, 8)}},
        reference=adaptive_average,
        accuracy=ACCUMULATING,
    ),
    Op(
        "Pooling_v1",
        args={
            "data,kernel": (normal(N, 3, 7, 6), (3, 2)),
            "pool_type": each("max", "avg", "sum"),
            "stride,pad": rows(dense=DROP, strided=((2, 2), DROP)),
        },
        variations={
            "global": {"global_pool": True},
            "padded": {"pad": (1, 1), "pool_type": "avg"},
            "padded-max": {"pad": (1, 1), "data": pinned(uniform(2, 3, 7, 6, low=-2, high=0.5))},
            "full": {
                "data,stride,pooling_convention": (pinned(normal(2, 3, 8, 5)), (2, 2), "full"),
                "pool_type": each("max", "avg", "sum"),
            },
            "volume": {"data,kernel": (pinned(normal(2, 2, 3, 4, 3)), (2, 3, 2))},
        },
        reference=pool,
        accuracy=pooling.accuracy,
        dtypes=("float32", "float64"),
    ),
]
