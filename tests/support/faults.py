"""Inject faults into a sweep at random moments, and check that no result is lost or changed.

A round kills one of the sweep's processes, or corrupts or deletes one of its files, and confirms that the
fault hit. It then runs the same command again, which must end with the trials, scores and weights of an
uninterrupted sweep, one MLflow run per trial, and no process left.

Run it as `python -m tests.support.faults`.
"""

import argparse
import itertools
import os
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import joblib
import psutil

from tests.support.sweep_helpers import CliProcess, read_deterministic_results, wait_until
from tracking.mlflow_export.destination import OFFLINE_ENVIRONMENT
from tracking.storage.reader import MissingManifestError, SweepStorage
from tracking.storage.schema import TrialState

SWEEP_FILE = """
name = "faults"
[data]
builtin = "digits"
test_fraction = 0.25
[features]
kind = "eigenfaces"
dim = 30
[[model]]
kind = "wcrc"
[[model]]
kind = "lcrc"
weight_tol = 0  # so that a refit lasts long enough for a fault to hit it
[search]
trials = 20
"""
# Each is ACTION-TARGET-PHASE. A file is changed after the driver was killed in the search, or after the end.
FAULTS = (
    "kill-driver-search",
    "kill-worker-search",
    "terminate-worker-search",
    "kill-raylet-search",
    "kill-gcs-search",
    "kill-exporter-search",
    "corrupt-file-end",
    "delete-file-end",
    "kill-driver-startup",
    "kill-worker-refit",
    "corrupt-file-search",
    "kill-gateway-search",
    "kill-worker-startup",
    "delete-file-search",
    "kill-driver-refit",
    "kill-exporter-startup",
    "kill-raylet-startup",
    "kill-gcs-refit",
    "terminate-worker-refit",
)
SIGNALS = {"kill": signal.SIGKILL, "terminate": signal.SIGTERM}  # by action
SAMPLER_FAULT = "kill-sampler-search"  # with --set resources.sampler_actors=N
MAX_ATTEMPTS = 6  # per round, for a fault that misses
BLOCK_BYTES = 4096


class FaultMissedError(AssertionError):
    """The fault was not injected in its phase, or had no effect."""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    names = (*FAULTS, SAMPLER_FAULT)
    parser.add_argument("--fault", action="append", choices=names, metavar="NAME", help="only these faults")
    parser.add_argument("--file", default="*", metavar="GLOB", help="corrupt or delete only matching files")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as for lcrc run")
    options = parser.parse_args()
    has_sampler_actors = any(setting.startswith("resources.sampler_actors") for setting in options.set)
    default_faults = (SAMPLER_FAULT, *FAULTS) if has_sampler_actors else FAULTS
    faults = list(itertools.islice(itertools.cycle(options.fault or default_faults), options.rounds))
    with tempfile.TemporaryDirectory() as directory:
        run_rounds(Path(directory), faults, options.seed, options.set, options.file)
    print(f"All {options.rounds} faults hit, and every sweep resumed to the uninterrupted result.")


def run_rounds(directory: Path, faults: Sequence[str], seed: int, settings=(), file_pattern="*"):
    (directory / "faults.toml").write_text(SWEEP_FILE)
    reference = Sweep(directory / "uninterrupted", settings)
    with reference.start("--executor", "inline", "--set", "tracking.mlflow=false") as run:
        assert run.finish() == 0, run.stderr
    expected, trial_count = read_results(reference.directory), reference.count_trials()
    for number, fault in enumerate(faults, 1):
        start_time = time.monotonic()
        for attempt in range(1, MAX_ATTEMPTS + 1):
            sweep = Sweep(directory / f"{number}-{attempt}", settings)
            rng = random.Random(f"{seed}-{number}-{attempt}")
            try:
                description = run_round(sweep, fault, rng, trial_count, file_pattern)
                break
            except FaultMissedError as error:
                print(f"round {number}: {fault} missed ({error})", flush=True)
                if attempt == MAX_ATTEMPTS:
                    raise
        assert read_results(sweep.directory) == expected, f"{fault}, {description}"
        check_mlflow(sweep, f"{fault}, {description}")
        print(f"round {number}: {fault}, {description} ({time.monotonic() - start_time:.0f} s)", flush=True)


@dataclass
class Sweep:
    output_directory: Path
    settings: Sequence[str]

    @property
    def directory(self):
        return self.output_directory / "faults"

    def start(self, *arguments, environment=()):
        arguments = ("run", "faults.toml", "--out", self.output_directory, "--executor=ray", *arguments)
        cwd = self.output_directory.parent
        return CliProcess(*arguments, cwd=cwd, settings=self.settings, env=environment)

    def read_states(self):
        try:
            return list(SweepStorage(self.directory).states.values())
        except MissingManifestError:
            return []

    def count_trials(self):
        return sum(len(state.trials) for state in self.read_states())

    def get_phase(self):
        states = self.read_states()
        if not any(state.trials for state in states):
            return "startup"
        if not all(state.is_search_complete for state in states):
            return "search"
        return "end" if all(state.is_finished for state in states) else "refit"


def run_round(sweep, fault, rng, trial_count, file_pattern):
    """Inject `fault`, resume the sweep, and return a description of what was hit."""
    action, target, phase = fault.split("-")
    victim_name = target if action in SIGNALS else "driver"
    # An empty cache, so that the first startup also builds MLflow's store.
    environment = {"XDG_CACHE_HOME": str(sweep.output_directory / "cache")} if phase == "startup" else {}
    with sweep.start(environment=environment) as run:
        if phase == "end":
            assert run.finish() == 0, run.stderr
        else:
            wait_for_phase(run, sweep, phase, victim_name, rng, trial_count)
            description = kill_process(
                run, sweep, phase, victim_name, rng, SIGNALS.get(action, signal.SIGKILL)
            )
        if action not in SIGNALS:
            wait_until(lambda: not run.processes(), timeout=30)
            description = damage_file(sweep, action, rng, file_pattern)
        # At once, as a batch scheduler would: a killed driver's processes may still be running.
        with sweep.start(environment=environment) as second_run:
            assert second_run.finish() == 0, f"{fault}, {description}: {second_run.stderr}"
            assert "Traceback" not in second_run.stderr, second_run.stderr
            assert not second_run.processes()
        wait_until(lambda: not run.processes(), timeout=30)
    return description


def wait_for_phase(run, sweep, phase, victim_name, rng, trial_count):
    if phase == "startup":
        # All workers, so that any later one is a replacement.
        count = min(joblib.cpu_count(), 4) if victim_name == "worker" else 1
        wait_until(lambda: len(find_processes(run, victim_name)) >= count or run.process.poll() is not None)
        moment = time.monotonic() + rng.uniform(0, 3 if victim_name in ("driver", "exporter") else 1)
        wait_until(lambda: time.monotonic() > moment or sweep.get_phase() != "startup")
    else:
        count = trial_count if phase == "refit" else rng.randint(1, max(1, trial_count * 2 // 3))
        run.wait_for_trials(sweep.directory, count)


def kill_process(run, sweep, phase, victim_name, rng, signal_number):
    """Kill a process in `phase`, and check the effect on the run. Raises FaultMissedError."""
    with suspend_driver(run):
        if (actual_phase := sweep.get_phase()) != phase:
            raise FaultMissedError(f"the sweep had reached the phase {actual_phase}")
        if not (candidates := find_processes(run, victim_name)):
            raise FaultMissedError(f"no {victim_name} was running")
        description = f"after {sweep.count_trials()} trials"
        ray_directories = list(map(get_ray_directory, find_processes(run, "gcs")))
        # Only killing all workers is sure to hit the one that runs the refit.
        for victim in candidates if phase == "refit" else [rng.choice(candidates)]:
            victim.send_signal(signal_number)
            wait_until(lambda victim=victim: not is_alive(victim))
    if victim_name == "worker":
        wait_for_replacement(run, candidates)
    status = run.finish()
    if victim_name == "driver":
        assert status == -signal.SIGKILL
    elif victim_name in ("worker", "exporter", "sampler"):
        assert status == 0, run.stderr
    elif status == 0:
        raise FaultMissedError("the last results had already been sent")
    else:
        assert status == 1 and "Traceback" not in run.stderr, run.stderr
    if victim_name != "driver":
        assert not any(directory.exists() for directory in ray_directories)
    return description


def wait_for_replacement(run, previous_workers):
    """Raise FaultMissedError if the run ends without a worker besides `previous_workers`."""
    while run.process.poll() is None:
        if set(find_processes(run, "worker")) - set(previous_workers):
            return
        time.sleep(0.02)
    if run.process.returncode == 0:
        raise FaultMissedError("the sweep did not need the killed worker")


@contextmanager
def suspend_driver(run):
    """Stop the driver, so that the sweep's phase cannot change between checking it and the kill."""
    run.process.send_signal(signal.SIGSTOP)
    try:
        wait_until(
            lambda: run.process.poll() is not None or psutil.Process(run.process.pid).status() == "stopped"
        )
        yield
    finally:
        run.process.send_signal(signal.SIGCONT)


def find_processes(run, name):
    if run.process.poll() is not None:
        return []
    driver = psutil.Process(run.process.pid)
    if name == "driver":
        return [driver]
    return [process for process in driver.children(recursive=True) if identify_process(process) == name]


def identify_process(process):
    with suppress(psutil.Error):
        command = " ".join(process.cmdline()[:5])
        for name, marker in (
            ("raylet", "raylet/raylet "),
            ("gcs", "gcs/gcs_server "),
            ("sampler", "ray::HostActor"),
            ("worker", "ray::"),
            ("gateway", "ray_backend.gateway"),
            ("exporter", "tracking.mlflow_export"),
        ):
            if marker in command:
                return name
    return None


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def get_ray_directory(gcs_process):
    option = next(option for option in gcs_process.cmdline() if option.startswith("--log_dir="))
    return Path(option.removeprefix("--log_dir=")).parents[1]


def damage_file(sweep, action, rng, pattern):
    """Delete or corrupt a random file of the sweep directory, or mlflow.db."""
    database = sweep.output_directory / "mlflow.db"
    paths = [
        path
        for path in (*sorted(sweep.directory.rglob("*")), database)
        if path.is_file() and path.match(pattern) and (action == "delete" or path.stat().st_size)
    ]
    if not paths:
        raise FaultMissedError(f"no file matches {pattern}")
    path = rng.choice(paths)
    name, content = path.relative_to(sweep.output_directory), path.read_bytes()
    if action == "delete":
        path.unlink()
        return f"deleted {name}"
    offset = rng.randrange(len(content))
    # SQLite stores no checksums, so nothing can detect a flipped bit inside a value of mlflow.db.
    method = rng.choice(["truncated", "overwrote a block of", *["flipped a bit of"] * (path != database)])
    if method == "truncated":
        corrupt = content[:offset]
    elif method == "flipped a bit of":
        corrupt = content[:offset] + bytes([content[offset] ^ 1 << rng.randrange(8)]) + content[offset + 1 :]
    else:
        offset -= offset % BLOCK_BYTES
        block = rng.randbytes(min(BLOCK_BYTES, len(content) - offset))
        corrupt = content[:offset] + block + content[offset + len(block) :]
    path.write_bytes(corrupt)
    if path.read_bytes() == content:
        raise FaultMissedError(f"{name} did not change")
    return f"{method} {name} at byte {offset}"


def read_results(directory):
    """Return the trials, scores, weights and predictions. Raises if a model file is missing or corrupt."""
    storage = SweepStorage(directory)
    arrays = {}
    for key, state in storage.states.items():
        storage.read_file(state.refit.model)
        arrays[key] = {"refit": storage.read_arrays(state.refit)}
        arrays[key] |= {number: storage.read_weights(trial) for number, trial in state.trials.items()}
    contents = {
        (key, owner, name): array.tobytes()
        for key, tables in arrays.items()
        for owner, table in tables.items()
        for name, array in (table or {}).items()
    }
    return read_deterministic_results(directory), contents


def check_mlflow(sweep, description):
    os.environ.update(OFFLINE_ENVIRONMENT)
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{sweep.output_directory / 'mlflow.db'}")
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    states = sweep.read_states()
    trials = [trial for state in states for trial in state.trials.values()]
    trial_runs = [run for run in runs if "mlflow.parentRunId" in run.data.tags]
    assert "RUNNING" not in {run.info.status for run in runs}, description
    assert (len(runs) - len(trial_runs), len(trial_runs)) == (len(states), len(trials)), description
    logged_scores = Counter(run.data.metrics.get("validation_score") for run in trial_runs)
    scores = Counter(trial.score for trial in trials if trial.state is TrialState.COMPLETE)
    assert scores <= logged_scores, description


if __name__ == "__main__":
    main()
