import numpy as np
import pytest

from opcfg.numerics.compare import compare, compare_all
from opcfg.numerics.expected import Expected


def expected(values, dtype="float32", allowed=0.01):
    wide = np.int64 if "int" in dtype else np.float64
    return Expected(np.array(values, wide), dtype, np.array(allowed))


@pytest.mark.parametrize(
    ("got", "right", "symptom"),
    [
        (np.float32([1, 2.005]), expected([1, 2]), None),
        (np.float32([np.nan, -np.inf]), expected([np.nan, -np.inf]), None),
        (np.float32([np.inf]), expected([1e39]), None),
        (np.float32([7, np.nan]), expected([1, 2], allowed=np.inf), None),
        (np.float32([1, 2.02]), expected([1, 2]), "value"),
        (np.float32([3e38]), expected([np.inf]), "value"),
        (np.float32([0]), expected([np.nan]), "lost-nan"),
        (np.float32([np.nan]), expected([1]), "not-finite"),
        (np.float32([-np.inf]), expected([np.inf]), "not-finite"),
        (np.float32([[1]]), expected([1]), "shape"),
        (np.float64([1]), expected([1]), "dtype"),
        (np.float64([np.float32(0.1)]), expected([0.1], "float64", 1e-16), "single-precision"),
        (np.int64([2**60 + 1]), expected([2**60], "int64", 0), "value"),
    ],
)
def test_symptoms(got, right, symptom):
    assert compare(got, right).symptom == symptom


def test_one_wrong_element_among_many_is_named():
    got = np.zeros((100, 100), np.float32)
    got[41, 7] = 0.5
    outcome = compare(got, expected(np.zeros((100, 100))))
    assert outcome.message.startswith(
        "output[41, 7]: expected 0, got 0.5, allowed error 0.01; 1 of"
    )
    assert outcome.ratio == pytest.approx(50)


def test_the_count_of_outputs_comes_first():
    assert [c.symptom for c in compare_all([], [expected([1])])] == ["count"]


def test_the_largest_float32_is_no_rounding_of_the_largest_float64():
    got, right = (np.full(3, np.finfo(dtype).max, "float64") for dtype in ("float32", "float64"))
    assert compare(got, Expected(right, "float64", np.zeros(()))).symptom == "value"
