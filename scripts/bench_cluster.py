"""A Ray cluster of several nodes: its utilization, the driver's share of TPE, and the autoscaler's demand.

It needs Linux with `unshare` and `ip`, and runs in network namespaces of its own.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from benchmarks.function_sweeps import (
    OPTUNA_TPE,
    SWEEP_DIRECTORY,
    create_project,
    find_gateway,
    sample_cpu,
    start_command,
)
from benchmarks.harness import BenchmarkResult, main, register_case
from benchmarks.namespace_cluster import HEAD_ADDRESS, enter_network_namespace, start_cluster

from tracking.storage.reader import MissingManifestError, SweepStorage
from tracking.storage.schema import TrialEvent

NODE_CPU_COUNTS = [16] * 4
WORKER_COUNT = sum(NODE_CPU_COUNTS)
JOB_SECONDS = 0.05
WINDOW_SECONDS = 10.0


@contextmanager
def _start_sweep(project: Path, environment: Mapping[str, str]) -> Iterator[psutil.Popen]:
    arguments = ("run", "sweep.toml", "--quiet", "--address", HEAD_ADDRESS)
    with start_command(project, *arguments, environment=environment) as process:
        yield process


def _wait_until(condition: Callable[[], object], process: psutil.Popen | None = None) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline or (process and process.poll() is not None):
            raise RuntimeError("the sweep ended or timed out before the measurement")
        time.sleep(0.5)


def _wait_for_workers(process: psutil.Popen, project: Path, worker_count: int) -> SweepStorage:
    """Wait until `worker_count` workers have each finished a job."""
    storage: SweepStorage | None = None
    workers: set[str] = set()

    def has_all_workers() -> bool:
        nonlocal storage
        with suppress(MissingManifestError):
            storage = storage or SweepStorage(project / SWEEP_DIRECTORY)
            trials = [event for event in storage.refresh() if isinstance(event, TrialEvent)]
            workers.update(node for trial in trials for node in trial.nodes)
        return len(workers) >= worker_count

    _wait_until(has_all_workers, process)
    assert storage
    return storage


def _observe_window(process: psutil.Popen, storage: SweepStorage) -> tuple[list[TrialEvent], float, str]:
    """Return the trials that end within a window, its length, and the CPU time per trial."""
    gateway = find_gateway(process)
    assert gateway
    time.sleep(3)  # the trials that were open during startup have ended by then
    first = sample_cpu(process, gateway)
    time.sleep(WINDOW_SECONDS)
    last = sample_cpu(process, gateway)
    time.sleep(2)  # until the journal has them all
    storage.refresh()
    trials = [
        trial
        for state in storage.states.values()
        for trial in state.trials.values()
        if first.time <= trial.ended < last.time
    ]
    return trials, last.time - first.time, last.format_cost(first, len(trials))


def _measure_utilization(label: str, search: dict[str, Any]) -> Iterator[BenchmarkResult]:
    with (
        start_cluster(NODE_CPU_COUNTS) as environment,
        create_project(JOB_SECONDS, search) as project,
        _start_sweep(project, environment) as process,
    ):
        storage = _wait_for_workers(process, project, WORKER_COUNT)
        trials, seconds, cpu_description = _observe_window(process, storage)
    job_count = sum(len(trial.split_indices) for trial in trials)
    # The requested sleep and not the measured one, which includes waiting for one of the real cores.
    utilization = job_count * JOB_SECONDS / (WORKER_COUNT * seconds)
    node_count = len({node.split("/")[1] for trial in trials for node in trial.nodes})
    yield BenchmarkResult(
        f"{WORKER_COUNT} workers on {node_count} nodes, per trial",
        f"50 ms jobs, {label}",
        "",
        seconds / len(trials),
        None,
        note=f"{utilization:.1%} busy; {job_count / len(trials):.1f} jobs per trial; {cpu_description}",
    )


@register_case
def utilization() -> Iterator[BenchmarkResult]:
    yield from _measure_utilization("QMC", {})


@register_case
def racing_utilization() -> Iterator[BenchmarkResult]:
    yield from _measure_utilization("QMC, racing, in_flight = 2048", {"pruner": "racing", "in_flight": 2048})


@register_case
def many_studies() -> Iterator[BenchmarkResult]:
    """The actors share the real cores, so they cannot raise the rate here. They take the driver's load."""
    for label, resources in (("in the driver", {"sampler_actors": 0}), ("in actors, by default", {})):
        with (
            start_cluster([8, 8]) as environment,
            create_project(0, OPTUNA_TPE, study_count=100, resources=resources) as project,
            _start_sweep(project, environment) as process,
        ):
            storage = _wait_for_workers(process, project, 16)
            time.sleep(12)  # past the Sobol points, and the start of the sampler actors
            trials, seconds, cpu_description = _observe_window(process, storage)
        yield BenchmarkResult(
            "16 workers on 2 nodes, per trial",
            f"100 TPE studies of instant trials, samplers {label}",
            "",
            seconds / len(trials),
            None,
            note=cpu_description,
        )


@register_case
def autoscaler_demand() -> Iterator[BenchmarkResult]:
    """A sweep that can use 1,000 workers, on 2 CPUs. `ray status` shows what an autoscaler would act on."""
    with start_cluster([2]) as environment, create_project(60, {"trials": 250}) as project:

        def count_pending_workers() -> int:
            code = (
                "from ray.autoscaler.v2.sdk import get_cluster_status as get;"
                f"demands = get({HEAD_ADDRESS!r}).resource_demands.ray_task_actor_demand;"
                "print(sum(bundle.count for demand in demands for bundle in demand.bundles_by_count))"
            )
            return int(subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment))

        with _start_sweep(project, environment) as process:
            start_time = time.monotonic()
            _wait_until(lambda: count_pending_workers() == 998, process)
            request_seconds, start_time = time.monotonic() - start_time, time.monotonic()
        _wait_until(lambda: count_pending_workers() == 0)
        note = f"998 pending workers; none {time.monotonic() - start_time:.1f} s after Ctrl-C"
    yield BenchmarkResult(
        "Autoscaler demand, from the command's start",
        "1,000 jobs on 2 CPUs",
        "",
        request_seconds,
        None,
        note=note,
    )


if __name__ == "__main__":
    if sys.platform == "linux" and shutil.which("unshare") and shutil.which("ip"):
        enter_network_namespace()
        main()
    else:
        print("skipped bench_cluster.py: it needs Linux, unshare and ip", file=sys.stderr)
