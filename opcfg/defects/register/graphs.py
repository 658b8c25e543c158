"""Defects of what runs a graph: autograd, CachedOp and the executor."""

import re
from collections.abc import Iterator

from opcfg.backend.limits import REQUEST_REFUSALS
from opcfg.backend.signatures import signature
from opcfg.defects.conditions import (
    is_adding,
    is_dynamic,
    is_fed_by_node,
    is_frozen,
    is_in_place,
    is_split_by_gluon,
    operand,
)
from opcfg.defects.cures import WITHOUT_STATIC_SHAPE, Otherwise, Rewrite, Setting
from opcfg.defects.effects import (
    ANYWHERE,
    BACKWARD,
    Buffer,
    Corrupts,
    Crashes,
    Garbage,
    Raises,
    Shows,
)
from opcfg.defects.record import ANY_OPERATOR, EDGE, SERIOUS, V1, V2, WITHOUT_ONEDNN, Defect
from opcfg.defects.rewrites import times_one
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.passes import MANY_USES
from opcfg.graph.program import Call, Moment
from opcfg.graph.terms import Term, op, rerouted, same, with_outputs
from opcfg.numerics.symptoms import Symptom
from opcfg.spec.args import Link
from opcfg.spec.layouts import BLOCKED_VIEW
from opcfg.spec.operators import canonical_names

_SUMS = "elemwise_add add_n"
_IDENTITIES = "_copy Reshape Flatten expand_dims reshape_like Cast"

_ZERO_GRADIENT = re.compile(
    r"(_npi_|broadcast_|_)?(greater|lesser|less|not_equal|equal|logical_|r?floor_divide)\w*"
    r"|(_npi_)?(round|around|rint|fix|floor|ceil|trunc|sign|BlockGrad|(zeros|ones|full)_like)"
)
_STEPS = " ".join(sorted(filter(_ZERO_GRADIENT.fullmatch, {*canonical_names().values()})))
_PASS_HEAD_ON = "elemwise_add _contrib_round_ste _contrib_sign_ste"


def _is_extension(node: Node) -> bool:
    """`mx.library.load` describes each operator's inputs so, and MXNet none of its own."""
    is_foreign = node.facts.setup and node.operator not in canonical_names()
    return bool(is_foreign and signature(node.operator).arguments == {"data": "NDArray[]"})


def _is_two_deep(graph: Graph, node: Node) -> bool:
    makers = filter(None, map(graph.producer, node.sources))
    return any(isinstance(source, Link) for maker in makers for source in maker.sources)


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


def _hard_sigmoids_behind(graph: Graph, node: Node) -> Iterator[Node]:
    """Those whose head gradient lies in the same memory as the node's."""
    for maker in filter(None, map(graph.producer, node.sources)):
        if maker.operator == "hard_sigmoid":
            yield maker
        elif maker.operator in f"{_SUMS} {_IDENTITIES}".split():
            yield from _hard_sigmoids_behind(graph, maker)


def _with_own_head_gradients(graph: Graph, node: Node) -> Graph:
    for maker in {found.name: found for found in _hard_sigmoids_behind(graph, node)}.values():
        result = Link(maker.name)
        graph = rerouted(graph, maker, {result: times_one(result)}, with_outputs=False)
    return graph


_ONLY_IN_ONEDNN = (
    "_contrib_BatchNormWithReLU _contrib_quantized_batch_norm _contrib_quantized_concat "
    "_contrib_quantized_transpose _npx_quantized_transpose"
)


def _is_bound(moment: Moment, graph: Graph) -> bool:
    """MXNet 1 has only the executor for a graph that holds an operator without a gradient."""
    is_forced = moment.interface == "block" and not all(n.facts.differentiable for n in graph.nodes)
    return moment.interface == "executor" or is_forced or moment.is_fused


def _is_not_inlined(moment: Moment, graph: Graph) -> bool:
    """A recorded call of up to two operators runs as imperative code does."""
    return moment.interface == "block" and (moment.block.static_alloc or len(graph.nodes) > 2)


def _is_bound_as_block(moment: Moment, node: Node) -> bool:
    """MXNet 2's executor runs on what its blocks run on."""
    return moment.interface == "executor" and node.release == 2


def _variables_of(node: Node) -> list[str]:
    return [source for source in node.sources if isinstance(source, str)]


def _has_bare_head(graph: Graph, node: Node) -> bool:
    """A sum passes its gradient on as it is, so that of a last sum is the head gradient itself."""
    sums = (user for user in graph.users(node) if user.operator in _PASS_HEAD_ON.split())
    return graph.is_output(node) or any(_has_bare_head(graph, user) for user in sums)


def _is_measured(graph: Graph, node: Node) -> bool:
    users = [user.operator for user in graph.users(node)]
    return bool(users) and all(name.endswith(("_like", "_like_rhs", "_array")) for name in users)


def _has_much_used_input(graph: Graph, node: Node) -> bool:
    def uses(source: Source) -> int:
        readers = graph.users(graph.producer(source) or str(source))
        return len(readers) + graph.outputs.count(source)

    return any(uses(source) >= MANY_USES for source in node.sources)


def _has_fixed_memory(moment: Moment) -> bool:
    return bool(moment.interface == "executor" or moment.block.static_alloc or moment.partitioned)


def _root_away_from_zero(node: Node) -> Term:
    (name,), (x,) = node.inputs, node.sources
    is_zero = op("BlockGrad", op("_equal_scalar", x, scalar=0))
    return op("elemwise_sub", same(node, **{name: op("elemwise_add", is_zero, x)}), is_zero)


DEFECTS = [
    Defect(
        "zero-gradient-reads-freed-input",
        "Without `hybridize`, backward is a segmentation fault if a comparison, a rounding or "
        "`BlockGrad` follows a simple operator that follows one such as `Concat` or a dense layer. "
        "The zero gradient takes its shape from a value that was not kept.",
        severity=SERIOUS,
        operators=_STEPS,
        when=lambda moment, graph, node: (
            moment.interface == "imperative" and _is_two_deep(graph, node)
        ),
        effect=Crashes("SIGSEGV", at=BACKWARD),
        source="src/operator/operator_common.h: MakeNonlossGradNode",
        workaround="Call `detach()` on the operand first, or hybridize.",
        script="""
            x = array([[1, 5]])
            x.attach_grad()
            with mx.autograd.record():
                y = -mx.nd.concat(x, x) <= 3
            y.backward()
        """,
    ),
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
        "hard-sigmoid-spoils-shared-gradient",
        "In a graph, the backward pass of `hard_sigmoid` overwrites its head gradient even if "
        "others need it. In `x + hard_sigmoid(y)`, `x` gets the gradient that is meant for `y`.",
        severity=SERIOUS,
        operators=_SUMS,
        when=lambda moment, graph, node: (
            moment.interface != "imperative" and any(_hard_sigmoids_behind(graph, node))
        ),
        effect=Garbage(at=BACKWARD),
        source="src/operator/tensor/elemwise_unary_op_basic.cc: FInplaceIdentity of "
        "_backward_hard_sigmoid",
        cure=Rewrite(_with_own_head_gradients),
        workaround="Multiply its result by 1, or write it with `clip`.",
        script="""
            v, x = mx.sym.var("x"), array([1])
            x.attach_grad()
            with mx.autograd.record():
                y = mx.nd.CachedOp(-(v + mx.sym.hard_sigmoid(v)), [("inline_limit", 0)])(x)
            y.backward()
            close(x.grad, [-1.2])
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
        "With `static_shape`, if `b` in `f(x) + b` is a frozen parameter, all that comes before "
        "the sum gets its gradient from uninitialised memory.",
        severity=SERIOUS,
        operators="elemwise_add",
        when=lambda scene, moment: (
            moment.block.static_shape and moment.block.has_parameters and is_frozen(scene, "rhs")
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
        "last-sum-loses-gradient",
        "If a hybridized block's result is `a + b` or `round_ste(a)`, and `a` is a parameter, its "
        "gradient buffer is not written. With `static_alloc`, backward raises if `a` has none.",
        severity=SERIOUS,
        operators=_PASS_HEAD_ON,
        when=lambda moment, graph, node: (
            (_is_not_inlined(moment, graph) or _is_bound_as_block(moment, node))
            and _has_bare_head(graph, node)
            and _variables_of(node)
        ),
        effect=(
            Garbage(at=BACKWARD, when=_is_not_inlined),
            Raises("storage_type_num_unknown_nodes", at=BACKWARD),
            Raises(r"is_none\(\)", at=BACKWARD, when=lambda moment: moment.block.has_parameters),
        ),
        source="src/imperative/cached_op.cc: CachedOp::StaticBackward, DynamicBackward",
        cure=Rewrite(lambda node: same(node, **node.bind(times_one))),
        workaround="Multiply each operand by 1.",
        script="""
            net = mx.sym.elemwise_add(mx.sym.var("a"), mx.sym.var("b"))
            inputs, buffers = [array([1]), array([1])], [array([0]), array([0])]
            mx.autograd.mark_variables(inputs, buffers)
            with mx.autograd.record():
                y = mx.nd.CachedOp(net, [("static_alloc", True)])(*inputs)
            y.backward(array([2]))
            close(buffers[0], [2])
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
        "extension-overwrites-gradient",
        "Under `grad_req='add'`, the gradient of an operator from `mx.library.load` overwrites the "
        "buffer. The extension API never tells a kernel the request.",
        severity=SERIOUS,
        operators=ANY_OPERATOR,
        when=_is_extension,
        effect=Buffer(held=0),
        source="src/c_api/c_api.cc: CustomFComputeDispatcher",
        workaround="Pass the input through `mx.nd.identity` first, or add the gradients yourself.",
        script='''
            import subprocess, tempfile
            code = """
            #include "src/lib_api.cc"
            using namespace mxnet::ext;
            using Attrs = const std::unordered_map<std::string, std::string>&;
            using Tensors = std::vector<MXTensor>*;
            MXReturnValue ok = MX_SUCCESS;
            MXReturnValue initialize(int) { return ok; }
            MXReturnValue count(Attrs, int* in, int* out) { *in = *out = 1; return ok; }
            template <class T> MXReturnValue same(Attrs, T* in, T* out) { *out = *in; return ok; }
            MXReturnValue first(Attrs, Tensors in, Tensors out, const OpResource&) {
              *out->at(0).data<float>() = *in->at(0).data<float>();
              return ok;
            }
            REGISTER_OP(pass_on).setForward(first, "cpu").setBackward(first, "cpu")
                .setParseAttrs(count).setInferType(same).setInferShape(same);
            """
            root = os.path.dirname(os.path.normpath(mx.libinfo.find_include_path()))
            with tempfile.TemporaryDirectory() as folder:
                command = ["c++", "-shared", "-fPIC", "-std=c++11", "-I" + root, "-xc++", "-"]
                command += ["-I" + root + "/include", "-o", folder + "/lib.so"]
                subprocess.run(command, input=code.encode(), check=True)
                mx.library.load(folder + "/lib.so")
            adds_gradients("pass_on", [2])
        ''',
    ),
    Defect(
        "fallback-loses-sparse-buffer",
        "Under `grad_req='add'`, a sparse gradient buffer is overwritten or gets garbage if "
        "backward has only a dense kernel, which adds to a fresh array. With oneDNN it raises.",
        severity=EDGE,
        operators=ANY_OPERATOR,
        builds=(WITHOUT_ONEDNN,),
        when=lambda moment: moment.call.request == "add" and bool(moment.call.storages),
        effect=Garbage(at=BACKWARD),
        source="src/common/exec_utils.h: SetupDefaultBlobsOut",
        cure=Otherwise(Call, lambda: {"storages": {}}),
        workaround="Use a dense buffer.",
        script="""
            x, buffer = array([[1, 2]]), array([[5, 5]]).tostype("row_sparse")
            mx.autograd.mark_variables([x], [buffer], "add")
            with mx.autograd.record():
                y = mx.nd.square(x) + mx.nd.zeros((1, 2))
            y.backward()
            close(buffer, [[7, 9]])
        """,
    ),
    Defect(
        "root-of-constant-zero",
        "The gradient through `sqrt(relu(x))` is NaN wherever x < 0, though the result is constant "
        "there. Backward multiplies the root's infinite slope by ReLU's 0.",
        severity=EDGE,
        operators="sqrt _npi_sqrt cbrt _npi_cbrt",
        when=lambda scene, node: is_fed_by_node(node) and (operand(scene) == 0).any(),
        effect=Garbage(at=BACKWARD),
        source="src/operator/mshadow_op.h: relu_grad, square_root_grad",
        cure=Rewrite(_root_away_from_zero),
        workaround="Add a small number before taking the root.",
        debatable="0 * inf is NaN in IEEE arithmetic. PyTorch's ReLU selects, and gives 0.",
        script="""
            x = array([-1])
            x.attach_grad()
            with mx.autograd.record():
                y = mx.nd.sqrt(mx.nd.relu(x))
            y.backward()
            close(x.grad, [0])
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
    Defect(
        "eight-uses-lose-gradients",
        "With `static_alloc`, or in an executor, the users of a value that has eight or more add "
        "their gradients into one buffer. Any that mishandles `grad_req='add'`, as `clip` and "
        "`mean` do, then spoils the sum under `write` too.",
        severity=SERIOUS,
        operators=ANY_OPERATOR,
        when=lambda moment, graph, node: (
            _has_fixed_memory(moment) and _has_much_used_input(graph, node)
        ),
        effect=(Garbage(at=BACKWARD), Raises(REQUEST_REFUSALS.pattern, at=BACKWARD)),
        source="src/imperative/inplace_addto_detect_pass.cc: DetectInplaceAddTo",
        cure=Setting(variables={"MXNET_EXEC_INPLACE_GRAD_SUM_CAP": "1000000"}),
        workaround="Set `MXNET_EXEC_INPLACE_GRAD_SUM_CAP=1000000`.",
        script="""
            v, x = mx.sym.var("v"), array([0])
            net = mx.sym.add_n(mx.sym.clip(v, -1, 1), *(v * k for k in range(1, 8)))
            x.attach_grad()
            with mx.autograd.record():
                y = mx.nd.CachedOp(net, [("static_alloc", True)])(x)
            y.backward()
            close(x.grad, [29])
        """,
    ),
    Defect(
        "eight-uses-make-a-cycle",
        "`x + f1(x) + ... + f7(x)` raises `control dep not found in graph`: in backward, and in a "
        "hybridized block even for inference. With six branches it works.",
        severity=SERIOUS,
        operators=_PASS_HEAD_ON,
        when=_has_much_used_input,
        effect=Raises("control dep not found in graph", at=ANYWHERE),
        source="src/imperative/cached_op.h: AggregateGradient",
        cure=Rewrite(lambda node: same(node, **node.bind(times_one))),
        workaround="Start the sum with `x * 1`.",
        script="""
            x = array([1])
            x.attach_grad()
            with mx.autograd.record():
                y = x
                for k in range(1, 8):
                    y = mx.nd.elemwise_add(y, x * k)
            y.backward()
        """,
    ),
    Defect(
        "returned-input-loses-gradient",
        "If a small hybridized block returns one of its inputs as it is, as `[x, f(x)]` or "
        "`nn.Identity` does, that input's gradient is 0, with no error. Backward from it raises.",
        severity=SERIOUS,
        operators=ANY_OPERATOR,
        when=lambda moment, graph, node: (
            (moment.interface == "block" or _is_bound_as_block(moment, node))
            and any(y in graph.outputs for y in _variables_of(node))
        ),
        effect=(Garbage(at=BACKWARD), Raises("not in a computational graph", at=BACKWARD)),
        source="src/imperative/cached_op.h: CollectInputOutputNDRefs",
        cure=Rewrite(lambda graph: with_outputs(graph, map(times_one, graph.outputs))),
        workaround="Multiply it by 1, or hybridize with `inline_limit=0`.",
        script="""
            v, x = mx.sym.var("v"), array([1])
            x.attach_grad()
            with mx.autograd.record():
                same, doubled = mx.nd.CachedOp(mx.sym.Group([v, v * 2]))(x)
                y = same + doubled + x
            y.backward()
            close(x.grad, [4])
        """,
    ),
]
