"""`kl_divergence` of distributions on one number, against the sum or integral that defines it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.frontend.calls import entry
from opcfg.catalog.frontend.probability import FORMULA, LAWS, PACKAGE, Pair, facts_of
from opcfg.numerics.arrays import Array
from opcfg.spec import Op, constant

_STEP = 2.0**-7
_LEVELS = 1 / (1 + np.exp(-np.arange(-28, 28, _STEP)))[:, None]
"""Quantile levels u, even in t = logit(u). Then du = u (1 - u) dt, which tames both tails."""
_COUNTS = np.arange(200)[:, None]


def divergence(p: Any, q: Any) -> Array:
    """The mean of log p - log q under p, for two of SciPy's distributions."""
    if hasattr(p.dist, "pmf"):
        terms = p.pmf(_COUNTS) * (p.logpmf(_COUNTS) - q.logpmf(_COUNTS))
        return np.where(p.pmf(_COUNTS) > 0, terms, 0).sum(0)
    x = p.ppf(_LEVELS)
    return ((p.logpdf(x) - q.logpdf(x)) * _LEVELS * (1 - _LEVELS)).sum(0) * _STEP


def _entry(first: str, second: str, **own: Pair) -> Op:
    """The parameters of q are its usual ones in the other order, except for its `own`."""
    reversed_ = {key: values[::-1] for key, values in LAWS[second].parameters.items()}
    sides = {"p": (first, LAWS[first].parameters), "q": (second, reversed_ | own)}
    arrays = {
        f"{side}_{key}": constant(values, role="index")
        for side, (_, parameters) in sides.items()
        for key, values in parameters.items()
    }

    def made(side: str) -> str:
        name, parameters = sides[side]
        given = ", ".join(f"{key}={side}_{key}" for key in parameters)
        return f"(lambda {given}: {LAWS[name].made})()" if LAWS[name].made else f"P.{name}({given})"

    def in_scipy(side: str, given: Mapping[str, Array]) -> Any:
        name, parameters = sides[side]
        return LAWS[name].in_scipy(scipy.stats, *(given[f"{side}_{key}"] for key in parameters))

    return entry(
        f"{PACKAGE}.kl_divergence.{first}-{second}",
        " ".join(["p q", *(f"{key}!" for key in arrays)]),
        f"P = mx.{PACKAGE}\nP.kl_divergence(*eval(p + ',' + q, dict(keywords, P=P)))",
        reference=lambda **given: divergence(in_scipy("p", given), in_scipy("q", given)),
        accuracy=FORMULA,
        table={**arrays, "p": made("p"), "q": made("q")},
        **facts_of("kl_divergence"),
    )


_ALIKE = (
    "Normal Laplace Cauchy Exponential HalfNormal Gamma Beta Bernoulli Binomial Geometric Poisson"
)
ENTRIES = [
    *(_entry(name, name) for name in _ALIKE.split()),
    _entry("Gumbel", "Gumbel", loc=(-0.5, 1), scale=(1, 3)),
    # In the second element, p has values that q lacks, so the divergence is infinite.
    _entry("Uniform", "Uniform", low=(-2, 1.5), high=(4, 5)),
    _entry("Pareto", "Pareto", scale=(0.25, 3)),
    _entry("Binomial.trials", "Binomial.trials"),
    _entry("Binomial", "Binomial.trials"),
    _entry("Binomial.trials", "Binomial"),
    *(_entry("Uniform", name, scale=(1, 3)) for name in ("Normal", "Gumbel")),
    *(_entry("Exponential", name, scale=(1, 3)) for name in ("Normal", "Gumbel", "Gamma")),
]
