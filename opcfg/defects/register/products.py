"""Defects of matrix products."""

from typing import Any

import numpy as np

from opcfg.defects.conditions import (
    is_adding,
    is_fed_by_node,
    is_frozen,
    outgrows_scratch,
    storage_of,
)
from opcfg.defects.cures import Rewrite, Setting
from opcfg.defects.effects import (
    BACKWARD,
    FORWARD,
    SECOND_ORDER,
    Buffer,
    ComputesGradient,
    Corrupts,
    Garbage,
    GradientWithin,
    Raises,
)
from opcfg.defects.record import EDGE, PRECISION, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import COPY_FIRST, in_float32, through_copies
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import SQUARE, adds, gives, has_gradient, runs, runs_backward, writes
from opcfg.defects.templates import kept_beside_empty, takes_request_of
from opcfg.graph.graph import Node, Source
from opcfg.graph.program import WriteInto
from opcfg.graph.terms import Operand, Term, op, same
from opcfg.numerics.arrays import Array, epsilon
from opcfg.spec import DROP
from opcfg.spec.args import Link

_Labels = list[str | int]
_Stretch = dict[int, int]
"""The axes of size 1 that an operand is broadcast along, each with its full size."""


def _error_of_kron_gradient(scene: Scene, argument: str, a: Array, b: Array, head: Array) -> Any:
    """Each of n additions errs by half an ulp of a partial sum: n * eps / 2 * sum(|terms|)."""
    other = np.abs(b if argument == "a" else a)
    return other.size * epsilon(scene.dtype) / 2 * other.sum() * np.abs(head).max(initial=0)


def _stretches(operands: list[Array], labels: list[_Labels]) -> list[_Stretch]:
    """Axes with one label broadcast together."""
    shapes = [
        list(zip(names, x.shape, strict=False)) for x, names in zip(operands, labels, strict=True)
    ]
    full = {name: size for shape in shapes for name, size in shape if size != 1}
    return [
        {axis: full[name] for axis, (name, size) in enumerate(shape) if size == 1 and name in full}
        for shape in shapes
    ]


def _stretched(source: Source, stretch: _Stretch) -> Operand:
    if not stretch:
        return source
    return op("broadcast_axis", source, axis=tuple(stretch), size=tuple(stretch.values()))


def _matmul_stretches(scene: Scene) -> list[_Stretch]:
    operands = [scene.values(source) for source in scene.node.sources]
    return _stretches(operands, [list(range(2 - x.ndim, 0)) for x in operands])


def _folded(gradients: Array, operand: Array) -> Array:
    """Sums the gradients for each batch as if only leading axes had been broadcast."""
    return gradients.reshape(-1, *operand.shape).sum(0)


def _matmul_in_full(node: Node, scene: Scene, a: Source, b: Source) -> Term:
    left, right = _matmul_stretches(scene)
    return same(node, a=_stretched(a, left), b=_stretched(b, right))


def _matmul_of_three_axes(node: Node, scene: Scene, a: Source, b: Source) -> Term:
    """Each operand's matrices are gathered, since broadcasting is limited to five axes too."""
    shapes = {source: scene.values(source).shape for source in (a, b)}
    batch = np.broadcast_shapes(*(shape[:-2] for shape in shapes.values()))

    def stacked(source: Source) -> Term:
        *own, rows, columns = shapes[source]
        flat = op("Reshape", source, shape=(-1, rows, columns))
        places = np.broadcast_to(np.arange(np.prod(own, dtype=int)).reshape(own), batch).ravel()
        parts = [op("slice_axis", flat, axis=0, begin=n, end=n + 1) for n in places.tolist()]
        return op("Concat", *parts, dim=0, num_args=len(parts))

    product = same(node, a=stacked(a), b=stacked(b))
    return op("Reshape", product, shape=scene.values(Link(node.name)).shape)


def _einsum_labels(subscripts: str, operands: list[Array]) -> list[_Labels]:
    """The axes that `...` stands for are numbered from its end."""
    terms = subscripts.replace(" ", "").split("->")[0].split(",")
    labels: list[_Labels] = []
    for term, x in zip(terms, operands, strict=False):
        before, _, after = term.partition("...")
        labels.append([*before, *range(len(before + after) - x.ndim, 0), *after])
    return labels


def _einsum_stretches(scene: Scene, subscripts: str) -> list[_Stretch]:
    operands = [scene.values(source) for source in scene.node.sources]
    return _stretches(operands, _einsum_labels(subscripts, operands))


def _einsum_in_full(node: Node, scene: Scene, subscripts: str) -> Term:
    stretches = _einsum_stretches(scene, subscripts)
    return same(node, data=tuple(map(_stretched, node.sources, stretches)))


def _off_diagonal(subscripts: str, data: tuple[Array, ...], member: int) -> Array:
    """1 where two axes with one label have different indices."""
    labels, places = _einsum_labels(subscripts, list(data))[member], np.indices(data[member].shape)
    return 1.0 * (places != places[[labels.index(name) for name in labels]]).any(0)


def _uses_tensordot(node: Node, a: Any = None, b: Any = None, optimize: int = 0) -> bool:
    if node.operator == "_npi_einsum":
        return bool(optimize)
    return bool(a.ndim and b.ndim > (2 if node.operator == "_npi_dot" else 0))


def _cross_of_equal_ranks(
    node: Node, scene: Scene, a: Source, b: Source, axisa: int = -1, axisb: int = -1
) -> Term:
    ranks, changes = {"a": scene.values(a).ndim, "b": scene.values(b).ndim}, dict[str, Any]()
    for name, axis in (("a", axisa), ("b", axisb)):
        raised = op("_copy", node.input(name))  # It honours `grad_req`.
        for _ in range(max(ranks.values()) - ranks[name]):
            raised = op("expand_dims", raised, axis=0)
        changes |= {name: raised, f"axis{name}": axis % ranks[name] - ranks[name]}
    return same(node, **changes)


def _is_csr_on_the_left(scene: Scene, transpose_b: bool = False) -> bool:
    return storage_of(scene, "lhs") == "csr" and not transpose_b


def _is_csr_on_the_right(scene: Scene, transpose_a: bool = False) -> bool:
    storages = storage_of(scene, "lhs"), storage_of(scene, "rhs")
    return storages == ("default", "csr") and not transpose_a


def _cross_with_one_request(
    scene: Scene, node: Node, a: Source, b: Source, axisa: int = -1, axisb: int = -1
) -> Term:
    if is_frozen(scene, "a"):
        return op("negative", op("_npi_cross", b, a, axisa=axisb, axisb=axisa))
    return same(node, a=op("_mul_scalar", a, scalar=1), b=op("_mul_scalar", b, scalar=1))


DEFECTS = [
    Defect(
        "error-leaves-queued-work",
        "When a oneDNN operator raises, what it had queued stays in the stream, and the next such "
        "operator runs it on freed memory. A dense layer's backward pass on seven axes does that.",
        severity=EDGE,
        operators="FullyConnected",
        source="src/operator/nn/dnnl/dnnl_base-inl.h: DNNLStream::Submit",
        kernel="onednn",
        when=lambda data, flatten=True: flatten and data.ndim > 6,
        effect=Corrupts(at=BACKWARD),
        cure=Setting(native=True),
        workaround="Do not go on after an error of oneDNN. Start a new process.",
        script="""
            import contextlib
            x, w = array(ramp(2, *[1] * 5, 2)), array(ramp(2, 2))
            x.attach_grad(), w.attach_grad()
            with mx.autograd.record():
                y = call("FullyConnected", x, w, num_hidden=2, no_bias=True)
            with contextlib.suppress(mx.MXNetError):
                y.backward()
                w.grad.wait_to_read()
            w.grad[:] = 7
            call("Activation", [[1]], act_type="relu").wait_to_read()
            close(w.grad, np.full((2, 2), 7))
        """,
    ),
    Defect(
        "dense-column-bias",
        "Shape inference accepts a bias of shape (n, 1), then oneDNN's forward and the native "
        "backward raise.",
        severity=EDGE,
        operators="FullyConnected",
        source="src/operator/nn/fully_connected.cc: FullyConnectedShape",
        when=lambda bias, num_hidden: bias.shape == (num_hidden, 1),
        effect=(
            Raises("Unexpected shape for bias", at=(*FORWARD, *BACKWARD)),
            Raises("dimension do not match target dimension 1 vs 2", at=BACKWARD),
        ),
        cure=Rewrite(lambda node, bias: same(node, bias=op("Reshape", bias, shape=(-1,)))),
        workaround="Flatten the bias.",
        debatable="MXNet's tracker files it as a feature request.",
        script=runs_backward(
            "FullyConnected", "[[1, 2]], [[1, 1], [2, 2]], [[1], [2]], num_hidden=2"
        ),
    ),
    Defect(
        "dense-vector-out",
        "With a 1-D input and `flatten=False`, `out=` of the right shape is refused.",
        severity=EDGE,
        operators="FullyConnected",
        source="src/operator/nn/fully_connected.cc: FullyConnectedShape",
        when=lambda data, flatten: data.ndim == 1 and not flatten,
        effect=Raises("Shape inconsistent", at=(WriteInto,)),
        script="""
            call("FullyConnected", [1, 2], np.ones((3, 2), "f"), num_hidden=3, no_bias=True,
                 flatten=False, out=array([0, 0, 0]))
        """,
    ),
    Defect(
        "fullyconnected-keeps-gradient",
        "With oneDNN on and frozen weights, the bias gets no gradient. The buffer keeps the "
        "previous step's values.",
        severity=SERIOUS,
        operators="FullyConnected",
        source="src/operator/nn/dnnl/dnnl_fully_connected.cc: DNNLFCBackward",
        # Not `kernel`: on seven axes forward is native, and this backward pass logs no primitive.
        when=lambda scene, moment, bias: (
            is_frozen(scene, "weight")
            and not (is_frozen(scene, "bias") or moment.program.environment.native)
        ),
        dtypes="float32 bfloat16",
        effect=Buffer(held=1, new=0, of="bias"),
        cure=Rewrite(
            lambda node, bias: op("broadcast_add", same(node, bias=DROP, no_bias=True), bias)
        ),
        workaround="Add the bias in a step of its own.",
        script=writes("FullyConnected", "[[1]], [[2]], [0], num_hidden=1, only=2"),
    ),
    Defect(
        "matmul-broadcasts-five-axes",
        "With more than five axes, operands that need broadcasting crash the process or raise. "
        "Their shapes are written past the end of an array of five.",
        severity=EDGE,
        operators="_npi_matmul",
        source="src/operator/numpy/np_matmul_op-inl.h: MatmulImpl",
        when=lambda a, b: max(a.ndim, b.ndim) > 5 and a.shape[:-2] != b.shape[:-2],
        effect=Corrupts(at=(*FORWARD, *BACKWARD)),
        cure=Rewrite(_matmul_of_three_axes),
        workaround="Reshape the batch axes into one.",
        script=gives(
            "_npi_matmul",
            "np.ones((2, 1, 1, 1, 1, 1), 'f'), ramp(2, 1, 1)",
            "np.ones((2, 1, 1, 2, 1, 1)) * ramp(2, 1, 1)",
        ),
    ),
    Defect(
        "matmul-broadcast-gradient",
        "When an operand is broadcast along a batch axis that is not its first, its gradient is "
        "summed over the wrong batches.",
        severity=SERIOUS,
        operators="_npi_matmul",
        source="src/operator/numpy/np_matmul_op-inl.h: SumByShape",
        when=lambda scene: any(_matmul_stretches(scene)),
        effect=(
            ComputesGradient(lambda head, a, b: _folded(head @ b.swapaxes(-1, -2), a), of="a"),
            ComputesGradient(lambda head, a, b: _folded(a.swapaxes(-1, -2) @ head, b), of="b"),
        ),
        cure=Rewrite(_matmul_in_full),
        workaround="Broadcast the operand first.",
        script=has_gradient(
            "_npi_matmul", "np.ones((2, 1, 1, 1), 'f'), ramp(2, 1, 1)", "np.full((2, 1, 1, 1), 3)"
        ),
    ),
    Defect(
        "einsum-broadcast-gradient",
        "When an operand is broadcast along an axis of size 1, its gradient is made from the wrong "
        "elements of the head gradient.",
        severity=SERIOUS,
        operators="_npi_einsum",
        source="src/operator/numpy/np_einsum_op-inl.h: NumpyEinsumProcess",
        when=lambda scene, subscripts: any(_einsum_stretches(scene, subscripts)),
        effect=Garbage(at=BACKWARD),
        cure=Rewrite(_einsum_in_full),
        workaround="Broadcast the operand first.",
        script="""
            a, b, head = ramp(2, 1, 3, 5), ramp(4, 5), ramp(2, 4, 3)
            da, _ = gradients("_npi_einsum", a, b, num_args=2, subscripts="...ij,...j->...i",
                              head=head)
            close(da[:, 0], np.einsum("abi,bj->aij", head, b))
        """,
    ),
    Defect(
        "einsum-keeps-gradient",
        "With a repeated subscript, the gradient off the diagonal is not set to zero. The buffer "
        "keeps the previous step's values.",
        severity=SERIOUS,
        operators="_npi_einsum",
        source="src/operator/numpy/np_einsum_op-inl.h: numpy_einsum",
        when=lambda moment, node, subscripts, data: (
            (is_fed_by_node(node) or not is_adding(moment))
            and any(len(set(x)) < len(x) for x in _einsum_labels(subscripts, list(data)))
        ),
        effect=Buffer(held=_off_diagonal),
        script=writes("_npi_einsum", f'{SQUARE}, num_args=1, subscripts="ii"'),
    ),
    Defect(
        "tensordot-scalar-gradient",
        "With one 0-d operand, backward raises.",
        severity=EDGE,
        operators="_npi_tensordot _npi_dot",
        source="src/operator/numpy/np_tensordot_op-inl.h: TensordotBackwardImpl",
        when=lambda a, b: (a.ndim == 0) != (b.ndim == 0),
        effect=Raises("Shape of Tensors are not consistent", at=BACKWARD),
        cure=Rewrite(lambda a, b: op("_npi_multiply", a, b)),
        workaround="Multiply.",
        script=runs_backward(
            "_npi_tensordot", "np.float32(2), ramp(3, 4), a_axes_summed=(), b_axes_summed=()"
        ),
    ),
    Defect(
        "tensordot-spoils-add",
        "Under `grad_req='add'`, the gradient is added to leftover scratch memory, and the sum "
        "replaces the buffer. `dot` takes this path if `b` has three axes or more, and `einsum` "
        "with `optimize`.",
        aliases=("dot-adds-garbage", "einsum-spoils-add"),
        severity=EDGE,
        operators="_npi_tensordot _npi_dot _npi_einsum",
        source="src/operator/numpy/np_tensordot_op-inl.h: TensordotBackwardImpl",
        builds=(V1,),
        when=is_adding,
        effect=Garbage(at=BACKWARD, when=_uses_tensordot),
        cure=through_copies(),
        workaround=COPY_FIRST,
        script=adds(
            "_npi_tensordot", "ramp(2, 3), ramp(2, 4), a_axes_summed=(0,), b_axes_summed=(0,)"
        ),
    ),
    Defect(
        "gemm2-spoils-add",
        "Under `grad_req='add'`, the gradient replaces the buffer, and leftover scratch memory is "
        "added to it.",
        severity=EDGE,
        operators="_linalg_gemm2 _linalg_gemm",
        source="src/operator/tensor/la_op.h: LaOpGemmBackward",
        when=is_adding,
        effect=(Garbage(at=BACKWARD), Corrupts(at=BACKWARD, when=outgrows_scratch)),
        cure=through_copies(),
        workaround=COPY_FIRST,
        script=adds("_linalg_gemm2", f"{SQUARE}, {SQUARE}"),
    ),
    Defect(
        "cross-broadcast",
        "If `a` has more axes than `b`, it raises, or is silently wrong if the result has size 3 "
        "along the axis that is `b`'s last.",
        severity=SERIOUS,
        operators="_npi_cross",
        source="src/operator/numpy/np_cross-inl.h: NumpyCrossForwardImpl",
        builds=(V2,),
        when=lambda a, b, axisa=-1, axisb=-1: (
            a.ndim > b.ndim and 3 in (a.shape[axisa], b.shape[axisb])
        ),
        effect=(
            Raises("no specialized NumpyCrossOp"),
            # The result's rank is taken from `b`, so the pieces of scratch memory overlap.
            Garbage(when=lambda right, b: right(axisc=-1).shape[b.ndim - 1] == 3),
        ),
        cure=Rewrite(_cross_of_equal_ranks),
        workaround="Give `b` leading axes of size 1.",
        script=runs("_npi_cross", "ramp(2, 1, 3), ramp(4, 3)"),
    ),
    Defect(
        "cross-gradient-of-unequal-ranks",
        "If one operand has fewer axes than the other, backward raises, or does not sum its "
        "gradient over those that it lacks.",
        severity=SERIOUS,
        operators="_npi_cross",
        builds=(V2,),
        source="src/operator/numpy/np_cross-inl.h: GetReduceAxis",
        when=lambda a, b: a.ndim != b.ndim,
        effect=(
            Garbage(at=BACKWARD),
            Raises(r"i < ndim\(\)|dimension do not match target|no specialized", at=BACKWARD),
        ),
        cure=Rewrite(_cross_of_equal_ranks),
        workaround="Give both operands the same number of axes.",
        script=has_gradient("_npi_cross", "[1, 1], [[[0, 1], [0, 2]]]", "[3, 0]"),
    ),
    Defect(
        "cross-keeps-gradient",
        "For vectors of two elements, `b` is given the `grad_req` of `a`. If `a` is frozen, the "
        "buffer of `b` keeps the previous step's values.",
        severity=EDGE,
        operators="_npi_cross",
        source="src/operator/numpy/np_cross-inl.h: NumpyCrossBackwardImpl",
        builds=(V2,),
        when=lambda a, b, axisa=-1, axisb=-1: a.shape[axisa] == b.shape[axisb] == 2,
        effect=takes_request_of("a", of="b"),
        cure=Rewrite(_cross_with_one_request),
        workaround="Use `-cross(b, a)` if `a` is frozen, and else pass copies of both.",
        script=writes("_npi_cross", "[1, 2], [3, 4], only=1"),
    ),
    kept_beside_empty(
        "empty-tensordot-keeps-gradient",
        "With one empty factor, the gradient of the other",
        source="src/operator/numpy/np_tensordot_op-inl.h: TensordotBackwardImpl",
        operators="_npi_tensordot _npi_tensordot_int_axes _npi_dot _npi_einsum",
        when=lambda node, optimize=0: node.operator != "_npi_einsum" or optimize,
        script=writes("_npi_tensordot_int_axes", 'np.ones((0, 2), "f"), ramp(2, 3), axes=1'),
    ),
    Defect(
        "dot-skips-csr-gradient",
        "A CSR factor gets no gradient. A dense buffer for it keeps the previous step's values, "
        "with no error.",
        severity=EDGE,
        operators="dot",
        source="src/operator/tensor/dot-inl.h: DotBackwardEx",
        effect=(
            Buffer(held=1, new=0, of="lhs", when=_is_csr_on_the_left),
            Buffer(held=1, new=0, of="rhs", when=_is_csr_on_the_right),
        ),
        workaround="Make the factor dense.",
        script="""
            a, b = array([[1, 0]]).tostype("csr"), array([[2], [3]])
            a.attach_grad(stype="default")
            with mx.autograd.record():
                y = call("dot", a, b)
            y.backward()
            close(a.grad, [[2, 3]])
        """,
    ),
    Defect(
        "sparse-dot-of-vector",
        "A CSR matrix times a vector or a stack of matrices raises, though the documentation "
        "takes any dense array.",
        severity=EDGE,
        operators="dot",
        source="src/operator/tensor/dot-inl.h: DotForwardEx",
        when=lambda scene, rhs: rhs.ndim != 2 and storage_of(scene, "lhs") == "csr",
        effect=Raises("sparse dot only supports 2 dimensional rhs"),
        workaround="Make the vector a column.",
        script=runs("dot", 'array([[1, 0]]).tostype("csr"), [2, 3]'),
    ),
    Defect(
        "second-order-stops-at-dense-layer",
        "The second order leaves out how the head gradient of a dense layer, `clip` or `radians` "
        "depends on the input. So it lacks the curvature of all later layers, with no error.",
        severity=SERIOUS,
        operators="FullyConnected clip radians",
        source="src/operator/nn/fully_connected-inl.h: FullyConnectedGradGradCompute",
        when=lambda graph, node: graph.users(node),
        effect=Buffer(new=0, of="data", at=SECOND_ORDER),
        workaround="Use `batch_dot` for the layer.",
        script="""
            x = array([[1]])
            x.attach_grad()
            with mx.autograd.record():
                y = call("sin", call("FullyConnected", x, [[1]], num_hidden=1, no_bias=True))
                first = mx.autograd.grad(y, [x], create_graph=True, retain_graph=True)[0]
            first.backward()
            close(x.grad, [[-np.sin(1)]])
        """,
    ),
    Defect(
        "kron-gradient-half-sum",
        "The gradients are summed in float16 or bfloat16, so they drift and then stop growing.",
        severity=PRECISION,
        operators="_npi_kron",
        source="src/operator/numpy/np_kron-inl.h: kron_back_a, kron_back_b",
        dtypes="float16 bfloat16",
        effect=GradientWithin(_error_of_kron_gradient),
        cure=Rewrite(in_float32),
        workaround="Cast to float32 first.",
        builds=(V2,),
        script=has_gradient("_npi_kron", 'np.ones(1, "f2"), np.ones(4096, "f2")', "[4096]"),
    ),
]
