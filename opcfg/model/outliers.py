"""Samples of the calibration data that are far larger than the others."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from opcfg.model.study import Study
from opcfg.numerics.arrays import Array

_RATIO = 10
"""How many times the median sample's peak makes a sample an outlier."""


def outlier_samples(study: Study) -> list[dict[str, Any]]:
    found = []
    for name in study.inputs:
        axis = study.axes.get(name, 0)
        given = (np.moveaxis(batch[name], axis, 0) for batch in study.batches("calibration"))
        rows = (np.abs(values.astype(float)).reshape(len(values), -1) for values in given)
        peaks = np.concatenate([samples.max(1, initial=0) for samples in rows])
        usual = np.median(peaks[peaks > 0]) if peaks.any() else np.inf
        found += [
            {"input": name, "sample": sample, "peak": peaks[sample], "ratio": peaks[sample] / usual}
            for sample in np.flatnonzero(peaks > _RATIO * usual).tolist()
        ]
    return found


def calibration_without(study: Study, samples: Collection[int]) -> Iterator[dict[str, Array]]:
    start = 0
    for batch in study.batches("calibration"):
        count = study.count(batch)
        kept = ~np.isin(np.arange(start, start + count), list(samples))
        start += count
        if kept.any():
            yield batch if kept.all() else study.some_of(batch, np.flatnonzero(kept))
