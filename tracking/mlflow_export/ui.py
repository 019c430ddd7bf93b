"""MLflow's UI for the embedded store, served by this one process on loopback.

`mlflow ui` adds workers, a job queue, and an assistant and a gateway that call language models. The tracking
pages need none of them, so only MLflow's WSGI application is served.
"""

import logging
import os
import secrets
import socket
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lcrc_dist.errors import InputError, format_error
from tracking.mlflow_export import database, views
from tracking.mlflow_export.database import Notify, SweepExperiment
from tracking.mlflow_export.destination import (
    OFFLINE_ENVIRONMENT,
    format_command,
    get_output_directory,
    get_tracking_uri,
    redact_credentials,
)
from tracking.mlflow_export.mlflow_internals import create_server_application
from tracking.output.formatting import escape_control_characters
from tracking.storage.reader import SweepStorage, is_sweep_directory

_HOST, _PREFERRED_PORT = "127.0.0.1", 5000
_MAX_LISTED_SWEEPS = 10


def serve_ui(
    output_directory: Path, sweep_directories: Sequence[Path], port: int | None, notify: Notify
) -> None:
    """Serve until SIGINT or SIGTERM. `notify` receives the links once they work.

    The store of `sweep_directories` replaces that of `output_directory`. `port` defaults to a free one.
    """
    if not sweep_directories and is_sweep_directory(output_directory):
        sweep_directories = [output_directory]
    sweep_ids = {directory: SweepStorage(directory).manifest.id for directory in sweep_directories}
    output_directory = _locate_store(output_directory, sweep_directories)
    with _open_listener(port) as listener:
        try:
            _prepare_store(output_directory, notify)
            experiments = _select_experiments(output_directory, sweep_ids)
            application = _create_application(output_directory)
        except InputError:
            raise
        except Exception as error:  # from SQLite, SQLAlchemy or MLflow
            path = output_directory / database.DATABASE_FILE
            raise InputError(f"cannot open {path}: {format_error(error)}") from None
        from werkzeug.serving import make_server

        from tracking.mlflow_export.authentication import TokenMiddleware

        token, port = secrets.token_hex(24), listener.getsockname()[1]
        server = make_server(
            _HOST, port, TokenMiddleware(application, token), threaded=True, fd=listener.fileno()
        )
        notify(_format_links(f"http://{_HOST}:{port}/?token={token}", experiments, len(sweep_ids)))
        server.serve_forever()


def _locate_store(output_directory: Path, sweep_directories: Sequence[Path]) -> Path:
    directories = set(map(get_output_directory, sweep_directories)) or {output_directory.resolve()}
    if len(directories) > 1:
        raise InputError("the sweeps must be in one output directory, since each has its own MLflow store")
    [directory] = directories
    if (directory / database.DATABASE_FILE).is_file():
        return directory
    if uri := get_tracking_uri(directory):
        hint = f"MLFLOW_TRACKING_URI sends runs to {redact_credentials(uri)}"
    elif sweep_directories:
        hint = f"Create it with: {format_command('sync', sweep_directories[0])}"
    else:
        hint = "Set --out to the output directory of `lcrc run`; `lcrc sync SWEEP` rebuilds a lost store"
    raise InputError(f"there is no MLflow store in {directory}. {hint}")


def _open_listener(port: int | None) -> socket.socket:
    if port is None:
        with suppress(OSError):
            return socket.create_server((_HOST, _PREFERRED_PORT))
    try:
        return socket.create_server((_HOST, port or 0))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"cannot listen on port {port}: {reason}. Choose another with --port") from None


def _prepare_store(output_directory: Path, notify: Notify) -> None:
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    os.environ.update(
        OFFLINE_ENVIRONMENT, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", MLFLOW_ENABLE_AI_GATEWAY="false"
    )
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")
    if database.is_corrupt(output_directory, check_fully=False):
        path = output_directory / database.DATABASE_FILE
        raise InputError(f"{path} is corrupt. `lcrc sync SWEEP` renames it and builds a new store")
    database.prepare_database(output_directory, notify)
    database.upgrade_database(output_directory, notify)


def _create_application(output_directory: Path) -> Any:
    application = create_server_application(
        database.get_database_uri(output_directory),
        database.get_artifact_root(output_directory),
        views.FIRST_VISIT_SCRIPT,
    )
    # The pages show the errors that matter, and their feature probes cause others.
    warnings.simplefilter("ignore")
    for name in ("mlflow", "werkzeug"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    return application


def _select_experiments(output_directory: Path, sweep_ids: dict[Path, str]) -> list[SweepExperiment]:
    experiments = {each.sweep_id: each for each in database.list_sweep_experiments(output_directory)}
    for directory, sweep_id in sweep_ids.items():
        if sweep_id not in experiments:
            raise InputError(
                f"{directory} is not in MLflow. Export it with: {format_command('sync', directory)}"
            )
    return [experiments[each] for each in sweep_ids.values()] or [*experiments.values()][:_MAX_LISTED_SWEEPS]


def _format_links(address: str, experiments: list[SweepExperiment], requested_count: int) -> str:
    if requested_count == 1:
        paths = [
            ("Studies", views.format_view_path(experiments[0].id, views.STUDIES_VIEW)),
            ("Best trials", views.format_view_path(experiments[0].id, views.TRIALS_VIEW)),
        ]
    else:
        paths = [(each.name, views.format_view_path(each.id, views.STUDIES_VIEW)) for each in experiments]
        if len(experiments) > 1:
            paths.append(("Comparison", views.format_comparison_path([each.id for each in experiments])))
    lines = [f"  {escape_control_characters(title)}: {address}{path}" for title, path in paths]
    return "\n".join([f"MLflow is at {address} until Ctrl-C", *lines])
