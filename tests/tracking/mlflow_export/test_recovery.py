"""Missing and corrupt files: of the store, of its artifacts, of the sweep and of the cache."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from sweeps.cli.mlflow import sync
from tests.support.sweep_helpers import make_small_sweep, run_inline, wait_until
from tests.tracking.mlflow_export import helpers
from tests.tracking.mlflow_export.helpers import (
    STUDY,
    create_client,
    create_finished_sweep,
    create_model_file,
    describe_experiment,
    export_sweep,
    get_runs,
)
from tracking.mlflow_export import database
from tracking.mlflow_export.exporter import ExporterProcess
from tracking.mlflow_export.user_cache import get_cached_files


def count_runs(output_directory):
    """MLflow's client would keep reading a replaced file through its pooled connection."""
    with closing(database.connect_database(output_directory)) as connection:
        return connection.execute("SELECT count(*) FROM runs WHERE status = 'FINISHED'").fetchone()[0]


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda content: content[: len(content) // 2], id="truncated"),
        pytest.param(lambda content: b"another format" * 100, id="overwritten"),
        pytest.param(lambda content: content[:-8192] + b"\xff" * 8192, id="corrupt pages"),
    ],
)
def test_sync_renames_a_corrupt_store_and_builds_a_new_one(tmp_path, corrupt):
    directory, path = create_finished_sweep(tmp_path / "s", trial_count=40), tmp_path / "mlflow.db"
    helpers.open_with_sqlite(directory).sync_all_runs()
    path.write_bytes(content := corrupt(path.read_bytes()))
    result = CliRunner().invoke(sync, [str(directory)])
    [renamed] = tmp_path.glob("mlflow.db.corrupt-*")
    assert (result.exit_code, renamed.read_bytes()) == (0, content)
    assert renamed.name in result.output
    assert len(get_runs(create_client(tmp_path))) == 41
    assert len(list(tmp_path.rglob("weights.npz"))) == 40


def test_run_rebuilds_a_truncated_store_and_deleted_artifacts(tmp_path):
    sweep = make_small_sweep(tracking={"mlflow": True}, search={"trials": 3})
    run_inline(sweep, tmp_path)
    (tmp_path / "mlflow.db").write_bytes((tmp_path / "mlflow.db").read_bytes()[:10_000])
    shutil.rmtree(tmp_path / database.ARTIFACTS_DIRECTORY)
    run_inline(sweep, tmp_path)
    assert count_runs(tmp_path) == 4
    assert [len(list(tmp_path.rglob(name))) for name in ("weights.npz", "MLmodel")] == [3, 1]


def test_a_store_that_is_deleted_during_the_sweep_is_rebuilt(tmp_path):
    directory = create_finished_sweep(tmp_path / "s")
    database.prepare_database(tmp_path)
    exporter = ExporterProcess(directory)
    exporter.begin()
    wait_until(lambda: count_runs(tmp_path) == 5)
    (tmp_path / "mlflow.db").unlink()
    assert exporter.finish().ok
    assert count_runs(tmp_path) == 5


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda path: path.unlink(), id="deleted"),
        pytest.param(lambda path: path.write_bytes(b"?" + path.read_bytes()[1:]), id="one byte"),
    ],
)
def test_missing_and_corrupt_artifacts_are_written_again(tmp_path, damage):
    directory = create_finished_sweep(tmp_path / "s", trial_count=2, model=create_model_file())
    expected = describe_experiment(export_sweep(directory))
    paths = [path for path in (tmp_path / database.ARTIFACTS_DIRECTORY).rglob("*") if path.is_file()]
    assert {"weights.npz", "figures.svg", "MLmodel", "model.npz"} <= {path.name for path in paths}
    for path in paths:
        damage(path)
    assert describe_experiment(export_sweep(directory)) == expected


def test_missing_files_of_the_sweep_do_not_block_the_scores(tmp_path):
    directory = create_finished_sweep(tmp_path / "s", trial_count=2, model=create_model_file())
    expected = describe_experiment(export_sweep(directory, output_directory=tmp_path / "expected"))
    for name in ("best", "weights"):
        shutil.move(directory / name, tmp_path / name)
    result = CliRunner().invoke(sync, [str(directory)])
    assert result.exit_code == 1
    assert "MLflow has all scores" in result.output
    assert "lcrc run" in result.output
    actual = describe_experiment(create_client(tmp_path))
    assert [run["metrics"] for run in actual.values()] == [run["metrics"] for run in expected.values()]
    assert actual[STUDY]["info"][0] == "FINISHED"

    for name in ("best", "weights"):
        shutil.move(tmp_path / name, directory / name)
    assert describe_experiment(export_sweep(directory)) == expected


def test_a_corrupt_cache_entry_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert get_cached_files("name", lambda: {"file": b"first"}) == {"file": b"first"}
    assert get_cached_files("name", lambda: {"file": b"second"}) == {"file": b"first"}
    [entry] = (tmp_path / "lcrc-dist").iterdir()
    entry.write_bytes(entry.read_bytes()[:-10])
    assert get_cached_files("name", lambda: {"file": b"third"}) == {"file": b"third"}
    assert get_cached_files("name", dict) == {"file": b"third"}


def test_a_new_store_uses_the_rollback_journal(tmp_path):
    database.prepare_database(tmp_path)
    assert [experiment.name for experiment in create_client(tmp_path).search_experiments()] == ["Default"]
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("delete",)
