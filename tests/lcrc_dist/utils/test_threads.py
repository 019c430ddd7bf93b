import itertools

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from lcrc_dist import lowrank
from lcrc_dist.lowrank import simulate
from lcrc_dist.utils import threads
from lcrc_dist.utils.threads import adapt_blas_threads, limit_blas_threads


def count_blas_threads():
    return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


def test_small_matrices_use_one_thread_and_the_previous_limit_is_restored():
    with threadpool_limits(2):
        with limit_blas_threads(200):
            assert count_blas_threads() == 1
        with limit_blas_threads(5000):
            assert count_blas_threads() == 2
        assert count_blas_threads() == 2


def simulate_available_cores(monkeypatch, core_counts):
    samples = enumerate(itertools.accumulate(core_counts, initial=0))
    monkeypatch.setattr(threads, "_sample_load", lambda: threads._LoadSample(*next(samples)))
    monkeypatch.setattr(threads, "_count_usable_cores", lambda: 8)
    monkeypatch.setattr(threads, "_LOAD_INTERVAL_SECONDS", -np.inf)


def test_thread_count_follows_the_available_cores_up_to_the_previous_limit(monkeypatch):
    simulate_available_cores(monkeypatch, [1.9, 0.4, 8, 1.4])
    with threadpool_limits(2):
        with adapt_blas_threads() as update_thread_count:
            thread_counts = [count_blas_threads()]
            for _ in range(4):
                update_thread_count()
                thread_counts.append(count_blas_threads())
        assert (thread_counts, count_blas_threads()) == ([1, 2, 1, 2, 1], 2)


@pytest.mark.parametrize(
    "solve",
    [
        lambda: lowrank.robust_pca(simulate.corrupted_matrix(20, 20, 1).M),
        lambda: lowrank.robust_pca(simulate.corrupted_matrix(20, 20, 1).M, mu=0.1),
        lambda: lowrank.planted_clique(np.ones((4, 4))),
    ],
)
def test_solvers_use_one_thread_on_a_busy_machine(solve, monkeypatch):
    simulate_available_cores(monkeypatch, itertools.repeat(0.5))
    thread_counts, eigh = set(), np.linalg.eigh
    monkeypatch.setattr(
        np.linalg, "eigh", lambda matrix: thread_counts.add(count_blas_threads()) or eigh(matrix)
    )
    with threadpool_limits(2):
        solve()
    assert thread_counts == {1}
