"""`lcrc ui`, through HTTP."""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, suppress
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPCookieProcessor, Request, build_opener, urlopen

import pytest
from mlflow import MlflowClient

from lcrc_dist.errors import InputError
from tests.tracking.mlflow_export.helpers import (
    STUDY,
    create_finished_sweep,
    export_sweep,
    get_runs,
    run_ui,
)
from tracking.mlflow_export import database
from tracking.mlflow_export.ui import serve_ui


def split_link(link):
    """Return the server's address and the token."""
    parts = urlsplit(link)
    return f"http://{parts.netloc}", parts.query.removeprefix("token=")


@pytest.fixture(scope="module")
def moved_store_ui(tmp_path_factory):
    """The process and the first link of a UI, and the id of a study's run."""
    root = tmp_path_factory.mktemp("ui")
    run_id = get_runs(export_sweep(create_finished_sweep(root / "old" / "s")))[STUDY].info.run_id
    shutil.move(root / "old", root / "new #1")
    with run_ui("--out", root / "new #1", "--port", 0) as (process, links):
        yield process, links[0], run_id


def test_the_printed_link_opens_a_moved_store_in_one_process_on_loopback(moved_store_ui):
    process, link, run_id = moved_store_ui
    (address, _), browser = split_link(link), build_opener(HTTPCookieProcessor())
    with browser.open(link) as page:
        assert b"<title>MLflow</title>" in page.read()
        assert "token" not in page.url
    with browser.open(f"{address}/get-artifact?path=provenance.json&run_uuid={run_id}") as artifact:
        assert json.load(artifact)["versions"] == {"lcrc-dist": "0.1.0"}
    with browser.open(f"{address}/ajax-api/3.0/mlflow/ui-telemetry") as settings:
        assert json.load(settings)["disable_ui_telemetry"]
    assert {connection.laddr.ip for connection in process.net_connections()} == {"127.0.0.1"}
    assert process.children() == []


def test_requests_need_the_token(moved_store_ui, monkeypatch):
    _, link, run_id = moved_store_ui
    address, token = split_link(link)
    body, json_header = b'{"experiment_id": "1"}', {"Content-Type": "application/json"}
    for request in (
        Request(address),
        Request(f"{address}/?token=wrong"),
        Request(f"{address}/?token="),
        Request(f"{address}/get-artifact?path=provenance.json&run_uuid={run_id}"),
        Request(f"{address}/api/2.0/mlflow/experiments/delete", body, json_header),
        Request(address, headers={"Authorization": f"Bearer {token[:-1]}é"}),
    ):
        with pytest.raises(HTTPError, match="401"):
            urlopen(request)
    with pytest.raises(HTTPError, match="403"):
        urlopen(Request(address, headers={"Host": "elsewhere.invalid", "Authorization": f"Bearer {token}"}))
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", token)
    assert len(get_runs(MlflowClient(address))) == 5


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("curl"), reason="needs root and curl")
def test_another_user_gets_401_and_cannot_read_the_token(moved_store_ui):
    process, link, _ = moved_store_ui
    address, token = split_link(link)
    command = ["curl", "--silent", "--noproxy", "*", "--write-out", "%{http_code}", address]
    assert subprocess.check_output(command, user=65534, cwd="/", text=True).endswith("401")
    assert token not in " ".join(process.cmdline())  # which every user can read


def test_a_sweep_opens_on_a_free_port_until_ctrl_c(tmp_path):
    export_sweep(create_finished_sweep(tmp_path / "first"))
    export_sweep(create_finished_sweep(tmp_path / "second", name="second", id="1" * 32))
    with ExitStack() as stack:
        with suppress(OSError):  # another process may have the port already
            stack.enter_context(socket.create_server(("127.0.0.1", 5000)))
        process, links = stack.enter_context(run_ui(tmp_path / "first", line_count=3))
        assert urlsplit(links[1]).port != 5000
        assert [urlsplit(link).fragment.split("/")[2] for link in links[1:]] == ["1", "1"]
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == ("", 0)


def test_input_errors_name_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", dict(os.environ))
    with pytest.raises(InputError, match="no MLflow store"):
        serve_ui(tmp_path, [], 0, print)
    assert list(tmp_path.iterdir()) == []
    database.prepare_database(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(InputError, match="--port"):
        serve_ui(tmp_path, [], listener.getsockname()[1], print)
    directory = create_finished_sweep(tmp_path / "s")
    with pytest.raises(InputError, match=r"not in MLflow.*lcrc sync"):
        serve_ui(tmp_path, [directory], 0, print)
    with pytest.raises(InputError, match="one output directory"):
        serve_ui(tmp_path, [directory, create_finished_sweep(tmp_path / "other" / "s")], 0, print)
    (tmp_path / "mlflow.db").write_text("another format" * 100)
    with pytest.raises(InputError, match=r"is corrupt.*lcrc sync"):
        serve_ui(tmp_path, [], 0, print)
