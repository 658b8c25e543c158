import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opcfg import FloatFormat, OpcfgError, join_float, pack24, split_float, unpack24
from opcfg.numerics.formats import NAMED_FORMATS


def float32_samples():
    """Every tie of every format of up to 7 mantissa bits, its neighbours, and random patterns."""
    grid = np.arange(2**17, dtype=np.uint32) << 15
    random = np.random.default_rng(0).integers(0, 2**32, 200_000, dtype=np.uint32)
    return np.concatenate([grid, grid + 1, grid - 1, random]).view(np.float32)


@pytest.mark.parametrize("name", NAMED_FORMATS)
def test_rounding_agrees_bit_for_bit_with_ml_dtypes(name):
    values, dtype = float32_samples(), getattr(ml_dtypes, name, name)
    if NAMED_FORMATS[name].specials == "none":
        values = values[~np.isnan(values)]
    with np.errstate(all="ignore"):
        right = values.astype(dtype).astype(np.float64)
    got = FloatFormat.named(name).round(values)
    assert np.array_equal(np.isnan(got), np.isnan(right))
    numbers = ~np.isnan(right)
    assert np.array_equal(got[numbers].view(np.uint64), right[numbers].view(np.uint64))


def test_truncating_to_bfloat16_clears_the_low_bits():
    values = float32_samples()
    values = values[~np.isnan(values)]
    right = (values.view(np.uint32) & 0xFFFF0000).view(np.float32)
    assert np.array_equal(FloatFormat(7).truncate(values), right)


def test_truncation_keeps_finite_values_finite():
    assert FloatFormat(10, 5).truncate([1e9, -np.inf]).tolist() == [65504, -np.inf]


@given(st.floats(allow_nan=False), st.integers(0, 52), st.integers(2, 11))
def test_rounding_is_idempotent_and_truncation_never_grows(value, mantissa, exponent):
    form = FloatFormat(mantissa, exponent)
    assert form.round(form.round(value)) == form.round(value)
    assert abs(form.truncate(value)) <= abs(value)


@given(st.lists(st.floats()))
def test_split_and_join_are_exact(values):
    assert np.array_equal(join_float(*split_float(values)), values, equal_nan=True)


def test_24_bits_hold_11_bits_of_mantissa_over_a_wide_range():
    values = np.array([[0, 1 + 2**-10, -3e30], [1e-35, np.inf, np.nan]])
    packed = pack24(values)
    assert (packed.shape, packed.dtype) == ((2, 3, 3), np.uint8)
    assert np.array_equal(unpack24(packed), FloatFormat(10, 11).round(values), equal_nan=True)
    assert unpack24(pack24(0.75)) == 0.75


def test_what_does_not_fit_in_24_bits_is_named():
    with pytest.raises(OpcfgError, match=r"2 of 3 values.*1e\+60 at \[1\]"):
        pack24([1, 1e60, 1e-60])


def test_impossible_widths_are_refused():
    with pytest.raises(OpcfgError, match="0 to 52 mantissa bits"):
        FloatFormat(53)
