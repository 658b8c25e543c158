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
    if image := _as_image(case, tensors[0].shape):
        yield from (image.variant(f"memory={m}", memory=m) for m in (BLOCKED, BLOCKED_VIEW))


def _as_image(case: Case, first: Shape | None) -> Case | None:
    """The case with a first input that can be blocked. Its attributes may no longer fit."""
    if first is None or len(first) > 4:
        return None
    if len(first) == 4 and first[1] % 16 == 0:
        return case

    def reshaped(tensor: Tensor) -> Tensor:
        shape = tensor.shape
        if shape is None or tensor.kind == "constant":
            return tensor
        if (len(shape), shape[1:2]) != (len(first), first[1:2]):
            return tensor
        batch, _, height, width = (*shape, *(2, 0, 3, 5)[len(shape) :])
        return replace(tensor, shape=(batch, _CHANNELS, height, width))

    try:
        image = case.map_args(lambda value: map_inputs(value, reshaped))
        list(image.tensors())  # which derives the arguments
    except SpecError:  # An argument cannot be derived from the new shapes.
        return None
    return image
