"""Watches the batches of one tensor, in memory that does not grow with their number."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opcfg.numerics.arrays import Array, real_array
from opcfg.quant.histogram import Histogram
from opcfg.spec.errors import OpcfgError


@dataclass(frozen=True, eq=False)
class Observation:
    """What an `Observer` has seen. The arrays have one element for each channel.

    mean_percentile_ratio: the largest magnitude over the percentile of magnitudes, averaged over
        the `percentile_batches` in which that percentile was not zero; 0 if there were none.
    """

    batches: int
    percentile: float
    mean_batch_range: float
    channel_min: Array
    channel_max: Array
    constant_batches: Array
    mean_percentile_ratio: Array
    percentile_batches: Array
    histogram: Histogram

    @property
    def epoch_min(self) -> float:
        return float(self.channel_min.min())

    @property
    def epoch_max(self) -> float:
        return float(self.channel_max.max())

    @property
    def batch_to_epoch_ratio(self) -> float:
        """How much of the whole range an average batch uses; 1 if there is no range."""
        whole = self.epoch_max - self.epoch_min
        return self.mean_batch_range / whole if whole else 1.0


class Observer:
    """With `channel_axis=None`, or on 1-D batches, all elements form one channel."""

    def __init__(self, channel_axis: int | None = 1, percentile: float = 97.5) -> None:
        if not 1 < percentile <= 100:
            raise OpcfgError(f"percentile is a percentage above 1 and up to 100, not {percentile}")
        self._axis, self._percentile = channel_axis, percentile
        self._seen: Observation | None = None

    def reset(self) -> None:
        self._seen = None

    def update(self, batch: Any) -> None:
        """Adds a NumPy or MXNet array. An empty one changes nothing, and so does a refused one."""
        values = real_array(batch)
        if not values.size:
            return
        number = self._seen.batches + 1 if self._seen else 1
        require_finite(values, f"batch {number}")
        new = self._of_batch(by_channel(values, self._axis))
        old = self._seen
        if old and len(old.channel_min) != len(new.channel_min):
            before, now = len(old.channel_min), len(new.channel_min)
            raise OpcfgError(f"batch {number} has {now} channels; the earlier ones had {before}")
        histogram = (old.histogram if old else Histogram.empty()).including(values)
        self._seen = replace(_merged(old, new) if old else new, histogram=histogram)

    def summary(self) -> Observation:
        if self._seen is None:
            raise OpcfgError("the observer has seen no data")
        return self._seen

    def _of_batch(self, channels: Array) -> Observation:
        low, high = channels.min(axis=1), channels.max(axis=1)
        rank = int(self._percentile * (channels.shape[1] - 1) / 100)  # the lower neighbour
        magnitudes = np.abs(channels)
        magnitudes.partition(rank, axis=1)
        usual = magnitudes[:, rank]
        counts = usual > 0
        return Observation(
            batches=1,
            percentile=self._percentile,
            mean_batch_range=float(high.max() - low.min()),
            channel_min=low,
            channel_max=high,
            constant_batches=(low == high).astype(int),
            mean_percentile_ratio=counts * np.maximum(-low, high) / np.where(counts, usual, 1),
            percentile_batches=counts.astype(int),
            histogram=Histogram.empty(),
        )


def _merged(old: Observation, new: Observation) -> Observation:
    batches, counted = old.batches + 1, old.percentile_batches + new.percentile_batches
    ratios = old.mean_percentile_ratio * old.percentile_batches + new.mean_percentile_ratio
    return replace(
        old,
        batches=batches,
        mean_batch_range=(old.mean_batch_range * old.batches + new.mean_batch_range) / batches,
        channel_min=np.minimum(old.channel_min, new.channel_min),
        channel_max=np.maximum(old.channel_max, new.channel_max),
        constant_batches=old.constant_batches + new.constant_batches,
        mean_percentile_ratio=ratios / np.maximum(counted, 1),
        percentile_batches=counted,
    )


def observe_weights(weights: Any, channel_axis: int | None = 0) -> Observation:
    """A weight array's ranges: for each channel, and as `epoch_min` and `epoch_max` over all."""
    observer = Observer(channel_axis)
    observer.update(weights)
    return observer.summary()


def by_channel(values: Array, axis: int | None) -> Array:
    """One row for each channel."""
    if axis is None or values.ndim < 2:
        return values.reshape(1, -1)
    if not -values.ndim <= axis < values.ndim:
        raise OpcfgError(f"there is no channel axis {axis} in shape {values.shape}")
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


def require_finite(values: Array, name: str) -> None:
    bad = ~np.isfinite(values)
    if bad.any():
        first = np.argwhere(np.atleast_1d(bad))[0].tolist()
        raise OpcfgError(f"{name} holds {bad.sum()} NaN or infinite values, the first at {first}")
