"""How far a score's drop on some samples may lie from its drop on all such samples."""

import math

import numpy as np
from scipy.special import betaincinv

from opcfg.quant.metrics import Accuracy, Agreement, Columns, Metric

RISK = 0.05
"""The chance that an interval misses."""
_RESAMPLES = 200
_LEAST_SAMPLES = 30
"""The bootstrap's intervals are too narrow on fewer."""


def drop_interval(metric: Metric, got: Columns, right: Columns, risk: float) -> tuple[float, float]:
    """Exact if each sample is simply right or wrong, and else by a paired bootstrap."""
    count = len(got[0])
    if isinstance(metric, Agreement) and (got[1] == 1).all():
        lost, gained = int((got[0] < right[0]).sum()), int((got[0] > right[0]).sum())
        if not isinstance(metric, Accuracy):  # Nothing agrees with float32 better than itself.
            return _clopper_pearson(lost, count, risk)
        losses, gains = (_clopper_pearson(n, count, risk) for n in (lost, gained))
        return losses[0] - gains[1], losses[1] - gains[0]

    def drop(rows: object) -> float:
        before, after = (metric.score([column[rows] for column in side]) for side in (right, got))
        return metric.sign * (before - after)

    rng = np.random.default_rng(0)
    drops = [drop(rng.integers(count, size=count)) for _ in range(_RESAMPLES)]
    low, high = np.nanquantile([drop(slice(None)), *drops], [risk / 2, 1 - risk / 2])
    return float(low), float(high)


def _clopper_pearson(events: int, count: int, risk: float) -> tuple[float, float]:
    low = betaincinv(events, count - events + 1, risk / 2) if events else 0
    high = betaincinv(events + 1, count - events, 1 - risk / 2) if events < count else 1
    return float(low), float(high)


def samples_needed(metric: Metric, max_drop: float) -> int | None:
    """The least n that can support the target: (1 - max_drop)^n <= RISK / 2. None if none can."""
    if not metric.counts_events or max_drop >= 1:
        return _LEAST_SAMPLES
    return math.ceil(math.log(RISK / 2) / math.log1p(-max_drop)) if max_drop > 1e-12 else None
