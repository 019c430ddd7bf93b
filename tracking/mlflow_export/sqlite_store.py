"""Writing runs directly to the embedded store's tables, many per transaction, without importing MLflow."""

import math
import sqlite3
import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from lcrc_dist.errors import InputError
from tracking.mlflow_export import database
from tracking.mlflow_export.artifacts import are_files_intact, link_shared_file, write_files
from tracking.mlflow_export.entities import (
    KEY_TAG,
    MODEL_NAME,
    SUPERSEDED_TAG,
    SWEEP_TAG,
    Files,
    MetricPoint,
    ModelSpec,
    RunSpec,
    compute_digest,
    to_milliseconds,
)
from tracking.mlflow_export.model import CODE_ARCHIVE_PREFIX, FORMAT_1_CODE_FILE, MODEL_DATA_PATH
from tracking.mlflow_export.run_state import MODEL_GROUP, STATE_TAG, RunState, StoredGroup, StoredRun
from tracking.mlflow_export.store import RunStore, get_experiment_name, get_initial_experiment_tags
from tracking.storage.schema import Manifest

_READY_STATUS = 2  # of a logged model
_SHARED_DIRECTORY = "shared"
_IGNORE, _REPLACE = "DO NOTHING", "DO UPDATE SET value = excluded.value"

# For each table: the columns that we fill, and the action if a row exists.
_TABLES = {
    "experiments": (
        "experiment_id name artifact_location lifecycle_stage creation_time last_update_time",
        _IGNORE,
    ),
    "experiment_tags": ("experiment_id key value", _REPLACE),
    "runs": (
        "run_uuid name status start_time end_time artifact_uri experiment_id user_id lifecycle_stage"
        " source_type source_name entry_point_name source_version",
        "DO UPDATE SET status = excluded.status, end_time = excluded.end_time",
    ),
    "params": ("run_uuid key value", _IGNORE),
    "tags": ("run_uuid key value", f"{_REPLACE} WHERE key != 'mlflow.runName'"),  # users rename runs
    "metrics": ("run_uuid key value timestamp step is_nan", _IGNORE),
    "latest_metrics": (
        "run_uuid key value timestamp step is_nan",
        f"{_REPLACE}, timestamp = excluded.timestamp, step = excluded.step, is_nan = excluded.is_nan",
    ),
    "logged_models": (
        "model_id experiment_id name artifact_location creation_timestamp_ms last_updated_timestamp_ms"
        " status lifecycle_stage source_run_id",
        _IGNORE,
    ),
    "logged_model_params": ("model_id experiment_id param_key param_value", _IGNORE),
    "logged_model_tags": ("model_id experiment_id tag_key tag_value", _IGNORE),
    "logged_model_metrics": (
        "model_id experiment_id run_id metric_name metric_value metric_timestamp_ms metric_step",
        _IGNORE,
    ),
    "inputs": ("input_uuid source_type source_id destination_type destination_id", _IGNORE),
}


class UnknownSchemaError(InputError):
    """A table lacks a column that we fill, or requires one that we do not."""


class SqliteStore(RunStore):
    """Writes are buffered until `commit`, so that the store is not locked while artifacts are written."""

    batch_size = 1000  # other sweeps and the UI wait during a transaction

    def __init__(self, manifest: Manifest, output_directory: Path) -> None:
        self._database_path = output_directory / database.DATABASE_FILE
        self._inode = self._database_path.stat().st_ino
        self._connection = database.connect_database(output_directory)
        self._rows: dict[str, dict[Any, tuple[Any, ...]]] = defaultdict(dict)  # by table and primary key
        self._statements: list[tuple[str, tuple[Any, ...]]] = []  # executed before the rows are inserted
        self._root_uri = database.get_artifact_root(output_directory)
        try:
            self._check_schema()
            with database.begin_transaction(self._connection):
                experiment_id = self._restore_experiment(manifest) or self._create_experiment(manifest)
            [(location,)] = self._query(
                "SELECT artifact_location FROM experiments WHERE experiment_id = ?", experiment_id
            )
            self._directory = output_directory / database.ARTIFACTS_DIRECTORY / location.rpartition("/")[2]
            tags = self._query(
                "SELECT key, value FROM experiment_tags WHERE experiment_id = ?", experiment_id
            )
            self._model_keys = self._read_model_keys(experiment_id)
            super().__init__(str(experiment_id), dict(tags), self._read_runs(experiment_id))
        except BaseException:
            self.close()
            raise

    def verify_artifacts(self) -> None:
        """Mark the artifact groups with a missing or corrupt file, so that they are written again."""
        for stored in self.runs.values():
            for name, group in stored.state.groups.items():
                directories = [self._get_run_directory(stored.id)]
                if name == MODEL_GROUP:
                    directories = [self._get_model_directory(each) for each in self._find_models(stored.id)]
                if group.revision and not all(
                    are_files_intact(each, group.checksums) for each in directories
                ):
                    groups = stored.state.groups | {name: StoredGroup(None, group.checksums)}
                    stored.state = replace(stored.state, groups=groups)

    def commit(self) -> None:
        super().commit()
        self._check_connection()
        if self._rows or self._statements:
            with database.begin_transaction(self._connection):
                self._execute_buffered_writes()

    def close(self) -> None:
        self._connection.close()

    def _check_connection(self) -> None:
        if self._database_path.stat().st_ino != self._inode:
            raise sqlite3.OperationalError(f"{self._database_path} was replaced")

    def _write_run(
        self, run: RunSpec, state: RunState, removed_tag_keys: set[str], removed_metric_keys: set[str]
    ) -> str:
        stored = self.runs.get(run.key)
        run_id = stored.id if stored else _derive_run_id(run)
        if stored:
            if stored.is_deleted:
                self._set_lifecycle_stage(run_id, "active", None)
            self._delete_keys("tags", run_id, removed_tag_keys)
            self._delete_keys("metrics", run_id, removed_metric_keys | run.metrics.keys())
            self._delete_keys("latest_metrics", run_id, removed_metric_keys)
        artifact_uri = f"{self._root_uri}/{self._directory.name}/{run_id}/artifacts"
        self._rows["runs"][run_id] = (
            *(run_id, run.name, run.status.value, run.start_time, run.end_time, artifact_uri),
            *(self.experiment_id, run.tags.get("mlflow.user", "unknown"), "active", "UNKNOWN", "", "", ""),
        )
        tags = {**run.tags, STATE_TAG: state.encode(), "mlflow.runName": run.name}
        for table, values in (("tags", tags), ("params", run.params)):
            self._rows[table].update({(run_id, key): (run_id, key, value) for key, value in values.items()})
        history, latest = self._rows["metrics"], self._rows["latest_metrics"]
        scalars = {key: [MetricPoint(value, state.timestamp, 0)] for key, value in run.metrics.items()}
        for key, points in (scalars | run.curves).items():
            for value, timestamp, step in points:
                row = run_id, key, _clip_to_finite(value), timestamp, step, math.isnan(value)
                history[run_id, key, step] = latest[run_id, key] = row
        return run_id

    def _save_state(self, run_id: str, state: RunState) -> None:
        self._rows["tags"][run_id, STATE_TAG] = run_id, STATE_TAG, state.encode()

    def _delete_run(self, run_id: str) -> None:
        self._set_lifecycle_stage(run_id, "deleted", to_milliseconds(time.time()))

    def _write_files(self, run_id: str, files: Files) -> None:
        write_files(self._get_run_directory(run_id), files)

    def _delete_files(self, run_id: str, names: list[str]) -> None:
        for name in names:
            (self._get_run_directory(run_id) / name).unlink(missing_ok=True)

    def _write_model(self, run_id: str, model: ModelSpec, files: Files) -> Files:
        model_id = next((id_ for id_, key in self._find_models(run_id).items() if key == model.key), None)
        if model_id is None:
            model_count = len(self._model_keys[run_id])
            model_id = f"m-{compute_digest(f'{model.key}/{model.timestamp}/{model_count}', 32)}"
        directory = self._get_model_directory(model_id)
        if (directory / FORMAT_1_CODE_FILE).exists():
            # It keeps its own code. Its data file is a hard link to the sweep's, which the copy replaces.
            files = {Path(MODEL_DATA_PATH).name: files[MODEL_DATA_PATH]}
        for name, source in files.items():
            if name.startswith(CODE_ARCHIVE_PREFIX) and isinstance(source, bytes):
                shared_path = self._directory.parent / _SHARED_DIRECTORY / Path(name).name
                link_shared_file(directory / name, shared_path, source)
            else:
                write_files(directory, {name: source})

        owner, now = (model_id, self.experiment_id), to_milliseconds(time.time())
        location = f"{self._root_uri}/{self._directory.name}/models/{model_id}/artifacts"
        rows: dict[str, list[tuple[Any, ...]]] = {
            "logged_models": [(*owner, MODEL_NAME, location, now, now, _READY_STATUS, "active", run_id)],
            "logged_model_params": [(*owner, *param) for param in model.params.items()],
            "logged_model_tags": [(*owner, *tag) for tag in (model.tags | {KEY_TAG: model.key}).items()],
            "logged_model_metrics": [
                (*owner, run_id, *metric, model.timestamp, 0) for metric in model.metrics.items()
            ],
            "inputs": [(model_id.removeprefix("m-"), "RUN_OUTPUT", run_id, "MODEL_OUTPUT", model_id)],
        }
        for table, table_rows in rows.items():
            self._rows[table].update({row: row for row in table_rows})
        self._model_keys[run_id][model_id] = model.key
        return files

    def _supersede_models(self, run_id: str, current_key: str | None) -> None:
        for model_id, key in self._find_models(run_id).items():
            if key != current_key:
                self._model_keys[run_id][model_id] = None
                # `runs:/RUN_ID/model` resolves by name, and a run's page lists its outputs.
                self._statements += [
                    ("UPDATE logged_models SET name = ? WHERE model_id = ?", (SUPERSEDED_TAG, model_id)),
                    ("DELETE FROM inputs WHERE source_id = ? AND destination_id = ?", (run_id, model_id)),
                ]
                row = model_id, self.experiment_id, SUPERSEDED_TAG, "true"
                self._rows["logged_model_tags"][row] = row
                # Format 1 hard-linked the data file to the sweep's.
                data_path = self._get_model_directory(model_id) / Path(MODEL_DATA_PATH).name
                if data_path.exists() and data_path.stat().st_nlink > 1:
                    data_path.copy(data_path.with_suffix(".partial")).replace(data_path)

    def _set_experiment_tag(self, key: str, value: str | None) -> None:
        if value is None:
            statement = "DELETE FROM experiment_tags WHERE experiment_id = ? AND key = ?"
            self._statements.append((statement, (self.experiment_id, key)))
        else:
            self._rows["experiment_tags"][key] = self.experiment_id, key, value

    def _find_models(self, run_id: str) -> dict[str, str]:
        """Return the key of each model that we logged for a run and have not superseded, by model id."""
        return {model_id: key for model_id, key in self._model_keys[run_id].items() if key}

    def _read_model_keys(self, experiment_id: int) -> dict[str, dict[str, str | None]]:
        """Read all models at once, because their run id has no index. A user's or superseded one has None."""
        keys: dict[str, dict[str, str | None]] = defaultdict(dict)
        for run_id, model_id, name, key in self._query(
            "SELECT source_run_id, models.model_id, name, tag_value FROM logged_models AS models"
            " LEFT JOIN logged_model_tags AS tags ON tags.model_id = models.model_id AND tag_key = ?"
            " WHERE models.experiment_id = ?",
            *(KEY_TAG, experiment_id),
        ):
            keys[run_id][model_id] = key if name == MODEL_NAME else None
        return keys

    def _get_run_directory(self, run_id: str) -> Path:
        return self._directory / run_id / "artifacts"

    def _get_model_directory(self, model_id: str) -> Path:
        return self._directory / "models" / model_id / "artifacts"

    def _query(self, statement: str, *parameters: Any) -> list[Any]:
        return self._connection.execute(statement, parameters).fetchall()

    def _delete_keys(self, table: str, run_id: str, keys: set[str]) -> None:
        statement = f"DELETE FROM {table} WHERE run_uuid = ? AND key = ?"
        self._statements += [(statement, (run_id, key)) for key in keys]

    def _set_lifecycle_stage(self, run_id: str, stage: str, deleted_time: int | None) -> None:
        statement = "UPDATE runs SET lifecycle_stage = ?, deleted_time = ? WHERE run_uuid = ?"
        self._statements.append((statement, (stage, deleted_time, run_id)))

    def _execute_buffered_writes(self) -> None:
        for statement, parameters in self._statements:
            self._connection.execute(statement, parameters)
        for table, rows in self._rows.items():
            names, on_conflict = _TABLES[table]
            columns = names.split()
            self._connection.executemany(
                f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
                f" ON CONFLICT {on_conflict}",
                rows.values(),
            )
        self._statements.clear()
        self._rows.clear()

    def _check_schema(self) -> None:
        for table, (names, _) in _TABLES.items():
            columns = self._query(f"PRAGMA table_info({table})")
            present = {column[1] for column in columns}
            required = {name for _, name, _, not_null, default, _ in columns if not_null and default is None}
            if not required <= set(names.split()) <= present:
                raise UnknownSchemaError(f"the table {table!r} has an unknown schema")

    def _read_runs(self, experiment_id: int) -> dict[str, StoredRun]:
        rows = self._query(
            "SELECT run_key.value, runs.run_uuid, state.value, lifecycle_stage FROM runs"
            " JOIN tags AS run_key ON run_key.run_uuid = runs.run_uuid AND run_key.key = ?"
            " LEFT JOIN tags AS state ON state.run_uuid = runs.run_uuid AND state.key = ?"
            " WHERE experiment_id = ?",
            *(KEY_TAG, STATE_TAG, experiment_id),
        )
        return {
            key: StoredRun(
                run_id, RunState.decode(text) if text else self._infer_state(run_id), stage != "active"
            )
            for key, run_id, text, stage in rows
        }

    def _infer_state(self, run_id: str) -> RunState:
        tags = self._query("SELECT key, value FROM tags WHERE run_uuid = ?", run_id)
        metric_rows = self._query("SELECT key FROM latest_metrics WHERE run_uuid = ?", run_id)
        return RunState.from_run_data(dict(tags), [key for (key,) in metric_rows])

    def _restore_experiment(self, manifest: Manifest) -> int | None:
        """Return the id of the sweep's experiment, whatever its name, and restore it if it is deleted."""
        for experiment_id, stage in self._query(
            "SELECT experiment_id, lifecycle_stage FROM experiments"
            " JOIN experiment_tags USING (experiment_id) WHERE key = ? AND value = ?",
            *(SWEEP_TAG, manifest.id),
        ):
            if stage != "active":
                for table in ("experiments", "runs", "logged_models"):
                    assignments = "lifecycle_stage = 'active'" + ", deleted_time = NULL" * (table == "runs")
                    self._query(f"UPDATE {table} SET {assignments} WHERE experiment_id = ?", experiment_id)
            return int(experiment_id)
        return None

    def _create_experiment(self, manifest: Manifest) -> int:
        name = get_experiment_name(manifest)
        # The name belongs to the sweep that is in the directory now. A user's own experiment keeps its name.
        for (earlier_id,) in self._query(
            "SELECT experiment_id FROM experiments JOIN experiment_tags USING (experiment_id)"
            " WHERE name = ? AND key = ?",
            *(name, SWEEP_TAG),
        ):
            earlier_name = f"{name} (earlier, {earlier_id})"
            self._query("UPDATE experiments SET name = ? WHERE experiment_id = ?", earlier_name, earlier_id)
            self._query(
                "UPDATE runs SET status = 'KILLED' WHERE status = 'RUNNING' AND experiment_id = ?"
                " AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = ?)",
                *(earlier_id, KEY_TAG),
            )
        name = get_experiment_name(
            manifest, bool(self._query("SELECT 1 FROM experiments WHERE name = ?", name))
        )
        [(experiment_id,)] = self._query("SELECT coalesce(max(experiment_id), 0) + 1 FROM experiments")
        # Named after the sweep, so that a rebuilt store finds the same directory under another experiment id.
        location, now = f"{self._root_uri}/{compute_digest(manifest.id)}", to_milliseconds(time.time())
        self._rows["experiments"][experiment_id] = experiment_id, name, location, "active", now, now
        for key, value in get_initial_experiment_tags(manifest).items():
            self._rows["experiment_tags"][key] = experiment_id, key, value
        self._execute_buffered_writes()
        return int(experiment_id)


def open_embedded_store(
    manifest: Manifest, output_directory: Path, notify: database.Notify = print, check_fully: bool = False
) -> SqliteStore:
    """Open the store after repairing it. Its schema is upgraded only if the export requires that."""
    database.prepare_database(output_directory, notify, check_fully)
    try:
        store = SqliteStore(manifest, output_directory)
    except UnknownSchemaError:
        database.upgrade_database(output_directory, notify)
        store = SqliteStore(manifest, output_directory)
    store.verify_artifacts()
    return store


def _derive_run_id(run: RunSpec) -> str:
    """Derive the id from the key, so that the files of an interrupted write are reused.

    A study's trials get adjacent ids, so that a transaction modifies few pages of the indexes.
    """
    if run.parent_key is None:
        return compute_digest(run.key, 32)
    prefix, _, number = run.key.rpartition("/")
    return f"{compute_digest(prefix, 3)}{int(number):05x}{compute_digest(run.key, 32)}"[:32]


def _clip_to_finite(value: float) -> float:
    """Return what MLflow stores for `value`."""
    if math.isfinite(value):
        return value
    return 0.0 if math.isnan(value) else math.copysign(sys.float_info.max, value)
