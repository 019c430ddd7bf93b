"""Deleting a sweep's MLflow experiment. One that also has a user's own runs loses only the sweep's runs."""

import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from urllib.request import url2pathname

from lcrc_dist.errors import SweepError, format_error
from tracking.mlflow_export import database
from tracking.mlflow_export.destination import (
    OFFLINE_ENVIRONMENT,
    get_output_directory,
    get_tracking_uri,
    redact_credentials,
)
from tracking.mlflow_export.entities import KEY_TAG, SWEEP_TAG, to_milliseconds
from tracking.mlflow_export.exporter import HTTP_DEFAULTS

_SHARED_NOTE = "The MLflow experiment has other runs, so only the sweep's runs were deleted."


def delete_experiment(sweep_directory: Path, sweep_id: str) -> list[str]:
    """Soft-delete the experiment, as MLflow's UI does, and return notes on what is kept."""
    output_directory = get_output_directory(sweep_directory)
    notes = []
    try:
        if tracking_uri := get_tracking_uri(output_directory):
            notes += _delete_from_server(tracking_uri, sweep_id)
        if (output_directory / database.DATABASE_FILE).is_file():
            notes += _delete_from_database(output_directory, sweep_id)
    except Exception as error:  # stores and their plugins raise any type
        raise SweepError(
            f"cannot delete the MLflow experiment, so the sweep was kept: "
            f"{redact_credentials(format_error(error))}. Pass --keep-mlflow to delete only the sweep"
        ) from None
    return notes


def _delete_from_server(tracking_uri: str, sweep_id: str) -> list[str]:
    os.environ.update({**HTTP_DEFAULTS, **os.environ, **OFFLINE_ENVIRONMENT})
    from mlflow import MlflowClient

    from tracking.mlflow_export.client_store import find_experiment, iterate_pages

    client = MlflowClient(tracking_uri)
    experiment = find_experiment(client, sweep_id)
    if experiment is None or experiment.lifecycle_stage != "active":
        return []
    runs = iterate_pages(lambda **options: client.search_runs([experiment.experiment_id], **options))
    is_ours = {run.info.run_id: run.data.tags.get(KEY_TAG, "").startswith(sweep_id) for run in runs}
    if all(is_ours.values()):
        client.delete_experiment(experiment.experiment_id)
        return []
    for run_id in filter(is_ours.get, is_ours):
        client.delete_run(run_id)
    return [_SHARED_NOTE]


def _delete_from_database(output_directory: Path, sweep_id: str) -> list[str]:
    """This uses SQL, because MLflow's client would migrate an older store without a backup."""
    database.prepare_database(output_directory)  # updates the artifact URIs after a move
    with closing(database.connect_database(output_directory)) as connection:
        with database.begin_transaction(connection):
            experiment = connection.execute(
                "SELECT experiment_id, artifact_location FROM experiments"
                " JOIN experiment_tags USING (experiment_id) WHERE key = ? AND value = ?",
                [SWEEP_TAG, sweep_id],
            ).fetchone()
            if experiment is None:
                return []
            experiment_id, artifact_uri = experiment
            if not _soft_delete_rows(connection, experiment_id):
                return [_SHARED_NOTE]
        if _has_registered_model(connection, experiment_id, artifact_uri):
            return ["The experiment's artifacts were kept, because a registered model uses them."]
    artifact_directory = Path(url2pathname(artifact_uri, require_scheme=True))
    if artifact_directory.parent == output_directory / database.ARTIFACTS_DIRECTORY:
        shutil.rmtree(artifact_directory, ignore_errors=True)
    return []


def _soft_delete_rows(connection: sqlite3.Connection, experiment_id: int) -> bool:
    """Delete the sweep's runs, and the experiment unless it has others. Return whether it was deleted."""
    parameters = {"id": experiment_id, "key": KEY_TAG, "now": to_milliseconds(time.time())}
    sweep_runs = "(SELECT run_uuid FROM tags WHERE key = :key)"
    connection.execute(
        "UPDATE runs SET lifecycle_stage = 'deleted', deleted_time = :now"
        f" WHERE experiment_id = :id AND run_uuid IN {sweep_runs}",
        parameters,
    )
    connection.execute(
        "UPDATE logged_models SET lifecycle_stage = 'deleted'"
        f" WHERE experiment_id = :id AND source_run_id IN {sweep_runs}",
        parameters,
    )
    query = f"SELECT 1 FROM runs WHERE experiment_id = :id AND run_uuid NOT IN {sweep_runs}"
    if connection.execute(query, parameters).fetchone():
        return False
    connection.execute(
        "UPDATE experiments SET lifecycle_stage = 'deleted', last_update_time = :now"
        " WHERE experiment_id = :id",
        parameters,
    )
    return True


def _has_registered_model(connection: sqlite3.Connection, experiment_id: int, artifact_uri: str) -> bool:
    query = (
        "SELECT 1 FROM model_versions WHERE instr(storage_location, :uri) = 1 OR instr(source, :uri) = 1"
        " OR run_id IN (SELECT run_uuid FROM runs WHERE experiment_id = :id)"
    )
    return connection.execute(query, {"uri": f"{artifact_uri}/", "id": experiment_id}).fetchone() is not None
