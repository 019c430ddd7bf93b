"""Replacing workers that leak, and retrying the jobs that ran out of memory."""

from dataclasses import dataclass, field
from functools import partial

from lcrc_dist.workers.protocol import Job
from lcrc_dist.workers.ray_backend.cluster import get_node_resources
from lcrc_dist.workers.ray_backend.dispatcher import Dispatcher
from lcrc_dist.workers.ray_backend.worker_group import Call, Worker
from lcrc_dist.workers.resources import WORKER_BYTES


@dataclass
class LeakRecovery:
    """Replaces a worker that grew or ran out of a resource. Its job is retried on an unused worker."""

    dispatcher: Dispatcher
    max_growth_bytes: float
    jobs: list[Job] = field(default_factory=list)

    def check_worker(self, worker: Worker, unfinished_jobs: list[Job], memory_bytes: int) -> None:
        if unfinished_jobs:
            self.jobs.append(unfinished_jobs[0])
            self.dispatcher.requeue_jobs(unfinished_jobs[1:] + self.dispatcher.remove_worker(worker))
        elif worker.baseline_bytes is None:
            worker.baseline_bytes = memory_bytes
        else:
            _replace_if_grown(self.dispatcher, worker, self.max_growth_bytes, memory_bytes)

    def dispatch_jobs(self, workers: list[Worker]) -> None:
        for worker in workers:
            if self.jobs and worker.is_unused:
                self.dispatcher.send_batch(worker, [self.jobs.pop(0)])

    def ensure_unused_worker(self) -> None:
        """Replace an idle worker, if the replacement that a job was waiting for took an isolated job."""
        idle_workers = [worker for worker in self.dispatcher.group.ready_workers if not worker.calls]
        if self.jobs and idle_workers and not any(worker.is_unused for worker in idle_workers):
            self.dispatcher.remove_worker(idle_workers[0])


@dataclass
class JobIsolation:
    """Runs a job whose worker was killed for memory alone on a node, to find out if it was the cause.

    Ray's memory monitor does not kill the largest process, so the kill says nothing about the job.
    """

    dispatcher: Dispatcher
    jobs: list[Job] = field(default_factory=list)
    node_id: str | None = None  # the reserved node
    worker: Worker | None = None  # the one that runs the isolated job

    def handle_memory_kill(self, worker: Worker) -> None:
        if worker is self.worker:
            error = "out of memory: Ray killed its worker, although no other job ran on the node"
            self.dispatcher.abandon_worker(worker, error)
        else:
            job, *other_jobs = self.dispatcher.remove_worker(worker)
            self.jobs.append(job)
            self.dispatcher.requeue_jobs(other_jobs)

    def dispatch_job(self) -> None:
        dispatcher, ready_workers = self.dispatcher, self.dispatcher.group.ready_workers
        if self.worker and self.worker.calls:
            return
        if self.worker or not self.jobs:
            self.worker = self.node_id = None
        if not (self.jobs and ready_workers):
            return
        workers = [worker for worker in ready_workers if worker.node_id == self.node_id]
        if not workers:
            nodes, node_ids = get_node_resources(), [worker.node_id or "" for worker in ready_workers]
            self.node_id = max(node_ids, key=lambda each: nodes.get(each, {}).get("memory", 0))
            for worker in ready_workers:
                if worker.node_id == self.node_id:
                    future = worker.actor.clear_cache.remote().future()
                    on_result = partial(_replace_if_grown, dispatcher, worker, WORKER_BYTES)
                    dispatcher.group.add_call(worker, Call(future, on_result))
        elif not any(worker.calls for worker in workers):
            self.worker = workers[0]
            dispatcher.send_batch(self.worker, [self.jobs.pop(0)])


def _replace_if_grown(dispatcher: Dispatcher, worker: Worker, max_growth: float, memory_bytes: int) -> None:
    if worker.baseline_bytes is not None and memory_bytes - worker.baseline_bytes > max_growth:
        dispatcher.requeue_jobs(dispatcher.remove_worker(worker))
