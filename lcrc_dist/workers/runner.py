"""Running one job with the worker's cache and a timeout, and converting exceptions to results."""

import errno
import time
from functools import partial

from lcrc_dist.errors import format_error
from lcrc_dist.tasks.base import RefitResult, SplitResult, Task
from lcrc_dist.utils.cache import LRUCache
from lcrc_dist.utils.thread_warnings import record_warnings
from lcrc_dist.utils.tracebacks import format_traceback
from lcrc_dist.workers.interruptions import JobTimeout, call_with_timeout
from lcrc_dist.workers.protocol import REFIT_TIMEOUT_FACTOR, Job, JobResult, RefitJob, WorkerLimits


class JobRunner:
    """Runs the jobs of one task.

    Attributes
    ----------
    is_out_of_resources : bool
        Whether the last job failed because the process ran out of memory or file descriptors.
    """

    def __init__(self, task: Task, limits: WorkerLimits, node: str) -> None:
        self._task, self._limits, self._node = task, limits, node
        self.is_out_of_resources = False
        self.clear_cache()

    def clear_cache(self) -> None:
        self.cache = self._create_cache()

    def run(self, job: Job, max_seconds: float | None = None) -> JobResult:
        """Run `job`. It is interrupted at its timeout, or after `max_seconds` if that is earlier."""
        timeout = self._limits.get_timeout(job)
        timeout = min(filter(None, (timeout, max_seconds)), default=None)
        self.cache.start_job()
        self.is_out_of_resources = False
        value = error = traceback = None
        started = time.time()
        with record_warnings() as warnings:
            try:
                value = call_with_timeout(partial(self._call_task, job), timeout)
            except JobTimeout as exception:
                error, traceback = format_timeout_error(job, self._limits), format_traceback(exception)
                if exception.was_suppressed:  # the job may have cached a partly fitted step
                    self.clear_cache()
            except (Exception, SystemExit) as exception:  # any exception fails only this job
                error, traceback = format_error(exception), format_traceback(exception)
                self.is_out_of_resources = _is_resource_error(exception)
        warning = format_error(warnings[0]) if warnings else None
        cache_seconds = self.cache.compute_seconds
        return JobResult(value, error, started, time.time(), self._node, warning, cache_seconds, traceback)

    def _create_cache(self) -> LRUCache:
        return LRUCache(self._limits.cache_bytes, self._limits.max_cache_bytes)

    def _call_task(self, job: Job) -> SplitResult | RefitResult:
        if isinstance(job, RefitJob):
            return self._task.refit(job.params, job.repeat, self.cache.with_namespace(job.repeat, None))
        root = self.cache if job.uses_cache else self._create_cache()
        cache = root.with_namespace(job.repeat, job.split_index)
        return self._task.evaluate(job.params, job.repeat, job.split_index, cache)


def format_timeout_error(job: Job, limits: WorkerLimits) -> str:
    if limits.trial_timeout is None:
        return "timed out at search.timeout"
    setting = f"search.trial_timeout = {limits.trial_timeout:g} s"
    if isinstance(job, RefitJob):
        return f"timed out: the refit took more than {REFIT_TIMEOUT_FACTOR} times {setting}"
    return f"timed out: a split took more than {setting}"


def _is_resource_error(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, OSError) and error.errno in (errno.ENOMEM, errno.EMFILE)
    )
