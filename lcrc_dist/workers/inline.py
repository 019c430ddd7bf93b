"""The executor that runs jobs in the driver's process, one at a time."""

import socket
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from lcrc_dist.tasks.base import Task
from lcrc_dist.utils.threads import limit_threads
from lcrc_dist.workers.protocol import Job, JobResult, WorkerLimits
from lcrc_dist.workers.runner import JobRunner
from lcrc_dist.workers.scheduler import Scheduler, WorkerState


class InlineExecutor:
    """Implements `Executor`. Each call of `collect` runs one job."""

    worker_count = 1
    hosts = None
    has_queue_capacity = False

    def __init__(self) -> None:
        self._cleanup = ExitStack()

    def prestart_workers(self, task_module: str) -> None:
        pass

    def map_batches(self, function: Callable[[Any], Any], batches: Iterable[Any]) -> Iterable[Any]:
        return map(function, batches)

    def load_task(self, task: Task, limits: WorkerLimits, max_open_jobs: int, job_bytes: int) -> int:
        # The same limit as on a Ray worker, because the thread count changes how sums are rounded.
        self._cleanup.enter_context(limit_threads(limits.thread_count))
        self._runner, self._deadline = JobRunner(task, limits, socket.gethostname()), limits.deadline
        self._scheduler, self._worker = Scheduler(task.split_count), WorkerState()
        self._scheduler.add_worker(self._worker)
        return 1

    def submit(self, job: Job) -> None:
        self._scheduler.enqueue_job(job)

    def cancel(self, predicate: Callable[[Job], bool]) -> None:
        self._scheduler.cancel_jobs(predicate)

    def collect(self, max_seconds: float | None = None) -> list[tuple[Job, JobResult]]:
        """A job that is interrupted after `max_seconds` or at the deadline is dropped, and has not failed."""
        deadline = min(
            filter(None, (self._deadline, max_seconds and time.monotonic() + max_seconds)), default=None
        )
        results = []
        for job in self._scheduler.dequeue_batch(self._worker):
            if deadline is None:
                results.append((job, self._runner.run(job)))
            elif (remaining_seconds := deadline - time.monotonic()) > 0:
                result = self._runner.run(job, remaining_seconds)
                if result.error is None or time.monotonic() < deadline:
                    results.append((job, result))
        for job, result in results:
            self._scheduler.record_cache_seconds(job, result.cache_seconds)
        return results

    def close(self) -> None:
        self._cleanup.close()
