"""Sweeps on a real Ray cluster of several nodes."""

import socket
import subprocess
import sys

import pytest

from tests.support.local_cluster import LocalCluster, kill_process_tree
from tests.support.sweep_helpers import (
    CliProcess,
    create_toy_project,
    read_deterministic_results,
    run_inline,
    wait_until,
)
from tracking.storage.reader import SweepStorage

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster() as cluster:
        cluster.head_id, _ = cluster.add_node(cpu_count=1)
        yield cluster


def test_adding_and_killing_a_node_changes_no_trial(cluster, tmp_path):
    file, log = create_toy_project(tmp_path / "project"), tmp_path / "fits.log"
    directory, slow_flag = tmp_path / "lcrc-runs" / "toy", tmp_path / "slow"
    settings = ["search.trials=400", f"model.log={log}", f"model.slow_while={slow_flag}"]
    environment = cluster.credentials | {"RAY_ADDRESS": cluster.address}

    def get_node_ids():
        trials = SweepStorage(directory).states["Centroids", 0].trials.values()
        return {node.split("/")[1] for trial in trials for node in trial.nodes}

    slow_flag.touch()
    with CliProcess("run", file, cwd=tmp_path, settings=settings, env=environment) as run:
        run.wait_for_trials(directory, 1)
        second_id, raylet = cluster.add_node(cpu_count=1)
        wait_until(lambda: get_node_ids() == {cluster.head_id[:6], second_id[:6]})
        kill_process_tree(raylet)
        assert not SweepStorage(directory).states["Centroids", 0].is_search_complete
        slow_flag.unlink()
        assert run.finish() == 0, run.stderr

    assert all("py_modules" in line for line in log.read_text().splitlines()), (
        "the code should come through Ray"
    )
    assert read_deterministic_results(directory) == read_deterministic_results(
        run_inline(file, tmp_path, search__trials=400).folder
    )


SAMPLER_SOURCE = """
import os, optuna

class Sampler(optuna.samplers.TPESampler):
    def __init__(self, seed):
        super().__init__(seed=seed)

    def before_trial(self, study, trial):
        with open({log!r}, "a") as log:
            print(os.getpid(), __file__, file=log)
"""


def test_a_users_sampler_runs_in_an_actor_and_proposes_the_same_trials(tmp_path):
    file, log = create_toy_project(tmp_path / "project"), tmp_path / "proposals.log"
    (file.parent / "my_sampler.py").write_text(SAMPLER_SOURCE.format(log=str(log)))
    settings = ["search.sampler=my_sampler:Sampler", "resources.sampler_actors=1"]
    # The shared cluster may have a dead node that Ray has not noticed, and the actor could start there.
    with LocalCluster() as cluster:
        cluster.add_node(cpu_count=1)
        arguments = ("run", file, "--address", cluster.address)
        with CliProcess(*arguments, cwd=tmp_path, settings=settings, env=cluster.credentials) as run:
            assert run.finish() == 0, run.stderr
    hosted_lines = [line for line in log.read_text().splitlines() if int(line.split()[0]) != run.process.pid]
    assert len(hosted_lines) == 24, run.stderr
    assert all("py_modules" in line for line in hosted_lines)
    assert read_deterministic_results(tmp_path / "lcrc-runs" / "toy") == read_deterministic_results(
        run_inline(file, tmp_path / "inline", search__sampler="my_sampler:Sampler").folder
    )


def test_a_request_that_fits_on_no_node_is_an_error(cluster, tmp_path):
    settings = ["resources.custom.license=1", "resources.wait=1"]
    arguments = ("run", create_toy_project(tmp_path), "--address", cluster.address)
    with CliProcess(*arguments, cwd=tmp_path, settings=settings, env=cluster.credentials) as run:
        assert run.finish() == 2
    assert "no node of the cluster has" in run.stderr
    assert "1 license" in run.stderr


def test_an_invalid_token_is_an_error(cluster, tmp_path):
    credentials = cluster.credentials | {"RAY_AUTH_TOKEN": "0" * 64}
    with CliProcess(
        "check", create_toy_project(tmp_path), "--address", cluster.address, cwd=tmp_path, env=credentials
    ) as run:
        assert run.finish() == 2
    assert "token" in run.stderr.splitlines()[-1].lower()
    assert "Traceback" not in run.stderr


def test_an_address_without_a_listener_is_an_error(tmp_path):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_socket.getsockname()[1]}"
        with CliProcess("run", create_toy_project(tmp_path), "--address", address, cwd=tmp_path) as run:
            assert run.finish() == 2
    assert f"cannot connect to the Ray cluster at {address}" in run.stderr


def test_the_output_of_remote_workers_is_logged(cluster, tmp_path):
    settings = ["model.kind=my_models:Reporter", "search.trials=2"]
    arguments = ("run", create_toy_project(tmp_path), "--address", cluster.address)
    with CliProcess(*arguments, cwd=tmp_path, settings=settings, env=cluster.credentials) as run:
        assert run.finish() == 0, run.stderr
    assert "n_jobs=1 threads=[1]" in (tmp_path / "lcrc-runs" / "toy" / "workers.log").read_text()


DEMAND_SCRIPT = """
import sys, time
from contextlib import closing
import ray
from lcrc_dist.tasks.user_modules import UserModules
from lcrc_dist.workers.protocol import EvaluateJob, WorkerLimits
from lcrc_dist.workers.ray_backend import scaling
from lcrc_dist.workers.ray_backend.executor import RayExecutor
from lcrc_dist.workers.resources import ResourcesConfig

class SleepTask:
    split_count = 1

    def evaluate(self, params, repeat, split_index, cache):
        time.sleep(600)

def wait_for_actor_count(expected):
    while sum(actor["State"] != "DEAD" for actor in ray._private.state.actors().values()) != expected:
        time.sleep(0.1)

ray.init(address=sys.argv[1])
scaling.IDLE_TIMEOUT_SECONDS = 1
with closing(RayExecutor(None, ResourcesConfig(), UserModules())) as executor:
    executor.load_task(SleepTask(), WorkerLimits(1, 0, None), 60, 0)
    wait_for_actor_count(60)  # all that the sweep can use, on a cluster with 1 CPU
    wait_for_actor_count(1)  # no job was submitted, so the pending actors are released
    for number in range(5):
        executor.submit(EvaluateJob("study", 0, number, 0, {}))
    executor.collect()
    wait_for_actor_count(5)
wait_for_actor_count(0)
"""


def test_a_sweep_requests_all_its_workers_at_once_and_releases_them(cluster):
    command = [sys.executable, "-c", DEMAND_SCRIPT, cluster.address]
    script = subprocess.run(command, env=cluster.environment, capture_output=True, text=True, timeout=120)
    assert script.returncode == 0, script.stderr


def test_the_death_of_the_clusters_gcs_is_an_error(tmp_path):
    with LocalCluster() as cluster:
        cluster.add_node(cpu_count=1)
        arguments = ("run", create_toy_project(tmp_path), "--address", cluster.address)
        environment = cluster.credentials | {"RAY_gcs_rpc_server_reconnect_timeout_s": "2"}
        with CliProcess(*arguments, cwd=tmp_path, settings=["model.seconds=1"], env=environment) as run:
            run.wait_for_trials(tmp_path / "lcrc-runs" / "toy", 1)
            cluster.get_gcs_process().kill()
            assert run.finish() == 1
            assert not run.processes()
    assert "run again to continue" in run.stderr.splitlines()[-1].lower()
