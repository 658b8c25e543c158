"""Defects of the backward graph that autograd builds, whatever its operators."""

import re
from collections.abc import Iterator

from opcfg.backend.limits import REQUEST_REFUSALS
from opcfg.backend.signatures import signature
from opcfg.defects.conditions import (
    is_fed_by_node,
    operand,
)
from opcfg.defects.cures import Otherwise, Rewrite, Setting
from opcfg.defects.effects import (
    ANYWHERE,
    BACKWARD,
    Buffer,
    Crashes,
    Garbage,
    Raises,
)
from opcfg.defects.record import ANY_OPERATOR, EDGE, SERIOUS, WITHOUT_ONEDNN, Defect
from opcfg.defects.rewrites import times_one
from opcfg.graph.graph import Graph, Node, Source
from opcfg.graph.passes import MANY_USES
from opcfg.graph.program import Call, Moment
from opcfg.graph.terms import Term, op, rerouted, same, with_outputs
from opcfg.spec.args import Link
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
        effect=Raises("control dep not found in graph|node2index_", at=ANYWHERE),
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
