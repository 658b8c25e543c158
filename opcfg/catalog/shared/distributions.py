"""Probability distributions, and the band in which a sorted sample of one must lie."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.shared.laws import levels
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import Between

DRAWS = 2**14
_LEVELS = 512
_TAIL = 1e-15
_COUNTS = np.arange(400)

Quantiles = Callable[..., Array]
"""Takes the probabilities, then the distribution's parameters."""


def band(quantiles: Quantiles, *parameters: Any) -> Between:
    """Bounds on each of `DRAWS` sorted draws.

    Each element of the parameters gets a row of draws.
    """
    grid = np.linspace(0, 1, _LEVELS + 1).clip(_TAIL, 1 - _TAIL)
    table = quantiles(grid, *(np.asarray(value, float)[..., None] for value in parameters))
    least, most = levels(DRAWS)
    low, high = np.floor(least * _LEVELS).astype(int), np.ceil(most * _LEVELS).astype(int)
    return Between(table[..., low], table[..., high])


def from_masses(q: Array, masses: Array) -> Array:
    """The quantiles of the counts 0, 1, ... that have these probabilities."""
    below = np.cumsum(masses, -1) / masses.sum(-1, keepdims=True)
    return 1.0 * (below[..., None, :] < np.minimum(q, 1 - 1e-14)[:, None]).sum(-1)


def counting(log_mass: Callable[..., Array]) -> Quantiles:
    return lambda q, *parameters: from_masses(q, np.exp(log_mass(_COUNTS, *parameters)))


def log_gamma(x: Any) -> Array:
    return scipy.special.gammaln(x)


def log_poisson(x: Array, lam: Array) -> Array:
    return x * np.log(lam) - lam - log_gamma(x + 1)


def _poisson(q: Array, lam: Array) -> Array:
    """From the counts within twelve deviations of the rates."""
    first = max(int(lam.min() - 12 * np.sqrt(lam.min())), 0)
    counts = np.arange(first, lam.max() + 12 * np.sqrt(lam.max()) + _COUNTS.size)
    return first + from_masses(q, np.exp(log_poisson(counts, lam)))


def log_negative_binomial(x: Array, k: Array, p: Array) -> Array:
    return log_gamma(x + k) - log_gamma(x + 1) - log_gamma(k) + k * np.log(p) + x * np.log1p(-p)


def log_generalized_negative_binomial(x: Array, mu: Array, alpha: Array) -> Array:
    return log_negative_binomial(x, 1 / alpha, 1 / (1 + mu * alpha))


def log_binomial(x: Array, n: Array, p: Array) -> Array:
    ways = log_gamma(n + 1) - log_gamma(x + 1) - log_gamma(n - x + 1)
    return ways + x * np.log(p) + (n - x) * np.log1p(-p)


QUANTILES: dict[str, Quantiles] = {
    "uniform": lambda q, low, high: low + q * (high - low),
    "normal": lambda q, mean, deviation: mean + deviation * scipy.special.ndtri(q),
    "gamma": lambda q, shape, scale: scale * scipy.special.gammaincinv(shape, q),
    "exponential": lambda q, rate: -np.log1p(-q) / rate,
    "poisson": _poisson,
    "binomial": counting(log_binomial),
    "negative_binomial": counting(log_negative_binomial),
    "generalized_negative_binomial": counting(log_generalized_negative_binomial),
    "randint": lambda q, low, high: np.minimum(np.floor(low + q * (high - low)), high - 1),
    "scaled_exponential": lambda q, scale: -np.log1p(-q) * scale,
    "rayleigh": lambda q, scale: scale * np.sqrt(-2 * np.log1p(-q)),
    "weibull": lambda q, a: (-np.log1p(-q)) ** (1 / a),
    "pareto": lambda q, a: (1 - q) ** (-1 / a) - 1,
    "power": lambda q, a: q ** (1 / a),
    "gumbel": lambda q, loc, scale: loc - scale * np.log(-np.log(q)),
    "logistic": lambda q, loc, scale: loc + scale * np.log(q / (1 - q)),
    "laplace": lambda q, loc, scale: (
        loc + scale * np.where(q < 0.5, np.log(2 * q), -np.log(2 - 2 * q))
    ),
    "bernoulli": lambda q, p: 1.0 * (q > 1 - p),
}

LEVELS: dict[str, Callable[..., Array]] = {
    "uniform": lambda x, low, high: (x - low) / (high - low),
    "normal": lambda x, mean, deviation: scipy.special.ndtr((x - mean) / deviation),
    "gamma": lambda x, shape, scale: scipy.special.gammainc(shape, x / scale),
    "exponential": lambda x, rate: -np.expm1(-x * rate),
    "scaled_exponential": lambda x, scale: -np.expm1(-x / scale),
    "rayleigh": lambda x, scale: -np.expm1(-((x / scale) ** 2) / 2),
    "weibull": lambda x, a: -np.expm1(-(x**a)),
    "pareto": lambda x, a: 1 - (x + 1) ** -a,
    "power": lambda x, a: x**a,
    "gumbel": lambda x, loc, scale: np.exp(-np.exp((loc - x) / scale)),
    "logistic": lambda x, loc, scale: scipy.special.expit((x - loc) / scale),
    "laplace": lambda x, loc, scale: (
        0.5 - np.sign(x - loc) * np.expm1(-np.abs(x - loc) / scale) / 2
    ),
}
"""The distribution functions, which undo `QUANTILES`."""
