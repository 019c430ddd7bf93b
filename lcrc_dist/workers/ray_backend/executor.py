"""The executor that runs jobs on Ray actors. It forwards them to a gateway, which manages the actors."""

import logging
import pickle
import sys
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lcrc_dist.errors import InputError, SweepError
from lcrc_dist.tasks.base import Task
from lcrc_dist.tasks.user_modules import UserModules
from lcrc_dist.workers.protocol import Job, JobResult, WorkerLimits, WorkerSetup
from lcrc_dist.workers.ray_backend import messages
from lcrc_dist.workers.ray_backend.batch_map import map_on_cluster
from lcrc_dist.workers.ray_backend.host_calls import HostCalls
from lcrc_dist.workers.ray_backend.launcher import Gateway, GatewayProcess, GatewayThread, get_search_path
from lcrc_dist.workers.resources import ResourcesConfig

log = logging.getLogger("lcrc")

_POLL_SECONDS = 0.1
_UNLOAD_TIMEOUT_SECONDS = 5.0

_idle_gateways: list[GatewayProcess] = []  # local Rays that `keep_alive` left running


class RayExecutor:
    """Implements `RemoteExecutor` on Ray.

    Parameters
    ----------
    address : str or None
        The cluster's HOST:PORT, or "auto". None starts a local Ray. If this process has already called
        `ray.init`, that connection is used instead.
    resources : ResourcesConfig
        What each worker requests.
    user_modules : UserModules
        The user's code, which the workers import.
    keep_alive : bool, default=False
        Whether a local Ray and its workers keep running after `close`, until the interpreter exits. The
        next executor with `keep_alive` reuses them, and replaces workers whose modules were edited.
    on_output : callable, default=None
        Called with the text that workers write to stdout and stderr. None discards it.
    host_modules : tuple of str, default=()
        The modules that hosts import as they start.
    host_packages : tuple of Path, default=()
        The directories of further packages that a cluster's nodes receive, for the functions of hosts.
    """

    def __init__(
        self,
        address: str | None,
        resources: ResourcesConfig,
        user_modules: UserModules,
        *,
        keep_alive: bool = False,
        on_output: Callable[[str], None] | None = None,
        host_modules: tuple[str, ...] = (),
        host_packages: tuple[Path, ...] = (),
    ) -> None:
        self._host_modules, self._host_packages = host_modules, host_packages
        self._address, self._resources, self._user_modules = address, resources, user_modules
        self._keep_alive, self._on_output = keep_alive, on_output
        self._is_local = address is None and not is_ray_connected()
        self._gateway: Gateway | None = None
        self._has_task = False
        self._open_jobs: dict[Hashable, Job] = {}  # submitted and not yet collected, by key
        self._unsent_jobs: list[Job] = []
        self._target_open_jobs = 0
        self._output_time = 0.0
        self.worker_count = 0
        self.hosts = HostCalls(lambda request: self._get_gateway().send_request(request))

    def connect(self) -> list[dict[str, float]]:
        """Wait until Ray is connected, and return the resources of each node."""
        self.poll_connection(None)
        return self._get_gateway().nodes or []

    def poll_connection(self, timeout: float | None = 0.0) -> bool:
        gateway = self._get_gateway()
        while gateway.nodes is None and (reply := gateway.receive_reply(timeout)):
            if isinstance(reply, messages.ConnectReply):
                gateway.nodes = reply.nodes
        return gateway.nodes is not None

    def prestart_workers(self, task_module: str) -> None:
        if self._is_local:
            self._get_gateway().send_request(
                messages.PrestartRequest(self._resources, self._create_setup(task_module))
            )
        else:
            self.connect()

    def map_batches(self, function: Callable[[Any], Any], batches: Iterable[Any]) -> Iterable[Any]:
        if self._is_local:  # this process can use all cores and the GPU, with one copy of a model
            return map(function, batches)
        return map_on_cluster(self._get_gateway(), self.connect(), function, batches)

    def load_task(self, task: Task, limits: WorkerLimits, max_open_jobs: int, job_bytes: int) -> int:
        gateway = self._get_gateway()
        buffers = self._user_modules.pickle_task(task)
        self.connect()
        local_gateway = gateway if self._is_local and isinstance(gateway, GatewayProcess) else None
        setup = self._create_setup(type(task).__module__)
        request = messages.LoadRequest(
            self._resources,
            setup,
            replace(setup, modules=self._host_modules, thread_count=1),
            limits,
            local_gateway.get_environment_changes() if local_gateway else {},
            Path.cwd() if local_gateway else None,
            task.split_count,
            max_open_jobs,
            job_bytes,
            len(buffers),
        )
        gateway.send_request(request, *buffers)
        while not isinstance(reply := gateway.receive_reply(None), messages.LoadReply):
            pass
        self._has_task = True
        self._waiting_message_time = None if self._is_local else time.monotonic() + self._resources.wait
        return reply.worker_capacity

    @property
    def has_queue_capacity(self) -> bool:
        return len(self._open_jobs) < self._target_open_jobs

    def submit(self, job: Job) -> None:
        self._open_jobs[job.key] = job
        self._unsent_jobs.append(job)

    def cancel(self, predicate: Callable[[Job], bool]) -> None:
        if keys := {key for key, job in self._open_jobs.items() if predicate(job)}:
            self._send_jobs()
            self._get_gateway().send_request(messages.CancelRequest(keys))
            for key in keys:
                del self._open_jobs[key]

    def collect(self, timeout: float = _POLL_SECONDS) -> list[tuple[Job, JobResult]]:
        self._send_jobs()
        gateway, results = self._get_gateway(), []
        while reply := gateway.receive_reply(timeout):
            timeout = 0
            if isinstance(reply, messages.HostReply):
                self.hosts.resolve_call(reply)
            elif isinstance(reply, messages.ProgressReply):
                self.worker_count, self._target_open_jobs = reply.worker_count, reply.target_open_jobs
                for batch in reply.result_batches:
                    for key, result in pickle.loads(batch):
                        if job := self._open_jobs.pop(key, None):
                            results.append((job, result))
        if time.monotonic() > self._output_time + _POLL_SECONDS:
            self._forward_output(gateway)
            self._log_waiting()
        return results

    def close(self) -> None:
        gateway, self._gateway = self._gateway, None
        if not isinstance(gateway, GatewayProcess):
            if gateway:
                gateway.close()
        elif self._keep_alive and self._is_local and _unload_task(gateway):
            self._forward_output(gateway)
            gateway.enter_idle_state()
            _idle_gateways.append(gateway)
        else:
            try:
                if not self._is_local:
                    gateway.disconnect()  # waits for the last output that Ray forwards
                self._forward_output(gateway)
            finally:
                gateway.close()

    def _get_gateway(self) -> Gateway:
        if self._gateway is None:
            if is_ray_connected():
                self._gateway = GatewayThread()
            elif self._keep_alive and self._is_local and (gateway := _pop_idle_gateway()):
                self._gateway = gateway
            else:
                self._gateway = GatewayProcess(
                    self._address, (*self._host_packages, *self._user_modules.paths)
                )
        return self._gateway

    def _create_setup(self, task_module: str) -> WorkerSetup:
        # A task class of the calling script is pickled by value.
        modules = tuple(name for name in (task_module, *self._user_modules.modules) if name != "__main__")
        search_path = get_search_path() if self._is_local else tuple(self._user_modules.directories)
        return WorkerSetup(
            modules,
            search_path,
            self._user_modules.snapshot,
            self._resources.cpus,
            self._get_gateway().output_path,
        )

    def _send_jobs(self) -> None:
        if self._unsent_jobs:
            self._get_gateway().send_request(messages.SubmitRequest(self._unsent_jobs))
            self._unsent_jobs = []

    def _forward_output(self, gateway: Gateway) -> None:
        self._output_time = time.monotonic()
        if self._has_task and self._on_output and (text := gateway.read_output()):
            self._on_output(text)

    def _log_waiting(self) -> None:
        if self.worker_count:
            self._waiting_message_time = None
        elif self._waiting_message_time and time.monotonic() > self._waiting_message_time:
            log.info("Waiting for the cluster to provide resources for a worker.")
            self._waiting_message_time = None


def is_ray_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _unload_task(gateway: Gateway) -> bool:
    """Return whether the gateway is ready for another task."""
    with suppress(InputError, SweepError):
        if gateway.is_usable and gateway.nodes is not None:
            gateway.send_request(messages.UnloadRequest())
            while reply := gateway.receive_reply(_UNLOAD_TIMEOUT_SECONDS):
                if isinstance(reply, messages.UnloadReply):
                    return True
    return False


def _pop_idle_gateway() -> GatewayProcess | None:
    with suppress(IndexError):
        while True:
            gateway = _idle_gateways.pop()
            if gateway.is_reusable:
                return gateway
            gateway.close()
    return None


def has_idle_local_ray() -> bool:
    """Return whether an executor with `keep_alive` would reuse a running Ray, and so start quickly."""
    return any(gateway.is_owned for gateway in _idle_gateways)
