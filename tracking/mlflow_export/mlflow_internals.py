"""Every use of MLflow's private modules. Each function imports them, since importing MLflow takes seconds."""

import os
from pathlib import Path
from typing import Any


def serialize_new_database() -> bytes:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    connection = SqlAlchemyStore("sqlite:///:memory:", "mlflow-artifacts:/").engine.raw_connection()
    return bytes(connection.serialize())


def list_schema_revisions() -> list[str]:
    from alembic.script import ScriptDirectory
    from mlflow.store.db.utils import _get_alembic_config

    return [
        script.revision for script in ScriptDirectory.from_config(_get_alembic_config("")).walk_revisions()
    ]


def upgrade_schema(database_uri: str) -> None:
    """Do what `mlflow db upgrade` does."""
    from mlflow.store.db.utils import _upgrade_db
    from sqlalchemy import NullPool, create_engine

    _upgrade_db(create_engine(database_uri, poolclass=NullPool))


def open_artifact_repository(artifact_uri: str, tracking_uri: str) -> Any:
    """The public client cannot delete artifacts, and needs one more request to upload them."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(artifact_uri, tracking_uri=tracking_uri)


def create_server_application(database_uri: str, artifact_root: str, extra_head: bytes) -> Any:
    """Return MLflow's WSGI application, with `extra_head` in the <head> of its page."""
    # This is how `mlflow ui` configures its workers. It also enables the checks of Host and Origin.
    os.environ.update(
        _MLFLOW_SERVER_FILE_STORE=database_uri,
        _MLFLOW_SERVER_REGISTRY_STORE=database_uri,
        _MLFLOW_SERVER_ARTIFACT_ROOT=artifact_root,
    )
    from mlflow.server import app
    from mlflow.server.handlers import initialize_backend_stores

    initialize_backend_stores(database_uri, database_uri, artifact_root)
    page = (
        Path(str(app.static_folder), "index.html").read_bytes().replace(b"</head>", extra_head + b"</head>")
    )
    app.view_functions["serve"] = lambda: page
    return app
