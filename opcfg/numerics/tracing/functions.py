"""The rules for library functions, such as `exp`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy

from opcfg.numerics.arrays import Array
from opcfg.numerics.tracing.arithmetic import as_factor, chained, distance
from opcfg.numerics.tracing.array import RULES, Made, Traced, plain, primitive, rule


def inherited(function: Callable[..., Array], operands: Sequence[Traced], value: Array) -> Any:
    """How far the result moves when each operand goes to either end of its error."""
    values, error = plain(list(operands)), np.zeros(())
    for place, x in enumerate(operands):
        if x.error.any():
            ends = (
                function(*values[:place], x.value + side * x.error, *values[place + 1 :])
                for side in (-1, 1)
            )
            error = error + np.maximum(*(distance(end, value) for end in ends))
            error = np.where(np.isnan(x.value) & (x.error == np.inf), np.inf, error)  # Undefined.
    return error


def _library(function: Callable[..., Array], *operands: Traced) -> Traced:
    value = function(*plain(operands))
    y = Traced(value, inherited(function, operands, value), operands[0].precision)
    y.error = y.error + y.precision.of_function(y.magnitude + y.error)
    return y


def _smooth(name: str, slopes: Sequence[Callable[..., Any]], *operands: Traced) -> Made:
    y = _library(getattr(np, name, None) or getattr(scipy.special, name), *operands)

    def pull(slope: Callable[..., Any], gradient: Traced) -> Traced:
        return chained(gradient, slope(*operands, y))

    return y, [partial(pull, slope) for slope in slopes]


def _power_by_base(a: Traced, b: Traced, y: Traced) -> Any:
    lower = np.where(b.value == np.rint(b.value), b.changed(value=b.value - 1), b - 1)
    return np.where(b.value == 0, 0.0, b * a**lower)


# Each takes the operands and then the result. A slope is written as kernels compute it, from the
# result where they do, since it decides the gradient's error as well as its value.
_SLOPES: dict[str, Any] = {
    "exp": lambda x, y: y,
    "exp2": lambda x, y: y * np.log(2),
    "expm1": lambda x, y: y + 1,
    "log": lambda x, y: 1 / x,
    "log2": lambda x, y: 1 / (x * np.log(2)),
    "log10": lambda x, y: 1 / (x * np.log(10)),
    "log1p": lambda x, y: 1 / (1 + x),
    "cbrt": lambda x, y: 1 / (3 * y * y),
    "sin": lambda x, y: np.cos(x),
    "cos": lambda x, y: -np.sin(x),
    "tan": lambda x, y: 1 + y * y,
    "arcsin": lambda x, y: 1 / np.sqrt(1 - x * x),
    "arccos": lambda x, y: -1 / np.sqrt(1 - x * x),
    "arctan": lambda x, y: 1 / (1 + x * x),
    "sinh": lambda x, y: np.cosh(x),
    "cosh": lambda x, y: np.sinh(x),
    "tanh": lambda x, y: 1 - y * y,
    "arcsinh": lambda x, y: 1 / np.sqrt(x * x + 1),
    "arccosh": lambda x, y: 1 / np.sqrt(x * x - 1),
    "arctanh": lambda x, y: 1 / (1 - x * x),
    "degrees": lambda x, y: 180 / np.pi,
    "radians": lambda x, y: np.pi / 180,
    "expit": lambda x, y: y * (1 - y),
    "erf": lambda x, y: np.exp(-x * x) * (2 / np.sqrt(np.pi)),
    "erfc": lambda x, y: np.exp(-x * x) * (-2 / np.sqrt(np.pi)),
    "erfinv": lambda x, y: np.exp(y * y) * (np.sqrt(np.pi) / 2),
    "ndtr": lambda x, y: np.exp(-x * x / 2) / np.sqrt(2 * np.pi),
    "gamma": lambda x, y: y * _digamma(x),
    "gammaln": lambda x, y: _digamma(x),
    "hypot": (lambda a, b, y: a / y, lambda a, b, y: b / y),
    "arctan2": (lambda a, b, y: b / (a * a + b * b), lambda a, b, y: -a / (a * a + b * b)),
    "logaddexp": (lambda a, b, y: np.exp(a - y), lambda a, b, y: np.exp(b - y)),
    "power": (
        _power_by_base,
        lambda a, b, y: np.where((a.value == 0) & (b.value > 0), 0.0, y * np.log(a)),
    ),
}
for _name, _slopes in _SLOPES.items():
    _listed = _slopes if isinstance(_slopes, tuple) else (_slopes,)
    RULES[_name] = primitive(partial(_smooth, _name, _listed))
_any_power = RULES["power"]


@rule("psi")
@primitive
def _digamma(x: Traced) -> Made:
    """It is computed as log(s) less a series, with s near |x| + 10, which cancel at its root."""
    x = x.changed(error=as_factor(x))  # Below 0 it takes tan(pi * x).
    y = _library(scipy.special.psi, x)
    y.error = y.error + x.precision.of_function(np.log(x.magnitude + 10))
    return y, (lambda g: chained(g, _library(partial(scipy.special.polygamma, 1), x)),)


@rule("power")
def _power(a: Any, b: Any) -> Traced:
    if not isinstance(b, Traced) and np.ndim(b) == 0 and b in (1, 2):
        return a * a if b == 2 else a.copy()
    return _any_power(a, b)


@rule("sqrt")
@primitive
def _sqrt(x: Traced) -> Made:
    """A root of exactly 0 is that of a sum of squares, which no rounding makes negative."""
    y = _library(np.sqrt, x)
    y.error = np.where(x.value == 0, np.sqrt(x.error), y.error)
    return y, (lambda g: chained(g, 0.5 / y),)
