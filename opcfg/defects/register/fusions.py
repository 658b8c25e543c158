"""Defects of oneDNN's graph passes, which fuse what they should not or join it wrongly."""

from dataclasses import replace

from opcfg.defects.cures import Rewrite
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
from opcfg.defects.record import EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import BARRIER, fenced, fenced_off
from opcfg.defects.scene import Scene
from opcfg.defects.scripts import IMAGE_OF_4, ROWS_OF_4, WITH_CONV, WITH_DENSE, fuses_rightly
from opcfg.defects.templates import FROM_FUSING, PASSES
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.program import Fuse, Moment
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


DEFECTS = [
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
            WITH_CONV, 'mx.sym.Group([conv, mx.sym.Activation(conv, act_type="relu")])', IMAGE_OF_4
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
            WITH_DENSE,
            'mx.sym.Group([mx.sym.negative(fc), mx.sym.Activation(fc, act_type="relu")])',
            ROWS_OF_4,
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
            WITH_CONV, 'mx.sym.BatchNorm(conv, axis=3, name="bn")', "data=(2, 4, 3, 4)"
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
            WITH_CONV, 'mx.sym.BatchNorm(conv, output_mean_var=True, name="bn")', IMAGE_OF_4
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
            WITH_CONV, 'mx.sym.elemwise_add(mx.sym.var("y"), conv)', f"{IMAGE_OF_4}, y=(2, 4, 3, 3)"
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
        script=fuses_rightly(WITH_CONV, "mx.sym.elemwise_add(conv, conv)", IMAGE_OF_4),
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
        script=fuses_rightly(
            WITH_CONV, 'conv + mx.sym.Activation(conv, act_type="relu")', IMAGE_OF_4
        ),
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
        script=fuses_rightly("\n", 'mx.sym.Dropout(mx.sym.Dropout(mx.sym.var("data")))', ROWS_OF_4),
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
            WITH_CONV,
            '(conv.as_np_ndarray() + mx.sym.var("y").as_np_ndarray()).as_nd_ndarray()',
            f"{IMAGE_OF_4}, y=(1, 4, 1, 1)",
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
        script=fuses_rightly(WITH_DENSE, "mx.sym.elemwise_add(fc, fc)", ROWS_OF_4),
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
]
