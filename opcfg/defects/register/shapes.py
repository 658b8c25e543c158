"""Defects of the operators that copy, reshape or transpose a tensor."""

import math
from collections.abc import Sequence
from itertools import pairwise

from opcfg.defects.conditions import follows_convolution
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import ANYWHERE, INFERENCE, Buffer, Corrupts, Crashes, Raises, Shows
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import BARRIER, fenced
from opcfg.defects.scripts import adds, refuses, runs
from opcfg.defects.templates import silent_zero
from opcfg.graph.program import Infer
from opcfg.graph.terms import op, same
from opcfg.numerics.arrays import Array
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.args import Link


def _has_other_size(data: Array, shape: Sequence[int]) -> bool:
    """Of the codes, this reads only 0 (keep a size) and -1 (infer one, rounding down)."""
    if min(shape, default=0) < -1 or 0 in shape[data.ndim :]:
        return False
    size = math.prod(abs(n or data.shape[axis]) for axis, n in enumerate(shape))
    return bool(data.size % size if -1 in shape and size else data.size != size)


def _splits_by_zero(shape: Sequence[int], code: int) -> bool:
    return code in shape and any(set(parts) == {0, -1} for parts in pairwise(shape))


DEFECTS = [
    Defect(
        "transpose-bfloat16-overruns",
        "A bfloat16 result is written as float32, past the end of the array.",
        severity=EDGE,
        operators="transpose",
        dtypes="bfloat16",
        kernel="onednn",
        when=lambda data: 1 <= data.ndim <= 4 and data.size,
        effect=Corrupts(at=ANYWHERE),
        source="src/operator/nn/mkldnn/mkldnn_transpose.cc: MKLDNNTransposeForward",
        builds=(V1,),
        cure=Rewrite(
            lambda node, data: op(
                "Cast", same(node, data=op("Cast", data, dtype="float32")), dtype="bfloat16"
            )
        ),
        workaround="Cast to float32, transpose, and cast back.",
        script="""
            x = np.arange(2**20, dtype="f").reshape(4, -1) % 200
            close(call("transpose", call("Cast", x, dtype="bfloat16")), x.T)
        """,
    ),
    Defect(
        "copyto-in-graph",
        "It infers no dtype for its output, so a graph that holds it raises.",
        severity=EDGE,
        operators="_copyto",
        effect=(Raises("dtype_num_unknown_nodes"), Shows(Symptom.DTYPE, at=(Infer,))),
        source="src/ndarray/ndarray.cc: NNVM_REGISTER_OP(_copyto)",
        builds=(V1,),
        cure=Rewrite(lambda data: op("_copy", data)),
        workaround="Use `identity`.",
        debatable="The operator is meant for imperative code.",
        script="""
            mx.nd.CachedOp(mx.sym._internal._copyto(mx.sym.var("x")))(array([1])).asnumpy()
        """,
    ),
    Defect(
        "copyto-into-onednn-buffer",
        "In a block, `x.copy()` after a 1-D or 3-D convolution and another layer may raise. It is "
        "given the convolution's buffer again, which still has oneDNN's layout.",
        severity=EDGE,
        operators="_copyto",
        builds=(V2,),
        when=lambda graph, data: data.ndim not in (1, 2, 4) and len(graph.nodes) > 1,
        effect=Raises(r"Check failed: to\.IsDefaultData\(\)"),
        source="src/ndarray/ndarray.cc: CopyFromToDnsImpl",
        cure=Rewrite(lambda data: op("_copy", data)),
        workaround="Use `mx.np.copy(x)`.",
        script="""
            y = mx.sym.Convolution(mx.sym.var("x"), kernel=(1, 1, 1), num_filter=16)
            run(-mx.sym._internal._copyto(mx.sym.BatchNorm(y)), x=(1, 16, 2, 2, 2))
        """,
    ),
    Defect(
        "copyto-ignores-add",
        "Under `grad_req='add'`, the gradient overwrites the buffer.",
        severity=EDGE,
        operators="_copyto",
        effect=Buffer(held=0),
        source="src/ndarray/ndarray.cc: CopyFromToSimple",
        builds=(V2,),
        cure=Rewrite(lambda data: op("_copy", data)),
        workaround="Use `identity`.",
        script=adds("_copyto", "[1, 2]"),
    ),
    Defect(
        "reshape-drops-elements",
        "A shape with another number of elements is accepted. A smaller one has the rest written "
        "past its end, and a larger one has elements that are not the input's.",
        severity=EDGE,
        operators="Reshape",
        kernel="onednn",
        when=_has_other_size,
        effect=(Shows(Symptom.ACCEPTED), Crashes("SIGABRT SIGSEGV")),
        source="src/operator/tensor/matrix_op-inl.h: ReshapeShape",
        debatable="The input is illegal, but the native kernel refuses it.",
        script=refuses("Reshape", "[[1, 2, 3], [4, 5, 6]], shape=(2, 2)"),
    ),
    Defect(
        "transpose-repeated-axis",
        "An axis named twice is accepted, and memory outside the arrays is read or written.",
        severity=EDGE,
        operators="transpose",
        when=lambda axes: len(set(axes)) < len(axes),
        effect=(Shows(Symptom.ACCEPTED), Crashes("SIGSEGV SIGABRT")),
        source="src/operator/tensor/matrix_op-inl.h: TransposeShape",
        # Running it would damage the heap, and end in no certain way.
        script="""
            _, shapes, _ = mx.sym.transpose(mx.sym.var("x"), axes=(0, 0)).infer_shape(x=(2, 3))
            raise AssertionError(f"accepted: {shapes}")
        """,
    ),
    Defect(
        "reshape-split-by-zero",
        "Splitting an axis into 0 and -1 divides by zero, which kills the process: with SIGFPE on "
        "1.9.1, and with an abort on 2.0.0b1.",
        severity=EDGE,
        operators="Reshape",
        when=lambda shape: _splits_by_zero(shape, -4),
        effect=Crashes("SIGFPE", at=INFERENCE),
        source="src/operator/tensor/matrix_op-inl.h: InferReshapeShape",
        script=runs("Reshape", 'np.ones((2, 3), "f"), shape=(-4, 0, -1, -2)'),
    ),
    Defect(
        "npx-reshape-split-by-zero",
        "Splitting an axis into 0 and -1 divides by zero. 1.9.1 dies of SIGFPE, and 2.0.0b1 raises "
        "`FloatingPointError` the first time.",
        severity=EDGE,
        operators="_npx_reshape",
        when=lambda newshape: _splits_by_zero(newshape, -6),
        effect=Crashes("SIGFPE", at=INFERENCE),
        source="src/operator/numpy/np_matrix_op.cc: NumpyXReshapeInferShape",
        script=runs("_npx_reshape", 'np.ones((2, 3), "f"), newshape=(-6, 0, -1, -4)'),
    ),
    Defect(
        "flatten-after-volume-convolution",
        "In a graph, reshaping the result of a 3-D convolution does nothing, so the result keeps "
        "oneDNN's layout for five axes. A later sum, softmax or reshape then raises or crashes.",
        severity=SERIOUS,
        operators="Flatten Reshape expand_dims",
        kernel="onednn",
        builds=(V1,),
        when=lambda scene, moment, graph, node, data: (
            moment.interface != "imperative"
            and data.ndim == 5
            and scene.values(Link(node.name)).shape != data.shape
            and follows_convolution(graph, node)
            and graph.users(node)
        ),
        effect=Corrupts(at=ANYWHERE),
        source="src/operator/nn/mkldnn/mkldnn_reshape.cc: MKLDNNReshapeForward, in place",
        cpu="with AVX2 at least",
        cure=Rewrite(
            lambda node, data: same(node, data=op("slice_axis", data, axis=0, begin=0, end=None))
        ),
        workaround="Copy it first, with `slice_axis(axis=0, begin=0, end=None)`.",
        script="""
            conv = mx.sym.Convolution(mx.sym.var("x"), kernel=(1, 1, 1), num_filter=16)
            run(mx.sym.Flatten(conv) + mx.sym.var("y"), x=(1, 16, 2, 3, 2), y=(1, 192))
        """,
    ),
    Defect(
        "reshape-keeps-onednn-layout",
        "In a graph, it reuses the memory of a convolution's result, which keeps oneDNN's layout "
        "for the old shape. A later operator then raises, or silently reads other elements.",
        severity=SERIOUS,
        operators="reshape_like _npx_reshape squeeze _npi_squeeze",
        kernel="onednn",
        when=lambda moment, graph, node: (
            moment.interface != "imperative"
            and (node.release == 1 or node.operator != "_npx_reshape")
            and follows_convolution(graph, node)
            and graph.users(node)
        ),
        effect=Corrupts(at=ANYWHERE),
        source="src/operator/tensor/elemwise_unary_op.h: UnaryOp::IdentityCompute, in place",
        cpu="with AVX2 at least",
        cure=Rewrite(lambda node: fenced(node, next(iter(node.inputs)))),
        workaround=f"Use `Reshape`, or put {BARRIER} first.",
        script="""
            conv = mx.sym.Convolution(mx.sym.var("x"), kernel=(1, 1), num_filter=16)
            tall = mx.sym.reshape_like(conv, mx.sym.zeros((1, 16, 4, 1)))
            run(mx.sym.Pooling(tall, kernel=(1, 1)), x=(1, 16, 2, 2))
        """,
    ),
    silent_zero(
        "atleast-zero-gradient",
        "`atleast_1d`, `atleast_2d` and `atleast_3d`",
        "[1, 2], num_args=1",
        operators="_npi_atleast_2d _npi_atleast_1d _npi_atleast_3d",
        source="src/operator/numpy/np_init_op.cc: NNVM_REGISTER_ATLEAST_N_D",
        workaround="Use `reshape`.",
    ),
]
