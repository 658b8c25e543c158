"""What an observation says about how to quantize a layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.numerics.arrays import Array, real_array
from opcfg.quant.observer import Observation, observe_weights


@dataclass(frozen=True)
class Advice:
    """`kind` is "dynamic", "outliers", "constant", "unsigned", "per-channel" or "equalize"."""

    kind: str
    message: str
    figures: Mapping[str, Any]


def advise(
    observation: Observation,
    weights: Any = None,
    *,
    dtype: str = "auto",
    dynamic_ratio: float = 0.5,
    outlier_ratio: float = 3.5,
    channel_ratio: float = 4.0,
    equalize_ratio: float = 2.0,
) -> list[Advice]:
    """Advice for a layer's input and, if given, its weights of shape (outputs, inputs, ...)."""
    advice = list(_on_input(observation, dtype, dynamic_ratio, outlier_ratio))
    if weights is not None:
        advice += _on_weights(observation, real_array(weights), channel_ratio, equalize_ratio)
    return advice


def _on_input(seen: Observation, dtype: str, dynamic: float, outliers: float) -> Iterator[Advice]:
    if (ratio := seen.batch_to_epoch_ratio) <= dynamic:
        message = f"An average batch uses {ratio:.0%} of the whole range: use dynamic ranges."
        yield Advice("dynamic", message, {"batch_to_epoch_ratio": ratio})
    ratios = seen.mean_percentile_ratio
    if channels := np.flatnonzero(ratios > outliers).tolist():
        message = (
            f"In {len(channels)} of {len(ratios)} channels the largest magnitude is up to "
            f"{ratios.max():.3g} times the {seen.percentile:g}th percentile: min-max wastes its "
            "steps on outliers, so calibrate by entropy or percentile."
        )
        yield Advice(
            "outliers", message, {"channels": channels, "ratios": ratios[channels].tolist()}
        )
    # A batch with one value in each channel is constant too; a real constant never moves.
    if channels := np.flatnonzero(seen.channel_min == seen.channel_max).tolist():
        message = f"{len(channels)} of {len(ratios)} channels never vary: check the data, or prune."
        figures = {"channels": channels, "values": seen.channel_min[channels].tolist()}
        yield Advice("constant", message, figures)
    if dtype == "uint8" and seen.epoch_min < 0:
        counts = seen.histogram.counts
        share = float(counts[: len(counts) // 2].sum() / counts.sum())
        message = f"uint8 turns the {share:.0%} of values that are negative into 0: use int8."
        yield Advice("unsigned", message, {"epoch_min": seen.epoch_min, "negative_share": share})


def _reach(seen: Observation) -> Array:
    return np.maximum(-seen.channel_min, seen.channel_max)


def _on_weights(seen: Observation, weights: Array, spread: float, skew: float) -> Iterator[Advice]:
    reach = _reach(observe_weights(weights))
    if reach.any() and (ratio := float(reach.max() / reach[reach > 0].min())) > spread:
        message = (
            f"Output channels differ {ratio:.3g} times in range, so one scale costs the smallest "
            f"{np.log2(ratio):.1f} bits: quantize weights channel-wise."
        )
        yield Advice("per-channel", message, {"range_ratio": ratio})
    inputs, columns = _reach(seen), _reach(observe_weights(weights, 1))
    if len(inputs) != len(columns) or not (live := (inputs > 0) & (columns > 0)).any():
        return
    # Scaling an input channel by s and its weights by 1/s keeps the product, and evens both out.
    scales = np.ones(len(inputs))
    scales[live] = np.sqrt(columns[live] / inputs[live])
    scales[live] /= np.median(scales[live])
    before = inputs.max() * columns.max()
    gain = float(before / ((inputs * scales)[live].max() * (columns / scales)[live].max()))
    if gain > skew:
        message = (
            f"Scaling each input channel, and its weights inversely, makes the product of the two "
            f"ranges {gain:.3g} times smaller: equalize them."
        )
        yield Advice("equalize", message, {"gain": gain, "input_scales": scales.tolist()})
