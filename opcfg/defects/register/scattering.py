"""Defects of the operators that write values to given places."""

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import ANYWHERE, Buffer, Computes, Corrupts, Crashes, Raises, Shows
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import from_the_front
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import gives, refuses, runs, writes
from opcfg.graph.graph import Node, Source
from opcfg.graph.program import Infer
from opcfg.graph.terms import Term, op, same
from opcfg.numerics.arrays import Array
from opcfg.numerics.symptoms import Symptom


def _unravelled_flat(scene: Scene, node: Node, data: Source, shape: tuple[int, ...]) -> Term:
    flat = same(node, data=op("Reshape", data, shape=(-1,)))
    return op("Reshape", flat, shape=(len(shape), *scene.values(data).shape))


def _places(scene: Scene, arr: Array, axis: int | None = None) -> int:
    """At how many places an insert puts its values."""
    length = arr.size if axis is None else arr.shape[axis]
    node = scene.node
    if "obj" in node.inputs:
        return scene.values(node.sources[-1]).size
    if node.operator == "_npi_insert_scalar":
        return 1
    return len(range(length)[slice(*map(node.attrs.get, ("start", "stop", "step")))])


def _number_as_array(node: Node, val: float) -> Term:
    arr, *places = node.sources
    number = op("_full", shape=(1,), value=val, dtype="float64")
    attrs = {name: value for name, value in node.attrs.items() if name != "val"}
    return op(node.facts.operator, arr, number, *places, **attrs)


def _scattered_apart(scene: Scene, node: Node, a: Source, ind: Source, val: Source) -> Term:
    """`val` goes into an array of zeros, through operators whose gradient is right."""
    shape, (rows, *counts) = scene.values(a).shape, scene.values(ind).shape
    is_narrow = scene.dtype == "bfloat16"  # which `_backward_gather_nd` does not take
    wide = op("Cast", val, dtype="float32" if is_narrow else scene.dtype)
    values = op("_npi_broadcast_to", wide, shape=(*counts, *shape[rows:]))
    scatter = "_backward_gather_nd" if node.operator == "_npx_index_add" else "scatter_nd"
    scattered = op(scatter, values, from_the_front(scene, a, ind), shape=shape)
    rest = same(node, val=op("zeros_like", val))
    return op("elemwise_add", rest, op("Cast", scattered, dtype=scene.dtype))


def _keeps_gradient(name: str, operator: str, source: str) -> Defect:
    return Defect(
        name,
        "Under `grad_req='write'`, the gradient of `val` is added to the previous step's.",
        severity=SERIOUS,
        operators=operator,
        effect=Buffer(held=1, of="val"),
        source=source,
        builds=(V2,),
        cure=Rewrite(_scattered_apart),
        workaround="Scatter `val` into zeros and add that, or zero its gradient before each step.",
        script=writes(operator, "[1, 2], np.int32([[0]]), [3], only=2"),
    )


def _due_shapes(scene: Scene) -> dict[str, tuple[int, ...]]:
    """The inputs of `insert` whose shapes it rewrites, with the shapes that it gives them."""
    node, is_flat = scene.node, scene.node.attrs.get("axis") is None
    shapes = {name: scene.values(node.input(name)).shape for name in node.inputs}
    rank = 1 if is_flat else len(shapes["arr"])
    due: dict[str, tuple[int, ...]] = {"arr": (-1,)} if rank != len(shapes["arr"]) else {}
    if len(shapes.get("values", [1] * rank)) != rank:
        due["values"] = (*[1] * rank, *shapes["values"])[-rank:]
    return due


def _reshaped_first(scene: Scene, node: Node) -> Term:
    due = _due_shapes(scene).items()
    return same(node, **{name: op("Reshape", node.input(name), shape=to) for name, to in due})


DEFECTS = [
    Defect(
        "ravel-empty",
        "An empty list of indices divides by zero. 1.9.1 dies of SIGFPE, and 2.0.0b1 raises "
        "`FloatingPointError` the first time.",
        severity=EDGE,
        operators="_ravel_multi_index",
        when=lambda data: not data.size,
        effect=Crashes("SIGFPE"),
        source="src/operator/tensor/ravel.h: RavelForward",
        script=runs("_ravel_multi_index", 'np.ones((2, 0), "f"), shape=(2, 2)'),
    ),
    Defect(
        "unravel-empty",
        "An empty list of indices divides by zero, and the process dies of SIGFPE.",
        severity=EDGE,
        operators="_unravel_index",
        when=lambda data: not data.size,
        effect=Crashes("SIGFPE"),
        source="src/operator/tensor/ravel.h: UnravelForward",
        builds=(V1,),
        script=runs("_unravel_index", 'np.ones(0, "f"), shape=(2, 2)'),
    ),
    Defect(
        "unravel-matrix",
        "For indices of several axes, the result is sized for the first axis alone, and memory "
        "past its end may be overwritten.",
        severity=EDGE,
        operators="_unravel_index",
        when=lambda data: data.ndim > 1,
        effect=(
            Computes(lambda data, shape: np.zeros((len(shape), len(data))), at=(Infer,)),
            Corrupts(),
        ),
        source="src/operator/tensor/ravel.h: UnravelOpShape",
        builds=(V1,),
        cure=Rewrite(_unravelled_flat),
        workaround="Flatten the indices, and reshape the result.",
        script=gives("_unravel_index", "[[0, 1, 2]], shape=(2, 2)", "[[[0, 0, 1]], [[0, 1, 0]]]"),
    ),
    Defect(
        "insert-number",
        "Inserting a number at one place along an axis raises if the array has several axes.",
        severity=SERIOUS,
        operators="_npi_insert_scalar _npi_insert_slice _npi_insert_tensor",
        when=lambda scene, arr, val, axis: (
            val is not None and axis is not None and arr.ndim > 1 and scene.ask(_places) == 1
        ),
        effect=Raises("dimension do not match"),
        source="src/operator/numpy/np_insert_op_scalar-inl.h: NumpyInsertScalarCompute",
        cure=Rewrite(_number_as_array),
        workaround="Pass the number as an array.",
        script=runs("_npi_insert_scalar", "ramp(3, 4), val=7, int_ind=1, axis=1"),
    ),
    Defect(
        "insert-number-at-several-places",
        "Inserting a number at several places raises, or for float64 is a segmentation fault. "
        "bfloat16 aborts 2.0.0b1.",
        severity=SERIOUS,
        operators="_npi_insert_slice _npi_insert_tensor",
        when=lambda scene, val: val is not None and scene.ask(_places) != 1,
        # The number is never stored: a null array of the result's dtype is read as float64.
        effect=(
            Raises("data type do not match", when=lambda scene: scene.dtype != "float64"),
            Crashes("SIGSEGV", when=lambda scene: scene.dtype == "float64"),
            Crashes("SIGABRT", when=lambda scene: scene.dtype == "bfloat16"),
        ),
        source="src/operator/numpy/np_insert_op_slice-inl.h: NumpyInsertSliceCompute",
        cure=Rewrite(_number_as_array),
        workaround="Pass the number as an array.",
        script=runs("_npi_insert_slice", "ramp(4), val=7, start=0, stop=3, step=2, axis=0"),
    ),
    _keeps_gradient(
        "index-add-keeps-gradient",
        "_npx_index_add",
        "src/operator/tensor/index_add-inl.h: IndexAddOpBackwardVal",
    ),
    _keeps_gradient(
        "index-update-keeps-gradient",
        "_npx_index_update",
        "src/operator/tensor/index_update-inl.h: IndexUpdateOpBackwardVal",
    ),
    Defect(
        "insert-rewrites-input-shapes",
        "In a graph, `insert` gives its inputs other shapes: it flattens the array if there is no "
        "axis, and adds axes to the values. What makes them then raises, or computes wrongly.",
        severity=SERIOUS,
        operators="_npi_insert_scalar _npi_insert_slice _npi_insert_tensor",
        when=lambda scene, graph, moment: (
            (graph.nodes[1:] or moment.partitioned)
            and moment.interface != "imperative"
            and _due_shapes(scene)
        ),
        effect=Corrupts(at=ANYWHERE),
        source="src/operator/numpy/np_insert_op_slice.cc: NumpyInsertSliceShape, and the others",
        cure=Rewrite(_reshaped_first),
        workaround="Flatten the array first, and give the values as many axes as it has.",
        script="""
            mx.set_np_shape(True)
            x = mx.sym.np.sin(mx.sym.var("x").as_np_ndarray())
            net = mx.sym.np.insert(x, 0, 7.0).as_nd_ndarray()
            assert net.get_internals().infer_shape(x=(2, 2))[1][1] == (2, 2)
        """,
    ),
    Defect(
        "scatter-index-unchecked",
        "An index beyond its axis is accepted. The value lands in another row, or past the end.",
        severity=EDGE,
        source="src/operator/tensor/indexing_op.h: scatter_nd::Map; "
        "src/operator/contrib/index_copy.cc: index_copy_fwd_cpu::Map",
        operators="scatter_nd _contrib_index_copy",
        when=lambda indices=None, shape=(), index_vector=None, old_tensor=None: (
            (index_vector >= len(old_tensor)).any()
            if indices is None
            else any((row >= size).any() for row, size in zip(indices, shape, strict=False))
        ),
        effect=(Shows(Symptom.ACCEPTED), Crashes("SIGABRT SIGSEGV")),
        workaround="Test the indices first.",
        script=refuses("scatter_nd", "[5], np.int32([[0], [2]]), shape=(2, 2)"),
    ),
]
