"""Defects of oneDNN's graph passes, and of the fused operators that they make."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opcfg.defects.conditions import follows_convolution
from opcfg.defects.cures import Otherwise, Rewrite
from opcfg.defects.effects import (
    INFERENCE,
    Computes,
    Corrupts,
    Crashes,
    Garbage,
    Raises,
    Rewires,
)
from opcfg.defects.passes.chains import (
    ACTIVATIONS,
    SUMS,
    around,
    chain_of,
    has_fused_kernel,
    is_in,
    is_post_op,
)
from opcfg.defects.passes.walk import (
    edges,
    has_option,
    in_order,
    is_from,
    is_removable,
    operands,
    redirected,
    stripped,
)
from opcfg.defects.record import EDGE, SERIOUS, V1, V1_7, V1_8, V2, Defect
from opcfg.defects.rewrites import BARRIER, barrier, fenced, fenced_off
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import fuses_rightly
from opcfg.defects.templates import FROM_FUSING, PASSES
from opcfg.graph.graph import Array, Graph, Node, Source
from opcfg.graph.program import Call, Fuse, Hybridize, Moment
from opcfg.graph.terms import Term, op, same
from opcfg.spec.args import Link


def _is_swallowed(scene: Scene) -> bool:
    return bool(around(scene)[1]) and stripped(scene.graph).is_output(scene.node)


def _last_computed(scene: Scene) -> int:
    """A fused node ends with the first of its members whose result the walk sees leave it."""
    names = [node.name for node in chain_of(scene)]
    leaving = (s for user, s in edges(stripped(scene.graph)) if user not in names)
    return next(names.index(s.node) for s in leaving if isinstance(s, Link) and s.node in names)


def _loses_inputs(scene: Scene) -> bool:
    """Whether the members that are dropped have inputs of their own, which are then left over."""
    chain = chain_of(scene)
    had: set[Source] = {Link(node.name) for node in chain}
    if has_option(scene.moment, "dedup_subgraph"):
        had.update(chain[0].sources)
    dropped = chain[_last_computed(scene) + 1 :]
    return is_in(scene, "Convolution") and any({*node.sources} - had for node in dropped)


def _one_result_for_all(scene: Scene, graph: Graph) -> Graph:
    chain = chain_of(scene)
    last = Link(chain[_last_computed(scene)].name)
    graph = stripped(graph)
    if is_in(scene, "FullyConnected") and chain[-1].operator in SUMS:
        # A later pass takes in the sum, whatever the first has dropped.
        if last.node == chain[0].name:
            graph = redirected(graph, [node.name for node in chain[:-1]], last)
        last = Link(chain[-1].name)
    return redirected(graph, [node.name for node in chain if node.name in graph.by_name], last)


def _earlier_and_all_users(scene: Scene) -> tuple[int, int]:
    """If a dense layer would take in this function: its place among the users, and their count."""
    graph = stripped(scene.graph)
    layer = graph.producer(graph.by_name[scene.node.name].sources[0])
    if not (layer and layer.operator == "FullyConnected" and has_fused_kernel(scene, layer)):
        return 0, 0
    if not is_post_op(scene.node, layer, scene.moment.int8 is not None):
        return 0, 0
    users = {user.name for user in graph.users(layer)}
    names = [node.name for node in in_order(graph) if node.name in users]
    return names.index(scene.node.name), len(names)


def _bypassed(graph: Graph, node: Node) -> Graph:
    graph = stripped(graph)
    return redirected(graph, [node.name], graph.by_name[node.name].sources[0])


def _along_axis_1(node: Node, data: Source, axis: int, output_mean_var: bool = False) -> Term:
    if output_mean_var:  # A term that ends in a swap has no outputs for the statistics.
        return fenced(node, "data")
    normalised = same(node, data=op("SwapAxis", data, dim1=1, dim2=axis), axis=1)
    return op("SwapAxis", normalised, dim1=1, dim2=axis)


def _sum_operands(scene: Scene) -> tuple[Source, Source]:
    lhs, rhs = operands(stripped(scene.graph).by_name[scene.node.name])
    return lhs, rhs


def _adds_to_itself(scene: Scene) -> bool:
    lhs, rhs = _sum_operands(scene)
    return lhs == rhs


def _reorders_variables(scene: Scene, node: Node) -> bool:
    """The pass moves the convolution to the left, and with it its variables up the list."""
    if not is_in(scene, "Convolution") or _adds_to_itself(scene):
        return False
    graph, (lhs, rhs) = stripped(scene.graph), _sum_operands(scene)
    swapped = graph.with_node(replace(node, inputs={"lhs": rhs, "rhs": lhs}))
    before, after = (
        [*dict.fromkeys(s for _, s in edges(g) if isinstance(s, str))] for g in (graph, swapped)
    )
    return is_from(rhs, around(scene)[0][-1]) and before != after


def _adds_own_input(scene: Scene, moment: Moment) -> bool:
    return (
        has_option(moment, "dedup_subgraph")
        and is_in(scene, "Convolution")
        and chain_of(scene)[0].input("data") in _sum_operands(scene)
    )


def _forgets_attributes(
    scene: Scene, moment: Moment, eps: float = 1e-3, axis: int = 1, fix_gamma: bool = True
) -> bool:
    is_default = (eps, axis, fix_gamma) == (1e-3, 1, True)
    return moment.reloaded and not is_default and is_in(scene, "BatchNorm")


def _caching_call(scene: Scene) -> Call:
    """The call that set up the block's present state. Other input shapes start a new one."""

    def shapes(call: Call) -> dict[str, tuple[int, ...]]:
        data = {**scene.moment.graph.data, **(call.data or {})}
        return {name: values.shape for name, values in data.items()}

    first, *earlier = scene.moment.calls[::-1]
    for call in earlier:
        if shapes(call) != shapes(first):
            break
        first = call
    return first


def _has_cached_weights(scene: Scene, moment: Moment) -> bool:
    return (
        moment.block.static_shape
        and bool(chain_of(scene))
        and not is_in(scene, "BatchNorm")
        and _caching_call(scene).data is not moment.call.data
    )


def _cached_weights(scene: Scene, node: Node) -> dict[str, Array]:
    call = _caching_call(scene)
    return {name: scene.values(node.input(name), call) for name in node.inputs.keys() - {"data"}}


def _product_by_matmul(
    lhs: Source, rhs: Source, transpose_a: bool = False, transpose_b: bool = False
) -> Term:
    return op(
        "_npi_matmul",
        op("SwapAxis", lhs, dim1=-1, dim2=-2) if transpose_a else lhs,
        op("SwapAxis", rhs, dim1=-1, dim2=-2) if transpose_b else rhs,
    )


def _product_in_any_dtype(scene: Scene, node: Node, lhs: Source, rhs: Source) -> Term:
    if scene.dtype == "float64":
        transposes = {k: v for k, v in node.attrs.items() if k.startswith("transpose")}
        return op("_linalg_gemm2", lhs, rhs, **transposes)
    wide = node.bind(lambda source: op("amp_cast", source, dtype="float32"))
    return op("amp_cast", same(node, **wide), dtype=scene.dtype)


def _exp_of_nan(right: Callable[[], Array]) -> Array:
    result = right()
    return np.where(np.isnan(result), np.inf, result)


def _bare_operand(scene: Scene, node: Node) -> str:
    """The side of a sum that a convolution's fused node gives, if the other is made from that."""
    graph = stripped(scene.graph)
    sides = {
        name: graph.producer(source) for name, source in graph.by_name[node.name].inputs.items()
    }
    for (side, bare), other in zip(sides.items(), reversed(sides.values()), strict=True):
        chain = chain_of(replace(scene, node=bare)) if bare else []
        if bare and other and other is not bare and chain and chain[0].operator == "Convolution":
            behind = {member.name for member in graph.cut([Link(other.name)]).nodes}
            branch = (user for user in graph.users(bare) if user.name in behind)
            if any(u.operator == "BatchNorm" or is_post_op(u, chain[0], False) for u in branch):
                return side
    return ""


def _without_branch(scene: Scene, graph: Graph, node: Node) -> Graph:
    bare = node.input(scene.ask(_bare_operand))
    return graph.with_node(replace(node, inputs=dict.fromkeys(node.inputs, bare)))


def _swallows_identity(graph: Graph, node: Node) -> bool:
    before, left = graph.producer(node.sources[0]), stripped(graph).by_name
    return bool(before and is_removable(before) and before.name in left and node.name not in left)


_CONV = """
    data = mx.sym.var("data")
    conv = mx.sym.Convolution(data, kernel=(1, 1), num_filter=4, name="conv")
"""
_DENSE = """
    fc = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="fc")
"""
_BN = """
    bn = mx.sym.BatchNorm(mx.sym.var("data"), fix_gamma=False, eps=0.1, name="bn")
    relu = mx.sym.Activation(bn, act_type="relu")
"""
_IMAGE, _MATRIX = "data=(2, 4, 3, 3)", "data=(2, 4)"


DEFECTS = [
    Defect(
        "fused-dense-keeps-first-layout",
        "With `static_shape`, the second call of a fused dense layer raises if its input is a "
        "convolution's 1 by 1 maps. Those counted as plain in the first call, and now do not.",
        severity=SERIOUS,
        operators="FullyConnected",
        fused=True,
        when=lambda scene, moment, node, data: (
            moment.block.static_shape
            and data.ndim > 2
            and math.prod(data.shape[1:]) in data.shape[1:]
            and follows_convolution(scene.graph, node)
        ),
        effect=Raises("can't generate TBlob"),
        source=f"{PASSES}/dnnl_fc.cc: SgDNNLFCOp::Forward",
        cpu="in float32 only with AVX-512",
        cure=Rewrite(lambda node: fenced(node, "data")),
        workaround=f"Put {BARRIER} before the dense layer, or leave `static_shape` off.",
        script="""
            conv = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=16)
            net = optimized(mx.sym.FullyConnected(conv, num_hidden=8), "ONEDNN")
            inputs = [array(ramp(*shape)) for shape in net.infer_shape(data=(2, 16, 3, 3))[0]]
            block = mx.nd.CachedOp(net, [("static_alloc", True), ("static_shape", True)])
            for _ in range(2):
                block(*inputs).wait_to_read()
            # Without AVX-512, only an int8 convolution gives that layout.
            net = mx.sym.FullyConnected(conv, num_hidden=8)
            similar_in_int8(net, data=(2, 16, 3, 3), scales=(1, 1, 1))
        """,
    ),
    Defect(
        "fusion-swallows-output",
        "A result that is also an output of the graph is fused into its consumer all the same. "
        "One of the two outputs then holds the other's values, or the pass raises. After "
        "BatchNorm and ReLU, one holds the mean.",
        severity=SERIOUS,
        operators=f"Convolution FullyConnected BatchNorm elemwise_add _npi_add {ACTIVATIONS}",
        fused=True,
        when=_is_swallowed,
        effect=(
            Rewires(
                _one_result_for_all,
                when=lambda scene: not is_in(scene, "BatchNorm") and not _loses_inputs(scene),
            ),
            Raises(
                r"Cannot find arg|idx_g\.input_nodes\(\)\.size\(\)|not returning enough gradient",
                at=FROM_FUSING,
                when=_loses_inputs,
            ),
            # The quantizer goes on with the inputs that are left over.
            Corrupts(
                at=FROM_FUSING, when=lambda scene, moment: moment.int8 and _loses_inputs(scene)
            ),
            # The second result is read from the operator's hidden output for the mean.
            Garbage(at=INFERENCE, when=lambda scene: is_in(scene, "BatchNorm")),
        ),
        source="src/operator/subgraph/build_subgraph.cc: CreateSimpleGraph",
        cure=Rewrite(fenced_off),
        workaround=f"Put {BARRIER} between the returned result and its consumer.",
        script=fuses_rightly(
            _CONV, 'mx.sym.Group([conv, mx.sym.Activation(conv, act_type="relu")])', _IMAGE
        ),
    ),
    Defect(
        "dense-fusion-ignores-branch",
        "If a dense layer has several consumers and the last is an activation, that activation "
        "is dropped: its users get the dense layer's own result.",
        severity=SERIOUS,
        operators=ACTIVATIONS,
        fused=True,
        when=lambda scene: _earlier_and_all_users(scene)[0] > 0,
        effect=(
            Rewires(_bypassed, when=lambda scene: _earlier_and_all_users(scene)[1] == 2),
            # Among more users, a hash of their addresses decides which one the pass sees first.
            Garbage(when=lambda scene: _earlier_and_all_users(scene)[1] > 2),
        ),
        source=f"{PASSES}/dnnl_fc_property.h: SgDNNLFCSelector::SelectOutput",
        cure=Rewrite(lambda node: fenced(node, *node.inputs)),
        workaround=f"Put {BARRIER} before the activation.",
        script=fuses_rightly(
            _DENSE,
            'mx.sym.Group([mx.sym.negative(fc), mx.sym.Activation(fc, act_type="relu")])',
            _MATRIX,
        ),
    ),
    Defect(
        "conv-batchnorm-axis",
        "BatchNorm is folded into a convolution's filters whatever its `axis`. The result is wrong "
        "if the sizes happen to match, and an error if not. A longer axis also overruns the "
        "filters' memory.",
        severity=EDGE,
        operators="BatchNorm",
        fused=True,
        when=lambda scene, data, axis: axis % data.ndim != 1 and is_in(scene, "Convolution"),
        effect=(
            Computes(given={"axis": 1}, when=lambda data, gamma: len(gamma) == data.shape[1]),
            Raises(
                "could not create a descriptor",
                when=lambda data, gamma: len(gamma) < data.shape[1],
            ),
            Corrupts(when=lambda data, gamma: len(gamma) > data.shape[1]),
        ),
        source=f"{PASSES}/dnnl_conv_property.h: SgDNNLConvSelector::SelectOutput",
        cure=Rewrite(_along_axis_1),
        workaround="Swap the axis with axis 1 before BatchNorm, and back after it.",
        script=fuses_rightly(
            _CONV, 'mx.sym.BatchNorm(conv, axis=3, name="bn")', "data=(2, 4, 3, 4)"
        ),
    ),
    Defect(
        "conv-batchnorm-statistics",
        "When BatchNorm with `output_mean_var` is folded into a convolution, the mean and variance "
        "become copies of the main output.",
        severity=EDGE,
        operators="BatchNorm",
        fused=True,
        when=lambda scene, output_mean_var: output_mean_var and is_in(scene, "Convolution"),
        effect=Computes(lambda right: (right()[0],) * 3),
        source=f"{PASSES}/dnnl_conv_property.h: SgDNNLConvProperty::ConnectSubgraphOutputs",
        cure=Rewrite(lambda node: fenced(node, "data")),
        workaround=f"Put {BARRIER} before BatchNorm.",
        script=fuses_rightly(
            _CONV, 'mx.sym.BatchNorm(conv, output_mean_var=True, name="bn")', _IMAGE
        ),
    ),
    Defect(
        "conv-sum-operand-order",
        "`optimize_for`, given arrays, raises on `y + conv(x)`: fusing the sum reorders the "
        "graph's inputs, and the next pass takes the arrays in the old order. A residual "
        "block, whose operands have the same ancestors, is spared.",
        severity=SERIOUS,
        operators="elemwise_add _npi_add",
        fused=True,
        when=_reorders_variables,
        effect=Raises("Shape inconsistent", at=(Fuse,)),
        source="src/c_api/c_api_symbolic.cc: MXOptimizeForBackend",
        cure=Rewrite(lambda node, lhs, rhs: same(node, lhs=rhs, rhs=lhs)),
        workaround="Put the convolution on the left.",
        script=fuses_rightly(
            _CONV, 'mx.sym.elemwise_add(mx.sym.var("y"), conv)', f"{_IMAGE}, y=(2, 4, 3, 3)"
        ),
    ),
    Defect(
        "conv-sum-of-itself",
        "Adding a convolution's result to itself makes the pass shuffle the fused node's inputs, "
        "and raise.",
        severity=EDGE,
        operators="elemwise_add _npi_add",
        fused=True,
        when=lambda scene: is_in(scene, "Convolution") and _adds_to_itself(scene),
        effect=Raises("Error in operator sg_.*_conv.*Shape inconsistent", at=FROM_FUSING),
        source=f"{PASSES}/dnnl_conv_property.h: SgDNNLConvProperty::ConnectSubgraphInputs",
        cure=Rewrite(lambda node: fenced(node, "lhs", "rhs")),
        workaround=f"Put {BARRIER} before the sum, or multiply by 2.",
        script=fuses_rightly(_CONV, "mx.sym.elemwise_add(conv, conv)", _IMAGE),
    ),
    Defect(
        "conv-sum-with-own-branch",
        "In `y + relu(y)` or `batch_norm(y) + y`, where `y` comes from a convolution, the branch "
        "is fused into that all the same. The sum is twice one of its operands, or the pass "
        "raises.",
        severity=SERIOUS,
        operators="elemwise_add _npi_add",
        fused=True,
        when=_bare_operand,
        effect=(
            Rewires(_without_branch),
            Garbage(at=INFERENCE),
            Raises("Cannot find arg", at=FROM_FUSING),
        ),
        source=f"{PASSES}/dnnl_conv_property.h: SgDNNLConvSelector::SelectOutput",
        cure=Rewrite(lambda scene, node: fenced(node, scene.ask(_bare_operand))),
        workaround=f"Put {BARRIER} between the convolution and the sum.",
        script=fuses_rightly(_CONV, 'conv + mx.sym.Activation(conv, act_type="relu")', _IMAGE),
    ),
    Defect(
        "identities-in-a-row",
        "The pass that removes Dropout and copies crashes or raises on two in a row, if they come "
        "first in the graph or after another such pair. It looks for an operator to keep, and "
        "finds none.",
        severity=EDGE,
        operators="Dropout _copy _npi_copy",
        fused=True,
        when=_swallows_identity,
        effect=Corrupts(at=FROM_FUSING),
        source=f"{PASSES}/dnnl_identity_property.h: SgDNNLIdentityProperty::CreateSubgraphNode",
        cure=Rewrite(lambda node: fenced(node, *node.inputs)),
        workaround=f"Put {BARRIER} between the two.",
        script=fuses_rightly("\n", 'mx.sym.Dropout(mx.sym.Dropout(mx.sym.var("data")))', _MATRIX),
    ),
    Defect(
        "conv-sum-broadcast",
        "NumPy's `add` is fused into a convolution as an elementwise sum even when it broadcasts, "
        "and then raises.",
        severity=SERIOUS,
        operators="_npi_add",
        fused=True,
        when=lambda scene, lhs, rhs: is_in(scene, "Convolution") and lhs.shape != rhs.shape,
        effect=Raises("could not create a descriptor"),
        builds=(V2,),
        source=f"{PASSES}/dnnl_conv_property.h: SgDNNLConvSelector::SelectOutput",
        cure=Rewrite(lambda node: fenced(node, "lhs", "rhs")),
        workaround=f"Put {BARRIER} before the sum.",
        script=fuses_rightly(
            _CONV,
            '(conv.as_np_ndarray() + mx.sym.var("y").as_np_ndarray()).as_nd_ndarray()',
            f"{_IMAGE}, y=(1, 4, 1, 1)",
        ),
    ),
    Defect(
        "dense-sum-of-itself",
        "Adding a dense layer's result to itself makes the pass reach past the end of its list of "
        "inputs, and crash or raise.",
        severity=EDGE,
        operators="elemwise_add",
        fused=True,
        when=lambda scene: is_in(scene, "FullyConnected") and _adds_to_itself(scene),
        effect=Corrupts(at=FROM_FUSING),
        builds=(V2,),
        source=f"{PASSES}/dnnl_fc_sum_fuse.h: SgDNNLFCSumFuseProperty::ConnectSubgraphInputs",
        cure=Rewrite(lambda node: fenced(node, "lhs", "rhs")),
        workaround=f"Put {BARRIER} before the sum, or multiply by 2.",
        script=fuses_rightly(_DENSE, "mx.sym.elemwise_add(fc, fc)", _MATRIX),
    ),
    Defect(
        "fused-sum-of-own-input",
        "With `dedup_subgraph=True`, a convolution that is added to its own input loses an "
        "operand, and crashes or raises.",
        severity=EDGE,
        operators="elemwise_add",
        fused=True,
        when=_adds_own_input,
        effect=(
            Crashes("SIGSEGV"),
            Raises(r"inputs\.size\(\) == input_size"),
            Raises("Error in operator sg_.*_conv.*Shape inconsistent", at=FROM_FUSING),
        ),
        builds=(V1,),
        source="src/operator/subgraph/mkldnn/mkldnn_conv_property.h: "
        "SgMKLDNNConvProperty::ConnectSubgraphInputs",
        cure=Rewrite(lambda node: fenced(node, "lhs", "rhs")),
        workaround=f"Leave the option out, or put {BARRIER} on both operands of the sum.",
        script="""
            data = mx.sym.var("data")
            conv = mx.sym.Convolution(data, kernel=(1, 1), num_filter=16, name="conv")
            same_when_fused(conv + data, options={"dedup_subgraph": True}, data=(2, 16, 5, 4))
        """,
    ),
    Defect(
        "batchnorm-relu-loses-attributes",
        "Fused BatchNorm and ReLU are saved without BatchNorm's attributes. After a reload they "
        "run with the default `eps`, `axis` and `fix_gamma`.",
        severity=SERIOUS,
        operators="BatchNorm",
        fused=True,
        when=_forgets_attributes,
        effect=(
            Computes(
                given={"eps": 1e-3, "axis": 1, "fix_gamma": True},
                when=lambda data, gamma: data.shape[1:2] == gamma.shape,
            ),
            # It reads as many statistics as axis 1 is long.
            Corrupts(when=lambda data, gamma: data.shape[1:2] != gamma.shape),
        ),
        builds=(V2,),
        source=f"{PASSES}/dnnl_bn_relu_property.h: SgDNNLBNReLUProperty::CreateSubgraphNode",
        cure=Rewrite(fenced_off),
        workaround=f"Put {BARRIER} before the ReLU, or save the unfused graph and fuse after "
        "loading.",
        script=fuses_rightly(_BN, "relu", f"{_IMAGE}, reload=True"),
    ),
    Defect(
        "batchnorm-relu-ignores-dtype",
        "BatchNorm and ReLU are fused in float16 and float64 too, and then raise.",
        severity=EDGE,
        operators="BatchNorm",
        fused=True,
        dtypes="float16 float64",
        when=lambda scene: is_in(scene, "BatchNorm"),
        effect=Raises("only supports oneDNN Backend"),
        builds=(V2,),
        source=f"{PASSES}/dnnl_bn_relu_property.h: SgDNNLBNReLUSelector::Select",
        cure=Rewrite(fenced_off),
        workaround=f"Put {BARRIER} before the ReLU.",
        script=_BN
        + """
    x = {name: array(np.ones((1, 1) if name == "data" else 1)) for name in relu.list_inputs()}
    net = relu.optimize_for("ONEDNN", dict(x), dict(x), mx.cpu())
    mx.nd.CachedOp(net)(*x.values())
""",
    ),
    Defect(
        "fused-weights-go-stale",
        "With `static_shape`, a fused convolution or dense layer keeps its first weights, and "
        "those of a BatchNorm folded into it, and ignores new ones.",
        severity=EDGE,
        operators="Convolution FullyConnected BatchNorm",
        fused=True,
        when=_has_cached_weights,
        effect=Computes(given=_cached_weights, at=(Call,)),
        source=f"{PASSES}/dnnl_conv.cc: SgDNNLConvOperator::Forward",
        cure=Otherwise(Hybridize, lambda: {"static_shape": False}),
        workaround="Leave `static_shape` off, or hybridize again after changing weights.",
        debatable="The weights are cached on purpose.",
        script=_CONV
        + """
    net = optimized(conv, "ONEDNN")
    block = mx.gluon.SymbolBlock(net, [mx.sym.var(name) for name in net.list_inputs()])
    block.hybridize(static_alloc=True, static_shape=True)
    for weight in (1, 2):
        y = block(array([[[[1]]]]), array(np.full((4, 1, 1, 1), weight, "f")), array([0] * 4))
    close(y, np.full((1, 4, 1, 1), 2))
""",
    ),
    Defect(
        "layer-fusion-ignores-dtype",
        "Only `get_backend_symbol` runs oneDNN's passes, and it knows no dtypes. So convolutions "
        "and dense layers are fused in float16 and float64 too, and then raise.",
        severity=EDGE,
        operators="Convolution FullyConnected",
        fused=True,
        dtypes="float16 float64",
        effect=Raises("unknown type for MKLDNN"),
        builds=(V1_7, V1_8),
        source="src/operator/subgraph/mkldnn/mkldnn_subgraph_base-inl.h: SupportMKLDNNAttr",
        workaround="Fuse only float32 models.",
        script="""
            conv = mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=1, no_bias=True)
            x = {name: array(np.ones((1, 1, 1, 1))) for name in conv.list_inputs()}
            mx.nd.CachedOp(optimized(conv, "ONEDNN", dict(x), {}, mx.cpu()))(*x.values()).asnumpy()
        """,
    ),
    Defect(
        "fusion-ignores-dtype",
        "`batch_dot` and attention are fused in any dtype, and then raise in all but float32.",
        severity=EDGE,
        operators="batch_dot",
        fused=True,
        dtypes="float64 bfloat16 float16",
        effect=Raises("Type inconsistent", at=FROM_FUSING),
        builds=(V2,),
        source=f"{PASSES}/dnnl_batch_dot_property.h: SgDNNLBatchDotSelector::Select",
        cure=Rewrite(_product_in_any_dtype),
        workaround="Use `linalg_gemm2` in float64, and cast narrower operands to float32.",
        script="""
            net = mx.sym.batch_dot(mx.sym.var("a"), mx.sym.var("b"))
            x = {name: array(np.ones((1, 2, 2))) for name in "ab"}
            mx.nd.CachedOp(net.optimize_for("ONEDNN", dict(x), {}, mx.cpu()))(*x.values())
        """,
    ),
    Defect(
        "fused-batch-dot-empty",
        "Empty operands, which the unfused `batch_dot` takes, raise once it is fused: an "
        "MXNetError for an empty batch, and else a FloatingPointError. A second one of those "
        "kills the process.",
        severity=EDGE,
        operators="batch_dot",
        fused=True,
        when=lambda lhs, rhs: not (lhs.size and rhs.size),
        effect=(Raises("could not create a descriptor"), Crashes("SIGFPE")),
        builds=(V2,),
        source="src/operator/nn/dnnl/dnnl_batch_dot.cc: DNNLBatchDotFwd::DNNLBatchDotFwd",
        cure=Rewrite(_product_by_matmul),
        workaround="Use NumPy's `matmul`.",
        script="""
            net = mx.sym.batch_dot(mx.sym.var("a"), mx.sym.var("b"))
            same_when_fused(net, a=(0, 3, 5), b=(0, 5, 4))
        """,
    ),
    Defect(
        "fused-relu-of-minus-infinity",
        "A ReLU fused into a convolution turns -inf into NaN.",
        severity=EDGE,
        operators="Activation",
        fused=True,
        when=lambda scene, data, act_type: (
            act_type == "relu" and np.isneginf(data).any() and is_in(scene, "Convolution")
        ),
        # Negative values are multiplied by a slope of 0.
        effect=Computes(lambda right, data: np.where(data == -np.inf, np.nan, right())),
        cpu="with AVX-512",
        cure=Rewrite(lambda data: op("relu", barrier(data))),
        workaround=f"Use plain `relu`, after {BARRIER}.",
        script=_CONV
        + """
    net = optimized(mx.sym.Activation(conv, act_type="relu"), "ONEDNN")
    x = [np.full((1, 3, 9, 7), -np.inf, "f"), np.ones((4, 3, 1, 1), "f"), [0] * 4]
    close(mx.nd.CachedOp(net)(*map(array, x)), np.zeros((1, 4, 9, 7)))
""",
    ),
    Defect(
        "fused-function-drops-nan",
        "Once fused, `clip` and `exp` turn NaN into a number, which they do not on their own.",
        severity=EDGE,
        operators="clip exp _npi_exp",
        fused=True,
        when=lambda scene, node: chain_of(scene) and np.isnan(scene.values(node.sources[0])).any(),
        effect=(
            Computes(
                lambda right, data: np.where(np.isnan(data), 0, right()),
                when=lambda node: node.operator == "clip",
            ),
            Computes(_exp_of_nan, when=lambda node: node.operator != "clip"),
        ),
        cure=Rewrite(lambda node: fenced(node, *node.inputs)),
        workaround=f"Put {BARRIER} before the function.",
        script=_DENSE
        + """
    net = optimized(mx.sym.clip(fc, 0, 6), "ONEDNN")
    close(mx.nd.CachedOp(net)(*map(array, [[[np.nan]], [[1]] * 4, [0] * 4])), [[np.nan] * 4])
""",
    ),
]
