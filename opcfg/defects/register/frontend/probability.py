"""Defects of `mx.gluon.probability`."""

import numpy as np

from opcfg.defects.effects import Computes, Raises
from opcfg.defects.record import EDGE, SERIOUS, V2, Defect
from opcfg.defects.register.frontend.shared import in_numpy_mode

_FOLDER = "python/mxnet/gluon/probability/distributions"


def _script(text: str) -> str:
    return in_numpy_mode(f"P = mx.gluon.probability\n{text}")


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
]
