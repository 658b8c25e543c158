"""Pooling over regions of interest. A region is its image's number, then x1, y1, x2, y2."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.elementwise.unary import round_half_away
from opcfg.catalog.shared.sampling import clamped
from opcfg.catalog.shared.templates import finite_only
from opcfg.catalog.shared.windows import Sizes
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import require
from opcfg.spec import ACCUMULATING, DROP, EXACT, Op, constant, each, normal, rows, uniform
from opcfg.spec.op import NO_BACKWARD


def _over_bins(data: Array, rois: Array, size: Sizes, pool: Callable[..., Array]) -> Array:
    """`pool` takes an image, its region's number and box, and a bin's row and column."""
    pooled = [
        pool(data[int(roi[0])], number, roi[1:], np.array(cell))
        for number, roi in enumerate(rois)
        for cell in np.ndindex(*size)
    ]
    return finite_only(np.moveaxis(np.stack(pooled).reshape(len(rois), *size, -1), -1, 1))


def _pixels(image: Array, start: Array, extent: Array, cell: Array, size: Any) -> Array:
    """The whole pixels that a bin touches, flattened."""
    low, high = np.floor(start + cell * extent / size), np.ceil(start + (cell + 1) * extent / size)
    spans = map(slice, low.clip(0).astype(int), high.clip(0).astype(int))
    return image[(slice(None), *spans)].reshape(len(image), -1)


def roi_pool(data: Array, rois: Array, pooled_size: Sizes, spatial_scale: float) -> Array:
    def pool(image: Array, number: int, box: Array, cell: Array) -> Array:
        start, end = round_half_away(box * spatial_scale).reshape(2, 2)[:, ::-1]
        pixels = _pixels(image, start, np.maximum(end - start + 1, 1), cell, pooled_size)
        return pixels.max(1) if pixels.size else np.zeros(len(image))

    return _over_bins(data, rois, pooled_size, pool)


def _own_channels(image: Array, cell: Array, groups: int, size: int) -> Array:
    """Each bin of a position-sensitive pool reads channels of its own."""
    row, column = cell * groups // size
    return image[row * groups + column :: groups**2]


def _scaled(box: Array, scale: float) -> tuple[Array, Array]:
    start, end = round_half_away(box).reshape(2, 2)[:, ::-1]
    return start * scale, np.maximum((end + 1 - start) * scale, 0.1)


def sensitive_pool(
    data: Array, rois: Array, pooled_size: int, group_size: int, spatial_scale: float
) -> Array:
    def pool(image: Array, number: int, box: Array, cell: Array) -> Array:
        own = _own_channels(image, cell, group_size, pooled_size)
        pixels = _pixels(own, *_scaled(box, spatial_scale), cell, pooled_size)
        return pixels.sum(1) / max(pixels.shape[1], 1)

    return _over_bins(data, rois, (pooled_size,) * 2, pool)


def deformable_pool(
    data: Array,
    rois: Array,
    pooled_size: int,
    group_size: int,
    spatial_scale: float,
    sample_per_part: int,
    output_dim: int,
    trans: Array | None = None,
    trans_std: float = 0,
    part_size: int = 0,
) -> Array:
    require(data.shape[1] == output_dim * group_size**2, "each group has its own channels")
    parts = (part_size or pooled_size,) * 2
    require(trans is None or trans.shape[2:] == parts, "each part has its own offsets")

    def pool(image: Array, number: int, box: Array, cell: Array) -> Array:
        start, extent = _scaled(box, spatial_scale)
        row, column = cell * (part_size or pooled_size) // pooled_size
        moved = 0 if trans is None else trans[number, ::-1, row, column] * trans_std * extent
        within = np.indices((sample_per_part,) * 2).reshape(2, -1).T / sample_per_part
        points = start - 0.5 + moved + (cell + within) * extent / pooled_size
        y, x = points[((points >= -0.5) & (points <= np.array(image.shape[1:]) - 0.5)).all(1)].T
        return clamped(_own_channels(image, cell, group_size, pooled_size), y, x).sum(1) / max(
            len(y), 1
        )

    return _over_bins(data, rois, (pooled_size,) * 2, pool)


def _spread_over(cell: Array, extent: Array, size: Sizes, ratio: int) -> Array:
    """Even points in a bin, from the region's corner."""
    counts = np.full(2, ratio) if ratio > 0 else np.ceil(extent / size).astype(int)
    return ((cell + (np.indices(tuple(counts)).reshape(2, -1).T + 0.5) / counts) * extent / size).T


def _mean_at(image: Array, y: Array, x: Array) -> Array:
    near = (y >= -1) & (y <= image.shape[1]) & (x >= -1) & (x <= image.shape[2])
    return np.where(near, clamped(image, y, x), 0).mean(1)


def roi_align(
    data: Array,
    rois: Array,
    pooled_size: Sizes,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Array:
    def pool(image: Array, number: int, box: Array, cell: Array) -> Array:
        start, end = (box * spatial_scale - aligned / 2).reshape(2, 2)[:, ::-1]
        extent = end - start if aligned else np.maximum(end - start, 1)
        if position_sensitive:
            image = image[cell[0] * pooled_size[1] + cell[1] :: np.prod(pooled_size)]
        return _mean_at(
            image, *start[:, None] + _spread_over(cell, extent, pooled_size, sample_ratio)
        )

    # The documentation says that a region with a negative image number is ignored and gives 0.
    ignored = (rois[:, 0] < 0)[:, None, None, None]
    return finite_only(np.where(ignored, 0, _over_bins(data, rois, pooled_size, pool)))


def rotated_align(
    data: Array, rois: Array, pooled_size: Sizes, spatial_scale: float, sampling_ratio: int
) -> Array:
    def pool(image: Array, number: int, box: Array, cell: Array) -> Array:
        centre, extent = box[1::-1] * spatial_scale, np.maximum(box[3:1:-1] * spatial_scale, 1)
        y, x = _spread_over(cell, extent, pooled_size, sampling_ratio) - extent[:, None] / 2
        cos, sin = np.cos(np.radians(box[4])), np.sin(np.radians(box[4]))
        return _mean_at(image, centre[0] + y * cos - x * sin, centre[1] + x * cos + y * sin)

    return _over_bins(data, rois, pooled_size, pool)


BOXES = [[1, 0.25, 1.25, 6.75, 5.25], [0, 2.25, 0.25, 3.25, 3.75], [1, 4.25, 3.25, 9.75, 8.375]]
"""Large, small, and over the edge. No sample lies on the edge, where it may count or not."""
region = Op(
    "region",
    abstract=True,
    args={
        "data": normal(2, 8, 7, 8),
        "rois": constant(BOXES, role="index"),
        "spatial_scale": each(1.0, 0.5),
    },
    dtypes=("float32", "float64"),
)
SENSITIVE = {"pooled_size,group_size,output_dim": rows((2, 2, 2), (4, 2, 2))}

ENTRIES = [
    Op(
        "ROIPooling",
        based_on=region,
        args={"pooled_size": (2, 4)},
        reference=roi_pool,
        accuracy=EXACT,
    ),
    Op(
        "_contrib_PSROIPooling",
        based_on=region,
        args=SENSITIVE,
        reference=sensitive_pool,
        accuracy=ACCUMULATING,
    ),
    Op(
        "_contrib_DeformablePSROIPooling",
        based_on=region,
        args={
            "pooled_size,group_size,output_dim,sample_per_part": (2, 2, 2, 2),
            "trans,trans_std,no_trans": rows(
                moved=(uniform(3, 2, 2, 2, role="fixed"), 0.125, False), still=(DROP, DROP, True)
            ),
        },
        variations={"parts": {"pooled_size,part_size": (4, 2)}},
        reference=deformable_pool,
    ),
    Op(
        "_contrib_ROIAlign",
        based_on=region,
        args={"pooled_size": (2, 2), "aligned": each(False, True)},
        variations={
            "samples": {"sample_ratio": 2, "pooled_size": (2, 3)},
            "sensitive": {"position_sensitive": True},
            "ignored": {"rois": constant([BOXES[0], [-1, 1, 1, 4, 4], *BOXES[1:]], role="index")},
        },
        reference=roi_align,
    ),
    Op(
        "_contrib_RROIAlign",
        based_on=region,
        args={
            "rois": constant([[1, 3.5, 3, 5, 3, 30], [0, 5, 4, 7, 5, -100]], role="index"),
            "pooled_size": (2, 3),
            "sampling_ratio": each(-1, 2),
        },
        reference=rotated_align,
        differentiable=NO_BACKWARD,
    ),
]
