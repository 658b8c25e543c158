"""The distributions of `mx.gluon.probability` on one number, against those of SciPy."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.frontend.calls import entry
from opcfg.catalog.shared.distributions import DRAWS, band
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import Between
from opcfg.spec import EXACT, Op, constant, derived, each, tolerance

PACKAGE = "gluon.probability"
FORMULA = tolerance(atol=8 * 16 * 2**-21, reason="up to 8 terms below 16, each within 4 ulp")
_METHODS: dict[str, Callable[[Any, Array], Array]] = {
    "log_prob": lambda law, x: law.logpmf(x) if hasattr(law.dist, "pmf") else law.logpdf(x),
    "cdf": lambda law, x: law.cdf(x),
    "icdf": lambda law, x: law.ppf(x),
    "mean": lambda law, x: law.mean(),
    "variance": lambda law, x: law.var(),
    "entropy": lambda law, x: law.entropy(),
}
_ASKED = """
asked = getattr(law, method)
y = asked(x) if method in ("log_prob", "cdf", "icdf") else asked() if callable(asked) else asked
y * mx.np.ones(2)
"""
Pair = tuple[float, float]


@dataclass(frozen=True)
class Law:
    """`in_scipy` takes `scipy.stats` and the parameters. Each has two values, and so has `at`.

    made: the distribution, from the package `P` and the parameters, unless its class takes those.
    """

    in_scipy: Callable[..., Any]
    at: Pair
    parameters: Mapping[str, Pair]
    made: str = ""


def law(in_scipy: Callable[..., Any], at: Pair, made: str = "", **parameters: Pair) -> Law:
    return Law(in_scipy, at, parameters, made)


def facts_of(name: str) -> dict[str, Any]:
    """`name` is that of a class or function, and may go on after a dot."""
    target = f"{PACKAGE}.{name.partition('.')[0]}"
    return {
        "front": {"target": target},
        "operator": target,
        "returns": lambda: "float32",
        "dtypes": ["float32"],
    }


def _entries(name: str, law: Law) -> Iterator[Op]:
    def reference(method: str, x: Array, **given: Any) -> Array:
        return _METHODS[method](law.in_scipy(scipy.stats, **given), x) * np.ones(2)

    def draws(**given: Any) -> Between:
        values = map(given.get, law.parameters)
        return band(lambda q, *values: law.in_scipy(scipy.stats, *values).ppf(q), *values)

    arrays = {key: constant(values, role="index") for key, values in law.parameters.items()}
    always = " ".join(f"{key}!" for key in arrays)
    made = f"eval({law.made!r}, dict(keywords, P=mx.{PACKAGE}, np=mx.np))"
    made = "law = " + (made if law.made else f"mx.{PACKAGE}.{name}(**keywords)")
    shared = {**facts_of(name), "table": arrays}
    yield entry(
        f"{PACKAGE}.{name}",
        f"method x {always}",
        made + _ASKED,
        reference=reference,
        accuracy=FORMULA,
        method=each(*_METHODS),
        x=derived(
            lambda method: constant((0.25, 0.625) if method == "icdf" else law.at, role="index")
        ),
        **shared,
    )
    for method, size in (("sample", (DRAWS, 2)), ("sample_n", DRAWS)):
        yield entry(
            f"{PACKAGE}.{name}.{method}",
            always,
            f"{made}\nnp.sort(law.{method}({size}).asnumpy().T).astype('float32')",
            reference=draws,
            accuracy=EXACT,
            random=True,
            **shared,
        )


_REAL, _POSITIVE, _COUNTS = (-0.5, 1.5), (0.5, 1.75), (1, 3)
_PLACED: dict[str, Any] = {"loc": (-1, 0.5), "scale": (0.5, 2)}
_SCALE, _CHANCE = (0.5, 2), (0.25, 0.625)
_LOGIT = "logit=np.log(prob / (1 - prob))"


def _transformed(base: str, transform: str) -> str:
    return f"P.TransformedDistribution(P.{base}, {transform})"


LAWS = {
    "Normal": law(lambda s, loc, scale: s.norm(loc, scale), _REAL, **_PLACED),
    "Laplace": law(lambda s, loc, scale: s.laplace(loc, scale), _REAL, **_PLACED),
    "Cauchy": law(lambda s, loc, scale: s.cauchy(loc, scale), _REAL, **_PLACED),
    "Gumbel": law(lambda s, loc, scale: s.gumbel_r(loc, scale), _REAL, **_PLACED),
    "StudentT": law(lambda s, df, loc, scale: s.t(df, loc, scale), _REAL, df=(3, 5), **_PLACED),
    "Uniform": law(
        lambda s, low, high: s.uniform(low, high - low), _REAL, low=(-1, 1), high=(2, 3)
    ),
    "Exponential": law(lambda s, scale: s.expon(0, scale), _POSITIVE, scale=_SCALE),
    "HalfNormal": law(lambda s, scale: s.halfnorm(0, scale), _POSITIVE, scale=_SCALE),
    "HalfCauchy": law(lambda s, scale: s.halfcauchy(0, scale), _POSITIVE, scale=_SCALE),
    "Chi2": law(lambda s, df: s.chi2(df), _POSITIVE, df=(3, 5)),
    "Gamma": law(
        lambda s, shape, scale: s.gamma(shape, 0, scale), _POSITIVE, shape=(0.75, 2.5), scale=_SCALE
    ),
    "Weibull": law(
        lambda s, concentration, scale: s.weibull_min(concentration, 0, scale),
        _POSITIVE,
        concentration=(1.5, 2.5),
        scale=_SCALE,
    ),
    "Pareto": law(
        lambda s, alpha, scale: s.pareto(alpha, 0, scale), (0.75, 3), alpha=(2.5, 4), scale=_SCALE
    ),
    "FisherSnedecor": law(lambda s, df1, df2: s.f(df1, df2), _POSITIVE, df1=(3, 5), df2=(9, 7)),
    "Beta": law(
        lambda s, alpha, beta: s.beta(alpha, beta), _CHANCE, alpha=(0.75, 2), beta=(3, 1.5)
    ),
    "Bernoulli": law(lambda s, prob: s.bernoulli(prob), (1, 0), prob=_CHANCE),
    "Binomial": law(lambda s, prob: s.binom(1, prob), (1, 0), prob=_CHANCE),
    "Binomial.trials": law(
        lambda s, prob: s.binom(4, prob), _COUNTS, "P.Binomial(4, prob)", prob=_CHANCE
    ),
    "Geometric": law(lambda s, prob: s.geom(prob, -1), _COUNTS, prob=_CHANCE),
    "Poisson": law(lambda s, rate: s.poisson(rate), _COUNTS, rate=_SCALE),
    # It counts the ones, of chance `prob`, before the n-th zero.
    "NegativeBinomial": law(
        lambda s, n, prob: s.nbinom(n, 1 - prob), _COUNTS, n=(3, 2), prob=_CHANCE
    ),
    "TransformedDistribution.exp": law(
        lambda s, loc, scale: s.lognorm(scale, 0, np.exp(loc)),
        _POSITIVE,
        _transformed("Normal(loc, scale)", "P.ExpTransform()"),
        loc=(-1, 0.5),
        scale=(0.5, 0.75),
    ),
    "TransformedDistribution.composed": law(
        lambda s, loc, scale: s.lognorm(scale, 0, np.exp(loc)),
        _POSITIVE,
        _transformed(
            "Normal(0 * loc, 1 + 0 * loc)",
            "P.ComposeTransform([P.AffineTransform(loc, scale), P.ExpTransform()])",
        ),
        loc=(-1, 0.5),
        scale=(0.5, 0.75),
    ),
    "TransformedDistribution.mirrored": law(
        lambda s, loc, scale: s.weibull_max(1, loc, 2 * scale),
        (-1.5, 0),
        _transformed("Exponential(scale)", "P.AffineTransform(loc, 0 * loc - 2)"),
        **_PLACED,
    ),
    "TransformedDistribution.squared": law(
        lambda s, scale: s.weibull_min(0.5, 0, scale**2),
        _POSITIVE,
        _transformed("Exponential(scale)", "P.PowerTransform(2 + 0 * scale)"),
        scale=_SCALE,
    ),
    "TransformedDistribution.inverted": law(
        lambda s, scale: s.invweibull(1, 0, 1 / scale),
        _POSITIVE,
        _transformed("Exponential(scale)", "P.PowerTransform(0 * scale - 1)"),
        scale=_SCALE,
    ),
    "TransformedDistribution.sigmoid": law(
        lambda s, loc, scale: s.johnsonsb(-loc / scale, 1 / scale),
        _CHANCE,
        _transformed("Normal(loc, scale)", "P.SigmoidTransform()"),
        **_PLACED,
    ),
}
_BY_LOGIT = {
    f"{name}.logit": replace(LAWS[name], made=f"P.{name}({first}{_LOGIT})")
    for name, first in {
        "Bernoulli": "",
        "Binomial": "",
        "Geometric": "",
        "NegativeBinomial": "n, ",
    }.items()
}

ENTRIES = [op for name, law in (LAWS | _BY_LOGIT).items() for op in _entries(name, law)]
