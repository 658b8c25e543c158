"""Defects of the operators that join tensors or split them."""

import math
from typing import Any

from opcfg.defects.conditions import has_dynamic_shapes, may_be_blocked
from opcfg.defects.cures import Rewrite, Setting
from opcfg.defects.effects import (
    ANYWHERE,
    BACKWARD,
    FORWARD,
    Buffer,
    Corrupts,
    Garbage,
    Raises,
    Shows,
)
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import COPY_FIRST, through_copies
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import IMAGES, adds, refuses, runs
from opcfg.graph.graph import Node, Source
from opcfg.graph.program import WriteInto
from opcfg.graph.terms import Operand, Term, op
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.args import Link


def _concatenated(data: tuple[Source, ...], axis: int = 0) -> Term:
    parts = [op("expand_dims", part, axis=axis) for part in data]
    return op("Concat", *parts, dim=axis, num_args=len(parts))


_NEW_AXES = {
    "_npi_dstack": ((0, 1, 2), (0, 2), (2,)),
    "_npi_hstack": ((0,),),
    "_npi_column_stack": ((0, 1), (1,)),
}
"""For an input of each rank that is too low, the axes that it gets."""


def _stacked_by_concat(scene: Scene, node: Node) -> Term:
    parts, ranks = [], [scene.values(source).ndim for source in node.sources]
    for part, rank in zip(list[Operand](node.sources), ranks, strict=True):
        for axis in next(iter(_NEW_AXES[node.operator][rank:]), ()):
            part = op("expand_dims", part, axis=axis)
        parts.append(part)
    joined = {"_npi_dstack": 2, "_npi_column_stack": 1}.get(node.operator, int(ranks[0] > 1))
    return op("Concat", *parts, dim=joined)


_COUNTS_TWICE = (
    Raises("Shape inconsistent", at=(WriteInto,)),
    Raises("Shape inconsistent", when=has_dynamic_shapes),
)

_FLATTEN_FIRST: dict[str, Any] = {
    "cure": Rewrite(
        lambda data: op("Concat", *(op("Reshape", part, shape=(-1,)) for part in data), dim=0)
    ),
    "workaround": "Flatten the inputs first, and join them along axis 0.",
}

DEFECTS = [
    Defect(
        "vstack-out",
        "With `out=`, or in a graph with a shape that depends on data, the rows are counted twice "
        "and it raises.",
        severity=EDGE,
        operators="_npi_vstack",
        effect=_COUNTS_TWICE,
        source="src/operator/numpy/np_matrix_op.cc: NumpyVstackShape",
        workaround="Leave `out=` out, and copy the result.",
        script='call("_npi_vstack", [1], [2], num_args=2, out=array([[0], [0]]))',
    ),
    Defect(
        "column-stack-out",
        "With `out=`, or in a graph with a shape that depends on data, the columns are counted "
        "twice and it raises.",
        severity=EDGE,
        operators="_npi_column_stack",
        effect=_COUNTS_TWICE,
        source="src/operator/numpy/np_matrix_op.cc: NumpyColumnStackShape",
        workaround="Leave `out=` out, and copy the result.",
        script='call("_npi_column_stack", [1], [2], num_args=2, out=array([[0, 0]]))',
    ),
    Defect(
        "seven-axes-raise",
        "With oneDNN on, an input or a result of more than six axes raises. The native kernels "
        "take it.",
        severity=EDGE,
        operators="Concat stack _split_v2 _npi_where batch_dot amp_cast _contrib_quantize_v2 "
        "_contrib_quantize _contrib_BatchNormWithReLU _rnn_param_concat FullyConnected "
        "sum mean _npi_sum _npi_mean Activation LRN",
        kernel="onednn",
        when=lambda scene, node: any(
            scene.values(value).ndim > 6 for value in (*node.sources, Link(node.name))
        ),
        effect=Raises(
            r"doesn't support \d+ dimensions|Not implemented dimension", at=(*FORWARD, *BACKWARD)
        ),
        source="src/operator/nn/dnnl/dnnl_base.cc: GetDefaultFormat",
        cure=Setting(native=True),
        workaround="Merge neighbouring axes with a reshape first, or switch oneDNN off.",
        script=runs("Concat", "ramp(*[1] * 7), ramp(*[1] * 7), num_args=2"),
    ),
    Defect(
        "split-ignores-add",
        "Under `grad_req='add'`, the gradient overwrites the buffer.",
        severity=EDGE,
        operators="_split_v2 _npi_hsplit _npi_dsplit",
        effect=Buffer(held=0),
        source="src/operator/tensor/matrix_op-inl.h: SplitOpBackwardImpl",
        cure=through_copies("data"),
        workaround=COPY_FIRST,
        aliases=("hsplit-ignores-add",),
        script=adds("_split_v2", "[1, 2], axis=0, sections=1, indices=()"),
    ),
    Defect(
        "stack-after-convolution",
        "Stacking the results of convolutions gives wrong values. Their plain copies are freed "
        "before they are read, so one overwrites another.",
        severity=SERIOUS,
        operators="stack",
        dtypes="float32 bfloat16",
        kernel="onednn",
        when=lambda scene, node: any(may_be_blocked(scene, part) for part in node.sources),
        effect=Corrupts(),
        source="src/operator/nn/dnnl/dnnl_stack.cc: DNNLStackForward",
        builds=(V2,),
        cpu="with AVX2 at least",
        cure=Rewrite(_concatenated),
        workaround="Use `expand_dims` and `concat`.",
        script=IMAGES + 'close(call("stack", blocked(x), blocked(-x), num_args=2), [x, -x])',
    ),
    Defect(
        "stack-leaves-three-axis-layout",
        "With more arrays than places before the new axis, the result keeps a oneDNN layout of "
        "three axes, whatever its rank. A `transpose` or `quantize_v2` then raises, and "
        "another `stack` is wrong.",
        severity=SERIOUS,
        operators="stack",
        dtypes="float32 bfloat16",
        kernel="onednn",
        when=lambda graph, node, right, axis: (
            graph.users(node) and 1 < math.prod(right().shape[:axis]) < len(node.sources)
        ),
        effect=(Garbage(), Raises("primitive descriptor for a reorder|using a format tag")),
        source="src/operator/nn/dnnl/dnnl_stack.cc: DNNLStackForward",
        builds=(V2,),
        cure=Rewrite(_concatenated),
        workaround="Use `expand_dims` and `concat`.",
        script="""
            x = ramp(2, 3, 4)
            y = call("stack", x, x, x, num_args=3, axis=1)
            close(call("transpose", y), np.stack([x] * 3, 1).T)
        """,
    ),
    Defect(
        "stack-unequal-shapes",
        "Inputs of different shapes are accepted, and all are read with the shape of the first.",
        severity=EDGE,
        operators="stack",
        kernel="onednn",
        when=lambda data: len({part.shape for part in data}) > 1,
        effect=Shows(Symptom.ACCEPTED),
        source="src/operator/tensor/matrix_op-inl.h: StackOpShape",
        builds=(V2,),
        script=refuses("stack", 'np.ones((2, 3), "f"), np.ones((2, 4), "f"), num_args=2'),
    ),
    Defect(
        "stacking-frozen-input-raises",
        "In the executor, backward of `dstack` or `hstack` raises if an input needs no gradient.",
        severity=EDGE,
        operators="_npi_dstack _npi_hstack",
        builds=(V1,),
        when=lambda moment, node: (
            moment.interface == "executor" and not {*node.sources} <= {*moment.call.wanted}
        ),
        effect=Raises("new and old shape do not match", at=BACKWARD),
        source="src/operator/nn/concat-inl.h: DStackGradCompute, HStackGradCompute",
        workaround="Give each input a gradient buffer.",
        script="""
            mx.set_np_shape(True)
            net = mx.sym.np.dstack([mx.sym.var(n).as_np_ndarray() for n in "ab"]).as_nd_ndarray()
            bind = getattr(net, "bind", None) or net._bind
            inputs, requests = {n: array([1]) for n in "ab"}, {"a": "null", "b": "write"}
            executor = bind(mx.cpu(), inputs, {"b": array([0])}, requests)
            executor.forward(True)
            executor.backward(array([[[1, 1]]]))
        """,
    ),
    Defect(
        "stacking-rewrites-input-shapes",
        "In a graph, `dstack`, `hstack` and `column_stack` hand their inputs' shapes back with "
        "more axes, or with one unknown. What makes those inputs then raises or crashes.",
        severity=SERIOUS,
        operators="_npi_dstack _npi_hstack _npi_column_stack",
        when=lambda graph, moment: len(graph.nodes) > 1 and moment.interface != "imperative",
        effect=Corrupts(at=ANYWHERE),
        source="src/operator/numpy/np_matrix_op.cc: DStackShape, HStackShape, ColumnStackShape",
        cure=Rewrite(_stacked_by_concat),
        workaround="Give the inputs all their axes, and use `concatenate`.",
        script="""
            mx.set_np_shape(True)
            x = mx.sym.var("x").as_np_ndarray()
            net = mx.sym.np.dstack([mx.sym.np.sin(x), mx.sym.np.cos(x)]).as_nd_ndarray()
            assert net.infer_shape(x=(2,))[0] == [(2,)]
        """,
    ),
    Defect(
        "flat-concat-of-matrices",
        "`concatenate` with `axis=None` raises for matrices or images whose rows differ in shape. "
        "oneDNN is asked to join them along the first axis.",
        severity=EDGE,
        operators="Concat",
        dtypes="float32 bfloat16",
        kernel="onednn",
        when=lambda data, dim: dim is None and len({part.shape[1:] for part in data}) > 1,
        effect=Raises("primitive descriptor for a concat"),
        source="src/operator/nn/concat.cc: SupportDNNLConcat",
        builds=(V2,),
        **_FLATTEN_FIRST,
        script='call("Concat", ramp(2, 3), ramp(3, 2), num_args=2, dim="None")',
    ),
    Defect(
        "flat-concat-rewrites-input-shapes",
        "In a graph, `concatenate` with `axis=None` hands its inputs' shapes back flat. Whatever "
        "else makes or uses those inputs then sees one axis, and raises or goes wrong.",
        severity=EDGE,
        operators="Concat",
        when=lambda graph, moment, data, dim=1: (
            dim is None
            and any(part.ndim != 1 for part in data)
            and (len(graph.nodes) > 1 or moment.is_fused)
            and moment.interface != "imperative"
        ),
        effect=(Corrupts(at=ANYWHERE), Raises("Incompatible attr in node", at=ANYWHERE)),
        source="src/operator/nn/concat.cc: ConcatShape",
        builds=(V2,),
        **_FLATTEN_FIRST,
        script="""
            x = mx.sym.var("x")
            if "dim : int or None" in mx.sym.concat.__doc__:
                assert mx.sym.concat(x, x, dim="None").infer_shape(x=(2, 3))[0] == [(2, 3)]
        """,
    ),
    Defect(
        "split-into-elements",
        "Splitting a vector with `squeeze_axis` gives 0-d arrays, for which oneDNN raises.",
        severity=EDGE,
        operators="_split_v2",
        builds=(V2,),
        when=lambda data, squeeze_axis: squeeze_axis and data.ndim == 1,
        effect=Raises("doesn't support 0 dimensions"),
        source="src/operator/tensor/matrix_op.cc: SplitForwardEx",
        workaround="Leave `squeeze_axis` off.",
        script=runs("_split_v2", "[1, 2], axis=0, sections=2, indices=(), squeeze_axis=True"),
    ),
]
