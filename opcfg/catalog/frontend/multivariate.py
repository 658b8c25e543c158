"""The distributions of `mx.gluon.probability` on vectors and classes.

Each has a batch of two. A sample is judged by one number from each draw, whose law is known.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.frontend.calls import entry
from opcfg.catalog.frontend.probability import FORMULA, PACKAGE, facts_of
from opcfg.catalog.shared.distributions import DRAWS, band
from opcfg.numerics.arrays import Array
from opcfg.spec import EXACT, Op, constant, each
from opcfg.spec.args import call_by_name

Formula = Callable[..., Array]
_SHARES = [[0.125, 0.25, 0.625], [0.5, 0.375, 0.125]]
_FACTORS = np.array([[[1, 0, 0], [2, 1, 0], [-1, 0.5, 2]], [[2, 0, 0], [-1, 1, 0], [0, 1.5, 0.5]]])
_GAP = np.array([1, -1, 0])
_ARRAYS = {
    "prob": _SHARES,
    "other": _SHARES[::-1],
    "alpha": [[0.75, 2, 3], [4, 1.5, 2.5]],
    "loc": [[-1, 0, 2], [0.5, 1, -2]],
    "cov": _FACTORS @ _FACTORS.swapaxes(1, 2),
    "chosen": [2, 1],
    "counts": [[1, 0, 3], [2, 1, 1]],
    "point": [[0.5, 0.25, 0.25], [0.125, 0.5, 0.375]],
}
# Logits need not be normalised: `prob` is their softmax.
_CHANCES = {"prob": "prob={}", "logit": "logit=np.log({})", "shifted": "logit=np.log({}) + 1"}
_SPREADS = {
    "cov": "cov={}",
    "precision": "precision=np.linalg.inv({})",
    "scale_tril": "scale_tril=np.linalg.cholesky({})",
}


def _entry(name: str, ways: Mapping[str, str], body: str, reference: Any, **facts: Any) -> Op:
    """Each of `ways` is a case: an expression, whose value takes the place of {} in `body`."""
    words = set(re.findall(r"\w+", " ".join([body, *ways.values()])))
    arrays = {key: constant(x, role="index") for key, x in _ARRAYS.items() if key in words}
    lines = f"eval(made, dict(keywords, P=mx.{PACKAGE}, np=mx.np))"
    return entry(
        f"{PACKAGE}.{name}",
        " ".join(["made", *(f"{key}!" for key in arrays)]),
        body.format(lines),
        reference=reference,
        table={**arrays, "made": each(**ways)},
        **facts_of(name),
        **facts,
    )


def _asked(name: str, ways: Mapping[str, str], **methods: tuple[str, Formula]) -> Iterator[Op]:
    """Each method has the text of its call, and its formula."""
    for method, (call, formula) in methods.items():
        asked = {way: f"{made}.{method}{call}" for way, made in ways.items()}
        yield _entry(f"{name}.{method}", asked, "{}", formula, accuracy=FORMULA)


def _sampled(name: str, ways: Mapping[str, str], number: str, law: Any) -> Iterator[Op]:
    """`number` is an expression in the draws `y`. `law` gives its distribution in SciPy."""

    def draws(**given: Array) -> Any:
        known = call_by_name(law, given)
        return band(lambda q: known.ppf(q[:, None]).T)

    sizes = {"sample": (DRAWS, 2)} | ({} if "Relaxed" in name else {"sample_n": DRAWS})
    for method, size in sizes.items():
        body = f"y = {{}}.{method}({size}).asnumpy()\nnp.sort(({number}).T).astype('float32')"
        yield _entry(f"{name}.{method}", ways, body, draws, accuracy=EXACT, random=True)


def _ways(made: str, table: Mapping[str, str], of: str) -> dict[str, str]:
    return {way: made.format(text.format(of)) for way, text in table.items()}


def _batched(law: str, method: str) -> Formula:
    """A method of SciPy's distributions that take no batch."""
    return lambda *rows: np.array(
        [getattr(getattr(scipy.stats, law), method)(*row) for row in zip(*rows, strict=True)]
    )


def _normal_divergence(loc: Array, cov: Array) -> Array:
    """To the other distribution of the batch, with half its mean."""
    gap, inverse = loc[::-1] / 2 - loc, np.linalg.inv(cov[::-1])
    spread = np.einsum("bij,bji->b", inverse, cov) + np.einsum("bi,bij,bj->b", gap, inverse, gap)
    return (spread - 3 - np.log(np.linalg.det(inverse @ cov))) / 2


def _dirichlet_divergence(alpha: Array) -> Array:
    """Minus the entropy, minus the mean of log q, where E log x = psi(alpha) - psi(sum)."""
    other, special = alpha[::-1], scipy.special
    logs = special.digamma(alpha) - special.digamma(alpha.sum(1, keepdims=True))
    scale = special.gammaln(other.sum(1)) - special.gammaln(other).sum(1)
    return -_batched("dirichlet", "entropy")(alpha) - scale - ((other - 1) * logs).sum(1)


_CLASSES = _ways("P.Categorical(3, {})", _CHANCES, "prob")
_ONE_HOT = _ways("P.OneHotCategorical(3, {})", _CHANCES, "prob")
_COUNTED = _ways("P.Multinomial(3, {}, total_count=4)", _CHANCES, "prob")
_RELAXED = _ways("P.RelaxedOneHotCategorical(2.0, 3, {})", _CHANCES, "prob")
_DIRICHLET = {"alpha": "P.Dirichlet(alpha)"}
_NORMAL = _ways("P.MultivariateNormal(loc, {})", _SPREADS, "cov")
_INDEPENDENT = {"normal": "P.Independent(P.Normal(loc, alpha), 1)"}

ENTRIES = [
    *_asked(
        "Categorical",
        _CLASSES,
        log_prob=("(chosen)", lambda prob, chosen: np.log(prob[[0, 1], chosen.astype(int)])),
        prob=("", lambda prob: prob),
    ),
    *_sampled("Categorical", _CLASSES, "y == 1", lambda prob: scipy.stats.bernoulli(prob[:, 1])),
    *_asked(
        "OneHotCategorical",
        _ONE_HOT,
        log_prob=(
            "(np.eye(3)[1:])",
            lambda prob: np.log(prob[[0, 1], [1, 2]]),
        ),
        mean=("", lambda prob: prob),
        variance=("", lambda prob: prob * (1 - prob)),
    ),
    *_sampled(
        "OneHotCategorical", _ONE_HOT, "y[..., 1]", lambda prob: scipy.stats.bernoulli(prob[:, 1])
    ),
    *_asked(
        "Multinomial",
        _COUNTED,
        log_prob=("(counts)", lambda prob, counts: scipy.stats.multinomial.logpmf(counts, 4, prob)),
        mean=("", lambda prob: 4 * prob),
        variance=("", lambda prob: 4 * prob * (1 - prob)),
    ),
    *_sampled("Multinomial", _COUNTED, "y[..., 1]", lambda prob: scipy.stats.binom(4, prob[:, 1])),
    # The gap of two Gumbel variables is logistic.
    *_sampled(
        "RelaxedOneHotCategorical",
        _RELAXED,
        "2 * np.log(y[..., 0] / y[..., 1])",
        lambda prob: scipy.stats.logistic(np.log(prob[:, 0] / prob[:, 1])),
    ),
    *_sampled(
        "RelaxedBernoulli",
        {"prob": "P.RelaxedBernoulli(2.0, prob[:, 0])"},
        "2 * np.log(y / (1 - y))",
        lambda prob: scipy.stats.logistic(scipy.special.logit(prob[:, 0])),
    ),
    *_asked(
        "Dirichlet",
        _DIRICHLET,
        log_prob=("(point)", lambda alpha, point: _batched("dirichlet", "logpdf")(point, alpha)),
        mean=("", lambda alpha: _batched("dirichlet", "mean")(alpha)),
        variance=("", lambda alpha: _batched("dirichlet", "var")(alpha)),
        entropy=("()", lambda alpha: _batched("dirichlet", "entropy")(alpha)),
    ),
    *_sampled(
        "Dirichlet",
        _DIRICHLET,
        "y[..., 1]",
        lambda alpha: scipy.stats.beta(alpha[:, 1], alpha[:, ::2].sum(1)),
    ),
    *_asked(
        "MultivariateNormal",
        _NORMAL,
        log_prob=(
            "(point)",
            lambda loc, cov, point: _batched("multivariate_normal", "logpdf")(point, loc, cov),
        ),
        variance=("", lambda cov: np.diagonal(cov, 0, 1, 2)),
        entropy=("()", lambda loc, cov: _batched("multivariate_normal", "entropy")(loc, cov)),
    ),
    *_sampled(
        "MultivariateNormal",
        _NORMAL,
        "y[..., 0] - y[..., 1]",
        lambda loc, cov: scipy.stats.norm(loc @ _GAP, np.sqrt(cov @ _GAP @ _GAP)),
    ),
    *_asked(
        "Independent",
        _INDEPENDENT,
        log_prob=(
            "(point)",
            lambda loc, alpha, point: scipy.stats.norm(loc, alpha).logpdf(point).sum(1),
        ),
        entropy=("()", lambda loc, alpha: scipy.stats.norm(loc, alpha).entropy().sum(1)),
    ),
    *(
        _entry(f"kl_divergence.{name}", ways, "{}", formula, accuracy=FORMULA)
        for name, ways, formula in (
            (
                "Categorical",
                {
                    way: f"P.kl_divergence({made}, P.Categorical(3, other))"
                    for way, made in _CLASSES.items()
                },
                lambda prob, other: scipy.stats.entropy(prob, other, axis=1),
            ),
            (
                "Dirichlet",
                {"alpha": "P.kl_divergence(P.Dirichlet(alpha), P.Dirichlet(alpha[::-1]))"},
                _dirichlet_divergence,
            ),
            (
                "MultivariateNormal",
                {
                    way: f"P.kl_divergence({made}, P.MultivariateNormal(loc[::-1] / 2, cov[::-1]))"
                    for way, made in _NORMAL.items()
                },
                _normal_divergence,
            ),
        )
    ),
]
