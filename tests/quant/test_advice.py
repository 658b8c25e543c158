import numpy as np

from opcfg import Observer, advise

RNG = np.random.default_rng(0)
DATA, WEIGHTS = RNG.normal(size=(200, 4)), RNG.uniform(0.5, 1, (6, 4))


def advice(batches=(DATA,), weights=WEIGHTS, **options):
    observer = Observer()
    for batch in batches:
        observer.update(batch)
    return {item.kind: item.figures for item in advise(observer.summary(), weights, **options)}


def test_healthy_data_needs_none():
    assert advice() == {}


def test_drifting_batches_want_dynamic_ranges_by_an_adjustable_threshold():
    assert advice([DATA, DATA + 50])["dynamic"]["batch_to_epoch_ratio"] < 0.2
    assert "dynamic" not in advice([DATA, DATA + 50], dynamic_ratio=0.05)


def test_outliers_and_constants_are_named_by_channel():
    data = DATA.copy()
    data[7, 2], data[:, 0] = -40, 3
    found = advice([data])
    assert (found["outliers"]["channels"], found["constant"]["channels"]) == ([2], [0])


def test_unsigned_type_on_signed_data():
    assert 0.4 < advice(dtype="uint8")["unsigned"]["negative_share"] < 0.6


def test_uneven_filters_want_their_own_scales():
    assert list(advice(weights=WEIGHTS * [[1], [1], [1], [1], [1], [30]])) == ["per-channel"]


def test_equalizing_scales_even_out_inputs_and_weights():
    skew = np.array([1, 1, 1, 100])
    scales = advice([DATA * skew], WEIGHTS / skew)["equalize"]["input_scales"]
    assert np.allclose(scales * skew, 1, rtol=0.3)
