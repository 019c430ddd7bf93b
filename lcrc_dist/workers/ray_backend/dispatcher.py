"""Sending a sweep's jobs to workers, and retrying those of a worker that is removed."""

import pickle
import time
from collections.abc import Callable
from functools import partial

import cloudpickle

from lcrc_dist.workers.protocol import Job, JobResult
from lcrc_dist.workers.ray_backend.actor import BatchResult
from lcrc_dist.workers.ray_backend.worker_group import Call, Worker, WorkerGroup
from lcrc_dist.workers.scheduler import Scheduler


class Dispatcher:
    on_batch_result: Callable[[Worker, list[Job], int], None]  # with the jobs not run, and its memory

    def __init__(self, group: WorkerGroup, split_count: int) -> None:
        self.group, self.scheduler = group, Scheduler(split_count)
        self.result_batches: list[bytes] = []
        self.running_count = 0

    def dispatch_jobs(self, workers: list[Worker]) -> None:
        scheduler = self.scheduler
        for worker in workers:
            if not worker.calls and (jobs := scheduler.dequeue_batch(worker.state)):
                self.send_batch(worker, jobs)
        # A second batch hides the latency of the first one's reply, but must not wait behind a long job.
        for worker in workers if scheduler.queued_count else ():
            if len(worker.calls) == 1 and (running_jobs := worker.calls[0].jobs):
                is_short = scheduler.estimate_seconds(running_jobs[0]) < scheduler.batch_seconds
                if is_short and (jobs := scheduler.dequeue_batch(worker.state, is_idle=False)):
                    self.send_batch(worker, jobs)

    def send_batch(self, worker: Worker, jobs: list[Job]) -> None:
        future = worker.actor.run_batch.remote(cloudpickle.dumps(jobs)).future()
        self.group.add_call(worker, Call(future, partial(self._record_batch, worker, jobs), jobs))
        self.running_count += len(jobs)

    def remove_worker(self, worker: Worker) -> list[Job]:
        """Kill `worker`, and return its unfinished jobs."""
        jobs = [job for call in worker.calls for job in call.jobs]
        self.running_count -= len(jobs)
        if worker.node_id:
            self.scheduler.remove_worker(worker.state)
        self.group.kill_worker(worker)
        return jobs

    def requeue_jobs(self, jobs: list[Job]) -> None:
        for job in reversed(jobs):
            self.scheduler.requeue_job(job)

    def abandon_worker(self, worker: Worker, error: str | None) -> None:
        """Remove `worker`. Its first job fails with `error`, if that is set. The others are retried."""
        jobs = self.remove_worker(worker)
        if error:
            now = time.time()
            self.result_batches.append(pickle.dumps([(jobs.pop(0).key, JobResult(None, error, now, now))]))
        for job in reversed(jobs):
            self.scheduler.retry_unbatched(job)

    def _record_batch(self, worker: Worker, jobs: list[Job], pickled_batch: bytes) -> None:
        batch: BatchResult = pickle.loads(pickled_batch)
        self.result_batches.append(batch.pickled_results)
        self.running_count -= len(jobs)
        for job, durations in zip(jobs, batch.durations, strict=False):
            if durations:
                self.scheduler.record_duration(job, *durations)
        self.on_batch_result(worker, jobs[len(batch.durations) :], batch.memory_bytes)
