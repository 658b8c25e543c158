"""Operators that run a graph, or a user's code."""

from typing import Any

import numpy as np

from opcfg.catalog.templates import WIDE, along
from opcfg.numerics.arrays import Array
from opcfg.numerics.reference import undefined_where
from opcfg.spec import POINTWISE, Axis, Op, constant, each, normal
from opcfg.spec.args import Body

# Each step emits (x + state) * weight, and keeps tanh(x + state).
_TOTAL = ("elemwise_add", "x", "state")
STEP = Body((("elemwise_mul", _TOTAL, "weight"), ("tanh", _TOTAL)))
# While count < limit: emit value * weight, keep its tanh, and count up.
_PRODUCT = ("elemwise_mul", "value", "weight")
LOOP = Body((_PRODUCT, ("tanh", _PRODUCT), ("elemwise_add", "count", ("ones_like", "count"))))
BELOW = Body((("_lesser", "count", "limit"),))
ITERATIONS = 5


def scan(data: tuple[Array, ...]) -> tuple[Array, Array]:
    sequence, state, weight = data
    emitted = []
    for x in sequence:
        emitted.append((x + state) * weight)
        state = np.tanh(x + state)
    return np.stack(emitted), state


def loop(data: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    """The rows of iterations that never ran are undefined."""
    count, limit, value, weight = data
    emitted = np.zeros((ITERATIONS, *value.shape), like=value)
    steps = min(int(limit[0] - count[0]), ITERATIONS)
    for step in range(steps):
        emitted[step] = value * weight
        value = np.tanh(value * weight)
    never_ran = along(np.arange(ITERATIONS) >= steps, 0, emitted.ndim)
    return undefined_where(never_ran, emitted), value, count + steps


def branch(data: tuple[Array, ...]) -> Array:
    count, limit, value, weight = data
    return value * weight if count < limit else np.tanh(value)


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
    returns=lambda data: (data[2], data[2], data[0]),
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
