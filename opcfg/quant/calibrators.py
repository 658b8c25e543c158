"""Turns an observation into the range that a tensor is quantized to."""

from collections.abc import Callable

import numpy as np

from opcfg.quant.entropy import entropy_threshold
from opcfg.quant.histogram import Histogram
from opcfg.quant.observer import Observation
from opcfg.spec.errors import OpcfgError
from opcfg.spec.int8 import require_choice


def _by_percentile(histogram: Histogram, steps: int, percentile: float) -> float:
    counts, edges = histogram.magnitudes()
    return float(edges[np.searchsorted(np.cumsum(counts), counts.sum() * percentile / 100)])


def _by_squared_error(histogram: Histogram, steps: int, percentile: float) -> float:
    """Weighs the rounding of the values inside against the clipping of those outside."""
    counts, edges = histogram.magnitudes()
    counts[0] = 0  # Zero is exact at any scale.
    centres = edges - edges[0]
    beyond = [
        np.cumsum((counts * centres**power)[::-1])[::-1] - counts * centres**power
        for power in range(3)
    ]
    clipping = beyond[2] - 2 * edges * beyond[1] + edges**2 * beyond[0]
    # Rounding to zero errs by the value itself, which is less than a uniform error over the step.
    step = edges / steps
    vanishing = np.searchsorted(centres, step / 2) - 1
    rounding = (np.cumsum(counts) - np.cumsum(counts)[vanishing]) * step**2 / 12
    return float(edges[np.argmin(clipping + rounding + np.cumsum(counts * centres**2)[vanishing])])


_THRESHOLDS: dict[str, Callable[[Histogram, int, float], float]] = {
    "minmax": lambda histogram, steps, percentile: np.inf,
    "entropy": lambda histogram, steps, percentile: entropy_threshold(histogram, 2 * steps + 1),
    "percentile": _by_percentile,
    "mse": _by_squared_error,
}


def calibrate(
    observation: Observation,
    calibrator: str = "minmax",
    *,
    dtype: str = "auto",
    percentile: float = 99.99,
) -> tuple[float, float]:
    """The range for "minmax", "entropy", "percentile" or "mse". It is never wider than the data."""
    require_choice("calibrator", calibrator, _THRESHOLDS)
    require_choice("dtype", dtype, ("auto", "int8", "uint8"))
    if not 0 < percentile <= 100:
        raise OpcfgError(f"percentile is a percentage above 0 and up to 100, not {percentile}")
    low, high = observation.epoch_min, observation.epoch_max
    if low == high == 0:
        raise OpcfgError("every value observed is zero, so there is no range to calibrate")
    steps = 255 if low >= 0 and dtype != "int8" else 127
    threshold = _THRESHOLDS[calibrator](observation.histogram, steps, percentile)
    return float(np.clip(low, -threshold, threshold)), float(np.clip(high, -threshold, threshold))
