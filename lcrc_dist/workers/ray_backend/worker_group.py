"""The Ray actors that run jobs, and their calls in progress. They can outlive a sweep."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray

from lcrc_dist.workers.protocol import Job, WorkerSetup
from lcrc_dist.workers.ray_backend.actor import SplitActor
from lcrc_dist.workers.resources import WORKER_BYTES, ResourcesConfig
from lcrc_dist.workers.scheduler import WorkerState

_REMOTE_ACTOR: Any = ray.remote(SplitActor)


class Call(NamedTuple):
    future: Future[Any]
    on_result: Callable[[Any], None]
    jobs: Sequence[Job] = ()


@dataclass(eq=False)
class Worker:
    actor: Any
    node_id: str | None = None  # set once it has loaded the task
    state: WorkerState = field(default_factory=WorkerState)
    calls: deque[Call] = field(default_factory=deque)  # unprocessed, in the order that the actor runs them
    last_call_time: float = 0.0  # when its current call started, or its last call ended
    baseline_bytes: int | None = None  # its memory after its first batch
    is_reused: bool = False  # whether it was started for an earlier sweep

    @property
    def is_unused(self) -> bool:
        return self.baseline_bytes is None and not self.calls

    @property
    def seconds_since_call(self) -> float:
        return time.monotonic() - self.last_call_time


class WorkerGroup:
    """Its methods run in one thread. `call_soon` schedules a callback in that thread, from any other."""

    on_error: Callable[[Worker, BaseException], None]  # set by each sweep

    def __init__(self, is_local: bool, call_soon: Callable[[Callable[[], None]], None]) -> None:
        self.is_local, self._call_soon = is_local, call_soon
        self.workers: dict[Worker, None] = {}  # an ordered set, including pending actors
        self.ready_workers: dict[Worker, None] = {}
        self._process_settings: object = None

    def configure_workers(self, resources: ResourcesConfig, setup: WorkerSetup) -> None:
        """Workers of an earlier sweep are kept only if they were started with the same settings."""
        process_settings = resources.cpus, resources.custom, setup.search_path, setup.snapshot
        if process_settings != self._process_settings:
            self.kill_workers()
        self._resources, self._setup, self._process_settings = resources, setup, process_settings

    def start_worker(self, job_bytes: int = 0) -> Worker:
        resources = self._resources.get_request(job_bytes)
        cpu_count, memory_bytes = resources.pop("CPU"), resources.pop("memory")
        actor_class = _REMOTE_ACTOR.options(
            num_cpus=cpu_count,
            num_gpus=resources.pop("GPU", 0),
            # A local worker may start before the memory of a job is known.
            memory=int(WORKER_BYTES) if self.is_local else memory_bytes,
            resources=resources,
            scheduling_strategy="SPREAD",
            enable_task_events=False,  # reporting each call to the GCS costs CPU on both sides
        )
        self.workers[worker := Worker(actor_class.remote(self._setup))] = None
        return worker

    def kill_worker(self, worker: Worker) -> None:
        ray.kill(worker.actor)
        worker.calls.clear()
        del self.workers[worker]
        self.ready_workers.pop(worker, None)

    def kill_workers(self) -> None:
        for worker in list(self.workers):
            self.kill_worker(worker)

    def unload_task(self) -> None:
        """End the sweep. Workers that are running its jobs are killed, and the others are kept."""
        for worker in list(self.workers):
            if any(call.jobs for call in worker.calls):
                self.kill_worker(worker)
            elif worker.node_id or worker.calls:
                worker.actor.unload_task.remote()
            worker.calls.clear()
            worker.node_id, worker.state, worker.is_reused = None, WorkerState(), True
        self.ready_workers.clear()
        self.on_error = lambda *_: None  # releases the sweep's task from the object store

    def add_call(self, worker: Worker, call: Call) -> None:
        if not worker.calls:
            worker.last_call_time = time.monotonic()
        worker.calls.append(call)
        call.future.add_done_callback(lambda _: self._call_soon(lambda: self._process_calls(worker)))

    def _process_calls(self, worker: Worker) -> None:
        while worker.calls and worker.calls[0].future.done():
            if error := worker.calls[0].future.exception():
                self.on_error(worker, error)
                return
            call, worker.last_call_time = worker.calls.popleft(), time.monotonic()
            call.on_result(call.future.result())
