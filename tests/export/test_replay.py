"""The exported comparison is a second copy, so it is held to the first."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from opcfg.export import layout, replay
from opcfg.numerics.arrays import narrow, widen
from opcfg.numerics.compare import compare
from opcfg.numerics.expected import Expected

NUMBERS = st.sampled_from([0, 1, -1, 1.5, 65504, 7e4, 3.39e38, 4e38, np.inf, -np.inf, np.nan])


@given(
    st.lists(st.tuples(NUMBERS, NUMBERS, st.sampled_from([0, 0.5, 1e37, np.inf])), max_size=2),
    st.sampled_from(["float16", "bfloat16", "float32", "float64"]),
)
def test_floats_get_the_same_verdict(elements, dtype):
    got, right, allowed = np.array(elements, float).reshape(-1, 3).T
    got = narrow(got, dtype)
    exported = replay.wrong_in(widen(got), dtype, replay.Right(dtype, right, allowed))
    assert bool(exported) == bool(compare(got, Expected(right, dtype, allowed)).symptom)


def test_the_last_bit_of_an_integer_counts():
    right = replay.Right("int64", np.array([2**62]), 0)
    assert replay.wrong_in(np.array([2**62]), "int64", right) == ""
    assert "1 of 1 elements are wrong" in replay.wrong_in(np.array([2**62 + 1]), "int64", right)


def test_shape_dtype_and_sums_count():
    right = replay.Right("float32", np.zeros(2), np.inf, sums=[(np.ones(2), 3.0, 0.1)])
    assert replay.wrong_in(np.array([1.0, 2.0]), "float32", right) == ""
    assert "weighted sum" in replay.wrong_in(np.array([1.0, np.nan]), "float32", right)
    assert "got float64" in replay.wrong_in(np.array([1.0, 2.0]), "float64", right)
    assert "(1, 2)" in replay.wrong_in(np.array([[1.0, 2.0]]), "float32", right)


def test_names_that_differ_only_in_case_or_punctuation_stay_apart():
    names = map(layout.identifier, ["Softmax", "softmax", "conv+bn", "conv.bn", "a=-1", "a=1"])
    assert " ".join(layout.unique(names)) == "Softmax softmax_2 conv_bn conv_bn_2 a_minus1 a_1"
