"""Loops and branches, as the Python functions trace them. Each case is an expression."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import entry, leaves
from opcfg.numerics.arrays import Array
from opcfg.spec import DROP, Op, constant, normal

_ARRAYS = {
    "a": normal(3, 2),
    "b": normal(3, 2),
    "cube": normal(3, 3, 2),
    "p": normal(2),
    "q": normal(2),
    "w": normal(2),
    "zero": constant([0], role="index"),
    "one": constant([1], role="index"),
}

_FOREACH = {
    "scan": "foreach(lambda x, s: (x * s, s + x), a, p)",
    "two-data": "foreach(lambda x, s: (x[1] * s - x[0], s * x[0]), [a, b], p)",
    "same-data": "foreach(lambda x, s: (x[1] * s - x[0], s * x[0]), [a, a], p)",
    "unused-data": "foreach(lambda x, s: (x[1] * s, s + x[1]), [a * 2, a], p)",
    "two-outputs": "foreach(lambda x, s: ([x * s, x - s], s + x), a, p)",
    "no-outputs": "foreach(lambda x, s: ([], s * x), a, p)",
    "no-states": "foreach(lambda x, s: (x * x, []), a, [])",
    "output-is-data": "foreach(lambda x, s: (x, s * x), a, p)",
    "output-is-state": "foreach(lambda x, s: (x * s,) * 2, a, p)",
    "states": "foreach(lambda x, s: (x * s[0], [s[0] + x, s[1] * s[0]]), a, [p, q])",
    "last-state-first": "foreach(lambda x, s: (x * s[1], [s[0] + x, s[1] * s[0]]), a, [p, q])",
    "swapped-states": "foreach(lambda x, s: (x * s[0], [s[1], s[0]]), a, [p, q])",
    "kept-state": "foreach(lambda x, s: (x * s[0], [s[0], s[1] + x]), a, [p, q])",
    "unused-state": "foreach(lambda x, s: (x * s[1], [x * 2, s[1] + x]), a, [p * 2, p])",
    "same-states": "foreach(lambda x, s: (x * s[0], [s[0] + x, s[1] * s[0]]), a, [p, p])",
    "equal-new-states": "foreach(lambda x, s: (x * s[0], [s[1] * x] * 2), a, [p, q])",
    "closure": "foreach(lambda x, s: (x * w, s * x + w), a, p)",
    "computed-closure": "(lambda v: foreach(lambda x, s: (x * v, s * x), a, p))(w * 2)",
    "nested": "foreach(lambda y, t: foreach(lambda x, s: (x * s, s + x), y, t), cube, p)",
    "in-a-row": "foreach(lambda x, s: (x - s, s * x), *foreach(lambda x, s: (x * s, s + x), a, p))",
    "branch": "foreach(lambda x, s: (cond(s, lambda u: u * u, lambda u: -u, [x]), s - 1), a, one)",
}


def _counted(step: str, test: str = "i < 3", states: str = "p") -> str:
    """Where there are outputs it makes all its three steps, so that none is left unwritten."""
    names = "i, s, t" if "," in states else "i, s"
    return f"while_loop(lambda {names}: {test}, lambda {names}: ({step}), [zero, {states}], 3)"


_WHILE_LOOP = {
    "count": _counted("s * 2, [i + 1, s * s]"),
    "cut-short": _counted("-s, [i + 1, s * s]", "i < 9"),
    "no-outputs": _counted("[], [i + 1, s * s]", "i < 2"),
    "no-steps": _counted("[], [i + 1, s * s]", "i < 0"),
    "fraction": _counted("[], [i + 1, s * s]", "1.5 - i / 2"),
    "output-is-state": _counted("s, [i + 1, s * s]"),
    "closure": _counted("s * w, [i + 1, s + w]"),
    "states": _counted("s * t, [i + 1, s + t, t * s]", states="p, q"),
    "last-state-first": _counted("t - s, [i + 1, s + t, t * s]", states="p, q"),
    "swapped-states": _counted("s * 2, [i + 1, t, s]", states="p, q"),
    "kept-state": _counted("s * t, [i + 1, s, t + s]", states="p, q"),
    "same-states": _counted("s * t, [i + 1, s + t, t * s]", states="p, p"),
    "two-outputs": _counted("[s * t, s - t], [i + 1, s + t, t * s]", states="p, q"),
    "counter-last": "while_loop(lambda s, i: i < 2, lambda s, i: ([], [-s, i + 1]), [p, zero], 3)",
    "trained-test": "while_loop(lambda s: s.sum() < 99, lambda s: ([], [s * 2]), [p], 3)",
}
_COND = {
    "then": "cond(one, lambda u, v: u * v, lambda u, v: v - u, [p, q])",
    "else": "cond(zero, lambda u, v: u * v, lambda u, v: v - u, [p, q])",
    "fraction": "cond(one / 2, lambda u, v: u * v, lambda u, v: v - u, [p, q])",
    "negative": "cond(-one, lambda u, v: u * v, lambda u, v: v - u, [p, q])",
    "own-inputs": "cond(zero, lambda u, v: u * u, lambda u, v: v * v, [p, q])",
    "same-inputs": "cond(one, lambda u, v: u * v, lambda u, v: v - u, [p, p])",
    "passed-on": "cond(one, lambda u, v: u, lambda u, v: v, [p, q])",
    "two-outputs": "cond(zero, lambda u, v: [u * v, -u], lambda u, v: [v - u, v * v], [p, q])",
    "equal-outputs": "cond(one, lambda u, v: [u * v] * 2, lambda u, v: [v - u, -v], [p, q])",
    "closure": "cond(one, lambda u: u * w, lambda u: u - w, [p])",
    "named": "cond(one, lambda u: u * u, lambda u: -u, [p], name='predict')",
    "nested": "cond(one, lambda u, z: cond(z, lambda v: -v, lambda v: v * v, [u]), "
    "lambda u, z: u * 2, [p, zero])",
}

# The two packages' `cond` differ, so each gets a wrapper that takes an array as its condition.
_FUNCTIONS = {
    "npx": """
foreach, while_loop = mx.npx.foreach, mx.npx.while_loop
def cond(test, then, otherwise, inputs, **named):
    branches = (lambda _, *x: then(*x)), (lambda _, *x: otherwise(*x))
    return mx.npx.cond(lambda first, *_: first, *branches, [test, *inputs], **named)
""",
    "nd.contrib": """
package = getattr(mx, "nd", mx).contrib
foreach, while_loop = package.foreach, package.while_loop
def cond(test, then, otherwise, inputs, name=None):
    return package.cond(test, lambda: then(*inputs), lambda: otherwise(*inputs))
""",
}
_EVALUATED = "eval(call, dict(keywords, foreach=foreach, while_loop=while_loop, cond=cond))"


def _stacked(steps: list[Any]) -> Any:
    if steps and not isinstance(steps[0], list):
        return np.stack(steps)
    return [np.stack(column) for column in zip(*steps, strict=True)]


def foreach(body: Callable[..., Any], data: Any, states: Any) -> tuple[Any, Any]:
    outputs = []
    for row in map(list, zip(*data, strict=True)) if isinstance(data, list) else data:
        output, states = body(row, states)
        outputs.append(output)
    return _stacked(outputs), states


def while_loop(
    test: Callable[..., Array], body: Callable[..., Any], states: list[Array], most: int
) -> tuple[Any, Any]:
    outputs: list[Any] = []
    while len(outputs) < most and (test(*states) != 0).all():
        output, states = body(*states)
        outputs.append(output)
    return _stacked(outputs), states


def cond(
    test: Array, then: Callable[..., Any], otherwise: Any, inputs: list[Array], name: str = ""
) -> Any:
    return (then if (test != 0).all() else otherwise)(*inputs)


def in_python(call: str, **arrays: Array) -> list[Array]:
    return leaves(eval(call, dict(arrays, foreach=foreach, while_loop=while_loop, cond=cond)))


def _entry(package: str, name: str, calls: dict[str, str]) -> Op:
    def arrays(call: str) -> dict[str, Any]:
        return {k: x if re.search(rf"\b{k}\b", call) else DROP for k, x in _ARRAYS.items()}

    first, *_ = calls.values()
    own = {key: x for key, x in arrays(first).items() if x is not DROP}
    target = f"{package}.{name}"
    return entry(
        target,
        " ".join(["call", *(f"{key}!" for key in own)]),
        _FUNCTIONS[package] + _EVALUATED,
        front={"arrays": package[:2], "target": target, "hybridizes": True, "records": True},
        reference=in_python,
        returns=lambda: "float32",
        dtypes=["float32"],
        variations={
            label: {
                "call": call,
                **{k: x for k, x in arrays(call).items() if k in own or x is not DROP},
            }
            for label, call in list(calls.items())[1:]
        },
        table={"call": first, **own},
    )


ENTRIES = [
    _entry(package, name, calls)
    for package in _FUNCTIONS
    for name, calls in {"foreach": _FOREACH, "while_loop": _WHILE_LOOP, "cond": _COND}.items()
]
