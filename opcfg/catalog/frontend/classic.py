"""The functions of `mx.nd` that have Python code of their own. A block calls those of `mx.sym`."""

from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import FLOATS, entry
from opcfg.catalog.frontend.values import LONG, NUMBER, above_one, ties
from opcfg.spec import ACCUMULATING, EXACT, POINTWISE, Op, constant, each, normal, uniform


def function(name: str, signature: str, like: str, **stated: Any) -> Op:
    """`like` is the same call in NumPy."""
    required = [word for word in signature.partition(";")[0].split() if not word.endswith("!")]
    arguments = ", ".join([stated.pop("passing", ", ".join(required)), "**keywords"])
    return entry(
        f"nd.{name}",
        signature,
        f"getattr(mx, 'nd', mx).{name}({arguments})",
        like=like,
        front={"arrays": "nd", "target": f"nd.{name}", "hybridizes": True, "records": True},
        **{"dtypes": FLOATS, "accuracy": EXACT, **stated},
    )


def _binary(name: str, in_numpy: str, x: Any, y: Any, numbers: Any) -> Op:
    """A truth value is a number in the operand's dtype."""
    return function(
        name,
        "x y",
        f"np.{in_numpy}(x, y).astype(np.result_type(x, y))",
        x=x,
        y=y,
        accuracy=POINTWISE,
        variations={"number-right": {"y": numbers}, "number-left": {"x": numbers}},
    )


_ARITHMETIC = {name: name for name in ("add", "subtract", "multiply", "maximum", "minimum")}
_POSITIVE = {"divide": "divide", "true_divide": "divide", "modulo": "mod", "power": "power"}
_TESTS = {
    **{name: name for name in ("equal", "not_equal", "greater", "greater_equal")},
    **{name: name for name in ("logical_and", "logical_or", "logical_xor")},
    "lesser": "less",
    "lesser_equal": "less_equal",
}
_SPECIAL = constant([[1.5, np.nan, -np.inf], [0, np.inf, -2]])
_MADE: dict[str, Any] = {"dtypes": ["float32"], "dtype": each("float64", "int32")}

ENTRIES = [
    *(_binary(*names, normal(3, 4), normal(3, 4), NUMBER) for names in _ARITHMETIC.items()),
    *(
        _binary(*names, above_one(3, 4), above_one(3, 4), each(2.5, 2, LONG))
        for names in _POSITIVE.items()
    ),
    *(_binary(*names, ties(3, 4), ties(3, 4), each(1, 0, 0.5)) for names in _TESTS.items()),
    *(
        function(f"contrib.{name}", "x", f"np.{name}(x).astype(x.dtype)", x=_SPECIAL)
        for name in ("isinf", "isnan", "isfinite")
    ),
    function(
        "moveaxis",
        "a source destination",
        "np.moveaxis(a, source, destination)",
        source=each(0, -1),
        destination=each(2, -2),
        variations={"several": {"source": (0, 1), "destination": (-1, 0)}},
    ),
    function(
        "concatenate",
        "arrays; axis",
        "np.concatenate(arrays, **keywords)",
        passing="list(arrays)",
        axis=each(1, -1, -2),
    ),
    function(
        "split_v2",
        "x sections; axis",
        "np.split(x, sections, **keywords)",
        x=normal(4, 6),
        sections=each(2, (1, 3), (1,)),
    ),
    function(
        "histogram",
        "x bins; range",
        "np.histogram(x, bins, **keywords)",
        x=uniform(20, low=-0.95, high=2.95, role="index"),
        bins=4,
        range=(-1.0, 3.0),
        accuracy=POINTWISE,
    ),
    function(
        "full",
        "shape value; dtype",
        "np.full(shape, value, keywords.get('dtype', 'float32'))",
        shape=each((2, 3), 4),
        value=each(2.5, LONG),
        variations={
            "tenth": {"value": 0.1, "dtype": "float64"},
            "odd": {"value": 2**24 + 1, "dtype": "int32"},
        },
        **_MADE,
    ),
    function("eye", "N; M k dtype", "np.eye(N, **keywords)", N=3, M=each(4, 2), **_MADE),
    function(
        "arange",
        "start stop; step dtype",
        "np.arange(start, stop, **keywords)",
        start=each(1, -3),
        stop=each(11, 7.5),
        step=2,
        variations={"down": {"stop": -4, "step": each(-2, -0.5)}},
        **_MADE,
    ),
    function(
        "linspace",
        "start stop num; endpoint",
        "np.linspace(start, stop, num, **keywords)",
        start=each(1, -LONG),
        stop=6,
        num=each(5, 1),
        dtypes=["float32"],
        accuracy=ACCUMULATING,
    ),
]
