"""General inputs: the dtypes, special values, sizes and kernels that every entry is tried with."""

import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from opcfg.spec import dtypes, operators
from opcfg.spec.args import Body, map_inputs
from opcfg.spec.case import SINGLE, Case
from opcfg.spec.entry import Entry
from opcfg.spec.expand import declared_cases
from opcfg.spec.int8_variants import int8_variants
from opcfg.spec.layouts import BLOCKED, layout_variants
from opcfg.spec.neighbours import free_to_fuse, neighbours
from opcfg.spec.sparse_variants import sparse_variants
from opcfg.spec.tensor import Axis, Tensor

LONG = 4099
"""Odd, and twice the count at which a float16 sum of ones, or a float16 index, stops growing."""
_VAST = 66_001
"""Past the largest float16, so that a count or a sum overflows where a mean does not."""
_BLOCK_SIZES = (8, 16, 17, 64)
"""A vector of float32 with AVX2 and with AVX-512, one more, and a whole unrolled loop."""

_FLOAT_VALUES = ("ties", "zeros", "negative", "edges", "tiny", "large", "offset", "nan", "inf")
_VALUES = {
    "float32": _FLOAT_VALUES,
    "float64": ("edges", "large", "nan", "inf"),
    "float16": ("edges", "large", "nan", "inf"),
    "bfloat16": ("edges", "nan"),
    "int8": ("negative", "large"),
    "uint8": ("large",),
    "int32": ("negative", "large"),
    "int64": ("large",),
    **dict.fromkeys(dtypes.LATER, ("large",)),
    "bool": (),
}
_MIXED = (
    ("float32", "float64"),
    ("float64", "float32"),
    ("float16", "float32"),
    ("float32", "float16"),
    ("float32", "int32"),
    ("int32", "float32"),
    ("int64", "float16"),
    ("int32", "int64"),
    ("int8", "int32"),
    ("int8", "uint8"),  # The result has a third dtype.
    ("uint32", "int32"),
    ("bool", "float32"),
    ("int32", "bool"),
)
OUT_SHAPE, OUT_DTYPE = "out=larger", "out=other-dtype"
"""The general inputs that are illegal: an `out=` array that does not fit the result."""
_MAX_ELEMENTS = 2**17
"""Cases with a larger input are not multiplied, and no axis is made long past it."""
_MAX_VAST = 2**20
_RELATIVES = 64
_LONG_DTYPES = ("float16", "bfloat16", "int8")
_ONEDNN_DTYPES = ("float32", "bfloat16", "int8", "uint8")


def all_cases(entry: Entry, full: bool, above: Collection[str] | None = None) -> Iterator[Case]:
    """The declared cases, then their variants: all of them, or a sample of each kind.

    Variants are slow to make. `above` leaves out those of a case with none of these ids under it.
    """
    declared = list(declared_cases(entry))
    if entry.facts.front:
        yield from _of_front_end(declared, entry)
        return
    relatives = tuple(case for case in declared[:_RELATIVES] if not case.illegal)
    for case in declared:
        yield from _on_each_kernel(replace(case, relatives=relatives))
    yield from _with_wrong_out(relatives[:1], full)
    by_kind: dict[tuple[str, ...], list[Case]] = defaultdict(list)
    for case in declared:
        if above is not None and not any(f"{i}/".startswith(f"{case.id}/") for i in above):
            continue
        if not case.illegal and _largest(case) <= _MAX_ELEMENTS and (full or not _is_pinned(case)):
            tried = entry.facts.dtypes
            general = _of_pattern(case, entry) if case.subgraph else _variants(case, tried)
            for variant in [*general, *int8_variants(case, entry, case is declared[0])]:
                by_kind[variant.changes].append(variant)
    for variants in by_kind.values():
        # Whether a kernel minds a layout depends on its axes, which no sample would cover.
        is_whole = full or variants[0].memory == BLOCKED
        for variant in variants if is_whole else _sample(variants):
            yield from _on_each_kernel(variant)


def _of_front_end(declared: Sequence[Case], entry: Entry) -> Iterator[Case]:
    """Each call in each dtype. Sizes and special values are for the kernels' own entries."""
    dense = (c for c in declared if not any(tensor.storage for tensor in c.tensors()))
    legal = [case for case in dense if not case.illegal]
    yield from legal
    for case in legal:
        if any(tensor.dtype is None for tensor in case.tensors()):
            yield from (case.variant(dtype, dtype=dtype) for dtype in entry.facts.dtypes[1:])
            yield from _mixed(case, entry.facts.dtypes) if entry.facts.mixed else ()


def _with_wrong_out(first: tuple[Case, ...], full: bool) -> Iterator[Case]:
    """One piece of code refuses it for all operators whose shapes are inferred, so few will do."""
    for case in first:
        node, is_sparse = case.nodes[0], any(tensor.storage for tensor in case.tensors())
        has_body = any(isinstance(value, Body) for value in node.args.values())
        if node.name != SINGLE or case.subgraph or node.facts.in_place or is_sparse or has_body:
            continue
        # A sampler draws in the dtype of its `out=`, and `_copyto` converts to it.
        takes_any_dtype = case.is_random or node.facts.operator == "_copyto"
        for wrong in (OUT_SHAPE,) if takes_any_dtype else (OUT_SHAPE, OUT_DTYPE):
            variant = case.variant(wrong, illegal=True, relatives=first)
            if full or operators.has_dynamic_shape(node.facts.operator) or _hash(variant) % 16 == 0:
                yield variant


def _sample(cases: Sequence[Case]) -> Iterator[Case]:
    """One case by a stable hash, and enough more to hold each enum value, as its own kernel."""
    ordered = sorted(cases, key=lambda case: (_largest(case) < 2, _hash(case)))
    first = ordered[0]
    if first.subgraph or first.int8:
        # Patterns share most of their nodes, and so most of their variants.
        is_near = first.is_near_miss
        one_in = (8 if is_near else 2) if first.int8 else (2 if is_near else 3)
        yield from [first] * (_hash(first) // 64 % one_in == 0)
        return
    if first.dtype in dtypes.LATER:
        # They share their kernels with the other integers, so an entry tries one of them.
        own = dtypes.LATER[zlib.crc32(first.entry.encode()) % len(dtypes.LATER)]
        is_telling = first.values == "large" or not _has_data(first)
        yield from [first] * (first.dtype == own and is_telling)
        return
    seen: set[tuple[str, str]] = set()
    for case in ordered:
        enums = {(name, value) for name, value in case.args.items() if isinstance(value, str)}
        if case is first or not enums <= seen:
            seen |= enums
            yield case


def _hash(case: Case) -> int:
    return zlib.crc32(case.id.encode())


def _of_pattern(case: Case, entry: Entry) -> Iterator[Case]:
    """oneDNN declines other dtypes and empty inputs, so those are free not to fuse."""
    for variant in _variants(case, [case.dtype]):
        is_empty = any(0 in (tensor.shape or ()) for tensor in variant.tensors())
        yield free_to_fuse(variant) if is_empty else variant
    for dtype in entry.facts.dtypes[1:]:
        yield free_to_fuse(case).variant(dtype, dtype=dtype)
    yield from neighbours(case, entry)


def _on_each_kernel(case: Case) -> Iterator[Case]:
    yield case
    needs_onednn = case.subgraph or case.int8 or case.memory
    has_both = not needs_onednn and any(map(operators.has_onednn_kernel, case.ops))
    if has_both and case.dtype in _ONEDNN_DTYPES:
        yield case.variant("native", native=True, twin=case.id)


def special_values(case: Case, dtype: str) -> tuple[str, ...]:
    # A sum of extremes overflows or not by the order of its terms, so it has no one answer.
    return _VALUES[dtype] + ("extremes",) * (dtype != "bool" and case.is_elementwise)


def _is_pinned(case: Case) -> bool:
    """A variation whose first operand keeps both its values and its dtype is about one setting."""
    first = next((tensor for tensor in case.tensors() if tensor.role != "index"), None)
    return bool(case.variation and first and first.role == "fixed" and first.dtype)


def _has_data(case: Case) -> bool:
    return any(tensor.role == "data" for tensor in case.tensors())


def _variants(case: Case, tried: Sequence[str]) -> Iterator[Case]:
    for dtype in tried:
        typed = case if dtype == case.dtype else case.variant(dtype, dtype=dtype)
        if typed is not case:
            yield typed
        for values in special_values(case, dtype) if _has_data(case) else ():
            yield typed.variant(f"values={values}", values=values)
    yield from _resized(case, tried)
    if "float16" in tried and not (case.is_elementwise or case.subgraph):
        yield from _vast(case)
    if not case.subgraph:
        yield from layout_variants(case)
    if len(case.nodes) == 1 and case.nodes[0].facts.mixed:
        yield from _mixed(case, tried)
    if len(case.nodes) == 1:
        yield from sparse_variants(case)


def axes_of(case: Case) -> dict[str, list[Axis]]:
    axes: dict[str, list[Axis]] = defaultdict(list)
    for size in (size for tensor in case.tensors() for size in tensor.shape or ()):
        if isinstance(size, Axis):
            axes[size.name].append(size)
    return axes


def _resized(case: Case, tried: Sequence[str]) -> Iterator[Case]:
    for name, uses in axes_of(case).items():
        for size in (0, 1):
            if all(axis.least <= size != axis for axis in uses):
                yield resize(case, name, size).variant(f"{name}={size}")
        for size in _BLOCK_SIZES[: -1 if any(axis.short for axis in uses) else None]:
            if size not in uses and _largest(sized := resize(case, name, size)) <= _MAX_ELEMENTS:
                yield sized.variant(f"{name}={size}")
        # Terms of one sign make a sum grow, which is what exhausts an accumulator.
        long = resize(case, name, LONG).variant(f"{name}={LONG}", values="positive")
        if _largest(long) > _MAX_ELEMENTS or any(axis.short for axis in uses):
            continue
        yield long
        for dtype in _LONG_DTYPES:
            if dtype in tried and dtype != case.dtype:
                yield long.variant(dtype, dtype=dtype)


def _vast(case: Case) -> Iterator[Case]:
    """One axis at a time, with the others as short as they may be."""
    axes, slim = axes_of(case), case
    for name, uses in axes.items():
        slim = resize(slim, name, max(1, *(axis.least for axis in uses)))
    for name, uses in axes.items():
        vast = resize(slim, name, _VAST).variant(f"{name}={_VAST}", values="positive")
        if _largest(vast) <= _MAX_VAST and not any(axis.short for axis in uses):
            yield vast.variant("float16", dtype="float16")


def _largest(case: Case) -> int:
    return max((math.prod(tensor.shape or ()) for tensor in case.tensors()), default=0)


def resize(case: Case, name: str, size: int) -> Case:
    """`case` with every `Axis` of that name at `size`."""

    def resized(tensor: Tensor) -> Tensor:
        if tensor.shape is None:
            return tensor
        shape = tuple(
            Axis(name, size, old.least, old.short)
            if isinstance(old, Axis) and old.name == name
            else old
            for old in tensor.shape
        )
        return replace(tensor, shape=shape)

    return case.map_args(lambda value: map_inputs(value, resized))


def _mixed(case: Case, tried: Sequence[str]) -> Iterator[Case]:
    node = case.nodes[0]
    operands = {k: v for k, v in node.inputs.items() if isinstance(v, Tensor) and v.role == "data"}
    if len(operands) < 2:
        return
    name, last = operands.popitem()
    for first, second in _MIXED:
        if {first, second} <= set(tried):
            changed = case.with_node(node.with_args({name: replace(last, dtype=second)}))
            yield changed.variant(f"{first}+{second}", dtype=first)
