"""Assigning queued jobs to workers, in batches.

Each worker is assigned splits. With more workers than splits, several workers share a split; with fewer,
a worker has several splits. An idle worker steals jobs of another split once its idle time equals the
time to fill the cache for that split, which bounds the time lost by either waiting or stealing.
"""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from lcrc_dist.workers.protocol import EvaluateJob, Job, RefitJob

# An actor call costs about 1 ms on both sides, so a batch should be long, and longer with more workers.
_MIN_BATCH_SECONDS = 0.12
_MAX_CALLS_PER_SECOND = 300
_MAX_BATCH_SIZE = 64
_MAX_INTERLEAVED_SPLITS = 4
_MIN_COSTLY_MISS_SECONDS = 0.2

type _JobQueue = deque[tuple[int, Job]]  # of (sequence number, job)


@dataclass(eq=False)
class WorkerState:
    """What the scheduler knows about one worker."""

    assigned_splits: range = range(0)
    stolen_splits: set[int] = field(default_factory=set)
    last_split_index: int = -1
    idle_since: float | None = None
    idle_seconds: float = 0.0  # accumulated, less the cache time of the stolen splits


class Scheduler:
    """Holds one job queue per split, and one for refits."""

    def __init__(self, split_count: int) -> None:
        self.queued_count = 0
        self._workers: list[WorkerState] = []
        self._split_queues: list[_JobQueue] = [deque() for _ in range(split_count)]
        self._refit_queue: _JobQueue = deque()
        self._sequence_numbers = itertools.count()
        self._latest_numbers: dict[tuple[str, int], int] = {}  # of trials, by study id and repeat
        self._job_seconds: dict[str, float] = {}  # a moving average, by study id
        self._latest_job_seconds = math.inf
        self._cache_seconds: dict[int, float] = {}  # the time to fill the cache, by split index
        self._has_repeated_misses = False  # costly ones, which suggest that splits evict each other
        self._unbatched_keys: set[Hashable] = set()

    def add_worker(self, worker: WorkerState) -> None:
        self._workers.append(worker)
        self._assign_splits()

    def remove_worker(self, worker: WorkerState) -> None:
        # The last worker takes the removed worker's index, so that all others keep their splits.
        self._workers[self._workers.index(worker)] = self._workers[-1]
        self._workers.pop()
        self._assign_splits()

    def _assign_splits(self) -> None:
        split_count = len(self._split_queues)
        for index, worker in enumerate(self._workers):
            worker.assigned_splits = range(index % split_count, split_count, len(self._workers))

    @property
    def batch_seconds(self) -> float:
        """The target duration of a batch of short jobs."""
        return max(_MIN_BATCH_SECONDS, len(self._workers) / _MAX_CALLS_PER_SECOND)

    @property
    def target_queued_count(self) -> int:
        """The number of queued jobs that fills each worker's next two batches."""
        batch_size = min(_MAX_BATCH_SIZE, self.batch_seconds / self._latest_job_seconds)
        return math.ceil(len(self._workers) * max(1, 2 * batch_size))

    def enqueue_job(self, job: Job) -> None:
        """Queue `job` last, or first if it continues an earlier trial, which later trials may wait for."""
        if isinstance(job, EvaluateJob):
            if job.number < self._latest_numbers.get((job.study, job.repeat), 0):
                self.requeue_job(job)
                return
            self._latest_numbers[job.study, job.repeat] = job.number
        self._get_queue(job).append((next(self._sequence_numbers), job))
        self.queued_count += 1

    def requeue_job(self, job: Job) -> None:
        """Put a job that did not start back at the front of its queue."""
        self._get_queue(job).appendleft((-1, job))
        self.queued_count += 1

    def retry_unbatched(self, job: Job) -> None:
        """Requeue `job` first, as a batch of one, so that a later worker crash is attributed to it."""
        self._unbatched_keys.add(job.key)
        self.requeue_job(job)

    def cancel_jobs(self, predicate: Callable[[Job], bool]) -> None:
        for queue in (self._refit_queue, *self._split_queues):
            remaining = [entry for entry in queue if not predicate(entry[1])]
            self.queued_count -= len(queue) - len(remaining)
            queue.clear()
            queue.extend(remaining)

    def record_duration(self, job: Job, warm_seconds: float, cache_seconds: float) -> None:
        """Update the duration estimates from a job that succeeded."""
        if isinstance(job, EvaluateJob):
            seconds = max(warm_seconds, 1e-5)
            self._latest_job_seconds = (self._job_seconds.get(job.study, seconds) + seconds) / 2
            self._job_seconds[job.study] = self._latest_job_seconds
        self.record_cache_seconds(job, cache_seconds)

    def record_cache_seconds(self, job: Job, cache_seconds: float) -> None:
        """Update only the estimates of cache misses. Without `record_duration`, each batch has one job."""
        if isinstance(job, EvaluateJob):
            previous_seconds = self._cache_seconds.get(job.split_index, 0.0)
            self._cache_seconds[job.split_index] = max(previous_seconds, cache_seconds)
            self._has_repeated_misses |= min(previous_seconds, cache_seconds) > _MIN_COSTLY_MISS_SECONDS

    def estimate_seconds(self, job: Job) -> float:
        """Return the expected duration of `job`, or infinity if it is unknown or must not be batched."""
        if isinstance(job, RefitJob) or (self._unbatched_keys and job.key in self._unbatched_keys):
            return math.inf
        return self._job_seconds.get(job.study, math.inf)

    def dequeue_batch(self, worker: WorkerState, is_idle: bool = True) -> list[Job]:
        """Return the next jobs for `worker`. A busy worker only gets short jobs of its assigned splits."""
        queue, batch_seconds = self._select_assigned_queue(worker), self.batch_seconds
        if is_idle:
            queue = self._refit_queue or queue or self._select_queue_to_steal(worker)
            self._update_idle_time(worker, has_work=bool(queue))
        if not queue or not (is_idle or self.estimate_seconds(queue[0][1]) < batch_seconds):
            return []
        # At most an equal part of the queue, so that the other workers get jobs too.
        max_size = min(_MAX_BATCH_SIZE, math.ceil(self.queued_count / len(self._workers)))
        jobs: list[Job] = []
        seconds = 0.0
        while queue and len(jobs) < max_size:
            seconds += self.estimate_seconds(queue[0][1])
            if jobs and seconds > batch_seconds:
                break
            jobs.append(job := queue.popleft()[1])
            worker.last_split_index = job.split_index if isinstance(job, EvaluateJob) else -1
            queue = self._select_assigned_queue(worker)
        self.queued_count -= len(jobs)
        return jobs

    def _get_queue(self, job: Job) -> _JobQueue:
        return self._refit_queue if isinstance(job, RefitJob) else self._split_queues[job.split_index]

    def _select_assigned_queue(self, worker: WorkerState) -> _JobQueue | None:
        """Return the queue with the oldest job among the worker's assigned splits."""
        queues, splits, last_index = self._split_queues, worker.assigned_splits, worker.last_split_index
        # If the splits may not fit in the cache together, the current split's queue is emptied first.
        may_evict = len(splits) > _MAX_INTERLEAVED_SPLITS or self._has_repeated_misses
        if may_evict and last_index in splits and queues[last_index]:
            return queues[last_index]
        return min((queues[index] for index in splits if queues[index]), key=_get_oldest_number, default=None)

    def _select_queue_to_steal(self, worker: WorkerState) -> _JobQueue | None:
        queues, stolen_splits = self._split_queues, worker.stolen_splits
        idle_seconds = worker.idle_seconds + (
            time.monotonic() - worker.idle_since if worker.idle_since else 0
        )
        candidates = [
            index
            for index, cache_seconds in self._cache_seconds.items()
            if queues[index] and (index in stolen_splits or cache_seconds <= idle_seconds)
        ]
        if not candidates:
            return None
        index = min(
            candidates, key=lambda each: (each not in stolen_splits, _get_oldest_number(queues[each]))
        )
        if index not in stolen_splits:
            stolen_splits.add(index)
            worker.idle_seconds -= self._cache_seconds[index]
        return queues[index]

    @staticmethod
    def _update_idle_time(worker: WorkerState, has_work: bool) -> None:
        now = time.monotonic()
        worker.idle_seconds += now - (worker.idle_since or now)
        worker.idle_since = None if has_work else now


def _get_oldest_number(queue: _JobQueue) -> int:
    return queue[0][0]
