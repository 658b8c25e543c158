import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opcfg import Observer, OpcfgError, observe_weights
from opcfg.quant.histogram import MAX_BINS, Histogram

SCENARIOS = json.loads(Path(__file__).with_name("observer_vectors.json").read_text())["scenarios"]


def observed(*batches, **options):
    observer = Observer(**options)
    for batch in batches:
        observer.update(batch)
    return observer.summary()


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
def test_statistics_match_pytorchs_observer(scenario):
    options = {"channel_axis": scenario["channel_axis"], "percentile": 100 * scenario["percentile"]}
    seen = observed(*scenario["batches"], **options)
    for name, right in scenario["expected"].items():
        assert getattr(seen, name) == pytest.approx(right, abs=1e-5), name


def test_a_negative_outlier_shows():
    assert observed([-50] + [1] * 99).mean_percentile_ratio == [50]


def test_a_zero_percentile_is_left_out():
    seen = observed([0] * 99 + [7], [1] * 99 + [3])
    assert (seen.mean_percentile_ratio, seen.percentile_batches) == ([3], [1])


def test_channels_on_any_axis():
    values = np.arange(6).reshape(2, 3)
    assert observed(values, channel_axis=-1).channel_max.tolist() == [3, 4, 5]
    assert observe_weights(values).channel_min.tolist() == [0, 3]


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ([[1, np.nan]], r"batch 2 holds 1 NaN or infinite values, the first at \[0, 1\]"),
        ([[1, 2, 3]], "batch 2 has 3 channels; the earlier ones had 2"),
        ([["a", "b"]], "real numbers"),
    ],
)
def test_a_bad_batch_is_refused_and_nothing_is_lost(batch, message):
    observer = Observer()
    observer.update([[1, 2]])
    with pytest.raises(OpcfgError, match=message):
        observer.update(batch)
    assert (observer.summary().batches, observer.summary().epoch_max) == (1, 2)


def test_no_data_is_an_error_also_after_an_empty_batch_or_a_reset():
    observer = Observer()
    observer.update([1])
    observer.reset()
    observer.update(np.zeros((0, 3)))
    with pytest.raises(OpcfgError, match="no data"):
        observer.summary()


def test_state_stays_bounded_while_batches_keep_growing():
    observer, values = Observer(), np.random.default_rng(0).normal(size=(4, 8))
    for number in range(300):
        observer.update(values * 1.2**number)
    assert len(pickle.dumps(observer)) < 8 * MAX_BINS + 2000


@given(st.lists(st.sampled_from([0, 1e-30, 1e-3, 1, 2.5, 9, 1e4, 1e30]), min_size=1, max_size=5))
def test_a_histogram_keeps_every_value_in_its_bin(scales):
    batches = [
        np.random.default_rng(n).uniform(-1, 1, 50) * scale for n, scale in enumerate(scales)
    ]
    histogram = Histogram.empty()
    for batch in batches:
        histogram = histogram.including(batch)
    assert len(histogram.counts) % 2 == 1
    assert len(histogram.counts) <= MAX_BINS
    right, _ = np.histogram(
        np.concatenate(batches), len(histogram.counts), (-histogram.limit, histogram.limit)
    )
    # A batch's extreme sets the bins, so it lies on an edge and may count on either side.
    assert histogram.counts.sum() == right.sum()
    assert np.abs(np.cumsum(histogram.counts - right)).sum() <= len(batches)
