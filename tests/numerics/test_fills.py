import numpy as np
import pytest

from opcfg import indices, normal
from opcfg.numerics.fills import draw, generator


def drawn(tensor, dtype="float32", special=""):
    return draw(tensor, (3, 19), dtype, generator(0), special)


def test_special_values_are_really_there():
    assert np.isnan(drawn(normal(), special="nan")).any()
    assert {np.inf, -np.inf} <= set(drawn(normal(), special="inf").flat)
    assert {65504, -65504} <= set(drawn(normal(), "float16", "extremes").flat)
    assert {-128, 127} <= set(drawn(normal(), "int8", "extremes").flat)
    assert {0, 2**64 - 1} <= set(drawn(normal(), "uint64", "extremes").ravel().tolist())
    assert {6, 2.5, 0} <= set(drawn(normal(edges=(6,)), special="edges").flat)


@pytest.mark.parametrize("special", ["large", "negative", "inf", "extremes", "offset"])
def test_special_values_stay_in_the_domain(special):
    values = drawn(normal(domain=(0, 2)), special=special)
    assert ((values >= 0) & (values <= 2)).all()


def test_indices_take_no_special_values():
    assert set(drawn(indices(high=3), special="nan").flat) == {0, 1, 2}


def test_an_integer_divisor_is_never_zero():
    assert drawn(normal(), "int32").all() == np.False_
    assert drawn(normal(divisor=True), "int32").all()
    for seed in range(20):
        assert draw(normal(divisor=True), (), "uint64", generator(seed), "extremes")


def test_long_rows_of_positive_values_have_sums_that_bfloat16_tells_apart():
    sums = np.sort(draw(normal(), (4, 4099), "float32", generator(0), "positive").sum(axis=1))
    assert (sums[1:] > 1.1 * sums[:-1]).all()
