"""Real custom operators with subtle faults must fail, and the same without the fault must pass."""

import numpy as np
import pytest

import opcfg
from opcfg import ACCUMULATING, POINTWISE, Axis, Op, each, link, normal, uniform


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def zeroed_at(place, values):
    values.flat[place] = 0
    return values


FORWARD = {
    "softmax": lambda x, fault, training: softmax(x) * (softmax(x) > 1e-7 * fault),
    "square": lambda x, fault, training: x * x * (1 + 0.001 * (fault and training)),
    "blocks": lambda x, fault, training: x * x + (fault and x.shape[1] % 16 == 0),
    "sum": lambda x, fault, training: x[: len(x) - 121 * fault].sum(keepdims=True),
    "scaled sum": lambda x, fault, training: x.sum(keepdims=True) * (1 + 1.2e-5 * fault),
    "loop": lambda x, fault, training: np.cumsum(x, dtype="f")[-1:],
    "copy": lambda x, fault, training: x * (1 + 2e-5 * fault),
    "tanh": lambda x, fault, training: np.tanh(x),
}
BACKWARD = {
    "square": lambda x, head, fault: 2 * x * head + 1e-9 * fault,
    "tanh": lambda x, head, fault: (
        zeroed_at(fault - 1, head / np.cosh(x) ** 2) if fault else head / np.cosh(x) ** 2
    ),
}


def register(mx):
    def read(array):
        dtype = "float64" if array.dtype == np.float64 else "float32"
        return mx.nd.Cast(array.as_nd_ndarray(), dtype=dtype).asnumpy()

    def write(array, request, values):
        values = mx.nd.array(values + (read(array) if request == "add" else 0), dtype=values.dtype)
        mx.nd.Cast(values, dtype=array.dtype, out=array.as_nd_ndarray())

    class Kernel(mx.operator.CustomOp):
        def __init__(self, does, fault):
            self.does, self.fault = does, fault

        def forward(self, is_train, req, in_data, out_data, aux):
            y = FORWARD[self.does](read(in_data[0]), self.fault, is_train)
            write(out_data[0], req[0], y)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            slope = BACKWARD[self.does](read(in_data[0]), read(out_grad[0]), self.fault)
            write(in_grad[0], req[0], slope)

    @mx.operator.register("subtle")
    class Properties(mx.operator.CustomOpProp):
        def __init__(self, does, fault):
            super().__init__()
            self.does, self.fault = does, int(fault)

        def infer_shape(self, shapes):
            return shapes, [(1,) if self.does in ("sum", "scaled sum", "loop") else shapes[0]], []

        def create_operator(self, ctx, shapes, dtypes):
            return Kernel(self.does, self.fault)


def custom(does, data, reference, dtype="float32", faults=(0, 1), **facts):
    args = {"data": (data,), "op_type": "subtle", "does": does, "fault": each(*faults)}
    return Op(
        "subtle",
        operator="Custom",
        setup=register,
        args=args,
        reference=lambda data: reference(data[0]),
        dtypes=[dtype],
        **facts,
    )


def statuses(op, check, suffix=""):
    cases = opcfg.builtin().extended(op).cases(op.name, full=True)
    wanted = [case for case in cases if "/".join(case.changes) == suffix]
    results = opcfg.run(wanted, checks=[check], workers=1).results
    symptoms = {finding.symptom for result in results for finding in result.findings}
    assert symptoms <= {"value", "gradient"}, [result.message for result in results]
    return [result.status for result in results]


def test_tiny_probabilities_may_not_be_zeroed():
    op = custom("softmax", normal(3, 5, 7, scale=12), softmax)
    assert statuses(op, "forward") == ["passed", "failed"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_no_element_of_a_16_bit_gradient_may_be_zeroed(dtype):
    op = custom(
        "tanh", uniform(3, 5, 7), np.tanh, dtype, [0, *range(1, 106, 13)], accuracy=POINTWISE
    )
    assert statuses(op, "gradient") == ["passed"] + ["failed"] * 9


def test_a_float64_gradient_may_not_be_off_by_1e_9():
    op = custom("square", normal(3, 5), np.square, "float64", accuracy=POINTWISE)
    assert statuses(op, "gradient") == ["passed", "failed"]


def test_a_long_bfloat16_sum_may_not_lose_its_tail():
    data = uniform(4099, low=0, high=1)
    op = custom("sum", data, lambda x: x.sum(keepdims=True), "bfloat16", accuracy=ACCUMULATING)
    assert statuses(op, "precision") == ["passed", "failed"]


def test_a_long_sum_without_exact_data_may_not_be_off_by_a_hundred_ulp():
    op = custom("scaled sum", normal(4099), lambda x: x.sum(keepdims=True), accuracy=ACCUMULATING)
    assert statuses(op, "forward", "values=offset") == ["passed", "failed"]


def test_a_result_may_not_be_wrong_in_training_alone():
    op = custom("square", normal(3, 5), np.square, accuracy=POINTWISE)
    assert statuses(op, "forward") == ["passed", "failed"]


def test_axes_get_sizes_on_a_vector_block():
    op = custom("blocks", normal(3, Axis("K", 5)), np.square, accuracy=POINTWISE)
    assert statuses(op, "forward", "K=16") == ["passed", "failed"]
    assert statuses(op, "forward", "K=17") == ["passed", "passed"]


def test_a_plain_float32_loop_over_nearly_equal_values_is_right():
    data = uniform(100_000, low=0.7, high=0.7001)
    op = custom("loop", data, lambda x: x.sum(keepdims=True), faults=[0], accuracy=ACCUMULATING)
    assert statuses(op, "forward") == ["passed"]


def test_each_of_16_dense_layers_is_held_to_its_own_bound():
    nodes, args, before = {}, {}, normal(4, 64)
    for n in range(16):
        nodes[f"fc{n}"] = "FullyConnected"
        weight = normal(64, 64, scale=1 / 8)
        args |= {f"fc{n}.data": before, f"fc{n}.num_hidden": 64, f"fc{n}.weight": weight}
        before = link(f"fc{n}")
        if n == 7:
            nodes["copy"] = custom("copy", normal(1), np.positive, accuracy=POINTWISE)
            args |= {"copy.data": (before,), "copy.fault": each(0, 1)}
            before = link("copy")
    assert statuses(Op("deep", nodes=nodes, args=args), "forward") == ["passed", "failed"]
