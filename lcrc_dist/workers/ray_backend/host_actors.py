"""The gateway's side of hosts: Ray actors that run the driver's functions and keep state between them."""

import pickle
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import ray

from lcrc_dist.errors import format_error
from lcrc_dist.workers.protocol import WorkerSetup
from lcrc_dist.workers.ray_backend.actor import prepare_process
from lcrc_dist.workers.ray_backend.messages import HostReply, HostRequest


class HostActor:
    def __init__(self, setup: WorkerSetup) -> None:
        prepare_process(setup)
        self._state: dict[Any, Any] = {}

    def call(self, function: bytes) -> bytes:
        return pickle.dumps(pickle.loads(function)(self._state))


_REMOTE_HOST: Any = ray.remote(HostActor)


class HostActorPool:
    """`send_reply` is called from Ray's threads. A host that has died is not restarted: its calls fail."""

    def __init__(self, send_reply: Callable[[HostReply], None]) -> None:
        self._send_reply = send_reply
        self._actors: dict[int, Any] = {}  # by host id

    def call_host(self, request: HostRequest, setup: WorkerSetup) -> None:
        if request.host_id not in self._actors:
            # It requests no core, so that it can start while workers hold them all.
            options = {"num_cpus": 0, "scheduling_strategy": "SPREAD", "enable_task_events": False}
            self._actors[request.host_id] = _REMOTE_HOST.options(**options).remote(setup)

        def send_result(future: Future[bytes]) -> None:
            if error := future.exception():
                cause = format_error(getattr(error, "cause", None) or error)
                self._send_reply(HostReply(request.call_id, None, cause))
            else:
                self._send_reply(HostReply(request.call_id, future.result(), None))

        self._actors[request.host_id].call.remote(request.function).future().add_done_callback(send_result)

    def kill_hosts(self) -> None:
        while self._actors:
            ray.kill(self._actors.popitem()[1])
