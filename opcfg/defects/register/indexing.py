"""Defects of the operators that select elements."""

from typing import Any

import numpy as np

from opcfg.catalog.arrays.indexing import Bounds, places_named
from opcfg.defects.conditions import is_adding, is_one_of, may_be_blocked, starts_before
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import (
    ANYWHERE,
    BACKWARD,
    FORWARD,
    INFERENCE,
    Buffer,
    Computes,
    ComputesGradient,
    Corrupts,
    Crashes,
    Garbage,
    Raises,
    Shows,
)
from opcfg.defects.record import EDGE, SERIOUS, V1, V1_7, V1_8, V2, Defect
from opcfg.defects.rewrites import COPY_FIRST, from_the_front, in_float32, through_copies
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import (
    IMAGES,
    adds,
    gives,
    has_gradient,
    refuses,
    runs,
    runs_backward,
    writes,
)
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Call, Infer, WriteInto
from opcfg.graph.terms import Operand, Term, op, same
from opcfg.numerics.arrays import Array
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.args import Link

_GATHERS = ("gather_nd", "_npi_advanced_indexing_multiple")

_WITH_BLOCKS = "with AVX2 at least; with AVX-512 only in training"
_IN_TRAINING = f"{IMAGES}mx.autograd.set_training(True)\n"


def _has_a_scalar(scene: Scene, node: Node) -> bool:
    return any(scene.values(source).ndim == 0 for source in (*node.sources, Link(node.name)))


def _broadcasts_to_nothing(condition: Array, x: Array, y: Array) -> bool:
    """Whether some axis is empty in one operand, and of size 1 or missing in another."""
    return any(set(sizes) == {0, 1} for sizes in _sizes(condition, x, y).T)


def _sizes(*arrays: Array) -> Array:
    """A row of sizes for each array, aligned as for broadcasting."""
    rank = max(array.ndim for array in arrays)
    return np.array([(1,) * (rank - array.ndim) + array.shape for array in arrays])


def _broadcast_first(scene: Scene, node: Node) -> Term:
    shape = np.broadcast_shapes(*(scene.values(source).shape for source in node.sources))

    def stretched(source: Source) -> Operand:
        is_whole = scene.values(source).shape == shape
        return source if is_whole else op("_npi_broadcast_to", source, shape=shape)

    return same(node, **node.bind(stretched))


def _gradient_of_the_number(scene: Scene, node: Node, head: Array, condition: Array) -> Array:
    """What the other branch is due, summed over the axes along which the array is broadcast."""
    array = scene.values(node.sources[1])
    due = np.where((condition != 0) == (node.operator == "_npi_where_lscalar"), head, 0)
    stretched = np.flatnonzero(_sizes(array, head)[0] == 1)
    return due.sum(tuple(stretched)).reshape(array.shape)


def _number_as_array(node: Node, scalar: float) -> Term:
    condition, array = node.sources
    number = op("_npi_full_like", array, fill_value=scalar)
    branches = (number, array) if node.operator == "_npi_where_lscalar" else (array, number)
    return op("_npi_where", condition, *branches)


def _kept_slices(scene: Scene, node: Node, arr: Source, axis: int | None = None) -> Term | Graph:
    if "obj" in node.inputs:  # Places that are data cannot be written into the graph.
        return scene.graph
    values = scene.values(arr)
    line = op("_np_reshape", arr, newshape=(-1,)) if axis is None else arr
    kept = np.ones(values.size if axis is None else values.shape[axis], bool)
    span = {name: node.attrs.get(name) for name in ("int_ind", "start", "stop", "step")}
    kept[places_named(None, **span)] = False
    runs_kept = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2).tolist()
    parts = [op("slice_axis", line, axis=axis or 0, begin=a, end=b) for a, b in runs_kept]
    return op("Concat", *parts, dim=axis or 0, num_args=len(parts)) if parts else scene.graph


def _channels(data: Array, begin: Bounds, end: Bounds, step: Bounds = ()) -> range:
    """Those that oneDNN cuts out of images. It takes only slices without a step."""
    if data.ndim != 4 or len(begin) < 2 or set(step) - {None, 1}:
        return range(0)
    return range(data.shape[1])[begin[1] : end[1]]


def _cuts_a_block(scene: Scene, data: Array) -> bool:
    """Blocks have 8 or 16 channels."""
    kept = scene.ask(_channels)
    return bool(kept.start % 16 or (kept.stop < data.shape[1] and kept.stop % 16))


def _is_the_start_of_a_block(scene: Scene) -> bool:
    kept = scene.ask(_channels)
    return kept.start % 8 == 0 and len(kept) < 16 and len(kept) % 8 > 0


def _sliced_in_turn(scene: Scene, data: Source, begin: Bounds, end: Bounds) -> Term:
    shape = scene.values(data).shape
    sliced: Operand = data
    for axis, (first, last) in enumerate(zip(begin, end, strict=True)):
        last = None if last is None or last >= shape[axis] else last
        first = max(first or 0, -shape[axis])
        sliced = op("slice_axis", sliced, axis=axis, begin=first, end=last)
    assert isinstance(sliced, Term)
    return sliced


def _adds_too_few(name: str, operator: str, mask: str, **fields: Any) -> Defect:
    """A kernel that handles one element is launched once for each row."""
    return Defect(
        name,
        "Under `grad_req='add'`, a mask of n rows adds only the first n elements of the gradient, "
        "and drops the rest.",
        severity=EDGE,
        operators=operator,
        effect=Buffer(
            new=lambda data: np.arange(data.size).reshape(data.shape) < len(data),
            of="data",
            when=is_adding,
        ),
        cure=through_copies("data"),
        workaround=COPY_FIRST,
        script=adds(operator, f"ramp(2, 2), {mask}, only=0"),
        **fields,
    )


def _from_nothing(name: str, operator: str, call: str, **fields: Any) -> Defect:
    return Defect(
        name,
        "An index into an empty axis is a segmentation fault. With `mode='wrap'` it divides by "
        "zero: 1.9.1 dies of SIGFPE, and 2.0.0b1 raises `FloatingPointError` the first time.",
        severity=EDGE,
        operators=operator,
        effect=(
            Crashes("SIGSEGV", when=lambda mode="clip": mode == "clip"),
            Crashes("SIGFPE", when=lambda mode: mode == "wrap"),
        ),
        script=runs(operator, call),
        **fields,
    )


def _is_empty_along(array: Array, axis: int | None) -> bool:
    if axis is None:
        return array.size == 0
    return -array.ndim <= axis < array.ndim and array.shape[axis] == 0


def _repeats_often(data: Array | None = None, indices: Array | None = None) -> bool:
    """Whether there are enough indices for more additions than a 16-bit sum is allowed."""
    return np.size(data if indices is None else indices) > 4  # type: ignore[arg-type]


def _with_places_from_the_front(
    scene: Scene, node: Node, arr: Source, obj: Source, axis: int | None = None
) -> Term:
    values = scene.values(arr)
    size = values.size if axis is None else values.shape[axis]
    return same(node, obj=op("_mod_scalar", obj, scalar=size, is_int=True))


def _in_32_bits(scene: Scene, node: Node) -> dict[str, Array]:
    """The indices that are too large for that, cut short."""
    name = {"pick": "index", "Embedding": "data"}.get(node.operator, "indices")
    given = scene.values(node.input(name))
    is_cut = given.dtype.kind == "i" and (given != given.astype(np.int32)).any()
    return {name: given.astype(np.int32)} if is_cut else {}


DEFECTS = [
    Defect(
        "indices-cut-to-32-bits",
        "int64 indices lose their upper half before they are wrapped or clipped. For hashed "
        "features, `take` and `Embedding` then send gradients to other rows than they read.",
        severity=EDGE,
        operators="take Embedding pick one_hot",
        source="src/operator/tensor/indexing_op.h: TakeOpBackward, one_hot; "
        "src/operator/tensor/broadcast_reduce_op.h: pick",
        builds=(V1,),
        when=_in_32_bits,
        effect=(
            Computes(given=_in_32_bits, when=is_one_of("pick one_hot")),
            Computes(given=_in_32_bits, at=BACKWARD, when=is_one_of("take Embedding")),
        ),
        workaround="Take the indices modulo the size first, or clip them.",
        script=has_gradient("take", '[1, 2, 3], np.int64([2**32]), mode="wrap"', "[0, 1, 0]"),
    ),
    Defect(
        "take-cuts-indices",
        "Along any axis but the first, int64 indices lose their upper half before they are wrapped "
        "or clipped.",
        severity=EDGE,
        operators="take",
        source="src/operator/tensor/indexing_op.cc: TakeNonzeroAxisCPU",
        builds=(V2,),
        when=lambda scene, a, axis: axis % max(a.ndim, 1) and scene.ask(_in_32_bits),
        effect=Computes(given=_in_32_bits),
        workaround="Take the indices modulo the size first, or clip them.",
        script=gives("take", '[[1, 2, 3]], np.int64([2**32]), axis=1, mode="wrap"', "[[2]]"),
    ),
    Defect(
        "bfloat16-scalar-raises",
        "A 0-d bfloat16 input, output or gradient raises: MXNet converts it with oneDNN, which has "
        "no 0-d arrays.",
        severity=EDGE,
        operators="_npi_where _npi_copy _npi_sum _npi_mean _npx_reshape _npi_transpose "
        "_npi_add_scalar _npi_subtract_scalar Activation LeakyReLU add_n expand_dims stack "
        "_contrib_round_ste _contrib_sign_ste",
        dtypes="bfloat16",
        when=_has_a_scalar,
        effect=Raises("doesn't support 0 dimensions", at=(*FORWARD, *BACKWARD)),
        source="src/operator/nn/dnnl/dnnl_base.cc: FallBackCompute",
        cure=Rewrite(in_float32),
        workaround="Cast the inputs to float32, and the result back.",
        script=runs_backward("_npi_copy", 'call("Cast", 1, dtype="bfloat16")'),
    ),
    Defect(
        "bfloat16-aborts",
        "These have no bfloat16 kernel, and abort the process where they should raise: the code "
        "that words the error fails on that dtype.",
        severity=EDGE,
        operators="gather_nd _npi_advanced_indexing_multiple InstanceNorm SoftmaxActivation LRN",
        dtypes="bfloat16",
        when=lambda scene, node: node.operator != "LRN" or "native" in scene.kernels,
        aliases=("lrn-bfloat16-aborts",),
        effect=(
            Crashes("SIGABRT", at=BACKWARD, when=lambda node: node.operator in _GATHERS),
            Crashes("SIGABRT", when=lambda node: node.operator not in _GATHERS),
        ),
        source="3rdparty/mshadow/mshadow/base.h: dtype_string",
        builds=(V2,),
        cure=Rewrite(in_float32),
        workaround="Cast the inputs to float32, and the result back.",
        script=runs_backward("gather_nd", "bfloat16([1, 2]), np.int32([[0]]), only=0"),
    ),
    Defect(
        "where-spreads-infinity",
        "Unless the condition is bool, an infinity or NaN in the branch that is not taken gives "
        "NaN, because oneDNN multiplies by the condition. That defeats masking with -inf.",
        severity=EDGE,
        operators="_npi_where",
        kernel="onednn",
        when=lambda scene, node: (
            {*map(scene.dtype_of, node.sources)} <= {"float32", "bfloat16", "int8", "uint8"}
        ),
        effect=Computes(lambda condition, x, y: (condition != 0) * x + (condition == 0) * y),
        source="src/operator/nn/dnnl/dnnl_where.cc: DNNLWhereFwd",
        builds=(V2,),
        cure=Rewrite(
            lambda node, condition: same(node, condition=op("Cast", condition, dtype="bool"))
        ),
        workaround="Cast the condition to bool.",
        script="""
            x = np.ones((3, 4), "f")
            close(call("_npi_where", x, x, np.full(4, -np.inf, "f")), x)
        """,
    ),
    Defect(
        "where-empty-broadcast",
        "Broadcasting a size of 1 against an empty axis is a segmentation fault: the result gets "
        "the size 1.",
        severity=EDGE,
        operators="_npi_where",
        when=_broadcasts_to_nothing,
        effect=(
            Crashes("SIGSEGV"),
            Computes(lambda condition, x, y: np.zeros(_sizes(condition, x, y).max(0)), at=(Infer,)),
        ),
        source="src/operator/numpy/np_where_forward_op.cc: NumpyWhereOpShape",
        cure=Rewrite(_broadcast_first),
        workaround="Broadcast the operands first.",
        script="""
            x = np.ones((2, 0, 5), "f")
            call("_npi_where", np.ones((2, 1, 5), "bool"), x, x)
        """,
    ),
    Defect(
        "where-adds-garbage",
        "Under `grad_req='add'`, the gradient of a broadcast operand includes leftover scratch "
        "memory.",
        severity=EDGE,
        operators="_npi_where",
        when=lambda moment, right, x, y: (
            moment.call.request == "add" and not x.shape == y.shape == right().shape
        ),
        effect=Garbage(at=BACKWARD),
        source="src/operator/numpy/np_where_op-inl.h: NumpyWhereOpBackward",
        cure=Rewrite(_broadcast_first),
        workaround="Broadcast the operands first.",
        script="""
            for _ in range(2):  # the first call leaves its own numbers in the scratch memory
                _, dx, _ = gradients("_npi_where", [1, 1], [1], [2, 2], request="add", before=5)
            close(dx, [7])
        """,
    ),
    Defect(
        "where-scalar-gradient",
        "With a number as one branch, the gradient goes to the elements that were not chosen.",
        severity=SERIOUS,
        operators="_npi_where_lscalar _npi_where_rscalar",
        # A broadcast array always gets the first branch's gradient, which is right if it is that.
        when=lambda right, y=None: y is None or y.shape == right().shape,
        effect=ComputesGradient(_gradient_of_the_number, of="x y"),
        source="src/operator/numpy/np_where_op-inl.h: NumpyWhereScalarOpBackward",
        builds=(V1,),
        cure=Rewrite(_number_as_array),
        workaround="Pass the number as an array.",
        script=has_gradient("_npi_where_lscalar", "[1, 0], [5, 6], scalar=3, only=1", "[0, 1]"),
    ),
    Defect(
        "gather-negative-index-gradient",
        "Forward takes negative indices, but backward adds their gradient to the wrong elements, "
        "or writes before the start of the buffer.",
        severity=SERIOUS,
        operators="gather_nd _npi_advanced_indexing_multiple",
        when=lambda indices: (indices < 0).any(),
        effect=Corrupts(at=BACKWARD),
        source="src/operator/tensor/indexing_op.cc: GatherNDBackwardImpl",
        cure=Rewrite(
            lambda scene, node, data, indices: same(
                node, indices=from_the_front(scene, data, indices)
            )
        ),
        workaround="Take each index modulo the size of its axis.",
        script=has_gradient("gather_nd", "[1, 2], np.int32([[-1]]), only=0", "[0, 1]"),
    ),
    Defect(
        "batch-take-empty",
        "An empty batch divides by zero. 1.9.1 dies of SIGFPE, and 2.0.0b1 raises "
        "`FloatingPointError` the first time.",
        severity=EDGE,
        operators="batch_take",
        when=lambda a: len(a) == 0,
        effect=Crashes("SIGFPE"),
        source="src/operator/tensor/indexing_op.h: BatchTakeOpForward",
        cure=Rewrite(lambda a, indices: op("pick", a, indices, axis=1)),
        workaround="Use `pick`.",
        script=runs("batch_take", 'np.ones((0, 2), "f"), np.int32([])'),
    ),
    Defect(
        "delete-in-graph",
        "In a bound graph under NumPy's shape semantics, the result is empty.",
        severity=SERIOUS,
        operators="_npi_delete",
        effect=Computes(lambda: np.zeros(0), at=(Infer, Call)),
        builds=(V1,),
        cure=Rewrite(_kept_slices),
        workaround="Concatenate the slices to keep. If the places are data, call it imperatively.",
        script="""
            x = array([1, 2, 3])
            net = mx.sym.np.delete(mx.sym.var("x").as_np_ndarray(), 1).as_nd_ndarray()
            bind = getattr(net, "_bind", None) or net.bind
            close(bind(mx.cpu(), {"x": x}).forward()[0], [1, 3])
        """,
    ),
    Defect(
        "take-nothing-keeps-gradient",
        "With no indices, the gradient is not written, where it should be zero.",
        severity=EDGE,
        operators="take",
        when=lambda indices: not indices.size,
        effect=Buffer(held=1, new=0, of="a"),
        source="src/operator/tensor/indexing_op.h: TakeOpBackward",
        builds=(V1,),
        workaround="Zero the gradient before each backward pass.",
        script='close(gradients("take", [[1, 2]], np.ones(0, "f"), before=5)[0], [[0, 0]])',
    ),
    Defect(
        "crop-ignores-add",
        "Under `grad_req='add'`, the gradient overwrites the buffer.",
        severity=EDGE,
        operators="Crop",
        effect=Buffer(held=0),
        source="src/operator/crop-inl.h: CropOp::Backward",
        cure=through_copies("data"),
        workaround=COPY_FIRST,
        script=adds("Crop", "ramp(1, 1, 2, 2), num_args=1, h_w=(1, 1)"),
    ),
    _adds_too_few(
        "boolean-mask-spoils-add",
        "_contrib_boolean_mask",
        "[1, 1]",
        source="src/operator/contrib/boolean_mask.cc: BooleanMaskBackward",
    ),
    _adds_too_few(
        "advanced-indexing-spoils-add",
        "_npi_advanced_indexing",
        "np.array([True, True])",
        when=lambda scene, node: scene.dtype_of(node.input("indices")) == "bool",
        source="src/operator/numpy/np_indexing_op.cc: AdvancedIndexingOpBackward",
        builds=(V2,),
    ),
    Defect(
        "slice-after-convolution",
        "A slice of a convolution's result raises if it cuts through a block of channels.",
        severity=SERIOUS,
        operators="slice",
        kernel="onednn",
        when=lambda scene, node: may_be_blocked(scene, node.input("data")),
        effect=Raises("could not construct a sub-memory", when=_cuts_a_block),
        source="src/operator/nn/dnnl/dnnl_slice.cc: DNNLSliceFwd",
        cpu=_WITH_BLOCKS,
        cure=Rewrite(_sliced_in_turn),
        workaround="Use `slice_axis`.",
        script=_IN_TRAINING + runs("slice", "blocked(x), begin=(0, 1), end=(2, 4)"),
    ),
    Defect(
        "slice-of-block-crashes",
        "Slicing the first few channels of a block out of a convolution's result kills the process "
        "with SIGFPE.",
        severity=SERIOUS,
        operators="slice",
        kernel="onednn",
        when=lambda scene, node: may_be_blocked(scene, node.input("data")),
        effect=Crashes("SIGFPE", when=_is_the_start_of_a_block),
        builds=(V1,),
        cpu=_WITH_BLOCKS,
        cure=Rewrite(_sliced_in_turn),
        workaround="Use `slice_axis`.",
        script=_IN_TRAINING + runs("slice", "blocked(x), begin=(0, 0), end=(2, 4)"),
    ),
    _from_nothing(
        "take-from-nothing",
        "take",
        'np.ones((0, 3), "f"), [0]',
        when=lambda a, indices, axis=0: indices.size and _is_empty_along(a, axis),
        source="src/operator/tensor/indexing_op.cc: TakeOpForward",
    ),
    _from_nothing(
        "pick-from-nothing",
        "pick",
        'np.ones((1, 0), "f"), [0]',
        when=lambda data, index, axis=-1: index.size and _is_empty_along(data, axis),
        source="src/operator/tensor/broadcast_reduce_op.h: PickOpForward",
    ),
    Defect(
        "gather-gradient-half-sum",
        "The gradients of a repeated index are summed in float16 or bfloat16, so that of a common "
        "one drifts and then stops growing.",
        severity=EDGE,
        source="src/operator/tensor/indexing_op.h: TakeOpBackward, EmbeddingOpBackward",
        operators="take Embedding",
        dtypes="float16 bfloat16",
        when=_repeats_often,
        effect=Garbage(at=BACKWARD),
        builds=(V1,),
        cure=Rewrite(in_float32),
        workaround="Keep the table in float32.",
        script="""
            ids = np.zeros(4096, "f")
            slope = gradients("take", np.ones((1, 1), "float16"), ids, only=0)[0]
            close(slope, [[4096]], rtol=0.01)
        """,
    ),
    Defect(
        "slice-starts-before-array",
        "A `begin` before the start of its axis raises. With oneDNN off it is clipped.",
        severity=EDGE,
        operators="slice",
        kernel="onednn",
        when=starts_before,
        effect=Raises("could not construct a sub-memory"),
        source="src/operator/nn/dnnl/dnnl_slice.cc: DNNLSliceFwd",
        workaround="Give 0.",
        script=runs("slice", "ramp(2, 2), begin=(0, -5), end=(2, 2)"),
    ),
    Defect(
        "take-keeps-gradient",
        "Along any axis but the first, the gradient is added to what the buffer held, so it grows "
        "with every step.",
        severity=SERIOUS,
        operators="take",
        when=lambda a, axis=0: a.ndim and axis % a.ndim,
        effect=Buffer(held=1, of="a"),
        source="src/operator/tensor/indexing_op.h: TakeOpBackward",
        builds=(V1_7, V1_8),
        workaround="Zero the gradient before each backward pass, or swap the axis to the front.",
        script=writes("take", "[[1, 2]], [0], axis=1, only=0"),
    ),
    Defect(
        "pick-needs-axis",
        "`axis=None` is documented to pick from the flattened data, and raises.",
        severity=EDGE,
        source="src/operator/tensor/broadcast_reduce_op.h: PickOpShape",
        operators="pick",
        when=lambda axis: axis is None,
        effect=Raises("axis=None is not supported by pick", at=INFERENCE),
        workaround="Use `take` on the flattened data.",
        script=runs("pick", "[[1, 2]], [1], axis=None"),
    ),
    Defect(
        "boolean-mask-other-axes",
        "`axis` is documented, and raises unless it is 0.",
        severity=EDGE,
        source="src/operator/contrib/boolean_mask.cc: BooleanMaskForward",
        operators="_contrib_boolean_mask",
        when=lambda axis: axis != 0,
        effect=Raises("Not supported yet"),
        workaround="Swap that axis with the first.",
        script=runs("_contrib_boolean_mask", "[[1, 2], [3, 4]], [0, 1], axis=1"),
    ),
    Defect(
        "delete-ignores-negative-indices",
        "Negative indices in an array are ignored, so those elements stay.",
        severity=EDGE,
        source="src/operator/numpy/np_delete_op-inl.h: IsDeleteCal",
        operators="_npi_delete",
        when=lambda obj: (obj < 0).any(),
        effect=(
            Computes(lambda right, obj: right(obj=obj[obj >= 0])),
            # What stays is more than an `out=` of the right shape holds.
            Corrupts(at=(WriteInto,)),
            Raises(
                "could not be broadcast|Incompatible attr",
                when=lambda graph, node: graph.users(node),
            ),
        ),
        cure=Rewrite(_with_places_from_the_front),
        workaround="Add the size of the axis to them.",
        debatable="NumPy did the same before 1.19.",
        script="assert call('_npi_delete', [1, 2, 3], np.int64([-1])).shape == (2,)",
    ),
    Defect(
        "negative-index-raises",
        "A negative index in an array raises. NumPy counts it from the end.",
        severity=EDGE,
        source="src/operator/tensor/indexing_op.cc: CheckIndexOutOfBound",
        operators="take _npi_advanced_indexing",
        when=lambda node, indices, mode=None: (
            (mode == "raise" or node.operator != "take") and (indices < 0).any()
        ),
        effect=Raises("take operator contains indices out of bound"),
        workaround="Use `take` with `mode='wrap'`.",
        script=runs("take", "[1, 2], [-1], mode='raise'"),
    ),
    Defect(
        "dynamic-shape-out-unchecked",
        "Where the result's shape depends on the data, an `out=` array of another shape is "
        "accepted, and keeps that shape.",
        severity=EDGE,
        source="src/imperative/imperative_utils.h: SetShapeType",
        operators="_contrib_boolean_mask _contrib_dynamic_reshape _npx_nonzero _npi_bincount "
        "_npi_unique _npi_delete _npi_lstsq _npi_advanced_indexing",
        effect=Shows(Symptom.ACCEPTED, at=(WriteInto,)),
        workaround="Do not pass `out=` to these.",
        script=refuses("_contrib_boolean_mask", "[1, 2, 3], [1, 0, 0], out=array([0, 0])"),
    ),
    Defect(
        "where-rank-unchecked",
        "A condition whose rank is neither 1 nor the operands' is not refused. It gives a result, "
        "or kills the process.",
        severity=EDGE,
        source="src/operator/tensor/control_flow_op.h: WhereOpShape",
        operators="where",
        when=lambda scene, node: (
            scene.values(node.input("condition")).ndim
            not in (1, scene.values(node.input("x")).ndim)
        ),
        effect=(Shows(Symptom.ACCEPTED), Crashes("SIGFPE")),
        workaround="Broadcast the condition to the operands' shape.",
        script="""
            net = mx.sym.where(*map(mx.sym.var, "cxy"))
            y = mx.nd.CachedOp(net)(array(1), array([[1, 2]]), array([[3, 4]]))
            raise AssertionError(f"accepted: {y}")
        """,
    ),
    Defect(
        "sparse-embedding-dtypes",
        "`dtype` is documented to take int8, int64 and bfloat16, and raises for them.",
        severity=EDGE,
        source="src/operator/tensor/indexing_op.h: SparseEmbeddingParam",
        operators="_contrib_SparseEmbedding",
        builds=(V1,),
        when=lambda dtype: dtype in ("int8", "int64", "bfloat16"),
        effect=Raises("Invalid Input: .* valid values are", at=ANYWHERE),
        workaround="Use `Embedding` with `sparse_grad=True`.",
        script="""
            mx.sym.contrib.SparseEmbedding(mx.sym.var("x"), input_dim=1, output_dim=1, dtype="int8")
        """,
    ),
    Defect(
        "index-gradient-unwritten",
        "Backward never writes the gradient of a label, a length or a mask. If that is computed, "
        "as a teacher's output is, what computes it gets a gradient from uninitialised memory.",
        severity=EDGE,
        operators="_contrib_boolean_mask _contrib_index_copy SequenceLast SequenceMask "
        "SequenceReverse CTCLoss SoftmaxOutput SVMOutput LinearRegressionOutput "
        "MAERegressionOutput LogisticRegressionOutput",
        effect=Buffer(
            of="index index_vector sequence_length label data_lengths label_lengths", held=1, new=0
        ),
        source="src/operator/sequence_mask-inl.h: SequenceMaskOp::Backward, and its like",
        workaround="Pass that input through `stop_gradient`.",
        script="""
            x, length = array([[1], [1]]), array([1])
            length.attach_grad()
            length.grad[:] = 5
            with mx.autograd.record():
                y = mx.nd.SequenceMask(x, length, use_sequence_length=True)
            y.backward()
            close(length.grad, [0])
        """,
    ),
]
