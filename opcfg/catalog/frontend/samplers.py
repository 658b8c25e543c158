"""The samplers of `mx.np.random`, `mx.npx.random` and `mx.nd.random`, and their distributions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.frontend.calls import entry
from opcfg.catalog.shared.distributions import (
    DRAWS,
    QUANTILES,
    Quantiles,
    band,
    from_masses,
    log_binomial,
)
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import Between
from opcfg.spec import EXACT, Op, constant, each

_QUANTILES: dict[str, Quantiles] = {
    **QUANTILES,
    "beta": lambda q, a, b: scipy.special.betaincinv(a, b, q),
    "chisquare": lambda q, df: 2 * scipy.special.gammaincinv(df / 2, q),
    "f": lambda q, above, below: scipy.special.fdtri(above, below, q),
    "lognormal": lambda q, mean, sigma: np.exp(mean + sigma * scipy.special.ndtri(q)),
}


def _sorted(*draws: Array) -> tuple[Array, ...]:
    return tuple(map(np.sort, draws))


def drawing(name: str, signature: str, body: str, reference: Any, **stated: Any) -> Op:
    """The draws of one distribution lie along the last axis."""
    front: dict[str, Any] = {
        "target": name.removesuffix(".other"),
        "arrays": name.partition(".")[0][:2],
    }
    front["hybridizes"] = stated.pop("hybridizes", True)
    facts = {"canonical": _sorted, "random": True, "accuracy": EXACT, "dtypes": ["float32"]}
    return entry(name, signature, body, front=front, reference=reference, **{**facts, **stated})


def _law(law: str, defaults: dict[str, float]) -> Callable[..., Between]:
    def reference(**args: Any) -> Between:
        given = np.broadcast_arrays(*(args.get(key, value) for key, value in defaults.items()))
        # An array holds one value in each row, once or for each draw.
        return band(_QUANTILES[law], *(x[..., 0] if x.ndim else x for x in given))

    return reference


def sampler(name: str, keywords: str, law: str = "", **parameters: tuple[Any, float]) -> Op:
    """Each parameter has its default, or None, and another value. It is also given as an array."""
    required = {key: value for key, (default, value) in parameters.items() if default is None}
    defaults = {key: default for key, (default, _) in parameters.items()}
    numbers = {key: value for key, (_, value) in parameters.items()}
    size = "shape" if name.startswith("nd.") else "size"
    variations: dict[str, Any] = {}
    for key, value in numbers.items() if size == "size" else ():
        column = np.array([[value], [value + 0.25]])
        variations[f"array-{key}"] = {**numbers, key: constant(column), size: (2, DRAWS)}
        whole = constant(np.broadcast_to(column, (2, DRAWS)))
        variations[f"sized-by-{key}"] = {**numbers, key: whole, size: None}
    always = " ".join(f"{key}!" for key in (*required, size))
    return drawing(
        name,
        f"{always}; {' '.join(key for key in parameters if key not in required)} {keywords}",
        f"mx.{name}(**keywords)",
        _law(law or name.rpartition(".")[2], defaults),
        variations=variations,
        table={**numbers, size: DRAWS, "dtype": "float64"},
    )


_SPAN: dict[str, Any] = {"low": (0, -2), "high": (1, 3.5)}
_PLACED: dict[str, Any] = {"loc": (0, -2), "scale": (1, 3.5)}
_CONTINUOUS = [
    sampler("np.random.uniform", "dtype out", **_SPAN),
    *(sampler(f"np.random.{name}", "dtype out", **_PLACED) for name in ("normal", "laplace")),
    *(sampler(f"np.random.{name}", "out", **_PLACED) for name in ("gumbel", "logistic")),
    sampler("np.random.lognormal", "dtype out", mean=(0, -1), sigma=(1, 0.5)),
    sampler("np.random.exponential", "out", "scaled_exponential", scale=(1, 3.5)),
    sampler("np.random.rayleigh", "out", scale=(1, 3.5)),
    *(
        sampler(f"np.random.{name}", "out", a=(None, 2.5))
        for name in ("pareto", "power", "weibull")
    ),
    sampler("np.random.gamma", "dtype out", shape=(None, 2.5), scale=(1, 3.5)),
    sampler("np.random.beta", "dtype", a=(None, 0.75), b=(None, 3.5)),
    sampler("np.random.chisquare", "dtype", df=(None, 3)),
    sampler("np.random.f", "", dfnum=(None, 3), dfden=(None, 9)),
    sampler("npx.random.bernoulli", "dtype out", prob=(None, 0.25)),
    sampler("nd.random.uniform", "dtype out", **_SPAN),
    sampler("nd.random.normal", "dtype out", **_PLACED),
    sampler("nd.random.exponential", "dtype out", "scaled_exponential", scale=(1, 3.5)),
    sampler("nd.random.gamma", "dtype out", alpha=(1, 2.5), beta=(1, 3.5)),
    sampler("nd.random.poisson", "dtype out", lam=(1, 3.5)),
    sampler("nd.random.negative_binomial", "dtype out", k=(None, 3), p=(None, 0.25)),
    sampler("nd.random.generalized_negative_binomial", "dtype out", mu=(1, 3), alpha=(1, 0.5)),
]


def _whole(law: Between, dtype: str = "int64") -> Between:
    return Between(law.low.astype(dtype), law.high.astype(dtype))


def _integers(low: int, high: int | None = None, dtype: str = "int64") -> Between:
    return _whole(band(QUANTILES["randint"], *((0, low) if high is None else (low, high))), dtype)


def _choices(a: Any, p: Any = None, **rest: Any) -> Between:
    """The population is in rising order."""
    population = np.arange(a) if np.ndim(a) == 0 else a
    masses = np.ones(len(population)) if p is None else np.asarray(p, float)
    places = _whole(band(lambda q: from_masses(q, masses)))
    return Between(population[places.low], population[places.high])


def _counts(n: int, pvals: Any, **rest: Any) -> Between:
    def quantiles(q: Array, p: Array) -> Array:
        return from_masses(q, np.exp(log_binomial(np.arange(n + 1), np.array(n), p)))

    return _whole(band(quantiles, pvals))


def _mixed_normals(mean: Array, cov: Array) -> Between:
    """Each of the two components, and their sum, which tells the covariance."""
    mixes = np.array([[1, 0], [0, 1], [1, 1]])
    return band(QUANTILES["normal"], mixes @ mean, np.sqrt(np.diag(mixes @ cov @ mixes.T)))


_WEIGHTS = [0.625, 0, 0.25, 0.125]
_OTHERS = [
    drawing(
        "np.random.randint",
        "low size!; high dtype out",
        "mx.np.random.randint(low, **keywords)",
        _integers,
        low=4,
        high=9,
        size=DRAWS,
        dtype="int32",
        variations={"negative": {"low": -3, "high": 2}, "large": {"low": 2**40, "high": 2**40 + 5}},
    ),
    drawing(
        "np.random.choice",
        "a size!; p out",
        "mx.np.random.choice(a, **keywords)",
        _choices,
        a=each(count=4, array=constant([-2, 0.5, 3, 7])),
        size=DRAWS,
        p=each(array=constant(_WEIGHTS, role="index"), list=_WEIGHTS),
        variations={"weighted-array": {"a": constant([-2, 0.5, 3, 7]), "p": constant(_WEIGHTS)}},
    ),
    drawing(
        "np.random.choice.other",
        "a size!; p",
        "mx.np.random.choice(a, replace=False, **keywords)",
        lambda a, size, p=None: np.arange(a) if p is None else np.flatnonzero(p),
        a=40,
        size=40,
        p=constant(np.full(40, 1 / 40), role="index"),
        operator="np.random.choice",
        variations={"few": {"size": 20, "p": constant(np.arange(40) % 2 / 20, role="index")}},
    ),
    drawing(
        "np.random.multinomial",
        "n pvals",
        f"mx.np.random.multinomial(n, pvals, {DRAWS}).T",
        _counts,
        hybridizes=False,
        n=6,
        pvals=each(list=[0.625, 0.25, 0.125], array=constant([0.625, 0.25, 0.125], role="index")),
    ),
    drawing(
        "np.random.multivariate_normal",
        "mean cov",
        f"y = mx.np.random.multivariate_normal(mean, cov, {DRAWS}).T\n"
        "mx.np.stack([y[0], y[1], y[0] + y[1]])",
        _mixed_normals,
        mean=constant([1, -3]),
        cov=constant([[4, -1.5], [-1.5, 1]]),
    ),
    *(
        drawing(
            f"np.random.{name}",
            "rows",
            f"mx.np.random.{name}(rows, {DRAWS})",
            lambda rows, law=law: band(QUANTILES[law], np.zeros(rows), np.ones(rows)),
            rows=2,
        )
        for name, law in (("rand", "uniform"), ("randn", "normal"))
    ),
    *(
        drawing(
            f"npx.random.{law}_n",
            "first second",
            f"mx.npx.random.{law}_n(first, second, batch_shape={DRAWS}).T",
            lambda first, second, law=law: band(QUANTILES[law], first, second),
            first=each(array=constant([-2, 1]), number=-2),
            second=3.5,
        )
        for law in ("uniform", "normal")
    ),
    drawing(
        "npx.random.bernoulli.other",
        "logit",
        f"mx.npx.random.bernoulli(logit=logit, size={DRAWS})",
        lambda logit: band(QUANTILES["bernoulli"], scipy.special.expit(logit)),
        logit=each(-1, 0, 1.5),
        operator="npx.random.bernoulli",
    ),
    # By Hoeffding, the share of the lower half that stays there leaves this band once in 1e17.
    drawing(
        "np.random.shuffle",
        "count",
        "x = mx.np.arange(count)\nmx.np.random.shuffle(x)\n"
        "x, (x[: count // 2] < count // 2).mean(dtype='float32').reshape(1)",
        lambda count: (1.0 * np.arange(count), Between(np.array([0.45]), np.array([0.55]))),
        count=DRAWS,
        hybridizes=False,
    ),
]

ENTRIES = [*_CONTINUOUS, *_OTHERS]
