"""The rule for all that only rearranges elements: errors move with their values."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from opcfg.numerics.arrays import Array
from opcfg.numerics.tracing.arithmetic import as_factor
from opcfg.numerics.tracing.array import RULES, Made, Traced, Untraceable, plain, primitive, rule
from opcfg.numerics.tracing.sums import summed

_ARRAYS = ("value", "error", "magnitude")


@primitive
def _moved(*operands: Traced, move: Callable[..., Array]) -> Made:
    """A gradient goes back the way that the elements' numbers came. 0 numbers a filler."""

    @cache
    def numbers() -> tuple[Array, Array]:
        starts = np.cumsum([1, *(x.size for x in operands)])
        numbered = (
            np.arange(start, start + x.size).reshape(x.shape)
            for start, x in zip(starts, operands, strict=False)
        )
        return starts, np.ravel(move(*numbered))

    def pull(place: int, gradient: Traced) -> Traced:
        starts, sources = numbers()
        x = operands[place]
        (taken,) = np.nonzero((sources >= starts[place]) & (sources < starts[place + 1]))
        places = sources[taken] - starts[place]

        def sent_back(values: Array) -> Array:
            return np.bincount(places, values.reshape(-1)[taken], x.size).reshape(x.shape)

        if np.bincount(places).max(initial=0) > 1:
            return summed(sent_back, gradient)
        arrays = gradient.value, as_factor(gradient), gradient.magnitude
        return gradient.changed(**dict(zip(_ARRAYS, map(sent_back, arrays), strict=True)))

    result = operands[0].changed(
        **{name: np.asarray(move(*(getattr(x, name) for x in operands))) for name in _ARRAYS},
        terms=max(x.terms for x in operands),
        is_whole=all(x.is_whole for x in operands),
    )
    return result, [partial(pull, place) for place in range(len(operands))]


@primitive
def _reshaped(x: Traced, shape: Any) -> Made:
    """The commonest move, without the numbering."""
    arrays = {name: getattr(x, name).reshape(shape) for name in _ARRAYS}
    return x.changed(**arrays), (lambda g: g.reshape(x.shape),)


def _of_one(function: Callable[..., Array], x: Traced, *args: Any, **options: Any) -> Traced:
    args, options = plain(args), {name: plain(value) for name, value in options.items()}
    return _moved(x, move=lambda array: function(array, *args, **options))


def _of_several(function: Callable[..., Array], parts: Any, *args: Any, **options: Any) -> Traced:
    return _moved(*parts, move=lambda *arrays: function(arrays, *args, **options))


def _into_parts(function: Callable[..., Any], x: Traced, *args: Any, **options: Any) -> list[Any]:
    def part(place: int, array: Array) -> Array:
        return function(array, *args, **options)[place]

    count = len(function(x.value, *args, **options))
    return [_moved(x, move=partial(part, place)) for place in range(count)]


for _kind, _names in (
    (_of_one, "atleast_1d atleast_2d atleast_3d broadcast_to delete diag diagflat diagonal"),
    (_of_one, "expand_dims flip fliplr flipud moveaxis ravel repeat roll rollaxis rot90 squeeze"),
    (_of_one, "swapaxes take take_along_axis tile transpose tril triu"),
    (_of_several, "column_stack concatenate dstack hstack stack vstack"),
    (_into_parts, "array_split dsplit hsplit split vsplit"),
):
    RULES.update({name: partial(_kind, getattr(np, name)) for name in _names.split()})
RULES["sliding_window_view"] = partial(_of_one, np.lib.stride_tricks.sliding_window_view)
RULES["reshape"] = lambda x, newshape: _reshaped(x, shape=newshape)


@rule("getitem")
def _getitem(x: Traced, index: Any) -> Traced:
    return _moved(x, move=lambda array: array[index])


@rule("setitem")
def _setitem(x: Traced, index: Any, values: Any) -> Traced:
    def assigned(array: Array, new: Array) -> Array:
        array = np.array(array)
        array[index] = new
        return array

    return _moved(x, values, move=assigned)


@rule("pad")
def _pad(x: Traced, pad_width: Any, mode: Any = "constant", **options: Any) -> Traced:
    if mode in ("edge", "reflect", "symmetric", "wrap") and not options:
        return _of_one(np.pad, x, pad_width, mode)
    filler = options.pop("constant_values", 0)
    if mode != "constant" or options:
        raise Untraceable(f"there is no rule for padding with {mode}")
    return _moved(x, filler, move=lambda array, c: np.pad(array, pad_width, constant_values=c))


@rule("broadcast_arrays")
def _broadcast_arrays(*arrays: Any) -> list[Any]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return [np.broadcast_to(array, shape) for array in arrays]
