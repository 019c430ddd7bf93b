"""Small labeled data sets, an instrumented cache and a memory probe, for the estimators' tests."""

import tracemalloc

import numpy as np

from lcrc_dist.utils.cache import Cache


def make_clusters(class_sizes, n_features, seed=0, standard_deviation=0.7):
    """Return shuffled read-only samples of Gaussian classes, their labels, and 30 queries."""
    rng = np.random.default_rng(seed)
    centers = 0.5 + rng.normal(size=(len(class_sizes), n_features))
    y = rng.permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    labels = np.concatenate([y, rng.integers(len(class_sizes), size=30)])
    rows = centers[labels] + standard_deviation * rng.normal(size=(len(labels), n_features))
    rows.flags.writeable = False
    return rows[: len(y)], y, rows[len(y) :]


class CountingCache(Cache):
    """Counts cache misses. Each lookup first evicts its entry with `eviction_probability`."""

    def __init__(self, eviction_probability=0.0):
        self.values, self.miss_count = {}, 0
        self.eviction_probability, self.rng = eviction_probability, np.random.default_rng(0)

    def get_or_compute(self, key, compute):
        if key not in self.values or self.rng.random() < self.eviction_probability:
            self.miss_count += 1
            self.values[key] = compute()
        return self.values[key]


def measure_peak_bytes(workload):
    tracemalloc.start()
    try:
        workload()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
