"""The driver's handle on the process that exports its sweep to MLflow."""

import json
import logging
import math
import os
import select
import site
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Self

from tracking.mlflow_export.destination import OFFLINE_ENVIRONMENT, format_command

log = logging.getLogger("lcrc")

_POLL_INTERVAL_SECONDS = 15.0
_MIN_ACTIVE_CPU_SECONDS = 0.05  # per interval: a blocked process uses less, whatever it waits for

# With MLflow's own defaults, one request to a server that is down takes four minutes to fail.
HTTP_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}
_MAX_BACKOFF_SECONDS = 120  # urllib3's limit


class Command(StrEnum):
    """A line that the driver sends to the process."""

    BEGIN = "begin"  # the sweep directory exists
    FINISH = "finish"  # the driver has stopped
    SYNC = "sync"  # both, from a process that is not the sweep's driver


@dataclass(frozen=True)
class ExportResult:
    ok: bool
    message: str  # the cause of a failure, or how to open the UI
    link: str | None = None  # to the best trials on a tracking server

    @classmethod
    def from_failure(cls, sweep_directory: Path, cause: str) -> Self:
        command = format_command("sync", sweep_directory)
        return cls(False, f"MLflow is not up to date ({cause}). Update it with: {command}")


class ExporterProcess:
    """It starts at once, so that its imports overlap with the driver's, and exits if the driver dies."""

    def __init__(self, sweep_directory: Path) -> None:
        self._sweep_directory = sweep_directory
        self._has_begun = False
        self._result: ExportResult | None = None
        self._environment = _build_environment()
        arguments = [str(os.getpid()), str(sweep_directory)]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tracking.mlflow_export.process", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # MLflow's log may contain credentials
            bufsize=0,
            env=self._environment,
            process_group=0,  # so that it does not receive the terminal's Ctrl-C
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    def begin(self, command: Command = Command.BEGIN) -> None:
        """Start exporting. The sweep directory must exist."""
        self._has_begun = True
        self._send_command(command)

    def cancel(self) -> None:
        with self._process:
            self._process.kill()

    def finish(self, timeout: float | None = None) -> ExportResult:
        """Wait while the export makes progress, for at most `timeout` seconds, after the driver stopped."""
        if self._result is None:
            try:
                self._result = (
                    self._wait_for_result(math.inf if timeout is None else timeout)
                    if self._has_begun
                    else ExportResult(True, "Nothing to export.")
                )
            finally:
                self.cancel()
        return self._result

    def _send_command(self, command: Command) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError, ValueError):  # the process has exited, which `finish` reports
            self._process.stdin.write(f"{command}\n".encode())

    def _wait_for_result(self, timeout: float) -> ExportResult:
        assert self._process.stdout
        directory, stall_timeout = self._sweep_directory, _compute_stall_timeout(self._environment)
        self._send_command(Command.FINISH)
        last_activity_time = time.monotonic()
        deadline, previous_cpu_seconds = last_activity_time + timeout, self._measure_cpu_seconds()
        poller = select.poll()
        poller.register(self._process.stdout, select.POLLIN)
        while not poller.poll(1000 * max(0.0, min(_POLL_INTERVAL_SECONDS, deadline - time.monotonic()))):
            now, cpu_seconds = time.monotonic(), self._measure_cpu_seconds()
            if now >= deadline:
                return ExportResult.from_failure(directory, f"the export did not finish within {timeout:g} s")
            if cpu_seconds - previous_cpu_seconds >= _MIN_ACTIVE_CPU_SECONDS:
                last_activity_time = now
            elif now - last_activity_time > stall_timeout:
                return ExportResult.from_failure(directory, f"no response for {stall_timeout:.0f} s")
            previous_cpu_seconds = cpu_seconds
            log.info("Waiting for MLflow. After Ctrl-C, `%s` continues.", format_command("sync", directory))
        if line := self._process.stdout.readline():
            return ExportResult(**json.loads(line))
        return ExportResult.from_failure(directory, f"the exporter exited with status {self._process.wait()}")

    def _measure_cpu_seconds(self) -> float:
        import psutil

        try:
            return float(sum(psutil.Process(self.pid).cpu_times()[:2]))
        except psutil.NoSuchProcess:
            return 0.0


def sync_sweep(sweep_directory: Path) -> ExportResult:
    """Bring MLflow up to date with the sweep in `sweep_directory`."""
    exporter = ExporterProcess(sweep_directory)
    exporter.begin(Command.SYNC)
    return exporter.finish()


def _compute_stall_timeout(environment: Mapping[str, str]) -> float:
    """Return the longest duration of one request with all its retries, and a margin."""
    try:
        timeout, retry_count, backoff_factor = (int(environment[name]) for name in HTTP_DEFAULTS)
    except ValueError:  # MLflow reports the invalid value
        return _compute_stall_timeout(HTTP_DEFAULTS)
    backoff = sum(min(backoff_factor * 2**retry, _MAX_BACKOFF_SECONDS) + 1 for retry in range(retry_count))
    return (retry_count + 1) * timeout + backoff + _POLL_INTERVAL_SECONDS


def _build_environment() -> dict[str, str]:
    environment = {
        **HTTP_DEFAULTS,
        **os.environ,
        **OFFLINE_ENVIRONMENT,
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_UV_AUTO_DETECT": "false",  # it would copy the working directory's uv.lock into every model
        "OPENBLAS_NUM_THREADS": "1",
    }
    source_root = str(Path(__file__).parents[2])
    if source_root not in site.getsitepackages():  # the process must import the same code as the driver
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [source_root, os.environ.get("PYTHONPATH")]))
    return environment
