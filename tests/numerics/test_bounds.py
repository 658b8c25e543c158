import numpy as np
import pytest

from opcfg import ACCUMULATING, EXACT, POINTWISE, FloatFormat, link, normal, tolerance
from opcfg.numerics.compare import compare
from opcfg.numerics.graph import Graph, Step
from opcfg.numerics.reference import expect
from opcfg.spec.case import Facts

PRODUCT = Step("product", Facts("dot", lambda a, b: a @ b, ACCUMULATING), {}, {"a": "a", "b": "b"})


def graph_of(steps, **data):
    return Graph(tuple(steps), (), dict.fromkeys(data, normal()), data)


def unary(function, accuracy, source="a"):
    return Step("unary", Facts("exp", function, accuracy), {}, {"x": source})


@pytest.mark.parametrize("terms", [8, 512, 4096])
def test_float32_products_pass_and_bfloat16_inputs_do_not(terms):
    for seed in range(20):
        a, b = np.random.default_rng(seed).normal(size=(2, 6, terms)).astype(np.float32)
        (right,) = expect(graph_of([PRODUCT], a=a, b=b.T))
        in_sequence = np.cumsum(a[:, None] * b[None], axis=2, dtype=np.float32)[..., -1]
        assert not compare(in_sequence, right).symptom
        assert compare(FloatFormat(7).round(a).astype(np.float32) @ b.T, right).symptom


def test_a_pointwise_bound_grows_with_the_condition_number():
    (right,) = expect(graph_of([unary(np.exp, POINTWISE)], a=np.float32([0, 40])))
    ulps = right.allowed / right.values / np.finfo(np.float32).eps
    assert ulps == pytest.approx([8, 8 * 41], rel=1e-3)


def test_an_exact_operator_carries_the_error_of_its_input():
    data = {"a": np.float32([[1, -2]]), "b": np.float32([[3], [4]])}
    (product,) = expect(graph_of([PRODUCT], **data))
    (negated,) = expect(graph_of([PRODUCT, unary(np.negative, EXACT, link("product"))], **data))
    assert product.allowed == pytest.approx(8 * 11 * np.finfo(np.float32).eps)
    assert negated.allowed == pytest.approx(product.allowed)


def test_a_tolerance_replaces_the_derived_bound():
    accuracy = tolerance(rtol=0.1, atol=1, reason="a test")
    assert expect(graph_of([unary(np.abs, accuracy)], a=np.float32([-20])))[0].allowed == [3]


def test_signed_overflow_is_undefined():
    (right,) = expect(graph_of([unary(np.square, POINTWISE)], a=np.int32([3, 2**20])))
    assert right.allowed.tolist() == [0, np.inf]
