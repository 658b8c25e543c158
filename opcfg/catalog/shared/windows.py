"""Sliding windows, for convolution and pooling."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from opcfg.numerics.arrays import Array

Sizes = Sequence[int]


def or_default(given: Sizes, rank: int, default: int) -> Array:
    """A per-axis attribute, which MXNet lets be empty."""
    return np.array(given if len(given) else [default] * rank)


def taps(
    kernel: Sizes, stride: Array, dilate: Array, count: Sizes | Array
) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
    """Each position in the kernel, with the slice of an N, C, ... array that it slides over."""
    for tap in np.ndindex(*kernel):
        starts = np.multiply(tap, dilate)
        spans = (slice(a, a + n * s, s) for a, n, s in zip(starts, count, stride, strict=True))
        yield tap, (slice(None), slice(None), *spans)


def cells(data: Array, kernel: Sizes, stride: Array, dilate: Array, count: Array) -> Array:
    """N, C, ... becomes N, C, taps, *count. One gather is far quicker to trace than its slices."""
    numbers = np.arange(math.prod(data.shape[2:])).reshape(1, 1, *data.shape[2:])
    places = np.array([numbers[window][0, 0] for _, window in taps(kernel, stride, dilate, count)])
    return data.reshape(*data.shape[:2], numbers.size).take(places, 2)


def padded(data: Array, before: Array, after: Array, value: float = 0) -> Array:
    """`np.pad` takes several times as long."""
    sizes = np.array(data.shape[2:])
    shape = (*data.shape[:2], *(before + sizes + after))
    out = np.full(shape, value, np.result_type(data, value), like=data)
    out[(..., *map(slice, before, before + sizes))] = data
    return out


def is_channels_last(layout: str | None) -> bool:
    return layout is not None and layout.endswith("C")
