"""Defects of random operators."""

import numpy as np

from opcfg.catalog.shared.distributions import QUANTILES, band, from_masses, log_binomial
from opcfg.defects.conditions import is_adding
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import (
    Buffer,
    Computes,
    ComputesGradient,
    Crashes,
    Garbage,
    GradientWithin,
    Hangs,
    OnlyAt,
    Shows,
    Within,
)
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V1, V2, Defect
from opcfg.defects.scripts import adds, gives, refuses, runs, writes
from opcfg.defects.templates import silent_zero
from opcfg.graph.program import Sample
from opcfg.graph.terms import op, same
from opcfg.numerics.arrays import Array, epsilon
from opcfg.numerics.symptoms import Symptom


def _is_by_rejection(n: Array | float, p: Array | float) -> bool:
    return bool(np.any(n * np.minimum(p, 1 - p) >= 10))


def _shifted_masses(n: float, p: float) -> Array:
    """What Hörmann's BTRD draws for p <= 1/2, if near the mode m it accepts the count k by
    P(k - 1) / P(m - 1) in place of P(k) / P(m). The constants are the algorithm's."""
    deviation, mode = np.sqrt(n * p * (1 - p)), np.floor((n + 1) * p)
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p
    u = np.linspace(-0.5, 0.5, 2**14)[1:-1]
    margin = 0.5 - np.abs(u)
    k = np.floor((2 * a / margin + b) * u + n * p + 0.5)
    shift = np.abs(k - mode) <= 15
    ratio = np.exp(
        log_binomial(k - shift, *np.array([n, p])) - log_binomial(mode - shift, *np.array([n, p]))
    )
    accepted = (ratio * (a / margin**2 + b) / ((2.83 + 5.1 / b) * deviation)).clip(0, 1)
    # Points in the central rectangle are accepted without that test.
    accepted = np.maximum(accepted, (np.abs(u) <= 0.43) * (0.92 - 4.2 / b))
    inside = (k >= 0) & (k <= n)
    return np.bincount(k[inside].astype(int), accepted[inside], int(n) + 1)


def _biased_quantiles(q: Array, counts: Array, shares: Array) -> Array:
    table = QUANTILES["binomial"](q, counts, shares)
    for place in np.ndindex(*counts.shape[:-1]):
        n, p = counts[place].item(), shares[place].item()
        if _is_by_rejection(n, p):
            masses = _shifted_masses(n, p) if p <= 0.5 else _shifted_masses(n, 1 - p)[::-1]
            table[place] = from_masses(q, masses)
    return table


def _rare_infinities(got: Array) -> Array:
    """At 2^-25 a draw, more than two beyond the expected count is some other fault."""
    return np.isinf(got) & (np.isinf(got).sum() <= 2 + got.size * 2.0**-24)


def _in_the_tails(got: Array) -> Array:
    """The outermost thousandth of the sorted draws, on either side."""
    level = np.linspace(0, 1, got.shape[-1])
    return (np.minimum(level, 1 - level) < 1e-3) & np.isfinite(got)


def _rounded_masses(range_max: int) -> dict[str, Array]:
    """Those of round(exp(u * log(range_max))) - 1, for an even u."""
    return {"masses": np.diff(np.log((np.arange(range_max + 1) + 0.5).clip(1, range_max)))}


def _remainder_quantiles(q: Array, low: Array, high: Array) -> Array:
    """Of 63 random bits modulo the range. The last, partial lap favours its start."""
    span = (high - low).item()
    laps, rest = divmod(2.0**63, span)
    return low + np.interp(q, [0, (laps + 1) * rest / 2.0**63, 1], [0, rest, span])


DEFECTS = [
    Defect(
        "poisson-spread-in-float32",
        "For a rate of millions, the draws are spread too widely: by half as much again at 1e7. "
        "The acceptance test subtracts logarithms of factorials in float32.",
        severity=EDGE,
        operators="_random_poisson",
        source="src/operator/random/sampler.h: SamplePoisson",
        when=lambda lam: lam > 10**6,
        effect=Garbage(),
        cure=Rewrite(
            lambda lam, shape: op(
                "rint", op("_random_normal", loc=lam, scale=lam**0.5, shape=shape)
            )
        ),
        workaround="Round a normal draw whose mean and variance are the rate.",
        script="""
            draws = call("_random_poisson", lam=1e7, shape=(10**4,)).asnumpy().astype(float)
            close(draws.std(), 1e7**0.5, rtol=0.1)
        """,
    ),
    Defect(
        "randint-modulo-bias",
        "In a range of the order of 2**62, low numbers come up to twice as often as high ones.",
        severity=EDGE,
        operators="_random_randint",
        source="src/operator/random/sampler.h: SampleRandIntKernel",
        when=lambda low, high: high - low > 2**56,
        effect=Computes(lambda low, high: band(_remainder_quantiles, low, high)),
        workaround="Use a range whose size is a power of 2, and reject what is too large.",
        script="""
            draws = call("_random_randint", low=0, high=3 * 2**61, shape=(10**4,), dtype="int64")
            close((draws.asnumpy() < 2**61).mean(), 1 / 3, rtol=0.2)
        """,
    ),
    Defect(
        "binomial-is-biased",
        "Where n * min(p, 1 - p) is 10 or more, the draws have the wrong distribution: their mean "
        "is off by nearly 1, towards n / 2.",
        severity=SERIOUS,
        operators="_random_binomial _sample_binomial",
        source="src/operator/random/sampler.h: _sample_binomial_btrd",
        builds=(V2,),
        when=_is_by_rejection,
        effect=Computes(lambda n, p: band(_biased_quantiles, n, p)),
        workaround="Add up draws for smaller `n`, each with n * min(p, 1 - p) below 10.",
        script="""
            draws = call("_sample_binomial", [90], [0.625], shape=(10**5,)).asnumpy()
            close([draws.mean(), draws.std()], [56.25, 4.593], rtol=0, atol=0.15)
        """,
    ),
    Defect(
        "choice-is-not-shuffled",
        "Without replacement the draws come partly in order, and wholly so if all are drawn.",
        severity=SERIOUS,
        operators="_npi_choice",
        source="src/operator/numpy/random/np_choice_op.h: NumpyChoiceForward",
        when=lambda replace, weighted=False: not (replace or weighted),
        effect=(
            Shows(Symptom.REPEATS, when=lambda a, size: np.prod(size) == a),
            Garbage(at=(Sample,)),
        ),
        cure=Rewrite(lambda node: op("_shuffle", same(node))),
        workaround="Shuffle the result.",
        script="""
            draws = call("_npi_choice", a=50, size=(50,), replace=False, ctx="cpu(0)").asnumpy()
            assert (draws != np.arange(50)).any()
        """,
    ),
    Defect(
        "samplers-reach-infinity",
        "Up to one draw in 30 million is infinite, as the uniform draw behind it rounds to 0 or 1.",
        severity=EDGE,
        operators="_sample_exponential _random_exponential _random_exponential_like "
        "_npi_exponential _npi_rayleigh _npi_weibull _npi_pareto _npi_gumbel _npi_logistic",
        source="src/operator/random/sampler.h: SampleExponentialKernel",
        builds=(V1,),
        effect=OnlyAt(_rare_infinities),
        workaround="Clip the draws.",
        script="""
            mx.random.seed(0)
            for _ in range(200):
                assert np.isfinite(call("_sample_exponential", [1], shape=(2**20,)).asnumpy()).all()
        """,
    ),
    Defect(
        "binomial-in-float16",
        "For a float16 result the probabilities are computed in float16 too, so rare counts come "
        "many times too often, or never.",
        severity=PRECISION,
        operators="_random_binomial _sample_binomial",
        source="src/operator/random/sampler.h: _sample_binomial_inversion",
        builds=(V2,),
        when=lambda dtype: dtype == "float16",
        effect=OnlyAt(_in_the_tails),
        workaround="Draw in float32, and cast.",
        script="""
            draws = call("_sample_binomial", [7], [0.25], shape=(2**20,), dtype="float16")
            close((draws.asnumpy() == 7).sum(), 64, rtol=1)
        """,
    ),
    Defect(
        "randint-empty-range",
        "`low == high` divides by zero: 1.9.1 dies of SIGFPE, and 2.0.0b1 raises "
        "`FloatingPointError`.",
        severity=EDGE,
        operators="_random_randint",
        source="src/operator/random/sampler.h: SampleRandIntKernel",
        when=lambda low, high: low == high,
        effect=Crashes("SIGFPE"),
        script=runs("_random_randint", 'low=5, high=5, shape=(1,), ctx="cpu(0)"'),
    ),
    Defect(
        "gamma-negative-shape",
        "An `alpha` of -2/3 or less hangs for ever.",
        severity=EDGE,
        operators="_sample_gamma",
        source="src/operator/random/sampler.h: SampleGamma",
        # The rejection loop compares with sqrt(9 * (alpha + 2/3)), and no draw passes NaN.
        when=lambda alpha: (alpha <= -2 / 3).any(),
        effect=Hangs(),
        script=runs("_sample_gamma", "[-1], [1]"),
    ),
    Defect(
        "laplace-negative-scale",
        "A negative scale is accepted.",
        severity=EDGE,
        operators="_npi_laplace",
        source="src/operator/numpy/random/np_laplace_op.h: NumpyLaplaceForward",
        builds=(V2,),
        when=lambda scale: scale is not None and scale < 0,
        effect=Shows(Symptom.ACCEPTED),
        script=refuses("_npi_laplace", "loc=0, scale=-1, size=(1,)"),
    ),
    Defect(
        "zipfian-is-rounded",
        "The classes do not have their documented probabilities, since a draw is rounded where it "
        "should be cut off. Class 0 comes a third too seldom, which biases sampled softmax.",
        severity=SERIOUS,
        operators="_sample_unique_zipfian",
        source="src/operator/random/unique_sample_op.h: UniqueSampleUniformKernel",
        effect=Computes(given=_rounded_masses),
        workaround="Use `contrib.rand_zipfian`.",
        script="""
            draws, _ = call("_sample_unique_zipfian", range_max=5, shape=(10**4, 1))
            close((draws.asnumpy() == 0).mean(), np.log(2) / np.log(6), rtol=0, atol=0.05)
        """,
    ),
    Defect(
        "dropout-of-all-is-nan",
        "With `p=1`, which is legal, outputs and gradients are NaN and not 0.",
        severity=EDGE,
        operators="Dropout",
        source="src/operator/nn/dropout-inl.h: DropoutKernel",
        when=lambda training, p, mode="training": p == 1 and (training or mode == "always"),
        effect=(Computes(lambda data: data * np.nan), ComputesGradient(lambda: np.nan)),
        workaround="Multiply by 0.",
        script=gives("Dropout", '[1], p=1, mode="always"', "[0]"),
    ),
    Defect(
        "dropout-scale-in-float32",
        "In float64, the factor 1 / (1 - p) has only float32's precision.",
        severity=PRECISION,
        operators="Dropout",
        source="src/operator/nn/dropout-inl.h: DropoutKernel",
        dtypes="float64",
        effect=(
            Within(lambda expected: epsilon("float32") * np.abs(expected)),
            GradientWithin(lambda got: epsilon("float32") * np.abs(got)),
        ),
        script="""
            kept = call("Dropout", np.ones(99), p=0.25, mode="always").asnumpy().max()
            close(kept, 4 / 3, rtol=1e-12)
        """,
    ),
    Defect(
        "dropout-forgets-mask",
        "A second backward pass through a retained graph leaves out the mask and the scale, as if "
        "nothing had been dropped.",
        severity=SERIOUS,
        operators="Dropout",
        source="src/operator/nn/dropout-inl.h: DropoutOp::Backward",
        when=lambda moment: moment.repeats_backward,
        effect=ComputesGradient(lambda head: head),
        workaround="Add the losses and call `backward` once, or multiply by a mask of your own.",
        script="""
            x = array(np.ones(99, "f"))
            x.attach_grad()
            with mx.autograd.record():
                y = call("Dropout", x, p=0.5)
            for _ in range(2):
                y.backward(retain_graph=True)
                close(x.grad, y)
        """,
    ),
    silent_zero(
        "samplers-zero-gradient",
        "a draw by its distribution's parameters",
        "[1], [2]",
        operators="_sample_uniform _sample_normal _sample_gamma _sample_exponential _npi_uniform "
        "_npi_uniform_n _npi_laplace _npi_powerd _npi_gamma",
        when=lambda node, release: node.operator != "_npi_gamma" or release == 1,
        source="src/operator/numpy/random/np_uniform_op.cc, and the others: FGradient",
        severity=EDGE,
        workaround="Draw with fixed parameters, and then shift and scale the draw.",
        debatable="A draw may be meant as a constant, but `np.random.normal` has this gradient.",
    ),
    Defect(
        "gamma-keeps-gradient",
        "If shape and scale are both arrays, neither gets a gradient. The buffers keep the "
        "previous step's values: the refusal that was meant for this counts the inputs wrongly.",
        severity=EDGE,
        operators="_npi_gamma",
        source="src/operator/numpy/random/np_gamma_op.h: NumpyGammaGrad",
        builds=(V2,),
        when=lambda node: len(node.sources) == 2,
        effect=Buffer(held=1, new=0),
        workaround="Draw with a scale of 1, and multiply.",
        script=writes("_npi_gamma", "[2], [3], shape=None, scale=None, head=[0]"),
    ),
    Defect(
        "gamma-scales-buffer",
        "Under `grad_req='add'`, what the buffer held is multiplied by `scale`.",
        severity=EDGE,
        operators="_npi_gamma",
        source="src/operator/numpy/random/np_gamma_op.h: GammaReparamBackwardImpl",
        builds=(V2,),
        when=lambda moment, scale: is_adding(moment) and scale is not None,
        effect=Buffer(held=lambda scale: scale),
        workaround="Draw with a scale of 1, and multiply.",
        script=adds("_npi_gamma", "[2], shape=None, scale=3, head=[0]"),
    ),
    Defect(
        "multinomial-ignores-dtype",
        "`dtype` is ignored: the counts have the dtype of `n`.",
        severity=EDGE,
        operators="_sample_multinomial",
        source="src/operator/random/sample_multinomial_op.h: SampleMultinomialOpType",
        builds=(V2,),
        effect=Computes(dtype=lambda n: n),
        workaround="Cast the result.",
        script='assert call("_sample_multinomial", [3], [[1, 0]], dtype="int32").dtype == np.int32',
    ),
]
