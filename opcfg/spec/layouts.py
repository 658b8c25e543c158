"""Inputs as other operators leave them: in oneDNN's own layout, or as part of a larger array."""

from collections.abc import Iterator
from dataclasses import replace

from opcfg.spec.args import map_inputs
from opcfg.spec.case import Case
from opcfg.spec.errors import SpecError
from opcfg.spec.operators import has_onednn_kernel
from opcfg.spec.tensor import Shape, Tensor

BLOCKED, VIEW, BLOCKED_VIEW = "blocked", "view", "blocked-view"
_CHANNELS = 32
"""MXNet blocks only whole blocks of channels. These are four of 8, or two of 16."""


def layout_variants(case: Case) -> Iterator[Case]:
    """Only for operators with a oneDNN kernel, since MXNet hands all others a plain copy."""
    tensors = list(case.tensors())
    if not (tensors and case.dtype == "float32" and any(map(has_onednn_kernel, case.ops))):
        return
    if any(tensor.storage for tensor in tensors):
        return
    yield case.variant(f"memory={VIEW}", memory=VIEW)
    first = tensors[0].shape
    if first is None:
        return
    if len(first) <= 4 and (image := _with_blocks(case, first, 4)):
        yield from (image.variant(f"memory={m}", memory=m) for m in (BLOCKED, BLOCKED_VIEW))
    # Convolutions over one axis and over three leave such layouts too.
    for name, rank in (("line", 3), ("volume", 5)):
        if (len(first) == rank or len(first) < 3) and (other := _with_blocks(case, first, rank)):
            yield other.variant(f"memory={BLOCKED}-{name}", memory=BLOCKED)


def _with_blocks(case: Case, first: Shape, rank: int) -> Case | None:
    """The case with a first input that can be blocked. Its attributes may no longer fit."""
    if len(first) == rank and first[1] % 16 == 0:
        return case

    def reshaped(tensor: Tensor) -> Tensor:
        shape = tensor.shape
        if shape is None or tensor.kind == "constant":
            return tensor
        if (len(shape), shape[1:2]) != (len(first), first[1:2]):
            return tensor
        batch, _, *sizes = (*shape, *(2, 0, 3, 5, 2)[len(shape) : rank])
        return replace(tensor, shape=(batch, _CHANNELS, *sizes))

    try:
        image = case.map_args(lambda value: map_inputs(value, reshaped))
        list(image.tensors())  # which derives the arguments
    except SpecError:  # An argument cannot be derived from the new shapes.
        return None
    return image
