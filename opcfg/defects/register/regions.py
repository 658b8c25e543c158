"""Defects of pooling over regions of interest."""

from collections.abc import Callable

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import Computes, OnlyAt
from opcfg.defects.record import EDGE, Defect
from opcfg.defects.scripts import gives
from opcfg.graph.graph import Node, Source
from opcfg.graph.terms import Term, op, same
from opcfg.numerics.arrays import Array

LOWEST = float(np.finfo("float32").min)


def _spoilt_by_ignored(got: Array, rois: Array) -> Array:
    """All of an ignored region n, and a 0 in element n of the flattened output."""
    ignored = rois[:, 0] < 0
    stray = np.isin(np.arange(got.size), np.flatnonzero(ignored)).reshape(got.shape)
    return ignored[:, None, None, None] | (stray & (got == 0))


def _zeroed_afterwards(node: Node, rois: Source) -> Term:
    image = op("slice_axis", rois, axis=1, begin=0, end=1)
    box = op("slice_axis", rois, axis=1, begin=1, end=5)
    pooled = same(node, rois=op("Concat", op("relu", image), box, dim=1, num_args=2))
    is_kept = op("Reshape", op("_greater_equal_scalar", image, scalar=0), shape=(-1,))
    return op("where", is_kept, pooled, op("zeros_like", pooled))


def _spoilt_by_corner(
    right: Callable[..., Array],
    got: Array,
    data: Array,
    rois: Array,
    position_sensitive: bool = False,
) -> Array:
    """NaN in each bin that has a sample outside, and so is below 1 for an image of ones."""
    reaches_out = ~np.isclose(np.ma.getdata(right(data=np.ones_like(data))), 1)
    corners = data[rois[:, 0].astype(int), :, :1, :1]
    corners = corners.reshape(got.shape) if position_sensitive else corners
    return np.isnan(got) & reaches_out & ~np.isfinite(corners)


DEFECTS = [
    Defect(
        "roi-pooling-float32-floor",
        "In float64 no result is below float32's lowest number.",
        severity=EDGE,
        operators="ROIPooling",
        source="src/operator/roi_pooling-inl.h: ROIPoolingOp::Forward",
        dtypes="float64",
        when=lambda data: (data < LOWEST).any(),
        effect=Computes(lambda right: np.maximum(right(), LOWEST)),
        script=gives(
            "ROIPooling",
            "np.full((1, 1, 1, 1), -1e300), np.zeros((1, 5)), pooled_size=(1, 1), spatial_scale=1",
            "[[[[-1e300]]]]",
        ),
    ),
    Defect(
        "roi-align-ignored-region",
        "A region with a negative image number is left as uninitialised memory, and an element of "
        "another is zeroed.",
        severity=EDGE,
        operators="_contrib_ROIAlign",
        source="src/operator/contrib/roi_align.cc: ROIAlignForward",
        when=lambda rois: (rois[:, 0] < 0).any(),
        effect=OnlyAt(_spoilt_by_ignored),
        cure=Rewrite(_zeroed_afterwards),
        workaround="Give such regions the image number 0, and zero their results afterwards.",
        script=gives(
            "_contrib_ROIAlign",
            "np.ones((1, 2, 2, 2), 'f'), [[0, 0, 0, 1, 1], [-1, 0, 0, 1, 1]], pooled_size=(1, 1), "
            "spatial_scale=1",
            "[[[[1]], [[1]]], [[[0]], [[0]]]]",
        ),
    ),
    Defect(
        "roi-align-reads-corner",
        "A sample outside the image is the corner pixel times 0, which is NaN if that pixel is not "
        "finite.",
        severity=EDGE,
        operators="_contrib_ROIAlign _contrib_RROIAlign",
        source="src/operator/contrib/roi_align.cc: pre_calc_for_bilinear_interpolate",
        when=lambda data: not np.isfinite(data[:, :, 0, 0]).all(),
        effect=OnlyAt(_spoilt_by_corner),
        script=gives(
            "_contrib_ROIAlign",
            "[[[[np.inf, 1], [1, 1]]]], [[0, 5, 5, 7, 7]], pooled_size=(1, 1), spatial_scale=1",
            "[[[[0]]]]",
        ),
    ),
]
