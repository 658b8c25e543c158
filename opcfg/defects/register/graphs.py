"""Defects of what runs a graph: CachedOp and the executor."""

from opcfg.defects.conditions import (
    is_adding,
    is_dynamic,
    is_fed_by_node,
    is_frozen,
    is_in_place,
    is_split_by_gluon,
)
from opcfg.defects.cures import WITHOUT_STATIC_SHAPE, Rewrite, Setting
from opcfg.defects.effects import (
    ANYWHERE,
    BACKWARD,
    Corrupts,
    Crashes,
    Garbage,
    Raises,
    Shows,
)
from opcfg.defects.record import ANY_OPERATOR, EDGE, SERIOUS, V1, V2, Defect
from opcfg.defects.rewrites import times_one
from opcfg.defects.scene import Scene
from opcfg.graph.graph import Graph, Node
from opcfg.graph.program import Moment
from opcfg.graph.terms import op, rerouted, same
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.args import Link
from opcfg.spec.layouts import BLOCKED_VIEW


def _used_twice(graph: Graph, node: Node) -> list[Link]:
    """Its results that have two uses outside the static part which the node may be in."""
    later = set[str]().union(*(graph.downstream(n) for n in graph.nodes if is_dynamic(n)))
    later |= {other.name for other in graph.find("_npi_hstack", "_npi_dstack")}
    uses = [*graph.outputs, *(s for n in graph.nodes if n.name in later for s in n.sources)]
    return [link for link in graph.results_of([node.name]) if uses.count(link) > 1]


def _fanned_out_apart(graph: Graph, node: Node) -> Graph:
    """The copy's own shape counts as dynamic, so the value has one use outside its part."""
    twice = _used_twice(graph, node)
    copies = {x: op("_contrib_dynamic_reshape", x, op("shape_array", x)) for x in twice}
    return rerouted(graph, node, copies, with_outputs=True)


_ONLY_IN_ONEDNN = (
    "_contrib_BatchNormWithReLU _contrib_quantized_batch_norm _contrib_quantized_concat "
    "_contrib_quantized_transpose _npx_quantized_transpose"
)


def _is_bound(moment: Moment, graph: Graph) -> bool:
    """MXNet 1 has only the executor for a graph that holds an operator without a gradient."""
    is_forced = moment.interface == "block" and not all(n.facts.differentiable for n in graph.nodes)
    return moment.interface == "executor" or is_forced or moment.is_fused


def _gives_legacy_unknown(scene: Scene) -> bool:
    result = scene.values(Link(scene.node.name))
    return result.size == 0 or result.ndim == 0


def _is_measured(graph: Graph, node: Node) -> bool:
    """Whether one of its results is taken only for its shape."""
    readers = (n for n in graph.nodes if not n.operator.endswith(("_like", "_like_rhs", "_array")))
    read = {source for reader in readers for source in reader.sources}
    return any(s not in read for s in graph.results_of([node.name]) if s not in graph.outputs)


DEFECTS = [
    Defect(
        "dynamic-shape-swaps-values",
        "If a hybridized block holds control flow or an operator such as `boolean_mask`, a value "
        "that is used twice takes the place of others. Results are silently wrong, or do not fit.",
        severity=SERIOUS,
        operators=ANY_OPERATOR,
        builds=(V2,),
        when=lambda moment, graph, node: (
            is_split_by_gluon(moment, graph, node)
            and not is_dynamic(node)
            and _used_twice(graph, node)
        ),
        effect=Corrupts(at=ANYWHERE),
        source="src/operator/subgraph/static_shape_subgraph_property.cc: PrePartition",
        cure=Rewrite(_fanned_out_apart),
        workaround="Pass a value that is used twice through `contrib.dynamic_reshape` first.",
        script="""
            x, mask = mx.sym.var("x"), mx.sym.var("mask")
            y = -x
            net = mx.sym.Group([y, mx.sym.contrib.boolean_mask(y, mask), -y])
            block = mx.gluon.SymbolBlock(net, [x, mask])
            block.hybridize()
            close(block(array([3]), array([1]))[2], [3])
        """,
    ),
    Defect(
        "static-shape-misses-dynamic-shape",
        "With `static_shape`, a shape that depends on the data raises if a later node implies it, "
        "as a sum with another array does.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        when=lambda moment, node: is_dynamic(node) and moment.block.static_shape,
        effect=Raises("Shape is unknown"),
        source="src/imperative/cached_op.cc: CachedOp::CheckDynamicShapeExists",
        workaround="Leave `static_shape` off.",
        script="""
            x, mask, other = map(mx.sym.var, "xmo")
            net = -(mx.sym.contrib.boolean_mask(x, mask) + -other)
            block = mx.nd.CachedOp(net, [("static_alloc", True), ("static_shape", True)])
            block(array([[1], [2]]), array([1, 0]), array([[3]])).asnumpy()
        """,
    ),
    Defect(
        "executor-takes-unknown-for-empty",
        "The executor raises if a shape depends on the data and is needed early. With NumPy's "
        "shapes it takes such an array for an empty one, and may return it so.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        builds=(V1,),
        when=lambda moment, graph, node: is_dynamic(node) and _is_bound(moment, graph),
        effect=(
            Raises(r"\[0\]|Shape is unknown|in range \[0, -1\)", at=ANYWHERE),
            Shows(
                Symptom.SHAPE, lambda got: not got.size, when=lambda graph: graph.needs_numpy_shapes
            ),
        ),
        source="src/executor/graph_executor.cc: GraphExecutor::InitDataEntryMemory",
        workaround="Use a Gluon block.",
        script="""
            mx.set_np_shape(True)
            net = mx.sym.np.unique(mx.sym.var("x").as_np_ndarray()).as_nd_ndarray()
            executor = net.bind(mx.cpu(), {"x": array([1, 2])}, grad_req="null")
            executor.forward()
            close(executor._get_outputs()[0].shape, (2,))
        """,
    ),
    Defect(
        "static-sum-with-frozen-operand",
        "With `static_alloc`, one operand of `a + b` gets no gradient if the other needs none. "
        "Its buffer keeps what it held.",
        severity=SERIOUS,
        operators="elemwise_add",
        builds=(V1,),
        when=lambda scene, moment: (
            moment.block.static_alloc
            and (
                is_frozen(scene, "lhs") or (is_frozen(scene, "rhs") and is_fed_by_node(scene.node))
            )
        ),
        effect=Garbage(at=BACKWARD),
        source="src/imperative/cached_op.cc: CachedOp::StaticBackward",
        cure=Rewrite(lambda node: same(node, **node.bind(times_one))),
        workaround="Multiply each operand by 1.",
        script="""
            net = mx.sym.identity(mx.sym.elemwise_add(mx.sym.var("a"), mx.sym.var("b")))
            a, b = array([1]), array([1])
            b.attach_grad()
            with mx.autograd.record():
                y = mx.nd.CachedOp(net, [("static_alloc", True)])(a, b)
            y.backward(array([2]))
            close(b.grad, [2])
        """,
    ),
    Defect(
        "static-sum-with-frozen-parameter",
        "With `static_shape`, if `b` in `f(x) + b` or `b + x` is a frozen parameter, all that "
        "comes before the sum gets its gradient from uninitialised memory.",
        severity=SERIOUS,
        operators="elemwise_add",
        when=lambda scene, moment: (
            moment.block.static_shape
            and moment.block.has_parameters
            and (is_frozen(scene, "lhs") or is_frozen(scene, "rhs"))
        ),
        effect=Garbage(at=BACKWARD),
        source="src/imperative/cached_op.cc: CachedOp::StaticBackward",
        cure=Rewrite(lambda node: same(node, **node.bind(times_one))),
        workaround="Multiply each operand by 1.",
        script="""
            net = -mx.sym.elemwise_add(-mx.sym.var("x"), mx.sym.var("b"))
            flags = dict(static_alloc=True, static_shape=True, data_indices=[0], param_indices=[1])
            x = array([1])
            x.attach_grad()
            with mx.autograd.record():
                y = mx.nd.CachedOp(net, list(flags.items()))(x, array([1]))
            y.backward(array([3]))
            close(x.grad, [3])
        """,
    ),
    Defect(
        "update-of-slice-of-convolution",
        "A oneDNN operator raises if it works in place on a slice of a convolution's result, as in "
        "`y[1:] += z`, or adds a gradient to one.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        memory=BLOCKED_VIEW,
        effect=(
            Raises("Check failed: !is_view", when=is_in_place),
            Raises("Check failed: !is_view", at=BACKWARD, when=is_adding),
            # Layers with weights have queued work by then, which the next kernel runs.
            Corrupts(
                at=BACKWARD, when=lambda node, moment: "weight" in node.inputs and is_adding(moment)
            ),
        ),
        source="src/ndarray/ndarray.cc: NDArray::GetDNNLData",
        cpu="with AVX2 at least",
        cure=Setting(native=True),
        workaround="Compute a new array and assign it, or switch oneDNN off.",
        script="""
            rows = blocked(ramp(2, 32, 3, 5))[1:]
            call("elemwise_add", rows, ramp(1, 32, 3, 5), out=rows)
        """,
    ),
    Defect(
        "static-shape-without-kernel",
        "With `static_shape` or in MXNet 1's executor, an operator that has no kernel to run is a "
        "segmentation fault. Elsewhere it is an error.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        kernel="native",
        when=lambda moment, graph, node: (
            node.operator in _ONLY_IN_ONEDNN.split()
            # With oneDNN on, only BatchNormWithReLU falls back, for a dtype or rank that it lacks.
            and (moment.program.environment.native or "quantized_" not in node.operator)
            and (moment.block.static_shape or (node.release == 1 and _is_bound(moment, graph)))
        ),
        effect=Crashes("SIGSEGV"),
        source="src/imperative/attach_op_execs_pass.cc: CreateOpExecs",
        workaround="Leave oneDNN on.",
        script="""
            net = mx.sym.contrib.BatchNormWithReLU(mx.sym.var("x"))
            inputs = [array(ramp(2, 1, 2, 2)), *(array([1]) for _ in range(4))]
            mx.nd.CachedOp(net, [("static_alloc", True), ("static_shape", True)])(*inputs)
        """,
    ),
    Defect(
        "shape-only-use-is-refused",
        "If a result is used only for its shape, as by `arange_like`, the executor tells its "
        "operator not to write it. One that insists on writing then raises.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        builds=(V1,),
        when=lambda moment, graph, node: _is_bound(moment, graph) and _is_measured(graph, node),
        effect=Raises(r"Check failed: \(?req.+(kWriteTo|kNullOp)"),
        source="src/executor/graph_executor.cc: GraphExecutor::InitCachedOps",
        workaround="Make that result an output of the graph too.",
        script="""
            image = mx.sym.image.to_tensor(mx.sym.var("x"))
            bound_and_run(mx.sym.contrib.arange_like(image, axis=1), x=(2, 2, 3))
        """,
    ),
    Defect(
        "sparse-bfloat16-cannot-be-copied",
        "Copying a sparse bfloat16 array raises KeyError. So does binding one in MXNet 2, whose "
        "executor copies its inputs.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        when=lambda moment, graph: (
            moment.interface == "executor"
            and any(graph.data[name].dtype.name == "bfloat16" for name in graph.storages)
        ),
        effect=Raises("KeyError: <class 'numpy.void'>"),
        source="python/mxnet/ndarray/sparse.py: _new_alloc_handle",
        workaround="Cast to float32 first, or use a block.",
        script='bfloat16([[1]]).tostype("row_sparse").copy()',
    ),
    Defect(
        "static-alloc-takes-empty-for-unknown",
        "Outside NumPy's shape semantics, backward raises under `static_alloc` if a result is "
        "empty or has no axes. The same block runs without `static_alloc`.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        builds=(V1,),
        when=lambda scene, moment: (
            moment.block.static_alloc
            and not moment.program.needs_numpy_shapes
            and _gives_legacy_unknown(scene)
        ),
        effect=Raises("shape_num_unknown_nodes", at=BACKWARD),
        source="src/imperative/cached_op.cc: CachedOp::SetBackwardGraph, whose shape inference "
        "takes () and sizes of 0 for unknown",
        workaround="Call `mx.set_np_shape(True)`, or hybridize without `static_alloc`.",
        script="""
            x, net = mx.nd.ones(2), mx.sym.split_v2(mx.sym.var("x"), 2, squeeze_axis=True)
            x.attach_grad()
            with mx.autograd.record():
                y = mx.nd.CachedOp(net, [("static_alloc", True)])(x)
            mx.autograd.backward(y)
        """,
    ),
    Defect(
        "static-shape-keeps-gradient-buffers",
        "A block with `static_shape` goes on writing into its parameters' first gradient buffers. "
        "After `initialize(force_reinit=True)` their gradients stay 0, and it no longer learns.",
        severity=SERIOUS,
        operators=ANY_OPERATOR,
        when=lambda moment: (
            moment.block.has_parameters
            and moment.block.static_shape
            and any(call.wanted for call in moment.calls[:-1])
        ),
        effect=Garbage(at=BACKWARD),
        source="src/imperative/cached_op.cc: CachedOp::StaticBackward",
        cure=WITHOUT_STATIC_SHAPE,
        workaround="Call `hybridize` again after anything that gives parameters new buffers.",
        script="""
            net = mx.gluon.nn.Dense(1, use_bias=False)
            net.hybridize(static_alloc=True, static_shape=True)
            for _ in range(2):
                net.initialize(force_reinit=True)
                with mx.autograd.record():
                    y = net((mx.nd if mx.__version__ < "2" else mx.np).ones((1, 1)))
                y.backward()
            close(net.weight.grad(), [[1]])
        """,
    ),
]
