"""Floats of any width, emulated exactly in float64."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import numpy.typing as npt

from opcfg.numerics.arrays import Array, real_array
from opcfg.spec.errors import OpcfgError, did_you_mean

_PACKED = np.dtype([("mantissa", "<f2"), ("exponent", "i1")])


def split_float(values: npt.ArrayLike) -> tuple[Array, Array]:
    """Mantissas of magnitude in [0.5, 1) and exponents of 2.

    Zero, infinity and NaN get exponent 0.
    """
    mantissa, exponent = np.frexp(real_array(values))
    return mantissa, np.where(np.isfinite(mantissa), exponent, 0)


def join_float(mantissa: npt.ArrayLike, exponent: npt.ArrayLike) -> Array:
    """The inverse of `split_float`, as float64."""
    with np.errstate(all="ignore"):
        return np.ldexp(real_array(mantissa), np.asarray(exponent).astype(np.intc))


def pack24(values: npt.ArrayLike) -> Array:
    """Three bytes for each value, on a new last axis: a float16 mantissa, then an int8 exponent.

    Mantissas round to 11 bits. A magnitude outside [2**-129, 2**127) does not fit, and is an error.
    """
    mantissa, exponent = split_float(values)
    misfits = np.argwhere(np.atleast_1d((exponent < -128) | (exponent > 127)))
    if len(misfits):
        index = tuple(misfits[0].tolist())
        raise OpcfgError(
            f"{len(misfits)} of {mantissa.size} values need an exponent outside -128 to 127; "
            f"the first is {np.atleast_1d(real_array(values))[index]:g} at {list(index)}"
        )
    packed = np.empty((*mantissa.shape, 1), _PACKED)
    packed["mantissa"][..., 0], packed["exponent"][..., 0] = mantissa, exponent
    return packed.view(np.uint8)


def unpack24(packed: npt.ArrayLike) -> Array:
    """The inverse of `pack24`, as float64."""
    raw = np.ascontiguousarray(packed)
    if raw.dtype != np.uint8 or raw.shape[-1] != 3:
        raise OpcfgError(f"expected uint8 of shape (..., 3), got {raw.dtype} of shape {raw.shape}")
    fields = raw.view(_PACKED)[..., 0]
    return join_float(fields["mantissa"], fields["exponent"])


@dataclass(frozen=True)
class FloatFormat:
    """A binary float with subnormals. `mantissa_bits` counts the stored ones: 23 for float32.

    specials: "ieee" has infinities and NaN. "fn" has NaN alone, at the top mantissa. "fnuz" has
        NaN alone, in place of -0. "none" has neither, and saturates.
    """

    mantissa_bits: int
    exponent_bits: int = 8
    specials: Literal["ieee", "fn", "fnuz", "none"] = "ieee"
    bias: int | None = None

    def __post_init__(self) -> None:
        widest = 11 if self.specials == "ieee" else 10
        if self.mantissa_bits not in range(53) or self.exponent_bits not in range(2, widest + 1):
            raise OpcfgError(f"a format has 0 to 52 mantissa bits and 2 to {widest} exponent bits")
        if self.specials not in ("ieee", "fn", "fnuz", "none"):
            raise OpcfgError(f"specials is 'ieee', 'fn', 'fnuz' or 'none', not {self.specials!r}")

    @staticmethod
    def named(name: str) -> "FloatFormat":
        """A format of NumPy or ml_dtypes, such as "bfloat16" or "float8_e4m3fn"."""
        if name not in NAMED_FORMATS:
            raise OpcfgError(f"unknown float format {name!r}{did_you_mean(name, NAMED_FORMATS)}")
        return NAMED_FORMATS[name]

    @property
    def largest(self) -> float:
        top = 2**self.exponent_bits - 1 - (self.specials == "ieee") - self._bias
        return float(2.0**top * (2 - 2.0**-self.mantissa_bits * (1 + (self.specials == "fn"))))

    def round(self, values: npt.ArrayLike) -> Array:
        """The nearest values in this format, ties to even, as float64."""
        return self._fit(real_array(values), towards_zero=False)

    def truncate(self, values: npt.ArrayLike) -> Array:
        """The next values towards zero. A finite value stays finite."""
        return self._fit(real_array(values), towards_zero=True)

    @property
    def _bias(self) -> int:
        usual = 2 ** (self.exponent_bits - 1) - (self.specials != "fnuz")
        return int(usual) if self.bias is None else self.bias

    def _fit(self, values: Array, towards_zero: bool) -> Array:
        _, exponent = split_float(values)
        # Subnormals share the spacing of the smallest normal numbers.
        spacing = np.maximum(exponent - 1, 1 - self._bias) - self.mantissa_bits
        steps = join_float(values, -spacing)
        fitted = join_float(np.trunc(steps) if towards_zero else np.rint(steps), spacing)
        overflow = {"ieee": np.inf, "none": self.largest}.get(self.specials, np.nan)
        beyond = np.where(towards_zero & np.isfinite(values), self.largest, overflow)
        fitted = np.where(np.abs(fitted) > self.largest, np.copysign(beyond, values), fitted)
        return fitted + 0.0 if self.specials == "fnuz" else fitted


NAMED_FORMATS = {
    "float64": FloatFormat(52, 11),
    "float32": FloatFormat(23, 8),
    "float16": FloatFormat(10, 5),
    "bfloat16": FloatFormat(7, 8),
    "float8_e3m4": FloatFormat(4, 3),
    "float8_e4m3": FloatFormat(3, 4),
    "float8_e4m3b11fnuz": FloatFormat(3, 4, "fnuz", bias=11),
    "float8_e4m3fn": FloatFormat(3, 4, "fn"),
    "float8_e4m3fnuz": FloatFormat(3, 4, "fnuz"),
    "float8_e5m2": FloatFormat(2, 5),
    "float8_e5m2fnuz": FloatFormat(2, 5, "fnuz"),
    "float6_e2m3fn": FloatFormat(3, 2, "none"),
    "float6_e3m2fn": FloatFormat(2, 3, "none"),
    "float4_e2m1fn": FloatFormat(1, 2, "none"),
}
