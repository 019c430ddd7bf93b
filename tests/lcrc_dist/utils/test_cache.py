import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KDTree

from lcrc_dist.utils.cache import LRUCache


def record_misses(cache, *jobs):
    """Return the keys that were computed, when each job requests 1 MB under each of its keys."""
    misses = []
    for keys in jobs:
        cache.start_job()
        for key in keys:
            cache.get_or_compute(key, lambda key=key: misses.append(key) or {"nested": (np.zeros(125_000),)})
    return "".join(misses)


def test_entries_within_the_budget_are_computed_once():
    assert record_misses(LRUCache(3.5e6), *"abcabc") == "abc"


def test_the_least_recently_used_entry_is_evicted_first():
    assert record_misses(LRUCache(2.5e6), *"abacab") == "abcb"


def test_entries_of_the_current_job_are_kept_beyond_the_budget():
    assert record_misses(LRUCache(0), "abab", "ab", "c", "a") == "abca"


@pytest.mark.parametrize(
    "create_value",
    [
        lambda: pd.DataFrame(np.ones((100_000, 2))),
        lambda: pd.Series([f"{index:040}" for index in range(40_000)]),
        lambda: [f"{index:040}" for index in range(20_000)],
        lambda: KDTree(np.ones((100_000, 2))),
    ],
)
def test_the_budget_counts_any_container(create_value):
    cache = LRUCache(1e9)
    cache.get_or_compute("key", create_value)
    assert 1.5e6 < cache.total_bytes < 5e6
