"""Synthetic sweeps to export, and what MLflow's own client reads back from a store."""

import math
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote
from urllib.request import urlopen

import mlflow
import numpy as np
import psutil
from mlflow import MlflowClient
from mlflow.entities import ViewType
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline

from lcrc_dist import CRC, Eigenfaces
from lcrc_dist.saved_model import dump_model
from tests.support import factories
from tests.support.sweep_helpers import wait_until
from tracking.mlflow_export import database
from tracking.mlflow_export.client_store import ClientStore
from tracking.mlflow_export.run_state import STATE_TAG
from tracking.mlflow_export.sqlite_store import open_embedded_store
from tracking.mlflow_export.synchronizer import RunSynchronizer
from tracking.storage.reader import SweepStorage
from tracking.storage.schema import RefitEvent, SweepStatus, TrialEvent, TrialState
from tracking.storage.writer import JournalWriter

LCRC_COMMAND = [sys.executable, "-P", str(Path(sys.executable).with_name("lcrc"))]
SWEEP_NAME, STUDY = "synthetic", "lcrc-eigenfaces-30"
DIGITS = {
    "name": "digits",
    "data": {"builtin": "digits", "test_fraction": 0.7},
    "features": {"kind": "eigenfaces", "dim": 20},
    "model": {"kind": ["crc", "lcrc"]},
    "search": {"trials": 8},
}


def open_writer(directory, trial_count, keep=None, kinds=("lcrc",), weights_budget_bytes=None, **fields):
    defaults = {
        "name": SWEEP_NAME,
        "config": {"tracking": {"keep": keep}},
        "studies": [factories.make_study(kind, trial_count=trial_count) for kind in kinds],
    }
    writer = factories.create_sweep(directory, **defaults | fields)
    if weights_budget_bytes:
        writer.close()
        writer = JournalWriter(directory, writer.manifest, weights_budget_bytes)
    writer.set_status(SweepStatus.RUNNING)
    return writer


def add_trials(writer, numbers, failed=(), pruned=(), score=None, error="ValueError: no"):
    """Add trials to every study. Without `score`, a later trial scores higher and takes longer."""
    for study, repeat in writer.states:
        for number in numbers:
            mean = 0.5 + number / 10_000 if score is None else score
            splits = [{"rate": mean + offset, "fit_seconds": 0.25} for offset in (-0.01, 0.01)]
            values = [mean, abs(number - 1)][: len(writer.manifest.objectives)]
            weights = {"split": np.zeros(3, int), "index": np.arange(3), "weight": np.full(3, number)}
            state, fields = TrialState.COMPLETE, {}
            if number in failed:
                state, splits, values, weights, fields = TrialState.FAILED, [], [], {}, {"error": error}
            elif number in pruned:
                state, splits, weights = TrialState.PRUNED, splits[:1], {}
            params, started = {"model.lam": 10.0 ** -(number % 5), "model.theta2": 1.5}, 1.7e9 + number
            head = study, repeat, number, state, params, values, list(range(len(splits))), splits
            writer.add_trial(TrialEvent(*head, started, started + 1, **fields), weights)
    writer.flush()


def add_refits(writer, model=None, tests=("test",), **fields):
    for (study, repeat), state in writer.states.items():
        best = state.best_trial
        arrays = factories.make_refit_arrays(np.random.default_rng(0), ["<script>", "=1+1"], tests)
        scores = {name: {"rate": best.score - 0.1} for name in tests}
        values = {"metrics": {"fit_seconds": 0.5}, "tests": scores, "ended": best.ended + 1} | fields
        writer.add_refit(RefitEvent(study, repeat, best.number, **values), arrays, model)
    writer.set_status(SweepStatus.FINISHED)


def create_finished_sweep(directory, trial_count=4, model=None, **fields):
    with closing(open_writer(directory, trial_count, **fields)) as writer:
        add_trials(writer, range(trial_count))
        add_refits(writer, model)
    return directory


@cache
def load_small_digits():
    X, y = load_digits(return_X_y=True)
    return X[:200], np.char.add("digit ", y[:200].astype(str))


def create_model_file(pipeline=None):
    X, y = load_small_digits()
    pipeline = (pipeline or make_pipeline(Eigenfaces(dim=20), CRC())).fit(X, y)
    return dump_model(pipeline, {"n_features": 64, "classes": np.unique(y)})


def open_with_sqlite(directory, output_directory=None):
    output_directory = output_directory or directory.parent
    output_directory.mkdir(exist_ok=True)
    storage = SweepStorage(directory)
    return RunSynchronizer(storage, open_embedded_store(storage.manifest, output_directory))


def open_with_client(directory, output_directory=None):
    output_directory = output_directory or directory.parent
    output_directory.mkdir(exist_ok=True)
    database.prepare_database(output_directory)
    storage = SweepStorage(directory)
    uris = database.get_database_uri(output_directory), database.get_artifact_root(output_directory)
    return RunSynchronizer(storage, ClientStore(storage.manifest, *uris))


def export_sweep(directory, open_synchronizer=open_with_sqlite, output_directory=None):
    """Export in this process, and return a client of the store."""
    synchronizer = open_synchronizer(directory, output_directory)
    with closing(synchronizer.store):
        synchronizer.sync_all_runs()
    assert synchronizer.store.errors == []
    return create_client(output_directory or directory.parent)


def create_client(output_directory):
    return MlflowClient(database.get_database_uri(output_directory))


def get_runs(client, name=SWEEP_NAME, view=ViewType.ACTIVE_ONLY):
    """Return the runs by name, each of which must be unique."""
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id], run_view_type=view)
    by_name = {run.info.run_name: run for run in runs}
    assert len(by_name) == len(runs)
    return by_name


def count_runs(client):
    return len(get_runs(client)) if client.get_experiment_by_name(SWEEP_NAME) else 0


def get_statuses(client, name=SWEEP_NAME):
    return {run_name: run.info.status for run_name, run in get_runs(client, name).items()}


def get_trial_numbers(client):
    return sorted(int(name.partition("#")[2]) for name in get_runs(client) if "#" in name)


def get_current_models(client, run):
    models = client.search_logged_models([run.info.experiment_id], f"source_run_id = '{run.info.run_id}'")
    return [model for model in models if "superseded" not in model.tags]


def to_path(artifact_uri):
    return Path(unquote(artifact_uri.removeprefix("file://")))


def read_artifacts(artifact_uri):
    directory = to_path(artifact_uri)
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def load_logged_model(output_directory, model_uri, **options):
    uri = database.get_database_uri(output_directory)
    mlflow.set_tracking_uri(uri)
    try:
        return mlflow.pyfunc.load_model(model_uri, **options)
    finally:
        mlflow.set_tracking_uri(None)


def describe_experiment(client):
    """Return all that the client reports about the experiment, with names instead of ids."""
    runs = get_runs(client, view=ViewType.ALL)
    names = {run.info.run_id: name for name, run in runs.items()}

    def describe_run(run):
        info = run.info
        return {
            "info": (info.status, info.start_time, info.end_time, info.lifecycle_stage, info.user_id),
            "params": run.data.params,
            "tags": {
                key: names.get(value, value) for key, value in run.data.tags.items() if key != STATE_TAG
            },
            # The client cannot delete a metric, so it logs NaN, and it keeps an earlier refit's curves.
            "metrics": {
                key: value
                for key, value in run.data.metrics.items()
                if not math.isnan(value) and not key.startswith("training/")
            },
            "curves": {
                key: sorted(
                    (point.step, point.value) for point in client.get_metric_history(info.run_id, key)
                )
                for key in run.data.metrics
                if key.startswith("search/")
            },
            "files": read_artifacts(info.artifact_uri),
            "models": [
                (
                    (model.name, model.status, model.params, model.tags),
                    sorted((metric.key, metric.value) for metric in model.metrics or []),
                    read_artifacts(model.artifact_location),
                    sum(output.model_id == model.model_id for output in run.outputs.model_outputs),
                )
                for model in get_current_models(client, run)
            ],
        }

    return {name: describe_run(run) for name, run in runs.items()}


def run_garbage_collection(output_directory):
    uri = database.get_database_uri(output_directory)
    command = [sys.executable, "-m", "mlflow", "gc", "--backend-store-uri", uri, "--tracking-uri", uri]
    subprocess.run(command, check=True, capture_output=True)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_responding(url):
    with suppress(OSError), urlopen(url, timeout=5):
        return True
    return False


@contextmanager
def run_server(command, is_ready, **options):
    """Start a server, and kill it with all its children on exit."""
    server = psutil.Popen(command, **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options)
    try:
        wait_until(lambda: server.poll() is not None or is_ready(), timeout=300)
        assert server.poll() is None
        yield server
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*server.children(recursive=True), server]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()


@contextmanager
def run_ui(*arguments, line_count=2):
    """Yield the process of `lcrc ui`, and the links in the first `line_count` lines that it prints."""
    command = [*LCRC_COMMAND, "ui", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A background process of a non-interactive shell inherits an ignored SIGINT, unlike one in a terminal.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with psutil.Popen(command, preexec_fn=restore_sigint, **options) as process:
        try:
            process.lines = [process.stdout.readline() for _ in range(line_count)]
            yield process, re.findall(r"http://\S+", "".join(process.lines))
        finally:
            if process.poll() is None:
                process.kill()
