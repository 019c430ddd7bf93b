"""A Ray cluster on one Linux machine, with each node in a network namespace of its own.

The calling process must be in a new network namespace (`enter_network_namespace`), which has no route to
the outside. The head node runs there, and a bridge connects the other nodes to it.
"""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

HEAD_IP = "10.77.0.1"
HEAD_ADDRESS = f"{HEAD_IP}:6379"
_NAMESPACE_VARIABLE = "LCRC_BENCH_IN_NAMESPACE"
_BYTES_PER_CPU = 1_000_000_000


def enter_network_namespace() -> None:
    """Restart this script in new network and process namespaces. All its processes end with it."""
    if _NAMESPACE_VARIABLE not in os.environ:
        os.environ[_NAMESPACE_VARIABLE] = "1"
        unshare = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
        # The shell is process 1, and reaps orphans.
        os.execvp("unshare", [*unshare, "sh", "-c", '"$@"; exit $?', "sh", sys.executable, *sys.argv])
    _run_ip("link set lo up")
    _run_ip("link add bridge0 type bridge")
    _run_ip(f"address add {HEAD_IP}/24 dev bridge0")
    _run_ip("link set bridge0 up")


@contextmanager
def start_cluster(cpu_counts: list[int]) -> Iterator[dict[str, str]]:
    """Start a head without CPUs and one node per count. Yield the environment that a client needs."""
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")  # Ray then queries no cloud metadata
        environment = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # no address lookup: each node is given its address
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled://none",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_worker_niceness": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_worker_register_timeout_seconds": "600",  # many workers start on few real cores
            "OPENBLAS_NUM_THREADS": "1",
        }
        for index, cpu_count in enumerate([0, *cpu_counts]):
            _start_node(stack, index, cpu_count, environment)
        yield environment


def _start_node(stack: ExitStack, index: int, cpu_count: int, environment: dict[str, str]) -> None:
    ip_address = f"10.77.0.{index + 1}"
    command = [
        *["unshare", "--net"] * bool(index),
        sys.executable,
        "-P",
        __file__,
        ip_address,
        str(cpu_count),
    ]
    process = stack.enter_context(
        subprocess.Popen(
            command, env=os.environ | environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
    )
    assert process.stdin and process.stdout
    process.stdout.readline()  # its namespace exists
    if index:
        _run_ip(f"link add veth{process.pid} type veth peer name eth0 netns {process.pid}")
        _run_ip(f"link set veth{process.pid} master bridge0 up")
    print(file=process.stdin, flush=True)
    if "ready\n" not in process.stdout:
        raise RuntimeError(f"the node {ip_address} did not start")


def _run_ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)


def _run_node(ip_address: str, cpu_count: int) -> None:
    """Run one node until stdin is closed."""
    print(flush=True)
    sys.stdin.readline()
    is_head = ip_address == HEAD_IP
    if not is_head:
        for arguments in ("link set lo up", f"address add {ip_address}/24 dev eth0", "link set eth0 up"):
            _run_ip(arguments)
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    parameters = RayParams(
        node_ip_address=ip_address,
        num_cpus=cpu_count,
        memory=max(1, cpu_count) * _BYTES_PER_CPU,
        object_store_memory=200_000_000,
        include_dashboard=False,
        **({"gcs_server_port": 6379} if is_head else {"gcs_address": HEAD_ADDRESS}),
    )
    node = Node(parameters, head=is_head, shutdown_at_exit=False, spawn_reaper=False)
    print("ready", flush=True)
    sys.stdin.read()
    node.kill_all_processes(check_alive=False, allow_graceful=False)


if __name__ == "__main__":
    _run_node(sys.argv[1], int(sys.argv[2]))
