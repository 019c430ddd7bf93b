"""One sweep on Ray's workers: loading its task, and handling crashes and timeouts."""

import math
import time
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np
import ray
from ray.exceptions import OutOfMemoryError

from lcrc_dist.workers.protocol import Job
from lcrc_dist.workers.ray_backend.cluster import get_node_resources
from lcrc_dist.workers.ray_backend.dispatcher import Dispatcher
from lcrc_dist.workers.ray_backend.memory_recovery import JobIsolation, LeakRecovery
from lcrc_dist.workers.ray_backend.messages import LoadRequest
from lcrc_dist.workers.ray_backend.scaling import Scaler
from lcrc_dist.workers.ray_backend.worker_group import Call, Worker, WorkerGroup
from lcrc_dist.workers.resources import WORKER_BYTES
from lcrc_dist.workers.runner import format_timeout_error

_SCALE_INTERVAL_SECONDS = 1.0
_MAX_STARTS_PER_UPDATE = 50  # so that requesting many actors does not delay dispatching
_TIMEOUT_GRACE_SECONDS = 3.0  # a worker interrupts its own job, unless that is blocked in native code
_MAX_CRASHES = 3  # per job, not counting those of nodes that died


class ActorPool:
    def __init__(self, group: WorkerGroup, request: LoadRequest, buffers: list[bytes]) -> None:
        group.configure_workers(request.resources, request.setup)
        self._group, self._request, self.scaler = group, request, Scaler(group, request)
        # Half of a node's memory is for its workers' caches, and half for their jobs.
        half_memory, memory_gb = self.scaler.compute_memory_per_worker() / 2, request.resources.memory_gb
        self._limits = replace(request.limits, max_cache_bytes=half_memory)
        self._task = ray.put([np.frombuffer(buffer, np.uint8) for buffer in buffers])
        self.dispatcher = Dispatcher(group, request.split_count)
        self._leaks = LeakRecovery(self.dispatcher, max(WORKER_BYTES, (memory_gb or 0) * 1e9 or half_memory))
        self.dispatcher.on_batch_result, group.on_error = self._leaks.check_worker, self._on_error
        self._isolation = JobIsolation(self.dispatcher)
        self._crash_nodes: dict[Hashable, list[str | None]] = defaultdict(list)  # by job key
        self._next_scale_time, self._requested_count = -math.inf, 0
        for worker in list(group.workers)[min(self.scaler.target_count, self.scaler.capacity) :]:
            group.kill_worker(worker)
        for worker in group.workers:
            self._send_task(worker)

    def cancel_jobs(self, keys: set[Hashable]) -> None:
        self.dispatcher.scheduler.cancel_jobs(lambda job: job.key in keys)
        for jobs in (self._leaks.jobs, self._isolation.jobs):
            jobs[:] = [job for job in jobs if job.key not in keys]

    def update(self) -> None:
        """Dispatch queued jobs. Enforce timeouts and scale periodically, and when a worker is missing."""
        if time.monotonic() > self._next_scale_time or len(self._group.workers) < self._requested_count:
            self._next_scale_time = time.monotonic() + _SCALE_INTERVAL_SECONDS
            self._kill_overdue_workers()
            self._scale_workers()
        self._isolation.dispatch_job()
        workers = [each for each in self._group.ready_workers if each.node_id != self._isolation.node_id]
        self._leaks.dispatch_jobs(workers)
        self.dispatcher.dispatch_jobs(workers)

    def _scale_workers(self) -> None:
        queued_count = self.dispatcher.scheduler.queued_count + len(self._leaks.jobs + self._isolation.jobs)
        for worker in self.scaler.select_surplus_workers(self.dispatcher.running_count, queued_count):
            self.dispatcher.remove_worker(worker)
        self._requested_count = self.scaler.compute_worker_count()
        for _ in range(min(self._requested_count - len(self._group.workers), _MAX_STARTS_PER_UPDATE)):
            self._send_task(self._group.start_worker(self._request.job_bytes))
        if len(self._group.ready_workers) >= min(self.scaler.capacity, len(self._group.workers)):
            self._leaks.ensure_unused_worker()

    def _send_task(self, worker: Worker) -> None:
        settings = self._limits, self._request.environment, self._request.working_directory
        reference = worker.actor.load_task.remote(self._task, *settings, worker.is_reused)
        self._group.add_call(worker, Call(reference.future(), partial(self._on_task_loaded, worker)))

    def _on_task_loaded(self, worker: Worker, node_id: str | None) -> None:
        if node_id is None:  # its modules are stale
            self._group.kill_worker(worker)
            return
        worker.node_id, self._group.ready_workers[worker] = node_id, None
        self.scaler.record_start()
        self.dispatcher.scheduler.add_worker(worker.state)

    def _on_error(self, worker: Worker, error: BaseException) -> None:
        jobs = worker.calls[0].jobs
        if worker.node_id is None:
            self._group.kill_worker(worker)
            if not worker.is_reused:
                self.scaler.record_failed_start(error)
        elif len(jobs) == 1 and isinstance(error, OutOfMemoryError):
            self._isolation.handle_memory_kill(worker)
        else:
            message = self._record_crash(jobs[0], worker) if len(jobs) == 1 else None
            self.dispatcher.abandon_worker(worker, message)

    def _record_crash(self, job: Job, worker: Worker) -> str | None:
        """Return an error message once `job` has crashed too many workers."""
        crash_nodes, live_nodes = self._crash_nodes[job.key], get_node_resources()
        crash_nodes.append(worker.node_id)
        if sum(node_id in live_nodes for node_id in crash_nodes) < _MAX_CRASHES:
            return None
        return f"its worker died {_MAX_CRASHES} times while running it (a crash, or out of memory)"

    def _kill_overdue_workers(self) -> None:
        for worker in list(self._group.ready_workers) if self._limits.trial_timeout else ():
            if worker.calls and (jobs := worker.calls[0].jobs) and not worker.calls[0].future.done():
                timeout = sum(self._limits.get_timeout(job) or 0 for job in jobs) + _TIMEOUT_GRACE_SECONDS
                if worker.seconds_since_call > timeout:
                    message = format_timeout_error(jobs[0], self._limits) if len(jobs) == 1 else None
                    self.dispatcher.abandon_worker(worker, message)
