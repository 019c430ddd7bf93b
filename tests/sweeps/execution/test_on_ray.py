"""Sweeps on a local Ray, and on a Ray that the process is already connected to."""

import ipaddress
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import psutil
import pytest

import sweeps
from tests.support.local_cluster import create_loopback_environment
from tests.support.research_data import require_data_file
from tests.support.sweep_helpers import CliProcess, create_toy_project, read_deterministic_results, run_inline

EXAMPLES = Path(sweeps.__file__).parent / "examples"


def test_the_ar_sweep_reaches_the_published_rate_and_equals_an_inline_run(tmp_path):
    data = require_data_file("faces/AR_DAT.mat")
    with CliProcess(
        "run",
        EXAMPLES / "ar.toml",
        "--format=json",
        "--executor=ray",
        cwd=tmp_path,
        settings=[f"data.path={data}"],
    ) as run:
        assert run.finish() == 0, run.stderr
    (study,) = json.loads(run.stdout)["studies"]
    assert study["trials_completed"] == 100
    assert study["test_score"] >= 0.835
    inline = run_inline(EXAMPLES / "ar.toml", tmp_path, data__path=data, tracking__mlflow=False)
    assert read_deterministic_results(tmp_path / "lcrc-runs" / "ar") == read_deterministic_results(
        inline.folder
    )


def test_a_run_beside_modules_named_like_our_packages_equals_an_inline_run(tmp_path):
    (tmp_path / "sweeps").mkdir()
    for name in ("sweeps/__init__.py", "tracking.py"):
        (tmp_path / name).write_text("raise SystemExit('the user\\'s own module')")
    with CliProcess("run", EXAMPLES / "digits.toml", cwd=tmp_path, settings=["search.trials=18"]) as run:
        assert run.finish() == 0, run.stderr
        assert not run.processes()
    assert "lcrc ui" in run.stderr
    assert "lcrc-eigenfaces-30" in run.stdout
    inline = run_inline(EXAMPLES / "digits.toml", tmp_path, search__trials=18, tracking__mlflow=False)
    assert read_deterministic_results(tmp_path / "lcrc-runs" / "digits") == read_deterministic_results(
        inline.folder
    )


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_default_run_binds_and_contacts_only_loopback(tmp_path):
    trace = tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=bind,listen,connect,sendto,sendmmsg"]
    settings = ["tracking.mlflow=true", "search.trials=4"]
    with CliProcess(
        "run", create_toy_project(tmp_path), cwd=tmp_path, settings=settings, prefix=strace
    ) as run:
        assert run.finish() == 0, run.stderr
    addresses = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"', trace.read_text())
    assert addresses
    assert {address for address in addresses if not ipaddress.ip_address(address).is_loopback} == set()


@pytest.mark.parametrize(("cpu_count", "is_verbose"), [(1, True), (2, False)])
def test_workers_keep_their_priority_and_thread_limits_and_their_output_is_logged(
    tmp_path, cpu_count, is_verbose
):
    if cpu_count > joblib.cpu_count():
        pytest.skip(f"needs {cpu_count} CPUs")
    settings = ["model.kind=my_models:Reporter", "search.trials=2", f"resources.cpus={cpu_count}"]
    arguments = ("run", create_toy_project(tmp_path), *["--verbose"] * is_verbose)
    with CliProcess(*arguments, cwd=tmp_path, settings=settings, env={"OMP_NUM_THREADS": "8"}) as run:
        assert run.finish() == 0, run.stderr
    expected = f"nice={os.nice(0)} n_jobs={cpu_count} threads=[{cpu_count}]"
    log_text = (tmp_path / "lcrc-runs" / "toy" / "workers.log").read_text()
    # 2 trials on 2 splits, and the refit. Two workers may interleave their lines.
    assert log_text.count(expected) == log_text.count("native output: é") >= 5
    assert (expected in run.stderr) == is_verbose
    assert expected not in run.stdout


def test_a_failed_trial_has_a_traceback_that_starts_in_the_estimator(tmp_path):
    settings = ["model.limit=0.5", "search.trials=8"]
    with CliProcess("run", create_toy_project(tmp_path), cwd=tmp_path, settings=settings) as run:
        assert run.finish() == 0, run.stderr
    frames = re.findall(r'File ".*/(.*)", line \d+, in (.*)', run.stderr)
    assert frames == [("my_models.py", "fit"), ("my_models.py", "_misbehave")]


def run_script(directory, script, environment=None):
    create_toy_project(directory)
    (directory / "script.py").write_text(script)
    command = [sys.executable, "script.py"]
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True, timeout=240
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


MAIN_CLASS_SCRIPT = """
import os, sys, psutil, sweeps
from my_models import Centroids

class Subclass(Centroids):
    pass

for name in ("first", "second"):
    overrides = {"name": name, "model.kind": "__main__:Subclass", "search.trials": 3}
    trials = sweeps.run("toy.toml", overrides=overrides).trials
    assert list(trials.state) == ["complete"] * 3, trials.error
assert not psutil.Process().children()
assert "RAY_AUTH_TOKEN" not in os.environ
assert "ray" not in sys.modules
"""


def test_a_script_can_sweep_its_own_class_twice_without_side_effects(tmp_path):
    run_script(tmp_path, MAIN_CLASS_SCRIPT)


CONNECTED_SCRIPT = """
import time, ray, sweeps

ray.init(num_cpus=1, num_gpus=1, include_dashboard=False)
result = sweeps.run("toy.toml", overrides={"resources.custom.GPU": 1})
(state,) = result.storage.states.values()
node_ids = {node.split("/")[1] for trial in state.trials.values() for node in trial.nodes}
assert node_ids == {ray.get_runtime_context().get_node_id()[:6]}
# This needs the only CPU and GPU, so the sweep must have released them and left Ray running.
assert ray.get(ray.remote(num_gpus=1)(lambda: 42).remote(), timeout=60) == 42
"""


def test_a_sweep_uses_the_connected_ray_and_releases_its_resources(tmp_path):
    with create_loopback_environment() as environment:
        run_script(tmp_path, CONNECTED_SCRIPT, environment)
    inline = run_inline(tmp_path / "toy.toml", tmp_path / "inline")
    assert read_deterministic_results(tmp_path / "lcrc-runs" / "toy") == read_deterministic_results(
        inline.folder
    )


KEEP_ALIVE_SCRIPT = """
import os
from contextlib import closing
from pathlib import Path
import psutil
import helper
from lcrc_dist.tasks.user_modules import UserModules
from lcrc_dist.workers.protocol import EvaluateJob, WorkerLimits
from lcrc_dist.workers.ray_backend.executor import RayExecutor
from lcrc_dist.workers.resources import ResourcesConfig

class CallTask:
    split_count = 1

    def __init__(self, function):
        self.function = function

    def evaluate(self, params, repeat, split_index, cache):
        return cache.get_or_compute("key", self.function)

def call_on_worker(function):
    with closing(RayExecutor(None, ResourcesConfig(), UserModules(), keep_alive=True)) as executor:
        executor.load_task(CallTask(function), WorkerLimits(1, 1e6, None), 1, 0)
        executor.submit(EvaluateJob("study", 0, 0, 0, {}))
        while not (results := executor.collect()):
            pass
    assert results[0][1].error is None, results[0][1].traceback
    return results[0][1].value

def get_raylet():
    return next(each for each in psutil.Process().children(recursive=True) if each.name() == "raylet")

environment = dict(os.environ)
first_pid, value = call_on_worker(lambda: (os.getpid(), helper.VALUE))
assert value == 1 and dict(os.environ) == environment
raylet = get_raylet()

os.environ["SETTING"] = "new"
assert call_on_worker(lambda: (os.getpid(), os.environ["SETTING"])) == (first_pid, "new")

Path("helper.py").write_text("VALUE = 22")
assert call_on_worker(lambda: helper.VALUE) == 22
assert get_raylet() == raylet

raylet.kill()
raylet.wait(60)
assert call_on_worker(lambda: 3) == 3

import ray
ray.init(num_cpus=3, include_dashboard=False)
assert ray.cluster_resources()["CPU"] == 3
ray.shutdown()
assert call_on_worker(lambda: 4) == 4
print(get_raylet().pid)
"""


def test_keep_alive_reuses_workers_until_a_module_is_edited_and_ends_with_the_interpreter(tmp_path):
    (tmp_path / "helper.py").write_text("VALUE = 1")
    with create_loopback_environment() as environment:
        raylet_pid = int(run_script(tmp_path, KEEP_ALIVE_SCRIPT, environment).splitlines()[-1])
    assert not psutil.pid_exists(raylet_pid) or psutil.Process(raylet_pid).status() == psutil.STATUS_ZOMBIE
