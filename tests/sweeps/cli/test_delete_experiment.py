"""`lcrc delete` removes from MLflow only what the export of that one directory wrote."""

import os
import shutil
import tarfile
import uuid

import pytest
from mlflow.entities import TraceInfo, TraceLocation, TraceState
from mlflow.tracing.client import TracingClient

from tests.tracking.mlflow_export import helpers
from tests.tracking.mlflow_export.helpers import SWEEP_NAME, get_runs, to_path
from tests.tracking.storage.test_migrations import GOLDEN, invoke_cli
from tracking.mlflow_export import database

KEPT_STUDY = "lcrc-eigenfaces-30"


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(
        "tracking.mlflow_export.study_runs.render_study_figures", lambda *_: {"figures/a.svg": b""}
    )
    # MLflow's client caches artifact locations by run id, which is derived from the sweep's id.
    fields = {"id": uuid.uuid4().hex, "kinds": ("lcrc", "crc")}
    return helpers.create_finished_sweep(tmp_path / "runs" / "s", 1, helpers.create_model_file(), **fields)


@pytest.fixture(params=["embedded", "tracking URI"])
def client(request, sweep, tmp_path):
    if request.param == "embedded":
        return helpers.export_sweep(sweep)
    os.environ["MLFLOW_TRACKING_URI"] = database.get_database_uri(tmp_path / "server")
    return helpers.export_sweep(sweep, output_directory=tmp_path / "server")


def get_stage(client, name=SWEEP_NAME):
    return client.get_experiment_by_name(name).lifecycle_stage


@pytest.mark.parametrize("content", ["run file", "model file", "model of a run", "model", "registration"])
def test_what_a_user_logged_stays_active(sweep, client, tmp_path, content):
    run = get_runs(client)[KEPT_STUDY]
    run_id, experiment_id = run.info.run_id, run.info.experiment_id
    (model,) = helpers.get_current_models(client, run)
    if content == "run file":
        client.log_text(run_id, "mine", "figures/mine.svg")
        path = to_path(run.info.artifact_uri) / "figures" / "mine.svg"
    elif content == "registration":
        client.create_registered_model("mine")
        client.create_model_version("mine", model.artifact_location, run_id)
        path = to_path(model.artifact_location) / "MLmodel"
    else:
        if content != "model file":
            model = client.create_logged_model(experiment_id, "mine", None if content == "model" else run_id)
        (tmp_path / "mine.txt").write_text("mine")
        client.log_model_artifact(model.model_id, str(tmp_path / "mine.txt"))
        path = to_path(model.artifact_location) / "mine.txt"
    output = invoke_cli("delete", sweep, "--yes")
    assert (path.is_file(), get_stage(client)) == (True, "active")
    assert list(get_runs(client)) == [KEPT_STUDY] * (content != "model")
    assert model.model_id in {each.model_id for each in client.search_logged_models([experiment_id])}
    assert "experiment was kept" in output
    assert not sweep.exists()


def test_a_users_trace_keeps_the_experiment(sweep, client):
    location = TraceLocation.from_experiment_id(client.get_experiment_by_name(SWEEP_NAME).experiment_id)
    TracingClient(client.tracking_uri).start_trace(TraceInfo("tr-1", location, 0, TraceState.OK))
    invoke_cli("delete", sweep, "--yes")
    assert (get_stage(client), get_runs(client)) == ("active", {})


def test_the_experiment_stays_until_the_last_copy_is_deleted(sweep, client):
    copy = shutil.copytree(sweep, sweep.with_name("copy"))
    sweep.with_name("link").symlink_to(sweep)
    expected = helpers.describe_experiment(client)
    output = invoke_cli("delete", copy, "--yes")
    assert (get_stage(client), copy.exists()) == ("active", False)
    assert helpers.describe_experiment(client) == expected
    assert "belongs to the sweep's copy" in output
    invoke_cli("delete", sweep, "--yes")
    assert get_stage(client) == "deleted"


def test_a_copy_elsewhere_keeps_the_experiment_in_the_originals_store(sweep, tmp_path):
    client = helpers.export_sweep(sweep)
    os.environ["MLFLOW_TRACKING_URI"] = database.get_database_uri(sweep.parent)
    invoke_cli("delete", shutil.copytree(sweep, tmp_path / "elsewhere" / "s"), "--yes")
    assert get_stage(client) == "active"


@pytest.mark.parametrize(
    ("archive", "name", "study"),
    [
        ("format-1/mlflow-project.tar.xz", "golden", "lcrc"),
        ("format-2/project-output.tar.xz", "table", "lcrc-encode"),
    ],
)
def test_only_the_registered_study_remains_of_a_released_format(tmp_path, archive, name, study):
    with tarfile.open(GOLDEN / archive) as files:
        files.extractall(tmp_path)
    output_directory = tmp_path / "lcrc-runs"
    invoke_cli("delete", output_directory / name, "--yes")
    database.upgrade_database(output_directory, print)
    runs = get_runs(helpers.create_client(output_directory), name)
    assert list(runs) == [study]
    experiment_directory = to_path(runs[study].info.artifact_uri).parents[1]
    assert {path.name for path in experiment_directory.iterdir()} == {runs[study].info.run_id, "models"}
    assert len(list(experiment_directory.rglob("model.npz"))) == 1
