"""The driver's side of hosts: a future for each call, which the gateway's reply resolves."""

import itertools
import pickle
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import cloudpickle

from lcrc_dist.workers.protocol import HostError
from lcrc_dist.workers.ray_backend.messages import HostReply, HostRequest

# Unique in this process, because a gateway that is reused may still reply to an earlier sweep's calls.
_call_ids = itertools.count()


class HostCalls:
    """Implements `Hosts`."""

    def __init__(self, send_request: Callable[[HostRequest], None]) -> None:
        self._send_request = send_request
        self._futures: dict[int, Future[Any]] = {}  # by call id

    def call(self, host_id: int, function: Callable[[dict[Any, Any]], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            request = HostRequest(host_id, next(_call_ids), cloudpickle.dumps(function))
        except (pickle.PicklingError, TypeError) as error:
            future.set_exception(HostError(str(error)))
        else:
            self._futures[request.call_id] = future
            self._send_request(request)
        return future

    def resolve_call(self, reply: HostReply) -> None:
        if future := self._futures.pop(reply.call_id, None):
            if reply.result is None:
                future.set_exception(HostError(reply.error))
            else:
                future.set_result(pickle.loads(reply.result))
