"""A user's arrays, read a batch at a time."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np

from opcfg.model.stored import array_names, numbers, slices, stored_slices
from opcfg.numerics.arrays import Array
from opcfg.spec.errors import OpcfgError, did_you_mean

LABELS = "<labels>"
"""The key of the labels in a batch."""
Axes = Mapping[str, int]
"""For inputs and for `LABELS`, the axis that counts the samples if it is not the first."""
_LABEL_NAMES = ("labels", "label")


def batches(
    data: Any, labels: Any, inputs: Sequence[str], size: int, axes: Axes | None = None
) -> Iterator[dict[str, Array]]:
    """`data` is a file, an array, a dict of arrays, or an iterable of batches.

    A batch is an array, a dict, or a tuple of the inputs in order and then perhaps the labels.
    """
    axes = axes or {}
    if size < 1:
        raise OpcfgError(f"a batch size is 1 or more, not {size}")
    if is_whole(data):
        chosen = _choose(names_in(data), inputs, _title(data), labels is None)
        columns = {key: _column(data, name, size, axes.get(key, 0)) for key, name in chosen.items()}
        given = _zipped(columns, axes, _title(data))
    elif isinstance(data, Iterable):
        given = (_batch(item, inputs, f"batch {n}") for n, item in enumerate(data, 1))
    else:
        raise OpcfgError(f"data is a file, an array or an iterable of batches, not {data!r}")
    return given if labels is None else _with_labels(given, labels, axes)


def is_whole(data: Any) -> bool:
    """Whether it is yet to be cut into batches."""
    return isinstance(data, str | PathLike | Mapping) or hasattr(data, "shape")


def uncut(data: Any, inputs: Sequence[str]) -> dict[str, Array]:
    """The inputs' arrays, each whole."""
    chosen = _choose(names_in(data), inputs, _title(data), with_labels=False)
    return {
        key: next(_column(data, name, sys.maxsize, 0), np.zeros(0)) for key, name in chosen.items()
    }


def names_in(source: Any) -> list[str]:
    """Of the arrays in a file or a dict. A lone array has the empty name."""
    if isinstance(source, str | PathLike):
        return array_names(source)
    return list(source) if isinstance(source, Mapping) else [""]


def _title(source: Any) -> str:
    return str(source) if isinstance(source, str | PathLike) else "the data"


def _column(source: Any, name: str, size: int, axis: int) -> Iterator[Array]:
    if isinstance(source, str | PathLike):
        return stored_slices(source, name, size, axis)
    return slices(source[name] if isinstance(source, Mapping) else source, size, axis)


def _choose(
    names: Sequence[str], inputs: Sequence[str], title: str, with_labels: bool = True
) -> dict[str, str]:
    """The array for each input, by name unless there is one of each, and for the labels."""
    labelling = [n for n in _LABEL_NAMES if n in names and n not in inputs and len(names) > 1]
    chosen = {LABELS: labelling[0]} if labelling and with_labels else {}
    others = [name for name in names if name not in labelling]
    if len(others) == len(inputs) == 1:
        return {inputs[0]: others[0], **chosen}
    for name in (name for name in inputs if name not in names):
        held = ", ".join(map(str, names)) or ("one unnamed array" if names else "nothing")
        raise OpcfgError(
            f"{title} has no array named {name!r}{did_you_mean(name, map(str, names))} "
            f"(it holds {held}; the model's inputs are {', '.join(inputs)})"
        )
    return {**{name: name for name in inputs}, **chosen}


def _count(values: Array, axis: int) -> int:
    if axis >= values.ndim:
        raise OpcfgError(f"an array of shape {values.shape} has no axis {axis} to count samples")
    return values.shape[axis]


def _zipped(
    columns: Mapping[str, Iterator[Array]], axes: Axes, title: str
) -> Iterator[dict[str, Array]]:
    for parts in itertools.zip_longest(*columns.values()):
        batch = dict(zip(columns, parts, strict=True))
        if len({0 if x is None else _count(x, axes.get(n, 0)) for n, x in batch.items()}) > 1:
            raise OpcfgError(
                f"{title}: {' and '.join(name.strip('<>') for name in columns)} differ in their "
                "number of samples; if another axis counts those, give --batch-axis"
            )
        yield batch


def _batch(item: Any, inputs: Sequence[str], title: str) -> dict[str, Array]:
    if hasattr(item, "provide_data"):  # MXNet's DataBatch
        item = (*item.data, *(item.label or ())[:1])
    if isinstance(item, tuple | list) and len(item) - len(inputs) in (0, 1):
        named = dict(zip([*inputs, LABELS], item, strict=False))
    else:
        arrays = item if isinstance(item, Mapping) else {"": item}
        named = {key: arrays[name] for key, name in _choose([*arrays], inputs, title).items()}
    return {name: np.atleast_1d(numbers(values)) for name, values in named.items()}


def _with_labels(
    given: Iterator[dict[str, Array]], labels: Any, axes: Axes
) -> Iterator[dict[str, Array]]:
    title = str(labels) if isinstance(labels, str | PathLike) else "the labels"
    held, axis = names_in(labels), axes.get(LABELS, 0)
    names = [name for name in held if name in (*_LABEL_NAMES, "y")] or held
    if len(names) != 1:
        listed = ", ".join(map(str, held)) or "nothing"
        raise OpcfgError(f"{title} must hold one array, or one named 'labels'; it holds {listed}")
    parts = _column(labels, names[0], 1024, axis)
    rows = itertools.chain.from_iterable(np.moveaxis(part, axis, 0) for part in parts)
    for batch in given:
        name, values = next(iter(batch.items()))
        count = _count(values, axes.get(name, 0))
        taken = list(itertools.islice(rows, count))
        if len(taken) < count:
            raise OpcfgError(f"{title}: there are fewer labels than samples")
        yield {**batch, LABELS: np.stack(taken, axis) if taken else np.zeros(0)}
    if next(rows, None) is not None:
        raise OpcfgError(f"{title}: there are more labels than samples")
