"""Random operators. Their draws are sorted, and must then lie in the distribution's band.

An entry named `.drawn` reads back what was drawn instead, for what sorting hides: the order and
independence of the draws, and the gradient.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.layers.activation import leaky_relu
from opcfg.catalog.shared import laws
from opcfg.catalog.shared.distributions import DRAWS, LEVELS, QUANTILES, band, from_masses
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import Between
from opcfg.spec import (
    DROP,
    EXACT,
    POINTWISE,
    Op,
    constant,
    each,
    normal,
    rows,
    uniform,
)
from opcfg.spec.op import DISCRETE, NO_BACKWARD, Draws, NoGradient

Numbers = Sequence[float]
sampler = Op(
    "sampler",
    abstract=True,
    canonical=lambda draws: np.sort(draws),
    random=True,
    accuracy=EXACT,
    returns=lambda dtype="float32": dtype,
    dtypes=["float32"],
    differentiable=NoGradient(
        "its draws do not vary smoothly with an input, or a `.drawn` entry has that"
    ),
)
TYPED = {"type": {"dtype": each("float64", "float16")}}
EVERY_FLOAT = {"type": {"dtype": each("float32", "float64", "float16")}}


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


drawing = Op("drawing", abstract=True, random=True, dtypes=["float32"])
_EACH = 2**10


def reparameterized(name: str, distribution: str, key: str, *settings: Numbers, **facts: Any) -> Op:
    """A draw is the quantile of a level that does not depend on the parameters.

    At the level that was drawn, that function's slope is the pathwise gradient.
    """
    level, quantile, names = LEVELS[distribution], QUANTILES[distribution], key.split(",")
    columns = [constant(column) for column in np.transpose(settings)]
    is_classic, variations = not name.startswith("_npi"), {}
    inputs = names if is_classic else ["input1", "input2"][: len(names)]
    args: dict[str, Any] = dict(zip(inputs, columns, strict=True))
    if is_classic:
        args["shape"] = (_EACH,)
    else:
        args |= dict.fromkeys(names) | {"size": (_EACH,) + (2,) * (not name.endswith("_n"))}
    if len(names) == 2 and not is_classic:
        variations["first"] = {"input2": DROP, names[1]: settings[0][1]}
        variations["second"] = {"input1": columns[1], "input2": DROP, names[0]: settings[0][0]}

    def parameters(given: dict[str, Any]) -> list[Any]:
        tensors = (given[n][:, None] if is_classic else given[n] for n in inputs if n in given)
        return [next(tensors) if is_classic or given[n] is None else given[n] for n in names]

    def recover(outputs: list[Array], **given: Any) -> Array:
        return level(outputs[0], *parameters(given)).clip(1e-15, 1 - 1e-15)

    def reference(draw: Any = 0.5, **given: Any) -> Array:
        levels = np.broadcast_to(draw, (2, _EACH) if is_classic else (_EACH, 2))
        return quantile(levels, *parameters(given))

    return Op(
        f"{name}.drawn",
        based_on=drawing,
        operator=name,
        args=args,
        variations=variations,
        reference=reference,
        draws=Draws(recover, laws.uniforms, calls=2**2),
        **facts,
    )


def kept_by_dropout(
    outputs: list[Array], training: bool, mode: str = "training", axes: tuple[int, ...] = ()
) -> Array | None:
    """One mask serves all along `axes`."""
    first = tuple(slice(1 if axis in axes else None) for axis in range(outputs[0].ndim))
    return outputs[0][first] > 0 if training or mode == "always" else None


def dropout(data: Array, p: float, training: bool, mode: str = "training", draw: Any = 1) -> Array:
    return data * (draw / ((1 - p) or 1)) if training or mode == "always" else data


def rrelu(data: Array, training: bool, draw: Any = 0.5, **args: Any) -> tuple[Array, Array]:
    """The second output holds the slopes, in no documented form."""
    out = np.where(data > 0, data, draw * data) if training else leaky_relu(data, **args)
    return out, np.ma.masked_all(data.shape)


def slopes_between(draws: Array, lower_bound: float, upper_bound: float) -> dict[str, laws.Law]:
    """The last row of the data is positive, and so shows no slope."""
    return laws.uniforms((draws[:, :-1] - lower_bound) / (upper_bound - lower_bound))


def places_in(outputs: list[Array], data: Array) -> Array:
    """Of each row of a shuffled array whose first column rises."""
    new, old = (array.reshape(len(data), -1)[:, 0] for array in (outputs[0], data))
    return np.searchsorted(old, new).clip(0, len(data) - 1)


def first_output(outputs: list[Array]) -> Array:
    return outputs[0]


def categorical(data: Array, draw: Any = 1) -> tuple[Array, Array]:
    """The categories, and the logarithms of their probabilities."""
    chosen = np.broadcast_to(draw, (len(data), _EACH)).astype(int).clip(0, data.shape[1] - 1)
    return 1.0 * chosen, np.log(data[np.arange(len(data))[:, None], chosen])


def by_rows(draws: Array, data: Array) -> dict[str, laws.Law]:
    found = {f"row {n}": laws.discrete(draws[:, n], masses) for n, masses in enumerate(data)}
    same = data[0] @ data[1]
    return found | {"equal rows": laws.discrete(draws[:, 0] == draws[:, 1], [1 - same, same])}


def zipfian(draws: Array, range_max: int, masses: Array | None = None) -> dict[str, laws.Law]:
    """`masses` is for defects."""
    documented = np.diff(np.log(np.arange(range_max + 1) + 1))
    return laws.without_replacement(draws, documented if masses is None else masses)


MASSES = [[0.125, 0.5, 0, 0.375], [0.25, 0.125, 0.5, 0.125]]
SHARES = (0.125, 0.5, 0.375)
LOCATED = ((1.5, 2.0), (-3.0, 0.5))
SHAPED = ((2.5, 1.5), (0.5, 2.0))
NEGATIVE_SCALE = {"illegal": {"parameters": {"scale": -1.0}}}
NEGATIVE_SHAPE = {"illegal": {"parameters": {"a": -1.0}}}

ENTRIES = [
    *classic("uniform", "low,high", "low,high", (-1.5, 2.0), (3.0, 3.5)),
    *classic("normal", "loc,scale", "mu,sigma", *LOCATED),
    *classic("gamma", "alpha,beta", "alpha,beta", *SHAPED, illegal=(-1.0, 1.0)),
    *classic("exponential", "lam", "lam", (2.5,), (0.25,)),
    *classic("poisson", "lam", "lam", (2.5,), (40.0,)),
    Op(
        "_random_poisson.frequent",
        based_on=sampler,
        operator="_random_poisson",
        args={"lam": each(10**4, 10**7), "shape": (DRAWS,)},
        reference=_drawing("poisson", "lam"),
    ),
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
        variations={
            "wide": {"low,high,dtype": (-(2**40), 2**41, "int64")},
            "widest": {"low,high,dtype": (0, 3 * 2**61, "int64")},
        },
        illegal={"parameters": {"low,high": (5, 5)}},
        reference=_drawing("randint", "low,high"),
    ),
    numpy("_npi_uniform", "uniform", "low,high", (-1.5, 2.0), (0.5, 3.5), variations=TYPED),
    numpy("_npi_uniform_n", "uniform", "low,high", (-1.5, 2.0), (0.5, 3.5)),
    numpy("_npi_normal", "normal", "loc,scale", *LOCATED, variations=TYPED, **NEGATIVE_SCALE),
    numpy("_npi_normal_n", "normal", "loc,scale", *LOCATED, **NEGATIVE_SCALE),
    numpy("_npi_gamma", "gamma", "shape,scale", *SHAPED, variations=EVERY_FLOAT, **NEGATIVE_SCALE),
    numpy("_npi_gumbel", "gumbel", "loc,scale", *LOCATED, **NEGATIVE_SCALE),
    numpy("_npi_logistic", "logistic", "loc,scale", *LOCATED, **NEGATIVE_SCALE),
    numpy(
        "_npi_laplace", "laplace", "loc,scale", *LOCATED, variations=EVERY_FLOAT, **NEGATIVE_SCALE
    ),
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
        variations={
            "type": {"dtype": each("float32", "float64", "float16", "int32", "uint8", "bool")}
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
        variations=TYPED,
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
        variations={"type": {"dtype": each("float64", "float16", "int32", "uint8")}},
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
    *(
        reparameterized(
            name, "uniform", "low,high", (-1.5, 2.0), (0.5, 3.5), differentiable=NO_BACKWARD
        )
        for name in ("_npi_uniform", "_npi_uniform_n", "_sample_uniform")
    ),
    reparameterized("_sample_normal", "normal", "mu,sigma", *LOCATED, differentiable=NO_BACKWARD),
    reparameterized("_sample_gamma", "gamma", "alpha,beta", *SHAPED, differentiable=NO_BACKWARD),
    reparameterized(
        "_sample_exponential", "exponential", "lam", (2.5,), (0.25,), differentiable=NO_BACKWARD
    ),
    reparameterized("_npi_laplace", "laplace", "loc,scale", *LOCATED, differentiable=NO_BACKWARD),
    reparameterized("_npi_powerd", "power", "a", (2.5,), (0.75,), differentiable=NO_BACKWARD),
    reparameterized("_npi_normal", "normal", "loc,scale", *LOCATED),
    reparameterized("_npi_normal_n", "normal", "loc,scale", *LOCATED),
    reparameterized("_npi_gumbel", "gumbel", "loc,scale", *LOCATED),
    reparameterized("_npi_logistic", "logistic", "loc,scale", *LOCATED),
    reparameterized("_npi_gamma", "gamma", "shape,scale", *SHAPED),
    reparameterized("_npi_exponential", "scaled_exponential", "scale", (2.5,), (0.25,)),
    reparameterized("_npi_rayleigh", "rayleigh", "scale", (2.5,), (0.25,)),
    reparameterized("_npi_weibull", "weibull", "a", (2.5,), (0.75,)),
    reparameterized("_npi_pareto", "pareto", "a", (3.5,), (9.0,)),
    Op(
        "Dropout.drawn",
        based_on=drawing,
        operator="Dropout",
        args={"data": uniform(8, 6, 17, low=1, high=2, role="fixed"), "p": each(0.25, 0.875)},
        variations={
            "always": {"mode": "always"},
            "shared": {"axes": each((1,), (0, 2))},
            "all": {"p": 1},
        },
        reference=dropout,
        draws=Draws(kept_by_dropout, lambda draws, p: laws.coins(draws, 1 - p), calls=2**7),
        accuracy=POINTWISE,
        dtypes=("float32", "float64", "float16"),
    ),
    Op(
        "LeakyReLU.drawn",
        based_on=drawing,
        operator="LeakyReLU",
        args={
            "data": constant(np.linspace(-2, -1, 17) * np.c_[[*range(1, 17), -1]]),
            "act_type,lower_bound,upper_bound": ("rrelu", 0.25, 0.75),
        },
        reference=rrelu,
        draws=Draws(
            lambda outputs, data, training: outputs[0] / data if training else None,
            slopes_between,
            calls=2**5,
        ),
        accuracy=POINTWISE,
        differentiable=1,
    ),
    Op(
        "_shuffle.drawn",
        based_on=drawing,
        operator="_shuffle",
        args={
            "data": each(items=constant(np.arange(5)), rows=constant(np.arange(8).reshape(4, 2)))
        },
        reference=lambda data, draw=...: data[draw],
        draws=Draws(
            places_in,
            lambda draws, data: laws.without_replacement(draws, np.ones(len(data))),
            laws.CALLS,
        ),
        accuracy=EXACT,
        differentiable=NO_BACKWARD,
    ),
    Op(
        "_npi_choice.drawn",
        based_on=drawing,
        operator="_npi_choice",
        args={
            "a,replace": (5, False),
            "size,weighted,input1": rows(
                few=((2,), False, DROP),
                most=((4,), False, DROP),
                weighted=((3,), True, constant([0.125, 0.5, 0, 0.3125, 0.0625])),
            ),
        },
        reference=lambda size, draw=0: np.broadcast_to(draw, size),
        draws=Draws(
            first_output,
            lambda draws, a, input1=None: laws.without_replacement(
                draws, np.ones(a) if input1 is None else input1
            ),
            laws.CALLS,
        ),
        returns=lambda: "int64",
        accuracy=EXACT,
        differentiable=DISCRETE,
    ),
    Op(
        "_sample_categorical.drawn",
        based_on=drawing,
        operator="_sample_categorical",
        args={"data": constant(MASSES), "shape,get_prob,dtype": ((_EACH,), True, "float32")},
        reference=categorical,
        draws=Draws(first_output, by_rows, calls=2**3),
    ),
    Op(
        "_sample_unique_zipfian.drawn",
        based_on=drawing,
        operator="_sample_unique_zipfian",
        args={"range_max": 5, "shape": (DRAWS, 3)},
        reference=lambda shape, draw=0: (np.broadcast_to(draw, shape), np.ma.masked_all(shape[0])),
        draws=Draws(first_output, zipfian),
        returns=lambda: "int64",
        accuracy=EXACT,
        differentiable=DISCRETE,
    ),
]
