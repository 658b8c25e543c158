"""Functions of one element."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy

from opcfg.catalog.layers.activation import ACTIVATIONS, accuracy_of
from opcfg.catalog.shared import storages
from opcfg.catalog.shared.templates import WIDE, M, Maker, elementwise_shapes, floating, single
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import undefined_where
from opcfg.spec import DROP, EXACT, POINTWISE, UNIT_SCALE, Op, dtypes, each, normal, rows, uniform
from opcfg.spec.op import DISCRETE

# Values outside a function's domain are legal and give NaN, so special values go there too.
mostly_positive = partial(uniform, low=0.1, high=4)
inside_one = partial(uniform, low=-0.95, high=0.95)
above_one = partial(uniform, low=1.1, high=5)
spread_out = partial(normal, scale=3)


def unary(name: str, function: Callable[..., Any], make: Maker = normal, **facts: Any) -> Op:
    argument = "x" if name.startswith("_npi") else "data"
    args = {argument: elementwise_shapes(make)}
    return Op(name, args=args, reference=function, **{"accuracy": POINTWISE, **facts})


def smallest_float(x: str) -> str:
    """As in NumPy, float16 is enough for an 8-bit operand."""
    return "float16" if x in ("int8", "uint8", "bool") else floating(x)


def real(
    name: str, function: np.ufunc, make: Maker = normal, sparse: Any = storages.dense
) -> list[Op]:
    """A real function in both interfaces. NumPy's also takes integers, and gives floats."""
    to_float: dict[str, Any] = {"dtypes": dtypes.ALL, "returns": smallest_float}
    return [
        unary(name, function, make, sparse=sparse),
        unary(f"_npi_{name}", lambda x: function(1.0 * x), make, **to_float),
    ]


def exact(name: str, function: Callable[..., Any], **facts: Any) -> Op:
    is_classic = not name.startswith("_np")
    usual = {"accuracy": EXACT, "dtypes": dtypes.NUMBERS, "sparse": is_classic and storages.kept}
    return unary(name, function, spread_out, **usual | facts)


def whole(function: Callable[[Array], Array]) -> Callable[..., Array]:
    """A rounding, which leaves integers as they are."""
    return lambda *x: function(x[0]) if x[0].dtype.kind == "f" else x[0]


def round_half_away(x: Array) -> Array:
    return np.trunc(x) + np.sign(x) * (np.abs(x - np.trunc(x)) >= 0.5)


def round_half_down(x: Array) -> Array:
    return np.floor(x) + (x - np.floor(x) > 0.5)


def _is_pole(data: Array) -> Array:
    """Libraries disagree on the gamma functions at 0 and the negative integers."""
    return (data <= 0) & (data == np.floor(data))


def between_poles(function: str) -> Callable[[Array], Array]:
    return lambda data: undefined_where(_is_pole(data), getattr(scipy.special, function)(data))


def digamma(data: Array) -> Array:
    """psi(x) = psi(1 - x) - pi / tan(pi x). Beside a pole SciPy loses digits by rounding pi x."""
    reflected = scipy.special.digamma(1 - data) - np.pi / np.tan(np.pi * (data - np.rint(data)))
    values = np.where(data < 0, reflected, scipy.special.digamma(data))
    return undefined_where(_is_pole(data), values)


def around(x: Array, decimals: int) -> Array:
    """Scaling is inexact: it may cross a tie, or overflow."""
    scaled = x * 10.0**decimals
    is_open = ~(np.abs(scaled % 1 - 0.5) > 1e-6 * np.abs(scaled)) & (x.dtype.kind == "f")
    return undefined_where(is_open & (decimals != 0), np.around(x, decimals))


def smooth_l1(data: Array, scalar: float) -> Array:
    knee = 1 / scalar**2
    return np.where(np.abs(data) < knee, (scalar * data) ** 2 / 2, np.abs(data) - knee / 2)


def nan_to_num(data: Array, nan: float = 0, posinf: Any = None, neginf: Any = None) -> Array:
    """By default an infinity becomes the largest number, which depends on the dtype."""
    replaced = np.nan_to_num(data, nan=nan, posinf=posinf, neginf=neginf)
    is_default = (data == np.inf) & (posinf is None) | (data == -np.inf) & (neginf is None)
    return undefined_where(is_default, replaced)


PREDICATE: dict[str, Any] = {
    "dtypes": dtypes.ALL,
    "returns": lambda: "bool",
    "differentiable": DISCRETE,
}
STRAIGHT_THROUGH: dict[str, Any] = {"objective": lambda data, head: data * head}
ROUNDINGS: dict[str, Any] = {"ceil": np.ceil, "floor": np.floor, "trunc": np.trunc, "fix": np.trunc}

ENTRIES = [
    *real("exp", np.exp),
    *real("expm1", np.expm1, sparse=storages.kept),
    *real("log", np.log, mostly_positive),
    *real("log2", np.log2, mostly_positive),
    *real("log10", np.log10, mostly_positive),
    *real("log1p", np.log1p, mostly_positive, sparse=storages.kept),
    *real("sqrt", np.sqrt, mostly_positive, sparse=storages.kept),
    *real("cbrt", np.cbrt, sparse=storages.kept),
    *real("sin", np.sin, spread_out, sparse=storages.kept),
    *real("cos", np.cos, spread_out),
    *real("tan", np.tan, sparse=storages.kept),
    *real("arcsin", np.arcsin, inside_one, sparse=storages.kept),
    *real("arccos", np.arccos, inside_one),
    *real("arctan", np.arctan, sparse=storages.kept),
    *real("sinh", np.sinh, sparse=storages.kept),
    *real("cosh", np.cosh),
    *real("tanh", np.tanh, sparse=storages.kept),
    *real("arcsinh", np.arcsinh, sparse=storages.kept),
    *real("arccosh", np.arccosh, above_one),
    *real("arctanh", np.arctanh, inside_one, sparse=storages.kept),
    *real("degrees", np.degrees, sparse=storages.kept),
    *real("radians", np.radians, sparse=storages.kept),
    unary("square", np.square, dtypes=dtypes.NUMBERS, sparse=storages.kept),
    unary("_npi_square", np.square, dtypes=dtypes.NUMBERS),
    unary("reciprocal", np.reciprocal, mostly_positive),
    unary("_npi_reciprocal", np.reciprocal, mostly_positive),
    unary("rsqrt", lambda data: 1 / np.sqrt(data), mostly_positive, sparse=storages.dense),
    unary("rcbrt", lambda data: 1 / np.cbrt(data), mostly_positive),
    unary("erf", lambda data: scipy.special.erf(data)),
    unary("erfinv", lambda data: scipy.special.erfinv(data), inside_one),
    unary("gamma", between_poles("gamma"), mostly_positive, sparse=storages.dense),
    unary(
        "gammaln",
        between_poles("gammaln"),
        mostly_positive,
        accuracy=UNIT_SCALE,
        sparse=storages.dense,
    ),
    unary("digamma", digamma, mostly_positive, accuracy=UNIT_SCALE, sparse=storages.dense),
    *(
        unary(
            name,
            whole(ACTIVATIONS[name.removeprefix("_npx_")]),
            accuracy=accuracy_of(name),
            sparse=not name.startswith("_np") and storages.dense,
        )
        for name in ("sigmoid", "_npx_sigmoid", "log_sigmoid", "mish", "softsign")
    ),
    exact("relu", lambda data: np.maximum(data, np.zeros_like(data))),
    exact("_npx_relu", lambda data: np.maximum(data, np.zeros_like(data))),
    exact("abs", np.abs),
    exact("_npi_absolute", np.abs, dtypes=dtypes.ALL),
    exact("negative", np.negative),
    exact("_npi_negative", np.negative),
    exact("sign", np.sign),
    exact("_npi_sign", np.sign),
    *(exact(name, whole(function)) for name, function in ROUNDINGS.items()),
    *(
        exact(
            f"_npi_{name}",
            whole(function),
            returns=lambda x, release: smallest_float(x) if release == 2 else x,
        )
        for name, function in {**ROUNDINGS, "rint": np.rint}.items()
    ),
    exact("round", whole(round_half_away)),
    exact("rint", whole(round_half_down)),  # as its documentation has it
    exact("_contrib_round_ste", whole(round_half_away), **STRAIGHT_THROUGH),
    exact("_contrib_sign_ste", np.sign, **STRAIGHT_THROUGH),
    exact("logical_not", np.logical_not, sparse=False),
    exact("_npi_logical_not", np.logical_not, **PREDICATE),
    exact("_npi_isnan", np.isnan, **PREDICATE),
    exact("_npi_isinf", np.isinf, **PREDICATE),
    exact("_npi_isfinite", np.isfinite, **PREDICATE),
    exact("_npi_isposinf", lambda x: x == np.inf, **PREDICATE),
    exact("_npi_isneginf", lambda x: x == -np.inf, **PREDICATE),
    exact("_npi_bitwise_not", np.invert, dtypes=dtypes.WHOLE),
    Op(
        "_npi_around",
        args={"x": normal(M, WIDE, scale=30), "decimals": each(0, 1, -1)},
        reference=around,
        accuracy=lambda decimals: POINTWISE if decimals else EXACT,
        dtypes=("float32", "float64", "int32"),
    ),
    Op(
        "_npi_nan_to_num",
        args={"data": normal(M, WIDE), "nan,posinf,neginf": rows(given=(7, 9, -8), default=DROP)},
        reference=nan_to_num,
        accuracy=EXACT,
        dtypes=dtypes.NUMBERS,
    ),
    Op(
        "hard_sigmoid",
        args={"data": spread_out(M, WIDE), "alpha,beta": rows(default=DROP, steep=(0.5, 0.25))},
        reference=lambda data, alpha=0.2, beta=0.5: np.clip(single(alpha) * data + beta, 0, 1),
        accuracy=UNIT_SCALE,
    ),
    Op(
        "smooth_l1",
        args={"data": normal(M, WIDE, edges=(0.25, -0.25)), "scalar": each(1.0, 2.0, 0.5)},
        reference=smooth_l1,
        accuracy=POINTWISE,
    ),
    Op(
        "_contrib_quadratic",
        args={"data": normal(M, WIDE), "a,b,c": rows(full=(1.5, -2, 0.25), origin=(1.5, -2, 0))},
        reference=lambda data, a, b, c: (a * data + b) * data + c,
        accuracy=UNIT_SCALE,
        sparse=storages.of_quadratic,
    ),
    Op(
        "_contrib_div_sqrt_dim",
        args={"data": each(normal(M, WIDE), normal(2, 3, 4))},
        reference=lambda data: data / np.sqrt(data.shape[-1]),
        accuracy=POINTWISE,
    ),
]
