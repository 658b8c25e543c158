"""The one comparison: count, shape, dtype, NaN and infinity, then every element."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opcfg.numerics.arrays import Array, float_info, is_float, typical, widen
from opcfg.numerics.expected import Expected
from opcfg.numerics.symptoms import Symptom


@dataclass(frozen=True, eq=False)
class Evidence:
    """The right value of an array's worst element, or of its sum under these weights."""

    where: tuple[int, ...] | Array
    expected: float
    allowed: float


@dataclass(frozen=True)
class Extent:
    """How far an array is wrong, which tells a fault that has grown from one that has not.

    error: max |got - right| / max |right|, capped at 1 so that all garbage is alike.
    """

    elements: int
    error: float


@dataclass(frozen=True)
class Comparison:
    """`symptom` is None if all is well. `ratio` is the worst error over the allowed error."""

    symptom: Symptom | None = None
    message: str = ""
    ratio: float | None = None
    evidence: Evidence | None = None
    extent: Extent | None = None


def compare_all(got: Sequence[Array], expected: Sequence[Expected]) -> list[Comparison]:
    if len(got) != len(expected):
        return [Comparison(Symptom.COUNT, f"expected {len(expected)} outputs, got {len(got)}")]
    return [
        compare(array, right, f"output {port}" if len(got) > 1 else "output")
        for port, (array, right) in enumerate(zip(got, expected, strict=True))
    ]


def compare_form(shape: tuple[int, ...], dtype: str, expected: Expected, name: str) -> Comparison:
    if shape != expected.values.shape:
        return Comparison(
            Symptom.SHAPE, f"{name}: expected shape {expected.values.shape}, got {shape}"
        )
    if dtype != expected.dtype:
        return Comparison(Symptom.DTYPE, f"{name}: expected dtype {expected.dtype}, got {dtype}")
    return Comparison()


def compare(got: Array, expected: Expected, name: str = "output") -> Comparison:
    form = compare_form(got.shape, got.dtype.name, expected, name)
    if form.symptom or got.size == 0:
        return form
    values = widen(got)
    ratios = error_ratios(values, expected)
    if (ratio := float(ratios.max())) <= 1:
        return Comparison(ratio=ratio)
    worst, wrong = np.unravel_index(np.argmax(ratios), ratios.shape), ratios > 1
    allowed = np.broadcast_to(expected.allowed, got.shape)[worst]
    message = (
        f"{name}{list(map(int, worst))}: expected {_text(expected.values[worst], expected.dtype)}, "
        f"got {_text(values[worst], expected.dtype)}, allowed error {allowed:.3g}; "
        f"{wrong.sum()} of {got.size} elements are wrong"
    )
    symptom = _symptom(values[wrong], expected.values[wrong], expected.dtype)
    evidence = Evidence(tuple(map(int, worst)), expected.values[worst].item(), float(allowed))
    return Comparison(symptom, message, ratio, evidence, _extent(values, expected.values, wrong))


def _extent(got: Array, right: Array, wrong: Array) -> Extent:
    with np.errstate(all="ignore"):
        scale = np.abs(1.0 * right[np.isfinite(right)]).max(initial=0)
        error = np.abs(1.0 * got[wrong] - right[wrong]).max() / scale
    return Extent(int(wrong.sum()), float(np.fmin(error, 1)))


def error_ratios(got: Array, expected: Expected) -> Array:
    """Each element's error over its allowed error; infinite for a misplaced NaN or infinity."""
    right, allowed = expected.values, expected.allowed
    with np.errstate(all="ignore"):
        same = got == right
        if is_float(expected.dtype):
            error = np.abs(got - right)
            if not np.isfinite(error).all():
                same |= np.isnan(got) & np.isnan(right)
                error = _with_overflow(error, got, right, expected.dtype)
        else:
            # A float loses the last bits of an int64, but unequal integers differ by 1 or more.
            error = np.maximum(np.abs(got.astype(np.float64) - right), 1)
        ratios = np.fmin(error / allowed, np.inf)  # NaN becomes infinite.
    return np.where(same | np.isinf(allowed), 0.0, ratios)


def _with_overflow(error: Array, got: Array, right: Array, dtype: str) -> Array:
    """Infinity stands for every number past the largest, so it is off by the distance to those."""
    overflowed = np.isinf(got) & (np.sign(got) == np.sign(right))
    short_by = np.maximum(float(float_info(dtype).max) - np.abs(right), 0)
    return np.where(overflowed, short_by, error)


def _symptom(got: Array, right: Array, dtype: str) -> Symptom:
    """The way in which the wrong elements are wrong."""
    if np.isnan(right).all():
        return Symptom.LOST_NAN
    if not np.isfinite(got).any():
        return Symptom.NOT_FINITE
    if dtype == "float64" and np.allclose(
        got, right, rtol=1e-5, atol=1e-6 * max(1, typical(right))
    ):
        return Symptom.SINGLE_PRECISION
    return Symptom.VALUE


def _text(value: np.generic, dtype: str) -> str:
    return f"{value:.{17 if dtype == 'float64' else 9}g}" if is_float(dtype) else str(value)
