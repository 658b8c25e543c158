import numpy as np
import pytest

from opcfg import normal
from opcfg.graph.graph import Graph, Node
from opcfg.numerics.derivatives import compare_gradient, differentiate
from opcfg.spec.case import Facts


def accepts(function, point, gradient):
    data = {"x": np.float32(point)}
    graph = Graph((Node("op", Facts("f", function), {}, {"x": "x"}),), (), {"x": normal()}, data)
    heads = [np.ones_like(function(data["x"]))]
    derivative = differentiate(graph, "x", heads, False, np.random.default_rng(0))
    return not compare_gradient(np.float32(gradient), 0, derivative, "float32", "x").symptom


def test_a_smooth_gradient_must_be_right_to_four_digits():
    assert accepts(np.sin, [0.3, 2], np.cos([0.3, 2]))
    assert not accepts(np.sin, [0.3, 2], np.cos([0.3, 2]) * 1.0001)


@pytest.mark.parametrize(("slope", "is_valid"), [(-1, True), (0, True), (1, True), (1.1, False)])
def test_any_slope_between_the_two_sides_of_a_kink_is_valid(slope, is_valid):
    assert accepts(np.abs, [0, 2], [slope, 1]) == is_valid


@pytest.mark.parametrize(
    ("shares", "is_valid"), [([1, 0], True), ([0.5] * 2, True), ([1, 1], False)]
)
def test_ties_share_one_gradient(shares, is_valid):
    assert accepts(lambda x: x.max(keepdims=True), [3, 3], shares) == is_valid


def test_a_wrong_element_that_is_not_probed_alone_is_still_caught():
    for place in range(200):
        gradient = np.full(200, 2.0)
        gradient[place] = 2.1
        assert not accepts(lambda x: 2 * x, np.arange(200), gradient)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_nan_is_fair_only_outside_the_domain():
    assert accepts(np.sqrt, [-1, 4], [np.nan, 0.25])
    assert not accepts(np.sqrt, [-1, 4], [np.nan, 0.5])
    assert not accepts(np.sqrt, [1, 4], [np.nan, 0.25])


def test_the_slope_at_a_steep_inflection_is_right_to_three_digits():
    def normalized(x):
        return x / np.sqrt(x**2 + 1e-10)

    point, slopes = [0, 0, 0, 3], np.array([1e5, 1e5, 1e5, 0])
    assert accepts(normalized, point, slopes)
    assert not accepts(normalized, point, slopes * 1.001)


@pytest.mark.parametrize(("slope", "is_valid"), [(0, True), (1, True), (-0.1, False)])
def test_either_side_is_valid_within_rounding_of_a_kink(slope, is_valid):
    assert accepts(lambda x: np.maximum(x - 1 + 5e-8, 0), [1], [slope]) == is_valid


def test_a_pole_with_equal_sides_has_no_derivative():
    assert accepts(lambda x: np.log(np.abs(x - 1 + 1e-16)), [1], [1e16])


def test_an_ill_conditioned_slope_may_be_that_of_a_neighbouring_input():
    point = np.float32([100])
    assert accepts(np.sin, point, np.cos(point.astype(float) * (1 + 4e-7)))
    assert not accepts(np.sin, point, np.cos(point.astype(float) * (1 + 1e-5)))


def test_a_float64_slope_at_a_cusp_of_the_slope_is_valid():
    step = Node("op", Facts("f", lambda x: x / (1 + np.abs(x))), {}, {"x": "x"})
    graph = Graph((step,), (), {"x": normal()}, {"x": np.zeros(1)})
    derivative = differentiate(graph, "x", [np.ones(1)], False, np.random.default_rng(0))
    assert not compare_gradient(np.ones(1), 0, derivative, "float64", "x").symptom
    assert compare_gradient(np.ones(1) + 1e-7, 0, derivative, "float64", "x").symptom


def test_the_length_of_a_sum_does_not_loosen_the_bound_of_its_gradient():
    gradient = np.ones(20_000)
    assert accepts(lambda x: x.sum(keepdims=True), gradient, gradient)
    gradient[-1] = 1.01
    assert not accepts(lambda x: x.sum(keepdims=True), np.ones(20_000), gradient)
