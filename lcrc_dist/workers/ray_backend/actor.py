"""The Ray actor that runs jobs in a worker process."""

import gc
import os
import pickle
import signal
import socket
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import ray
from threadpoolctl import threadpool_limits

from lcrc_dist.errors import InputError
from lcrc_dist.workers.protocol import WorkerLimits, WorkerSetup
from lcrc_dist.workers.runner import JobRunner

# Libraries read these when they load. The last is the CPU count that joblib uses for n_jobs=-1.
_THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)


class BatchResult(NamedTuple):
    """The results of a batch. They cover only its first jobs if the worker ran out of a resource."""

    pickled_results: bytes  # a list of (job key, JobResult), which only the driver unpickles
    durations: list[tuple[float, float] | None]  # (warm_seconds, cache_seconds), or None for a failed job
    memory_bytes: int  # the process's private memory, without its cache


def call_function(function: bytes) -> bytes:
    """The Ray task of a CallRequest."""
    try:
        return pickle.dumps(pickle.loads(function)())
    except InputError as error:
        return pickle.dumps(error)


def prepare_process(setup: WorkerSetup) -> None:
    # Ray's handler raises SystemExit in the job, which would fail or catch it. A dead worker's job reruns.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _set_thread_variables(setup.thread_count)
    if setup.output_path:  # a local worker resolves imports exactly as the driver does
        sys.path[:0] = setup.search_path
    else:
        sys.path.extend(setup.search_path)
    sys.meta_path.insert(0, setup.snapshot)
    gc.disable()  # imports create many objects and no garbage
    for module in setup.modules:
        import_module(module)
    gc.freeze()
    gc.enable()


class SplitActor:
    """Holds a task and the cache of its splits, and runs batches of jobs."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._setup, self._start_time, self._process = setup, time.time(), psutil.Process()
        self._has_run_job = False
        prepare_process(setup)

    def load_task(
        self,
        buffers: list[np.ndarray],
        limits: WorkerLimits,
        environment: dict[str, str | None],
        working_directory: Path | None,
        is_reused: bool,
    ) -> str | None:
        """Unpickle the task, whose arrays stay in the node's shared memory, and return the node's id.

        Returns None if this worker `is_reused` from an earlier sweep, and one of its modules was edited.
        """
        if is_reused and self._has_edited_module():
            return None
        for name, value in environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        _set_thread_variables(self._setup.thread_count)
        if working_directory:
            os.chdir(working_directory)
        if self._setup.output_path:
            _redirect_output(self._setup.output_path)
        task, main_objects = pickle.loads(buffers[0].data, buffers=buffers[1:])
        vars(sys.modules["__main__"]).update(main_objects)
        threadpool_limits(limits.thread_count)
        node_id = ray.get_runtime_context().get_node_id()
        self._runner = JobRunner(task, limits, f"{socket.gethostname()}/{node_id[:6]}/{os.getpid()}")
        return node_id

    def unload_task(self) -> None:
        with suppress(AttributeError):  # `load_task` may have returned None
            del self._runner

    def run_batch(self, pickled_jobs: bytes) -> bytes:
        """Return a pickled BatchResult. Plain pickle is several times faster than Ray's serializer."""
        results = []
        for job in pickle.loads(pickled_jobs):
            result = self._runner.run(job)
            if self._runner.is_out_of_resources and self._has_run_job:
                break  # earlier jobs may have leaked the resource, so a new worker must retry this job
            self._has_run_job = True
            results.append((job.key, result))
        durations = [None if each.error else (each.warm_seconds, each.cache_seconds) for _, each in results]
        return pickle.dumps(BatchResult(pickle.dumps(results), durations, self._measure_memory()))

    def clear_cache(self) -> int:
        """Return the process's private memory in bytes, after clearing the cache."""
        self._runner.clear_cache()
        gc.collect()
        return self._measure_memory()

    def _measure_memory(self) -> int:
        memory = self._process.memory_info()
        return memory.rss - getattr(memory, "shared", 0) - self._runner.cache.total_bytes

    def _has_edited_module(self) -> bool:
        for module in list(sys.modules.values()):
            # Through __dict__, because a lazy module would import on attribute access.
            if path := getattr(module, "__dict__", {}).get("__file__"):
                with suppress(OSError):
                    if os.stat(path).st_ctime > self._start_time:  # noqa: PTH116 (thousands of files)
                        return True
        return False


def _set_thread_variables(thread_count: int) -> None:
    os.environ.update(dict.fromkeys(_THREAD_COUNT_VARIABLES, str(thread_count)))


def _redirect_output(path: Path) -> None:
    """Append stdout and stderr to `path`, including what native code and child processes write."""
    with path.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(file.fileno(), stream.fileno())
