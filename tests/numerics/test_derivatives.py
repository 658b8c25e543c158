import numpy as np
import pytest

from opcfg import CONDITIONED, EXACT, normal
from opcfg.catalog.shared.templates import truncated_divide
from opcfg.graph.graph import Graph, Node
from opcfg.numerics.answers import Answers
from opcfg.spec.args import Link
from opcfg.spec.case import Facts


def untraceable(function):
    return lambda x: function(np.asarray(x))


@pytest.fixture(params=[lambda function: function, untraceable], ids=["traced", "probed"])
def accepts(request):
    def accepts(function, point, gradient, accuracy=CONDITIONED):
        facts, data = Facts("f", request.param(function), accuracy), {"x": np.float32(point)}
        answers = Answers(Graph((Node("op", facts, {}, {"x": "x"}),), (), {"x": normal()}, data))
        heads = [np.ones(answers.outputs()[0].values.shape, "f")]
        right = answers.derivatives(heads, False).of("x")
        is_near = np.abs(gradient - right.gradient.value) <= right.gradient.error
        sums = (
            abs(np.sum(gradient * s.direction) - s.value) <= s.width for s in right.sums.values()
        )
        return (is_near | np.isinf(right.gradient.error)).all() and all(sums)

    return accepts


def test_a_smooth_gradient_must_be_right_to_four_digits(accepts):
    assert accepts(np.sin, [0.25, 2], np.cos([0.25, 2]))
    assert not accepts(np.sin, [0.25, 2], np.cos([0.25, 2]) * 1.0001)


@pytest.mark.parametrize(("slope", "is_valid"), [(-1, True), (0, True), (1, True), (1.1, False)])
def test_any_slope_between_the_two_sides_of_a_kink_is_valid(accepts, slope, is_valid):
    assert accepts(np.abs, [0, 2], [slope, 1], EXACT) == is_valid


@pytest.mark.parametrize(
    ("shares", "is_valid"), [([1, 0], True), ([0.5] * 2, True), ([1, 1], False)]
)
def test_ties_share_one_gradient(accepts, shares, is_valid):
    assert accepts(lambda x: x.max(keepdims=True), [3, 3], shares, EXACT) == is_valid


def test_a_wrong_element_is_caught_wherever_it_is(accepts):
    for place in range(0, 200, 7):
        gradient = np.full(200, 2.0)
        gradient[place] = 2.1
        assert not accepts(lambda x: 2 * x, np.arange(200), gradient)


def test_nan_is_fair_only_outside_the_domain(accepts):
    assert accepts(np.sqrt, [-1, 4], [np.nan, 0.25])
    assert not accepts(np.sqrt, [-1, 4], [np.nan, 0.5])
    assert not accepts(np.sqrt, [1, 4], [np.nan, 0.25])


def test_a_norm_at_zero_has_a_slope_although_its_root_has_none(accepts):
    def norm(x):
        return np.sqrt(np.sum(x * x, keepdims=True))

    assert accepts(norm, [0, 0], [0, 0])
    assert not accepts(norm, [0, 0], [np.nan, np.nan])


def test_a_pole_has_no_derivative(accepts):
    assert accepts(lambda x: np.log(np.abs(x - 1 + 1e-16)), [1], [1e16])


def test_the_length_of_a_sum_does_not_loosen_the_bound_of_its_gradient(accepts):
    gradient = np.ones(20_000)
    assert accepts(lambda x: x.sum(keepdims=True), gradient, gradient)
    gradient[-1] = 1.01
    assert not accepts(lambda x: x.sum(keepdims=True), np.ones(20_000), gradient)


def gradient_of_y(first, last):
    """In last(first(x), y), for x = [0, 1] and y = [2, 4]."""
    nodes = (
        Node("first", Facts("first", first), {}, {"x": "x"}),
        Node("last", Facts("last", last), {}, {"a": Link("first"), "b": "y"}),
    )
    data = {"x": np.float32([0, 1]), "y": np.float32([2, 4])}
    answers = Answers(Graph(nodes, (), dict.fromkeys(data, normal()), data))
    return answers.derivatives([np.ones(2, "f")], False).of("y")


def test_an_untraceable_node_leaves_the_tape_to_the_inputs_beside_it():
    right = gradient_of_y(untraceable(np.exp), lambda a, b: a * b)
    assert not right.sums
    np.testing.assert_allclose(right.gradient.value, [1, np.e], rtol=1e-15)
    assert (right.gradient.error > 0).all()


def test_whole_numbers_from_a_float_operator_are_not_divided_as_integers():
    right = gradient_of_y(lambda x: np.array([1, 1]), truncated_divide)
    np.testing.assert_allclose(right.gradient.value, [-1 / 4, -1 / 16])
