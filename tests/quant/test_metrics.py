import numpy as np
import pytest
from scipy.stats import binomtest

from opcfg import OpcfgError
from opcfg.quant import metrics
from opcfg.quant.detections import Detections
from opcfg.quant.intervals import drop_interval, samples_needed

RIGHT = np.array([[3.0, 4, 0], [1, 0, 0]])
GOT = np.array([[4.0, 3, 0], [1, 0, 0]])
AGREEMENT = metrics.Agreement("", 0, 0)


def columns(metric, got, right, labels=None):
    return metric.columns(metrics.Outputs([got], [right], labels, len(right)))


@pytest.mark.parametrize(
    ("metric", "score"),
    [
        (AGREEMENT, 0.5),
        (metrics.Accuracy("", 0, 0), 0.5),
        (metrics.Accuracy("", 0, 0, k=2), 1),
        (metrics.Cosine("", 0), (24 / 25 + 1) / 2),
        (metrics.RelativeError("", (0,)), (2 / 26) ** 0.5),
        (metrics.OfAllSamples("", lambda y, labels: y.sum() + labels.sum(), (0,)), 9),
    ],
)
def test_scores(metric, score):
    assert metric.score(columns(metric, GOT, RIGHT, np.array([1, 0]))) == pytest.approx(score)


def test_pixels_have_their_classes_on_axis_1():
    metric = metrics.PixelAgreement("", 0, 0)
    assert metric.score(columns(metric, GOT.T[None], RIGHT.T[None])) == 0.5
    with pytest.raises(OpcfgError, match="no pixels"):
        columns(metric, GOT, RIGHT)


@pytest.mark.parametrize(
    ("second", "score"),
    [
        ([1, 0.5, 0, 0, 2, 1.5], 1),
        ([2, 0.5, 0, 0, 2, 2], 2 / 3),
        ([1, 0.5, 0, 0, 2, 0.9], 2 / 3),
        ([-1] * 6, 0.8),
    ],
)
def test_boxes_agree_in_any_order_by_class_and_overlap(second, score):
    first, metric = [0, 1, 5, 5, 6, 6], Detections("", (0,))
    right = np.array([[first, [1, 0.5, 0, 0, 2, 2]]])
    assert metric.score(columns(metric, np.array([[second, first]]), right)) == pytest.approx(score)


@pytest.mark.parametrize("flips", [0, 1, 64])
def test_the_interval_of_an_agreement_is_exact(flips):
    right = np.tile([1.0, 0], (64, 1))
    got = np.concatenate([1 - right[:flips], right[flips:]])
    sides = (columns(AGREEMENT, y, right) for y in (got, right))
    expected = tuple(binomtest(flips, 64).proportion_ci())
    assert drop_interval(AGREEMENT, *sides, 0.05) == pytest.approx(expected)


def test_the_bootstrap_has_the_width_of_the_standard_error():
    metric = metrics.OfAllSamples("", lambda y, right: y.mean(), (0,))
    right = np.zeros(400)
    got = np.random.default_rng(0).normal(-1, 1, 400)
    low, high = drop_interval(metric, *(columns(metric, y, right) for y in (got, right)), 0.05)
    assert (low + high) / 2 == pytest.approx(-got.mean(), abs=0.02)
    assert high - low == pytest.approx(2 * 1.96 / 20, rel=0.2)


def test_the_samples_needed_are_the_fewest_whose_interval_can_fit():
    needed = samples_needed(AGREEMENT, 0.02)
    assert binomtest(0, needed).proportion_ci().high < 0.02
    assert binomtest(0, needed - 1).proportion_ci().high > 0.02
