"""A real Ray cluster of several nodes on loopback. A child process starts and owns its nodes."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil


@contextmanager
def create_loopback_environment():
    """Yield an environment in which an unmodified Ray stays on loopback and queries no cloud metadata."""
    # In /tmp, because Ray's socket paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        yield os.environ | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled://none",
            "RAY_worker_niceness": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }


class LocalCluster:
    def __enter__(self):
        self._cleanup = ExitStack()
        self.environment = self._cleanup.enter_context(create_loopback_environment())
        self.credentials = {name: self.environment[name] for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN")}
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        return self

    def __exit__(self, *_):
        with self._cleanup:
            kill_process_tree(psutil.Process(self._process.pid))
            self._process.communicate()

    def add_node(self, cpu_count):
        """Return the new node's id and its raylet. The first node is the head."""
        print(cpu_count, file=self._process.stdin, flush=True)
        reply = json.loads(next(line for line in self._process.stdout if line.startswith("{")))
        self.address = reply["address"]
        return reply["node_id"], psutil.Process(reply["raylet_pid"])

    def get_gcs_process(self):
        children = psutil.Process(self._process.pid).children()
        return next(process for process in children if process.name() == "gcs_server")


def kill_process_tree(root):
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _serve_node_requests():
    from ray.cluster_utils import Cluster

    cluster = Cluster(shutdown_at_exit=False)
    for line in sys.stdin:
        node = cluster.add_node(num_cpus=int(line), include_dashboard=False, wait=False)
        raylet_pid = node.all_processes["raylet"][0].process.pid
        print(
            json.dumps({"address": cluster.address, "node_id": node.node_id, "raylet_pid": raylet_pid}),
            flush=True,
        )


if __name__ == "__main__":
    _serve_node_requests()
