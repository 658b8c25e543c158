"""Defects of `mx.gluon.probability`."""

from collections.abc import Callable

import numpy as np

from opcfg.defects.effects import Computes, OnlyAt, Raises
from opcfg.defects.record import EDGE, SERIOUS, V2, Defect
from opcfg.defects.register.frontend.shared import in_numpy_mode, under
from opcfg.graph.graph import Node
from opcfg.numerics.arrays import Array

_PACKAGE = "python/mxnet/gluon/probability"
_FOLDER = f"{_PACKAGE}/distributions"


def _script(text: str) -> str:
    return in_numpy_mode(f"P = mx.gluon.probability\n{text}")


def _transposed_factor(cov: Array) -> dict[str, Array]:
    factor = np.linalg.cholesky(cov)
    return {"cov": factor.swapaxes(1, 2) @ factor}


def _normal_divergence(loc: Array, cov: Array) -> Array:
    """The log-determinants count half, and the means' distance -1/2 times."""
    gap, inverse = loc[::-1] / 2 - loc, np.linalg.inv(cov[::-1])
    distance = np.einsum("bi,bij,bj->b", gap, inverse, gap)
    trace, ratio = np.einsum("bij,bji->b", inverse, cov), np.linalg.det(inverse @ cov)
    return (trace - distance / 2 - 3 - np.log(ratio) / 2) / 2


def _calls(text: str) -> Callable[[Node], bool]:
    return lambda node: bool(node.facts.front and text in node.facts.front.source)


DEFECTS = [
    Defect(
        "negative-binomial-density-swapped",
        "`NegativeBinomial.log_prob` takes `prob` for the chance of a 0, while its documentation, "
        "its mean and its samples take it for that of a 1.",
        severity=SERIOUS,
        source=f"{_FOLDER}/negative_binomial.py: NegativeBinomial.log_prob",
        operators="gluon.probability.NegativeBinomial",
        builds=(V2,),
        when=lambda method: method == "log_prob",
        effect=Computes(given=lambda prob: {"prob": 1 - prob}),
        workaround="Take `log_prob` from a distribution with `1 - prob`.",
        script=_script("close(P.NegativeBinomial(1, 0.25).log_prob(mnp.zeros(1)), np.log([0.75]))"),
    ),
    Defect(
        "bernoulli-cannot-sample",
        "`Bernoulli.sample` always raises: it passes on both `prob` and `logit`.",
        severity=SERIOUS,
        source=f"{_FOLDER}/bernoulli.py: Bernoulli.sample",
        operators="gluon.probability.Bernoulli",
        builds=(V2,),
        effect=Raises("Either `prob` or `logit` must be specified"),
        workaround="Use `npx.random.bernoulli`.",
        script=_script("P.Bernoulli(mnp.array([0.5])).sample()"),
    ),
    Defect(
        "half-cauchy-has-moments",
        "`HalfCauchy` gives the mean and variance of `HalfNormal`. Its own are infinite.",
        severity=EDGE,
        source=f"{_FOLDER}/half_cauchy.py: HalfCauchy.mean, HalfCauchy.variance",
        operators="gluon.probability.HalfCauchy",
        builds=(V2,),
        effect=(
            Computes(
                lambda scale: scale * np.sqrt(2 / np.pi), when=lambda method: method == "mean"
            ),
            Computes(
                lambda scale: scale**2 * (1 - 2 / np.pi), when=lambda method: method == "variance"
            ),
        ),
        script=_script("assert not np.isfinite(P.HalfCauchy(1.0).mean)"),
    ),
    Defect(
        "uniform-density-in-float64",
        "`Uniform.log_prob` gives float64 for float32 arrays, unlike every other distribution.",
        severity=EDGE,
        source=f"{_FOLDER}/uniform.py: Uniform.log_prob",
        operators="gluon.probability.Uniform",
        builds=(V2,),
        when=lambda method: method == "log_prob",
        effect=Computes(dtype="float64"),
        workaround="Convert the result.",
        script=_script("assert P.Uniform(0, 2).log_prob(mnp.ones(1)).dtype == np.float32"),
    ),
    Defect(
        "multivariate-normal-samples-transposed",
        "`MultivariateNormal` samples with the covariance L'L where LL' is due, so any that is not "
        "diagonal is wrong.",
        severity=SERIOUS,
        source=f"{_FOLDER}/multivariate_normal.py: MultivariateNormal.sample",
        operators="gluon.probability.MultivariateNormal",
        builds=(V2,),
        when=_calls(".sample"),
        effect=Computes(given=_transposed_factor),
        workaround="Multiply standard normal noise by `scale_tril` yourself.",
        script=_script(
            "law = P.MultivariateNormal(mnp.zeros(2), scale_tril=mnp.array([[1, 0], [9, 1]]))\n"
            "assert law.sample((1000, 1))[..., 0].std() < 2"
        ),
    ),
    Defect(
        "multivariate-normal-divergence",
        "The KL divergence of two multivariate normals is wrong, and falls below 0 as their means "
        "part: the distance of the means has the wrong sign, and two terms are halved.",
        severity=SERIOUS,
        source=f"{_FOLDER}/divergence.py: _kl_mvn_mvn",
        operators="gluon.probability.kl_divergence",
        builds=(V2,),
        when=lambda loc, cov: True,
        effect=Computes(_normal_divergence),
        workaround="Write the formula out.",
        script=_script(
            "p, q = (P.MultivariateNormal(mnp.full(1, m), mnp.eye(1)) for m in (0.0, 2.0))\n"
            "close(P.kl_divergence(p, q), 2)"
        ),
    ),
    Defect(
        "categorical-logits-not-normalised",
        "Given `logit`, `log_prob` and the KL divergence of `Categorical`, `OneHotCategorical` and "
        "`Multinomial` take it for the log-probabilities, while `prob` and the samples take its "
        "softmax. A network's raw scores then give a wrong loss.",
        severity=SERIOUS,
        source=f"{_FOLDER}/categorical.py: Categorical.__init__",
        operators=under(
            "gluon.probability", "Categorical OneHotCategorical Multinomial kl_divergence"
        ),
        builds=(V2,),
        when=lambda made: "+ 1" in made and ("log_prob" in made or "kl_" in made),
        effect=Computes(lambda right, made: right() + (4 if "total_count=4" in made else 1)),
        workaround="Pass the scores through `npx.log_softmax` first.",
        script=_script(
            "close(P.Categorical(2, logit=mnp.zeros(2)).log_prob(mnp.ones(1)), -np.log(2))"
        ),
    ),
    Defect(
        "negative-power-reverses-cdf",
        "`PowerTransform` counts as rising for any exponent. With a negative one, `cdf` gives "
        "1 - p, and `icdf` the quantile of 1 - p.",
        severity=EDGE,
        source=f"{_PACKAGE}/transformation/transformation.py: PowerTransform.sign",
        operators="gluon.probability.TransformedDistribution",
        builds=(V2,),
        when=_calls("PowerTransform(0 * scale - 1)"),
        effect=(
            Computes(lambda right: 1 - right(), when=lambda method: method == "cdf"),
            Computes(given=lambda x: {"x": 1 - x}, when=lambda method: method == "icdf"),
        ),
        workaround="Set the transform's `sign` to -1.",
        script=_script(
            "law = P.TransformedDistribution(P.Exponential(mnp.ones(1)), P.PowerTransform(-1))\n"
            "close(law.cdf(mnp.ones(1)), np.exp([-1]))"
        ),
    ),
    Defect(
        "student-sample-n-raises",
        "`StudentT.sample_n` raises for a batch: its normal draws lack the batch's axes.",
        severity=EDGE,
        source=f"{_FOLDER}/studentT.py: StudentT.sample",
        operators="gluon.probability.StudentT",
        builds=(V2,),
        when=_calls(".sample_n"),
        effect=Raises("could not be broadcast"),
        workaround="Give `sample` the whole shape.",
        script=_script("P.StudentT(mnp.full(2, 3.0)).sample_n(5)"),
    ),
    Defect(
        "pareto-divergence-is-nan",
        "The KL divergence of two Pareto distributions is NaN where it is infinite.",
        severity=EDGE,
        source=f"{_FOLDER}/divergence.py: _kl_pareto_pareto",
        operators="gluon.probability.kl_divergence",
        builds=(V2,),
        when=lambda p: "Pareto" in p,
        effect=OnlyAt(lambda got, expected: np.isnan(got) & np.isinf(expected)),
        script=_script(
            "p, q = (P.Pareto(mnp.ones(1), mnp.full(1, scale)) for scale in (1.0, 2.0))\n"
            "close(P.kl_divergence(p, q), [np.inf])"
        ),
    ),
    Defect(
        "binomial-divergence-ignores-count",
        "The KL divergence of two binomials takes the second to have the first's `n`. If it has "
        "fewer, the infinite result lacks the batch's shape.",
        severity=EDGE,
        source=f"{_FOLDER}/divergence.py: _kl_binomial_binomial",
        operators="gluon.probability.kl_divergence",
        builds=(V2,),
        effect=(
            Computes(
                lambda p_prob, q_prob: (
                    p_prob * np.log(p_prob / q_prob)
                    + (1 - p_prob) * np.log((1 - p_prob) / (1 - q_prob))
                ),
                when=lambda p, q: "Binomial(4" in q and "Binomial(4" not in p,
            ),
            Computes(
                lambda: np.inf,
                dtype="float64",
                when=lambda p, q: "Binomial(4" in p and "Binomial(4" not in q,
            ),
        ),
        script=_script(
            "p, q = (P.Binomial(n, mnp.array([0.5])) for n in (1, 2))\n"
            "close(P.kl_divergence(p, q), np.log([2]) / 2)"
        ),
    ),
]
