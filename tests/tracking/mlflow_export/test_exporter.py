"""The exporter process and the driver's handle on it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import mlflow
import psutil
import pytest

from tests.support.sweep_helpers import wait_until
from tests.tracking.mlflow_export import helpers
from tests.tracking.mlflow_export.helpers import (
    STUDY,
    add_refits,
    add_trials,
    create_client,
    create_finished_sweep,
    create_model_file,
    get_runs,
    get_statuses,
    open_writer,
)
from tracking.mlflow_export import database
from tracking.mlflow_export import exporter as exporter_module
from tracking.mlflow_export.destination import redact_credentials
from tracking.mlflow_export.exporter import ExporterProcess, sync_sweep

DRIVER_SCRIPT = """
import sys, time
from pathlib import Path
from tracking.mlflow_export.exporter import ExporterProcess
exporter = ExporterProcess(Path(sys.argv[1]))
exporter.begin()
time.sleep(100)
"""
EXPORT_SCRIPT = """
import sys
import tracking.mlflow_export.process as process
storage = process.SweepStorage(sys.argv[1])
store = process.open_embedded_store(storage.manifest, storage.directory.parent)
process.RunSynchronizer(storage, store).sync_all_runs()
print(*{"mlflow", "sqlalchemy", "sklearn", "scipy", "pandas"} & set(sys.modules))
"""


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_runs_appear_while_the_sweep_runs(tmp_path, monkeypatch):
    (tmp_path / "sweeps").mkdir()
    (tmp_path / "tracking.py").write_text("raise SystemExit('a module of the user')")
    monkeypatch.chdir(tmp_path)
    output_directory = Path("my runs #1 ?50%é")
    exporter = ExporterProcess(output_directory / "s")
    writer = open_writer(output_directory / "s", 3)
    exporter.begin()
    add_trials(writer, [0])
    wait_until((output_directory / database.DATABASE_FILE).exists)
    client = create_client(output_directory.resolve())
    wait_until(lambda: helpers.count_runs(client) == 2)
    assert get_statuses(client)[STUDY] == "RUNNING"

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        os.kill(exporter.pid, signal_number)
    add_trials(writer, [1, 2])
    add_refits(writer)
    result = exporter.finish()
    assert (result.message, result.link) == (f"Open MLflow with: lcrc ui '{output_directory}/s'", None)
    assert not psutil.pid_exists(exporter.pid)
    runs = get_runs(client)
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * 4
    assert client.download_artifacts(runs[f"{STUDY} #2"].info.run_id, "weights.npz", str(tmp_path))


def test_the_embedded_store_needs_no_slow_import_once_the_cache_is_filled(tmp_path):
    helpers.export_sweep(create_finished_sweep(tmp_path / "first" / "s", model=create_model_file()))
    directory = create_finished_sweep(tmp_path / "s", model=create_model_file())
    assert subprocess.check_output([sys.executable, "-c", EXPORT_SCRIPT, directory], text=True).split() == []
    assert get_runs(create_client(tmp_path))[STUDY].outputs.model_outputs


def test_nothing_is_written_before_the_sweep_directory_exists(tmp_path):
    exporter = ExporterProcess(tmp_path / "output" / "s")
    process = psutil.Process(exporter.pid)
    wait_until(lambda: process.num_threads() > 1 and process.status() == psutil.STATUS_SLEEPING)
    exporter.cancel()
    assert has_exited(process)
    assert list(tmp_path.iterdir()) == []


def test_a_killed_driver_leaves_no_process_and_no_running_run(tmp_path):
    writer = open_writer(tmp_path / "s", 3)
    add_trials(writer, [0, 1])
    database.prepare_database(tmp_path)
    client = create_client(tmp_path)
    with psutil.Popen([sys.executable, "-c", DRIVER_SCRIPT, writer.directory]) as driver:
        try:
            wait_until(lambda: helpers.count_runs(client) == 3)
            [child] = driver.children()
        finally:
            driver.kill()
    wait_until(lambda: has_exited(child))
    assert get_statuses(client)[STUDY] == "KILLED"


def test_concurrent_and_killed_exporters_create_one_run_per_trial(tmp_path):
    writer = open_writer(tmp_path / "s", 600)
    artifacts = tmp_path / database.ARTIFACTS_DIRECTORY
    for start in (0, 200, 400):
        add_trials(writer, range(start, start + 200))
        exporters = [ExporterProcess(writer.directory), ExporterProcess(writer.directory)]
        for exporter in exporters:
            exporter.begin()
        wait_until(lambda start=start: len(list(artifacts.glob("*/*"))) > start + 1)  # during a batch
        for exporter in exporters:
            exporter.cancel()
    add_refits(writer)
    assert sync_sweep(writer.directory).ok
    assert list(get_statuses(create_client(tmp_path)).values()) == ["FINISHED"] * 601
    assert len(list(artifacts.rglob("weights.npz"))) == 600


def test_four_sweeps_start_at_once_in_an_empty_output_directory(tmp_path):
    names = ["a", "b", "../x", "<script>"]
    exporters = [ExporterProcess(tmp_path / str(index)) for index in range(4)]
    for index, name in enumerate(names):
        create_finished_sweep(tmp_path / str(index), trial_count=20, name=name, id=str(index) * 32)
    for exporter in exporters:
        exporter.begin()
    assert [exporter.finish().ok for exporter in exporters] == [True] * 4
    client = create_client(tmp_path)
    assert [len(get_runs(client, name)) for name in names] == [21] * 4


def test_a_moved_output_directory_keeps_notes_and_registered_models(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new location"
    helpers.export_sweep(create_finished_sweep(old / "other", name="other", id="1" * 32))
    client = helpers.export_sweep(create_finished_sweep(old / "s", model=create_model_file()))
    study = get_runs(client)[STUDY]
    client.set_tag(study.info.run_id, "mlflow.note.content", "my note")
    client.create_registered_model("mine")
    model_id = study.outputs.model_outputs[0].model_id
    client.create_model_version("mine", client.get_logged_model(model_id).artifact_location)
    shutil.move(old, new)

    assert sync_sweep(new / "other").ok
    client = create_client(new)
    runs = get_runs(client)
    assert runs[STUDY].data.tags["mlflow.note.content"] == "my note"
    assert client.download_artifacts(runs[f"{STUDY} #0"].info.run_id, "weights.npz", str(tmp_path))
    for source in (
        client.get_logged_model(model_id).artifact_location,
        client.get_model_version_download_uri("mine", "1"),
    ):
        assert Path(mlflow.artifacts.download_artifacts(f"{source}/MLmodel")).is_relative_to(new)


def test_the_uri_of_the_embedded_store_keeps_artifacts_in_the_output_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///output/mlflow.db")
    assert "lcrc ui" in sync_sweep(create_finished_sweep(tmp_path / "output" / "s")).message
    assert len(list((tmp_path / "output" / database.ARTIFACTS_DIRECTORY).rglob("weights.npz"))) == 4


@pytest.mark.parametrize(("timeout", "cause"), [(0.1, "within 0.1 s"), (None, "no response for 1 s")])
def test_waiting_for_an_unresponsive_server_ends(tmp_path, monkeypatch, timeout, cause):
    monkeypatch.setattr(exporter_module, "_POLL_INTERVAL_SECONDS", 1.0)
    monkeypatch.setattr(exporter_module, "_compute_stall_timeout", lambda environment: 1.0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{listener.getsockname()[1]}")
        exporter = ExporterProcess(create_finished_sweep(tmp_path / "s"))
        exporter.begin()
        result = exporter.finish(timeout)
    assert not result.ok
    assert cause in result.message
    assert not psutil.pid_exists(exporter.pid)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgresql://me:p%40ss%2Fword@db:5432/runs failed", "postgresql://db:5432/runs failed"),
        ("bad password p@ss/word for me", "bad password *** for me"),
        ("PUT https://store/a.npz?X-Signature=abc&b=c: 403", "PUT https://store/a.npz 403"),
        ("Bearer my-long-token rejected", "Bearer *** rejected"),
    ],
)
def test_credentials_are_redacted(monkeypatch, text, expected):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://me:p%40ss%2Fword@db:5432/runs")
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "my-long-token")
    assert redact_credentials(text) == expected
