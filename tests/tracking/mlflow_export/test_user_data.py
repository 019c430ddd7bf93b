"""The export never damages what users have put into a store, or their sweep."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from mlflow.store.db.utils import _get_alembic_config

from lcrc_dist.errors import InputError
from tests.tracking.mlflow_export import helpers
from tests.tracking.mlflow_export.helpers import (
    STUDY,
    SWEEP_NAME,
    add_refits,
    add_trials,
    create_client,
    create_finished_sweep,
    export_sweep,
    get_runs,
    get_statuses,
    get_trial_numbers,
    open_with_client,
    open_with_sqlite,
    open_writer,
)
from tracking.mlflow_export import database, mlflow_internals

both_stores = pytest.mark.parametrize("open_synchronizer", [open_with_sqlite, open_with_client])


def query_database(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@both_stores
def test_changes_in_the_ui_are_kept(tmp_path, open_synchronizer):
    directory = create_finished_sweep(tmp_path / "s", trial_count=2)
    client = export_sweep(directory, open_synchronizer)
    runs = get_runs(client)
    study_id = runs[STUDY].info.run_id
    client.delete_run(runs[f"{STUDY} #0"].info.run_id)
    client.set_tag(study_id, "mlflow.note.content", "my note")
    client.set_tag(study_id, "best.of_mine", "my tag")
    client.log_metric(study_id, "test.of_mine", 1.0)
    client.log_text(study_id, "my file", "mine.txt")
    client.update_run(study_id, name="mine")
    client.rename_experiment(runs[STUDY].info.experiment_id, "renamed")

    writer = open_writer(directory, 3)
    add_trials(writer, [2])
    add_refits(writer)
    export_sweep(directory, open_synchronizer)
    runs = get_runs(client, "renamed")
    assert set(runs) == {"mine", f"{STUDY} #1", f"{STUDY} #2"}
    tags, metrics = runs["mine"].data.tags, runs["mine"].data.metrics
    assert [tags[key] for key in ("mlflow.note.content", "best.of_mine", "mlflow.runName")] == [
        "my note",
        "my tag",
        "mine",
    ]
    assert (metrics["validation_score"], metrics["test.of_mine"]) == (0.5002, 1.0)
    assert helpers.read_artifacts(runs["mine"].info.artifact_uri)["mine.txt"] == b"my file"


@both_stores
def test_a_run_removed_by_garbage_collection_does_not_return(tmp_path, open_synchronizer):
    directory = create_finished_sweep(tmp_path / "s")
    client = export_sweep(directory, open_synchronizer)
    client.delete_run(get_runs(client)[f"{STUDY} #2"].info.run_id)
    open_writer(directory, 4, keep=3)
    export_sweep(directory, open_synchronizer)
    helpers.run_garbage_collection(tmp_path)

    open_writer(directory, 4, keep=None)  # the run that `keep` deleted does return
    export_sweep(directory, open_synchronizer)
    assert get_trial_numbers(client) == [0, 1, 3]


@both_stores
def test_a_deleted_experiment_is_restored(tmp_path, open_synchronizer):
    directory = create_finished_sweep(tmp_path / "s", trial_count=2)
    client = export_sweep(directory, open_synchronizer)
    client.delete_experiment(client.get_experiment_by_name(SWEEP_NAME).experiment_id)
    export_sweep(directory, open_synchronizer)
    assert client.get_experiment_by_name(SWEEP_NAME).lifecycle_stage == "active"
    assert get_trial_numbers(client) == [0, 1]


@pytest.mark.parametrize(
    ("open_synchronizer", "old_name", "new_name"),
    [
        (open_with_sqlite, f"{SWEEP_NAME} (earlier, 1)", SWEEP_NAME),
        (open_with_client, SWEEP_NAME, f"{SWEEP_NAME} (11111111)"),
    ],
)
def test_a_new_sweep_with_an_old_name_gets_its_own_experiment(
    tmp_path, open_synchronizer, old_name, new_name
):
    directory = create_finished_sweep(tmp_path / "s", trial_count=2)
    client = export_sweep(directory, open_synchronizer)
    client.create_run(client.get_experiment_by_name(SWEEP_NAME).experiment_id, run_name="mine")
    shutil.rmtree(directory)
    export_sweep(create_finished_sweep(directory, trial_count=1, id="1" * 32), open_synchronizer)
    old_runs = get_runs(client, old_name)
    assert (len(old_runs), len(get_runs(client, new_name))) == (4, 2)
    assert old_runs["mine"].info.status == "RUNNING"
    assert client.download_artifacts(old_runs[f"{STUDY} #1"].info.run_id, "weights.npz", str(tmp_path))


def test_a_users_experiment_in_the_embedded_store_is_not_modified(tmp_path):
    database.prepare_database(tmp_path)
    client = create_client(tmp_path)
    client.create_run(client.create_experiment(SWEEP_NAME, str(tmp_path / "mine")), run_name="mine")
    export_sweep(create_finished_sweep(tmp_path / "s", trial_count=1))
    assert get_statuses(client) == {"mine": "RUNNING"}
    assert len(get_runs(client, f"{SWEEP_NAME} (00000000)")) == 2


def test_an_experiment_created_in_advance_on_a_server_is_used(tmp_path):
    database.prepare_database(tmp_path)
    create_client(tmp_path).create_experiment(SWEEP_NAME, str(tmp_path / "chosen"))
    client = export_sweep(create_finished_sweep(tmp_path / "s", trial_count=1), open_with_client)
    assert len(get_runs(client)) == 2
    assert list((tmp_path / "chosen").rglob("weights.npz"))


def test_logging_artifacts_does_not_overwrite_the_sweeps_files(tmp_path):
    directory = create_finished_sweep(tmp_path / "s", trial_count=1, model=helpers.create_model_file())
    client = export_sweep(directory)
    expected = helpers.read_artifacts(directory.as_uri())
    for name in ("arrays.npz", "weights.npz", "model.npz", "data/model.npz"):
        (tmp_path / "mine" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "mine" / name).write_text("mine")
    for run in get_runs(client).values():
        client.log_artifacts(run.info.run_id, tmp_path / "mine")
        for model in helpers.get_current_models(client, run):
            client.log_model_artifacts(model.model_id, tmp_path / "mine")
    assert helpers.read_artifacts(directory.as_uri()) == expected


def test_the_ui_backs_up_an_older_store_before_it_upgrades_it(tmp_path):
    export_sweep(create_finished_sweep(tmp_path / "s"))
    latest_revision, _, older_revision, *_ = mlflow_internals.list_schema_revisions()
    command.downgrade(_get_alembic_config(database.get_database_uri(tmp_path)), older_revision)
    with helpers.run_ui("--out", tmp_path, "--port", 0) as (process, links):
        assert links
    [backup] = tmp_path.glob("mlflow.db.backup-*")
    assert backup.name in process.lines[0]
    for path, revision in ((backup, older_revision), (tmp_path / "mlflow.db", latest_revision)):
        statement = "SELECT version_num, (SELECT count(*) FROM runs) FROM alembic_version"
        assert query_database(path, statement) == [(revision, 5)]


def test_a_store_of_a_newer_mlflow_is_written_only_if_its_tables_are_compatible(tmp_path):
    directory, path = create_finished_sweep(tmp_path / "s", trial_count=1), tmp_path / "mlflow.db"
    database.prepare_database(tmp_path)
    query_database(path, "UPDATE alembic_version SET version_num = 'newer'")
    query_database(path, "ALTER TABLE runs ADD COLUMN optional TEXT")
    open_with_sqlite(directory).sync_all_runs()
    assert query_database(path, "SELECT count(*) FROM runs") == [(2,)]

    query_database(path, "ALTER TABLE params RENAME COLUMN value TO text")
    expected = path.read_bytes()
    with pytest.raises(InputError, match="an MLflow newer than"):
        open_with_sqlite(directory)
    assert path.read_bytes() == expected
