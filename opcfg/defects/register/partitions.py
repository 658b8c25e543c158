"""Defects of subgraph nodes, which a backend, a block or control flow makes."""

from opcfg.defects.conditions import (
    is_dynamic,
    is_split_by_gluon,
    may_be_blocked,
)
from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import (
    ANYWHERE,
    BACKWARD,
    Crashes,
    Garbage,
    Hangs,
    Raises,
)
from opcfg.defects.record import ANY_OPERATOR, EDGE, SERIOUS, V1, Defect
from opcfg.defects.rewrites import PLAIN_COPY, times_one
from opcfg.graph.graph import Graph, Node
from opcfg.graph.program import Moment, Reload
from opcfg.graph.terms import same, with_outputs

# What pthread_mutex_lock can answer. The bytes that lie where the mutex was decide which.
_LOCK_ERRORS = (
    "Invalid argument|Owner died|State not recoverable|Resource deadlock avoided"
    "|Resource temporarily unavailable"
)
_PARTITION = """
            names = mx.base.c_str_array(["{0}"])
            mx.base._LIB.MXSetSubgraphPropertyOpNamesV2(b"default", 1, names)
            net = {1}.optimize_for("default")"""

_POOLED_CONVOLUTION = (
    'mx.sym.Pooling(mx.sym.Convolution(mx.sym.var("x"), kernel=(1, 1), num_filter=16, '
    "no_bias=True), kernel=(2, 2))"
)


def _is_wrapped(moment: Moment, node: Node) -> bool:
    return node.facts.operator in moment.partitioned


def _runs_in_subgraph(moment: Moment, graph: Graph, node: Node) -> bool:
    return (
        bool(node.subgraphs) or _is_wrapped(moment, node) or is_split_by_gluon(moment, graph, node)
    )


DEFECTS = [
    Defect(
        "subgraph-with-zero-gradient",
        "Backward raises if a branch, a loop's body or a subgraph has no use for any head "
        "gradient, as when it only rounds or compares.",
        severity=SERIOUS,
        operators=ANY_OPERATOR,
        when=_runs_in_subgraph,
        effect=Raises(r"num_backward_inputs\(\) > bwd_in_dep|bwd_input_eid.size", at=ANYWHERE),
        source="src/imperative/cached_op.cc: CachedOpBackward, CachedOp::BackwardStorageType",
        workaround="Add `0 * x` to each such result.",
        script="""
            x, w = mx.sym.var("x"), mx.sym.var("w")
            net = mx.sym.contrib.cond(x > 0, lambda: x * w, lambda: mx.sym.round(x))
            inputs = [array([2]) for _ in net.list_inputs()]
            inputs[net.list_inputs().index("w")].attach_grad()
            with mx.autograd.record():
                y = mx.nd.CachedOp(net)(*inputs)
            y.backward()
        """,
    ),
    Defect(
        "subgraph-gradient-storage",
        "Backward raises if a branch, a loop's body or a subgraph hands a head gradient straight "
        "to an input, as a lone sum does.",
        severity=SERIOUS,
        operators=ANY_OPERATOR,
        when=_runs_in_subgraph,
        effect=Raises("storage_type_num_unknown_nodes", at=ANYWHERE),
        source="src/imperative/cached_op.cc: CachedOp::BackwardStorageType",
        workaround="Multiply each such result by 1.",
        script=_PARTITION.format("elemwise_add", '(-(-mx.sym.var("a") + mx.sym.var("b")))')
        + """
            a, b = array([1]), array([1])
            a.attach_grad(), b.attach_grad()
            with mx.autograd.record():
                y = mx.nd.CachedOp(net)(a, b)
            y.backward()
        """,
    ),
    Defect(
        "partition-cannot-be-loaded",
        "A graph that was partitioned into `_CachedOp` nodes is saved, but does not load. The "
        "error may have no words, or those of an earlier one.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        when=lambda moment, node: moment.reloaded and _is_wrapped(moment, node),
        effect=Raises("Error", at=(Reload,)),
        source="src/imperative/cached_op.cc: CachedOpParamParser",
        workaround="Save the graph before it is partitioned.",
        script=_PARTITION.format("relu", 'mx.sym.relu(mx.sym.var("x"))')
        + """
            run((getattr(mx.sym, "fromjson", None) or mx.sym.load_json)(net.tojson()), x=(1,))
        """,
    ),
    Defect(
        "partition-without-inputs",
        "The partitioner makes a subgraph of an operator that has no input, which cannot run.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        when=lambda moment, node: _is_wrapped(moment, node) and not node.sources,
        effect=Raises("requires at least 1 input|no inputs in computation graph", at=ANYWHERE),
        source="src/operator/subgraph/default_subgraph_property_v2.cc: DefaultSubgraphProperty",
        script=_PARTITION.format("_eye", '(mx.sym.eye(2) + mx.sym.var("x"))')
        + """
            run(net, x=(2, 2))
        """,
    ),
    Defect(
        "partition-needs-gradient",
        "Partitioning raises for an operator that has no gradient, even for inference.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        builds=(V1,),
        when=lambda moment, node: (
            _is_wrapped(moment, node) and node.facts.differentiable is not True
        ),
        effect=Raises("is non-differentiable", at=ANYWHERE),
        source="src/imperative/cached_op.cc: CachedOp::CachedOp",
        script=_PARTITION.format("batch_take", 'mx.sym.batch_take(*map(mx.sym.var, "xi"))')
        + """
        """,
    ),
    Defect(
        "partition-of-dynamic-shape",
        "A subgraph raises if it holds an operator whose shape depends on the data.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        when=lambda moment, node: _is_wrapped(moment, node) and is_dynamic(node),
        effect=Raises("_CachedOp", at=ANYWHERE),
        source="src/imperative/cached_op.cc: _CachedOp's FInferShape",
        script=_PARTITION.format(
            "_contrib_boolean_mask", 'mx.sym.contrib.boolean_mask(*map(mx.sym.var, "xm"))'
        )
        + """
            mx.nd.CachedOp(net)(array([1]), array([1]))
        """,
    ),
    Defect(
        "repeated-output-loses-gradient",
        "If one value is given two head gradients, in `autograd.backward` or as two outputs of "
        "MXNet 1's executor, only the last counts.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        when=lambda moment, graph, node: (
            moment.interface != "block"
            and any(graph.outputs.count(link) > 1 for link in graph.results_of([node.name]))
        ),
        effect=Garbage(at=BACKWARD),
        source="src/imperative/imperative.cc: Imperative::Backward",
        cure=Rewrite(lambda graph: with_outputs(graph, map(times_one, graph.outputs))),
        workaround="Multiply one of them by 1.",
        script="""
            x = array([1])
            x.attach_grad()
            with mx.autograd.record():
                y = -x
            mx.autograd.backward([y, y], [array([2]), array([3])])
            close(x.grad, [-5])
        """,
    ),
    Defect(
        "partition-backward-uses-freed-state",
        "Backward through a partitioned graph locks a mutex that has been freed. It raises, aborts "
        "or hangs.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        builds=(V1,),
        when=_is_wrapped,
        effect=(
            Crashes("SIGABRT SIGSEGV", at=BACKWARD),
            Raises(_LOCK_ERRORS, at=BACKWARD),
            Hangs(at=BACKWARD),
        ),
        source="src/imperative/cached_op.cc: CachedOp::DynamicBackward",
        script=_PARTITION.format("sin", 'mx.sym.sin(mx.sym.var("x"))')
        + """
            x = array([1])
            x.attach_grad()
            with mx.autograd.record():
                y = mx.nd.CachedOp(net)(x)
            y.backward()
        """,
    ),
    Defect(
        "partition-misplaces-pooling-gradient",
        "If a subgraph begins with max pooling of a convolution's result, the gradient goes to the "
        "wrong elements. Forward notes each maximum's place in one layout, and backward reads "
        "it in another.",
        severity=SERIOUS,
        operators="Pooling",
        kernel="onednn",
        when=lambda scene, moment, node, pool_type="max": (
            pool_type == "max"
            and _is_wrapped(moment, node)
            and may_be_blocked(scene, node.input("data"))
        ),
        effect=Garbage(at=BACKWARD),
        cpu="with AVX2 at least",
        cure=Rewrite(lambda node, data: same(node, data=times_one(data))),
        workaround=f"Keep the convolution in the subgraph too, or pass {PLAIN_COPY}.",
        script=_PARTITION.format("Pooling", _POOLED_CONVOLUTION)
        + f"""
            def gradient(net):
                x, weight = array(np.sin(ramp(1, 16, 4, 4) * 900)), np.eye(16)[..., None, None]
                x.attach_grad()
                with mx.autograd.record():
                    y = mx.nd.CachedOp(net)(x, array(weight.astype("f")))
                y.backward()
                return x.grad
            close(gradient(net), gradient({_POOLED_CONVOLUTION}))
        """,
    ),
    Defect(
        "partition-reuses-reordered-weights",
        "A second use of the same weights raises if a convolution is inside a subgraph: oneDNN "
        "has changed their layout.",
        severity=EDGE,
        operators="Convolution",
        builds=(V1,),
        kernel="onednn",
        when=lambda moment, graph, node: (
            _is_wrapped(moment, node)
            and (
                len(moment.calls) > 1
                or sum(node.input("weight") in n.sources for n in graph.nodes) > 1
            )
        ),
        effect=Raises("Check failed: !is_view"),
        cpu="with AVX2 at least",
        script=_PARTITION.format(
            "Convolution",
            'mx.sym.Convolution(mx.sym.var("x"), kernel=(3, 3), num_filter=64, num_group=2)',
        )
        + """
            inputs = [array(ramp(*n)) for n in ((2, 16, 5, 6), (64, 8, 3, 3), (64,))]
            block = mx.nd.CachedOp(net)
            block(*inputs).wait_to_read()
            block(*inputs)
        """,
    ),
]
