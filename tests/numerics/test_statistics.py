import numpy as np
import pytest

from opcfg import OpcfgError, pair_statistics, tensor_statistics


def test_a_tensor_is_described_by_its_finite_elements():
    found = tensor_statistics([[3, -4, 0], [np.nan, np.inf, 0]], bins=2)
    assert (found.minimum, found.maximum, found.mean, found.norm) == (-4, 3, -0.25, 5)
    assert (found.sum_of_squares, found.near_zero_share) == (25, 0.5)
    assert (found.nan_count, found.inf_count, found.histogram[0].tolist()) == (1, 1, [1, 3])
    assert np.isnan(tensor_statistics([]).mean)


def test_effective_rank():
    assert tensor_statistics(np.eye(5)).effective_rank == pytest.approx(5)
    assert tensor_statistics(np.ones((5, 2, 2))).effective_rank == pytest.approx(1)


def test_a_pair():
    found = pair_statistics([3, 4], [3.3, 4.4])
    assert (found.sign_agreement, found.cosine, found.sqnr_db) == pytest.approx((1, 1, 20))
    assert pair_statistics([1, 1], [1, -1]).sign_agreement == 0.5
    assert pair_statistics([1], [1]).sqnr_db == np.inf
    with pytest.raises(OpcfgError, match="shapes"):
        pair_statistics([1], [1, 2])
