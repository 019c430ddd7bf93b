"""The exporter process. It reads the driver's commands from stdin, and writes one result to stdout."""

import gc
import json
import os
import select
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path

from filelock import FileLock, Timeout

from tracking.mlflow_export import database
from tracking.mlflow_export.destination import (
    format_command,
    get_output_directory,
    get_tracking_uri,
    redact_credentials,
)
from tracking.mlflow_export.entities import compute_digest
from tracking.mlflow_export.exporter import Command, ExportResult
from tracking.mlflow_export.model import get_model_template
from tracking.mlflow_export.sqlite_store import open_embedded_store
from tracking.mlflow_export.store import RunStore
from tracking.mlflow_export.sweep_copies import build_location_tag
from tracking.mlflow_export.synchronizer import FIGURE_COUNT_AFTER_RUN, RunSynchronizer
from tracking.mlflow_export.views import TRIALS_VIEW, format_view_path
from tracking.output.formatting import escape_control_characters
from tracking.storage.reader import MissingFileError, SweepStorage

_POLL_SECONDS = 0.5  # a transaction costs as much as twenty runs
_RECONNECT_SECONDS = 3.0
_ERROR_RETRY_SECONDS = 30.0  # during the sweep, for runs that failed while the store was available
_MAX_FINAL_ATTEMPTS, _FINAL_RETRY_SECONDS = 4, 5.0  # after the sweep, without a successful write
_ORPHAN_SECONDS = 3.0  # to mark the studies as killed, after the driver died
_SYNC_LOCK_SECONDS = _ORPHAN_SECONDS + 2


class DriverListener:
    """The driver's commands so far. A thread reads them, and exits the process soon after the driver dies."""

    def __init__(self, driver_pid: int) -> None:
        self.begun = threading.Event()
        self.stopped = threading.Event()
        self.is_sync = False
        threading.Thread(target=self._read_commands, args=[driver_pid], daemon=True).start()

    def _read_commands(self, driver_pid: int) -> None:
        while os.getppid() == driver_pid:  # a fork of the driver could keep the pipe open
            if select.select([sys.stdin], [], [], 0.5)[0]:
                commands = set(map(Command, os.read(sys.stdin.fileno(), 1024).decode().split()))
                if not commands:
                    break
                self.is_sync |= Command.SYNC in commands
                if self.is_sync or Command.FINISH in commands:
                    self.stopped.set()
                self.begun.set()
        if self.begun.is_set():
            self.stopped.set()
            time.sleep(_ORPHAN_SECONDS)
        os._exit(1)


class SweepExport:
    """Attempts to export one sweep. Each attempt reads the store again, so no run is created twice."""

    def __init__(self, sweep_directory: Path, driver: DriverListener) -> None:
        self._sweep_directory, self._driver = sweep_directory, driver
        self._output_directory = get_output_directory(sweep_directory)
        self._tracking_uri = get_tracking_uri(self._output_directory)
        self._store: RunStore | None = None  # of the latest attempt
        self._has_failed = False
        self.notes: list[str] = []

    def warm_up(self) -> None:
        """Do now what would otherwise delay the end of the sweep."""
        gc.disable()
        try:
            if self._tracking_uri:
                import_module("tracking.mlflow_export.client_store")
            elif not (self._output_directory / database.DATABASE_FILE).exists():
                database.get_empty_database()
            get_model_template(())
            import_module("tracking.figures.drawing")
        finally:
            gc.freeze()
            gc.enable()

    def run(self) -> ExportResult:
        destination = compute_digest(redact_credentials(self._tracking_uri or ""), 8)
        lock = FileLock(self._sweep_directory / f".mlflow-{destination}.lock")
        try:
            lock.acquire(
                timeout=_SYNC_LOCK_SECONDS if self._driver.is_sync else -1, poll_interval=_POLL_SECONDS
            )
        except Timeout:
            return ExportResult(True, "Another process is exporting this sweep, and keeps MLflow up to date.")
        with lock:
            errors = self._export_with_retries()
        return self.describe_failure(errors) if errors else self._describe_success()

    def describe_failure(self, errors: list[Exception]) -> ExportResult:
        if all(isinstance(error, MissingFileError) for error in errors):
            return ExportResult(False, f"MLflow has all scores, but lacks some artifacts: {errors[0]}")
        error = next(error for error in reversed(errors) if not isinstance(error, MissingFileError))
        # The HTTP client wraps the operating system's error in several long ones.
        root: BaseException = error
        while cause := root.__cause__ or root.__context__:
            root = cause
        reason = redact_credentials(str(root if isinstance(root, OSError) else error) or type(error).__name__)
        location = redact_credentials(
            self._tracking_uri or str(self._output_directory / database.DATABASE_FILE)
        )
        description = escape_control_characters(f"{location}: {' '.join(reason.split())[:400]}")
        return ExportResult.from_failure(self._sweep_directory, description)

    def _export_with_retries(self) -> list[Exception]:
        while not self._driver.stopped.is_set():
            if not self._attempt_export():
                return []
            self._driver.stopped.wait(_RECONNECT_SECONDS)
        attempt_count, last_progress_time = 0, time.monotonic()
        while True:
            errors = self._attempt_export()
            if all(isinstance(error, MissingFileError) for error in errors):
                return errors
            attempt_count += 1
            if self._tracking_uri and self._store and self._store.write_count:
                attempt_count, last_progress_time = 0, time.monotonic()
            elif (
                attempt_count >= _MAX_FINAL_ATTEMPTS
                or time.monotonic() - last_progress_time > _FINAL_RETRY_SECONDS
            ):
                return errors
            time.sleep(_POLL_SECONDS * attempt_count if self._tracking_uri else 0)

    def _attempt_export(self) -> list[Exception]:
        """Follow the sweep until it is exported or some writes are due for a retry, and return the errors."""
        self._store = None
        try:
            storage = SweepStorage(self._sweep_directory)
            self._store = store = self._open_store(storage)
            with closing(store):
                figure_count = None if self._driver.is_sync else FIGURE_COUNT_AFTER_RUN
                synchronizer = RunSynchronizer(storage, store, figure_count)
                retry_time = time.monotonic() + _ERROR_RETRY_SECONDS
                while not self._driver.stopped.is_set():
                    if synchronizer.sync_runs(is_stopped=False):
                        if store.errors and time.monotonic() > retry_time:
                            return store.errors
                        self._driver.stopped.wait(_POLL_SECONDS)
                synchronizer.sync_all_runs()
                return store.errors
        except Exception as error:  # stores, artifact stores and their plugins raise any type
            self._has_failed = True
            return [error]

    def _open_store(self, storage: SweepStorage) -> RunStore:
        if self._tracking_uri:
            from tracking.mlflow_export.client_store import ClientStore

            store = ClientStore(storage.manifest, self._tracking_uri)
            store.update_experiment_tags(build_location_tag(self._sweep_directory))
            return store
        check_fully = self._driver.is_sync or self._has_failed
        return open_embedded_store(storage.manifest, self._output_directory, self.notes.append, check_fully)

    def _describe_success(self) -> ExportResult:
        if not self._tracking_uri:
            return ExportResult(True, f"Open MLflow with: {format_command('ui', self._sweep_directory)}")
        assert self._store
        address = redact_credentials(self._tracking_uri).rstrip("/")
        link = f"{address}/{format_view_path(self._store.experiment_id, TRIALS_VIEW)}"
        has_ui = address.startswith(("http://", "https://"))
        return ExportResult(True, f"Logged to MLflow at {address}", link if has_ui else None)


def main() -> None:
    # A batch system signals every process of a job. The driver decides when this one exits.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    os.nice(10)
    result_pipe = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # libraries print
    driver = DriverListener(int(sys.argv[1]))
    export = SweepExport(Path(sys.argv[2]), driver)
    with suppress(Exception):  # what fails here fails again in `run`, which reports it
        export.warm_up()
    driver.begun.wait()
    try:
        result = export.run()
    except OSError as error:  # from the lock file
        result = export.describe_failure([error])
    message = "\n".join([*map(escape_control_characters, export.notes), result.message])
    with suppress(BrokenPipeError):
        print(json.dumps(vars(result) | {"message": message}), file=result_pipe, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
