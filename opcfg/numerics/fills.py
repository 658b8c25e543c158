"""Draws the data of a tensor, with the special values that its case asks for."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from opcfg.numerics.arrays import Array, float_info, is_float, narrow, numpy_dtype, widen
from opcfg.spec.tensor import Shape, Tensor

NOT_FINITE = ("nan", "inf")
_THIN_TERMS = 8


def generator(*identity: object) -> np.random.Generator:
    """A generator that depends on `identity` alone, not on the process or on what ran before."""
    digest = hashlib.blake2b(repr(identity).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest, "little"))


@dataclass(frozen=True)
class _Draw:
    """Plain values on their way to becoming special ones.

    dense: each output depends on few inputs, so many can be special without hiding each other.
    """

    values: Array
    dtype: str
    edges: tuple[float, ...]
    dense: bool
    rng: np.random.Generator

    def sprinkled(self, special: Array | list[float], share: float) -> Array:
        """Each special value at least once if there is room, on about `share` of the elements."""
        flat = self.values.flatten()
        count = min(flat.size, max(len(special), int(flat.size * share)))
        places = self.rng.choice(flat.size, count, replace=False)
        flat[places] = np.resize(self.rng.permutation(special), count)
        return flat.reshape(self.values.shape)


def _edges(draw: _Draw) -> Array:
    """The operator's own edges with the floats next to them, and the ties of rounding."""
    points = np.array([*draw.edges, 0.5, -0.5, 1.0, -1.0])
    step = np.abs(points) * float(float_info(draw.dtype).eps)
    near = np.concatenate([points, points - step, points + step, [0.0, 1.5, -1.5, 2.5, -2.5]])
    return draw.sprinkled(near, 0.5)


def _large(draw: _Draw) -> Array:
    if is_float(draw.dtype):
        # Large enough for exp() to overflow on some elements, and for no product to.
        return draw.values * {"float16": 8, "float64": 400}.get(draw.dtype, 60)
    # Of every size, so that operands or results pass what a float of that width holds exactly.
    bits = np.iinfo(numpy_dtype(draw.dtype)).bits - 1
    top = 2 ** draw.rng.integers(bits * 2 // 5, bits, draw.values.shape)
    return draw.rng.integers(-top, top) | 1


def _positive(draw: _Draw) -> Array:
    """Long sums of like terms all come out alike, so each row and column gets a gain of its own."""
    values = np.abs(draw.values)
    for axis, size in enumerate(values.shape if is_float(draw.dtype) else ()):
        gains = 2 ** ((draw.rng.permutation(size) + 0.5) / max(size, 1) - 0.5)
        values = values * gains.reshape(size, *[1] * (values.ndim - axis - 1))
    return values


def _extremes(draw: _Draw) -> Array:
    if is_float(draw.dtype):
        info = float_info(draw.dtype)
        # MXNet 2 makes the CPU read subnormals as zero, for the reference too. float16's are
        # spared.
        tiniest = info.smallest_subnormal if draw.dtype == "float16" else 2 * info.smallest_normal
        ends = np.array([info.max, info.smallest_normal, tiniest], np.float64)
        return draw.sprinkled(np.concatenate([ends, -ends]), 0.4)
    limits = np.iinfo(numpy_dtype(draw.dtype))
    ends = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max], limits.dtype)
    return replace(draw, values=draw.values.astype(ends.dtype)).sprinkled(ends, 0.4)


_SPECIAL: dict[str, Callable[[_Draw], Array]] = {
    "": lambda draw: draw.values,
    "ties": lambda draw: draw.rng.integers(-2, 4, draw.values.shape).astype(np.float64),
    "zeros": lambda draw: draw.sprinkled([0.0, -0.0], 0.2),
    "positive": _positive,
    "negative": lambda draw: -np.abs(draw.values) - 1,
    "edges": _edges,
    "tiny": lambda draw: draw.values * 1e-4,
    "large": _large,
    "offset": lambda draw: draw.values + 1000,
    "nan": lambda draw: draw.sprinkled([np.nan, np.nan], 0.2 * draw.dense),
    "inf": lambda draw: draw.sprinkled([np.inf, -np.inf], 0.3 * draw.dense),
    "extremes": _extremes,
}


def draw(
    tensor: Tensor,
    shape: Shape,
    dtype: str,
    rng: np.random.Generator,
    special: str = "",
    dense: bool = True,
) -> Array:
    """The tensor's data, in `dtype`."""
    values = _filled(tensor, shape, dtype, rng, special, dense)
    if tensor.storage and tensor.role == "data":
        values[1::3] = 0
        values[(rng.random(shape) < 0.5) & (tensor.storage == "csr")] = 0
    return values


def _filled(
    tensor: Tensor, shape: Shape, dtype: str, rng: np.random.Generator, special: str, dense: bool
) -> Array:
    values = np.broadcast_to(tensor.fill(rng, shape), shape)
    if tensor.role != "data":
        return narrow(values if is_float(dtype) else _whole(widen(values)), dtype)
    if dtype == "bool":
        return np.asarray(values > np.median(values) if values.size > 1 else values > 0)
    if is_float(dtype):
        plain = _Draw(values.astype(np.float64), dtype, tensor.edges, dense, rng)
        return narrow(np.clip(_SPECIAL[special](plain), *tensor.domain), dtype)
    # Tripled so that rounding leaves more than -1, 0 and 1.
    plain = _Draw(_whole(values * 3 if values.dtype.kind == "f" else values), dtype, (), dense, rng)
    special = "" if special in NOT_FINITE else special  # An integer operand beside a float one.
    return _legal_integers(_SPECIAL[special](plain), tensor, dtype)


def whole_numbers(values: Array, domain: tuple[float, float], rng: np.random.Generator) -> Array:
    """Small whole numbers with the signs and zeros of `values`, whose sums need no rounding.

    They are thinned out until a sum along the longest axis stays well inside what the dtype holds.
    The last is never left out, and has half of the dtype's bits, which a coarser format would lose.
    """
    bits = float_info(values.dtype.name).nmant
    is_kept = rng.random(values.shape) < 2.0 ** (bits - 1) / max([1, *values.shape])
    sizes = np.array(rng.integers(1, 4, values.shape) * is_kept)
    sizes.flat[-1:] = 2 ** (bits // 2) + 1
    numbers = np.clip(np.sign(widen(values)) * sizes, np.ceil(domain[0]), np.floor(domain[1]))
    return narrow(numbers, values.dtype.name)


def thinned(values: Array, rng: np.random.Generator) -> Array:
    """Zeros, but for the last element and a few others. A sum of them has only so many terms."""
    kept = [*rng.choice(values.size, _THIN_TERMS - 1, replace=False), -1]
    thin = np.zeros_like(values)
    thin.flat[kept] = values.flat[kept]
    return thin


def _whole(values: Array) -> Array:
    return np.asarray(np.rint(values) if values.dtype.kind == "f" else values).astype(np.int64)


def _legal_integers(values: Array, tensor: Tensor, dtype: str) -> Array:
    # NumPy takes a 0-d uint64 beside a Python number for a float.
    shape, values, (low, high) = np.shape(values), np.atleast_1d(values), tensor.domain
    if dtype.startswith("uint"):
        values, low = np.abs(values), max(low, 0)
    if np.isfinite(low):
        values = np.maximum(values, int(np.ceil(low)))
    if np.isfinite(high):
        values = np.minimum(values, int(np.floor(high)))
    if tensor.divisor:
        # -1 goes too: the most negative integer over -1 has no result either.
        values = np.where((values == 0) | (values == -1), 2, values)
    return narrow(values, dtype).reshape(shape)
