"""The distributions of `mx.gluon.probability` on one number, against those of SciPy."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.frontend.calls import entry
from opcfg.catalog.shared.distributions import DRAWS, band
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import Between
from opcfg.spec import EXACT, Op, constant, derived, each, tolerance

_FORMULA = tolerance(atol=8 * 16 * 2**-21, reason="up to 8 terms below 16, each within 4 ulp")
_METHODS: dict[str, Callable[[Any, Array], Array]] = {
    "log_prob": lambda law, x: law.logpmf(x) if hasattr(law.dist, "pmf") else law.logpdf(x),
    "cdf": lambda law, x: law.cdf(x),
    "icdf": lambda law, x: law.ppf(x),
    "mean": lambda law, x: law.mean(),
    "variance": lambda law, x: law.var(),
    "entropy": lambda law, x: law.entropy(),
}
_ASKED = """
asked = getattr(mx.gluon.probability.{}(**keywords), method)
y = asked(x) if method in ("log_prob", "cdf", "icdf") else asked() if callable(asked) else asked
y * mx.np.ones(2)
"""


def distribution(
    name: str, law: Callable[..., Any], at: tuple[float, float], **parameters: tuple[float, float]
) -> Iterator[Op]:
    """`law` takes `scipy.stats` and the parameters. Each has two values, and so has `at`."""

    def reference(method: str, x: Array, **given: Any) -> Array:
        return _METHODS[method](law(scipy.stats, **given), x) * np.ones(2)

    def draws(**given: Any) -> Between:
        return band(lambda q, *values: law(scipy.stats, *values).ppf(q), *map(given.get, arrays))

    target = f"gluon.probability.{name}"
    arrays = {key: constant(values, role="index") for key, values in parameters.items()}
    always = " ".join(f"{key}!" for key in parameters)
    shared: dict[str, Any] = {
        "front": {"target": target},
        "operator": target,
        "returns": lambda: "float32",
        "dtypes": ["float32"],
        "table": arrays,
    }
    yield entry(
        target,
        f"method x {always}",
        _ASKED.format(name),
        reference=reference,
        accuracy=_FORMULA,
        method=each(*_METHODS),
        x=derived(lambda method: constant((0.25, 0.625) if method == "icdf" else at, role="index")),
        **shared,
    )
    yield entry(
        f"{target}.sample",
        always,
        f"np.sort(mx.{target}(**keywords).sample(({DRAWS}, 2)).asnumpy().T).astype('float32')",
        reference=draws,
        accuracy=EXACT,
        random=True,
        **shared,
    )


_REAL, _POSITIVE, _COUNTS = (-0.5, 1.5), (0.5, 1.75), (1, 3)
_PLACED = {"loc": (-1, 0.5), "scale": (0.5, 2)}
_SCALE, _CHANCE = (0.5, 2), (0.25, 0.625)

ENTRIES = [
    *distribution("Normal", lambda s, loc, scale: s.norm(loc, scale), _REAL, **_PLACED),
    *distribution("Laplace", lambda s, loc, scale: s.laplace(loc, scale), _REAL, **_PLACED),
    *distribution("Cauchy", lambda s, loc, scale: s.cauchy(loc, scale), _REAL, **_PLACED),
    *distribution("Gumbel", lambda s, loc, scale: s.gumbel_r(loc, scale), _REAL, **_PLACED),
    *distribution(
        "StudentT", lambda s, df, loc, scale: s.t(df, loc, scale), _REAL, df=(3, 5), **_PLACED
    ),
    *distribution(
        "Uniform", lambda s, low, high: s.uniform(low, high - low), _REAL, low=(-1, 1), high=(2, 3)
    ),
    *distribution("Exponential", lambda s, scale: s.expon(0, scale), _POSITIVE, scale=_SCALE),
    *distribution("HalfNormal", lambda s, scale: s.halfnorm(0, scale), _POSITIVE, scale=_SCALE),
    *distribution("HalfCauchy", lambda s, scale: s.halfcauchy(0, scale), _POSITIVE, scale=_SCALE),
    *distribution("Chi2", lambda s, df: s.chi2(df), _POSITIVE, df=(3, 5)),
    *distribution(
        "Gamma",
        lambda s, shape, scale: s.gamma(shape, 0, scale),
        _POSITIVE,
        shape=(0.75, 2.5),
        scale=_SCALE,
    ),
    *distribution(
        "Weibull",
        lambda s, concentration, scale: s.weibull_min(concentration, 0, scale),
        _POSITIVE,
        concentration=(1.5, 2.5),
        scale=_SCALE,
    ),
    *distribution(
        "Pareto",
        lambda s, alpha, scale: s.pareto(alpha, 0, scale),
        (0.75, 3),
        alpha=(2.5, 4),
        scale=_SCALE,
    ),
    *distribution(
        "FisherSnedecor", lambda s, df1, df2: s.f(df1, df2), _POSITIVE, df1=(3, 5), df2=(9, 7)
    ),
    *distribution(
        "Beta", lambda s, alpha, beta: s.beta(alpha, beta), _CHANCE, alpha=(0.75, 2), beta=(3, 1.5)
    ),
    *distribution("Bernoulli", lambda s, prob: s.bernoulli(prob), (1, 0), prob=_CHANCE),
    *distribution("Binomial", lambda s, prob: s.binom(1, prob), (1, 0), prob=_CHANCE),
    *distribution("Geometric", lambda s, prob: s.geom(prob, -1), _COUNTS, prob=_CHANCE),
    *distribution("Poisson", lambda s, rate: s.poisson(rate), _COUNTS, rate=_SCALE),
    # It counts the ones, of chance `prob`, before the n-th zero.
    *distribution(
        "NegativeBinomial",
        lambda s, n, prob: s.nbinom(n, 1 - prob),
        _COUNTS,
        n=(3, 2),
        prob=_CHANCE,
    ),
]
