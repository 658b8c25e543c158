"""The threshold that loses least information, by MXNet's own measure and far quicker.

For each threshold, P is the histogram with its tails folded into the end bins, and Q is the part
inside, merged into the quantized levels and spread back over the bins that are not empty.
"""

import numpy as np

from opcfg.numerics.arrays import Array
from opcfg.quant.histogram import Histogram

_EMPTY = 1e-4
"""The count that MXNet gives an empty bin, and takes from the others."""
_FINALISTS = 8


def entropy_threshold(histogram: Histogram, levels: int = 255) -> float:
    counts = histogram.counts.astype(np.float64)
    middle = len(counts) // 2
    radii = np.arange(levels // 2, middle + 1)
    finalists = radii[np.argsort(_estimates(counts, radii, levels), kind="stable")[:_FINALISTS]]
    best = min(sorted(finalists), key=lambda radius: divergence(counts, radius, levels))
    return float(histogram.edges[middle + best + 1])


def divergence(counts: Array, radius: int, levels: int) -> float:
    """KL(P, Q) for the threshold that is `radius` bins from the middle one."""
    start, stop = len(counts) // 2 - radius, len(counts) // 2 + radius + 1
    inside = counts[start:stop].astype(np.float64)
    inside[0] = 0  # MXNet counts the first bin with the tail.
    p = inside.copy()
    p[0] += counts[: start + 1].sum()
    p[-1] += counts[stop:].sum()
    level = np.minimum(np.arange(len(p)) // (len(p) // levels), levels - 1)
    shares = np.bincount(level, inside) / np.maximum(np.bincount(level, inside > 0), 1)
    q = np.where(p > 0, shares[level], 0)
    if not q.any():
        return np.inf
    p, q = _smoothed(p), _smoothed(q)
    return float(np.sum(p * np.log(p / q))) if (p > 0).all() and (q > 0).all() else np.inf


def _smoothed(counts: Array) -> Array:
    filled = np.count_nonzero(counts)
    taken = _EMPTY * (len(counts) - filled) / filled
    return np.asarray(np.where(counts > 0, counts - taken, _EMPTY) / counts.sum())


def _estimates(counts: Array, radii: Array, levels: int) -> Array:
    """`divergence` for all radii at once from prefix sums, but for what smoothing takes away."""
    mass, filled, self_information = (
        np.concatenate([[0], np.cumsum(values)])
        for values in (counts, counts > 0, _xlog(counts, counts))
    )

    def level(first: Array, end: Array) -> tuple[Array, Array]:
        """The mass in bins `first` to `end`, and the share of it that Q gives each filled one."""
        total = mass[end] - mass[first]
        return total, total / np.maximum(filled[end] - filled[first], 1)

    start, stop = len(counts) // 2 - radii, len(counts) // 2 + radii + 1
    widths = (2 * radii + 1) // levels
    cross = np.zeros(len(radii))
    for width in np.unique(widths):
        # Thresholds with levels of one width differ only in where those levels start.
        alike = widths == width
        firsts = start[alike] + width
        origin = firsts.min()
        rows = -(-(firsts.max() - origin) // width) + levels - 1
        places = np.minimum(origin + np.arange(rows * width), len(counts) - width)
        terms = _xlog(*level(places, places + width)).reshape(rows, width)
        running = (terms.cumsum(axis=0) - terms).ravel()
        cross[alike] = running[firsts - origin + (levels - 2) * width] - running[firsts - origin]
    left, right = level(start + 1, start + widths), level(start + (levels - 1) * widths, stop)
    last = counts[stop - 1]
    p_first, p_last = mass[start + 1], mass[-1] - mass[stop - 1]
    cross += _xlog(left[0] + p_first, left[1]) + _xlog(right[0] - last + p_last, right[1])
    own = self_information[stop - 1] - self_information[start + 1]
    own += _xlog(p_first, p_first) + _xlog(p_last, p_last)
    q_mass = mass[stop] - mass[start + 1] + (p_first > 0) * left[1]
    q_mass += ((p_last > 0) & (last == 0)) * right[1]
    return np.where(q_mass > 0, (own - cross + _xlog(mass[-1], q_mass / mass[-1])), np.inf)


def _xlog(weight: Array, values: Array) -> Array:
    return np.asarray(weight * np.log(np.where(values > 0, values, _EMPTY)))
