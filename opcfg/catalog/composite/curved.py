"""Operators before `sinh`, for the second order.

Alone, an operator has a constant head gradient. In a network that depends on the input too, and the
operator's backward pass must be differentiated by it.
"""

from typing import Any

from opcfg.catalog.composite.graphs import chain
from opcfg.spec import Op, link, normal, uniform

_FUNCTIONS = (
    "relu abs square reciprocal sqrt rsqrt cbrt rcbrt exp expm1 log log2 log10 log1p sigmoid "
    "sin cos tan arcsin arccos arctan sinh cosh tanh arctanh radians"
)
"""Those for which MXNet has a second derivative, and the right one."""


def curved(operator: str, **args: Any) -> list[Op]:
    data = uniform(2, 3, low=0.25, high=0.75, role="fixed")
    first = operator, {"data": data, **args}
    return chain(f"curved.{operator}", first=first, last=("sinh", {"data": link("first")}))


ENTRIES = [
    *(op for name in _FUNCTIONS.split() for op in curved(name)),
    *curved("clip", a_min=0, a_max=1),
    *curved("FullyConnected", weight=normal(4, 3, role="index"), num_hidden=4, no_bias=True),
]
