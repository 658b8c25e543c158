"""Pairs a detector's boxes with float32's, since their order means nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opcfg.numerics.arrays import Array
from opcfg.quant.metrics import Columns, Metric, Outputs

_LEAST_IOU = 0.5
_MOST_BOXES = 1000
_CLASS, _SCORE, _BOX = 0, 1, slice(2, 6)


def detection_outputs(outputs: Sequence[Array], first: int) -> tuple[int, ...]:
    """Those from `first` on that hold classes, scores and corners, in one array or in three."""
    shapes = [output.shape for output in outputs[first : first + 3]]
    rows = shapes[0][:2]
    for widths in ((6,), (1, 1, 4)):
        if shapes[: len(widths)] == [(*rows, width) for width in widths]:
            return tuple(range(first, first + len(widths)))
    return ()


@dataclass(frozen=True)
class Detections(Metric):
    """The share of both sides' boxes that have a partner of their class, weighted by confidence."""

    name: str
    outputs: tuple[int, ...]

    def columns(self, batch: Outputs) -> Columns:
        sums = [
            [sum(side[:, _SCORE].sum() for side in sides) for sides in (_paired(*found), found)]
            for found in self._images(batch)
        ]
        return list(np.transpose(sums))

    def aligned(self, batch: Outputs) -> dict[int, tuple[Array, Array]]:
        """For each of its outputs, the rows of the paired boxes, as got and as right."""
        pairs = [_paired(*found) for found in self._images(batch)]
        cuts = [1, 2] if self.outputs[1:] else []
        got, right = (np.split(np.concatenate(side), cuts, 1) for side in zip(*pairs, strict=True))
        return dict(zip(self.outputs, zip(got, right, strict=True), strict=True))

    def _images(self, batch: Outputs) -> Iterator[tuple[Array, Array]]:
        got, right = (
            map(_found, np.concatenate([side[n] for n in self.outputs], -1).astype(np.float64))
            for side in (batch.got, batch.right)
        )
        return zip(got, right, strict=True)


def _found(rows: Array) -> Array:
    """A suppressed box has -1 as its class or score."""
    rows = rows[(rows[:, _CLASS] >= 0) & (rows[:, _SCORE] > 0)]
    return np.asarray(rows[np.argsort(-rows[:, _SCORE], kind="stable")[:_MOST_BOXES]])


def _paired(got: Array, right: Array) -> tuple[Array, Array]:
    from scipy.optimize import linear_sum_assignment  # slow to import, and only detectors need it

    overlap = _iou(got[:, None, _BOX], right[None, :, _BOX])
    fits = (overlap >= _LEAST_IOU) & (got[:, None, _CLASS] == right[None, :, _CLASS])
    mine, theirs = linear_sum_assignment(np.where(fits, overlap, 0), maximize=True)
    kept = fits[mine, theirs]
    return got[mine[kept]], right[theirs[kept]]


def _iou(a: Array, b: Array) -> Array:
    """Intersection over union of boxes (x1, y1, x2, y2). Equal boxes have 1, even if empty."""
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(-1)
    union = sum((box[..., 2:] - box[..., :2]).clip(0).prod(-1) for box in (a, b)) - shared
    return np.where((a == b).all(-1), 1, shared / np.where(union > 0, union, 1))
