"""Random operators. Their draws are sorted, and must then lie in the distribution's band."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.distributions import DRAWS, QUANTILES, band, from_masses
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import Between
from opcfg.spec import DROP, EXACT, Op, constant, each, normal, rows
from opcfg.spec.op import NoGradient

Numbers = Sequence[float]
sampler = Op(
    "sampler",
    abstract=True,
    canonical=lambda draws: np.sort(draws),
    random=True,
    accuracy=EXACT,
    returns=lambda dtype="float32": dtype,
    dtypes=["float32"],
    differentiable=NoGradient("a sorted sample has no derivative"),
)
TYPED = {"type": {"dtype": each("float64", "float16")}}


def _drawing(distribution: str, key: str) -> Any:
    return lambda **args: band(QUANTILES[distribution], *(args[name] for name in key.split(",")))


def _rows(key: str, settings: Sequence[Numbers]) -> Any:
    return rows(*(setting if "," in key else setting[0] for setting in settings))


def classic(
    name: str, key: str, tensors: str, *settings: Numbers, illegal: Numbers = ()
) -> list[Op]:
    """With numbers for parameters, in the shape of another tensor, and with tensors."""
    numbers = {key: _rows(key, settings)}
    bad = {"parameters": {key: _rows(key, [illegal])}} if illegal else {}
    facts: dict[str, Any] = {"based_on": sampler, "reference": _drawing(name, key), "illegal": bad}
    columns = dict(zip(tensors.split(","), map(constant, np.transpose(settings)), strict=True))
    return [
        Op(f"_random_{name}", args={**numbers, "shape": (DRAWS,)}, variations=TYPED, **facts),
        *(
            [
                Op(
                    f"_random_{name}_like",
                    args={**numbers, "data": normal(DRAWS, role="index")},
                    **facts,
                )
            ]
            if name != "binomial"
            else []
        ),
        Op(
            f"_sample_{name}",
            based_on=sampler,
            args={**columns, "shape": (DRAWS,)},
            variations=TYPED,
            illegal={
                "parameters": {n: constant([v]) for n, v in zip(columns, illegal, strict=True)}
            }
            if illegal
            else {},
            reference=_drawing(name, tensors),
        ),
    ]


def numpy(name: str, distribution: str, key: str, *settings: Numbers, **facts: Any) -> Op:
    """Each parameter is a number, or else None and the next input."""
    names = key.split(",")
    columns = [constant(column[:, None]) for column in np.transpose(settings)]
    is_batched = name.endswith("_n")

    def reference(*inputs: Array, **args: Any) -> Between:
        tensors = (tensor[..., 0] for tensor in inputs)
        return band(
            QUANTILES[distribution], *(next(tensors) if args[n] is None else args[n] for n in names)
        )

    def as_tensors(*places: int) -> dict[str, Any]:
        inputs = {f"input{n}": columns[place] for n, place in enumerate(places, 1)}
        return {
            **inputs,
            **{names[place]: None for place in places},
            "size": (len(settings), DRAWS),
        }

    variations = {"tensors": as_tensors(*range(len(names))), **facts.pop("variations", {})}
    if len(names) > 1:
        variations |= {"first": as_tensors(0), "second": as_tensors(1)}
    return Op(
        name,
        based_on=sampler,
        args={key: _rows(key, settings), "size": (DRAWS,), **facts.pop("args", {})},
        variations=TYPED if is_batched else variations,
        reference=reference,
        **facts,
    )


def categories(data: Array) -> Between:
    return band(lambda q: from_masses(q, data))


def counts(n: Any, pvals: Any) -> Between:
    """Each category's count is binomial."""
    return band(QUANTILES["binomial"], n, pvals)


def choose(a: int, input1: Array | None = None, replace: bool = True) -> Any:
    return categories(np.ones(a) if input1 is None else input1) if replace else np.arange(a)


def dropped(data: Array, p: float) -> Between:
    kept = band(QUANTILES["bernoulli"], 1 - p)
    return Between(kept.low * data / (1 - p), kept.high * data / (1 - p))


def _rows_in_order(data: Array) -> Array:
    return data[np.argsort(data.reshape(len(data), -1)[:, 0])]


def _each_category_sorted(draws: Array) -> Array:
    return np.sort(draws, -2)


def _by_category(found: Between) -> Between:
    return Between(found.low.swapaxes(-1, -2), found.high.swapaxes(-1, -2))


MASSES = [[0.125, 0.5, 0, 0.375], [0.25, 0.125, 0.5, 0.125]]
SHARES = (0.125, 0.5, 0.375)
LOCATED = ((1.5, 2.0), (-3.0, 0.5))
NEGATIVE_SCALE = {"illegal": {"parameters": {"scale": -1.0}}}
NEGATIVE_SHAPE = {"illegal": {"parameters": {"a": -1.0}}}

ENTRIES = [
    *classic("uniform", "low,high", "low,high", (-1.5, 2.0), (3.0, 3.5)),
    *classic("normal", "loc,scale", "mu,sigma", *LOCATED),
    *classic("gamma", "alpha,beta", "alpha,beta", (2.5, 1.5), (0.5, 2.0), illegal=(-1.0, 1.0)),
    *classic("exponential", "lam", "lam", (2.5,), (0.25,)),
    *classic("poisson", "lam", "lam", (2.5,), (40.0,)),
    *classic("binomial", "n,p", "n,p", (7, 0.25), (90, 0.625)),
    *classic("negative_binomial", "k,p", "k,p", (3, 0.375), (20, 0.625)),
    *classic("generalized_negative_binomial", "mu,alpha", "mu,alpha", (2.5, 0.5), (9.0, 0.125)),
    Op(
        "_random_randint",
        based_on=sampler,
        args={
            "low,high": rows((-3, 5), (0, 2**31 - 1)),
            "shape": (DRAWS,),
            "dtype": each("int32", "int64"),
        },
        variations={"wide": {"low,high,dtype": (-(2**40), 2**41, "int64")}},
        illegal={"parameters": {"low,high": (5, 5)}},
        reference=_drawing("randint", "low,high"),
    ),
    numpy("_npi_uniform", "uniform", "low,high", (-1.5, 2.0), (0.5, 3.5), variations=TYPED),
    numpy("_npi_uniform_n", "uniform", "low,high", (-1.5, 2.0), (0.5, 3.5)),
    numpy("_npi_normal", "normal", "loc,scale", *LOCATED, variations=TYPED, **NEGATIVE_SCALE),
    numpy("_npi_normal_n", "normal", "loc,scale", *LOCATED, **NEGATIVE_SCALE),
    numpy("_npi_gamma", "gamma", "shape,scale", (2.5, 1.5), (0.5, 2.0), **NEGATIVE_SCALE),
    numpy("_npi_gumbel", "gumbel", "loc,scale", *LOCATED, **NEGATIVE_SCALE),
    numpy("_npi_logistic", "logistic", "loc,scale", *LOCATED, **NEGATIVE_SCALE),
    numpy("_npi_laplace", "laplace", "loc,scale", *LOCATED, **NEGATIVE_SCALE),
    numpy("_npi_exponential", "scaled_exponential", "scale", (2.5,), (0.25,), **NEGATIVE_SCALE),
    numpy("_npi_rayleigh", "rayleigh", "scale", (2.5,), (0.25,), **NEGATIVE_SCALE),
    numpy("_npi_weibull", "weibull", "a", (2.5,), (0.75,), **NEGATIVE_SHAPE),
    numpy("_npi_pareto", "pareto", "a", (3.5,), (9.0,), **NEGATIVE_SHAPE),
    numpy("_npi_powerd", "power", "a", (2.5,), (0.75,), **NEGATIVE_SHAPE),
    Op(
        "_npi_bernoulli",
        based_on=sampler,
        args={
            "prob,logit,is_logit": rows(share=(0.25, None, False), logit=(None, 1.5, True)),
            "size": (DRAWS,),
        },
        illegal={"parameters": {"prob": 1.5}},
        reference=lambda prob, logit: band(
            QUANTILES["bernoulli"], prob or scipy.special.expit(logit)
        ),
    ),
    Op(
        "_sample_categorical",
        based_on=sampler,
        args={
            "data": constant(MASSES),
            "shape": (DRAWS,),
            "dtype": each("int32", "float32", "uint8"),
        },
        reference=categories,
    ),
    Op(
        "_npi_choice",
        based_on=sampler,
        args={
            "a,size,replace,weighted,input1": rows(
                even=(7, (DRAWS,), True, False, DROP),
                weighted=(4, (DRAWS,), True, True, constant(MASSES[0])),
                all=(50, (50,), False, False, DROP),
            )
        },
        reference=choose,
        returns=lambda: "int64",
    ),
    Op(
        "_npi_multinomial",
        based_on=sampler,
        args={"n": 12, "pvals": SHARES, "size": (DRAWS,)},
        reference=lambda n, pvals: _by_category(counts(n, pvals)),
        canonical=_each_category_sorted,
        returns=lambda: "int64",
    ),
    Op(
        "_sample_multinomial",
        based_on=sampler,
        args={"n": constant([12]), "p": constant([SHARES]), "shape": (DRAWS,), "dtype": "float32"},
        reference=lambda n, p: _by_category(counts(n[:, None], p)),
        canonical=_each_category_sorted,
    ),
    Op(
        "_sample_unique_zipfian",
        based_on=sampler,
        args={"range_max": 20, "shape": (3, 20)},
        # Drawing as many as there are must give each once. The count of tries has no one value.
        reference=lambda range_max, shape: (
            np.broadcast_to(np.arange(range_max), shape),
            np.ma.masked_all(shape[0]),
        ),
        canonical=lambda draws, tries: (np.sort(draws), tries),
        returns=lambda: "int64",
    ),
    Op(
        "_shuffle",
        based_on=sampler,
        args={"data": each(normal(19, role="fixed"), normal(9, 3, role="fixed"))},
        reference=lambda data: _rows_in_order(data),
        canonical=lambda data: _rows_in_order(data),
        returns=lambda data: data,
        dtypes=("float32", "float64"),
    ),
    Op(
        "Dropout.always",
        based_on=sampler,
        operator="Dropout",
        args={"data": constant(np.full(DRAWS, 3.0)), "p": each(0.25, 0.875), "mode": "always"},
        illegal={"share": {"p": 1.5}},
        reference=dropped,
    ),
]
