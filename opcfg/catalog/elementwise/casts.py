"""Changes of element type, quantization included."""

import numpy as np

from opcfg.catalog.shared.templates import WIDE, M, elementwise_shapes, pinned, single
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import undefined_where
from opcfg.spec import DROP, EXACT, Axis, Op, dtypes, each, from_values, normal, rows, uniform
from opcfg.spec.op import NO_BACKWARD


def cast(data: Array, dtype: str) -> Array:
    """Rounding to the new float type, and wrapping of integers, is the comparison's job."""
    if dtype == "bool":
        return data != 0
    if dtype in dtypes.FLOATS or data.dtype.kind != "f":
        return data
    whole, limits = np.trunc(data), np.iinfo(dtype)
    # C leaves a float that does not fit the integer type undefined.
    return undefined_where(~((whole >= limits.min) & (whole < limits.max + 1.0)), whole)


def quantize(
    data: Array,
    out_type: str = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> tuple[Array, Array, Array]:
    low = data.min() if min_calib_range is None else single(min_calib_range)
    high = data.max() if max_calib_range is None else single(max_calib_range)
    if quantized_type(out_type, min_calib_range) == "uint8":
        steps = np.clip((data - low) * 255 / (high - low), 0, 255)
    else:
        high = max(-low, high)
        low, steps = -high, np.clip(data * 127 / high, -127, 127)
    # Which way a value within float32's error of a tie goes is the kernel's choice.
    undecided = ~(np.abs(np.abs(steps % 1) - 0.5) > 1e-4)
    ends = np.ma.masked_invalid([low]), np.ma.masked_invalid([high])
    return undefined_where(undecided, np.rint(steps)), *ends


def quantized_type(out_type: str = "int8", min_calib_range: float | None = None) -> str:
    is_unsigned = min_calib_range is not None and min_calib_range >= 0
    return out_type if out_type != "auto" else "uint8" if is_unsigned else "int8"


ROWS = Axis("M", 3, least=1)
FINITE = (-1e4, 1e4)
"""A range must be finite to be divided into steps."""

ENTRIES = [
    Op(
        "Cast",
        args={
            "data": normal(M, WIDE, scale=3),
            "dtype": each(*(name for name in dtypes.ALL if name not in dtypes.LATER)),
        },
        variations={
            "shapes": {"data": elementwise_shapes(), "dtype": "float64"},
            "later": {"data": pinned(normal(3, WIDE, scale=300)), "dtype": each(*dtypes.LATER)},
        },
        reference=cast,
        returns=lambda dtype: dtype,
        accuracy=EXACT,
        dtypes=dtypes.ALL,
    ),
    Op(
        "_contrib_quantize_v2",
        args={
            "data,out_type,min_calib_range": rows(
                int8=(
                    normal(ROWS, WIDE, domain=FINITE),
                    "int8",
                    from_values(lambda data: np.nanmin(data * 1.0)),
                ),
                uint8=(uniform(ROWS, WIDE, low=0, high=3, domain=(0, 1e4)), "uint8", 0.0),
                auto_signed=(normal(ROWS, WIDE, domain=FINITE), "auto", -4.0),
                auto_unsigned=(uniform(ROWS, WIDE, low=0, high=3, domain=(0, 1e4)), "auto", 0.0),
            ),
            "max_calib_range": from_values(lambda data: max(np.nanmax(data * 1.0), 0.125)),
        },
        variations={
            "uncalibrated": {"min_calib_range,max_calib_range": DROP},
            "clipping": {"min_calib_range,max_calib_range": (-0.75, 1.0)},
            "shifted": {"out_type,min_calib_range,max_calib_range": ("uint8", -1.0, 2.0)},
        },
        reference=quantize,
        returns=lambda out_type, min_calib_range=None: (
            quantized_type(out_type, min_calib_range),
            "float32",
            "float32",
        ),
        accuracy=EXACT,
        dtypes=("float32", "bfloat16"),
        differentiable=NO_BACKWARD,
    ),
    Op(
        "amp_cast",
        args={"data": normal(M, WIDE), "dtype": each(*dtypes.FLOATS)},
        reference=cast,
        # As documented, it casts only float32 and the half floats.
        returns=lambda data, dtype: data if data == "float64" else dtype,
        accuracy=EXACT,
    ),
    Op(
        "amp_multicast",
        args={
            "data": (normal(M, WIDE), normal(4, dtype="float16"), normal(2, 3, dtype="float32")),
            "num_outputs": 3,
            "cast_narrow": each(False, True),
        },
        reference=lambda data: data,
        returns=lambda cast_narrow: "float16" if cast_narrow else "float32",
        accuracy=EXACT,
        dtypes=("float32", "float16"),
    ),
]
