"""The embedded SQLite store of an output directory: creating, verifying, upgrading and relocating it.

It uses SQLite's rollback journal. WAL is unsafe on network file systems, and saves little on bulk writes.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from filelock import FileLock

from lcrc_dist.errors import InputError
from tracking.mlflow_export import mlflow_internals
from tracking.mlflow_export.entities import SWEEP_TAG
from tracking.mlflow_export.user_cache import get_cached_files
from tracking.storage.files import write_atomically

DATABASE_FILE = "mlflow.db"
ARTIFACTS_DIRECTORY = "mlflow-artifacts"

_LOCK_FILE = ".mlflow.lock"
_MAX_ROUTINELY_CHECKED_BYTES = 64e6  # an integrity check reads the whole file

# The columns in which MLflow stores absolute artifact URIs.
_URI_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}

type Notify = Callable[[str], None]


class SweepExperiment(NamedTuple):
    id: str
    name: str
    sweep_id: str


def get_database_uri(output_directory: Path) -> str:
    from sqlalchemy import URL  # how a path is escaped depends on its version

    return URL.create("sqlite", database=str(output_directory / DATABASE_FILE)).render_as_string()


def parse_database_uri(uri: str) -> Path | None:
    """Return the file of a SQLite URI, or None for any other URI."""
    scheme, _, path = uri.partition(":///")
    return Path(unquote(path)).resolve() if scheme == "sqlite" else None


def get_artifact_root(output_directory: Path) -> str:
    return (output_directory / ARTIFACTS_DIRECTORY).as_uri()


def connect_database(output_directory: Path) -> sqlite3.Connection:
    return sqlite3.connect(output_directory / DATABASE_FILE, timeout=60, isolation_level=None)


@contextmanager
def begin_transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")  # upgrading a read lock would fail instead of waiting
    with connection:
        yield


def prepare_database(output_directory: Path, notify: Notify = print, check_fully: bool = False) -> None:
    """Create the store if it is missing, replace it if it is corrupt, and update its URIs after a move.

    Without `check_fully`, only the schema of a large store is checked.
    """
    path = output_directory / DATABASE_FILE
    with FileLock(output_directory / _LOCK_FILE):
        # A client that connected before the store existed may have left an empty file.
        if not path.exists() or path.stat().st_size == 0:
            _create_database(output_directory)
        elif is_corrupt(output_directory, check_fully or path.stat().st_size < _MAX_ROUTINELY_CHECKED_BYTES):
            corrupt_path = path.with_name(f"{DATABASE_FILE}.corrupt-{time.time_ns()}")
            for suffix in ("-journal", "-wal", ""):
                if (source := Path(f"{path}{suffix}")).exists():
                    source.rename(f"{corrupt_path}{suffix}")
            _create_database(output_directory)
            notify(
                f"{path} was corrupt, so it was renamed to {corrupt_path.name} and replaced. "
                "Run `lcrc sync` for each other sweep in that directory."
            )
    with closing(connect_database(output_directory)) as connection:
        _relocate_artifact_uris(connection, get_artifact_root(output_directory))


def is_corrupt(output_directory: Path, check_fully: bool) -> bool:
    try:
        with closing(connect_database(output_directory)) as connection:
            connection.execute("SELECT count(*) FROM sqlite_master")
            return check_fully and connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return True
        raise


def upgrade_database(output_directory: Path, notify: Notify) -> None:
    """Back up and migrate a store of an older MLflow, which MLflow itself would migrate without a backup."""
    path = output_directory / DATABASE_FILE
    with FileLock(output_directory / _LOCK_FILE), closing(connect_database(output_directory)) as connection:
        schema_revision = _read_schema_revision(connection)
        with closing(_open_empty_database()) as empty:
            if schema_revision == _read_schema_revision(empty):
                return
        if schema_revision not in mlflow_internals.list_schema_revisions():
            raise InputError(
                f"{path} has the schema of an MLflow newer than {version('mlflow')}. "
                "Upgrade lcrc-dist, or use another output directory"
            )
        backup_path = path.with_name(f"{DATABASE_FILE}.backup-{time.time_ns()}")
        with closing(sqlite3.connect(backup_path)) as backup:
            connection.backup(backup)
        notify(
            f"Upgrading {path} to MLflow {version('mlflow')}. "
            f"Older versions of MLflow can still open its backup, {backup_path.name}."
        )
        mlflow_internals.upgrade_schema(get_database_uri(output_directory))


def list_sweep_experiments(output_directory: Path) -> list[SweepExperiment]:
    """Return the active experiments of sweeps, newest first."""
    with closing(connect_database(output_directory)) as connection:
        rows = connection.execute(
            "SELECT experiment_id, name, value FROM experiments JOIN experiment_tags USING (experiment_id)"
            " WHERE key = ? AND lifecycle_stage = 'active' ORDER BY creation_time DESC",
            [SWEEP_TAG],
        )
        return [SweepExperiment(str(experiment_id), name, sweep_id) for experiment_id, name, sweep_id in rows]


@cache
def get_empty_database() -> bytes:
    """Return the content of a new store. It is cached, because MLflow takes seconds to create one."""
    files = get_cached_files(
        f"store-{version('mlflow')}", lambda: {DATABASE_FILE: mlflow_internals.serialize_new_database()}
    )
    return files[DATABASE_FILE]


def _open_empty_database() -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.deserialize(get_empty_database())
    return connection


def _read_schema_revision(connection: sqlite3.Connection) -> str:
    return str(connection.execute("SELECT version_num FROM alembic_version").fetchone()[0])


def _create_database(output_directory: Path) -> None:
    with closing(_open_empty_database()) as connection:
        location = f"{get_artifact_root(output_directory)}/0"
        connection.execute("UPDATE experiments SET artifact_location = ?", [location])
        # SQLite would roll the journal of a deleted store back into this one.
        (output_directory / f"{DATABASE_FILE}-journal").unlink(missing_ok=True)
        write_atomically(output_directory / DATABASE_FILE, connection.serialize())


def _relocate_artifact_uris(connection: sqlite3.Connection, root: str) -> None:
    locations = connection.execute(
        "SELECT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) WHERE key = ?",
        [SWEEP_TAG],
    )
    parents = {location.rpartition("/")[0] for (location,) in locations}
    for old_root in {parent for parent in parents if parent.endswith(f"/{ARTIFACTS_DIRECTORY}")} - {root}:
        with begin_transaction(connection):
            for table, columns in _URI_COLUMNS.items():
                for column in _filter_existing_columns(connection, table, columns):
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
                        f" WHERE substr({column}, 1, length(:old)) = :old",
                        {"old": f"{old_root}/", "new": f"{root}/"},
                    )


def _filter_existing_columns(connection: sqlite3.Connection, table: str, columns: list[str]) -> list[str]:
    """A store of an older MLflow lacks some."""
    rows = connection.execute("SELECT name FROM pragma_table_info(?)", [table]).fetchall()
    return [name for (name,) in rows if name in columns]
