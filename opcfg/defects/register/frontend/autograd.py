"""Defects of `autograd.Function`."""

from opcfg.defects.effects import Computes, Raises
from opcfg.defects.record import EDGE, SERIOUS, Defect

_SOURCE = "python/mxnet/autograd.py: Function.__call__"
_CUSTOM = """
methods = {{"forward": lambda self, x, y: {}, "backward": lambda self, head: (head, head)}}
x, y = array([1]), array([1])
y.attach_grad({!r})
{}
with mx.autograd.record():
    z = type("Custom", (mx.autograd.Function,), methods)()(x, y)
z.backward()
close(y.grad, [1])
"""

DEFECTS = [
    Defect(
        "function-ignores-add",
        "An input of an `autograd.Function` with `grad_req='add'` gets no gradient, and no error. "
        "The request's number is compared with the word.",
        severity=SERIOUS,
        source=_SOURCE,
        operators="autograd.Function",
        when=lambda first, second: "add" in (first, second),
        effect=Computes(
            lambda right, first, second: [
                gradient * (request != "add")
                for gradient, request in zip(right(), (first, second), strict=True)
            ]
        ),
        workaround="Multiply that input by 1 first.",
        script=_CUSTOM.format("x + y", "add", "x.attach_grad()"),
    ),
    Defect(
        "function-stops-at-frozen-input",
        "If an input of an `autograd.Function` needs no gradient, as data or labels do, the inputs "
        "after it silently get none either.",
        severity=SERIOUS,
        source=_SOURCE,
        operators="autograd.Function",
        when=lambda first: first == "null",
        effect=Computes(lambda right: 0 * right()[0]),
        workaround="Put the inputs that need a gradient first.",
        script=_CUSTOM.format("x + y", "write", ""),
    ),
    Defect(
        "function-cannot-return-input",
        "An `autograd.Function` raises if `forward` returns an input, as gradient reversal does.",
        severity=EDGE,
        source="src/c_api/c_api_function.cc: MXCustomFunctionRecord",
        operators="autograd.Function",
        when=lambda result: result == "x",
        effect=Raises("already in a computational graph"),
        workaround="Return `x * 1`.",
        script=_CUSTOM.format("y", "write", "x.attach_grad()"),
    ),
]
