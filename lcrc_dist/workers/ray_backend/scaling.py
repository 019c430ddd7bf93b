"""Deciding how many workers a sweep has, and when it fails because none can start."""

import math
import time

from ray.exceptions import ActorDiedError, OutOfMemoryError, RayActorError

from lcrc_dist.errors import InputError, SweepError
from lcrc_dist.workers import resources
from lcrc_dist.workers.ray_backend.cluster import get_node_resources
from lcrc_dist.workers.ray_backend.messages import LoadRequest, PrestartRequest
from lcrc_dist.workers.ray_backend.worker_group import Worker, WorkerGroup

IDLE_TIMEOUT_SECONDS = 30.0  # after which a cluster's worker is released
_MAX_FAILED_STARTS = 10  # consecutive, in addition to one per worker
_MAX_PRESTARTED_WORKERS = 4
_MAX_PENDING_WORKERS = 1000  # beyond the cluster's capacity. Each is a pending actor that the GCS tracks


def prestart_workers(group: WorkerGroup, request: PrestartRequest) -> None:
    group.configure_workers(request.resources, request.setup)
    nodes, config = get_node_resources().values(), request.resources
    capacity = resources.compute_worker_capacity(nodes, config.get_request())
    for _ in range(config.limit_worker_count(min(capacity, _MAX_PRESTARTED_WORKERS)) - len(group.workers)):
        group.start_worker()


class Scaler:
    def __init__(self, group: WorkerGroup, request: LoadRequest) -> None:
        self._group, self._timeout = group, request.resources.wait
        self._worker_request = request.resources.get_request(request.job_bytes)
        self._max_count = self.target_count = request.resources.limit_worker_count(request.max_open_jobs)
        self._failed_start_count, self._has_had_worker = 0, False
        self._last_worker_time = time.monotonic()
        nodes = get_node_resources().values()
        self.capacity = resources.compute_worker_capacity(nodes, self._worker_request)
        if group.is_local and not self.capacity:
            raise InputError(resources.format_local_shortage(self._worker_request, *nodes))

    def compute_memory_per_worker(self) -> float:
        """Return the bytes per worker on the node that has the least."""
        nodes, request = get_node_resources().values(), self._worker_request
        counts = [(node, resources.compute_worker_capacity([node], request)) for node in nodes]
        return min((node["memory"] / count for node, count in counts if count), default=math.inf)

    def compute_worker_count(self) -> int:
        """Return how many actors to request. Those beyond `capacity` are the demand that autoscalers see."""
        self.capacity = resources.compute_worker_capacity(get_node_resources().values(), self._worker_request)
        if self._group.ready_workers or self._group.is_local:
            self._last_worker_time = time.monotonic()
        elif not self.capacity and time.monotonic() - self._last_worker_time > self._timeout:
            raise (SweepError if self._has_had_worker else InputError)(
                f"no node of the cluster has the {resources.format_resources(self._worker_request)} that a "
                f"worker requests. If nodes start on demand, raise resources.wait (now {self._timeout:g} s)"
            )
        return min(self.target_count, self.capacity + (0 if self._group.is_local else _MAX_PENDING_WORKERS))

    def select_surplus_workers(self, running_count: int, queued_count: int) -> list[Worker]:
        """Return a cluster's idle and pending workers while no job is queued, and update `target_count`."""
        ready = self._group.ready_workers
        idle = [each for each in ready if not each.calls and each.seconds_since_call > IDLE_TIMEOUT_SECONDS]
        if not idle:
            self.target_count = min(self._max_count, max(self.target_count, running_count + queued_count))
        elif not (queued_count or self._group.is_local):
            self.target_count = max(1, len(ready) - len(idle))
            return [each for each in self._group.workers if each not in ready] + idle[: len(ready) - 1]
        return []

    def record_start(self) -> None:
        self._failed_start_count, self._has_had_worker = 0, True

    def record_failed_start(self, error: BaseException) -> None:
        self._failed_start_count += 1
        was_killed = isinstance(error, RayActorError | OutOfMemoryError) and not (
            isinstance(error, ActorDiedError) and error.actor_init_failed
        )
        is_repeated = self._failed_start_count > _MAX_FAILED_STARTS + len(self._group.workers)
        if is_repeated or not (was_killed or self._has_had_worker):
            cause = str(error).strip().splitlines()[-1]
            if isinstance(error, OutOfMemoryError):
                cause = "its node is out of memory"
            message = f"a worker failed to load the task: {cause}"
            raise SweepError(resources.format_startup_error(message) if self._group.is_local else message)
