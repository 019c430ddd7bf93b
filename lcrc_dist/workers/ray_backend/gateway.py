"""The gateway's event loop: it applies the driver's requests to an ActorPool, and replies with results."""

import gc
import os
import pickle
import queue
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import ray

from lcrc_dist.errors import InputError, SweepError, format_error
from lcrc_dist.workers.protocol import WorkerSetup
from lcrc_dist.workers.ray_backend import messages
from lcrc_dist.workers.ray_backend.actor import call_function
from lcrc_dist.workers.ray_backend.cluster import connect_to_cluster, get_node_resources
from lcrc_dist.workers.ray_backend.dispatcher import Dispatcher
from lcrc_dist.workers.ray_backend.host_actors import HostActorPool
from lcrc_dist.workers.ray_backend.pool import ActorPool
from lcrc_dist.workers.ray_backend.processes import kill_session
from lcrc_dist.workers.ray_backend.scaling import prestart_workers
from lcrc_dist.workers.ray_backend.worker_group import WorkerGroup
from lcrc_dist.workers.resources import format_startup_error

_POLL_SECONDS = 0.1
_LOG_DELAY_SECONDS = 0.3  # Ray forwards a cluster's output by polling the workers' log files
# By default, Ray starts a new process for each GPU task, which would load its model again.
_REMOTE_CALL: Any = ray.remote(max_calls=0)(call_function)


class EventLoop:
    """Runs all callbacks in one thread. Other threads add one for each request and each finished call."""

    _host_setup: WorkerSetup  # of the current task

    def __init__(self, connection: Connection, is_local: bool) -> None:
        self._connection, self._send_lock = connection, threading.Lock()
        self._callbacks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._group = WorkerGroup(is_local, self._callbacks.put)
        self._pool: ActorPool | None = None  # of the current task
        self._hosts = HostActorPool(lambda reply: self._callbacks.put(partial(self._send_reply, reply)))
        self._last_counts = (0, 0)

    def run(self) -> None:
        """Serve the driver until it disconnects or an error occurs."""
        threading.Thread(target=self._receive_requests, daemon=True).start()
        try:
            self._send_reply(messages.ConnectReply(list(get_node_resources().values())))
            while True:
                with suppress(queue.Empty):
                    self._callbacks.get(timeout=_POLL_SECONDS)()
                for _ in range(self._callbacks.qsize()):
                    self._callbacks.get()()
                if self._pool:
                    self._pool.update()
                    self._send_progress(self._pool.dispatcher)
        except _DriverDisconnected:
            pass
        except (InputError, SweepError) as error:
            self.send_error(error)
        except Exception as error:
            traceback.print_exc()
            self.send_error(SweepError(f"Ray failed ({format_error(error)}). Run again to continue"))

    def kill_workers(self) -> None:
        self._hosts.kill_hosts()
        self._group.kill_workers()

    def send_error(self, error: InputError | SweepError) -> None:
        with suppress(_DriverDisconnected):
            self._send_reply(messages.ErrorReply(error))

    def _receive_requests(self) -> None:
        try:
            while True:
                request = pickle.loads(self._connection.recv_bytes())
                buffer_count = request.buffer_count if isinstance(request, messages.LoadRequest) else 0
                buffers = [self._connection.recv_bytes() for _ in range(buffer_count)]
                self._callbacks.put(partial(self._handle_request, request, buffers))
                del buffers  # the task's data must not stay in memory until the next request
        except EOFError, OSError:
            self._callbacks.put(partial(_raise_error, _DriverDisconnected()))
        except Exception as error:
            self._callbacks.put(partial(_raise_error, error))

    def _handle_request(self, request: messages.Request, buffers: list[bytes]) -> None:
        match request:
            case messages.SubmitRequest() if self._pool:
                for job in request.jobs:
                    self._pool.dispatcher.scheduler.enqueue_job(job)
            case messages.CancelRequest() if self._pool:
                self._pool.cancel_jobs(request.keys)
            case messages.HostRequest():
                self._hosts.call_host(request, self._host_setup)
            case messages.PrestartRequest():
                prestart_workers(self._group, request)
            case messages.LoadRequest():
                self._last_counts, self._host_setup = (0, 0), request.host_setup
                self._pool = ActorPool(self._group, request, buffers)
                self._send_reply(messages.LoadReply(self._pool.scaler.capacity))
            case messages.UnloadRequest():
                self._hosts.kill_hosts()
                self._group.unload_task()
                self._pool = None
                self._send_reply(messages.UnloadReply())
            case messages.CallRequest():
                future = _REMOTE_CALL.options(**request.options).remote(request.function).future()
                reply = partial(self._send_call_reply, request.index, future)
                future.add_done_callback(lambda _: self._callbacks.put(reply))

    def _send_call_reply(self, index: int, future: Future[bytes]) -> None:
        self._send_reply(messages.CallReply(index, future.result()))

    def _send_progress(self, dispatcher: Dispatcher) -> None:
        result_batches, dispatcher.result_batches = dispatcher.result_batches, []
        target_open_jobs = dispatcher.running_count + dispatcher.scheduler.target_queued_count
        counts = len(self._group.ready_workers), target_open_jobs
        if result_batches or counts != self._last_counts:
            self._last_counts = counts
            self._send_reply(messages.ProgressReply(result_batches, *counts))

    def _send_reply(self, reply: messages.Reply) -> None:
        try:
            with self._send_lock:
                self._connection.send_bytes(pickle.dumps(reply))
        except OSError:
            raise _DriverDisconnected from None


class _DriverDisconnected(Exception):
    """The driver closed the connection, or died."""


def _raise_error(error: Exception) -> None:
    raise error


def serve_connected_ray(connection: Connection) -> None:
    """The entry point of a gateway thread."""
    with connection:
        loop = EventLoop(connection, is_local=False)
        loop.run()
        loop.kill_workers()


def main() -> None:
    """The entry point of a gateway process. Its argument is the file descriptor of the connection."""
    gc.freeze()
    gc.enable()
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    options: messages.GatewayOptions = connection.recv()
    loop = EventLoop(connection, is_local=options.address is None)
    try:
        if options.address:
            _serve_cluster(loop, options.address, options)
        else:
            _serve_local_ray(loop, options)
    except InputError as error:
        loop.send_error(error)
    except Exception as error:
        loop.send_error(SweepError(format_startup_error(format_error(error))))
    finally:
        # The driver also does this, unless it was killed.
        kill_session(os.getpid())
        shutil.rmtree(options.temporary_directory, ignore_errors=True)
        os._exit(0)


def _serve_cluster(loop: EventLoop, address: str, options: messages.GatewayOptions) -> None:
    connect_to_cluster(address, options.upload_paths)
    loop.run()
    loop.kill_workers()
    time.sleep(_LOG_DELAY_SECONDS)
    ray.shutdown()


def _serve_local_ray(loop: EventLoop, options: messages.GatewayOptions) -> None:
    from lcrc_dist.workers.ray_backend.local import start_local_ray

    is_started = False

    def report_exit(process_name: str) -> None:
        cause = f"its {process_name} process exited"
        hint = "Finished trials are kept: run again to continue"
        loop.send_error(
            SweepError(
                f"the local Ray stopped: {cause}. {hint}" if is_started else format_startup_error(cause)
            )
        )

    start_local_ray(options.temporary_directory, report_exit)
    is_started = True
    loop.run()
