"""Measures opcfg's calibration against MXNet's, side by side in one run and on one thread."""

import os
import timeit
import tracemalloc
from functools import partial

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import opcfg

RNG = np.random.default_rng(0)
DATA = {
    "normal": RNG.normal(size=10**6),
    "heavy-tailed": RNG.standard_t(3, 10**6),
    "rectified": np.maximum(RNG.normal(size=10**6), 0),
}


def mxnet_threshold(histogram):
    nd = opcfg.load_mxnet().nd
    arrays = nd.array(histogram.counts), nd.array(histogram.edges)
    return nd.contrib.calibrate_entropy(*arrays, num_quantized_bins=255)[0].asscalar()


def entropy():
    for name, values in DATA.items():
        seen = opcfg.observe_weights(values, None)
        ours = partial(opcfg.calibrate, seen, "entropy", dtype="int8")
        theirs = partial(mxnet_threshold, seen.histogram)
        fast, slow = (min(timeit.repeat(search, number=1, repeat=5)) for search in (ours, theirs))
        thresholds = f"threshold {max(map(abs, ours())):.4f}, MXNet's {theirs():.4f}"
        print(f"entropy, {name}: {slow / fast:.0f} times faster; {thresholds}")


def peak_memory(batches):
    observer = opcfg.Observer()
    tracemalloc.start()
    for _ in range(batches):
        observer.update(RNG.normal(size=(8, 16, 14, 14)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


if __name__ == "__main__":
    entropy()
    print(
        f"observer, peak memory at 1,000 batches over 100: {peak_memory(1000) / peak_memory(100):.2f}"
    )
