"""NumPy arrays of every tested dtype, bfloat16 included."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from opcfg.spec import dtypes
from opcfg.spec.errors import OpcfgError

Array = npt.NDArray[Any]


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def is_float(name: str) -> bool:
    return name in dtypes.FLOATS


@cache
def float_info(name: str) -> Any:
    return ml_dtypes.finfo(numpy_dtype(name))


def epsilon(name: str) -> float:
    return float(float_info(name).eps)


def narrow(values: npt.ArrayLike, name: str) -> Array:
    """`values` in that dtype. Floats round to nearest and integers wrap around."""
    array = np.asarray(values)
    with np.errstate(all="ignore"):
        if array.dtype.kind == "f" and name in dtypes.INTEGERS:
            is_in_top_half = (array >= 2.0**63) & (name == "uint64")
            array = np.where(is_in_top_half, array - np.float64(2**64), array).astype(np.int64)
        return array.astype(numpy_dtype(name))


def widen(array: Array) -> Array:
    """The same values as references take them: float64, int64, uint64 or bool."""
    if array.dtype in (np.bool_, np.uint64):
        return array.copy()
    return array.astype(np.int64 if array.dtype.kind in "iu" else np.float64)


def real_array(values: Any) -> Array:
    """A user's numbers, NumPy array or MXNet array, as float64."""
    if hasattr(values, "asnumpy"):
        # MXNet's bfloat16 is a record type, which NumPy would read as integers.
        values = (values.astype("float32") if np.dtype(values.dtype).names else values).asnumpy()
    try:
        with np.errstate(invalid="ignore"):
            array = np.asarray(values)
            if array.dtype.kind in "cOSU":
                raise TypeError(f"got {array.dtype}")
            return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise OpcfgError(f"expected an array of real numbers: {error}") from error


def typical(values: Array) -> float:
    """The mean magnitude of the finite values."""
    finite = np.abs(values[np.isfinite(values)])
    with np.errstate(over="ignore"):  # Shares of the largest float can round up past it.
        return float(min(np.sum(finite / finite.size), np.finfo(np.float64).max))
