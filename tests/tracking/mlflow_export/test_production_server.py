"""Export to `mlflow server` on PostgreSQL, with basic authentication and an S3 artifact store."""

import os
import random
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import mlflow
import numpy as np
import pytest
from mlflow import MlflowClient

from tests.tracking.mlflow_export import helpers
from tests.tracking.mlflow_export.helpers import STUDY, find_free_port, get_runs, run_server
from tests.tracking.mlflow_export.servers import run_proxy, run_tracking_server
from tracking.mlflow_export.exporter import sync_sweep

pytestmark = pytest.mark.integration

PASSWORD = "a password for tests"
TRIAL_COUNT = 40


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def find_program(name):
    path = shutil.which(name)
    assert path, f"this test needs {name} on PATH"
    return path


@pytest.fixture
def postgres_uri():
    port, options = find_free_port(), {"user": 65534} if os.geteuid() == 0 else {}  # it does not run as root
    with tempfile.TemporaryDirectory() as directory:
        if options:
            shutil.chown(directory, 65534)
        initialize = [find_program("initdb"), "-D", directory, "-U", "mlflow", "-A", "trust", "-E", "UTF8"]
        subprocess.run(initialize, check=True, capture_output=True, cwd="/", **options)
        command = [find_program("postgres"), "-D", directory, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        status_file = Path(directory, "postmaster.pid")
        with run_server(
            command, lambda: is_listening(port) and "ready" in status_file.read_text(), cwd="/", **options
        ):
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"


@pytest.fixture
def s3_environment(tmp_path):
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    environment = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "a secret for tests",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    ports = {service: find_free_port() for service in ("master", "volume", "filer", "s3")}
    command = [
        find_program("weed"),
        "server",
        "-s3",
        f"-dir={tmp_path}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
    ]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=16", "-s3.port.iceberg=0"]
    for service, port in ports.items():
        command += [f"-{service}.port={port}", f"-{service}.port.grpc={find_free_port()}"]
    endpoint = f"http://127.0.0.1:{ports['s3']}"
    session = boto3.Session("test", environment["AWS_SECRET_ACCESS_KEY"], region_name="us-east-1")

    def create_bucket():
        with suppress(BotoCoreError, ClientError):
            return is_listening(ports["s3"]) and session.client("s3", endpoint_url=endpoint).create_bucket(
                Bucket="artifacts"
            )
        return False

    with run_server(command, create_bucket, cwd=tmp_path, env=os.environ | environment):
        yield environment | {"MLFLOW_S3_ENDPOINT_URL": endpoint}


@pytest.fixture
def server_port(tmp_path, postgres_uri, s3_environment):
    (tmp_path / "auth.ini").write_text(
        f"[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///{tmp_path}/auth.db\n"
        f"admin_username = admin\nadmin_password = {PASSWORD}\n"
    )
    environment = s3_environment | {
        "MLFLOW_AUTH_CONFIG_PATH": str(tmp_path / "auth.ini"),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "a key for tests",
    }
    options = "--app-name", "basic-auth"
    with run_tracking_server(
        tmp_path, postgres_uri, "s3://artifacts", *options, environment=environment
    ) as port:
        yield port


def test_a_faulty_connection_gives_exactly_one_complete_run_per_trial(tmp_path, monkeypatch, server_port):
    writer = helpers.open_writer(tmp_path / "output" / "s", TRIAL_COUNT)
    helpers.add_trials(writer, range(TRIAL_COUNT), failed=[5], error="OSError: a NUL \0")
    helpers.add_refits(writer, helpers.create_model_file())
    rng, lock, fault_counts = random.Random(0), threading.Lock(), Counter()

    def handle_request(path, _body, forward):
        with lock:
            faults = [None, "429", "503 before", "503 after", "slow"]
            [fault] = rng.choices(faults, [85, 4, 4, 4, 3])
            if path.endswith("runs/create") and not fault_counts["timeout"] and fault_counts.total() > 30:
                fault = "timeout"
            fault_counts[fault] += 1
        if fault in ("429", "503 before"):
            return int(fault[:3])
        forward()
        time.sleep({"slow": 2, "timeout": 21}.get(fault, 0))
        return 503 if fault == "503 after" else None

    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    with run_proxy(server_port, handle_request) as port:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "a wrong password")
        assert not sync_sweep(writer.directory).ok
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
        result = sync_sweep(writer.directory)
    assert result.ok, result.message
    assert len(fault_counts) == 6, fault_counts

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server_port}")
    client = MlflowClient()
    runs = get_runs(client)
    assert len(runs) == 1 + TRIAL_COUNT
    for number, trial in writer.states[STUDY, 0].trials.items():
        run = runs[f"{STUDY} #{number}"]
        assert run.data.tags["mlflow.parentRunId"] == runs[STUDY].info.run_id
        assert float(run.data.params["model.lam"]) == trial.params["model.lam"]
        assert run.data.metrics.get("validation_score") == trial.score
        assert run.info.status == ("FAILED" if trial.error else "FINISHED")
        if not trial.error:
            path = client.download_artifacts(run.info.run_id, "weights.npz", str(tmp_path))
            assert Path(path).read_bytes() == writer.read_weights_file(trial)
    [model] = helpers.get_current_models(client, runs[STUDY])
    X, y = helpers.load_small_digits()
    assert np.mean(mlflow.pyfunc.load_model(model.model_uri).predict(X) == y) > 0.9
