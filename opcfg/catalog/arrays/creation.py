"""Operators that make a tensor from attributes, or from another's shape."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opcfg.catalog.shared import storages
from opcfg.catalog.shared.templates import WIDE, M, pinned
from opcfg.numerics.arrays import Array, is_float
from opcfg.numerics.reference import require
from opcfg.spec import DROP, EXACT, UNIT_SCALE, Op, derived, dtypes, each, normal, rows

TYPES = ("float32", "float64", "float16", "int32", "int64", "int8", "uint8", "bfloat16")
ALL_TYPES = (*TYPES, *dtypes.LATER, "bool")
SHAPES = {"shape": each((3, WIDE), (), (2, 0))}
CLASSIC_SHAPES = {"shape": each((3, WIDE), (2, 3, 4))}
RANGES = rows(
    up=(1, 9, 2),
    down=(9, 0, -3),
    fractions=(0.5, 3.2, 0.25),
    to_start=(7, DROP, 1),
    long=(0, 4099, 1),
    long_from_one=(1, 4099, 1),
)


def identity(shape: tuple[int, ...]) -> Array:
    (size,) = set(shape)  # The front end gives only square shapes.
    return np.eye(size)


def spaced(
    start_double: float, stop_double: float, value_type: int, num: int, endpoint: bool
) -> Array:
    require(value_type == 2 or (start_double, stop_double) == (2, 14), "the integer ends count")
    return np.linspace(start_double, stop_double, num, endpoint)


def creator(
    name: str,
    reference: Callable[..., Any],
    args: Any,
    types: Sequence[str] = ALL_TYPES,
    **facts: Any,
) -> Op:
    """The dtype is an attribute here, so general inputs cannot vary it."""
    usual: dict[str, Any] = {
        "accuracy": EXACT,
        "returns": lambda dtype: dtype,
        "dtypes": ["float32"],
    }
    variations = {"type": {"dtype": each(*types[1:])}} if types[1:] else {}
    if floats := [name for name in types[1:] if name in dtypes.FLOATS]:  # They take any case.
        variations["floats"] = {**args, "dtype": each(*floats)}
    return Op(
        name,
        args={**args, "dtype": types[0]},
        reference=reference,
        **usual | facts | {"variations": variations | facts.get("variations", {})},
    )


def arange(
    start: float, step: float, stop: float | None = None, repeat: int = 1, dtype: str = "float32"
) -> Array:
    require(is_float(dtype) or not (start % 1 or step % 1), "integers are counted in whole steps")
    first, end = (0.0, start) if stop is None else (start, stop)
    return np.arange(first, end, step).repeat(repeat)


def arange_like(
    data: Array, start: float = 0, step: float = 1, repeat: int = 1, axis: int | None = None
) -> Array:
    shape = data.shape if axis is None else (data.shape[axis],)
    return (start + np.arange(np.prod(shape)) // repeat * step).reshape(shape)


def index_array(data: Array, axes: Sequence[int] | None = None) -> Array:
    return np.moveaxis(np.indices(data.shape)[list(axes or range(data.ndim))], 0, -1)


def window(name: str) -> Op:
    function = getattr(np, name)
    sizes = {"M": each(WIDE, 8, 1, 0)}
    halves = {"half": {"dtype": each(*dtypes.HALVES)}}
    facts: dict[str, Any] = {"accuracy": UNIT_SCALE, "variations": halves}
    return creator(f"_npi_{name}", lambda M: function(M), sizes, TYPES[:2], **facts)


like = Op(
    "like",
    abstract=True,
    args={"data": each(normal(M, WIDE), normal(()))},
    accuracy=EXACT,
    dtypes=dtypes.ALL,
)
STEPS = {"num,endpoint": rows((7, True), (8, False), (1, True), (0, True))}
BANDS = {"N,M,k": rows((3, 5, 0), (5, 3, 1), (4, DROP, -2), (3, 3, 4))}

ENTRIES = [
    creator("_zeros", lambda shape: np.zeros(shape), CLASSIC_SHAPES),
    creator("_ones", lambda shape: np.ones(shape), CLASSIC_SHAPES),
    creator("_npi_zeros", lambda shape: np.zeros(shape), SHAPES),
    creator("_npi_ones", lambda shape: np.ones(shape), SHAPES),
    creator("_full", lambda shape, value: np.full(shape, value), {**CLASSIC_SHAPES, "value": 7}),
    creator(
        "_npi_full",
        lambda shape, value_type, **values: np.full(
            shape, values[("int_value", "uint_value", "double_value")[value_type]]
        ),
        {**SHAPES, "value_type": each(0, 1, 2), "int_value,uint_value,double_value": (3, 5, 7.5)},
    ),
    Op(
        "_zeros_without_dtype",
        args={"shape": (3, WIDE), "dtype": 0},  # the code of float32
        reference=lambda shape: np.zeros(shape),
        accuracy=EXACT,
        dtypes=["float32"],
    ),
    creator("_arange", arange, {"start,stop,step": RANGES, "repeat": each(1, 3)}, TYPES),
    creator("_npi_arange", arange, {"start,stop,step": RANGES}, TYPES),
    creator(
        "_linspace",
        lambda start, stop, num, endpoint: np.linspace(start, stop, num, endpoint),
        {
            "start,stop": rows((2, 14), (1.5, -3)),
            "num,endpoint": rows((7, True), (8, False), (1, True)),
        },
        TYPES,
        accuracy=UNIT_SCALE,
    ),
    creator(
        "_npi_linspace",
        spaced,
        {
            "start_double,stop_double": rows((2, 14), (1.5, -3)),
            "start_int,start_uint": (2, 2),
            "stop_int,stop_uint": (14, 14),
            "value_type": derived(lambda start_double: 0 if start_double == 2 else 2),
            **STEPS,
        },
        ALL_TYPES,
        accuracy=UNIT_SCALE,
    ),
    creator(
        "_npi_logspace",
        lambda start, stop, num, endpoint, base: np.logspace(start, stop, num, endpoint, base),
        {"start,stop,base": rows((0, 1.5, 10), (2, -3, 2)), **STEPS},
        TYPES,
        accuracy=UNIT_SCALE,
    ),
    creator("_eye", lambda N, k, M=None: np.eye(N, M, k), BANDS, TYPES),
    creator("_npi_eye", lambda N, k, M=None: np.eye(N, M, k), BANDS),
    creator("_npi_tri", lambda N, k, M=None: np.tri(N, M, k), BANDS, (*TYPES, "bool")),
    creator("_npi_identity", identity, {"shape": each((4, 4), (1, 1), (0, 0))}),
    creator(
        "_npi_indices",
        lambda dimensions: np.indices(dimensions),
        {"dimensions": each((2, 3, 4), (5,), (2, 0))},
        ("int32", *(name for name in TYPES if name != "int32")),
    ),
    *map(window, ("hanning", "hamming", "blackman")),
    Op(
        "_npi_tril_indices",
        args={"n,m,k": rows((3, 5, 0), (5, 3, 1), (4, 4, -2), (3, 3, 4))},
        reference=lambda n, m, k: np.tril_indices(n, k, m),
        returns=lambda: "int64",
        accuracy=EXACT,
        dtypes=["float32"],
    ),
    Op(
        "zeros_like",
        based_on=like,
        reference=lambda data: np.zeros(data.shape),
        sparse=storages.kept,
    ),
    Op("ones_like", based_on=like, reference=lambda data: np.ones(data.shape)),
    Op(
        "_npi_full_like",
        based_on=like,
        args={"data": DROP, "a": normal(M, WIDE), "fill_value": 7, "dtype": each(DROP, "int32")},
        variations={"type": {"a": pinned(normal(3, WIDE)), "dtype": each(*ALL_TYPES)}},
        reference=lambda a, fill_value: np.full(a.shape, fill_value),
        returns=lambda a, dtype=None: dtype or a,
    ),
    Op(
        "_contrib_arange_like",
        based_on=like,
        args={"data": normal(3, 4, 2), "axis": each(DROP, 1, -1), "repeat": each(1, 2)},
        variations={"steps": {"start,step": (3, 2)}},
        illegal={"axis": {"axis": 3}},
        reference=arange_like,
        dtypes=dtypes.NUMBERS,
    ),
    Op(
        "_contrib_index_array",
        based_on=like,
        args={"data": normal(M, 4, 2), "axes": each(DROP, (1, 0), (-1,))},
        illegal={"axis": {"axes": (3,)}},
        reference=index_array,
        returns=lambda: "int64",
    ),
    Op(
        "_npi_diag_indices_from",
        based_on=like,
        args={"data": each(normal(4, 4), normal(3, 3, 3))},
        illegal={"oblong": {"data": normal(3, 4)}},
        reference=lambda data: np.array(np.diag_indices_from(data)),
        returns=lambda: "int64",
    ),
]
