"""Functions of one element."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.templates import Maker, elementwise_shapes, floating
from opcfg.spec import EXACT, POINTWISE, Op, dtypes, normal, uniform


def mostly_positive(*shape: Any, **facts: Any) -> Any:
    """For roots and logarithms.

    Negative values are legal and give NaN, so special values go there.
    """
    return uniform(*shape, low=0.1, high=4, **facts)


def unary(name: str, function: Callable[..., Any], make: Maker = normal, **facts: Any) -> Op:
    argument = "x" if name.startswith("_npi") else "data"
    args = {argument: elementwise_shapes(make)}
    return Op(name, args=args, reference=function, **{"accuracy": POINTWISE, **facts})


def smallest_float(x: str) -> str:
    """As in NumPy, float16 is enough for an 8-bit operand."""
    return "float16" if x in ("int8", "uint8", "bool") else floating(x)


TO_FLOAT: dict[str, Any] = {"dtypes": dtypes.ALL, "returns": smallest_float}

ENTRIES = [
    unary("abs", np.abs, accuracy=EXACT, dtypes=dtypes.NUMBERS),
    unary("exp", np.exp),
    unary("relu", lambda data: np.maximum(data, 0), accuracy=EXACT, dtypes=dtypes.NUMBERS),
    unary("sqrt", np.sqrt, mostly_positive),
    unary("square", np.square, dtypes=dtypes.NUMBERS),
    unary("_npi_absolute", np.abs, accuracy=EXACT, dtypes=dtypes.ALL),
    unary("_npi_exp", lambda x: np.exp(1.0 * x), **TO_FLOAT),
    unary("_npi_sqrt", lambda x: np.sqrt(1.0 * x), mostly_positive, **TO_FLOAT),
    unary("_npi_square", np.square, dtypes=dtypes.NUMBERS),
    unary("_npi_tanh", lambda x: np.tanh(1.0 * x), **TO_FLOAT),
]
