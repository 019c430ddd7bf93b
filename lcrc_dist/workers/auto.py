"""An executor that runs jobs inline until their durations show that parallel workers repay their startup."""

import logging
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from lcrc_dist.tasks.base import Task
from lcrc_dist.workers.inline import InlineExecutor
from lcrc_dist.workers.protocol import Executor, Job, JobResult, RemoteExecutor, WorkerLimits

log = logging.getLogger("lcrc")

_REMOTE_JOB_OVERHEAD_SECONDS = 0.001


class AutoExecutor:
    """Implements `Executor`. Jobs keep running inline while the workers start.

    `create_remote` is called at most once. Its executor starts in about `startup_seconds`, and has
    `core_count` workers. The first job moves there too if it exceeds `max_first_job_seconds`.
    """

    hosts = None  # on one machine, samplers would take their cores from the workers

    def __init__(
        self,
        create_remote: Callable[[], RemoteExecutor],
        startup_seconds: float,
        core_count: int,
        expected_job_count: int,
        max_first_job_seconds: float | None = None,
    ) -> None:
        self._create_remote, self._startup_seconds = create_remote, startup_seconds
        self._core_count, self._expected_job_count = core_count, expected_job_count
        self._max_job_seconds = max_first_job_seconds if core_count > 1 else None
        self._inline = InlineExecutor()
        self._executor: Executor = self._inline
        self._remote: RemoteExecutor | None = None
        self._is_remote_loaded, self._ready_time = False, 0.0
        self._queued_jobs: dict[Hashable, Job] = {}
        self._ended_count, self._warm_seconds, self._cache_seconds = 0, 0.0, 0.0

    @property
    def _is_inline(self) -> bool:
        return self._executor is not self._remote

    @property
    def worker_count(self) -> int:
        return self._executor.worker_count

    @property
    def has_queue_capacity(self) -> bool:
        return self._executor.has_queue_capacity

    def prestart_workers(self, task_module: str) -> None:
        pass

    def map_batches(self, function: Callable[[Any], Any], batches: Iterable[Any]) -> Iterable[Any]:
        return self._executor.map_batches(function, batches)

    def load_task(self, task: Task, limits: WorkerLimits, max_open_jobs: int, job_bytes: int) -> int:
        self._load_arguments = task, limits, max_open_jobs, job_bytes
        self._executor.load_task(*self._load_arguments)
        return self._core_count

    def submit(self, job: Job) -> None:
        if self._is_inline:
            self._queued_jobs[job.key] = job
        self._executor.submit(job)

    def cancel(self, predicate: Callable[[Job], bool]) -> None:
        self._queued_jobs = {key: job for key, job in self._queued_jobs.items() if not predicate(job)}
        self._executor.cancel(predicate)

    def collect(self) -> list[tuple[Job, JobResult]]:
        if self._remote is None and self._estimate_saved_seconds() > self._startup_seconds:
            self._remote, self._ready_time = self._create_remote(), time.monotonic() + self._startup_seconds
            self._remote.prestart_workers(type(self._load_arguments[0]).__module__)
        if self._remote and self._is_inline:
            self._advance_startup(self._remote)
        ended = self._collect_first_job() if self._max_job_seconds else self._executor.collect()
        for job, result in ended if self._is_inline else ():
            self._queued_jobs.pop(job.key, None)
            self._ended_count += 1
            self._warm_seconds += result.warm_seconds
            self._cache_seconds += result.cache_seconds
        return ended

    def close(self) -> None:
        try:
            self._executor.close()
        finally:
            if self._remote and self._is_inline:
                self._remote.close()

    def _collect_first_job(self) -> list[tuple[Job, JobResult]]:
        started, max_seconds = time.monotonic(), self._max_job_seconds or 0.0
        if ended := self._inline.collect(max_seconds):
            self._max_job_seconds = None
        elif time.monotonic() >= started + max_seconds:
            self._max_job_seconds, self._remote = None, self._create_remote()
            self._remote.load_task(*self._load_arguments)
            self._switch_to_remote(self._remote)
        return ended

    def _estimate_saved_seconds(self) -> float:
        if not self._ended_count:
            return 0.0
        task, _, max_open_jobs, _ = self._load_arguments
        remaining_count = self._expected_job_count - self._ended_count
        # Cache misses recur for the splits that have not run yet, and for some later parameters.
        cache_seconds = self._cache_seconds * min(remaining_count / self._ended_count, task.split_count)
        serial_seconds = remaining_count * self._warm_seconds / self._ended_count + cache_seconds
        parallel_seconds = serial_seconds / min(self._core_count, max_open_jobs)
        return serial_seconds - parallel_seconds - remaining_count * _REMOTE_JOB_OVERHEAD_SECONDS

    def _advance_startup(self, remote: RemoteExecutor) -> None:
        """Load the task once `remote` is connected, and switch to it once a worker is ready."""
        must_wait = self._would_delay_workers()
        if not self._is_remote_loaded and (must_wait or remote.poll_connection()):
            remote.load_task(*self._load_arguments)
            self._is_remote_loaded = True
        if self._is_remote_loaded:
            remote.collect(timeout=0.0)
            if must_wait or remote.worker_count:
                self._switch_to_remote(remote)

    def _would_delay_workers(self) -> bool:
        """Return whether another inline job would cost the workers more time than the job itself takes."""
        job_seconds = (self._warm_seconds + self._cache_seconds) / self._ended_count
        remaining_seconds = max(self._ready_time - time.monotonic(), self._startup_seconds / 4)
        return (job_seconds - remaining_seconds) * self._core_count > job_seconds

    def _switch_to_remote(self, remote: RemoteExecutor) -> None:
        log.info("The remaining jobs run on Ray.")
        self._executor.close()
        self._executor = remote
        for job in self._queued_jobs.values():
            self._executor.submit(job)
        self._queued_jobs.clear()
