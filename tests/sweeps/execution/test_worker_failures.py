"""Jobs that crash, hang, leak or exhaust memory, and a local Ray that dies or cannot start."""

import json
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

import psutil
import pytest

import sweeps
from tests.support.sweep_helpers import CliProcess, create_toy_project

requires_two_cpus = pytest.mark.skipif(psutil.cpu_count() < 2, reason="needs two workers")


def run_toy_sweep(directory, *settings, executor="ray", expected_status=0, timeout=120, **options):
    arguments = ("run", create_toy_project(directory), "--executor", executor, "--format", "json")
    with CliProcess(*arguments, cwd=directory, settings=settings, **options) as run:
        assert run.finish(timeout) == expected_status, run.stderr
        assert not run.processes()
    return run


def load_result(directory):
    return sweeps.load(directory / "lcrc-runs" / "toy")


def test_a_job_that_kills_or_blocks_its_worker_fails_only_its_trial(tmp_path):
    run = run_toy_sweep(
        tmp_path,
        "model.shrink={choices=[0.1,2.0,0.2,0.3]}",
        "model.fault=['crash','stick']",
        "splits.count=1",
        "search.sampler=grid",
        "search.trial_timeout=1",
    )
    assert [study["trials_failed"] for study in json.loads(run.stdout)["studies"]] == [1, 1]
    trials = load_result(tmp_path).trials
    assert list(trials.state) == ["complete", "failed", "complete", "complete"] * 2
    assert "died 3 times" in trials.error[1]
    assert "trial_timeout" in trials.error[5]


@pytest.mark.parametrize(("executor", "fault"), [("inline", "hang"), ("ray", "stick")])
def test_trial_timeout_limits_the_refit(tmp_path, executor, fault):
    settings = ["model.kind=my_models:HangingRefit", f"model.fault={fault}", "search.trials=4"]
    run = run_toy_sweep(
        tmp_path, *settings, "search.trial_timeout=0.2", executor=executor, expected_status=1, timeout=60
    )
    assert "the refit took more than 10 times search.trial_timeout = 0.2 s" in run.stderr


@pytest.mark.parametrize("executor", ["inline", "ray"])
def test_the_sweep_timeout_interrupts_the_refit_without_failing_it(tmp_path, executor):
    settings = ["model.kind=my_models:HangingRefit", "search.trials=2"]
    # A first run records the trials, so that the second starts with the refit on a machine of any speed.
    run_toy_sweep(
        tmp_path,
        *settings,
        "model.fault=hang",
        "search.trial_timeout=0.1",
        executor="inline",
        expected_status=1,
        timeout=60,
    )
    run_toy_sweep(tmp_path, *settings, "model.fault=hang", "search.timeout=6", executor=executor, timeout=60)
    assert load_result(tmp_path).status == "timeout"


def test_a_worker_that_raises_memory_error_after_earlier_jobs_is_replaced(tmp_path):
    run_toy_sweep(tmp_path, "model.kind=my_models:Leaker", "model.limit=0", "search.trials=4")
    assert list(load_result(tmp_path).trials.state) == ["complete"] * 4


def test_a_worker_that_grows_beyond_its_memory_request_is_replaced(tmp_path):
    log_path = tmp_path / "fits.log"
    run_toy_sweep(
        tmp_path,
        "model.kind=my_models:Leaker",
        f"model.log={log_path}",
        "model.seconds=0.1",
        "search.trials=3",
        "resources={memory_gb=0.25,max_workers=1}",
    )
    assert list(load_result(tmp_path).trials.state) == ["complete"] * 3
    pids = [line.split()[0] for line in log_path.read_text().splitlines()]
    assert pids.count(pids[0]) == 4, "the baseline, then 300 MB of growth"


@contextmanager
def simulate_memory_cgroup(directory, limit_bytes):
    """Yield a command prefix under which Ray's memory monitor sees only this test's workers and limit."""
    directory.mkdir()
    (directory / "memory.max").write_text(f"{limit_bytes}\n")
    (directory / "memory.stat").write_text("anon 0\nshmem 0\ninactive_file 0\nactive_file 0\n")
    stop = threading.Event()

    def write_usage():
        usage_bytes = 1
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if process.name().startswith("ray::"):
                    usage_bytes += process.memory_info().rss
        contents = {
            "memory.current": f"{usage_bytes}\n",
            "memory.stat": f"anon {usage_bytes}\nshmem 0\ninactive_file 0\nactive_file 0\n",
        }
        for name, content in contents.items():
            (directory / "partial").write_text(content)
            (directory / "partial").replace(directory / name)

    def update_usage():
        while not stop.wait(0.05):
            write_usage()

    write_usage()
    thread = threading.Thread(target=update_usage)
    thread.start()
    try:
        yield ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', directory]
    finally:
        stop.set()
        thread.join()


def can_create_mount_namespace():
    return shutil.which("unshare") and subprocess.run(["unshare", "-rm", "true"]).returncode == 0


@requires_two_cpus
@pytest.mark.skipif(not can_create_mount_namespace(), reason="needs a mount namespace")
def test_a_memory_kill_fails_only_the_job_that_exhausts_the_memory(tmp_path):
    # Each of the first two fits in the limit, but not both together.
    model = "model={kind='my_models:Allocator',megabytes={choices=[500,501,1100]},hold_seconds=8}"
    settings = [model, "splits.count=1", "search.sampler=grid"]
    with simulate_memory_cgroup(tmp_path / "cgroup", limit_bytes=1_200_000_000) as prefix:
        run_toy_sweep(tmp_path, *settings, prefix=prefix, env={"RAY_min_memory_free_bytes": "-1"})
    trials = load_result(tmp_path).trials
    assert list(trials.state) == ["complete", "complete", "failed"]
    assert trials.error[2].startswith("out of memory")


KILL_SCRIPT = """
import os, sys, threading, time
from pathlib import Path
import psutil, sweeps

def kill_ray_process():
    while not Path("fits.log").exists():
        time.sleep(0.01)
    (victim,) = [each for each in psutil.Process().children(recursive=True) if each.name() == sys.argv[1]]
    ray_processes.extend(psutil.Process().children(recursive=True))
    log_option = next(option for option in victim.cmdline() if option.startswith("--log_dir="))
    temporary_directories.append(Path(log_option.removeprefix("--log_dir=")).parents[1])
    victim.kill()

ray_processes, temporary_directories = [], []
threading.Thread(target=kill_ray_process).start()
try:
    sweeps.run("toy.toml", overrides={"model.log": "fits.log", "model.seconds": 1})
except sweeps.SweepError as error:
    print(error)
assert not temporary_directories[0].exists()
assert not [each for each in ray_processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
"""


@pytest.mark.parametrize("process_name", ["raylet", "gcs_server"])
def test_the_death_of_a_ray_process_raises_sweep_error_and_leaves_nothing(tmp_path, process_name):
    create_toy_project(tmp_path)
    command = [sys.executable, "-c", KILL_SCRIPT, process_name]
    script = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert script.returncode == 0, script.stderr
    assert f"its {process_name} process exited" in script.stdout


def test_ray_starts_with_a_non_ascii_temporary_directory(tmp_path):
    # Short enough for Ray's sockets, so that only its characters matter.
    with TemporaryDirectory(prefix="é", dir="/tmp") as directory:
        run_toy_sweep(tmp_path, "search.trials=2", env={"TMPDIR": directory})


def limit_address_space(gigabytes):
    return ["sh", "-c", f'ulimit -v {int(gigabytes * 1e6)} && exec "$@"', "sh"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
def test_ray_starts_in_a_limited_address_space(tmp_path):
    run_toy_sweep(tmp_path, "search.trials=2", prefix=limit_address_space(4))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("resources.cpus=4096", "a worker requests 4096 CPU"),
        ("resources.custom.GPU=64", "64 GPU, but this machine has"),
        ("resources.custom.CPU=1", "set resources.cpus"),
        ("resources.custom.license=1.5", "license must be an integer"),
    ],
)
def test_an_impossible_resource_request_is_an_input_error(tmp_path, setting, message):
    run = run_toy_sweep(tmp_path, setting, expected_status=2)
    assert message in run.stderr
    assert "Traceback" not in run.stderr
