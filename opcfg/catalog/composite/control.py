"""Operators that run a graph, or a user's code."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opcfg.catalog.elementwise import binary, unary
from opcfg.catalog.shared.templates import WIDE, along
from opcfg.graph.graph import Graph, Source
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import call, graph_outputs, require, undefined_where
from opcfg.spec import POINTWISE, Axis, Op, constant, each, normal
from opcfg.spec.args import Body, Link
from opcfg.spec.case import Facts

# Each step emits (x + state) * weight, and keeps tanh(x + state).
_TOTAL = ("elemwise_add", "x", "state")
STEP = Body((("elemwise_mul", _TOTAL, "weight"), ("tanh", _TOTAL)))
# Each step emits tanh(x), and keeps tanh(bias + state).
BIASED_STEP = Body((("tanh", "x"), ("tanh", ("elemwise_add", "bias", "state"))))
# While count < limit: emit value * weight, keep its tanh, and count up.
_PRODUCT = ("elemwise_mul", "value", "weight")
LOOP = Body((_PRODUCT, ("tanh", _PRODUCT), ("elemwise_add", "count", ("ones_like", "count"))))
BELOW = Body((("_lesser", "count", "limit"),))
ITERATIONS = 5

Places = Sequence[int]
_OF_ONE_SHAPE = ("elemwise_", "_lesser", "_greater", "_maximum", "_minimum")
IN_BODIES = {
    op.name: Facts(op.name, op.reference)
    for op in (*unary.ENTRIES, *binary.ENTRIES)
    if op.reference
} | {"ones_like": Facts("ones_like", lambda *x: np.ones_like(x[0]))}
"""The operators that a `Body` may hold. They get no attributes."""


def run(body: Graph, inputs: Sequence[Array]) -> list[Array]:
    """Its inputs are its variables in the order in which its outputs reach them, as in MXNet."""
    known: dict[Source, Array] = dict(zip(body.tensors, inputs, strict=True))
    for node in body.nodes:
        if node.operator.startswith(_OF_ONE_SHAPE):  # Their references would broadcast.
            shapes = {known[source].shape for source in node.sources}
            require(len(shapes) == 1, f"{node.operator} takes operands of one shape")
        reference = node.facts.reference or IN_BODIES[node.facts.operator].reference
        for port, y in enumerate(call(node, reference, known, training=False)):
            known[Link(node.name, port)] = 1.0 * y if y.dtype == bool else y
    return graph_outputs(body, known)


def _require_all(data: Sequence[Array], *places: Places) -> None:
    is_once = all(len(set(own)) == len(own) for own in places)
    require(is_once and set[int]().union(*places) == {*range(len(data))}, "an input has no place")


def scan(
    data: tuple[Array, ...],
    subgraphs: Sequence[Graph],
    num_out_data: int,
    in_data_locs: Places,
    in_state_locs: Places,
    remain_locs: Places,
) -> tuple[Array, ...]:
    """Each `locs` says where those of the node's inputs go among the body's."""
    given = dict(zip((*in_data_locs, *in_state_locs, *remain_locs), data, strict=True))
    emitted = []
    for slices in zip(*data[: len(in_data_locs)], strict=True):
        given |= zip(in_data_locs, slices, strict=True)
        outputs = run(subgraphs[0], [given[place] for place in sorted(given)])
        emitted.append(outputs[:num_out_data])
        given |= zip(in_state_locs, outputs[num_out_data:], strict=True)
    return *map(np.stack, zip(*emitted, strict=True)), *outputs[num_out_data:]


def loop(
    data: tuple[Array, ...],
    subgraphs: Sequence[Graph],
    num_out_data: int,
    max_iterations: int,
    cond_input_locs: Places,
    func_input_locs: Places,
    func_var_locs: Places,
) -> tuple[Array, ...]:
    """The rows of iterations that never ran are undefined. At least one must run."""
    _require_all(data, cond_input_locs, func_input_locs)
    require(len({*func_var_locs}) == len(func_var_locs), "each variable has its own place")
    (condition, body), given = subgraphs, dict(enumerate(data))
    variables, emitted = [func_input_locs[place] for place in func_var_locs], list[list[Array]]()
    while len(emitted) < max_iterations and run(condition, [given[n] for n in cond_input_locs])[0]:
        outputs = run(body, [given[place] for place in func_input_locs])
        emitted.append(outputs[:num_out_data])
        new = dict(zip(variables, outputs[num_out_data:], strict=True))
        require(all(y.shape == given[n].shape for n, y in new.items()), "a variable changes shape")
        given |= new

    def stacked(rows: Sequence[Array]) -> Array:
        padded = np.stack([*rows, *[np.zeros(rows[0].shape)] * (max_iterations - len(rows))])
        never_ran = along(np.arange(max_iterations) >= len(rows), 0, padded.ndim)
        return undefined_where(never_ran, padded)

    return *map(stacked, zip(*emitted, strict=True)), *outputs[num_out_data:]


def branch(
    data: tuple[Array, ...],
    subgraphs: Sequence[Graph],
    cond_input_locs: Places,
    then_input_locs: Places,
    else_input_locs: Places,
) -> list[Array]:
    _require_all(data, cond_input_locs, then_input_locs, else_input_locs)
    condition, then, otherwise = subgraphs
    (holds,) = run(condition, [data[place] for place in cond_input_locs])
    body, places = (then, then_input_locs) if holds else (otherwise, else_input_locs)
    return run(body, [data[place] for place in places])


def counted_to(limit: int) -> tuple[Any, ...]:
    return (
        constant([1], role="index", dtype="float32"),
        constant([limit], role="index", dtype="float32"),
        normal(2, 3),
        normal(2, 3),
    )


def register_cube(mx: Any) -> None:
    operator: Any = mx.operator

    class Cube(operator.CustomOp):
        def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
            self.assign(out_data[0], req[0], in_data[0] ** 3)

        def backward(
            self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any
        ) -> None:
            self.assign(in_grad[0], req[0], out_grad[0] * in_data[0] ** 2 * 3)

    @operator.register("opcfg_cube")
    class CubeProperties(operator.CustomOpProp):
        def create_operator(self, ctx: Any, shapes: Any, dtypes: Any) -> Cube:
            return Cube()


control = Op("control", abstract=True, dtypes=("float32", "float64"))
foreach = Op(
    "_foreach",
    based_on=control,
    args={
        "fn": STEP,
        "data": (normal(Axis("T", 4, least=1, short=True), 2, 3), normal(2, 3), normal(2, 3)),
        "num_outputs,num_out_data": (2, 1),
        "in_data_locs,in_state_locs,remain_locs": ((0,), (1,), (2,)),
    },
    variations={"bias": {"fn": BIASED_STEP, "in_state_locs,remain_locs": ((2,), (1,))}},
    reference=scan,
)
while_loop = Op(
    "_while_loop",
    based_on=control,
    args={
        "cond,func": (BELOW, LOOP),
        "data": each(until_false=counted_to(4), until_limit=counted_to(9)),
        "num_outputs,num_out_data,max_iterations": (3, 1, ITERATIONS),
        "cond_input_locs,func_input_locs,func_var_locs": ((0, 1), (2, 3, 0), (0, 2)),
    },
    reference=loop,
    returns=lambda data, num_outputs: (*[data[-1]] * (num_outputs - 1), data[0]),
    differentiable=2,
)
cond = Op(
    "_cond",
    based_on=control,
    args={
        "cond,then_branch,else_branch": (BELOW, Body((_PRODUCT,)), Body((("tanh", "value"),))),
        "data": each(then=counted_to(4), otherwise=counted_to(0)),
        "num_outputs": 1,
        "cond_input_locs,then_input_locs,else_input_locs": ((0, 1), (2, 3), (2,)),
    },
    reference=branch,
)

ENTRIES = [
    foreach,
    while_loop,
    cond,
    Op(
        "Custom",
        based_on=control,
        args={"data": (normal(3, WIDE),), "op_type": "opcfg_cube"},
        setup=register_cube,
        reference=lambda data: data[0] ** 3,
        accuracy=POINTWISE,
    ),
]
