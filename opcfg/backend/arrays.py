"""Moves arrays in and out of MXNet as raw bytes, so that no kernel under test touches them."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from opcfg.backend.loader import call, load_mxnet, shape_semantics
from opcfg.backend.signatures import Unsupported
from opcfg.numerics.arrays import Array, numpy_dtype
from opcfg.spec.layouts import BLOCKED, BLOCKED_VIEW, VIEW

DTYPES = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"),
    *("int16", "uint16", "uint32", "uint64", "bfloat16"),
)
"""In the order of MXNet's type codes."""


def has_dtype(name: str) -> bool:
    return DTYPES.index(name) in load_mxnet().nd.ndarray._DTYPE_MX_TO_NP


def mxnet_dtype(name: str) -> Any:
    if not has_dtype(name):
        raise Unsupported(f"this build has no {name}")
    return load_mxnet().nd.ndarray._DTYPE_MX_TO_NP[DTYPES.index(name)]


def to_mxnet(values: Array, storage: str | None = None) -> Any:
    mx, dtype = load_mxnet(), mxnet_dtype(values.dtype.name)
    with shape_semantics(numpy=True):
        array = mx.nd.NDArray(mx.nd.ndarray._new_alloc_handle(values.shape, mx.cpu(), False, dtype))
        overwrite(array, values)
        return array.tostype(storage) if storage else array


def arrangement(values: Array, memory: str) -> tuple[bool, bool]:
    """Whether these values become a view, and whether they are blocked, under `Case.memory`."""
    # Mixing channels, as `laid_out` must for other ranks than 4, would spread NaN and infinity.
    has_layout = values.ndim == 4 or (values.ndim in (3, 5) and bool(np.isfinite(values).all()))
    is_image = values.dtype == np.float32 and has_layout and all(values.shape[1:])
    is_view = memory in (VIEW, BLOCKED_VIEW) and values.ndim > 0
    return is_view, memory in (BLOCKED, BLOCKED_VIEW) and is_image


def laid_out(values: Array, memory: str) -> Any:
    is_view, is_blocked = arrangement(values, memory)
    array = to_mxnet(np.concatenate([values[-1:], values]) if is_view else values)
    with shape_semantics(numpy=True):
        if is_blocked:
            # A convolution that changes nothing leaves its result in oneDNN's layout. A depthwise
            # one does so only for images.
            channels, kernel = values.shape[1], (1,) * (values.ndim - 2)
            groups = channels if values.ndim == 4 else 1
            identity = np.tile(np.eye(channels // groups, dtype=np.float32), (groups, 1))
            weight = to_mxnet(identity.reshape(identity.shape + kernel))
            array = load_mxnet().nd.Convolution(
                array, weight, kernel=kernel, num_filter=channels, num_group=groups, no_bias=True
            )
        return array[1:] if is_view else array


def overwrite(array: Any, values: Array) -> None:
    _copy("MXNDArraySyncCopyFromCPU", array, np.ascontiguousarray(values))


def to_numpy(array: Any) -> Array:
    code = ctypes.c_int()
    with shape_semantics(numpy=True):
        array.wait_to_read()
        call("MXNDArrayGetDType", array.handle, ctypes.byref(code))
        if stored := stored_form(array):
            return _dense(array, stored, DTYPES[code.value])
        values = np.empty(array.shape, numpy_dtype(DTYPES[code.value]))
        _copy("MXNDArraySyncCopyToCPU", array, values)
    return values


@dataclass(frozen=True, eq=False)
class Stored:
    """The structure of a sparse array. `count` is that of its stored values, or of its rows."""

    storage: str
    shape: tuple[int, ...]
    count: int
    indices: Array
    indptr: Array | None


def stored_form(array: Any) -> Stored | None:
    """None for a dense array."""
    if array.stype == "default":
        return None
    with shape_semantics(numpy=True):
        indptr = to_numpy(array.indptr) if array.stype == "csr" else None
        return Stored(array.stype, array.shape, len(array.data), to_numpy(array.indices), indptr)


def _dense(array: Any, stored: Stored, dtype: str) -> Array:
    """As MXNet's own cast reads it, but that would write anywhere for a malformed array."""
    dense = np.zeros(stored.shape, numpy_dtype(dtype))
    count = min(stored.count, len(stored.indices))
    places = [stored.indices[:count]]
    if stored.indptr is not None:
        places.insert(0, np.searchsorted(stored.indptr, np.arange(count), "right") - 1)
    fits = np.all([(p >= 0) & (p < n) for p, n in zip(places, stored.shape, strict=False)], 0)
    if count:
        dense[tuple(place[fits] for place in places)] = to_numpy(array.data)[:count][fits]
    return dense


def address(array: Any) -> int | None:
    """Where the array's data starts."""
    pointer = ctypes.c_void_p()
    call("MXNDArrayGetData", array.handle, ctypes.byref(pointer))
    return pointer.value


def _copy(function: str, array: Any, values: Array) -> None:
    if values.size:
        data = ctypes.c_void_p(values.ctypes.data)
        call(function, array.handle, data, ctypes.c_size_t(values.size))
