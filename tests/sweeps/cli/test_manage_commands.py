"""`lcrc list`, `delete` and `examples`, and shell completion."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from mlflow import MlflowClient

import sweeps
from sweeps.cli import main
from tests.support.factories import add_trial, create_finished_sweep, create_sweep, make_dataset, make_study
from tracking.mlflow_export.exporter import sync_sweep
from tracking.storage.reader import SweepStorage
from tracking.storage.writer import JournalWriter, lock_sweep_directory


def invoke(*arguments, **options):
    return CliRunner().invoke(main, list(map(str, arguments)), prog_name="lcrc", **options)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("manage")
    for name in ("first", "second"):
        config = {"name": name, "data": {"builtin": "digits"}, "model": {"kind": "crc", "lam": 0.1}}
        sweeps.run(config | {"splits": {"count": 1}}, output_directory, executor="inline", quiet=True)
    return output_directory


@pytest.fixture
def output_directory(template, tmp_path):
    return shutil.copytree(template, tmp_path / "runs")


def connect(output_directory):
    return MlflowClient(f"sqlite:///{output_directory}/mlflow.db")


def get_experiment_names(client):
    return {experiment.name for experiment in client.search_experiments()} - {"Default"}


def test_list_agrees_with_results_and_includes_unreadable_sweeps(tmp_path):
    create_finished_sweep(
        tmp_path / "a", [make_study("crc"), make_study()], datasets=[make_dataset(warnings=["leak"])]
    )
    add_trial(create_sweep(tmp_path / "b", [make_study(space={})]), make_study(), 0, {}, [0.5] * 4)
    (tmp_path / "c").mkdir()
    (tmp_path / "c" / "sweep.json").write_text("{")
    (tmp_path / "other").mkdir()
    finished, partial, corrupt = json.loads(invoke("list", "--out", tmp_path, "--format", "json").stdout)[
        "sweeps"
    ]
    results = json.loads(invoke("results", tmp_path / "a", "--format", "json").stdout)
    assert (finished["best_study"], finished["test_score"]) == (
        results["best_study"],
        results["studies"][1]["test_score"],
    )
    assert finished["size_bytes"] == sum(
        path.stat().st_size for path in (tmp_path / "a").rglob("*") if path.is_file()
    )
    assert (partial["trials_ended"], partial["trials_total"], corrupt["status"]) == (1, 6, "unreadable")
    table = invoke("list", "--out", tmp_path).stdout
    assert "12/12" in table
    assert "Warning: a: leak" in table


def test_many_sweeps_are_listed_in_order(tmp_path):
    create_finished_sweep(tmp_path / "00", [make_study(trial_count=1)])
    for index in range(1, 40):
        shutil.copytree(tmp_path / "00", tmp_path / f"{index:02}")
    command = [Path(sys.executable).with_name("lcrc"), "list", "--out", tmp_path, "--format", "csv"]
    rows = [line.split(",", 1) for line in subprocess.check_output(command, text=True).splitlines()[1:]]
    assert rows == [[f"{index:02}", rows[0][1]] for index in range(40)]


def test_delete_asks_first_and_removes_only_that_sweep(output_directory):
    sweep = output_directory / "first"
    for answer in ("n\n", ""):
        assert invoke("delete", sweep, input=answer).exit_code == 1
        assert sweeps.load(sweep).status == "finished"
    with lock_sweep_directory(sweep):
        assert "running" in invoke("delete", sweep, "--yes").stderr
    assert invoke("delete", output_directory, "--yes").exit_code == 2
    assert invoke("delete", sweep, input="y\n").exit_code == 0
    assert not sweep.exists()
    assert get_experiment_names(connect(output_directory)) == {"second"}
    assert len(list((output_directory / "mlflow-artifacts").rglob("model.npz"))) == 1


def test_delete_keeps_users_files_runs_and_registered_models(output_directory):
    sync_sweep(output_directory / "first")
    client = connect(output_directory)
    first_id, second_id = (client.get_experiment_by_name(name).experiment_id for name in ("first", "second"))
    run_id = client.create_run(first_id).info.run_id
    (output_directory / "first" / "notes.txt").write_text("mine")
    assert "other files: notes.txt" in invoke("delete", output_directory / "first", "--yes").stdout
    assert [path.name for path in (output_directory / "first").iterdir()] == ["notes.txt"]
    assert [run.info.run_id for run in client.search_runs([first_id])] == [run_id]

    (model,) = client.search_logged_models([second_id])
    client.create_registered_model("digits")
    client.create_model_version("digits", model.artifact_location)
    assert "registered model" in invoke("delete", output_directory / "second", "--yes").stdout
    assert Path.from_uri(model.artifact_location).joinpath("MLmodel").is_file()


@pytest.mark.parametrize("name", ["report.html", "best/crc/0-0/notes.txt", "weights/mine.npz", "archive/a/b"])
def test_delete_stops_at_a_users_file_among_those_of_the_sweep(output_directory, name):
    sweep = output_directory / "first"
    (sweep / name).parent.mkdir(parents=True, exist_ok=True)
    (sweep / name).write_text("mine")
    paths = set(sweep.rglob("*"))
    result = invoke("delete", sweep, "--yes")
    assert (result.exit_code, set(sweep.rglob("*"))) == (2, paths)
    assert f"did not write {name} in" in result.stderr
    assert get_experiment_names(connect(output_directory)) == {"first", "second"}


@pytest.mark.parametrize("is_migrated", [False, True])
def test_delete_recognizes_the_files_of_format_1(tmp_path, is_migrated):
    manifests = sorted((Path(__file__).parents[2] / "golden").rglob("sweep.json"))
    assert manifests
    for index, manifest in enumerate(manifests):
        sweep = shutil.copytree(manifest.parent, tmp_path / str(index))
        if is_migrated:
            JournalWriter(sweep, SweepStorage(sweep).manifest, 1e9).close()
        assert invoke("delete", sweep, "--yes", "--keep-mlflow").exit_code == 0
        assert not (sweep / "best").exists()


def test_delete_removes_a_report_and_archived_refits(tmp_path):
    sweep = tmp_path / "sweep"
    create_finished_sweep(sweep, [make_study(trial_count=1, space={})])
    assert invoke("report", sweep).exit_code == 0
    shutil.copytree(sweep / "best", sweep / "archive" / "revision-0" / "best")
    assert invoke("delete", sweep, "--yes", "--keep-mlflow").exit_code == 0
    assert not sweep.exists()


def test_delete_uses_the_tracking_uri(output_directory, tmp_path, monkeypatch):
    (output_directory / "mlflow.db").rename(tmp_path / "mlflow.db")
    monkeypatch.setattr(
        os, "environ", os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}
    )
    assert invoke("delete", output_directory / "first", "--yes").exit_code == 0
    assert invoke("delete", output_directory / "second", "--yes", "--keep-mlflow").exit_code == 0
    assert get_experiment_names(connect(tmp_path)) == {"second"}


@pytest.mark.parametrize("command", ["results", "compare", "delete"])
def test_a_misspelled_sweep_name_gets_a_suggestion(tmp_path, monkeypatch, command):
    create_finished_sweep(tmp_path / "lcrc-runs" / "digits", [make_study(trial_count=1)])
    monkeypatch.chdir(tmp_path)
    result = invoke(command, "digit")
    assert result.exit_code == 2
    assert "no sweep 'digit' in lcrc-runs. Did you mean 'digits'?" in result.stderr
    environment = {
        "_LCRC_COMPLETE": "bash_complete",
        "COMP_WORDS": f"lcrc {command} digit --h",
        "COMP_CWORD": "3",
    }
    assert invoke(env=environment).stdout.split() == ["plain,--help"]


def test_every_listed_example_can_be_printed():
    names = [line.split()[0] for line in invoke("examples").stdout.splitlines()[2:]]
    assert {"digits", "nearest_subspace.py"} <= set(names)
    for name in names:
        text = invoke("examples", name).stdout
        assert "class " in text if name.endswith(".py") else "model" in tomllib.loads(text)
    assert "Did you mean 'digits'" in invoke("examples", "digit").stderr


@pytest.mark.parametrize(("words", "expected"), [("lcrc com", "compare"), ("lcrc examples dig", "digits")])
def test_shell_completion(words, expected):
    environment = {
        "_LCRC_COMPLETE": "bash_complete",
        "COMP_WORDS": words,
        "COMP_CWORD": str(words.count(" ")),
    }
    assert invoke(env=environment).stdout.split() == [f"plain,{expected}"]
