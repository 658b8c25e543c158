"""Defects of the operators that repeat, reverse, pad or cut out a tensor's elements."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import (
    INFERENCE,
    Buffer,
    Computes,
    ComputesGradient,
    Corrupts,
    Crashes,
    Garbage,
    Raises,
)
from opcfg.defects.record import EDGE, SERIOUS, V1, V1_7, V2, Defect
from opcfg.defects.rewrites import COPY_FIRST, through_copies
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import adds, gives, has_gradient, runs
from opcfg.graph.graph import Node, Source
from opcfg.graph.program import Infer
from opcfg.graph.terms import Operand, Term, op, same
from opcfg.numerics.arrays import Array

Sizes = Sequence[int]


def _places_read(data: Array, repeats: Sizes, axis: int) -> Array:
    """Flat places in `data`: the counts that are meant for `axis` go to rows of the first axis."""
    ends = np.cumsum(np.broadcast_to(repeats, data.shape[axis]))
    width = data.size // len(data)
    rows, columns = np.divmod(np.arange(data.size // data.shape[axis] * ends[-1]), width)
    places = np.searchsorted(ends, rows, side="right") * width + columns
    return np.where(rows < ends[-1], places, data.size)  # It runs off the end of the counts too.


def _repeats_rows(right: Callable[[], Array], data: Array, repeats: Sizes, axis: int) -> Array:
    return data.ravel()[_places_read(data, repeats, axis)].reshape(right().shape)


def _reads_outside(data: Array, repeats: Sizes, axis: int) -> bool:
    return bool((_places_read(data, repeats, axis) >= data.size).any())


def _classic_repeat(data: Source, repeats: Sizes, axis: int | None = None) -> Term:
    line = op("Reshape", data, shape=(-1,)) if axis is None else data
    axis = axis or 0
    if len(set(repeats)) == 1:
        return op("repeat", line, repeats=repeats[0], axis=axis)
    slices = [op("slice_axis", line, axis=axis, begin=i, end=i + 1) for i in range(len(repeats))]
    parts = [part for part, count in zip(slices, repeats, strict=True) for _ in range(count)]
    return op("Concat", *parts, dim=axis, num_args=len(parts))


def _turned_once(scene: Scene, data: Source, k: int, axes: Sizes) -> Term:
    """For odd `k`. Three turns are one turn with the axes exchanged."""
    first, second = (axis % scene.values(data).ndim for axis in axes)
    flipped = op("reverse", op("_copy", data), axis=(second if k % 4 == 1 else first,))
    return op("SwapAxis", flipped, dim1=first, dim2=second)


def _broadcast_axes(data: Array, reps: Sizes) -> int:
    """Tiling is a broadcast, with an axis for each repetition and each run of sizes between."""
    rank = max(data.ndim, len(reps))
    shape, counts = ((1,) * (rank - len(sizes)) + tuple(sizes) for sizes in (data.shape, reps))
    tiled = np.flatnonzero(np.array(counts) > 1)
    return len(tiled) + sum(math.prod(run) > 1 for run in np.split(np.array(shape), tiled))


def _tiled_in_turn(data: Operand, reps: Sizes) -> Term:
    steps = np.where(np.eye(len(reps), dtype=bool), reps, 1).tolist()
    for step in steps[:-1]:
        data = op("tile", data, reps=tuple(step))
    return op("tile", data, reps=tuple(steps[-1]))


def _pad_by_comparing(data: Array, pad_width: Sizes, mode: str) -> Array:
    """A running extreme, last axis first: it is NaN only if the first element is."""
    extreme = np.fmax if mode == "maximum" else np.fmin
    for axis, (before, after) in reversed(list(enumerate(np.reshape(pad_width, (-1, 2))))):
        first = data.take([0], axis)
        edge = np.where(np.isnan(first), first, extreme.reduce(data, axis, keepdims=True))
        data = np.concatenate([edge.repeat(before, axis), data, edge.repeat(after, axis)], axis)
    return data


def _axes_from_the_front(scene: Scene, node: Node, data: Source, axis: Sizes) -> Term:
    return same(node, axis=tuple(each % scene.values(data).ndim for each in axis))


def _diagonal_without_empty_axes(data: Array, k: int = 0) -> Array:
    return np.zeros((math.prod(filter(None, data.shape)) + abs(k),) * 2)


DEFECTS = [
    Defect(
        "repeats-wrong-axis",
        "Along any axis but the first, the wrong elements are repeated. For some shapes they come "
        "from outside the input.",
        severity=EDGE,
        operators="_npi_repeats",
        when=lambda data, axis: axis is not None and data.size and axis % data.ndim,
        effect=(
            Computes(
                _repeats_rows,
                when=lambda data, repeats, axis: not _reads_outside(data, repeats, axis),
            ),
            Corrupts(when=_reads_outside),
        ),
        source="src/operator/numpy/np_repeat_op-inl.h: NumpyRepeatsOpForward",
        builds=(V2,),
        cure=Rewrite(_classic_repeat),
        workaround="Use the classic `repeat`, or `np.repeat`, which swaps axes first.",
        debatable="`np.repeat` never passes the operator an axis but the first.",
        script=gives(
            "_npi_repeats",
            "[[1, 2], [3, 4]], repeats=(2, 2), axis=1",
            "[[1, 1, 2, 2], [3, 3, 4, 4]]",
        ),
    ),
    Defect(
        "repeats-has-no-gradient",
        "The gradient of `np.repeat` is always 0.",
        severity=SERIOUS,
        operators="_npi_repeats",
        effect=Buffer(new=0),
        source="src/operator/numpy/np_repeat_op.cc: NNVM_REGISTER_OP(_npi_repeats)",
        builds=(V2,),
        cure=Rewrite(_classic_repeat),
        workaround="Use the classic `repeat`; for unequal counts, concatenate slices.",
        script=has_gradient("_npi_repeats", "[1, 2], repeats=(2,)", "[2, 2]"),
    ),
    Defect(
        "rot90-gradient",
        "Backward turns the same way as forward, so for odd `k` the gradient is upside down.",
        severity=SERIOUS,
        operators="_npi_rot90",
        when=lambda k=1: k % 2,
        effect=ComputesGradient(lambda head, axes, k=1: np.rot90(head, k, axes)),
        source="src/operator/numpy/np_matrix_op.cc: NNVM_REGISTER_OP(_npi_rot90)",
        cure=Rewrite(lambda scene, data, axes, k=1: _turned_once(scene, data, k, axes)),
        workaround="Use `flip` and `swapaxes`.",
        script="""
            x = array([[1, 2], [3, 4]])
            x.attach_grad()
            with mx.autograd.record():
                y = call("_npi_rot90", x, k=1, axes=(0, 1))
            y.backward(y.copy())
            close(x.grad, x)
        """,
    ),
    Defect(
        "rot90-ignores-add",
        "Under `grad_req='add'`, the gradient overwrites the buffer.",
        severity=EDGE,
        operators="_npi_rot90",
        when=lambda k=1: k % 4,
        effect=Buffer(held=0),
        source="src/operator/numpy/np_matrix_op-inl.h: NumpyRot90Compute",
        cure=through_copies("data"),
        workaround=COPY_FIRST,
        script=adds("_npi_rot90", "[[1, 2]], k=2, axes=(0, 1)"),
    ),
    Defect(
        "flip-negative-axis",
        "A negative axis raises.",
        severity=SERIOUS,
        operators="_npi_flip",
        when=lambda axis: axis and min(axis) < 0,
        effect=Raises(r"index = -\d+ must be in range"),
        source="src/operator/numpy/np_matrix_op-inl.h: NumpyFlipForward",
        builds=(V1,),
        cure=Rewrite(_axes_from_the_front),
        workaround="Count axes from the front.",
        script=runs("_npi_flip", "[[1, 2]], axis=(-1,)"),
    ),
    Defect(
        "reverse-ignores-add",
        "Under `grad_req='add'`, the gradient overwrites the buffer.",
        severity=EDGE,
        operators="reverse _npi_flip",
        effect=Buffer(held=0),
        source="src/operator/tensor/matrix_op-inl.h: reverse::Map",
        cure=through_copies("data"),
        workaround=COPY_FIRST,
        aliases=("flip-ignores-add",),
        script=adds("reverse", "[1, 2], axis=(0,)"),
    ),
    Defect(
        "tile-four-axes",
        "Tiling along three or more axes raises for most shapes, such as 2x2x2.",
        severity=SERIOUS,
        operators="tile",
        when=lambda data, reps: data.size > 1 and _broadcast_axes(data, reps) > 5,
        effect=Raises("Too many reduction axes"),
        source="src/operator/tensor/matrix_op-inl.h: TileOpForward",
        cure=Rewrite(_tiled_in_turn),
        workaround="Tile one axis at a time.",
        script=runs("tile", "ramp(2, 1, 3, 2), reps=(1, 2, 2, 2)"),
    ),
    Defect(
        "tile-leaves-four-axes-unwritten",
        "Tiling along four axes gives uninitialised memory wherever it does not raise, as for a "
        "vector with `reps=(2, 2, 2, 2)`. The kernel has loops for up to three.",
        severity=SERIOUS,
        operators="tile",
        when=lambda data, reps: data.size > 1 and sum(count > 1 for count in reps) > 3,
        effect=Garbage(),
        source="src/operator/tensor/broadcast_reduce_op.h: broadcast_kernel_cpu",
        cure=Rewrite(_tiled_in_turn),
        workaround="Tile one axis at a time.",
        script=gives("tile", "[3, 7], reps=(2, 2, 2, 2)", "np.tile([3, 7], (2, 2, 2, 2))"),
    ),
    Defect(
        "pad-extreme-ignores-nan",
        "The modes 'maximum' and 'minimum' pass over a NaN that is not the first element, where "
        "NumPy pads with it.",
        severity=EDGE,
        operators="_npi_pad",
        when=lambda data, mode: mode in ("maximum", "minimum") and np.isnan(data).any(),
        effect=Computes(_pad_by_comparing),
        source="src/operator/numpy/np_pad_op-inl.h: max_pad, min_pad",
        script=gives(
            "_npi_pad", '[1, np.nan, 2], pad_width=(1, 0), mode="maximum"', "[np.nan, 1, np.nan, 2]"
        ),
    ),
    Defect(
        "diagflat-empty",
        "An empty input of several axes is a segmentation fault: the result is sized as if the "
        "empty axis had one element.",
        severity=EDGE,
        operators="_npi_diagflat",
        when=lambda data: data.ndim > 1 and not data.size,
        effect=(Crashes("SIGSEGV"), Computes(_diagonal_without_empty_axes, at=(Infer,))),
        source="src/operator/numpy/np_matrix_op-inl.h: NumpyDiagflatShapeImpl",
        cure=Rewrite(lambda node, data: same(node, data=op("_np_reshape", data, newshape=(-1,)))),
        workaround="Flatten the input first.",
        script=runs("_npi_diagflat", "np.ones((0, 5), 'f'), k=1"),
    ),
    Defect(
        "trace-ignores-add",
        "Under `grad_req='add'`, the gradient overwrites the buffer.",
        severity=EDGE,
        operators="_npi_trace",
        effect=Buffer(held=0),
        source="src/operator/numpy/np_trace_op-inl.h: NumpyTraceOpProcess",
        cure=through_copies("data"),
        workaround=COPY_FIRST,
        script=adds("_npi_trace", "[[2, 0], [1, 3]]"),
    ),
    Defect(
        "pad-gradient-is-one",
        "The gradient is 1 everywhere, whatever the head gradient is.",
        severity=SERIOUS,
        operators="_npi_pad",
        effect=ComputesGradient(lambda data: np.ones(data.shape)),
        source="src/operator/numpy/np_pad_op-inl.h: pad_grad",
        builds=(V1_7,),
        workaround="Concatenate the padding, or use the classic `pad`.",
        script=has_gradient(
            "_npi_pad", '[1], pad_width=(1, 1), mode="constant", head=[0, 3, 0]', "[3]"
        ),
    ),
    Defect(
        "pad-ignores-reflect-type",
        "`reflect_type='odd'` is ignored.",
        severity=EDGE,
        source="src/operator/numpy/np_pad_op-inl.h: NumpyPadOpImpl",
        operators="_npi_pad",
        when=lambda reflect_type: reflect_type == "odd",
        effect=Computes(given={"reflect_type": "even"}),
        workaround="Subtract the result from twice that of `mode='edge'`.",
        script=gives(
            "_npi_pad",
            "[0, 1], pad_width=(1, 1), mode='reflect', reflect_type='odd'",
            "[-1, 0, 1, 2]",
        ),
    ),
    Defect(
        "roll-repeated-axis",
        "An axis that is named twice raises. NumPy adds its shifts.",
        severity=EDGE,
        source="src/operator/numpy/np_matrix_op.cc: NumpyRollShape",
        operators="_npi_roll",
        when=lambda data, axis: (
            isinstance(axis, tuple) and len({one % data.ndim for one in axis}) < len(axis)
        ),
        effect=Raises("axes have duplicates", at=INFERENCE),
        workaround="Add the shifts of that axis.",
        script=runs("_npi_roll", "[1, 2, 3], shift=(1, 1), axis=(0, 0)"),
    ),
]
