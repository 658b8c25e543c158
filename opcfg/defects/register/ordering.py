"""Defects of sorting, and of the places of extremes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import ANYWHERE, Computes, OnlyAt, Raises, Shows
from opcfg.defects.formulas import rounded
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives, refuses
from opcfg.defects.templates import silent_zero
from opcfg.graph.graph import Node
from opcfg.graph.terms import op, same
from opcfg.numerics.arrays import Array, is_float, narrow
from opcfg.numerics.symptoms import Symptom

_Less = Callable[[int, int], bool]
_RUN = 7
"""libstdc++ sorts runs of this length by insertion, and then merges them."""


def _past_nan(right: Callable[..., Array], node: Node, data: Array) -> Array:
    never = -np.inf if node.operator == "_npi_argmax" else np.inf
    return right(data=np.where(np.isnan(data), never, data))


def _through_own_dtype(right: Callable[..., Array], scene: Scene) -> Array:
    convert = rounded if is_float(scene.dtype) else narrow
    return convert(right(), scene.dtype).astype(np.int64)


def _merged(left: list[int], right: list[int], less: _Less) -> list[int]:
    merged, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        takes_right = less(right[j], left[i])
        merged.append(right[j] if takes_right else left[i])
        i, j = i + (not takes_right), j + takes_right
    return merged + left[i:] + right[j:]


def _merge_sorted(places: range, less: _Less) -> list[int]:
    runs: list[list[int]] = [[] for _ in places[::_RUN]]
    for number, place in enumerate(places):
        run = runs[number // _RUN]
        at = 0 if run and less(place, run[0]) else len(run)
        while at and less(place, run[at - 1]):
            at -= 1
        run.insert(at, place)
    while len(runs) > 1:
        runs = [_merged(a, b, less) for a, b in zip(runs[::2], [*runs[1::2], []], strict=False)]
    return runs[0] if runs else []


def _stable_order(rows: Array) -> Array:
    """As libstdc++'s `stable_sort` leaves them. With NaN, each of its comparisons matters."""
    values = rows.tolist()

    def less(i: int, j: int) -> bool:
        pairs = zip(values[i], values[j], strict=True)
        return next((x < y for x, y in pairs if x < y or x > y), False)

    middle = (len(rows) + 1) // 2
    left, right = _merge_sorted(range(middle), less), _merge_sorted(range(middle, len(rows)), less)
    if len(left) == len(right):
        return np.array(_merged(left, right, less))
    return np.array(_merged(right[::-1], left[::-1], lambda i, j: less(j, i))[::-1])


def _unique_by_bits(
    data: Array,
    axis: int | None = None,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any:
    """Sorts by `<`, and then joins neighbours whose bits are the same."""
    wanted = (True, return_index, return_inverse, return_counts)
    if axis is None and not any(wanted[1:]):
        # In a `std::set`, NaN equals whatever is there, and everything equals a NaN that is.
        return data.ravel()[:1] if np.isnan(data.flat[0]) else np.unique(data[~np.isnan(data)])
    slices = data.ravel() if axis is None else np.moveaxis(data, axis, 0)
    rows = slices.reshape(len(slices), -1)
    order = _stable_order(rows)
    bits = np.ascontiguousarray(rows[order]).view(np.int64)
    is_new = np.r_[True, (bits[1:] != bits[:-1]).any(1)]
    results = (
        np.moveaxis(slices[order[is_new]], 0, axis or 0),
        order[is_new],
        (np.cumsum(is_new) - 1)[np.argsort(order)],
        np.diff(np.r_[np.flatnonzero(is_new), len(order)]),
    )
    return tuple(result for result, is_wanted in zip(results, wanted, strict=True) if is_wanted)


def _shuffled_around_nan(got: Array, expected: Array, axis: int | None = -1) -> Array:
    """The lines that hold a NaN, as long as they still have the same elements."""
    is_same = np.isclose(np.sort(got, axis), np.sort(expected, axis), 0, 0, equal_nan=True)
    return np.isnan(expected).any(axis, keepdims=True) & is_same.all(axis, keepdims=True)


DEFECTS = [
    Defect(
        "sort-needs-axis",
        "Without `axis`, `mx.nd.sort` raises in backward, and a hybridized block that holds it "
        "raises even for inference.",
        severity=SERIOUS,
        source="src/operator/tensor/ordering_op.cc: FGradient of sort",
        operators="sort",
        when=lambda node: "axis" not in node.attrs,
        effect=Raises("Invalid Parameter format for axis", at=ANYWHERE),
        cure=Rewrite(lambda node: same(node, axis=-1)),
        workaround="Pass `axis=-1`.",
        aliases=("classic-sort-in-block",),
        script='gradients("sort", [2, 1])',
    ),
    Defect(
        "argmax-ignores-nan",
        "NaN is passed over, where NumPy gives its place.",
        severity=EDGE,
        operators="_npi_argmax _npi_argmin",
        source="src/operator/mshadow_op.h: argmax::Reduce, argmin::Reduce",
        builds=(V2,),
        when=lambda data: np.isnan(data).any(),
        effect=Computes(_past_nan),
        script=gives("_npi_argmax", "[1, np.nan, 3]", "1"),
    ),
    Defect(
        "argmax-float16-index",
        "The index passes through the data's dtype, so it can be wrong from 2,049 up in float16, "
        "from 257 in bfloat16, from 256 in uint8 and from 128 in int8.",
        severity=EDGE,
        operators="_npi_argmax _npi_argmin",
        source="src/operator/numpy/np_broadcast_reduce_op.h: NumpySearchAxisCompute",
        builds=(V1,),
        dtypes="float16 bfloat16 int8 uint8",
        effect=Computes(_through_own_dtype),
        cure=Rewrite(lambda node, data: same(node, data=op("Cast", data, dtype="float32"))),
        workaround="Cast to float32 first.",
        script=gives("_npi_argmax", "np.float16(np.arange(2052) == 2049)", "2049"),
    ),
    Defect(
        "unique-with-nan",
        "NaN breaks the sort, so other values come out unsorted or twice. If only the values are "
        "asked for, NaN is dropped, or is the whole result if it comes first.",
        severity=EDGE,
        operators="_npi_unique",
        source="src/operator/numpy/np_unique_op.cc: NumpyUniqueCPUNoneAxisImpl, NumpyUniqueCPUImpl",
        when=lambda data: np.isnan(data).any(),
        effect=Computes(_unique_by_bits),
        script=gives("_npi_unique", "[3, np.nan, 1, 3]", "[1, 3, np.nan]"),
    ),
    Defect(
        "unique-signed-zero",
        "0 and -0 count as different, so zero may come out many times.",
        severity=EDGE,
        operators="_npi_unique",
        source="src/operator/numpy/np_unique_op.cc: UniqueComputeMaskCPUKernel",
        when=lambda data: np.signbit(data[data == 0]).any() and not np.isnan(data).any(),
        effect=Computes(_unique_by_bits),
        cure=Rewrite(lambda node, data: same(node, data=op("_plus_scalar", data, scalar=0))),
        workaround="Add 0 first, which turns -0 into 0.",
        script=gives("_npi_unique", "[[0, 1], [-0.0, 1]], axis=0", "[[0, 1]]"),
    ),
    Defect(
        "sort-with-nan",
        "NaN breaks the sort, so the other values come out in the wrong order too.",
        severity=SERIOUS,
        operators="sort",
        source="src/operator/tensor/ordering_op-inl.h: TopKSort",
        when=lambda data: np.isnan(data).any(),
        effect=OnlyAt(_shuffled_around_nan),
        workaround="Replace NaN by infinity first.",
        script=gives("sort", "[3, np.nan, 1, 2, np.nan, 0]", "[0, 1, 2, 3, np.nan, np.nan]"),
    ),
    Defect(
        "index-does-not-fit",
        "An index is rounded or wraps around if its dtype does not hold it, as float16 does not "
        "from 2,049 up. `topk` and `argsort` are documented to raise.",
        severity=EDGE,
        operators="argsort topk argmax argmin",
        source="src/operator/tensor/ordering_op-inl.h: TopKImpl",
        when=lambda scene, data, dtype=None: (
            max(data.shape) > {"float16": 2049, "uint8": 256}.get(dtype or scene.dtype, np.inf)
        ),
        effect=Shows(Symptom.ACCEPTED),
        workaround="Ask for int32. Cast the data of `argmax` and `argmin` to float32.",
        script=refuses("argsort", "ramp(4099), dtype='float16'"),
    ),
    silent_zero(
        "unique-zero-gradient",
        "`unique`",
        "[3, 1, 2]",
        operators="_npi_unique",
        source="src/operator/numpy/np_unique_op.cc: FGradient",
        severity=EDGE,
        workaround="Ask for `return_index`, and `take` the elements at those places.",
    ),
]
