"""Defects of loops and branches in Python, most of them in MXNet 2's `npx`."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opcfg.defects.cures import Rewrite
from opcfg.defects.effects import (
    ANYWHERE,
    BACKWARD,
    Computes,
    Corrupts,
    Garbage,
    Raises,
)
from opcfg.defects.record import EDGE, SERIOUS, V2, Defect
from opcfg.defects.register.frontend.shared import in_numpy_mode, is_exported
from opcfg.graph.graph import Graph, Node
from opcfg.graph.terms import Term, same

_ALL = "npx.foreach npx.while_loop npx.cond"
_PYTHON = "python/mxnet/ndarray/numpy_extension/control_flow.py"

_SHARING_VARIABLES = """
def front(mx, traced=front, **arguments):
    flow = mx.ndarray.numpy_extension.control_flow
    construct = flow._construct_subgraph
    def shared(*results):
        body = construct(*results)
        variables = {name: mx.sym.var(name) for name in body.list_inputs()}
        return mx.sym.Group([y(**{n: variables[n] for n in y.list_inputs()}) for y in body])
    flow._construct_subgraph = shared
    try:
        return traced(mx, **arguments)
    finally:
        flow._construct_subgraph = construct
"""


def _with_shared_variables(graph: Graph, node: Node) -> Graph:
    """The same call, while MXNet merges the variables of a body that have one name."""
    assert node.facts.front
    front = replace(node.facts.front, source=node.facts.front.source + _SHARING_VARIABLES)
    return graph.with_node(replace(node, facts=replace(node.facts, front=front)))


def _has(pattern: str) -> Callable[[str], object]:
    return lambda call: re.search(pattern, call)


def _with_copy(node: Node, call: str) -> Term:
    return same(node, call=call.replace("p, p]", "p, p * 1]"))


DEFECTS = [
    Defect(
        "npx-body-duplicates-inputs",
        "If two results of a body use one input, as a recurrent cell's output and new state do, "
        "`npx.foreach` and `dynamic_unroll` pass only one's gradient back through time, with no "
        "error. `npx.cond` loses one too, and `npx.while_loop` raises.",
        severity=SERIOUS,
        source=f"{_PYTHON}: each result's symbol is a separate copy, variables included",
        operators=f"{_ALL} gluon.rnn.dynamic_unroll",
        builds=(V2,),
        effect=(
            Garbage(at=BACKWARD),
            Raises(r"outputs.size\(\) == num_forward_outputs", at=BACKWARD),
        ),
        cure=Rewrite(_with_shared_variables),
        workaround="Write a Python loop, or let one result alone use each input.",
        script=in_numpy_mode("""
            state = mnp.ones(1)
            state.attach_grad()
            with mx.autograd.record():
                _, y = mx.npx.foreach(lambda x, s: (-s, s * x), mnp.full((2, 1), 3.0), state)
            y.backward()
            close(state.grad, [9])
        """),
    ),
    Defect(
        "npx-foreach-gives-first-row",
        "If the body has one result in all, a state or an output, `npx.foreach` gives only the "
        "first row of it.",
        severity=SERIOUS,
        source=f"{_PYTHON}: foreach indexes the array as if it were a list of results",
        operators="npx.foreach",
        builds=(V2,),
        when=lambda right: len(right()) == 1,
        effect=Computes(lambda right: right()[0][0]),
        workaround="Give the body a second result.",
        script=in_numpy_mode("""
            y, _ = mx.npx.foreach(lambda x, s: (-x, []), mnp.ones((3, 2)), [])
            close(y.shape, (3, 2))
        """),
    ),
    Defect(
        "npx-body-has-no-closure",
        "A body raises if it uses an array from outside, as MXNet 1's may. That holds for a "
        "layer's parameters too, unless the body of `npx.foreach` is itself a block.",
        severity=SERIOUS,
        source=f"{_PYTHON}: only the arguments become the subgraph's variables",
        operators=_ALL,
        builds=(V2,),
        when=_has(r"\bw\b"),
        effect=Raises("must be associated with a symbolic variable"),
        workaround="Pass each array in as a state that the body hands on.",
        script=in_numpy_mode("""
            w = mnp.ones(1)
            mx.npx.foreach(lambda x, s: (x * w, s + x), mnp.ones((2, 1)), mnp.ones(1))
        """),
    ),
    Defect(
        "exported-control-flow-unreadable",
        "A block that uses `npx.foreach`, `while_loop` or `cond` exports a file that cannot be "
        "loaded: none of the operator's attributes is written.",
        severity=SERIOUS,
        source="src/operator/npx_control_flow.h: SetAttrDict",
        operators=_ALL,
        builds=(V2,),
        when=is_exported,
        effect=Raises(r"Required parameter \w+_input_locs|Required parameter in_data_locs"),
        workaround="Unroll the loop in Python, or choose with `np.where`.",
        script=in_numpy_mode("""
            loop = lambda F, x: F.npx.foreach(lambda row, s: (-row, -s), x, x)[0]
            hybridized(loop, mnp.ones(2), reload=True)
        """),
    ),
    Defect(
        "npx-condition-truncated",
        "A condition is cut to an integer, so 0.5 counts as false. In MXNet 1 it is true.",
        severity=EDGE,
        source=f'{_PYTHON}: astype("int")',
        operators="npx.while_loop npx.cond",
        builds=(V2,),
        when=_has(" / 2,"),
        effect=Computes(
            given=lambda call: {"call": re.sub(r"(: |\()([^:(]+ / 2),", r"\1(\2) >= 1,", call)}
        ),
        workaround="Compare it with 0.",
        script=in_numpy_mode("""
            close(mx.npx.cond(lambda x: x, lambda x: x * 2, lambda x: -x, [mnp.full(1, 0.5)]), [1])
        """),
    ),
    Defect(
        "npx-cond-name-truncates",
        "If its `name` holds 'pred', as 'predict' does, `npx.cond` cuts its results to integers.",
        severity=EDGE,
        source=f"{_PYTHON}: cond tells the condition from the branches by name",
        operators="npx.cond",
        builds=(V2,),
        when=_has("name='pred"),
        effect=Computes(lambda right: np.trunc(right()[0]), dtype="int64"),
        workaround="Choose another name.",
        script=in_numpy_mode("""
            halved = lambda x: x / 2
            close(mx.npx.cond(lambda x: x, halved, halved, [mnp.ones(1)], name="predict"), [0.5])
        """),
    ),
    Defect(
        "npx-same-input-twice",
        "If one array is given for two inputs, `npx.cond` loses the gradient through one of them, "
        "and `npx.while_loop` crashes.",
        severity=EDGE,
        source=f"{_PYTHON}: _union_inputs",
        operators="npx.while_loop npx.cond",
        builds=(V2,),
        when=_has("p, p]"),
        effect=(Garbage(at=BACKWARD), Corrupts(at=ANYWHERE, when=_has("while_loop"))),
        cure=Rewrite(_with_copy),
        workaround="Multiply one of them by 1.",
        script=in_numpy_mode("""
            x, product = mnp.ones(1), lambda u, v: u * v
            x.attach_grad()
            with mx.autograd.record():
                y = mx.npx.cond(product, product, product, [x, x])
            y.backward()
            close(x.grad, [2])
        """),
    ),
    Defect(
        "npx-while-loop-mixes-shapes",
        "`npx.while_loop` raises if its variables differ in shape and the condition tests any but "
        "the first, as with a counter that comes last.",
        severity=SERIOUS,
        source="src/operator/npx_control_flow.cc: WhileLoopShape",
        operators="npx.while_loop",
        builds=(V2,),
        when=_has("lambda s, i"),
        effect=Raises("Shape inconsistent|Incompatible attr"),
        workaround="Put the variables that the condition tests first.",
        script=in_numpy_mode("""
            step = lambda s, i: ([], [-s, i + 1])
            mx.npx.while_loop(lambda s, i: i < 2, step, [mnp.ones(2), mnp.zeros(1)], 2)
        """),
    ),
    Defect(
        "npx-foreach-unused-state",
        "If the body sets a state that it does not read, `npx.foreach` takes that state's shape "
        "from past the end of its inputs. It may raise or crash, and backward always does.",
        severity=EDGE,
        source="src/operator/npx_control_flow.cc: ForeachShape, ForeachGradComputeExCPU",
        operators="npx.foreach",
        builds=(V2,),
        when=_has(r"\[p \* 2, p\]"),
        effect=Corrupts(at=ANYWHERE),
        cure=Rewrite(
            lambda node, call: same(node, call=call.replace("x * 2,", "x * 2 + 0 * s[0],"))
        ),
        workaround="Add 0 times that state to its new value.",
        script=in_numpy_mode("""
            x = mnp.ones((2, 1))
            x.attach_grad()
            body = lambda row, s: (-row, [row * 2, -s[1]])
            with mx.autograd.record():
                y, _ = mx.npx.foreach(body, x, [mnp.ones(1), mnp.ones(1)])
            y.backward()
            x.grad.wait_to_read()
        """),
    ),
    Defect(
        "cond-in-foreach-raises",
        "A `cond` in the body of a traced `foreach` raises: it infers no shape, and the loop needs "
        "one.",
        severity=EDGE,
        source="src/operator/control_flow.cc: _cond has no FInferShape",
        operators="npx.foreach nd.contrib.foreach",
        when=_has(r"\(cond\("),
        effect=Raises("foreach inferring shapes failed"),
        workaround="Compute both branches, and choose with `where`.",
        script="""
            v, flow = mx.sym.var("v"), mx.sym.contrib
            body = lambda x, s: (flow.cond(x, lambda: x * 2, lambda: -x), s)
            mx.nd.CachedOp(flow.foreach(body, v, [])[0])(array([[1], [0]])).asnumpy()
        """,
    ),
    Defect(
        "dynamic-unroll-needs-lengths",
        "`dynamic_unroll` raises without `valid_length`: it gives `npx.foreach` None as a state.",
        severity=SERIOUS,
        source="python/mxnet/gluon/rnn/rnn_cell.py: dynamic_unroll",
        operators="gluon.rnn.dynamic_unroll",
        builds=(V2,),
        when=lambda valid_length=None: valid_length is None,
        effect=Raises("init_states should be"),
        workaround="Use the cell's `unroll`.",
        script=in_numpy_mode("""
            cell = mx.gluon.rnn.RNNCell(1, input_size=1)
            cell.initialize()
            mx.gluon.rnn.rnn_cell.dynamic_unroll(cell, mnp.ones((2, 1, 1)), [mnp.ones((1, 1))])
        """),
    ),
]
