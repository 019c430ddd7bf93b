"""Deleting a sweep's MLflow experiment, except for what a user has logged to it.

`mlflow gc` erases a soft-deleted run or experiment whole, so one with a user's content stays active.
"""

import os
import re
import shutil
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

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
from tracking.mlflow_export.mlflow_internals import open_artifact_repository
from tracking.mlflow_export.run_state import RunState
from tracking.mlflow_export.sweep_copies import find_local_copy, find_tagged_copy
from tracking.storage.files import list_files

_SHARED_NOTE = (
    "The MLflow experiment was kept for your own runs, models, files or traces, or a registered model. "
    "The sweep's other runs were deleted."
)
_COPY_NOTE = "The MLflow experiment was kept, because it also belongs to the sweep's copy in {}."
# The files of our logged models in formats 1 and 2, and those that loading a model adds.
_MODEL_FILE_PATTERN = re.compile(
    r"MLmodel|conda\.yaml|python_env\.yaml|requirements\.txt|(data/)?model\.npz|code\.zip"
    r"|code/(__pycache__/)?lcrc_[^/]+|registered_model_meta"
)


class _Entity(NamedTuple):
    """A run or a logged model."""

    id: str
    run_id: str | None  # its own id, or that of a model's source run
    artifact_uri: str
    tags: Mapping[str, str]
    is_registered: bool = False

    @property
    def is_run(self) -> bool:
        return self.id == self.run_id


def delete_experiment(sweep_directory: Path, sweep_id: str) -> list[str]:
    """Soft-delete the experiment, as MLflow's UI does, and return notes on what is kept."""
    output_directory = get_output_directory(sweep_directory)
    tracking_uri, notes = get_tracking_uri(output_directory), []
    try:
        if copy := find_local_copy(sweep_directory, sweep_id, output_directory.iterdir()):
            return [_COPY_NOTE.format(copy)]
        if tracking_uri:
            notes += _delete_from_server(tracking_uri, sweep_directory, sweep_id)
        if (output_directory / database.DATABASE_FILE).is_file():
            notes += _delete_from_database(output_directory, sweep_id)
    except Exception as error:  # stores and their plugins raise any type
        raise SweepError(
            f"cannot delete the MLflow experiment, so the sweep was kept: "
            f"{redact_credentials(format_error(error))}. Pass --keep-mlflow to delete only the sweep"
        ) from None
    return notes


def _select_deletable(entities: list[_Entity], list_names: Callable[[str], Iterable[str]]) -> list[_Entity]:
    """Return the runs, with their models, that contain only what the export wrote."""

    def has_user_content(entity: _Entity) -> bool:
        if KEY_TAG not in entity.tags or entity.is_registered:
            return True
        if not entity.is_run:
            return not all(map(_MODEL_FILE_PATTERN.fullmatch, list_names(entity.artifact_uri)))
        groups = RunState.from_run_data(entity.tags, ()).groups.values()
        return bool(set(list_names(entity.artifact_uri)).difference(*(each.checksums for each in groups)))

    with ThreadPoolExecutor(8) as pool:  # a server takes one request per directory
        results = zip(entities, pool.map(has_user_content, entities), strict=True)
        kept_run_ids = {entity.run_id for entity, is_kept in results if is_kept}
    return [entity for entity in entities if entity.run_id not in kept_run_ids]


def _delete_from_server(tracking_uri: str, sweep_directory: Path, sweep_id: str) -> list[str]:
    os.environ.update({**HTTP_DEFAULTS, **os.environ, **OFFLINE_ENVIRONMENT})
    from mlflow import MlflowClient

    from tracking.mlflow_export.client_store import find_experiment, iterate_pages

    client = MlflowClient(tracking_uri)
    experiment = find_experiment(client, sweep_id)
    if experiment is None or experiment.lifecycle_stage != "active":
        return []
    database_path = database.parse_database_uri(tracking_uri)  # it may be another output directory's store
    neighbors = database_path.parent.iterdir() if database_path else ()
    copy = find_local_copy(sweep_directory, sweep_id, neighbors)
    if copy := copy or find_tagged_copy(sweep_directory, sweep_id, experiment.tags):
        return [_COPY_NOTE.format(copy)]
    experiment_ids = [experiment.experiment_id]
    entities = [
        _Entity(run.info.run_id, run.info.run_id, run.info.artifact_uri, run.data.tags)
        for run in iterate_pages(partial(client.search_runs, experiment_ids))
    ]
    for model in iterate_pages(partial(client.search_logged_models, experiment_ids)):
        run_id = model.source_run_id
        is_registered = bool(run_id and client.search_model_versions(f"run_id = '{run_id}'", max_results=1))
        entities.append(_Entity(model.model_id, run_id, model.artifact_location, model.tags, is_registered))
    deletable = _select_deletable(
        entities, lambda uri: _list_repository_files(open_artifact_repository(uri, tracking_uri))
    )
    has_traces = client.search_traces(locations=experiment_ids, max_results=1, include_spans=False)
    if len(deletable) == len(entities) and not has_traces:
        client.delete_experiment(experiment.experiment_id)
        return []
    for entity in deletable:
        (client.delete_run if entity.is_run else client.delete_logged_model)(entity.id)
    return [_SHARED_NOTE]


def _list_repository_files(repository: Any, path: str | None = None) -> Iterator[str]:
    for entry in repository.list_artifacts(path):
        yield from _list_repository_files(repository, entry.path) if entry.is_dir else [entry.path]


def _delete_from_database(output_directory: Path, sweep_id: str) -> list[str]:
    """This uses SQL, because MLflow's client would migrate an older store without a backup."""
    database.prepare_database(output_directory)  # updates the artifact URIs after a move
    with closing(database.connect_database(output_directory)) as connection:
        query = "SELECT experiment_id FROM experiment_tags WHERE key = ? AND value = ?"
        if (experiment := connection.execute(query, [SWEEP_TAG, sweep_id]).fetchone()) is None:
            return []
        entities = _read_entities(connection, *experiment)
        deletable = _select_deletable(entities, lambda uri: list_files(_to_local_path(uri)))
        query = "SELECT 1 FROM trace_info WHERE experiment_id = ?"
        is_shared = len(deletable) < len(entities) or connection.execute(query, experiment).fetchone()
        now, assignment = to_milliseconds(time.time()), "SET lifecycle_stage = 'deleted'"
        with database.begin_transaction(connection):
            rows = [(now, entity.id) for entity in deletable]
            connection.executemany(f"UPDATE runs {assignment}, deleted_time = ? WHERE run_uuid = ?", rows)
            connection.executemany(
                f"UPDATE logged_models {assignment}, last_updated_timestamp_ms = ? WHERE model_id = ?", rows
            )
            if not is_shared:
                connection.execute(
                    f"UPDATE experiments {assignment}, last_update_time = ? WHERE experiment_id = ?",
                    [now, *experiment],
                )
    artifact_root = output_directory / database.ARTIFACTS_DIRECTORY
    for directory in (_to_local_path(entity.artifact_uri) for entity in deletable):
        if directory.resolve().is_relative_to(artifact_root.resolve()):
            shutil.rmtree(directory, ignore_errors=True)
            with suppress(OSError):
                os.removedirs(directory.parent)  # the empty parents
    return [_SHARED_NOTE] if is_shared else []


def _read_entities(connection: sqlite3.Connection, experiment_id: int) -> list[_Entity]:
    def query(statement: str) -> sqlite3.Cursor:
        return connection.execute(statement, {"id": experiment_id})

    tags: dict[str, dict[str, str]] = defaultdict(dict)
    for entity_id, key, value in query(
        "SELECT run_uuid, key, value FROM runs JOIN tags USING (run_uuid)"
        " WHERE experiment_id = :id AND key LIKE 'mlflow.lcrc.%'"
        " UNION ALL SELECT model_id, tag_key, tag_value FROM logged_model_tags WHERE experiment_id = :id"
    ):
        tags[entity_id][key] = value
    rows = query(
        "SELECT run_uuid, run_uuid, artifact_uri, lifecycle_stage FROM runs WHERE experiment_id = :id"
        " UNION ALL SELECT model_id, source_run_id, artifact_location, lifecycle_stage FROM logged_models"
        " WHERE experiment_id = :id"
    ).fetchall()
    # A version's source is a URI with the id of its run or model.
    versions = query("SELECT run_id, source, storage_location FROM model_versions")
    registered_ids = {
        part for version in versions for text in filter(None, version) for part in text.split("/")
    }
    return [
        _Entity(entity_id, run_id, uri, tags[entity_id], entity_id in registered_ids)
        for entity_id, run_id, uri, stage in rows
        if stage == "active" or KEY_TAG in tags[entity_id]
    ]


def _to_local_path(uri: str) -> Path:
    return Path.from_uri(uri) if uri.startswith("file:") else Path(uri)
