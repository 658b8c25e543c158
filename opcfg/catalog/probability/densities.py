"""Probability densities: a row of samples for each element of the parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.shared import distributions
from opcfg.catalog.shared.distributions import log_gamma
from opcfg.catalog.shared.templates import pinned
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import require
from opcfg.spec import Op, Tensor, each, indices, normal, positive, uniform

REALS, COUNTS = positive(3, 5), indices(3, 5, high=7)


def density(name: str, logarithm: Callable[..., Array], sample: Tensor, **parameters: Tensor) -> Op:
    rank = len(sample.shape or ())

    def reference(sample: Array, is_log: bool, **given: Array) -> Array:
        require(sample.ndim == rank, "each distribution has one axis of samples")
        logs = logarithm(sample, *(np.expand_dims(given[key], 1) for key in parameters))
        return logs if is_log else np.exp(logs)

    return Op(
        f"_random_pdf_{name}",
        args={"sample": sample, **parameters, "is_log": each(False, True)},
        reference=reference,
        dtypes=("float32", "float64"),
    )


def log_uniform(x: Array, low: Array, high: Array) -> Array:
    return np.where((x >= low) & (x <= high), -np.log(high - low), -np.inf)


def log_normal(x: Array, mu: Array, sigma: Array) -> Array:
    return -(((x - mu) / sigma) ** 2) / 2 - np.log(sigma * np.sqrt(2 * np.pi))


def log_gamma_density(x: Array, alpha: Array, rate: Array) -> Array:
    return alpha * np.log(rate) + (alpha - 1) * np.log(x) - rate * x - log_gamma(alpha)


def log_dirichlet(x: Array, alpha: Array) -> Array:
    return np.sum((alpha - 1) * np.log(x) - log_gamma(alpha), -1) + log_gamma(alpha.sum(-1))


def between(low: float, high: float) -> Any:
    return uniform(3, low=low, high=high, role="fixed")


SIMPLEX = Tensor(
    (3, 5, 4), lambda rng, shape: rng.dirichlet([9] * 4, shape[:-1]), "simplex", role="fixed"
)

ENTRIES = [
    density("uniform", log_uniform, REALS, low=between(-1, 0.4), high=between(2.1, 3)),
    density("normal", log_normal, REALS, mu=normal(3, role="fixed"), sigma=positive(3)),
    density("gamma", log_gamma_density, REALS, alpha=positive(3), beta=positive(3)),
    density(
        "exponential",
        lambda x, lam: np.where(x < 0, -np.inf, np.log(lam) - lam * x),
        REALS,
        lam=positive(3),
    ),
    density("poisson", distributions.log_poisson, COUNTS, lam=positive(3)),
    density(
        "negative_binomial",
        distributions.log_negative_binomial,
        COUNTS,
        k=between(1, 4),
        p=between(0.2, 0.8),
    ),
    density(
        "generalized_negative_binomial",
        distributions.log_generalized_negative_binomial,
        COUNTS,
        mu=positive(3),
        alpha=positive(3),
    ),
    density("dirichlet", log_dirichlet, SIMPLEX, alpha=positive(3, 4)),
    Op(
        "_random_pdf_exponential.outside",
        based_on="_random_pdf_exponential",
        args={"sample,lam,is_log": (pinned(normal(3, 5)), pinned(positive(3)), False)},
    ),
    Op(
        "_random_pdf_uniform.outside",
        based_on="_random_pdf_uniform",
        args={"low,high": (between(0.7, 0.9), between(1.2, 1.4)), "is_log": False},
    ),
]
