"""Reverse-mode differentiation of traced arrays."""

import heapq
from collections.abc import Iterable

from opcfg.numerics.tracing.array import Origin, Traced
from opcfg.numerics.tracing.sums import summed


def gradients(seeds: Iterable[tuple[Traced, Traced]]) -> dict[Origin, Traced]:
    """Takes outputs with their head gradients. Gives those of the inputs that they reach."""
    parts: dict[Origin, list[Traced]] = {}
    waiting: list[tuple[int, Origin]] = []

    def send(origin: Origin, gradient: Traced) -> None:
        if origin not in parts:
            heapq.heappush(waiting, (-origin.order, origin))
        parts.setdefault(origin, []).append(_summed_to(origin.shape, gradient))

    for output, head in seeds:
        if output.origin:
            send(output.origin, head)
    found = {}
    while waiting:
        _, origin = heapq.heappop(waiting)
        total, *others = parts.pop(origin)
        if others:
            total = summed(lambda *arrays: sum(arrays), total, *others)
        for operand, pull in origin.operands:
            send(operand, pull(total))
        if not origin.operands:
            found[origin] = total
    return found


def _summed_to(shape: tuple[int, ...], gradient: Traced) -> Traced:
    """Undoes a broadcast."""
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    return gradient.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)
