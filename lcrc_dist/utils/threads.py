"""BLAS thread limits.

BLAS threads busy-wait for each other. If one of them has no core, because of other processes or because NumPy
and SciPy each bundle their own BLAS, a short call takes many times as long as with a single thread.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import NamedTuple

import numpy  # noqa: F401  # threadpoolctl only finds a BLAS library that is loaded
import psutil
from threadpoolctl import ThreadpoolController

from lcrc_dist.utils.shared_context import share_context

# From this matrix order up, a call is long enough to benefit from threads.
_MIN_THREADED_ORDER = 1500
_LOAD_INTERVAL_SECONDS = 0.1


class _LoadSample(NamedTuple):
    wall_seconds: float
    available_cpu_seconds: float  # the idle time of the usable cores plus the CPU time of this process


@contextmanager
def limit_threads(thread_count: int, controller: ThreadpoolController | None = None) -> Iterator[None]:
    """Limit the libraries of `controller`, by default all. Threads may overlap in this context."""
    with _limit_process_wide_blas(), (controller or ThreadpoolController()).limit(limits=thread_count):
        yield


def limit_blas_threads(order: int) -> AbstractContextManager[object]:
    """Limit BLAS to one thread for matrices of a small `order`. For large ones, keep the user's setting."""
    return limit_threads(1, _get_blas_controller()) if order < _MIN_THREADED_ORDER else nullcontext()


@contextmanager
def adapt_blas_threads() -> Iterator[Callable[[], None]]:
    """Start with one BLAS thread, and yield a callback that the caller invokes between iterations.

    The callback sets the thread count to the number of cores that other processes have recently left unused,
    up to the user's setting.
    """
    controller = _get_blas_controller()
    max_threads = min((library.num_threads for library in controller.lib_controllers), default=1)
    if max_threads == 1:
        yield lambda: None
        return
    previous = _sample_load()

    def update_thread_count() -> None:
        nonlocal previous
        if time.monotonic() - previous.wall_seconds < _LOAD_INTERVAL_SECONDS:
            return
        current = _sample_load()
        cpu_seconds = current.available_cpu_seconds - previous.available_cpu_seconds
        core_count = int(cpu_seconds / (current.wall_seconds - previous.wall_seconds) + 0.25)
        controller.limit(limits=max(min(core_count, max_threads, _count_usable_cores()), 1))
        previous = current

    with limit_threads(1, controller):
        yield update_thread_count


@share_context
@contextmanager
def _limit_process_wide_blas() -> Iterator[None]:
    """A BLAS on pthreads has one limit per process. Other libraries have one per thread."""
    controller = _get_blas_controller().select(threading_layer="pthreads")
    limiter = controller.limit(limits=1)  # not as a context, which must exit in the thread that entered it
    try:
        yield
    finally:
        limiter.restore_original_limits()
        with controller.limit():  # threadpoolctl ignores other threads' limits until this one exits a context
            pass


def _sample_load() -> _LoadSample:
    times = psutil.cpu_times(percpu=True)
    cores = os.sched_getaffinity(0) if sys.platform == "linux" else range(len(times))
    idle_seconds = sum(core_times.idle for core, core_times in enumerate(times) if core in cores)
    return _LoadSample(time.monotonic(), idle_seconds + time.process_time())


@cache
def _count_usable_cores() -> int:
    """Return the core count within a container's CPU quota, which idle times do not show."""
    import joblib

    return joblib.cpu_count()


def _get_blas_controller() -> ThreadpoolController:
    return _find_blas_libraries("scipy.linalg" in sys.modules)


@cache
def _find_blas_libraries(is_scipy_loaded: bool) -> ThreadpoolController:
    """The search takes milliseconds, so it is repeated only once SciPy has loaded its own BLAS."""
    return ThreadpoolController().select(user_api="blas")
