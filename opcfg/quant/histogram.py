"""A streaming histogram, symmetric about zero, in bounded memory."""

from dataclasses import dataclass

import numpy as np

from opcfg.numerics.arrays import Array

BINS = 8001
"""As in MXNet's entropy calibration. The count is odd, so that zero is the middle of a bin."""
MAX_BINS = 9 * BINS
_PIECE = 2**15
"""So many values are binned at a time, which keeps the temporaries in the CPU's cache."""


@dataclass(frozen=True)
class Histogram:
    """Counts in equal bins from `-limit` to `limit`.

    The first batch sets the width of a bin, and wider batches add bins. Past `MAX_BINS`, bins merge
    in threes, which keeps every count exact. With `limit` 0, all values so far were zero.
    """

    counts: Array
    limit: float

    @classmethod
    def empty(cls) -> "Histogram":
        return cls(np.zeros(BINS, np.int64), 0.0)

    @property
    def edges(self) -> Array:
        return np.linspace(-self.limit, self.limit, len(self.counts) + 1)

    def including(self, values: Array) -> "Histogram":
        """This histogram with these finite values added."""
        reach = float(max(values.max(initial=0), -values.min(initial=0)))
        grown = self._reaching(reach) if self.limit else Histogram(self.counts, reach)
        counts, size = grown.counts.copy(), len(grown.counts)
        for piece in np.split(values.ravel(), range(_PIECE, values.size, _PIECE)):
            places = (piece / (grown.limit or 1) + 1) * (size / 2)
            counts += np.bincount(np.minimum(places.astype(np.intp), size - 1), minlength=size)
        return Histogram(counts, grown.limit)

    def magnitudes(self) -> tuple[Array, Array]:
        """The counts by magnitude, from the bin around zero up, and the upper edge of each bin."""
        middle = len(self.counts) // 2
        folded = self.counts[middle:].copy()
        folded[1:] += self.counts[middle - 1 :: -1]
        return folded, self.edges[middle + 1 :]

    def _reaching(self, reach: float) -> "Histogram":
        counts, width = self.counts, self.limit / len(self.counts) * 2
        if reach <= self.limit:
            return self
        while reach / width > (MAX_BINS - 3) / 2:
            # Padding by 0, 1 or 2 bins a side makes the count an odd multiple of 3.
            counts, width = np.pad(counts, len(counts) % 3).reshape(-1, 3).sum(axis=1), width * 3
        more = max(0, int(reach // width - len(counts) / 2 + 1.5), (BINS - len(counts)) // 2)
        counts = np.pad(counts, more)
        return Histogram(counts, width * (len(counts) / 2))
