"""An output directory of release 0.1.0.

The archive has a project with a sweep of two studies and three trials each, exported with `tracking.keep = 3`
and then 2. The model of "lcrc" is registered as "golden", and predictions.npy has its labels for all samples.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from mlflow.entities import ViewType

import sweeps
from tests.tracking.mlflow_export import helpers
from tests.tracking.mlflow_export.helpers import create_client, get_runs, load_logged_model
from tracking.mlflow_export import database

ARCHIVE = Path(__file__).parents[2] / "golden" / "format-1" / "mlflow-project.tar.xz"


@pytest.fixture
def output_directory(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    database.prepare_database(tmp_path / "lcrc-runs")
    database.upgrade_database(tmp_path / "lcrc-runs", print)
    return tmp_path / "lcrc-runs"


def assert_predicts_as_before(output_directory, model_uri):
    X = np.load(output_directory.parent / "blobs.npz")["X"]
    expected = np.load(output_directory.parent / "predictions.npy")
    assert np.array_equal(load_logged_model(output_directory, model_uri).predict(X), expected)


def test_the_store_opens_and_its_model_predicts_with_the_current_package(output_directory):
    runs = get_runs(create_client(output_directory), "golden")
    assert len(runs) == 2 + 4
    assert "figures.svg" in helpers.read_artifacts(runs["lcrc"].info.artifact_uri)
    for model_uri in (f"runs:/{runs['lcrc'].info.run_id}/model", "models:/golden/1"):
        assert_predicts_as_before(output_directory, model_uri)


@pytest.mark.parametrize("open_synchronizer", [helpers.open_with_sqlite, helpers.open_with_client])
def test_sync_updates_the_runs_and_models_in_place(output_directory, open_synchronizer):
    client = create_client(output_directory)
    before = get_runs(client, "golden", ViewType.ALL)
    helpers.export_sweep(output_directory / "golden", open_synchronizer)
    after = get_runs(client, "golden", ViewType.ALL)
    assert {name: run.info for name, run in after.items()} == {name: run.info for name, run in before.items()}
    assert after["lcrc"].data.metrics.items() >= before["lcrc"].data.metrics.items()
    assert len(client.search_logged_models([after["lcrc"].info.experiment_id])) == 2
    assert_predicts_as_before(output_directory, f"runs:/{after['lcrc'].info.run_id}/model")


def test_extending_the_sweep_gives_one_run_per_trial(output_directory):
    overrides = {"search.trials": 12}
    sweeps.run(
        output_directory.parent / "sweep.toml", output_directory, overrides=overrides, executor="inline"
    )
    runs = get_runs(create_client(output_directory), "golden", ViewType.ALL)
    studies = {"crc", "lcrc"}
    assert runs.keys() == studies | {f"{study} #{number}" for study in studies for number in range(12)}
    assert {(run.info.status, run.info.lifecycle_stage) for run in runs.values()} == {("FINISHED", "active")}
    assert runs["lcrc"].data.tags["mlflow.note.content"] == "my note"
    assert_predicts_as_before(output_directory, "models:/golden/1")
    assert {path.stat().st_nlink for path in (output_directory / "golden").rglob("*.npz")} == {1}
