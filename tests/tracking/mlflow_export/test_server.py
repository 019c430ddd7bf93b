"""Export to a real tracking server, through a proxy that injects faults."""

import itertools
import json
import os
import shutil
import threading
import time
import uuid
from contextlib import contextmanager

import pytest
from mlflow import MlflowClient

from tests.support.sweep_helpers import wait_until
from tests.tracking.mlflow_export import helpers
from tests.tracking.mlflow_export.helpers import STUDY, add_refits, add_trials, get_runs, get_statuses
from tests.tracking.mlflow_export.servers import forward_request, run_proxy, run_tracking_server
from tests.tracking.storage.test_migrations import invoke_cli
from tracking.mlflow_export import database
from tracking.mlflow_export import exporter as exporter_module
from tracking.mlflow_export.exporter import ExporterProcess, sync_sweep

pytestmark = pytest.mark.xdist_group("tracking server")


@pytest.fixture(scope="module")
def server_port(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    database.prepare_database(directory)
    with run_tracking_server(
        directory, database.get_database_uri(directory), str(directory / "files")
    ) as port:
        yield port


@pytest.fixture
def client(server_port, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server_port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_JITTER", "0")
    return MlflowClient()


@pytest.fixture
def name():
    """The name and id of the test's sweep."""
    return uuid.uuid4().hex


@pytest.fixture
def use_proxy(server_port, monkeypatch):
    @contextmanager
    def use_proxy(handle_request):
        with run_proxy(server_port, handle_request) as port, monkeypatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
            yield

    return use_proxy


def create_sweep(tmp_path, name, trial_count=3):
    model = helpers.create_model_file()
    return helpers.create_finished_sweep(tmp_path / "s", trial_count, model, name=name, id=name)


def test_a_server_that_stops_during_the_sweep_is_synced_later(
    tmp_path, monkeypatch, server_port, client, name
):
    port = helpers.find_free_port()
    writer = helpers.open_writer(tmp_path / "s", 4, name=name, id=name, weights_budget_bytes=2500)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2secret@127.0.0.1:{port}")
        exporter = ExporterProcess(writer.directory)
        exporter.begin()
        add_trials(writer, [0, 1])
        with run_proxy(server_port, forward_request, port):  # it also starts late
            wait_until(lambda: client.get_experiment_by_name(name) and len(get_runs(client, name)) == 3)
        add_trials(writer, [2, 3])
        add_refits(writer, helpers.create_model_file())
        failure = exporter.finish()
        with run_proxy(server_port, forward_request, port):
            success = sync_sweep(writer.directory)
    assert not failure.ok
    assert f"http://127.0.0.1:{port}" in failure.message
    assert f"lcrc sync {writer.directory}" in failure.message
    assert success.link.startswith(f"http://127.0.0.1:{port}/#/")
    runs = get_runs(client, name)
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * 5
    file_counts = [len(client.list_artifacts(runs[f"{STUDY} #{number}"].info.run_id)) for number in range(4)]
    assert file_counts == [0, 2, 2, 2]
    assert len(helpers.get_current_models(client, runs[STUDY])) == 1
    assert "hunter2" not in f"{failure}{success}"
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not (tmp_path / database.DATABASE_FILE).exists()


def test_rate_limits_and_lost_responses_give_one_run_per_trial(tmp_path, client, name, use_proxy):
    request_numbers, creation_numbers = itertools.count(), itertools.count()

    def handle_request(path, _body, forward):
        if next(request_numbers) % 10 == 0:
            return 429
        forward()
        return 503 if path.endswith("runs/create") and next(creation_numbers) in (0, 2) else None

    with use_proxy(handle_request):
        result = sync_sweep(create_sweep(tmp_path, name))
    assert result.ok, result.message
    assert list(get_statuses(client, name).values()) == ["FINISHED"] * 4


def test_a_slow_response_within_the_request_timeout_is_awaited(
    tmp_path, monkeypatch, client, name, use_proxy
):
    monkeypatch.setattr(exporter_module, "_POLL_INTERVAL_SECONDS", 0.5)
    request_numbers = itertools.count()

    def handle_request(_path, _body, forward):
        time.sleep(2 * (next(request_numbers) == 0))
        forward()

    with use_proxy(handle_request):
        assert sync_sweep(create_sweep(tmp_path, name, trial_count=1)).ok
    assert len(get_runs(client, name)) == 2


def test_a_failing_artifact_store_leaves_all_scores(tmp_path, client, name, use_proxy):
    directory = create_sweep(tmp_path, name, trial_count=12)
    with use_proxy(lambda path, _, forward: 500 if "mlflow-artifacts" in path else forward()):
        assert not sync_sweep(directory).ok
    runs = get_runs(client, name).values()
    assert [(run.info.status, "validation_score" in run.data.metrics) for run in runs] == [
        ("FINISHED", True)
    ] * 13
    assert sync_sweep(directory).ok
    assert all(client.list_artifacts(run.info.run_id) for run in runs)


def test_a_rejected_run_does_not_block_the_others(tmp_path, client, name, use_proxy):
    with use_proxy(lambda _, body, forward: 400 if f'"{STUDY} #0"'.encode() in body else forward()):
        assert not sync_sweep(create_sweep(tmp_path, name)).ok
    runs = get_runs(client, name)
    assert runs.keys() == {STUDY, f"{STUDY} #1", f"{STUDY} #2"}
    assert all(client.list_artifacts(run.info.run_id) for run in runs.values())


def test_requests_are_concurrent_with_the_study_and_its_best_trial_first(tmp_path, client, name, use_proxy):
    created_names, barrier = [], threading.Barrier(8, timeout=60)

    def handle_request(path, body, forward):
        if path.endswith("runs/create"):
            created_names.append(run_name := json.loads(body)["run_name"])
            if run_name != STUDY and len(created_names) <= 9:
                barrier.wait()
        forward()

    with use_proxy(handle_request):
        assert sync_sweep(create_sweep(tmp_path, name, trial_count=12)).ok
    assert not barrier.broken
    assert created_names[0] == STUDY
    assert f"{STUDY} #11" in created_names[1:9]


def test_deleting_keeps_the_experiment_of_an_original_and_a_users_file(tmp_path, monkeypatch, client, name):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    sweep = create_sweep(tmp_path / "runs", name, trial_count=1)
    assert sync_sweep(sweep).ok
    invoke_cli("delete", shutil.copytree(sweep, tmp_path / "elsewhere" / "s"), "--yes")
    assert len(get_runs(client, name)) == 2
    moved = sweep.rename(tmp_path / "elsewhere" / "moved")
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "laptop")
        invoke_cli("delete", shutil.copytree(moved, tmp_path / "laptop" / "s"), "--yes")
    trial_run = get_runs(client, name)[f"{STUDY} #0"]
    client.log_text(trial_run.info.run_id, "mine", "notes/mine.txt")
    invoke_cli("delete", moved, "--yes")
    assert list(get_runs(client, name)) == [f"{STUDY} #0"]
