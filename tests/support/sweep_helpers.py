"""Small sweeps, and helpers to run and compare them."""

import os
import pickle
import random
import shutil
import subprocess
import sys
import time
import uuid
from collections import defaultdict, deque
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import cloudpickle
import numpy as np
import psutil

import sweeps
from lcrc_dist.workers.protocol import HostError
from lcrc_dist.workers.runner import JobRunner
from tracking.storage.reader import SweepStorage

LCRC = str(Path(sys.executable).with_name("lcrc"))
TOY = "tests.support.toy_models:Centroids"
TOY_FILE = """
name = "toy"
[data]
path = "blobs.npz"
test_fraction = 0.25
[splits]
count = 2
[model]
kind = "my_models:Centroids"
shrink = { low = 0.0, high = 1.0 }
[search]
trials = 24
in_flight = 4
[tracking]
mlflow = false
"""


def make_blobs(seed=0, classes=6, each=16, features=12):
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(classes), each)
    return 0.7 * rng.normal(size=(classes, features))[y] + rng.normal(size=(len(y), features)), y


def make_small_sweep(**tables):
    X, y = make_blobs()
    return {
        "name": "small",
        "data": {"x": X, "y": y, "test_fraction": 0.25},
        "splits": {"count": 2},
        "model": {"kind": "lcrc", "max_iter": 5},
        "search": {"trials": 20, "in_flight": 3},
        "tracking": {"mlflow": False},
        **tables,
    }


def run_inline(sweep, output_directory, restart=False, retry_failed=False, **overrides):
    """Overrides are written search__trials=5."""
    dotted = {key.replace("__", "."): value for key, value in overrides.items()}
    return sweeps.run(
        sweep,
        output_directory,
        overrides=dotted,
        executor="inline",
        quiet=True,
        restart=restart,
        retry_failed=retry_failed,
    )


def create_toy_project(directory):
    """A user's directory with data, an estimator and a sweep file. Returns the sweep file."""
    directory.mkdir(exist_ok=True)
    X, y = make_blobs()
    np.savez(directory / "blobs.npz", X=X, y=y)
    shutil.copy(Path(__file__).with_name("toy_models.py"), directory / "my_models.py")
    (directory / "toy.toml").write_text(TOY_FILE)
    return directory / "toy.toml"


def read_deterministic_results(directory):
    """Return the part of a sweep's results that must not depend on how it was run."""
    storage = SweepStorage(directory)
    return {
        key: (
            {
                number: (
                    trial.params,
                    trial.state,
                    trial.values,
                    [split[storage.manifest.metric] for split in trial.split_metrics],
                )
                for number, trial in state.trials.items()
            },
            state.refit and (state.refit.number, state.refit.tests),
        )
        for key, state in storage.states.items()
    }


class CliProcess:
    """A running `lcrc`. An environment variable identifies its descendants, even as orphans."""

    def __init__(self, *arguments, cwd, settings=(), env=(), prefix=()):
        self._marker = uuid.uuid4().hex
        options = [part for setting in settings for part in ("--set", setting)]
        self.process = subprocess.Popen(
            [*prefix, LCRC, *map(str, arguments), *options],
            cwd=cwd,
            env={**os.environ, **dict(env), "LCRC_TEST_MARK": self._marker, "SPT_NOENV": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.communicate()

    def finish(self, timeout=240):
        self.stdout, self.stderr = self.process.communicate(timeout=timeout)
        return self.process.returncode

    def processes(self):
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("LCRC_TEST_MARK") == self._marker
        ]

    def wait_for_trials(self, directory, count):
        def has_enough_trials():
            assert self.process.poll() is None, self.process.communicate()
            journal = directory / "journal.jsonl"
            return journal.exists() and journal.read_text().count('"event": "trial"') >= count

        wait_until(has_enough_trials)


def close_idle_ray():
    """Stop the local Ray that SweepSearchCV leaves running in this process."""
    from lcrc_dist.workers.ray_backend import executor

    while executor._idle_gateways:
        executor._idle_gateways.pop().close()


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def make_function_sweep(function="evaluate_bowl", search=(), **model):
    return {
        "name": "function",
        "splits": {"count": 4},
        "model": {"kind": f"tests.support.toy_functions:{function}", **model},
        "search": {"direction": "minimize", **dict(search)},
        "tracking": {"mlflow": False},
    }


class ShufflingHosts:
    """Runs pickled calls after random delays. Before each, its host dies with `failure_rate`."""

    def __init__(self, rng, failure_rate):
        self._random, self._failure_rate = rng, failure_rate
        self._calls, self.states, self.dead_ids = defaultdict(deque), defaultdict(dict), set()
        self.proposal_count = 0

    def call(self, host_id, function):
        self._calls[host_id].append((cloudpickle.dumps(function), future := Future()))
        return future

    def run_some_call(self):
        host_ids = [host_id for host_id, calls in self._calls.items() if calls]
        if not host_ids or self._random.random() < 0.5:
            return
        host_id = self._random.choice(host_ids)
        function, future = self._calls[host_id].popleft()
        if self._random.random() < self._failure_rate:
            self.dead_ids.add(host_id)
        if host_id in self.dead_ids:
            future.set_exception(HostError("the host died"))
        else:
            future.set_result(reply := pickle.loads(function)(self.states[host_id]))
            self.proposal_count += sum(map(len, reply.proposals))


class ShufflingExecutor:
    """Accepts all the jobs that it can get, and ends them in a random order."""

    worker_count, has_queue_capacity, map_batches = 5, True, map

    def __init__(self, seed, host_failure_rate=0.0):
        self._random, self._jobs = random.Random(seed), []
        self.hosts = ShufflingHosts(self._random, host_failure_rate)

    def load_task(self, task, limits, *_):
        self._runner = JobRunner(task, limits, "here")
        return self.worker_count

    def submit(self, job):
        self._jobs.append(job)

    def collect(self):
        self.hosts.run_some_call()
        if not self._jobs:
            return []
        job = self._jobs.pop(self._random.randrange(len(self._jobs)))
        return [(job, self._runner.run(job))]

    def prestart_workers(self, *_):
        pass

    cancel = close = prestart_workers


def run_shuffled(sweep, output_directory, seed=1, executor=None, **overrides):
    executor = executor or ShufflingExecutor(seed)
    with patch("sweeps.execution.runner.create_executor", lambda *_, **__: executor):
        return run_inline(sweep, output_directory, **overrides)


def copy_with_truncated_journal(directory, output_directory, size):
    """Return a copy of the sweep as a kill would have left it when its journal had `size` bytes."""
    copy = shutil.copytree(directory, output_directory / directory.name)
    os.truncate(copy / "journal.jsonl", size)
    return copy
