"""A user's arrays, read a batch at a time."""

import itertools
import math
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np

from opcfg.numerics.arrays import Array, real_array
from opcfg.spec.errors import OpcfgError, did_you_mean

LABELS = "<labels>"
"""The key of the labels in a batch."""
_DAMAGE = (
    ValueError,
    OSError,
    EOFError,
    SyntaxError,
    zipfile.BadZipFile,
    RuntimeError,
    MemoryError,
)


def batches(data: Any, labels: Any, inputs: Sequence[str], size: int) -> Iterator[dict[str, Array]]:
    """`data` is a file, an array, a dict of arrays, or an iterable of batches.

    A batch is an array, a dict, or a tuple of the inputs in order and then perhaps the labels.
    """
    if size < 1:
        raise OpcfgError(f"a batch size is 1 or more, not {size}")
    if isinstance(data, str | PathLike | Mapping) or hasattr(data, "shape"):
        given = _zipped(_choose(_columns(data, size), inputs, _title(data)), _title(data))
    elif isinstance(data, Iterable):
        given = (_batch(item, inputs, f"batch {n}") for n, item in enumerate(data, 1))
    else:
        raise OpcfgError(f"data is a file, an array or an iterable of batches, not {data!r}")
    return given if labels is None else _with_labels(given, labels)


def _title(source: Any) -> str:
    return str(source) if isinstance(source, str | PathLike) else "the data"


def _columns(source: Any, size: int) -> dict[str, Iterator[Array]]:
    """Each array of the source by its name, in slices along the first axis."""
    if isinstance(source, Mapping):
        return {name: _slices(values, size) for name, values in source.items()}
    if not isinstance(source, str | PathLike):
        return {"": _slices(source, size)}
    path = Path(source)
    if not path.is_file():
        raise OpcfgError(f"{path}: no such file")
    if not zipfile.is_zipfile(path):
        return {"": _stored(path, None, size)}
    try:
        with zipfile.ZipFile(path) as archive:
            return {m.removesuffix(".npy"): _stored(path, m, size) for m in archive.namelist()}
    except _DAMAGE as error:
        raise OpcfgError(f"{path}: {error}") from None


def _slices(values: Any, size: int) -> Iterator[Array]:
    values = values if hasattr(values, "shape") else real_array(values)
    if not values.shape:
        raise OpcfgError("an array of data needs a first axis that counts the samples")
    for start in range(0, len(values), size):
        yield real_array(values[start : min(start + size, len(values))])


def _stored(path: Path, member: str | None, size: int) -> Iterator[Array]:
    try:
        with zipfile.Path(path, member).open("rb") if member else path.open("rb") as file:
            yield from _read_slices(file, size)
    except (*_DAMAGE, OpcfgError) as error:
        raise OpcfgError(f"{path}{f', array {member}' * bool(member)}: {error}") from None


def _read_slices(file: IO[bytes], size: int) -> Iterator[Array]:
    layout: Any = np.lib.format
    try:
        major, _ = layout.read_magic(file)
    except ValueError:
        raise ValueError("it is not a .npy or .npz file, and pickles are never loaded") from None
    read_header = layout.read_array_header_1_0 if major == 1 else layout.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, and pickles are never loaded")

    def read(part: tuple[int, ...]) -> Array:
        wanted = math.prod(part) * dtype.itemsize
        if len(raw := file.read(wanted)) < wanted:
            raise ValueError(f"it is cut short of its shape {shape}")
        return np.frombuffer(raw, dtype).reshape(part, order="F" if is_fortran else "C")

    if is_fortran or not shape:  # Its samples are not stored one after another.
        yield from _slices(read(shape), size)
        return
    for start in range(0, shape[0], size):
        yield real_array(read((min(size, shape[0] - start), *shape[1:])))


def _choose(named: Mapping[str, Any], inputs: Sequence[str], title: str) -> dict[str, Any]:
    """The arrays for the inputs: by name, unless there is one of each."""
    if len(named) == len(inputs) == 1:
        return {inputs[0]: next(iter(named.values()))}
    for name in inputs:
        if name not in named:
            hint = did_you_mean(name, map(str, named)) or f"; the inputs are {', '.join(inputs)}"
            raise OpcfgError(f"{title} has no array named {name!r}{hint}")
    return {name: named[name] for name in inputs}


def _zipped(columns: Mapping[str, Iterator[Array]], title: str) -> Iterator[dict[str, Array]]:
    for parts in itertools.zip_longest(*columns.values(), fillvalue=np.zeros(0)):
        if len(set(map(len, parts))) > 1:
            raise OpcfgError(f"{title}: {' and '.join(columns)} differ in their number of samples")
        yield dict(zip(columns, parts, strict=True))


def _batch(item: Any, inputs: Sequence[str], title: str) -> dict[str, Array]:
    if hasattr(item, "provide_data"):  # MXNet's DataBatch
        item = (*item.data, *(item.label or ())[:1])
    if isinstance(item, tuple | list) and len(item) - len(inputs) in (0, 1):
        named = dict(zip([*inputs, LABELS], item, strict=False))
    else:
        named = _choose(item if isinstance(item, Mapping) else {"": item}, inputs, title)
    return {name: np.atleast_1d(real_array(values)) for name, values in named.items()}


def _with_labels(given: Iterator[dict[str, Array]], labels: Any) -> Iterator[dict[str, Array]]:
    title = str(labels) if isinstance(labels, str | PathLike) else "the labels"
    columns = _columns(labels, 1024)
    names = [key for key in columns if key in ("labels", "label", "y")] or list(columns)
    if len(names) != 1:
        raise OpcfgError(f"{title} must hold one array, or one named 'labels'")
    rows = itertools.chain.from_iterable(columns[names[0]])
    for batch in given:
        count = len(next(iter(batch.values())))
        taken = list(itertools.islice(rows, count))
        if len(taken) < count:
            raise OpcfgError(f"{title}: there are fewer labels than samples")
        yield {**batch, LABELS: np.array(taken)}
    if next(rows, None) is not None:
        raise OpcfgError(f"{title}: there are more labels than samples")
