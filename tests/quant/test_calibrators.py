import numpy as np
import pytest

from opcfg import OpcfgError, calibrate, load_mxnet, observe_weights
from opcfg.backend.arrays import to_mxnet, to_numpy
from opcfg.quant.entropy import divergence, entropy_threshold

RNG = np.random.default_rng(0)
DATA = {
    "normal": RNG.normal(size=100_000),
    "heavy-tailed": RNG.standard_t(3, 100_000),
    "rectified": np.maximum(RNG.normal(size=50_000), 0),
    "few values": RNG.uniform(size=500),
    "pixels": RNG.integers(0, 17, 10_000) / 16,
}


def seen(values):
    return observe_weights(values, None)


@pytest.mark.parametrize("levels", [255, 511])
@pytest.mark.parametrize("name", DATA)
def test_entropy_is_as_good_as_mxnets_by_its_own_measure(name, levels):
    histogram = seen(DATA[name]).histogram
    arrays = [to_mxnet(np.float32(values)) for values in (histogram.counts, histogram.edges)]
    search = load_mxnet().nd.contrib.calibrate_entropy
    theirs, their_loss = (to_numpy(y).item() for y in search(*arrays, num_quantized_bins=levels))

    def loss(threshold):
        radius = np.abs(histogram.edges - threshold).argmin() - len(histogram.counts) // 2 - 1
        return divergence(histogram.counts, radius, levels)

    assert loss(theirs) == pytest.approx(their_loss, rel=0.02, abs=1e-4)
    assert loss(entropy_threshold(histogram, levels)) <= loss(theirs) + 1e-9


def test_minmax_and_percentile():
    values = DATA["heavy-tailed"]
    assert calibrate(seen(values)) == (values.min(), values.max())
    _, high = calibrate(seen(values), "percentile", percentile=99)
    assert high == pytest.approx(np.percentile(np.abs(values), 99), rel=0.01)


@pytest.mark.parametrize("name", ["normal", "heavy-tailed"])
def test_mse_finds_the_least_squared_error(name):
    values = DATA[name]

    def error(threshold):
        step = threshold / 127
        return np.mean((np.clip(np.rint(values / step), -127, 127) * step - values) ** 2)

    best = min(map(error, np.linspace(0.3, 1, 60) * np.abs(values).max()))
    assert error(max(map(abs, calibrate(seen(values), "mse")))) < 1.03 * best


def test_zeros_alone_have_no_range():
    with pytest.raises(OpcfgError, match="every value observed is zero"):
        calibrate(seen(np.zeros(9)))
