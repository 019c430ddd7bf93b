"""Starting a single-node Ray on this machine. Every import of Ray's private API is in this module."""

import logging
import resource
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import ray
from ray._common.utils import get_system_memory
from ray._private import accelerators, services
from ray._private.node import Node

_MEMORY_FRACTION = 0.9  # of the machine or container, for workers
_OBJECT_STORE_FRACTION = 0.2  # of a limited address space (ulimit -v), since every process maps the store
_MAX_RAYLET_WAIT_SECONDS = 1.0
_AGENTS = ("dashboard", "runtime_env")
_AGENT_PORT_FLAGS = (
    "metrics-agent-port",
    "metrics_export_port",
    "dashboard_agent_listen_port",
    "runtime_env_agent_port",
)


def get_local_resources() -> dict[str, float]:
    """Return the resources of this machine, within the limits of a container or a batch scheduler."""
    return {
        "CPU": joblib.cpu_count(),
        "memory": int(_MEMORY_FRACTION * get_system_memory()),
        "GPU": _count_gpus(),
    }


def start_local_ray(temporary_directory: Path, on_process_exit: Callable[[str], None]) -> None:
    """Start Ray and connect this process. `on_process_exit` gets the name of a Ray process that exits.

    The dashboard, autoscaler, log monitor and agents are omitted. A sweep needs none of them, they are
    most of Ray's startup time, and the dashboard queries cloud metadata addresses.
    """
    resources = get_local_resources()
    start_ray_process = services.start_ray_process

    def watch_process(process: subprocess.Popen[bytes], name: str) -> None:
        process.wait()
        on_process_exit(name)

    def start_watched_process(command: list[str], name: str, *args: Any, **options: Any) -> Any:
        info = start_ray_process(_disable_agents(command), name, *args, **options)
        threading.Thread(target=watch_process, args=(info.process, name), daemon=True).start()
        _wait_for_raylet(command, info.process)
        return info

    # This process starts no other Ray, so nothing needs the originals.
    services.start_ray_process = start_watched_process  # type: ignore[assignment]
    for method in ("start_api_server", "start_monitor", "start_log_monitor"):
        setattr(Node, method, lambda *_, **__: None)
    ray.init(
        address="local",
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.ERROR,
        num_cpus=int(resources["CPU"]),
        num_gpus=int(resources["GPU"]),
        object_store_memory=_get_object_store_bytes(resources["memory"]),
        _memory=int(resources["memory"]),
        _temp_dir=str(temporary_directory),
        _system_config={
            "enable_metrics_collection": False,
            "task_events_report_interval_ms": 0,
            "enable_pipe_based_agent_to_parent_health_check": True,
            "enable_worker_prestart": False,
            "prestart_worker_first_driver": False,
        },
    )


def _wait_for_raylet(command: list[str], process: subprocess.Popen[bytes]) -> None:
    """Ray sleeps for a second if the raylet is not ready after 0.1 s, as is common on a busy machine."""
    deadline = time.monotonic() + _MAX_RAYLET_WAIT_SECONDS
    for flag, _, path in (argument.partition("=") for argument in command):
        while flag == "--raylet_socket_name" and not Path(path).exists():
            if process.returncode is not None or time.monotonic() > deadline:
                return
            time.sleep(0.005)


def _count_gpus() -> int:
    if (manager := accelerators.get_accelerator_manager_for_resource("GPU")) is None:
        return 0
    count = manager.get_current_node_num_accelerators()
    visible_ids = manager.get_current_process_visible_accelerator_ids()
    return count if visible_ids is None else min(count, len(visible_ids))


def _get_object_store_bytes(memory_bytes: float) -> int | None:
    """Return None, for Ray's default, unless the address space is limited."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return None
    return int(_OBJECT_STORE_FRACTION * min(limit, memory_bytes))


def _disable_agents(command: list[str]) -> list[str]:
    """The raylet requires its agents, so each is replaced by a `cat` that exits with the raylet."""
    if command[0] != services.RAYLET_EXECUTABLE:
        return command
    # A later flag overrides an earlier one.
    agents = [f"--{agent}_agent_command=sh -c 'exec cat'" for agent in _AGENTS]
    return [*command, *agents, *(f"--{flag}=-1" for flag in _AGENT_PORT_FLAGS)]
