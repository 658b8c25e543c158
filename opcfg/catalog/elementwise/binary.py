"""Functions of two elements."""

from collections.abc import Callable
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
from opcfg.catalog.shared.templates import (
    WIDE,
    M,
    Maker,
    broadcast_pairs,
    floating,
    promoted,
    same_shape_pairs,
    truncated_divide,
)
from opcfg.spec import ACCUMULATING, EXACT, POINTWISE, UNIT_SCALE, Op, dtypes, normal, rows
from opcfg.spec.op import DISCRETE, NO_BACKWARD

_NUMPY_NAMES = ("_npi_arctan2", "_npi_hypot", "_npi_logaddexp")


def binary(
    name: str,
    function: Callable[..., Any],
    left: Maker = normal,
    right: Maker = normal,
    **facts: Any,
) -> Op:
    broadcasts = name.startswith(("broadcast", "_npi"))
    key = "x1,x2" if name in _NUMPY_NAMES else "lhs,rhs"
    usual: dict[str, Any] = {"accuracy": POINTWISE, "dtypes": dtypes.NUMBERS}
    if name.startswith("_npi"):
        usual |= {"mixed": True, "returns": promoted}
    return Op(
        name,
        args={key: (broadcast_pairs if broadcasts else same_shape_pairs)(left, right)},
        illegal={"shapes": {key: (normal(3, 4), normal(3, 5 if broadcasts else 1))}},
        reference=function if isinstance(function, np.ufunc) else lambda *pair: function(*pair),
        **usual | facts,
    )


def classic(name: str, function: Callable[..., Any], *makers: Maker, **facts: Any) -> list[Op]:
    """The form for equal shapes, and the one that broadcasts."""
    return [binary(prefix + name, function, *makers, **facts) for prefix in ("_", "broadcast_")]


def comparisons(name: str, function: np.ufunc) -> list[Op]:
    facts: dict[str, Any] = {"accuracy": EXACT}
    to_bool: dict[str, Any] = {
        "returns": lambda: "bool",
        "dtypes": dtypes.ALL,
        "differentiable": DISCRETE,
    }
    return [
        *classic(name.replace("less", "lesser"), function, often_equal, often_equal, **facts),
        binary(f"_npi_{name}", function, often_equal, often_equal, **facts, **to_bool),
    ]


FLOATS: dict[str, Any] = {"dtypes": dtypes.FLOATS}
POWERS: dict[str, Any] = {"dtypes": (*dtypes.FLOATS, "int32", "int64")}
BITS: dict[str, Any] = {"dtypes": dtypes.WHOLE, "accuracy": EXACT}
SHIFTS: dict[str, Any] = {"dtypes": dtypes.WHOLE[:-1]}
real_divisor = partial(divisor, divisor=False)

ENTRIES = [
    binary("elemwise_add", np.add, sparse=storages.of_sum),
    binary("elemwise_sub", np.subtract, sparse=storages.of_sum),
    binary("elemwise_mul", np.multiply, sparse=storages.of_product),
    binary("elemwise_div", truncated_divide, right=divisor, sparse=storages.dense),
    binary("_grad_add", np.add, sparse=True, differentiable=NO_BACKWARD),
    binary("_scatter_elemwise_div", truncated_divide, right=divisor),
    binary("broadcast_add", np.add, sparse=True),
    binary("broadcast_sub", np.subtract, sparse=True),
    binary("broadcast_mul", np.multiply, sparse=True),
    binary("broadcast_div", truncated_divide, right=divisor),
    *classic("maximum", np.maximum, accuracy=EXACT),
    *classic("minimum", np.minimum, accuracy=EXACT),
    *classic("mod", classic_mod, partial(normal, scale=4), divisor),
    *classic("power", power, base, **POWERS),
    *classic("hypot", np.hypot, **FLOATS),
    *(op for name, function in COMPARISONS.items() for op in comparisons(name, function)),
    binary("_npi_add", np.add, dtypes=dtypes.ALL),
    binary("_npi_subtract", np.subtract),
    binary("_npi_multiply", np.multiply, dtypes=dtypes.ALL),
    binary(
        "_npi_true_divide", np.true_divide, right=real_divisor, returns=floating, dtypes=dtypes.ALL
    ),
    binary("_npi_floor_divide", np.floor_divide, partial(normal, scale=4), divisor),
    binary("_npi_mod", np.mod, partial(normal, scale=4), divisor),
    binary("_npi_fmod", np.fmod, partial(normal, scale=4), divisor),
    binary("_npi_power", power, base, **POWERS),
    binary("_npi_fmax", np.fmax, accuracy=EXACT),
    binary("_npi_fmin", np.fmin, accuracy=EXACT),
    binary("_npi_copysign", copysign, accuracy=EXACT, **FLOATS),
    binary("_npi_arctan2", np.arctan2, **FLOATS),
    binary("_npi_hypot", np.hypot, **FLOATS),
    binary("_npi_logaddexp", np.logaddexp, accuracy=UNIT_SCALE, **FLOATS),
    binary("_npi_ldexp", ldexp, right=partial(normal, domain=(-12, 12)), **FLOATS),
    binary("_npi_bitwise_and", np.bitwise_and, **BITS),
    binary("_npi_bitwise_or", np.bitwise_or, **BITS),
    binary("_npi_bitwise_xor", np.bitwise_xor, **BITS),
    binary("_npi_bitwise_left_shift", shifted_left, right=shift, **SHIFTS),
    binary("_npi_bitwise_right_shift", shifted_right, right=shift, **SHIFTS),
    binary("_npi_gcd", np.gcd, composite, composite, accuracy=EXACT, **SHIFTS),
    binary("_npi_lcm", np.lcm, composite, composite, accuracy=EXACT, dtypes=("int32", "int64")),
    Op(
        "add_n",
        args={
            "args": rows(
                three=(normal(M, WIDE),) * 3,
                one=(normal(M, WIDE),),
                two=(normal(2, 3, 4, 5),) * 2,
                many=(normal(2, 3),) * 7,
                scalar=(normal(()),) * 2,
            )
        },
        illegal={"shapes": {"args": (normal(3, 4), normal(3, 1))}},
        reference=lambda args: sum(args),
        accuracy=ACCUMULATING,
        dtypes=dtypes.NUMBERS,
        sparse=storages.of_add_n,
    ),
]
