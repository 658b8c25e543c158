"""The anchors, targets and proposals of SSD and Faster R-CNN."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opcfg.catalog.layers.softmax import softmax
from opcfg.catalog.vision.boxes import (
    boxes,
    detection,
    greedy_pairs,
    labelled,
    moved_by,
    offsets,
    overlaps,
    survivors,
    to_centre,
    to_corners,
)
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import require, undefined_where
from opcfg.spec import UNIT_SCALE, Op, constant, each, normal, uniform
from opcfg.spec.op import NO_BACKWARD

Numbers = Sequence[float]
VARIANCES = (0.1, 0.1, 0.2, 0.2)


def priors(
    data: Array,
    sizes: Numbers = (1,),
    ratios: Numbers = (1,),
    clip: bool = False,
    steps: Numbers = (),
    offsets: Numbers = (0.5, 0.5),
) -> Array:
    """Every size at the first ratio, then the first size at the other ratios."""
    height, width = data.shape[2:]
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    extents = [(size * ratio**0.5 * height / width, size / ratio**0.5) for size, ratio in kinds]
    cells = np.indices((height, width)).reshape(2, -1).T
    centres = ((cells + offsets) * (steps or (1 / height, 1 / width)))[:, ::-1]
    corners = to_corners(
        np.array([[[*centre, *extent] for centre in centres for extent in extents]])
    )
    return corners.clip(0, 1) if clip else corners


def detect(
    cls_prob: Array,
    loc_pred: Array,
    anchor: Array,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Numbers = VARIANCES,
    nms_topk: int = -1,
) -> Array:
    """Rows of a class, a score and a box. The rest of a row of class -1 means nothing."""
    out = np.full((len(cls_prob), anchor.shape[1], 6), -1.0)
    for rows_out, probabilities, moves in zip(out, cls_prob, loc_pred, strict=True):
        objects = np.delete(probabilities, background_id, 0)
        corners = moved_by(moves.reshape(-1, 4) * variances, to_centre(anchor[0]))
        found = np.c_[objects.argmax(0), objects.max(0), corners.clip(0, 1) if clip else corners]
        found = found[np.argsort(-found[:, 1])]
        found = found[found[:, 1] >= threshold][: nms_topk if nms_topk > 0 else None]
        found[~survivors(found[:, 2:], nms_threshold, 0 if force_suppress else found[:, 0]), 0] = -1
        rows_out[: len(found)] = found
    return undefined_where((out[..., :1] < 0) & (np.arange(6) > 0), out)


def targets(
    anchor: Array,
    label: Array,
    cls_pred: Array,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1,
    negative_mining_ratio: float = -1,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Numbers = VARIANCES,
) -> tuple[Array, ...]:
    images = []
    for truth, logits in zip(label, cls_pred, strict=True):
        overlap = overlaps(anchor[0], truth[:, 1:])
        matched = np.where(overlap.max(1) > overlap_threshold, overlap.argmax(1), -1)
        for row, column in greedy_pairs(overlap, 1e-6):
            matched[row] = column
        is_positive = matched >= 0
        classes = np.where(is_positive, np.rint(truth[matched, 0]) + 1, 0)
        if negative_mining_ratio > 0:
            hardest = np.argsort(softmax(logits, None, 0)[0])
            hardest = hardest[(~is_positive & (overlap.max(1) < negative_mining_thresh))[hardest]]
            count = max(int(is_positive.sum() * negative_mining_ratio), minimum_negative_samples)
            classes[~is_positive] = ignore_label
            classes[hardest[:count]] = 0
        moves = offsets(truth[matched, 1:], anchor[0]) / variances * is_positive[:, None]
        images.append((moves.ravel(), is_positive.repeat(4), classes))
    return tuple(map(np.stack, zip(*images, strict=True)))


def _base_anchors(scales: Numbers, ratios: Numbers, stride: int) -> Array:
    widths = [np.floor(np.sqrt(stride**2 // ratio) + 0.5) for ratio in ratios]
    sizes = [(w, np.floor(w * ratio + 0.5)) for w, ratio in zip(widths, ratios, strict=True)]
    return np.array(
        [[stride / 2, stride / 2, w * scale, h * scale] for w, h in sizes for scale in scales]
    )


def propose(
    cls_prob: Array,
    bbox_pred: Array,
    im_info: Array,
    scales: Numbers,
    ratios: Numbers,
    feature_stride: int,
    rpn_post_nms_top_n: int,
    rpn_pre_nms_top_n: int = 6000,
    threshold: float = 0.7,
    output_score: bool = False,
    iou_loss: bool = False,
) -> tuple[Array, ...]:
    """A box here includes its last pixel. If too few survive, they are repeated."""
    is_fitting = (im_info[:, :2] // feature_stride == cls_prob.shape[2:]).all()
    require(is_fitting, "the maps are not the image's size over the stride")
    last_pixel = np.array([0, 0, 1, 1])
    cells = np.indices(cls_prob.shape[2:]).reshape(2, -1).T[:, ::-1] * feature_stride
    base = _base_anchors(scales, ratios, feature_stride)
    anchors = (np.pad(cells, [(0, 0), (0, 2)])[:, None] + base).reshape(-1, 4)
    found = []
    for image, (height, width, _) in enumerate(im_info):
        scores = np.moveaxis(cls_prob[image, len(base) :], 0, -1).ravel()
        moves = np.moveaxis(bbox_pred[image], 0, -1).reshape(-1, 4)
        corners = (
            to_corners(anchors) + moves if iou_loss else moved_by(moves, anchors)
        ) - last_pixel
        corners = corners.clip(0, [width - 1, height - 1] * 2)
        best = np.argsort(-scores)[:rpn_pre_nms_top_n]
        best = np.resize(best[survivors(corners[best] + last_pixel, threshold)], rpn_post_nms_top_n)
        found += [[image, *corners[place], scores[place]] for place in best]
    return tuple(np.split(np.array(found), [5], 1))[: 1 + output_score]


def _maps(images: int) -> tuple[Any, ...]:
    return (
        uniform(images, 8, 3, 4, low=0, role="fixed"),
        normal(images, 16, 3, 4, scale=0.2, role="fixed"),
        constant([[24, 32, 1]] * images, role="index"),
    )


proposal = Op(
    "_contrib_Proposal",
    based_on=detection,
    args={
        "cls_prob,bbox_pred,im_info": _maps(1),
        "scales,ratios,feature_stride": ((2, 3), (0.5, 2), 8),
        "rpn_post_nms_top_n,rpn_min_size": (9, 0),
        "output_score": each(True, False),
    },
    variations={"few": {"rpn_pre_nms_top_n,threshold": (12, 0.25)}, "iou_loss": {"iou_loss": True}},
    reference=propose,
    dtypes=["float32"],
)

ENTRIES = [
    Op(
        "_contrib_MultiBoxPrior",
        based_on=detection,
        args={"data": normal(1, 2, 3, 4, role="index"), "sizes,ratios": ((0.75, 0.5), (1, 2, 0.5))},
        variations={
            "clip": {"clip": True},
            "steps": {"steps,offsets": ((0.25, 0.125), (0.25, 0.75))},
            "oblong": {"ratios": (4, 1)},
        },
        reference=priors,
        accuracy=UNIT_SCALE,
    ),
    Op(
        "_contrib_MultiBoxDetection",
        based_on=detection,
        args={
            "cls_prob": uniform(2, 3, 9, low=0, role="fixed"),
            "loc_pred": normal(2, 36, role="fixed"),
            "anchor": boxes(1, 9),
            "force_suppress": each(False, True),
        },
        variations={
            "thresholds": {"threshold,nms_threshold": (0.5, 0.625)},
            "unclipped": {"clip,variances": (False, (0.5, 0.25, 0.125, 0.75))},
            "topk": {"nms_topk": 3},
            "background": {"background_id": 2},
        },
        reference=detect,
    ),
    Op(
        "_contrib_MultiBoxTarget",
        based_on=detection,
        args={
            "anchor": boxes(1, 24),
            "label": labelled(2, 2, scores=0),
            "cls_pred": normal(2, 4, 24, role="fixed"),
            "overlap_threshold": each(0.625, 0.96875),
        },
        variations={
            "variances": {"variances": (0.5, 0.25, 0.125, 0.75)},
            "mining": {
                "overlap_threshold,negative_mining_ratio,negative_mining_thresh": (
                    0.96875,
                    2,
                    0.875,
                ),
                "ignore_label": -2,
                "minimum_negative_samples": each(0, 9),
            },
            "few_negatives": {"negative_mining_ratio,negative_mining_thresh": (16, 0.03125)},
        },
        reference=targets,
    ),
    proposal,
    Op(
        "_contrib_MultiProposal",
        based_on=proposal,
        args={"cls_prob,bbox_pred,im_info": _maps(2)},
        reference=propose,
        differentiable=NO_BACKWARD,
    ),
]
