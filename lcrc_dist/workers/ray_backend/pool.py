"""The Ray actors of a sweep: scaling them to the cluster, sending them jobs, and replacing failed ones."""

import math
import pickle
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import ray
from ray.exceptions import ActorDiedError, OutOfMemoryError, RayActorError

from lcrc_dist.errors import InputError, SweepError
from lcrc_dist.workers.protocol import Job, JobResult, WorkerSetup
from lcrc_dist.workers.ray_backend.actor import BatchResult, SplitActor
from lcrc_dist.workers.ray_backend.cluster import get_node_resources
from lcrc_dist.workers.ray_backend.launcher import format_startup_error
from lcrc_dist.workers.ray_backend.messages import LoadRequest
from lcrc_dist.workers.resources import (
    WORKER_BYTES,
    ResourcesConfig,
    compute_worker_capacity,
    format_local_shortage,
    format_resources,
)
from lcrc_dist.workers.runner import format_timeout_error
from lcrc_dist.workers.scheduler import Scheduler, WorkerState

IDLE_TIMEOUT_SECONDS = 30.0  # after which a cluster's worker is released
_SCALE_INTERVAL_SECONDS = 1.0
_TIMEOUT_GRACE_SECONDS = 3.0  # a worker interrupts its own job, unless that is blocked in native code
_MAX_CRASHES = 3  # per job, not counting those of nodes that died
_MAX_FAILED_STARTS = 10  # consecutive, in addition to one per worker
_MAX_PRESTARTED_WORKERS = 4
_MAX_PENDING_WORKERS = 1000  # beyond the cluster's capacity. Each is a pending actor that the GCS tracks
_MAX_STARTS_PER_UPDATE = 50  # so that requesting many actors does not delay dispatching

_REMOTE_ACTOR: Any = ray.remote(SplitActor)


@dataclass(frozen=True)
class _Call:
    """An actor call that has not been processed. An actor runs its calls in order."""

    future: Future[Any]
    on_result: Callable[[Any], None]
    jobs: list[Job]


@dataclass(eq=False)
class _Worker:
    actor: Any
    node_id: str | None = None  # set once it has loaded the task
    state: WorkerState = field(default_factory=WorkerState)
    calls: deque[_Call] = field(default_factory=deque)
    last_call_time: float = 0.0  # when its current call started, or its last call ended
    baseline_bytes: int | None = None  # its memory after its first batch
    is_reused: bool = False  # whether it was started for an earlier sweep

    @property
    def is_unused(self) -> bool:
        return self.baseline_bytes is None and not self.calls


class ActorPool:
    """Its methods run in one thread. `call_soon` schedules a callback in that thread, from any other."""

    def __init__(self, is_local: bool, call_soon: Callable[[Callable[[], None]], None]) -> None:
        self._is_local, self._call_soon = is_local, call_soon
        self._workers: dict[_Worker, None] = {}  # an ordered set, including pending actors
        self._ready_workers: dict[_Worker, None] = {}
        self._process_settings: object = None
        self._task: ray.ObjectRef | None = None  # kept, so that replacement workers can load it

    @property
    def has_task(self) -> bool:
        return self._task is not None

    @property
    def ready_count(self) -> int:
        return len(self._ready_workers)

    @property
    def target_open_jobs(self) -> int:
        return self._running_count + self._scheduler.target_queued_count

    def prestart_workers(self, resources: ResourcesConfig, setup: WorkerSetup) -> None:
        self._configure(resources, setup)
        capacity = compute_worker_capacity(get_node_resources().values(), resources.get_request())
        count = resources.limit_worker_count(min(capacity, _MAX_PRESTARTED_WORKERS))
        for _ in range(count - len(self._workers)):
            self._start_worker()

    def load_task(self, request: LoadRequest, buffers: list[bytes]) -> int:
        """Start a sweep, and return how many workers fit on the nodes."""
        self._configure(request.resources, request.setup)
        self._worker_request = request.resources.get_request(request.job_bytes)
        self._nodes = get_node_resources()
        capacity = compute_worker_capacity(self._nodes.values(), self._worker_request)
        if self._is_local and not capacity:
            raise InputError(format_local_shortage(self._worker_request, *self._nodes.values()))
        # Half of a node's memory is for its workers' caches, and half for their jobs.
        half_memory_per_worker = min(
            (
                node["memory"] / (2 * count)
                for node in self._nodes.values()
                if (count := compute_worker_capacity([node], self._worker_request))
            ),
            default=math.inf,
        )
        cache_bytes = min(request.limits.cache_bytes, half_memory_per_worker)
        self._load_request, self._limits = request, replace(request.limits, cache_bytes=cache_bytes)
        memory_gb = request.resources.memory_gb
        self._max_growth_bytes = max(WORKER_BYTES, memory_gb * 1e9 if memory_gb else half_memory_per_worker)
        self._task = ray.put([np.frombuffer(buffer, np.uint8) for buffer in buffers])

        self._scheduler = Scheduler(request.split_count)
        self._result_batches: list[bytes] = []
        self._running_count = self._failed_start_count = 0
        self._crash_nodes: dict[Hashable, list[str | None]] = defaultdict(list)  # by job key
        self._jobs_for_unused_workers: deque[Job] = deque()
        self._jobs_to_isolate: deque[Job] = deque()
        self._reserved_node_id: str | None = None
        self._isolated_worker: _Worker | None = None
        self._max_worker_count = request.resources.limit_worker_count(request.max_open_jobs)
        self._target_worker_count = self._max_worker_count
        self._has_had_worker = False
        self._last_worker_time, self._next_scale_time = time.monotonic(), -math.inf
        for index, worker in enumerate(list(self._workers)):
            if index < min(self._max_worker_count, capacity):
                self._send_task(worker)
            else:
                self._remove_worker(worker)
        return capacity

    def unload_task(self) -> None:
        """End the sweep. Workers that are running its jobs are killed, and the others are kept."""
        for worker in list(self._workers):
            worker.is_reused = True
            if any(call.jobs for call in worker.calls):
                self._remove_worker(worker)
            elif worker.node_id or worker.calls:
                worker.actor.unload_task.remote()
                worker.calls.clear()
                worker.node_id, worker.state = None, WorkerState()
        self._ready_workers.clear()
        self._task = None

    def kill_workers(self) -> None:
        for worker in list(self._workers):
            self._remove_worker(worker)

    def submit_jobs(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._scheduler.enqueue_job(job)

    def cancel_jobs(self, keys: set[Hashable]) -> None:
        self._scheduler.cancel_jobs(lambda job: job.key in keys)
        self._jobs_to_isolate = deque(job for job in self._jobs_to_isolate if job.key not in keys)
        self._jobs_for_unused_workers = deque(
            job for job in self._jobs_for_unused_workers if job.key not in keys
        )

    def update(self) -> None:
        """Dispatch queued jobs, and periodically enforce timeouts and scale the pool."""
        if time.monotonic() > self._next_scale_time:
            self._next_scale_time = time.monotonic() + _SCALE_INTERVAL_SECONDS
            self._kill_overdue_workers()
            self._scale_workers()
        self._dispatch_isolated_job()
        self._dispatch_jobs()

    def pop_result_batches(self) -> list[bytes]:
        batches, self._result_batches = self._result_batches, []
        return batches

    # Dispatching

    def _dispatch_jobs(self) -> None:
        scheduler = self._scheduler
        workers = [worker for worker in self._ready_workers if worker.node_id != self._reserved_node_id]
        for worker in workers:
            if self._jobs_for_unused_workers and worker.is_unused:
                self._send_batch(worker, [self._jobs_for_unused_workers.popleft()])
            elif not worker.calls and (jobs := scheduler.dequeue_batch(worker.state)):
                self._send_batch(worker, jobs)
        # A second batch hides the latency of the first one's reply, but must not wait behind a long job.
        for worker in workers if scheduler.queued_count else ():
            if len(worker.calls) == 1 and (running_jobs := worker.calls[0].jobs):
                is_short = scheduler.estimate_seconds(running_jobs[0]) < scheduler.batch_seconds
                if is_short and (jobs := scheduler.dequeue_batch(worker.state, is_idle=False)):
                    self._send_batch(worker, jobs)

    def _dispatch_isolated_job(self) -> None:
        """Run a job whose worker was killed for memory alone on a node, to find out if it was the cause.

        Ray's memory monitor does not kill the largest process, so the kill says nothing about the job.
        """
        if self._isolated_worker:
            return
        if not (self._jobs_to_isolate and self._ready_workers):
            self._reserved_node_id = None
            return
        workers = [worker for worker in self._ready_workers if worker.node_id == self._reserved_node_id]
        if not workers:
            node_ids = [worker.node_id or "" for worker in self._ready_workers]
            self._reserved_node_id = max(
                node_ids, key=lambda each: self._nodes.get(each, {}).get("memory", 0)
            )
            for worker in self._ready_workers:
                if worker.node_id == self._reserved_node_id:
                    on_result = partial(self._replace_if_grown, worker, WORKER_BYTES)
                    self._add_call(worker, worker.actor.clear_cache.remote(), on_result, [])
        elif not any(worker.calls for worker in workers):
            self._isolated_worker = workers[0]
            self._send_batch(workers[0], [self._jobs_to_isolate.popleft()])

    def _send_batch(self, worker: _Worker, jobs: list[Job]) -> None:
        reference = worker.actor.run_batch.remote(cloudpickle.dumps(jobs))
        self._add_call(worker, reference, partial(self._on_batch_result, worker, jobs), jobs)

    def _send_task(self, worker: _Worker) -> None:
        request = self._load_request
        reference = worker.actor.load_task.remote(
            self._task, self._limits, request.environment, request.working_directory, worker.is_reused
        )
        self._add_call(worker, reference, partial(self._on_task_loaded, worker), [])

    def _add_call(
        self, worker: _Worker, reference: ray.ObjectRef, on_result: Callable[[Any], None], jobs: list[Job]
    ) -> None:
        if not worker.calls:
            worker.last_call_time = time.monotonic()
        self._running_count += len(jobs)
        worker.calls.append(call := _Call(reference.future(), on_result, jobs))
        call.future.add_done_callback(lambda _: self._call_soon(partial(self._process_calls, worker)))

    # Results

    def _process_calls(self, worker: _Worker) -> None:
        while worker.calls and worker.calls[0].future.done():
            if error := worker.calls[0].future.exception():
                self._on_worker_error(worker, error)
                return
            call = worker.calls.popleft()
            self._running_count -= len(call.jobs)
            worker.last_call_time = time.monotonic()
            call.on_result(call.future.result())

    def _on_task_loaded(self, worker: _Worker, node_id: str | None) -> None:
        if node_id is None:  # its modules are stale
            self._remove_worker(worker)
            return
        worker.node_id, self._failed_start_count, self._has_had_worker = node_id, 0, True
        self._ready_workers[worker] = None
        self._scheduler.add_worker(worker.state)

    def _on_batch_result(self, worker: _Worker, jobs: list[Job], pickled_batch: bytes) -> None:
        batch: BatchResult = pickle.loads(pickled_batch)
        self._result_batches.append(batch.pickled_results)
        if worker is self._isolated_worker:
            self._isolated_worker = self._reserved_node_id = None
        for job, durations in zip(jobs, batch.durations, strict=False):
            if durations:
                self._scheduler.record_duration(job, *durations)
        if unfinished_jobs := jobs[len(batch.durations) :]:  # the worker ran out of a resource
            self._jobs_for_unused_workers.append(unfinished_jobs[0])
            self._requeue_jobs(unfinished_jobs[1:] + self._remove_worker(worker))
        elif worker.baseline_bytes is None:
            worker.baseline_bytes = batch.memory_bytes
        else:
            self._replace_if_grown(worker, self._max_growth_bytes, batch.memory_bytes)

    def _replace_if_grown(self, worker: _Worker, max_growth_bytes: float, memory_bytes: int) -> None:
        if worker.baseline_bytes is not None and memory_bytes - worker.baseline_bytes > max_growth_bytes:
            self._requeue_jobs(self._remove_worker(worker))

    def _requeue_jobs(self, jobs: list[Job]) -> None:
        for job in reversed(jobs):
            self._scheduler.requeue_job(job)

    # Failures

    def _on_worker_error(self, worker: _Worker, error: BaseException) -> None:
        if worker.node_id is None:
            self._remove_worker(worker)
            if not worker.is_reused:
                self._record_failed_start(error)
            return
        jobs, message = worker.calls[0].jobs, None
        if isinstance(error, OutOfMemoryError):
            if worker is self._isolated_worker:
                message = "out of memory: Ray killed its worker, although no other job ran on the node"
            elif len(jobs) == 1:
                self._jobs_to_isolate.append(jobs[0])
                self._requeue_jobs(self._remove_worker(worker)[1:])
                return
        elif len(jobs) == 1:
            message = self._record_crash(jobs[0], worker)
        self._abandon_worker(worker, message)

    def _kill_overdue_workers(self) -> None:
        if self._limits.trial_timeout is None:
            return
        for worker in list(self._ready_workers):
            if worker.calls and (jobs := worker.calls[0].jobs) and not worker.calls[0].future.done():
                timeout = sum(self._limits.get_timeout(job) or 0 for job in jobs) + _TIMEOUT_GRACE_SECONDS
                if time.monotonic() - worker.last_call_time > timeout:
                    message = format_timeout_error(jobs[0], self._limits) if len(jobs) == 1 else None
                    self._abandon_worker(worker, message)

    def _abandon_worker(self, worker: _Worker, error: str | None) -> None:
        """Remove `worker`. Its first job fails with `error`, if that is set. The others are retried."""
        jobs = self._remove_worker(worker)
        if error:
            now = time.time()
            self._result_batches.append(pickle.dumps([(jobs.pop(0).key, JobResult(None, error, now, now))]))
        for job in reversed(jobs):
            self._scheduler.retry_unbatched(job)

    def _record_crash(self, job: Job, worker: _Worker) -> str | None:
        """Return an error message once `job` has crashed too many workers."""
        crash_nodes, live_nodes = self._crash_nodes[job.key], get_node_resources()
        crash_nodes.append(worker.node_id)
        if sum(node_id in live_nodes for node_id in crash_nodes) < _MAX_CRASHES:
            return None
        return f"its worker died {_MAX_CRASHES} times while running it (a crash, or out of memory)"

    def _record_failed_start(self, error: BaseException) -> None:
        self._failed_start_count += 1
        was_killed = isinstance(error, RayActorError | OutOfMemoryError) and not (
            isinstance(error, ActorDiedError) and error.actor_init_failed
        )
        is_repeated = self._failed_start_count > _MAX_FAILED_STARTS + len(self._workers)
        if is_repeated or not (was_killed or self._has_had_worker):
            cause = str(error).strip().splitlines()[-1]
            if isinstance(error, OutOfMemoryError):
                cause = "its node is out of memory"
            message = f"a worker failed to load the task: {cause}"
            raise SweepError(format_startup_error(message) if self._is_local else message)

    # Scaling

    def _configure(self, resources: ResourcesConfig, setup: WorkerSetup) -> None:
        """Workers of an earlier sweep are kept only if they were started with the same settings."""
        process_settings = resources.cpus, resources.custom, setup.search_path
        if process_settings != self._process_settings:
            self.kill_workers()
        self._resources, self._setup, self._process_settings = resources, setup, process_settings

    def _scale_workers(self) -> None:
        """Request the target number of actors. Those that do not fit are the demand that autoscalers see."""
        self._nodes = get_node_resources()
        capacity = compute_worker_capacity(self._nodes.values(), self._worker_request)
        if not self._is_local:
            self._check_cluster_capacity(capacity)
            self._update_target_worker_count()
        max_count = capacity if self._is_local else capacity + _MAX_PENDING_WORKERS
        missing_count = min(self._target_worker_count, max_count) - len(self._workers)
        for _ in range(min(missing_count, _MAX_STARTS_PER_UPDATE)):
            self._send_task(self._start_worker())
        if missing_count > _MAX_STARTS_PER_UPDATE:
            self._next_scale_time = -math.inf
        if self._jobs_for_unused_workers and self.ready_count >= min(capacity, len(self._workers)):
            self._ensure_unused_worker()

    def _ensure_unused_worker(self) -> None:
        """Replace an idle worker, if the replacement that a job was waiting for took an isolated job."""
        idle_workers = [worker for worker in self._ready_workers if not worker.calls]
        if idle_workers and not any(worker.is_unused for worker in idle_workers):
            self._remove_worker(idle_workers[0])

    def _check_cluster_capacity(self, capacity: int) -> None:
        if self._ready_workers:
            self._last_worker_time = time.monotonic()
        elif not capacity and time.monotonic() - self._last_worker_time > self._resources.wait:
            raise (SweepError if self._has_had_worker else InputError)(
                f"no node of the cluster has the {format_resources(self._worker_request)} that a worker "
                f"requests. If nodes start on demand, raise resources.wait (now {self._resources.wait:g} s)"
            )

    def _update_target_worker_count(self) -> None:
        """Release idle workers and pending actors while no job is queued, and request more afterwards."""
        idle_before = time.monotonic() - IDLE_TIMEOUT_SECONDS
        idle_workers = [
            each for each in self._ready_workers if not each.calls and each.last_call_time < idle_before
        ]
        retry_count = len(self._jobs_for_unused_workers) + len(self._jobs_to_isolate)
        if idle_workers and not (self._scheduler.queued_count or retry_count):
            pending_workers = [worker for worker in self._workers if worker not in self._ready_workers]
            for worker in (*pending_workers, *idle_workers[: self.ready_count - 1]):
                self._remove_worker(worker)
            self._target_worker_count = self.ready_count
        elif not idle_workers:
            open_count = self._running_count + self._scheduler.queued_count + retry_count
            self._target_worker_count = min(
                self._max_worker_count, max(self._target_worker_count, open_count)
            )

    def _start_worker(self) -> _Worker:
        custom_resources = dict(self._resources.custom)
        actor_class = _REMOTE_ACTOR.options(
            num_cpus=self._resources.cpus,
            num_gpus=custom_resources.pop("GPU", 0),
            # A local worker may start before the memory of a job is known.
            memory=int(WORKER_BYTES) if self._is_local else self._worker_request["memory"],
            resources=custom_resources,
            scheduling_strategy="SPREAD",
            enable_task_events=False,  # reporting each call to the GCS costs CPU on both sides
        )
        self._workers[worker := _Worker(actor_class.remote(self._setup))] = None
        return worker

    def _remove_worker(self, worker: _Worker) -> list[Job]:
        """Kill `worker`, and return its unfinished jobs. The next update starts a replacement."""
        ray.kill(worker.actor)
        del self._workers[worker]
        self._next_scale_time = -math.inf
        jobs = [job for call in worker.calls for job in call.jobs]
        worker.calls.clear()
        if worker in self._ready_workers:
            del self._ready_workers[worker]
            self._scheduler.remove_worker(worker.state)
            self._running_count -= len(jobs)
            if worker is self._isolated_worker:
                self._isolated_worker = self._reserved_node_id = None
        return jobs
