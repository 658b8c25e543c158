"""Gives a template other shapes: those of an edge, or drawn ones."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import zip_longest
from random import Random

import numpy as np

from opcfg.search.generate import palette
from opcfg.search.generate.palette import Slot
from opcfg.spec.case import CaseNode
from opcfg.spec.tensor import Axis, Shape, Tensor
from opcfg.spec.variants import LONG

_SMALL = (1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17)
_LARGE = (24, 31, 32, 33, 48, 63, 64, 65, 100, 127, 128, 129, 256, 257, 1000, LONG)


def _reshaped(node: CaseNode, change: Callable[[Tensor], Shape]) -> CaseNode | None:
    """None if an input's values might no longer be legal.

    Values that are written out keep their shape. Indices stay in range while no axis of the data
    shrinks, and other made-up inputs are known to bear only a change of a declared `Axis`.
    """
    given = list(palette.tensors(node))
    kinds = {tensor.kind for _, tensor in given}
    has_indices = any(t.role == "index" for t in node.args.values() if isinstance(t, Tensor))
    for slot, tensor in given:
        old, new = tensor.shape or (), change(tensor)
        moved = [(a, b) for a, b in zip(old, new, strict=False) if a != b]
        if any(isinstance(a, Axis) and b < a.least for a, b in moved):
            return None
        free = [(a, b) for a, b in moved if not isinstance(a, Axis)]
        if free or len(old) != len(new):
            shrinks = len(old) != len(new) or any(b < a for a, b in free)
            if kinds & {"constant", "filled"} or (
                shrinks and has_indices and tensor.role != "index"
            ):
                return None
        node = palette.with_input(node, slot, replace(tensor, shape=new))
    return node


def _by_size(sizes: Mapping[int, int]) -> Callable[[Tensor], Shape]:
    """Equal sizes are usually one axis seen in several inputs."""
    return lambda tensor: tuple(sizes.get(size, size) for size in tensor.shape or ())


def fitted(node: CaseNode, slot: Slot, shape: Shape) -> CaseNode | None:
    """The node, if that input had this shape. Inference and the reference then say if it fits."""
    old = dict(palette.tensors(node))[slot].shape or ()
    pairs = list(zip(old[::-1], shape[::-1], strict=False))

    def change(tensor: Tensor) -> Shape:
        own = tensor.shape or ()
        if own == old:
            return shape
        if len(own) == len(old) == len(shape):
            return tuple(new if a == b else a for a, b, new in zip(own, old, shape, strict=True))
        return _by_size({a: b for a, b in pairs if a != 1})(tensor)

    return _reshaped(node, change)


def resized(node: CaseNode, rng: Random) -> CaseNode | None:
    """With other sizes on some axes. One of them may be long."""
    axes = {int(size): size for _, t in palette.tensors(node) for size in t.shape or () if size > 1}
    sizes = {size: rng.choice(_SMALL) for size in axes if rng.random() < 0.5}
    if axes and rng.random() < 0.4:
        axis = rng.choice(list(axes.values()))
        if isinstance(axis, Axis):
            sizes[axis] = rng.choice((0, *_LARGE[: 1 if axis.short else None]))
        elif all(palette.is_plain(tensor) for _, tensor in palette.tensors(node)):
            sizes[axis] = rng.choice(_LARGE[:8])
    return _reshaped(node, _by_size(sizes))


def with_another_axis(node: CaseNode, rng: Random) -> CaseNode | None:
    shapes = [tensor.shape or () for _, tensor in palette.tensors(node)]
    rank, size = max(map(len, shapes), default=0), rng.choice(_SMALL[:8])
    place = rng.randint(0, rank)

    def change(tensor: Tensor) -> Shape:
        own = tensor.shape or ()
        return (*own[:place], size, *own[place:]) if len(own) == rank else own

    return _reshaped(node, change)


def broadcast(node: CaseNode, rng: Random) -> CaseNode | None:
    """Each operand loses some of its axes to a size of 1, and perhaps the leading ones outright."""
    slots = palette.open_slots(node)
    if len(slots) < 2 or not any(map(_broadcasts, palette.templates(node.entry))):
        return node
    full = max((tensor.shape or () for tensor in slots.values()), key=len)
    full = tuple(size if size > 1 else rng.randint(2, 5) for size in full)
    for slot, tensor in slots.items():
        shape = tuple(size if rng.random() < 0.6 else 1 for size in full)
        start = rng.randrange(len(shape)) if shape and rng.random() < 0.25 else 0
        node = palette.with_input(node, slot, replace(tensor, shape=shape[start:]))
    return node


def _broadcasts(template: CaseNode) -> bool:
    """Inference lets some other operators through with shapes that they do not take."""
    shapes = [(tensor.shape or ())[::-1] for tensor in palette.open_slots(template).values()]
    return any(1 in sizes and max(sizes) > 1 for sizes in zip_longest(*shapes, fillvalue=0))


def with_repeated_index(node: CaseNode, rng: Random) -> CaseNode | None:
    """Thousands of indices that are all the same, which exhausts what accumulates by them."""
    drawn = [(slot, t) for slot, t in palette.tensors(node) if t.kind == "indices" and t.shape]
    if not drawn:
        return node
    slot, tensor = rng.choice(drawn)
    repeated = replace(tensor, fill=lambda draws, size: np.full(size, tensor.fill(draws, ())))
    longer = _by_size({rng.choice(tensor.shape or ()): LONG})
    return _reshaped(palette.with_input(node, slot, repeated), longer)
