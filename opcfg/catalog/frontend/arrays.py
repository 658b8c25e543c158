"""The Python operators and the methods of `mx.np` and `mx.nd` arrays."""

from collections.abc import Iterator
from typing import Any

from opcfg.catalog.frontend.calls import FLOATS, NUMBERS, entry
from opcfg.catalog.frontend.values import (
    AXES,
    NUMBER,
    WIDER,
    above_one,
    distinct,
    places,
    ties,
)
from opcfg.spec import EXACT, POINTWISE, Op, constant, each, normal

CLASSES = {"np": "np.ndarray", "nd": "nd.NDArray"}
DTYPES = {"np": (*NUMBERS, "float16", "int64", "bool"), "nd": (*NUMBERS, "float16", "int64")}
LARGE = 2**53 + 1
"""The first whole number that float64 does not hold."""

_UNRECORDED: dict[str, Any] = {"hybridizes": False, "records": False}
"""For an update in place, or an operand that is NumPy's."""
_SIGNED = {"x": normal(3, 4), "y": normal(4), "numbers": NUMBER}
_DIVIDED = {"x": normal(3, 4, divisor=True), "y": above_one(4), "numbers": each(2.5, 2, -3, 0.5)}
_COMPARED = {"x": ties(3, 4), "y": ties(4), "numbers": each(1, 0.5, -1.5)}
_BITS = {"x": ties(3, 4, low=0, high=9), "y": ties(4, low=0), "numbers": each(2, 5)}
_ARITHMETIC = {
    "add": ("+", _SIGNED),
    "sub": ("-", _SIGNED),
    "mul": ("*", _SIGNED),
    "truediv": ("/", _DIVIDED),
    "mod": ("%", _DIVIDED),
    "pow": ("**", {"x": above_one(3, 4), "y": above_one(4), "numbers": each(2.5, 2)}),
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_BITWISE = {"and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}


def member(kind: str, name: str, signature: str, body: str, **stated: Any) -> Op:
    """`name` may go on after a dot, for another way to reach the same method."""
    method = f"{CLASSES[kind]}.{name.partition('.')[0]}"
    front = {"arrays": kind, "target": method, "hybridizes": stated.pop("hybridizes", True)}
    front["records"] = stated.pop("records", True)
    return entry(f"{CLASSES[kind]}.{name}", signature, body, front=front, operator=method, **stated)


def _binary(kind: str, name: str, sign: str, operands: Any, **facts: Any) -> Iterator[Op]:
    x, y, numbers = operands["x"], operands["y"], operands["numbers"]
    facts = {"accuracy": POINTWISE, "dtypes": DTYPES[kind], **facts}
    own: dict[str, Any] = {"x": x, "y": y, "mixed": kind == "np", **facts}
    variations = {"number": {"y": numbers}}
    if sign in ("+", "-", "==", "&"):
        large = {"x": constant([LARGE - 1, 3], dtype="int64"), "y": LARGE}
        variations |= {"large": large}
    # A classic array keeps its dtype.
    like = "({}).astype(x.dtype)".format if kind == "nd" and name in _ARITHMETIC else str
    plainly, reflected = f"x {sign} y", f"y {sign} x"
    yield member(
        kind, f"__{name}__", "x y", plainly, like=like(plainly), variations=variations, **own
    )
    if name not in _COMPARISONS:
        yield member(
            kind, f"__r{name}__", "x y", reflected, like=like(reflected), x=x, y=numbers, **facts
        )
        # The second result tells whether the array itself has changed.
        body = f"x = same = x.copy()\nx {sign}= y\nx, same"
        yield member(kind, f"__i{name}__", "x y", body, variations=variations, **_UNRECORDED, **own)
    if kind == "np":
        plain = {"x": x, "y": y, "like": f"x {sign} y", **_UNRECORDED, **facts}
        plain["dtypes"] = facts["dtypes"][:1]
        for way, body in (("numpy-left", "x.asnumpy() {} y"), ("numpy-right", "x {} y.asnumpy()")):
            yield member(kind, f"__{name}__.{way}", "x y", body.format(sign), **plain)
        body = f"np.dtype(x.dtype).type(2) {sign} x"
        yield member(
            kind, f"__{name}__.numpy-number", "x", body, **{**plain, "like": f"2 {sign} x"}
        )


def _operators(kind: str) -> Iterator[Op]:
    for name, (sign, operands) in _ARITHMETIC.items():
        yield from _binary(kind, name, sign, operands, dtypes=DTYPES["nd" if sign == "%" else kind])
    for name, sign in _COMPARISONS.items():
        yield from _binary(kind, name, sign, _COMPARED)
    yield member(kind, "__neg__", "a", "-a", dtypes=DTYPES[kind], accuracy=EXACT)
    yield member(kind, "__abs__", "a", "abs(a)", dtypes=DTYPES[kind], accuracy=EXACT)
    eager: dict[str, Any] = {"hybridizes": False, "accuracy": EXACT}
    yield member(kind, "__len__", "a", "len(a)", **eager)
    yield member(kind, "__getitem__.iterate", "a", "list(a)", **eager)
    yield member(
        kind, "__bool__", "x", "bool(x)", x=each(some=constant([2]), none=constant([0])), **eager
    )
    if kind == "np":
        yield from _binary(kind, "floordiv", "//", _DIVIDED)
        for name, sign in _BITWISE.items():
            yield from _binary(
                kind, name, sign, _BITS, dtypes=("int32", "int64", "bool"), accuracy=EXACT
            )
        yield member(kind, "__invert__", "tied", "~tied", dtypes=("int32", "bool"), accuracy=EXACT)
        yield member(kind, "__pos__", "a", "+a", accuracy=EXACT)
        square = {"x": normal(3, 3), "y": normal(3, 3), "dtypes": FLOATS}
        yield member(kind, "__matmul__", "x y", "x @ y", **square)
        body = "x = x.copy()\nx @= y\nx"
        yield member(kind, "__imatmul__", "x y", body, like="x @ y", records=False, **square)
        yield member(kind, "__rmatmul__", "x y", "x.__rmatmul__(y)", like="y @ x", **square)
        for name in ("float", "int"):
            yield member(kind, f"__{name}__", "x", f"{name}(x)", x=constant(-2.75), **eager)
        yield member(
            kind, "__index__", "x", "range(9)[x]", x=constant(3), dtypes=["int64"], **eager
        )
        yield member(kind, "T", "a", "a.T", accuracy=EXACT)


def methods(kind: str, names: str, signature: str, like: str = "", **stated: Any) -> list[Op]:
    """The first argument is the array. In `like`, {} stands for the method's name."""
    array, *others = (w for w in signature.partition(";")[0].split() if not w.endswith("!"))
    arguments = ", ".join([*others, "**keywords"])
    return [
        member(
            kind, name, signature, f"{array}.{name}({arguments})", like=like.format(name), **stated
        )
        for name in names.split()
    ]


_OF_NUMPY = "mx.np.{}(a, **keywords)"
_EXACT: dict[str, Any] = {"accuracy": EXACT}
_EAGER: dict[str, Any] = {"accuracy": EXACT, "hybridizes": False}
_SMALL = normal(2, 3, 4, scale=0.3)

NUMPY_METHODS = [
    *methods("np", "mean prod sum", "a; axis dtype keepdims out", axis=AXES, dtype=WIDER, a=_SMALL),
    *methods(
        "np",
        "std var",
        "a; axis dtype keepdims ddof correction out",
        _OF_NUMPY,
        axis=AXES,
        dtype=WIDER,
        ddof=1,
        correction=1,
        dtypes=FLOATS,
        variations={"ddof+correction": {"ddof": 2}},
    ),
    *methods("np", "max min", "a; axis keepdims out", axis=AXES, **_EXACT),
    *methods("np", "all any", "tied; axis keepdims out", axis=AXES, **_EXACT),
    *methods("np", "argmax argmin", "tied; axis keepdims out", **_EXACT),
    *methods(
        "np",
        "argsort sort",
        "a; axis descending",
        _OF_NUMPY,
        a=distinct(2, 3, 4),
        descending=True,
        **_EXACT,
    ),
    *methods("np", "cumsum", "a; axis dtype out", dtype=WIDER, axis=each(1, 0)),
    *methods(
        "np",
        "astype",
        "a dtype; order copy",
        a=normal(3, 4, scale=3),
        copy=False,
        dtype=each("float64", "int32", "float16", "bool", "int8"),
        **_EXACT,
    ),
    *methods(
        "np",
        "clip",
        "a; min max out",
        min=-0.5,
        max=1.5,
        only_if=lambda min=0, max=0: min or max,
        **_EXACT,
    ),
    *methods("np", "copy flatten", "a; order", **_EXACT),
    *methods("np", "diagonal", "a; offset axis1", axis1=2, **_EXACT),
    *methods("np", "dot", "matrix y; out", y=normal(4, 2), dtypes=FLOATS),
    *methods("np", "nonzero", "tied", **_EXACT),
    *methods("np", "repeat", "a repeats; axis", repeats=2, **_EXACT),
    *methods("np", "reshape", "a newshape; order", newshape=each((4, 6), -1, [2, -1]), **_EXACT),
    *methods("np", "round", "a; decimals out", dtypes=FLOATS),
    *methods("np", "squeeze", "x; axis", x=normal(1, 3, 1), axis=each(0, -1, (0, 2)), **_EXACT),
    *methods("np", "swapaxes", "a first second", first=0, second=each(2, -1), **_EXACT),
    *methods(
        "np",
        "take",
        "a chosen; axis mode",
        chosen=places(2, 2, high=2),
        mode=each("clip", "wrap"),
        **_EXACT,
    ),
    *methods(
        "np", "transpose", "a axes", axes=each((1, 2, 0), (-1, 0, 1), [0, 2, 1], None), **_EXACT
    ),
    *methods("np", "tolist", "vector", **_EAGER),
    *methods("np", "item", "a place", place=each(5, -1, (1, 2, 0)), **_EAGER),
    member("np", "reshape.sizes", "a", "a.reshape(4, -1, 2)", **_EXACT),
    member("np", "transpose.axes", "a", "a.transpose(1, 2, 0), a.transpose()", **_EXACT),
    member("np", "mT", "a", "a.mT", like="a.swapaxes(-1, -2)", **_EXACT),
    *[member(kind, "shape", "a", "a.shape, a.ndim, a.size", **_EAGER) for kind in CLASSES],
    *[
        member(
            kind, "copyto", "a b", "b = b.copy()\na.copyto(b)\nb", like="a", records=False, **_EAGER
        )
        for kind in CLASSES
    ],
]

CLASSIC_METHODS = [
    *methods(
        "nd",
        "max mean min nanprod nansum prod sum",
        "a axis!; keepdims",
        _OF_NUMPY,
        axis=each(1, 0, -1, (0, 2)),
        a=_SMALL,
        dtypes=FLOATS,
    ),
    *methods("nd", "argmax argmin", "a axis!; keepdims", _OF_NUMPY, dtypes=FLOATS, **_EXACT),
    *methods("nd", "argsort sort", "a; axis", _OF_NUMPY, dtypes=FLOATS, **_EXACT),
    *methods(
        "nd",
        "abs ceil floor fix sign square trunc "
        "arctan arcsinh cbrt cos cosh exp expm1 sin sinh tan tanh",
        "a",
        _OF_NUMPY,
        dtypes=FLOATS[:1],
        accuracy=POINTWISE,
    ),
    *methods(
        "nd",
        "arccosh log log10 log1p log2 reciprocal sqrt",
        "a",
        _OF_NUMPY,
        a=above_one(3, 4),
        dtypes=FLOATS[:1],
        accuracy=POINTWISE,
    ),
    *methods("nd", "astype", "a dtype; copy", a=normal(3, 4, scale=3), copy=False, **_EXACT),
    *methods("nd", "clip", "a low high", low=-1, high=2, **_EXACT),
    *methods("nd", "copy asnumpy", "a", "a", **_EAGER),
    *methods("nd", "asscalar", "x", "x[0]", x=normal(1), **_EAGER),
    *methods("nd", "ones_like zeros_like", "a", _OF_NUMPY, **_EXACT),
    *methods("nd", "flatten", "a", "a.reshape(len(a), -1)", **_EXACT),
    *methods("nd", "expand_dims", "a axis!", _OF_NUMPY, axis=each(1, 0, -1, 3), **_EXACT),
    *methods("nd", "flip", "a axis!", _OF_NUMPY, axis=each(1, (0, 2)), **_EXACT),
    *methods("nd", "repeat", "a repeats!; axis", _OF_NUMPY, repeats=2, **_EXACT),
    *methods("nd", "tile", "a reps!", _OF_NUMPY, reps=each((2, 1, 2), (2,)), **_EXACT),
    *methods("nd", "squeeze", "a; axis", _OF_NUMPY, a=normal(1, 3, 1), axis=each(0, -1), **_EXACT),
    *methods("nd", "swapaxes", "a first second", first=0, second=each(2, -1), **_EXACT),
    *methods("nd", "transpose", "a; axes", _OF_NUMPY, axes=(1, 2, 0), **_EXACT),
    *methods("nd", "reshape", "a newshape", newshape=each((4, 6), -1, [2, -1]), **_EXACT),
    *methods(
        "nd",
        "broadcast_to",
        "x shape",
        "np.broadcast_to(x, shape)",
        x=normal(3, 1),
        shape=each((3, 4), (2, 3, 4)),
        **_EAGER,
    ),
    member(
        "nd",
        "reshape.sizes",
        "a",
        "a.reshape(0, -1), a.reshape(-3, 0), a.reshape(-1, 0, reverse=True)",
        like="a.reshape(2, 12), a.reshape(6, 4), a.reshape(6, 4)",
        **_EAGER,
    ),
    member(
        "nd",
        "expand_dims.inplace",
        "a place",
        "a.expand_dims(place, inplace=True)",
        like="np.expand_dims(a, place)",
        place=each(1, -1, -4),
        **_EAGER,
    ),
    member(
        "nd", "flatten.inplace", "a", "a.flatten(inplace=True)", like="a.reshape(2, -1)", **_EAGER
    ),
    member(
        "nd",
        "squeeze.inplace",
        "a; axis",
        "a.squeeze(inplace=True, **keywords)",
        like="a.squeeze(**keywords)",
        a=normal(1, 3, 1),
        axis=each(0, -1, (0, 2)),
        **_EAGER,
    ),
    member("nd", "T", "a", "a.T", **_EAGER),
]

ENTRIES = [*_operators("np"), *_operators("nd"), *NUMPY_METHODS, *CLASSIC_METHODS]
