import numpy as np
import pytest

from opcfg import ACCUMULATING, CONDITIONED, EXACT, POINTWISE, FloatFormat, link, normal, tolerance
from opcfg.graph.graph import Graph, Node
from opcfg.numerics.compare import compare
from opcfg.numerics.expected import expect
from opcfg.numerics.fills import whole_numbers
from opcfg.spec.case import Facts

PRODUCT = Node("product", Facts("dot", lambda a, b: a @ b, ACCUMULATING), {}, {"a": "a", "b": "b"})


def graph_of(steps, **data):
    return Graph(tuple(steps), (), dict.fromkeys(data, normal()), data)


def unary(function, accuracy, source="a"):
    return Node("unary", Facts("exp", function, accuracy), {}, {"x": source})


@pytest.mark.parametrize("terms", [8, 512, 4096])
def test_float32_products_pass_and_bfloat16_inputs_do_not(terms):
    for seed in range(20):
        a, b = np.random.default_rng(seed).normal(size=(2, 6, terms)).astype(np.float32)
        (right,) = expect(graph_of([PRODUCT], a=a, b=b.T))
        in_sequence = np.cumsum(a[:, None] * b[None], axis=2, dtype=np.float32)[..., -1]
        assert not compare(in_sequence, right).symptom
        # The bound of a long sum is wider than this fault, so it takes exact data to show it.
        a, b = (whole_numbers(x, (-np.inf, np.inf), np.random.default_rng(seed)) for x in (a, b))
        (right,) = expect(graph_of([PRODUCT], a=a, b=b.T))
        assert not (right.allowed.any() or compare(a @ b.T, right).symptom)
        assert compare(FloatFormat(7).round(a).astype(np.float32) @ b.T, right).symptom


def test_small_terms_may_be_added_one_by_one_to_a_large_bias():
    terms = np.float32(np.random.default_rng(0).normal(size=(50_000, 144)) * 1e-4)
    terms[:, 0] = 1.01
    (right,) = expect(graph_of([unary(lambda x: x.sum(1), ACCUMULATING)], a=terms))
    assert not compare(np.cumsum(terms, axis=1, dtype=np.float32)[:, -1], right).symptom


def test_a_function_of_an_exact_input_gets_its_budget_and_two_roundings():
    (right,) = expect(graph_of([unary(np.exp, POINTWISE)], a=np.float32([0, 40])))
    assert right.allowed / right.values / np.finfo(np.float32).eps == pytest.approx([5, 5])


def test_an_exact_operator_carries_the_error_of_its_input():
    data = {"a": np.float32([[1.5, -2]]), "b": np.float32([[3], [4]])}
    (product,) = expect(graph_of([PRODUCT], **data))
    (negated,) = expect(graph_of([PRODUCT, unary(np.negative, EXACT, link("product"))], **data))
    assert 0 < product.allowed <= negated.allowed < 1.1 * product.allowed


def test_products_of_small_whole_numbers_are_allowed_no_error():
    data = {"a": np.float32([[1, -2]]), "b": np.float32([[3], [4]])}
    assert expect(graph_of([PRODUCT], **data))[0].allowed == 0


def written_through_a_view(x):
    x[0][:] = x[1] * 3
    return x


@pytest.mark.parametrize("function", [written_through_a_view, lambda x: np.asarray(x) * 3])
def test_a_reference_that_cannot_be_traced_is_probed(function):
    a = np.float32([[0.1, 0.2], [0.3, 0.7]])
    (right,) = expect(graph_of([unary(function, CONDITIONED)], a=a))
    assert right.is_probed
    assert not compare(function(a.copy()), right).symptom
    assert compare(function(a.copy()) * np.float32(1.0001), right).symptom


def test_a_tolerance_replaces_the_derived_bound():
    accuracy = tolerance(rtol=0.1, atol=1, reason="a test")
    assert expect(graph_of([unary(np.abs, accuracy)], a=np.float32([-20])))[0].allowed == [3]


def test_signed_overflow_is_undefined():
    (right,) = expect(graph_of([unary(np.square, POINTWISE)], a=np.int32([3, 2**20])))
    assert right.allowed.tolist() == [0, np.inf]


def looped_mean(values):
    return np.cumsum(values)[-1] / values.dtype.type(values.size)


def standardized(x):
    centred = x - looped_mean(x)
    return centred / np.sqrt(looped_mean(centred**2))


def allowed_ulps(function, accuracy, values):
    (right,) = expect(graph_of([unary(function, accuracy)], a=np.float32(values)))
    return np.median(right.allowed / np.abs(right.values)) / np.finfo(np.float32).eps


@pytest.mark.parametrize("flat_share", [0, 0.5, 0.98])
@pytest.mark.parametrize(
    ("function", "accuracy"), [(looped_mean, ACCUMULATING), (standardized, CONDITIONED)]
)
def test_a_float32_loop_passes_on_images_with_flat_areas(function, accuracy, flat_share):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        image = np.float32(rng.normal(size=(2, 112, 112)))
        image[rng.random(image.shape) < flat_share] = rng.uniform(0.1, 1)
        (right,) = expect(graph_of([unary(lambda x: function(x), accuracy)], a=image))
        assert not compare(np.asarray(function(image)), right).symptom


def test_a_sum_of_n_terms_gets_n_roundings_whatever_its_values():
    for values in (np.linspace(1, 2, 10_000), np.full(10_000, 0.3)):
        assert allowed_ulps(lambda x: x.sum(), ACCUMULATING, values) == pytest.approx(
            5000, rel=1e-3
        )


def test_an_operator_that_gathers_nothing_gets_no_wider_bound_on_a_flat_image():
    small, large = (
        allowed_ulps(lambda x: 2 * x, CONDITIONED, np.full((side,) * 3, 0.3)) for side in (2, 40)
    )
    assert large == pytest.approx(small)
