"""`autograd.Function`: each input gets what the function's own `backward` says, as requested."""

from typing import Any

from opcfg.catalog.frontend.calls import entry
from opcfg.numerics.arrays import Array
from opcfg.spec import each, normal

_TWO_PASSES = """
class Custom(mx.autograd.Function):
    def forward(self, x, y):
        return eval(result)
    def backward(self, head):
        return head * 2, head * 3
inputs, head = (x.copy(), y.copy()), x
for array, request in zip(inputs, (first, second)):
    array.attach_grad(request) if request != "null" else None
for _ in range(2):
    with mx.autograd.record():
        z = Custom()(*inputs)
    z.backward(head)
[array.grad for array in inputs if array.grad is not None]
"""
_PASSES_KEPT = {"write": 1, "add": 2}


def gradients(x: Array, first: str, second: str) -> list[Any]:
    """The head gradient is `x`."""
    slopes = ((2, first), (3, second))
    return [slope * _PASSES_KEPT[request] * x for slope, request in slopes if request != "null"]


ENTRIES = [
    entry(
        "autograd.Function",
        "x y first second result",
        _TWO_PASSES,
        front={"arrays": "gluon", "target": "autograd.Function"},
        reference=gradients,
        returns=lambda: "float32",
        dtypes=["float32"],
        x=normal(3),
        y=normal(3),
        first=each("write", "add", "null"),
        second=each("write", "add", "null"),
        result=each(sum="x + y", input="x"),
    )
]
