"""Bounding boxes: their overlap, their encoding, and the choice among them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opcfg.numerics.arrays import Array
from opcfg.spec import (
    DROP,
    EXACT,
    Op,
    Tensor,
    constant,
    each,
    indices,
    normal,
    positive,
    rows,
    uniform,
)
from opcfg.spec.op import NO_BACKWARD


def to_centre(corners: Array) -> Array:
    low, high = corners[..., :2], corners[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], -1)


def to_corners(centred: Array) -> Array:
    centre, size = centred[..., :2], centred[..., 2:]
    return np.concatenate([centre - size / 2, centre + size / 2], -1)


def overlaps(lhs: Array, rhs: Array, format: str = "corner") -> Array:
    """The intersection over the union of every box of `lhs` with every box of `rhs`."""
    a, b = (to_corners(lhs), to_corners(rhs)) if format == "center" else (lhs, rhs)
    a = a.reshape(*a.shape[:-1], *[1] * (b.ndim - 1), 4)
    shared = (np.minimum(a, b)[..., 2:] - np.maximum(a, b)[..., :2]).clip(0).prod(-1)
    return shared / (to_centre(a)[..., 2:].prod(-1) + to_centre(b)[..., 2:].prod(-1) - shared)


def offsets(boxes: Array, anchors: Array) -> Array:
    box, anchor = to_centre(boxes), to_centre(anchors)
    moved = (box[..., :2] - anchor[..., :2]) / anchor[..., 2:]
    return np.concatenate([moved, np.log(box[..., 2:] / anchor[..., 2:])], -1)


def moved_by(offsets: Array, centred: Array) -> Array:
    centre = centred[..., :2] + offsets[..., :2] * centred[..., 2:]
    return to_corners(np.concatenate([centre, np.exp(offsets[..., 2:]) * centred[..., 2:]], -1))


def survivors(corners: Array, threshold: float, classes: Any = 0) -> Array:
    """Which boxes no earlier survivor of their class overlaps by more than `threshold`."""
    rivals = (overlaps(corners, corners) > threshold) & np.equal.outer(classes, classes)
    kept = np.ones(len(corners), bool)
    for place in range(len(corners)):
        kept[place] = not (rivals[place, :place] & kept[:place]).any()
    return kept


def greedy_pairs(scores: Array, least: float, most: int = -1) -> list[tuple[int, int]]:
    """Rows matched with columns, the highest score first."""
    pairs: dict[int, int] = {}
    for row, column in zip(*np.unravel_index(np.argsort(-scores, None), scores.shape), strict=True):
        is_free = row not in pairs and column not in pairs.values()
        if is_free and scores[row, column] > least and len(pairs) != most:
            pairs[row] = column
    return list(pairs.items())


def encode(
    samples: Array, matches: Array, anchors: Array, refs: Array, means: Array, stds: Array
) -> tuple[Array, Array]:
    matched = np.take_along_axis(refs, matches.astype(int)[..., None], 1)
    is_positive = np.broadcast_to(samples[..., None] > 0, anchors.shape)
    return np.where(is_positive, (offsets(matched, anchors) - means) / stds, 0), is_positive


def decode(data: Array, anchors: Array, format: str, clip: float = -1, **stds: float) -> Array:
    scaled = data * [stds.get(f"std{n}", 1) for n in range(4)]
    if clip > 0:
        scaled[..., 2:] = np.minimum(scaled[..., 2:], clip)
    return moved_by(scaled, anchors if format == "center" else to_centre(anchors))


def suppress(data: Array, coord_start: int = 2, score_index: int = 1, **settings: Any) -> Array:
    """A row may hold its score and its box anywhere, and more besides."""
    out, box = np.full(data.shape, -1.0), slice(coord_start, coord_start + 4)
    for image in np.ndindex(*data.shape[:-2]):
        found = data[image][np.argsort(-data[image][:, score_index])]
        kept = _unsuppressed(found, found[:, score_index], box, **settings)
        out[image][: len(kept)] = kept
    return out


def _unsuppressed(
    found: Array,
    scores: Array,
    box: slice,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0,
    topk: int = -1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: str = "corner",
    out_format: str = "corner",
) -> Array:
    is_background = (np.rint(found[:, id_index]) == background_id) & (id_index >= 0)
    found = found[(scores > valid_thresh) & ~is_background][: topk if topk > 0 else None]
    corners = to_corners(found[:, box]) if in_format == "center" else found[:, box]
    classes = 0 if force_suppress or id_index < 0 else np.rint(found[:, id_index])
    kept = survivors(corners, overlap_thresh, classes)
    found[:, box] = to_centre(corners) if out_format == "center" else corners
    return found[kept]


def match(
    data: Array, threshold: float, is_ascend: bool = False, topk: int = -1
) -> tuple[Array, Array]:
    sign = -1 if is_ascend else 1
    least = np.nextafter(sign * threshold, -np.inf)  # Only a worse score is ignored.
    columns, rows = np.full(data.shape[:-1], -1), np.full(data.shape[:-2] + data.shape[-1:], -1)
    for image in np.ndindex(*data.shape[:-2]):
        for row, column in greedy_pairs(sign * data[image], least, topk):
            columns[image][row], rows[image][column] = column, row
    return columns, rows


def _draw_boxes(rng: np.random.Generator, shape: Sequence[int]) -> Array:
    """Crowded enough to overlap. They read as boxes in either format."""
    low = rng.uniform(0.05, 0.3, (*shape[:-1], 2))
    return np.concatenate([low, low + rng.uniform(0.3, 0.6, low.shape)], -1)


def boxes(*counts: int, **facts: Any) -> Tensor:
    return Tensor((*counts, 4), _draw_boxes, "boxes", **{"role": "fixed", **facts})


def labelled(*counts: int, scores: int = 1) -> Tensor:
    """Rows of a class from 0 to 2, a score if wanted, and a box."""

    def fill(rng: np.random.Generator, shape: Sequence[int]) -> Array:
        leading = [rng.integers(0, 3, (*shape[:-1], 1)), rng.random((*shape[:-1], scores))]
        return np.concatenate([*leading, _draw_boxes(rng, shape)], -1)

    return Tensor((*counts, 5 + scores), fill, "labelled boxes", role="fixed")


detection = Op(
    "detection", abstract=True, dtypes=("float32", "float64"), differentiable=NO_BACKWARD
)
BOX_FIRST = Tensor(
    (2, 12, 6),
    lambda rng, shape: np.roll(labelled(2, 12).fill(rng, shape), -2, -1),
    "boxes, classes and scores",
    "float32",
    "fixed",
)
FORMATS = each("corner", "center")

ENTRIES = [
    Op(
        "_contrib_box_iou",
        based_on=detection,
        args={"lhs": each(boxes(3), boxes(2, 3)), "rhs": boxes(5), "format": FORMATS},
        illegal={"width": {"rhs": normal(5, 3)}},
        reference=overlaps,
    ),
    Op(
        "_contrib_box_encode",
        based_on=detection,
        args={
            "samples,matches": (indices(2, 5, low=-1, high=2), indices(2, 5, high=3)),
            "anchors,refs": (boxes(2, 5), boxes(2, 3)),
            "means,stds": (normal(4, role="fixed"), positive(4)),
        },
        reference=encode,
    ),
    Op(
        "_contrib_box_decode",
        based_on=detection,
        args={"data": normal(2, 5, 4, role="fixed"), "anchors": boxes(1, 5), "format": FORMATS},
        variations={
            "scaled": {"std0,std1,std2,std3": (0.5, 0.25, 0.75, 1.5), "clip": each(DROP, 0.25)}
        },
        reference=decode,
    ),
    Op(
        "_contrib_box_nms",
        based_on=detection,
        args={"data": each(labelled(2, 12), labelled(9)), "id_index": each(-1, 0)},
        variations={
            "thresholds": {"overlap_thresh,valid_thresh": (0.625, 0.25)},
            "topk": {"topk": 3},
            "columns": {"data,coord_start,score_index,id_index": (BOX_FIRST, 0, 5, 4)},
            "classes": {
                "id_index": 0,
                "background_id,force_suppress": rows((1, False), (-1, True)),
            },
            "formats": {"in_format": FORMATS, "out_format": FORMATS},
        },
        reference=suppress,
    ),
    Op(
        "_contrib_bipartite_matching",
        based_on=detection,
        args={
            "data": each(uniform(2, 5, 4, role="fixed"), uniform(3, 6, role="fixed")),
            "is_ascend,threshold": rows((False, 0.125), (True, -0.125)),
        },
        variations={
            "topk": {"topk": 2, "threshold": -1},
            "at-threshold": {"data": constant([[0.125, 0], [0, 0.5]], dtype="float32")},
        },
        reference=match,
        accuracy=EXACT,
    ),
]
