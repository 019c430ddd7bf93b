"""Connecting to a running Ray cluster. This module uses only Ray's public API."""

import json
import logging
import os
import socket
from collections.abc import Sequence
from pathlib import Path

import ray

import lcrc_dist
from lcrc_dist.errors import InputError, format_error

_CONNECT_TIMEOUT_SECONDS = 10


def connect_to_cluster(address: str, upload_paths: Sequence[Path]) -> None:
    """Connect this process. The nodes receive this package and `upload_paths` through Ray."""
    _check_address(address)
    job_config = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    # A submitted Ray job may have its own py_modules, and Ray rejects a second list.
    has_modules = "py_modules" in (job_config.get("runtime_env") or {})
    modules = [str(path) for path in (Path(lcrc_dist.__file__).parent, *upload_paths)]
    try:
        ray.init(
            address=address,
            runtime_env=None if has_modules else {"py_modules": modules},
            log_to_driver=True,
            logging_level=logging.ERROR,
        )
    except Exception as error:  # Ray raises many types for an invalid token, version or address
        raise InputError(f"cannot connect to the Ray cluster at {address}: {format_error(error)}") from None


def get_node_resources() -> dict[str, dict[str, float]]:
    """Return the total resources of each live node, by node id."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def _check_address(address: str) -> None:
    """Raise InputError if nothing listens at `address`, which Ray would retry for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdigit():
        raise InputError(
            f"the Ray address must be the head node's HOST:PORT, or auto; got {address!r}. "
            "Run on a node of the cluster, or submit the sweep as a Ray job"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=_CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot connect to the Ray cluster at {address}: {error}") from None
