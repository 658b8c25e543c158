"""The functions of `mx.np`, against NumPy's of the same names."""

from functools import partial
from typing import Any

import numpy as np

from opcfg.catalog.frontend.calls import FLOATS, NUMBERS, entry, functions
from opcfg.catalog.frontend.values import (
    AXES,
    LONG,
    NUMBER,
    WIDER,
    above_one,
    distinct,
    places,
    ties,
    truths,
)
from opcfg.spec import EXACT, POINTWISE, UNIT_SCALE, Op, Tensor, constant, each, normal, uniform

exact = partial(functions, accuracy=EXACT)
real = partial(functions, dtypes=FLOATS)
# These hand their arrays to NumPy, or give Python values, so no block can hold them.
eager = partial(functions, hybridizes=False)
exact_eager = partial(eager, accuracy=EXACT)
real_eager = partial(eager, dtypes=FLOATS)

WHOLE = ("int32", "int64", "bool")
SPECIAL = constant([[1.5, np.nan, -np.inf], [0, np.inf, -2]])
_HOLES = np.indices((2, 3, 4)).sum(axis=0) % 4 == 1
WITH_NAN = Tensor((2, 3, 4), lambda rng, size: np.where(_HOLES, np.nan, rng.normal(size=size)))
RISING = constant([-2, -1, 0, 1, 3])
METHODS = each("lower", "higher", "midpoint", "nearest")


def _unary(names: str, array: Tensor, number: float, **stated: Any) -> list[Op]:
    x = each(array=array, number=number)
    return functions(names, "x; out", x=x, **{"accuracy": POINTWISE, "dtypes": FLOATS, **stated})


def _binary(
    names: str, left: Tensor, right: Tensor, numbers: Any = NUMBER, **stated: Any
) -> list[Op]:
    first = numbers.options[0][1]
    variations = {
        "number-right": {"x2": numbers},
        "number-left": {"x1": numbers},
        "numbers": {"x1": first + 4, "x2": first},
    }
    facts = {"accuracy": POINTWISE, "mixed": True, **stated}
    return functions(names, "x1 x2; out", x1=left, x2=right, variations=variations, **facts)


ELEMENTWISE = [
    *_unary(
        "arcsinh arctan asinh atan cbrt cos cosh exp expm1 sin sinh tan tanh", normal(3, 4), 0.5
    ),
    *_unary("deg2rad degrees rad2deg radians", normal(3, 4), 0.5),
    *_unary("acos arccos arcsin arctanh asin atanh", uniform(3, 4, low=-0.9, high=0.9), 0.5),
    *_unary("acosh arccosh log log10 log1p log2 reciprocal sqrt", above_one(3, 4), 2.5),
    *_unary("ceil fabs fix floor rint trunc", normal(3, 4, scale=3), -2.75, accuracy=EXACT),
    *_unary("abs absolute negative positive sign square", normal(3, 4), -2.5, dtypes=NUMBERS),
    *_unary("bitwise_invert bitwise_not invert", ties(3, 4), 5, dtypes=WHOLE, accuracy=EXACT),
    *_unary("logical_not", ties(3, 4), 0, dtypes=(*NUMBERS, "bool")),
    *_unary("isfinite isinf isnan isneginf isposinf", SPECIAL, -np.inf),
    *_binary("add multiply subtract", normal(3, 4), normal(4)),
    *_binary("fmax fmin maximum minimum", normal(3, 4), normal(4)),
    *_binary("divide floor_divide fmod mod remainder true_divide", normal(3, 4), above_one(4)),
    *_binary("pow power", above_one(3, 4), above_one(4), each(2.5, 2, LONG)),
    *_binary("arctan2 atan2 copysign hypot", normal(3, 4), normal(4), dtypes=FLOATS),
    *_binary("logaddexp", normal(3, 4), normal(4), dtypes=FLOATS, accuracy=UNIT_SCALE),
    *_binary(
        "equal greater greater_equal less less_equal not_equal",
        ties(3, 4),
        ties(4),
        each(1, 0.5, -1.5),
    ),
    *_binary("logical_and logical_or logical_xor", ties(3, 4), ties(4), each(0, 0.5, 2)),
    *_binary(
        "bitwise_and bitwise_or bitwise_xor",
        ties(3, 4),
        ties(4),
        each(6, -3),
        dtypes=WHOLE,
        accuracy=EXACT,
    ),
    *_binary(
        "gcd lcm",
        ties(3, 4, low=-20, high=20),
        ties(4, low=-9, high=9),
        each(6, -4),
        dtypes=WHOLE[:2],
        accuracy=EXACT,
    ),
    *_binary(
        "bitwise_left_shift bitwise_right_shift",
        ties(3, 4, low=-20, high=20),
        ties(4, low=0),
        each(2, 9),
        dtypes=WHOLE[:2],
        accuracy=EXACT,
    ),
    *real(
        "ldexp",
        "matrix n; out",
        n=each(array=ties(4), number=3),
        like="matrix * 2.0**n",
        variations={"number-left": {"matrix": 2.5}},
    ),
    *functions("around round round_", "x; decimals out", x=normal(3, 4, scale=30), dtypes=FLOATS),
    *exact(
        "clip",
        "matrix low high; out",
        matrix=normal(4, 8, scale=3),
        low=each(number=-0.5, none=None, long=-LONG),
        high=each(number=1.5, none=None),
    ),
    *real(
        "nan_to_num",
        "x; nan posinf neginf",
        x=SPECIAL,
        nan=2.5,
        posinf=7.5,
        neginf=-0.1,
        only_if=lambda posinf=None, neginf=None: posinf and neginf,
        accuracy=EXACT,
        variations={"all": {"nan": 0.1, "posinf": 7, "neginf": -7}},
    ),
    *exact(
        "where",
        "condition x y",
        condition=each(mask=truths(3, 4), numbers=ties(3, 4), row=truths(4)),
        x=each(array=normal(3, 4), fraction=2.5, whole=2, long=LONG),
        y=each(array=normal(4), fraction=2.5, whole=2),
        variations={"numbers": {"x": each(2.5, 2), "y": -3}},
    ),
    *real_eager(
        "float_power heaviside", "x1 x2", x1=above_one(3, 4), x2=each(array=normal(4), number=2.5)
    ),
    *eager("divmod", "matrix divisor", divisor=each(array=above_one(4), number=2.5)),
    *real_eager("frexp i0 modf real signbit", "matrix"),
    *exact_eager("spacing", "matrix", dtypes=["float64"]),
    *real_eager("unwrap", "x; axis discont", x=normal(3, 4, scale=5), discont=5.0),
    *eager("allclose isclose", "x y; rtol atol", x=ties(3, 4), y=ties(4), rtol=0.6, atol=9.5),
    *exact_eager(
        "array_equal array_equiv",
        "x y",
        x=constant([[1, 2], [1, 2]]),
        y=each(same=constant([[1, 2], [1, 2]]), row=constant([1, 2]), other=constant([2, 1])),
    ),
]

REDUCTIONS = [
    *functions(
        "mean prod product",
        "a; axis dtype keepdims out",
        axis=AXES,
        dtype=WIDER,
        a=uniform(2, 3, 4, low=-0.6, high=0.6),
    ),
    *functions(
        "sum",
        "a; axis dtype keepdims initial where out",
        axis=AXES,
        dtype=WIDER,
        initial=each(2, 2.5),
        where=truths(2, 3, 4),
        dtypes=(*NUMBERS, "bool", "int8"),
    ),
    *real(
        "std var",
        "a; axis dtype keepdims ddof correction out",
        axis=AXES,
        dtype=WIDER,
        ddof=1,
        correction=1,
        variations={"ddof+correction": {"ddof": 2}},
    ),
    *exact("amax amin max min", "a; axis keepdims out", axis=AXES),
    *exact("all any sometrue", "tied; axis keepdims out", axis=AXES, dtypes=(*NUMBERS, "bool")),
    *exact_eager("alltrue count_nonzero ptp", "tied; axis keepdims", axis=AXES),
    *exact("argmax argmin", "tied; axis keepdims out"),
    *functions("cumsum", "a; axis dtype out", dtype=WIDER, dtypes=(*NUMBERS, "bool")),
    *eager("cumprod", "a; axis dtype", dtype=WIDER, a=uniform(2, 3, 4, low=-0.6, high=0.6)),
    *real(
        "average",
        "a; axis weights returned out",
        axis=AXES,
        weights=above_one(2, 3, 4),
        returned=True,
        variations={"vector": {"axis": 1, "weights": above_one(3)}},
    ),
    *functions("median", "a; axis keepdims out", axis=AXES),
    *real(
        "percentile",
        "a q; axis interpolation keepdims out",
        axis=AXES,
        q=each(number=30, array=constant([10, 70], dtype="float32", role="index")),
        interpolation=METHODS,
    ),
    *real(
        "quantile",
        "a q; axis interpolation keepdims out",
        axis=AXES,
        q=each(number=0.3, array=constant([0.125, 0.625], dtype="float32", role="index")),
        interpolation=METHODS,
    ),
    *real_eager("nanmax nanmedian nanmin nanprod nansum", "a; axis keepdims", a=WITH_NAN),
    *real_eager("nanstd nanvar", "a; axis ddof keepdims", a=WITH_NAN, ddof=1, axis=2),
    *real_eager("nanargmax nanargmin nancumprod nancumsum", "a; axis", a=WITH_NAN),
    *real_eager("nanpercentile nanquantile", "a q; axis keepdims", a=WITH_NAN, q=0.3),
    *functions("diff", "a; n axis prepend append", n=each(2, 0), prepend=1, append=2),
    *functions(
        "ediff1d",
        "matrix; to_end to_begin",
        to_end=each(number=7, array=normal(2)),
        to_begin=each(number=-7, array=normal(3)),
    ),
    *functions(
        "trace",
        "a; offset axis1 axis2 out",
        axis2=2,
        axis1=2,
        only_if=lambda axis1=0, axis2=1: axis1 != axis2,
    ),
    *real_eager("trapz", "a; dx axis", dx=0.5),
    *real_eager("corrcoef cov", "matrix; y rowvar", y=normal(3, 4), rowvar=False),
    *functions(
        "bincount",
        "x; weights minlength",
        x=places(9, high=4),
        weights=normal(9),
        minlength=each(7, 2),
        dtypes=FLOATS,
    ),
    *real(
        "histogram",
        "x bins; range weights density",
        x=uniform(20, low=-0.95, high=2.95),
        bins=each(count=4, edges=constant([-1, 0, 0.5, 3])),
        range=each((-1.0, 3.0), whole=(-1, 3)),
        weights=normal(20),
        density=True,
        variations={"edges-alone": {"bins": constant([0, 1, 2])}},
    ),
    *real_eager("histogram2d", "vector other; bins", bins=3),
    *real_eager("histogram_bin_edges", "vector; bins range", bins=3, range=(-1, 2)),
    *real_eager("histogramdd", "matrix; bins", matrix=normal(6, 2), bins=3),
]

ORDERING = [
    *exact(
        "argsort sort",
        "x; axis descending stable kind",
        axis=each(1, 0, -2, None),
        x=distinct(2, 3, 4),
        descending=True,
        stable=True,
        kind="stable",
    ),
    *exact_eager("msort", "matrix"),
    *exact_eager("argpartition partition", "x kth; axis", x=distinct(3, 4), kth=1),
    *exact_eager("lexsort", "keys", keys=ties(2, 6)),
    *exact_eager("searchsorted", "rising tied; side", rising=RISING, side="right"),
    *exact_eager("digitize", "tied rising", rising=RISING),
    *exact(
        "unique",
        "x; return_index return_inverse return_counts axis",
        x=ties(6, 2, low=0, high=2),
        return_index=True,
        return_inverse=True,
        return_counts=True,
        axis=each(0, 1, -1),
    ),
    *exact_eager("unique_all unique_inverse unique_values", "tied"),
    *exact("nonzero flatnonzero", "tied", dtypes=(*NUMBERS, "bool")),
    *exact_eager("argwhere", "tied"),
    *exact_eager("in1d isin", "tied y; invert", y=ties(2), invert=True),
    *exact_eager(
        "intersect1d setdiff1d setxor1d union1d",
        "x y",
        x=constant([3, 1, 1, 4]),
        y=constant([4, 0, 3]),
    ),
    *exact_eager("trim_zeros", "x; trim", x=constant([0, 0, 1, 0, 2, 0]), trim=each("f", "b")),
]

SECTIONS = each(2, (1, 3), (1, 9), (-1,), [2, 2])
SHAPES = [
    *exact("reshape", "a newshape; order", newshape=each((4, 6), -1, 24, (2, -1), [6, 4])),
    *exact("ravel", "a; order"),
    *exact("copy fliplr flipud", "a"),
    *exact("atleast_1d atleast_2d atleast_3d", "x", x=each(normal(5), normal(()), normal(3, 4))),
    *exact("expand_dims", "a place", place=each(1, 0, -1, 3)),
    *exact("squeeze", "x; axis", x=normal(1, 3, 1), axis=each(0, -1, (0, 2))),
    *exact("permute_dims transpose", "a; axes", axes=each((1, 2, 0), (-1, 0, 1), [0, 2, 1], None)),
    *exact("swapaxes", "a first second", first=each(0, -2), second=each(2, -1, 0)),
    *exact(
        "moveaxis",
        "a source destination",
        source=each(0, -1),
        destination=each(2, -2),
        variations={"several": {"source": (0, 1), "destination": (-1, 0)}},
    ),
    *exact("rollaxis", "a place; start", place=each(2, 0, -1), start=each(1, 3, -1)),
    *exact("flip", "a; axis out", axis=AXES),
    *exact(
        "roll",
        "a shift; axis",
        shift=each(1, -2, 29),
        variations={"several": {"shift": each((1, 2), 1), "axis": (2, 1)}},
    ),
    *exact("rot90", "a; k axes", k=each(3, 2, -1, 0, 5), axes=each((2, 1), (0, -1))),
    *exact("broadcast_to", "x shape", x=each(array=normal(3, 1), number=2.5), shape=(2, 3, 4)),
    *exact("broadcast_arrays", "x y", x=normal(3, 1), y=normal(4)),
    *exact("tile", "matrix reps", reps=each(2, (2, 1), (2, 1, 2), [1, 2], 0)),
    *exact(
        "repeat",
        "matrix repeats; axis",
        repeats=each(2, 1, 0),
        variations={"each-its-own": {"repeats": [2, 0, 1], "axis": 0}},
    ),
    *exact("resize", "matrix new_shape", new_shape=each((2, 3), (5, 5), 7)),
    *exact("concat concatenate", "arrays; axis out", axis=each(1, -1, None), mixed=True),
    *exact("stack", "arrays; axis out", axis=each(1, 2, -1)),
    *exact(
        "column_stack dstack hstack row_stack vstack",
        "arrays",
        arrays=each(matrices=(normal(3, 4), normal(3, 4)), vectors=(normal(3), normal(3))),
    ),
    *exact("append", "matrix values; axis", values=normal(3, 4)),
    *exact("split", "x sections; axis", x=normal(4, 6), sections=SECTIONS),
    *exact("array_split", "x sections; axis", x=normal(5, 7), sections=each(3, 7, (1, 3), [2, 9])),
    *exact("dsplit hsplit vsplit", "x sections", x=normal(4, 6, 4), sections=SECTIONS),
    *exact(
        "delete",
        "matrix obj; axis",
        axis=each(0, 1, -1),
        obj=each(
            one=1,
            last=-1,
            slice=slice(0, 3, 2),
            backwards=slice(None, None, -2),
            array=constant([2, 0], dtype="int64", role="index"),
            negative=constant([-1, 0], dtype="int64", role="index"),
        ),
    ),
    *exact(
        "insert",
        "vector obj values",
        obj=each(
            one=1,
            last=-1,
            slice=slice(0, 3, 2),
            array=constant([3, 0], dtype="int64", role="index"),
        ),
        values=each(array=normal(2), fraction=2.5, long=LONG),
        variations={"axis": {"vector": normal(3, 2), "axis": each(0, -2)}},
    ),
    *exact(
        "pad",
        "matrix pad_width; mode constant_values",
        pairs=False,
        pad_width=each(((1, 2), (2, 1)), 1, (1, 2), nested=((1, 2),), alone=(2,)),
        mode=each("edge", "reflect", "symmetric", "maximum", "minimum", "wrap", "mean"),
        constant_values=each(2, 2.5, LONG, (1, 2)),
        variations={
            "odd": {"mode": each("reflect", "symmetric"), "reflect_type": "odd"},
            "stat_length": {"mode": each("maximum", "minimum"), "stat_length": 1},
        },
    ),
    *exact("diag diagflat", "x; k", x=each(normal(3, 4), normal(3))),
    *exact(
        "diagonal",
        "a; offset axis1 axis2",
        axis2=2,
        axis1=each(2, -1),
        only_if=lambda axis1=0, axis2=1: axis1 != axis2,
    ),
    *exact("tril triu", "x; k", x=each(normal(3, 4), normal(2, 3, 4), normal(3))),
    *exact(
        "take",
        "a chosen; axis mode out",
        mode=each("clip", "wrap"),
        chosen=each(array=places(2, 2, high=2), negative=places(3, low=-2, high=0)),
        variations={
            "outside": {
                "chosen": constant([-30, 1, 30], dtype="int64", role="index"),
                "mode": each("clip", "wrap"),
            }
        },
    ),
    *exact_eager("take_along_axis", "a chosen place", chosen=places(2, 2, 4, high=3), place=1),
    *exact_eager("choose", "chosen arrays", chosen=places(3, 4, high=2)),
    *exact_eager("compress", "mask matrix; axis", mask=truths(3), axis=each(0, 1)),
    *exact_eager("extract", "mask matrix", mask=truths(3, 4)),
    *exact_eager(
        "select",
        "masks arrays; default",
        passing="list(masks), list(arrays)",
        masks=(truths(3, 4), truths(3, 4)),
        default=7,
    ),
    *eager("piecewise", "matrix", passing="matrix, [matrix < 0], [-1, 2]"),
    *eager("apply_along_axis", "a place", passing="lambda row: row[::-1] * 2, place, a", place=1),
    *eager(
        "apply_over_axes", "a axes", passing="lambda x, axis: x.sum(axis), a, axes", axes=(0, 2)
    ),
    *exact_eager("ndim shape size", "a"),
    *exact_eager(
        "may_share_memory shares_memory",
        "a b view",
        passing="a[1:], {'same': a, 'other': b, 'before': a[:1]}[view]",
        view=each("same", "other", "before"),
    ),
    entry(
        "np.fill_diagonal",
        "x value; wrap",
        "x = x.copy()\nmx.np.fill_diagonal(x, value, **keywords)\nx",
        front={"target": "np.fill_diagonal"},
        x=normal(7, 3),
        value=each(2.5, 2, 0.1, [1, 2]),
        wrap=True,
        accuracy=EXACT,
    ),
]

made = partial(functions, dtypes=["float32"])
made_exactly = partial(made, accuracy=EXACT)
CREATION = [
    *made_exactly("ones zeros", "shape; dtype order", dtype=each("float64", "int32", "bool")),
    *made_exactly(
        "full",
        "shape value; dtype out",
        dtype=each("float64", "int32", "bool"),
        value=each(fraction=2.5, long=LONG, truth=True, array=normal(3)),
        variations={
            "tenth": {"value": 0.1, "dtype": "float64"},
            "large": {"value": 2**53 + 1, "dtype": "int64"},
        },
    ),
    *exact("ones_like zeros_like", "a; dtype order out"),
    *exact("full_like", "a value; dtype out", value=each(2.5, 2, LONG, True)),
    *[
        entry(
            f"np.{name}",
            f"{first}; dtype",
            f"mx.np.zeros_like(mx.np.{name}({first}, **keywords))",
            front={"target": f"np.{name}"},
            accuracy=EXACT,
        )
        for name, first in (("empty", "shape"), ("empty_like", "a"))
    ],
    *exact_eager(
        "array asarray",
        "source; dtype",
        source=each(array=normal(3, 4), list=[[1.5, 2], [3, 4]], whole=[1, 2], number=2.5),
        variations={
            "tenth": {"source": [0.1], "dtype": "float64"},
            "large": {"source": [2**53 + 1], "dtype": "int64"},
        },
    ),
    *made(
        "arange",
        "start; stop step dtype",
        start=each(5, LONG, 0),
        stop=each(11, 7.5, -1),
        step=each(2, 0.5),
        dtype=each("float64", "int32"),
        only_if=lambda step=None, stop=None: stop or not step,
        variations={
            "down": {"stop": -2, "step": each(-2, -0.5)},
            "tenth": {"stop": 5.55, "step": 0.1, "dtype": "float64"},
            "large": {"start": 2**24 + 1, "stop": 2**24 + 4, "dtype": "int64"},
        },
    ),
    *made(
        "linspace",
        "start stop; num endpoint retstep dtype",
        start=each(1, -LONG),
        stop=6,
        num=each(5, 1, 0),
        retstep=True,
        dtype=each("float64", "int32"),
        variations={"tenth": {"start": 0.1, "dtype": "float64"}},
    ),
    *made(
        "logspace",
        "start stop; num endpoint base dtype",
        start=each(-1, 0.1),
        stop=2,
        num=each(5, 1),
        base=each(2, 2.5),
        dtype="float64",
    ),
    *made_exactly("eye tri", "N; M k dtype", N=each(3, 0), M=each(4, 2, 0)),
    *made_exactly("identity", "n; dtype", n=each(3, 0)),
    *made_exactly("indices", "dimensions; dtype", dimensions=each((2, 3), (4,), [2, 1, 2])),
    *made("blackman hamming hanning", "M", M=each(6, 5, 1, 0)),
    *made_exactly("tril_indices triu_indices", "n; k m", n=4, m=each(3, 6)),
    *exact_eager("diag_indices_from", "square"),
    *exact_eager("tril_indices_from triu_indices_from", "matrix; k"),
    *exact_eager("meshgrid", "vector y; indexing sparse", y=normal(3), indexing="ij", sparse=True),
    *exact_eager("ix_", "rows columns", rows=places(2, high=3), columns=places(3, high=3)),
    *made_exactly(
        "unravel_index",
        "chosen shape; order",
        hybridizes=False,
        shape=(2, 3, 4),
        chosen=each(array=places(5, high=24), number=17),
    ),
    *eager("vander", "vector; N increasing", N=3, increasing=True),
    *exact_eager(
        "packbits unpackbits",
        "x; axis",
        x=ties(2, 9, low=0),
        dtypes=["uint8"],
        passing="x.astype('uint8')",
    ),
]

PRODUCT_SHAPES = {
    "vectors": {"x": normal(4), "y": normal(4)},
    "matrix-vector": {"y": normal(4)},
    "vector-matrix": {"x": normal(4)},
    "batches": {"x": normal(2, 3, 4), "y": normal(2, 4, 2)},
}
PRODUCTS = [
    *real("dot matmul", "x y; out", x=normal(3, 4), y=normal(4, 2), variations=PRODUCT_SHAPES),
    *real("inner kron outer", "matrix y", y=each(normal(2, 4), normal(4))),
    *real("vdot", "a b"),
    *real(
        "tensordot",
        "a y; axes",
        y=normal(3, 4, 2),
        axes=each(0, (1, 0), ((0, 2), (2, 1)), ([-1], [1])),
    ),
    *real(
        "cross",
        "x y; axisa axisb axisc axis",
        x=normal(3, 3),
        y=normal(3, 3),
        axisa=0,
        axisb=0,
        axisc=0,
        axis=0,
        variations={"plane": {"x": normal(4, 2), "y": each(normal(4, 2), normal(4, 3))}},
    ),
    *real(
        "einsum",
        "subscripts x y; optimize out",
        x=normal(3, 3),
        y=normal(3, 3),
        optimize=True,
        subscripts=each(
            product="ij,jk->ik",
            implicit="kj,ji",
            diagonal="ii,ij->j",
            ellipsis="...j,...j->...",
            outer="ij,kl->ljik",
            spaces="ij, jk -> ki",
        ),
    ),
    *real_eager("correlate", "vector y; mode", y=normal(3), mode=each("full", "same")),
    *real("polyval", "vector matrix"),
    *real_eager("polyadd polymul polysub", "vector y", y=above_one(3)),
    # The remainder loses its leading zeros, which are exact only if y starts with a power of 2.
    *real_eager("polydiv", "vector y", y=constant([2, 3.3, -1.7])),
    *real_eager("poly", "vector"),
    *real_eager("polyint", "vector; m k", m=2, k=1),
    *real_eager("polyfit", "x vector degree", x=RISING, degree=1),
    *real_eager("roots", "x", x=constant([1, -1, -6])),
    *real(
        "interp",
        "x rising vector; left period",
        x=normal(7, scale=3),
        rising=RISING,
        left=-9.5,
        period=6.5,
        variations={"right": {"right": 9.5}, "number": {"x": 0.5}},
    ),
]


def _of_dtypes(name: str, signature: str, body: str, **stated: Any) -> Op:
    front = {"target": f"np.{name}"}
    return entry(f"np.{name}", signature, body, front=front, accuracy=EXACT, **stated)


TYPES = each("float32", "float64", "float16", "int32", "int8")
DTYPES = [
    _of_dtypes(
        "finfo",
        "kind",
        "info = mx.np.finfo(kind)\ninfo.bits, -np.log2(float(info.eps))",
        kind=each("float32", "float64", "float16"),
    ),
    _of_dtypes(
        "iinfo",
        "kind",
        "info = mx.np.iinfo(kind)\ninfo.bits, info.min, info.max",
        kind=each("int32", "int8", "uint8", "int64"),
    ),
    _of_dtypes(
        "can_cast",
        "source target",
        "mx.np.can_cast(np.dtype(source).type, np.dtype(target).type)",
        source=each("float32", "float64", "float16"),
        target=each("float32", "float64", "float16"),
    ),
    _of_dtypes(
        "result_type",
        "a b",
        "np.dtype(mx.np.result_type(a, b)).itemsize",
        like="np.result_type(a, b).itemsize",
        a=normal(2, dtype="float64"),
        b=normal(2, dtype="float32"),
    ),
    _of_dtypes(
        "promote_types",
        "source target",
        "mx.np.promote_types(source, target).itemsize",
        source=TYPES,
        target="float16",
    ),
    _of_dtypes(
        "min_scalar_type", "number", "mx.np.min_scalar_type(number).itemsize", number=each(9, 300)
    ),
    _of_dtypes("dtype", "source", "mx.np.dtype(source).itemsize", source=TYPES),
]

ENTRIES = [*ELEMENTWISE, *REDUCTIONS, *ORDERING, *SHAPES, *CREATION, *PRODUCTS, *DTYPES]
