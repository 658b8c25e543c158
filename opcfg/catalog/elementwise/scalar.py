"""Functions of an element and a number. An "r" before the name swaps the two."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opcfg.catalog.shared import storages
from opcfg.catalog.shared.arithmetic import (
    COMPARISONS,
    base,
    classic_mod,
    composite,
    copysign,
    divisor,
    ldexp,
    often_equal,
    power,
    shift,
    shifted_left,
    shifted_right,
)
from opcfg.catalog.shared.templates import WIDE, M, Maker, floating, pinned, truncated_divide
from opcfg.spec import (
    EXACT,
    POINTWISE,
    UNIT_SCALE,
    Op,
    derived,
    dtypes,
    each,
    indices,
    normal,
    uniform,
)
from opcfg.spec.op import DISCRETE

SIGNED = (*dtypes.FLOATS, "int8", "int32", "int64")
"""What a negative number means to an unsigned type is left open."""


BYTES = {"beyond-uint8": {"data": pinned(indices(3, WIDE, high=256), "uint8"), "scalar": 300}}
"""A number that the tensor's dtype does not hold, although it holds the result."""


def _beyond_float16(scale: float) -> dict[str, Any]:
    data = pinned(uniform(3, WIDE, low=scale / 2, high=scale), "float16")
    return {"beyond-float16": {"data": data, "scalar": 65536.0}}


def with_fraction(data: str, scalar: float) -> str:
    return data if data in dtypes.FLOATS or isinstance(scalar, int) else "float64"


def scalar(
    name: str,
    function: Callable[[Any, Any], Any],
    make: Maker = normal,
    numbers: Sequence[float] = (1.5, 3, -2),
    variations: Any = None,
    **facts: Any,
) -> Op:
    is_swapped = name.removeprefix("_npi").startswith("_r")
    usual: dict[str, Any] = {"accuracy": POINTWISE, "dtypes": SIGNED, "returns": with_fraction}
    return Op(
        f"{name}_scalar",
        args={
            "data": make(M, WIDE),
            "scalar": each(*numbers),
            "is_int": derived(lambda scalar: isinstance(scalar, int)),
        },
        variations={"scalar": {"data": make(())}, **(variations or {})},
        reference=lambda data, scalar: function(*(data, scalar)[:: -1 if is_swapped else 1]),
        **usual | facts,
    )


def both_ways(name: str, function: Callable[..., Any], *makers: Maker, **facts: Any) -> list[Op]:
    """`makers` gives the tensor as the left operand, then as the right one."""
    prefix = "_npi_" if name.startswith("_npi") else "_"
    stem = name.removeprefix(prefix)
    left, right = makers or (normal, normal)
    return [
        scalar(name, function, left, **facts),
        scalar(f"{prefix}r{stem}", function, right, **facts),
    ]


def divide(a: Any, b: Any) -> Any:
    return a / b if np.result_type(a, b).kind == "f" else truncated_divide(a, b)


def comparisons(name: str, function: np.ufunc) -> list[Op]:
    facts: dict[str, Any] = {"accuracy": EXACT, "numbers": (1.5, 0, -1)}
    if not name.startswith("logical"):
        facts["variations"] = BYTES
    to_bool: dict[str, Any] = {"returns": lambda: "bool", "differentiable": DISCRETE}
    classic = "_" + name.replace("less", "lesser")
    return [
        scalar(classic, function, often_equal, **facts),
        scalar(f"_npi_{name}", function, often_equal, **to_bool, **facts),
    ]


dividend = partial(normal, scale=4)
FLOATS: dict[str, Any] = {"dtypes": dtypes.FLOATS}
POWERS: dict[str, Any] = {"dtypes": (*dtypes.FLOATS, "int32", "int64"), "numbers": (1.5, 3, 0, -2)}
QUOTIENTS: dict[str, Any] = {"returns": lambda data: floating(data)}
WHOLE: dict[str, Any] = {"dtypes": ("int32", "int8", "int64"), "numbers": (6, -3, 0)}
SHIFTS: dict[str, Any] = {"dtypes": dtypes.WHOLE[:-1], "numbers": (3, 0)}

ENTRIES = [
    scalar("_plus", np.add, sparse=True),
    scalar("_mul", np.multiply, variations=_beyond_float16(0.5), sparse=storages.kept),
    *both_ways("_minus", np.subtract, sparse=True),
    scalar("_div", divide, dividend, variations=_beyond_float16(1000), sparse=storages.kept),
    scalar("_rdiv", divide, divisor),
    *both_ways("_mod", classic_mod, dividend, divisor),
    *both_ways("_power", power, base, normal, **POWERS),
    scalar("_maximum", np.maximum, dividend, accuracy=EXACT),
    scalar("_minimum", np.minimum, dividend, variations=BYTES, accuracy=EXACT),
    scalar("_hypot", np.hypot, **FLOATS),
    scalar("_scatter_plus", np.add),
    scalar("_scatter_minus", np.subtract),
    *(op for name, function in COMPARISONS.items() for op in comparisons(name, function)),
    scalar("_npi_add", np.add),
    scalar("_npi_multiply", np.multiply, variations=_beyond_float16(0.5)),
    *both_ways("_npi_subtract", np.subtract),
    scalar("_npi_true_divide", np.divide, variations=_beyond_float16(1000), **QUOTIENTS),
    scalar("_npi_rtrue_divide", np.divide, divisor, **QUOTIENTS),
    *both_ways("_npi_floor_divide", np.floor_divide, dividend, divisor),
    *both_ways("_npi_mod", np.mod, dividend, divisor),
    *both_ways("_npi_fmod", np.fmod, dividend, divisor),
    *both_ways("_npi_power", power, base, normal, **POWERS),
    *both_ways("_npi_copysign", copysign, accuracy=EXACT, **FLOATS),
    *both_ways("_npi_arctan2", np.arctan2, **FLOATS),
    *both_ways("_npi_ldexp", ldexp, normal, partial(normal, domain=(-12, 12)), **FLOATS),
    scalar("_npi_fmax", np.fmax, dividend, accuracy=EXACT),
    scalar("_npi_fmin", np.fmin, dividend, accuracy=EXACT),
    scalar("_npi_logaddexp", np.logaddexp, accuracy=UNIT_SCALE, **FLOATS),
    scalar("_npi_bitwise_and", np.bitwise_and, composite, accuracy=EXACT, **WHOLE),
    scalar("_npi_bitwise_or", np.bitwise_or, composite, accuracy=EXACT, **WHOLE),
    scalar("_npi_bitwise_xor", np.bitwise_xor, composite, accuracy=EXACT, **WHOLE),
    scalar("_npi_gcd", np.gcd, composite, accuracy=EXACT, **WHOLE),
    scalar(
        "_npi_lcm", np.lcm, composite, accuracy=EXACT, numbers=(6, -3, 0), dtypes=["int32", "int64"]
    ),
    *both_ways("_npi_bitwise_left_shift", shifted_left, normal, shift, **SHIFTS),
    *both_ways("_npi_bitwise_right_shift", shifted_right, dividend, shift, **SHIFTS),
]
