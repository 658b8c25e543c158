"""Functions of two elements."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opcfg.catalog.templates import (
    WIDE,
    M,
    Maker,
    broadcast_pairs,
    floating,
    promoted,
    same_shape_pairs,
    truncated_divide,
)
from opcfg.spec import ACCUMULATING, POINTWISE, Op, Tensor, dtypes, normal, rows


def divisor(*shape: Any, **facts: Any) -> Tensor:
    """Either sign, and away from zero, where a quotient would only overflow."""
    tensor = normal(*shape, **{"divisor": True, **facts})
    return replace(
        tensor, fill=lambda rng, size: rng.uniform(0.4, 3, size) * rng.choice([-1, 1], size)
    )


def binary(name: str, function: Callable[..., Any], right: Maker = normal, **facts: Any) -> Op:
    broadcasts = name.startswith(("broadcast", "_npi"))
    usual: dict[str, Any] = {"accuracy": POINTWISE, "dtypes": dtypes.NUMBERS}
    if name.startswith("_npi"):
        usual |= {"mixed": True, "returns": promoted, "dtypes": dtypes.ALL}
    return Op(
        name,
        args={"lhs,rhs": (broadcast_pairs if broadcasts else same_shape_pairs)(normal, right)},
        illegal={"shapes": {"lhs,rhs": (normal(3, 4), normal(3, 5 if broadcasts else 1))}},
        reference=function,
        **usual | facts,
    )


ENTRIES = [
    binary("elemwise_add", np.add),
    binary("elemwise_mul", np.multiply),
    binary("broadcast_add", np.add),
    binary("broadcast_sub", np.subtract),
    binary("broadcast_mul", np.multiply),
    binary("broadcast_div", lambda lhs, rhs: truncated_divide(lhs, rhs), divisor),
    binary("_npi_add", np.add),
    binary("_npi_subtract", np.subtract, dtypes=dtypes.NUMBERS),
    binary("_npi_multiply", np.multiply),
    binary("_npi_true_divide", np.true_divide, partial(divisor, divisor=False), returns=floating),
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
    ),
]
