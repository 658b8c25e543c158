"""Defects of the operators that run a graph."""

from collections.abc import Sequence
from dataclasses import replace

from opcfg.defects.conditions import adds_to, is_adding, is_fed_by_node, is_shared
from opcfg.defects.cures import WITHOUT_STATIC_SHAPE, Otherwise, Rewrite
from opcfg.defects.effects import BACKWARD, Buffer, Garbage, Raises
from opcfg.defects.record import SERIOUS, Defect
from opcfg.defects.scene import Scene
from opcfg.graph.graph import UNDRAWN, Graph, Node, Source
from opcfg.graph.program import HELD, Call, Moment
from opcfg.graph.terms import Operand, op, replaced, same, with_outputs
from opcfg.numerics.arrays import Array
from opcfg.spec.args import Link


def _sums_of_variables(graph: Graph) -> list[Node]:
    """The sums whose two operands get the very same gradient, since nothing else takes them."""
    return [
        node
        for node in graph.find("elemwise_add")
        if all(isinstance(s, str) and len(graph.users(s)) == 1 for s in node.sources)
    ]


def _adds_variable_to_result(moment: Moment, graph: Graph, node: Node) -> bool:
    is_one_of_each = [isinstance(source, str) for source in node.sources] in ([0, 1], [1, 0])
    is_in_graph = moment.interface != "imperative" or bool(graph.users(node))
    return node.operator == "elemwise_add" and is_one_of_each and is_in_graph


def _apart(graph: Graph, node: Node) -> Graph:
    return replaced(graph, node, same(node, **node.bind(lambda source: op("_copy", source))))


def _gradients_apart(graph: Graph, node: Node) -> Graph:
    if not node.subgraphs:
        return _apart(graph, node)
    (body,) = node.subgraphs
    for total in _sums_of_variables(body):
        body = _apart(body, total)
    return graph.with_node(replace(node, subgraphs=(body,)))


def _also_taking(scene: Scene, node: Node, body: int, places: str, wanted: Sequence[int]) -> Node:
    """The node, with a subgraph that takes the `wanted` inputs too, and gives them gradient 0.

    MXNet orders a subgraph's inputs as it reaches them, so those of the last output come last.
    """
    graph, had = node.subgraphs[body], node.attrs[places]
    missing = [place for place in wanted if place not in had]
    names = [f"{node.name}_unused{place}" for place in missing]
    dtype = scene.dtype_of(Link(node.name, len(graph.outputs) - 1))
    last: Operand = graph.outputs[-1]
    for name in names:
        zero = op("sum", op("zeros_like", name))
        last = op("broadcast_add", last, op("Cast", zero, dtype=dtype))
    graph = replace(graph, tensors={**graph.tensors, **dict.fromkeys(names, UNDRAWN)})
    graphs = list(node.subgraphs)
    graphs[body] = with_outputs(graph, (*graph.outputs[:-1], last))
    return replace(node, subgraphs=tuple(graphs), attrs={**node.attrs, places: (*had, *missing)})


def _branches_take_all(scene: Scene, graph: Graph, node: Node) -> Graph:
    every = range(len(node.sources))
    node = _also_taking(scene, node, 1, "then_input_locs", every)
    return graph.with_node(_also_taking(scene, node, 2, "else_input_locs", every))


def _is_left_alone(moment: Moment, node: Node, got: Array, member: int) -> bool:
    """Which branch ran is not known here, but only one that lacks the input leaves its buffer."""
    is_in_both = all(member in node.attrs[f"{side}_input_locs"] for side in ("then", "else"))
    is_added_to = moment.call.requests.get(str(node.sources[member])) == "add"
    return is_added_to or (not is_in_both and (got == HELD).all())


def _variables_behind(graph: Graph, source: Source) -> set[str]:
    return {name for name, t in graph.cut([source]).tensors.items() if t.role != "index"}


def _frozen_variables(graph: Graph, node: Node, wanted: Sequence[str]) -> list[set[str]]:
    """For each loop variable that needs no gradient, the variables that its first value has."""
    places = [node.attrs["func_input_locs"][place] for place in node.attrs["func_var_locs"]]
    behind = [_variables_behind(graph, node.sources[place]) for place in places]
    return [names for names in behind if names.isdisjoint(wanted)]


def _thawed(action: Call, graph: Graph, node: Node) -> dict[str, tuple[str, ...]]:
    frozen = _frozen_variables(graph, node, action.wanted) if action.wanted else []
    return {"wanted": (*action.wanted, *sorted(set[str]().union(*frozen)))}


def _body_takes_all(scene: Scene, graph: Graph, node: Node) -> Graph:
    wanted = node.attrs["cond_input_locs"]
    return graph.with_node(_also_taking(scene, node, 1, "func_input_locs", wanted))


DEFECTS = [
    Defect(
        "shared-gradient-spoils-add",
        "Under `grad_req='add'`, in `a + b` where `a` is an input or a parameter, `b` "
        "gets what the buffer of `a` held as well. That leaks into all the gradients before it. "
        "A `foreach` adds up its parameters' gradients in that way under any request.",
        severity=SERIOUS,
        operators="_foreach elemwise_add",
        when=lambda moment, remain_locs=(): is_adding(moment) or remain_locs,
        effect=(
            Garbage(at=BACKWARD, when=lambda node: any(map(_sums_of_variables, node.subgraphs))),
            Garbage(at=BACKWARD, when=_adds_variable_to_result),
            # The second gradient is copied from the first one's buffer, and both held the same.
            Buffer(
                held=lambda scene: adds_to(scene, "lhs") + adds_to(scene, "rhs"),
                of="rhs",
                when=lambda moment, graph, node: (
                    (graph.users(node) or moment.interface == "executor")
                    and node in _sums_of_variables(graph)
                ),
            ),
        ),
        source="src/nnvm/gradient.cc: BuildGradientGraph",
        cure=Rewrite(_gradients_apart),
        workaround="Pass both operands of the sum through `identity`.",
        aliases=("foreach-spoils-add",),
        script="""
            v = {name: mx.sym.var(name) for name in "xsw"}
            step = lambda total: (total * v["w"], mx.sym.tanh(total))
            net, _ = mx.sym.contrib.foreach(lambda x, s: step(x + s), v["x"], v["s"])
            inputs = {"x": array([[1], [2]]), "s": array([0]), "w": array([1])}
            for x in inputs.values():
                x.attach_grad("add")
                x.grad[:] = 5
            with mx.autograd.record():
                y = mx.nd.CachedOp(net)(*[inputs[name] for name in net.list_inputs()])
            y.backward()
            close(inputs["x"].grad, [[6.42], [6]], rtol=1e-3)
        """,
    ),
    Defect(
        "cond-keeps-gradient",
        "An input of the branch that was not taken keeps the previous step's gradient. If it is "
        "computed, what makes it gets a gradient from uninitialised memory.",
        severity=SERIOUS,
        operators="_cond",
        effect=(
            Buffer(held=_is_left_alone),
            # The gradient of a computed input, or one term of it, starts as uninitialised memory.
            Garbage(
                at=BACKWARD,
                when=lambda graph, node: (
                    is_fed_by_node(node) or any(is_shared(graph, s) for s in node.sources)
                ),
            ),
        ),
        source="src/operator/control_flow.cc: CondGradComputeExCPU",
        cure=Rewrite(_branches_take_all),
        workaround="Make both branches take every input, or zero the gradients before each step.",
        script="""
            p, a, b = map(mx.sym.var, "pab")
            net = mx.sym.contrib.cond(p * 1, lambda: a * 1, lambda: b * 1)
            x = {name: array([1]) for name in net.list_inputs()}
            x["a"].attach_grad(), x["b"].attach_grad()
            x["b"].grad[:] = 5
            with mx.autograd.record():
                y = mx.nd.CachedOp(net)(*x.values())
            y.backward()
            close(x["b"].grad, [0])
        """,
    ),
    Defect(
        "static-shape-forgets-loop-steps",
        "With `static_shape`, backward may raise for a `foreach` in mid-graph. Whether its forward "
        "pass records its steps is read from uninitialised memory.",
        severity=SERIOUS,
        operators="_foreach",
        when=lambda moment, graph: moment.block.static_shape and len(graph.nodes) > 1,
        effect=Raises("We didn't record the computation", at=BACKWARD),
        source="src/imperative/cached_op.cc: CachedOp::StaticRunOps, which sets no `need_grad`",
        cure=WITHOUT_STATIC_SHAPE,
        workaround="Hybridize without `static_shape`.",
        script="""
            x = mx.sym.var("x")
            rows, total = mx.sym.contrib.foreach(lambda row, s: (row * s, row + s), -x, x.sum(0))
            net = mx.sym.Group([-rows, -total])
            x = array(ramp(2, 3))
            x.attach_grad()
            ctypes.CDLL(None).mallopt(-6, 255)  # M_PERTURB, so that fresh memory holds zeros
            static = [("static_alloc", True), ("static_shape", True)]
            for block in [mx.nd.CachedOp(net, static) for _ in range(40)]:  # None is freed.
                with mx.autograd.record():
                    y = block(x)
                mx.autograd.backward(y)
        """,
    ),
    Defect(
        "while-loop-condition-input",
        "If the condition has an input that the body lacks, backward raises.",
        severity=SERIOUS,
        operators="_while_loop",
        when=lambda cond_input_locs, func_input_locs: set(cond_input_locs) - set(func_input_locs),
        # MXNet 1's executor plans its backward pass as it is bound.
        effect=Raises("num_forward_outputs", at=(Call, *BACKWARD)),
        source="src/operator/control_flow.cc: BackwardWhileLoopStorageType",
        cure=Rewrite(_body_takes_all),
        workaround="Make the body take that input too.",
        script="""
            count, limit = mx.sym.var("count"), mx.sym.var("limit")
            _, (_, net) = mx.sym.contrib.while_loop(
                lambda n, v: n < limit, lambda n, v: (v * 2, [n + 1, v * 3]),
                [count, mx.sym.var("v")], max_iterations=3)
            x = [array([3 if name == "limit" else 1]) for name in net.list_inputs()]
            x[net.list_inputs().index("v")].attach_grad()
            with mx.autograd.record():
                y = mx.nd.CachedOp(net)(*x)
            y.backward()
        """,
    ),
    Defect(
        "while-loop-frozen-variable",
        "If a loop variable's first value needs no gradient, none is passed from step to step, and "
        "the other inputs' gradients are made from uninitialised memory.",
        severity=SERIOUS,
        operators="_while_loop",
        when=lambda graph, node, moment: any(_frozen_variables(graph, node, moment.call.wanted)),
        effect=Garbage(at=BACKWARD),
        source="src/operator/control_flow.cc: WhileLoopGradComputeExCPU",
        cure=Otherwise(Call, _thawed),
        workaround="Attach a gradient to the first value of each loop variable.",
        script="""
            v, w = mx.sym.var("v"), mx.sym.var("w")
            _, (net,) = mx.sym.contrib.while_loop(
                lambda v: v > 0, lambda v: (v * 1, [v * w]), [v], max_iterations=3)
            x = {"v": array([1]), "w": array([7])}
            x["w"].attach_grad()
            with mx.autograd.record():
                y = mx.nd.CachedOp(net)(*[x[name] for name in net.list_inputs()])
            y.backward()
            close(x["w"].grad, [3 * 7**2])
        """,
    ),
    Defect(
        "while-loop-condition-recorded",
        "Recording raises at the second step if the condition tests a value that needs a gradient, "
        "since each step writes its answer into the same recorded array.",
        severity=SERIOUS,
        operators="_while_loop",
        when=lambda graph, node, moment, cond_input_locs: any(
            _variables_behind(graph, node.sources[place]) & {*moment.call.wanted}
            for place in cond_input_locs
        ),
        effect=Raises("already in a computational graph"),
        source="src/operator/control_flow.cc: WhileLoopComputeExCPU",
        workaround="Let the condition test only values that need no gradient, such as a counter.",
        script="""
            w = mx.sym.var("w")
            _, (net,) = mx.sym.contrib.while_loop(
                lambda v: v > 0, lambda v: (v * 1, [v * 2]), [w], max_iterations=3)
            block, x = mx.gluon.SymbolBlock(net, [w]), array([7])
            x.attach_grad()
            with mx.autograd.record():
                block(x)
        """,
    ),
]
