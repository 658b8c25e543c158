"""The operators that convert and add quantized tensors, called directly."""

from typing import Any

import numpy as np

from opcfg.catalog.shared.templates import WIDE
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import Between, require
from opcfg.spec import (
    DROP,
    EXACT,
    POINTWISE,
    Op,
    Tensor,
    constant,
    derived,
    each,
    indices,
    link,
    rows,
)
from opcfg.spec.op import NO_BACKWARD, NoGradient

LIMIT = 4.0
FLOAT32_UNIT = 2.0**-24


def real(data: Array, min_range: Array, max_range: Array, top: float) -> Array:
    return data * np.maximum(np.abs(min_range), np.abs(max_range)).reshape(()) / top


def nearest(steps: Array, low: int = -128, high: int = 127, doubt: Any = 0) -> Between:
    """The nearest integer, or either at a tie. A scale takes up to eight float32 roundings."""
    reach = 0.5 + doubt + 8 * FLOAT32_UNIT * np.abs(steps)
    return Between(np.ceil(steps - reach).clip(low, high), np.floor(steps + reach).clip(low, high))


def to_int8(values: Array, limit: Array) -> tuple[Between, Array, Array]:
    """oneDNN saturates at -128, and the native kernels at -127."""
    steps = nearest(values * 127 / limit)
    return Between(steps.low, np.maximum(steps.high, -127)), -limit, limit


def requantize(
    data: Array, min_range: Array, max_range: Array, max_calib_range: float | None = None
) -> tuple[Between, Array, Array]:
    values = real(data, min_range, max_range, 2**31 - 1)
    return to_int8(values, np.ones(1) * (max_calib_range or np.abs(values).max()))


def requantize_unsigned(
    data: Array, min_range: Array, max_range: Array, max_calib_range: float
) -> tuple[Between, Array, Array]:
    shares = real(data, min_range, max_range, 2**31 - 1) / max_calib_range
    return nearest(shares * 255, 0, 255), np.zeros(1), np.array([max_calib_range])


def step_of(low: Array, high: Array) -> Array:
    """A range that starts at 0 is that of uint8."""
    return np.maximum(-low, high) / (127.5 if low < 0 else 255.5)


def add_steps(
    lhs: Array,
    rhs: Array,
    lhs_min: Array,
    lhs_max: Array,
    rhs_min: Array,
    rhs_max: Array,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> tuple[Between, Array, Array]:
    """Without calibration the sum is in int32, whose range is the sum of the operands' ranges."""
    a, b = lhs * step_of(lhs_min, lhs_max), rhs * step_of(rhs_min, rhs_max)
    if max_calib_range is None:
        high = lhs_max + rhs_max
        low, step, dtype = -high, high / 2**31, "int32"
    else:
        low, high = np.array([min_calib_range]), np.array([max_calib_range])
        is_signed = min(lhs_min.item(), rhs_min.item()) < 0
        require((low.item() < 0) == is_signed, "the range does not fit the sum's type")
        step, dtype = step_of(low, high), "int8" if is_signed else "uint8"
    # One operand may be rounded before it is added, if the two differ in sign.
    is_mixed = (lhs_min.item() < 0) != (rhs_min.item() < 0)
    doubt = 0.5 * is_mixed + 8 * FLOAT32_UNIT * (np.abs(a) + np.abs(b)) / step
    return nearest((a + b) / step, np.iinfo(dtype).min, np.iinfo(dtype).max, doubt), low, high


def ends(limit: float) -> tuple[Tensor, Tensor]:
    return constant([-limit], dtype="float32"), constant([limit], dtype="float32")


def from_zero(limit: float) -> tuple[Tensor, Tensor]:
    return constant([0.0], dtype="float32"), ends(limit)[1]


def unsigned(*shape: int) -> Tensor:
    """Half of these are negative to a kernel that takes them for int8."""
    return indices(*shape, high=256, dtype="uint8")


def _calibrated_to(limit: float) -> dict[str, Any]:
    return {
        **_EACH_SIGN,
        "max_calib_range": limit,
        "min_calib_range": derived(lambda lhs, rhs: -limit * ("int8" in (lhs.dtype, rhs.dtype))),
    }


OF_RANGES = NoGradient("its only floats are the ends of a range, which calibration fixes")
INT8 = indices(3, WIDE, low=-127, high=128, dtype="int8")
UINT8 = unsigned(3, WIDE)
_EACH_SIGN = {
    "lhs,lhs_min,lhs_max": rows(signed=(INT8, *ends(1.0)), unsigned=(UINT8, *from_zero(3.0))),
    "rhs,rhs_min,rhs_max": rows(int8=(INT8, *ends(1.5)), uint8=(UINT8, *from_zero(2.5))),
}
quantized = Op(
    "quantized",
    abstract=True,
    returns=lambda: ("int8", "float32", "float32"),
    dtypes=["float32"],
    differentiable=NO_BACKWARD,
)
dequantize = Op(
    "_contrib_dequantize",
    based_on=quantized,
    args={"data": INT8, "min_range,max_range": ends(LIMIT)},
    reference=lambda data, min_range, max_range: real(data, min_range, max_range, 127),
    returns=lambda: "float32",
    accuracy=POINTWISE,
    differentiable=OF_RANGES,
)
READ_BACK = {
    f"read.{name}": link("q", i) for i, name in enumerate(["data", "min_range", "max_range"])
}

from_uint8 = Op(
    "_contrib_dequantize.uint8",
    based_on=dequantize,
    args={
        "data": UINT8,
        "min_range": each(zero=constant([0.0], dtype="float32"), shifted=ends(1.0)[0]),
    },
    # The inverse of `quantize`, which subtracts the minimum.
    reference=lambda data, min_range, max_range: min_range + data * (max_range - min_range) / 255,
)

ENTRIES = [
    dequantize,
    from_uint8,
    Op(
        "_contrib_requantize.uint8",
        based_on=quantized,
        operator="_contrib_requantize",
        args={
            "data": indices(3, WIDE, high=2**31, dtype="int32"),
            "min_range,max_range": ends(LIMIT),
            "min_calib_range,max_calib_range": (0.0, 3.0),
            "out_type": each("uint8", "auto"),
        },
        reference=requantize_unsigned,
        returns=lambda: ("uint8", "float32", "float32"),
    ),
    Op(
        "requantize",
        based_on=quantized,
        nodes={
            "q": Op("_contrib_requantize", based_on=quantized, reference=requantize),
            "read": dequantize,
        },
        args={
            "q.data": rows(
                spread=indices(3, WIDE, low=-(2**30), high=2**30, dtype="int32"),
                extremes=constant([[2**31 - 1, 2**30, -(2**29), 0]], dtype="int32"),
                lowest=constant([[-(2**31), 2**30, -(2**29), 0]], dtype="int32"),
            ),
            "q.min_range,q.max_range": ends(LIMIT),
            "q.min_calib_range,q.max_calib_range": rows(dynamic=DROP, calibrated=(-3.0, 3.0)),
            **READ_BACK,
        },
    ),
    Op(
        "_contrib_quantized_elemwise_add.steps",
        based_on=quantized,
        operator="_contrib_quantized_elemwise_add",
        args=_EACH_SIGN,
        variations={"ample": _calibrated_to(6.0), "clipping": _calibrated_to(2.0)},
        reference=add_steps,
        returns=lambda lhs, rhs, max_calib_range=None: (
            "int32" if max_calib_range is None else lhs if lhs == rhs else "int8",
            "float32",
            "float32",
        ),
        accuracy=EXACT,
    ),
    Op(
        "quantized_elemwise_add",
        based_on=quantized,
        nodes={
            "q": Op(
                "_contrib_quantized_elemwise_add",
                based_on=quantized,
                reference=add_steps,
                accuracy=EXACT,
            ),
            "read": dequantize,
        },
        args={
            "q.lhs,q.rhs": (INT8, INT8),
            "q.lhs_min,q.lhs_max": ends(1.0),
            "q.rhs_min,q.rhs_max": ends(0.75),
            "q.max_calib_range": each(2.0, 4.0, 8.0),
            "q.min_calib_range": derived(lambda max_calib_range: -max_calib_range),
            **READ_BACK,
        },
    ),
]
