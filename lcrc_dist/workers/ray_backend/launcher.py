"""Starting and stopping the gateway, which holds the connection to Ray for the driver.

Ray's C++ core terminates a connected process when its raylet or the GCS (Ray's metadata server) dies, and
Ray reads its settings from environment variables on import. So the gateway is a child process, and the
driver never imports Ray. Only if the user has already called `ray.init` is the gateway a thread.
"""

import atexit
import codecs
import os
import pickle
import re
import resource
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import cloudpickle
import psutil

from lcrc_dist.errors import SweepError
from lcrc_dist.workers.ray_backend.messages import ErrorReply, GatewayOptions, Reply, Request
from lcrc_dist.workers.ray_backend.processes import kill_session
from lcrc_dist.workers.resources import format_startup_error

# Ray's socket paths must be ASCII and at most 107 bytes, of which Ray needs most.
_VALID_TEMPORARY_ROOT = re.compile(r"[\w./-]{1,25}", re.ASCII)
_SOCKET_BUFFER_BYTES = 4 << 20
_DISCONNECT_TIMEOUT_SECONDS = 5.0
# Imports create no garbage, so the collector is off until `main` starts.
_GATEWAY_CODE = "import gc; gc.disable(); from lcrc_dist.workers.ray_backend.gateway import main; main()"


class Gateway:
    """The driver's end of the connection to a gateway.

    Attributes
    ----------
    nodes : list of dict or None
        The resources of each node, once the gateway has connected to Ray.
    is_usable : bool
        False after an error, and after a signal interrupted a message.
    """

    output_path: Path | None = None  # where the workers of a local Ray write

    def __init__(self) -> None:
        sockets = socket.socketpair()
        for each in sockets:
            each.setblocking(True)  # whatever socket.setdefaulttimeout says
            with suppress(OSError):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER_BYTES)
        self._connection, self._gateway_connection = (Connection(each.detach()) for each in sockets)
        self.nodes: list[dict[str, float]] | None = None
        self.is_usable = True

    def send_request(self, request: Request | GatewayOptions, *buffers: bytes | memoryview) -> None:
        message = cloudpickle.dumps(request)
        self.is_usable = False
        try:
            for buffer in (message, *buffers):
                self._connection.send_bytes(buffer)
        except ConnectionError:
            while True:  # until the gateway's last reply or the end of the connection raises
                self.receive_reply(None)
        self.is_usable = True

    def receive_reply(self, timeout: float | None) -> Reply | None:
        """Return the next reply, or None after `timeout` seconds. Raises the error of an ErrorReply."""
        if not self._connection.poll(timeout):
            return None
        self.is_usable = False
        try:
            reply = pickle.loads(self._connection.recv_bytes())
        except EOFError, OSError:
            raise SweepError(self._format_disconnect()) from None
        if isinstance(reply, ErrorReply):
            raise reply.error
        self.is_usable = True
        return reply

    def read_output(self) -> str:
        """Return what the workers have printed since the last call."""
        return ""

    def close(self) -> None:
        self.is_usable = False
        self._connection.close()

    def _format_disconnect(self) -> str:
        return "the connection to Ray was lost. Finished trials are kept: run again to continue"


class GatewayThread(Gateway):
    """A gateway that uses this process's existing connection to Ray."""

    def __init__(self) -> None:
        from lcrc_dist.workers.ray_backend.gateway import serve_connected_ray

        super().__init__()
        self._thread = threading.Thread(
            target=serve_connected_ray, args=(self._gateway_connection,), name="lcrc-gateway", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        super().close()
        self._thread.join(_DISCONNECT_TIMEOUT_SECONDS)


class GatewayProcess(Gateway):
    """A gateway that connects to the cluster at `address`, or starts a local Ray if that is None."""

    def __init__(self, address: str | None, upload_paths: tuple[Path, ...]) -> None:
        super().__init__()
        self._address, self._owner_pid = address, os.getpid()
        self._initial_environment, self._changed_names = dict(os.environ), set[str]()
        root = tempfile.gettempdir()
        self._directory = Path(
            tempfile.mkdtemp(prefix="lcrc", dir=root if _VALID_TEMPORARY_ROOT.fullmatch(root) else "/tmp")
        )
        output_path = self._directory / "output.log"
        self.output_path = None if address else output_path
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with self._gateway_connection, output_path.open("ab") as output:
            self._output = output_path.open("r+b", buffering=0)
            descriptor = self._gateway_connection.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _GATEWAY_CODE, str(descriptor)],
                env=_create_environment(address),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[descriptor],
                start_new_session=True,  # identifies Ray's processes, and keeps Ctrl-C from them
            )
        atexit.register(self.close)
        self.send_request(GatewayOptions(address, upload_paths, self._directory))

    @property
    def is_owned(self) -> bool:
        """False in a forked copy of the process that started the gateway."""
        return os.getpid() == self._owner_pid

    def get_environment_changes(self) -> dict[str, str | None]:
        """Return the current value of each variable that has ever differed from its value at the start."""
        self._changed_names.update(name for name, _ in os.environ.items() ^ self._initial_environment.items())
        return {name: os.environ.get(name) for name in self._changed_names}

    def read_output(self) -> str:
        return "" if self._output.closed else self._decoder.decode(self._output.read())

    def enter_idle_state(self) -> None:
        """Discard the last sweep's output, and record the processes that `is_reusable` checks."""
        self._output.seek(0)
        self._output.truncate()
        self._ray_processes: list[psutil.Process] = []
        with suppress(psutil.NoSuchProcess):
            self._ray_processes = psutil.Process(self._process.pid).children()

    @property
    def is_reusable(self) -> bool:
        """Whether an idle gateway and its Ray are still running. It sends a reply only to report an error."""
        with suppress(psutil.NoSuchProcess):
            are_alive = all(process.status() != psutil.STATUS_ZOMBIE for process in self._ray_processes)
            return self.is_owned and are_alive and not self._connection.poll()
        return False

    def disconnect(self) -> None:
        """Stop the workers. Their last output can still be read."""
        super().close()
        if self._process.returncode is None:
            if self._address:  # let the gateway kill its actors and disconnect from the cluster
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_DISCONNECT_TIMEOUT_SECONDS)
            kill_session(self._process.pid)
            self._process.wait()

    def close(self) -> None:
        if self.is_owned:
            self.disconnect()
            self._output.close()
            shutil.rmtree(self._directory, ignore_errors=True)
            atexit.unregister(self.close)

    def _format_disconnect(self) -> str:
        if self.nodes is not None:
            return super()._format_disconnect()
        last_lines = self.read_output().strip().splitlines()[-1:]
        return format_startup_error("".join(last_lines) or "its process was killed")


def _create_environment(address: str | None) -> dict[str, str]:
    defaults = {
        "RAY_DEDUP_LOGS": "0",
        "RAY_COLOR_PREFIX": "0",
        "RAY_gcs_rpc_server_reconnect_timeout_s": "10",  # Ray's default is 60
        "RAY_worker_niceness": "0",  # Ray's default of 15 starves the workers on a busy machine
    }
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        defaults["MALLOC_ARENA_MAX"] = "1"  # each arena reserves 64 MB, and Ray has many threads
    overrides = {
        "PYTHONPATH": os.pathsep.join(get_search_path()),
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or Ray uploads the working directory under `uv run`
        "OMP_NUM_THREADS": "1",  # a worker raises both to resources.cpus
        "OPENBLAS_NUM_THREADS": "1",
    }
    if address is None or address.startswith(("127.", "localhost:", "[::1]")):
        overrides["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this restricts Ray to loopback
    if address is None:
        overrides |= {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
        }
    return defaults | dict(os.environ) | overrides


def get_search_path() -> tuple[str, ...]:
    """Return `sys.path` with absolute entries."""
    return tuple(str(Path(entry).absolute()) for entry in sys.path)
