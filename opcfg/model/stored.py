"""Arrays in memory and in .npy and .npz files, a slice at a time."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np

from opcfg.numerics.arrays import Array, real_array
from opcfg.spec.errors import OpcfgError

File = str | PathLike[str]


def numbers(values: Any) -> Array:
    """Integers keep their dtype, since no float holds every id. All else becomes float64."""
    real = real_array(values)
    own = np.asarray(values.asnumpy() if hasattr(values, "asnumpy") else values)
    return own.astype(own.dtype.name) if own.dtype.kind in "iub" else real


def slices(values: Any, size: int, axis: int) -> Iterator[Array]:
    values = values if hasattr(values, "shape") else numbers(values)
    if axis >= len(values.shape):
        raise OpcfgError(f"an array of shape {values.shape} has no axis {axis} to count samples")
    count = values.shape[axis]
    for start in range(0, count, size):
        part = slice(start, min(start + size, count))
        yield numbers(values[(*[slice(None)] * axis, part) if axis else part])


def array_names(path: File) -> list[str]:
    """The one array of a .npy file has the empty name."""
    if not Path(path).is_file():
        raise OpcfgError(f"{path}: no such file")
    with _naming(path, ""), open(path, "rb") as file:
        if file.read(2) != b"PK":
            return [""]
        with zipfile.ZipFile(path) as archive:
            return [member.removesuffix(".npy") for member in archive.namelist()]


def stored_array(path: File, name: str) -> Array:
    """Whole, and in the dtype that it was saved in."""
    with _opened(path, name) as file:
        return _read(file, *_header(file))


def stored_slices(path: File, name: str, size: int, axis: int) -> Iterator[Array]:
    with _opened(path, name) as file:
        shape, is_fortran, dtype = _header(file)
        if is_fortran or axis or not shape:  # Its samples are not stored one after another.
            yield from slices(_read(file, shape, is_fortran, dtype), size, axis)
            return
        for start in range(0, shape[0], size):
            yield numbers(_read(file, (min(size, shape[0] - start), *shape[1:]), False, dtype))


@contextmanager
def _naming(path: File, name: str) -> Iterator[None]:
    place = f"{path}{f', array {name}' * bool(name)}"
    try:
        yield
    except OpcfgError as error:
        raise OpcfgError(f"{place}: {error}") from None
    except OSError as error:
        raise OpcfgError(f"{place}: {error.strerror or error}") from None
    # zipfile, its decompressors and NumPy's parser of headers raise a dozen kinds between them.
    except Exception as error:
        raise OpcfgError(f"{place}: it is damaged or cut short ({error})") from None


@contextmanager
def _opened(path: File, name: str) -> Iterator[IO[bytes]]:
    with _naming(path, name), open(path, "rb") as file:
        if not name:
            yield file
            return
        with zipfile.ZipFile(file) as archive:
            member = f"{name}.npy" if f"{name}.npy" in archive.namelist() else name
            with archive.open(member) as inner:
                yield inner


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    layout: Any = np.lib.format
    try:
        major, _ = layout.read_magic(file)
    except ValueError:
        raise OpcfgError("it is not a .npy or .npz file, and pickles are never loaded") from None
    read_header = layout.read_array_header_1_0 if major == 1 else layout.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise OpcfgError("it holds Python objects, and pickles are never loaded")
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    return shape, is_fortran, dtype


def _read(file: IO[bytes], shape: tuple[int, ...], is_fortran: bool, dtype: np.dtype[Any]) -> Array:
    wanted = math.prod(shape) * dtype.itemsize
    if len(raw := file.read(wanted)) < wanted:
        raise OpcfgError("it is cut short of its shape")
    return np.frombuffer(raw, dtype).reshape(shape, order="F" if is_fortran else "C")
