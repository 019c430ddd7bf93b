"""Inline searches in two threads, of which the first to start is also the first to end."""

import logging
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import sweeps
from tests.support.interrupted_models import HookedClassifier
from tests.support.sweep_helpers import make_blobs, make_small_sweep, wait_until

TIMEOUT_SECONDS = 60


def get_blas_thread_counts():
    """Another test may have loaded a BLAS that was built without threads, as SCS has."""
    return {each["num_threads"] for each in threadpool_info() if each.get("threading_layer") == "pthreads"}


@pytest.fixture
def run_sweep(tmp_path):
    def run_sweep(name):
        sweep = make_small_sweep(
            name=name, model={"kind": "tests.support.interrupted_models:HookedClassifier"}
        )
        return sweeps.run(sweep, tmp_path, executor="inline", quiet=name == "first")

    return run_sweep


def fit_search(name):
    search = sweeps.SweepSearchCV(HookedClassifier(), {"strategy": ["prior"]}, cv=2, executor="inline")
    return search.fit(*make_blobs())


def overlap_searches(search, during_both=lambda: None, in_fit=lambda name: None):
    """Pause each search in its first fit, and call `during_both`. Then let them end in order."""

    def run_search(name, paused, resumed):
        def pause_fit():
            paused.set()
            assert resumed.wait(TIMEOUT_SECONDS)
            in_fit(name)

        threading.current_thread().fit_hook = pause_fit
        return search(name)

    with ThreadPoolExecutor(2) as pool:
        runs = []
        for name in ("first", "second"):
            paused, resumed = threading.Event(), threading.Event()
            runs.append((resumed, pool.submit(run_search, name, paused, resumed)))
            wait_until(lambda paused=paused: paused.is_set() or runs[-1][1].done())
        during_both()
        return [resumed.set() or future.result() for resumed, future in runs]


def test_the_callers_warnings_are_shown_during_and_after_the_searches(recwarn):
    fit_search("imports")  # libraries add filters as they load
    filters = list(warnings.filters)
    overlap_searches(fit_search, during_both=lambda: warnings.warn("during", stacklevel=1))
    warnings.warn("after", stacklevel=1)
    assert [str(each.message) for each in recwarn] == ["during", "after"]
    assert warnings.filters == filters


def test_a_jobs_warning_is_reported_once_by_its_own_sweep(run_sweep, capsys):
    overlap_searches(run_sweep, in_fit=lambda name: warnings.warn(f"from {name}", stacklevel=1))
    lines = [line for line in capsys.readouterr().err.splitlines() if "UserWarning" in line]
    assert ["from first" in line for line in lines] == [True, False]
    assert "from second" in lines[1]


def test_the_blas_limit_holds_until_the_last_search_ends():
    thread_counts = []
    with ThreadPoolExecutor(1) as pool:  # threadpoolctl ignores other threads while the setter is alive
        limiter = pool.submit(threadpool_limits, 2).result()
    try:
        overlap_searches(fit_search, in_fit=lambda _: thread_counts.append(get_blas_thread_counts()))
        assert (thread_counts, get_blas_thread_counts()) == ([{1}, {1}], {2})
    finally:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(limiter.restore_original_limits).result()


def test_each_sweep_keeps_its_verbosity_and_the_logger_is_restored(run_sweep, capsys):
    logger = logging.getLogger("lcrc")
    settings = logger.level, logger.propagate, list(logger.handlers)
    overlap_searches(run_sweep)
    assert capsys.readouterr().err.count("1/1 trials") == 1
    assert (logger.level, logger.propagate, logger.handlers) == settings
