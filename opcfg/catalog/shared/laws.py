"""What a sample of recovered draws is held to. An entry's `Draws.laws` gives these by name."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opcfg.numerics.arrays import Array

FALSE_ALARM = 1e-10
"""The chance that a right sampler's draws leave their band."""
CALLS = 2**10
"""Of an operator that draws once a call. The band is then 11% wide to each side."""
_RECOVERED = 2.0**-12
"""A draw that is read back from float32 results keeps at least half of their bits."""

Law = tuple[Array, Array, Array]


def levels(count: int) -> tuple[Array, Array]:
    """The least and the most probability below each of `count` sorted draws.

    By the Dvoretzky-Kiefer-Wolfowitz inequality, P(sup |F_n - F| > e) <= 2 exp(-2 n e^2).
    """
    slack, ranks = np.sqrt(np.log(2 / FALSE_ALARM) / (2 * count)), np.arange(count)
    return ((ranks + 1) / count - slack).clip(0), (ranks / count + slack).clip(0, 1)


def continuous(sample: Array, quantiles: Callable[[Array], Array]) -> Law:
    low, high = (quantiles(q.clip(1e-15, 1 - 1e-15)) for q in levels(sample.size))
    margin = _RECOVERED * (1 + np.maximum(np.abs(low), np.abs(high)))
    return sample, low - margin, high + margin


def even(sample: Array, low: float = 0, high: float = 1) -> Law:
    return continuous(sample, lambda q: low + q * (high - low))


def discrete(sample: Array, masses: Sequence[float] | Array) -> Law:
    """Of the counts 0, 1, ... that have these probabilities, or numbers in proportion to them."""
    below = np.cumsum(masses) / np.sum(masses)
    low, high = (np.searchsorted(below, q.clip(1e-14, 1 - 1e-14)) for q in levels(sample.size))
    return sample, 1.0 * low, 1.0 * high


def _pairs(draws: Array) -> dict[str, tuple[Array, Array]]:
    """Disjoint pairs along each axis, of neighbours and of elements half the axis apart."""
    found: dict[str, Any] = {}
    for axis, size in enumerate(draws.shape):
        along, name = np.moveaxis(draws, axis, 0), f"axis {axis - 1}" if axis else "the calls"
        if half := size // 2:
            found[f"neighbours along {name}"] = along[: 2 * half : 2], along[1 : 2 * half : 2]
        if half > 1:
            found[f"halves of {name}"] = along[:half], along[half : 2 * half]
    return found


def coins(draws: Array, p: float) -> dict[str, Law]:
    """Independent draws that are 1 with probability p. Two differ with probability 2 p (1 - p)."""
    differ = 2 * p * (1 - p)
    return {
        "ones": discrete(draws, [1 - p, p]),
        **{name: discrete(a != b, [1 - differ, differ]) for name, (a, b) in _pairs(draws).items()},
    }


def uniforms(draws: Array) -> dict[str, Law]:
    """Independent draws from [0, 1]. The difference of two, modulo 1, is again such a draw."""
    return {
        "levels": even(draws),
        **{name: even((a - b) % 1) for name, (a, b) in _pairs(draws).items()},
    }


def without_replacement(draws: Array, weights: Array) -> dict[str, Law]:
    """Each row holds items in the order drawn, each by the weights of those that are left."""
    rows, size = draws.reshape(-1, draws.shape[-1]).astype(int), len(weights)
    shares = weights / weights.sum()
    second = shares[:, None] * shares * (1 - np.eye(size)) / (1 - shares[:, None])
    repeats = (np.diff(np.sort(rows)) == 0).any(-1)
    found = {
        "repeats": discrete(repeats, [1]),
        "first": discrete(rows[:, 0], shares),
        "second": discrete(rows[:, 1], second.sum(0)),
        "first two": discrete(rows[:, 0] * size + rows[:, 1], second.ravel()),
    }
    if np.ptp(weights) == 0:
        found["last"] = discrete(rows[:, -1], shares)
        found["step"] = discrete((rows[:, -1] - rows[:, 0]) % size, np.arange(size) > 0)
    return found
