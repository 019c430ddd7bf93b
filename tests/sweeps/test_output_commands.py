"""`lcrc results`, `report`, `export`, `weights` and `predict`, on real sweeps."""

import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_digits

import sweeps
from lcrc_dist import load_model
from sweeps.cli import main
from tests.support.factories import add_refit, add_trial, create_sweep, make_study
from tracking.storage.files import to_directory_name

LCRC = Path(sys.executable).with_name("lcrc")
GOLDEN = sorted(path.parent for path in Path(__file__).parents[1].glob("golden/format-*/sweep"))
X, DIGITS = load_digits(return_X_y=True)
Y = np.array(["c", "<script>", "=1+1", *"defghij"])[DIGITS]
TRAIN, TEST = slice(0, 200), slice(1400, None)


def run_lcrc(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def run_process(directory, *command):
    return subprocess.check_output(command, cwd=directory, text=True)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("outputs") / "runs"
    settings = {
        "name": "../x",
        "data": {"x": X[TRAIN], "y": Y[TRAIN], "test_x": X[TEST], "test_y": Y[TEST], "image_shape": [8, 8]},
        "features": {"kind": "eigenfaces", "dim": 20},
        "model": [{"kind": "sklearn.naive_bayes:GaussianNB"}, {"kind": "lcrc"}],
        "search": {"trials": 12},
    }
    sweeps.run(settings, out=output_directory, executor="inline")
    np.save(output_directory.parent / "queries.npy", X[TEST])
    return output_directory / to_directory_name("../x")


@pytest.fixture(scope="module")
def queries(sweep):
    return sweep.parents[1] / "queries.npy"


@pytest.fixture(scope="module")
def studies(sweep):
    return json.loads(run_lcrc("results", sweep, "--format", "json"))["studies"]


def test_the_command_and_the_loader_reproduce_the_test_rate_in_a_fresh_process(
    sweep, queries, studies, tmp_path
):
    (tmp_path / "sweeps").mkdir()
    (tmp_path / "tracking.py").write_text("raise SystemExit('the user’s own file')")
    document = json.loads(run_process(tmp_path, LCRC, "predict", sweep, queries, "--format", "json"))
    labels = [row["label"] for row in document["predictions"]]
    assert document["study"] == studies[1]["id"]
    assert 0.5 < np.mean(labels == Y[TEST]) == studies[1]["test_score"] < 1

    shutil.copy(document["model"], tmp_path)
    code = "import sys, lcrc_dist, numpy; model = lcrc_dist.load_model('model.npz'); "
    code += "print(*model.predict(numpy.load(sys.argv[1])))"
    assert run_process(tmp_path, sys.executable, "-c", code, queries).split() == labels
    table = run_lcrc("predict", tmp_path / "model.npz", queries)
    assert [line.split()[-1] for line in table.splitlines()[2:]] == labels


def test_a_foreign_model_needs_trust(sweep, queries, studies):
    command = ["predict", sweep, queries, "--study", studies[0]["id"], "--format", "json"]
    assert "GaussianNB'" in run_lcrc(*command, status=2)
    labels = [row["label"] for row in json.loads(run_lcrc(*command, "--trust"))["predictions"]]
    assert np.mean(labels == Y[TEST]) == studies[0]["test_score"]


def test_weights_are_the_models_with_their_labels(sweep):
    rows = json.loads(run_lcrc("weights", sweep, "--format", "json"))["weights"]
    (model,) = sweep.glob("best/lcrc*/*/model.npz")
    assert [row["weight"] for row in rows] == load_model(model)[-1].weights_.tolist()
    assert [row["label"] for row in rows] == [Y[row["index"]] for row in rows] == Y[TRAIN].tolist()


@pytest.mark.parametrize("sort_order", ["ascending", "descending"])
def test_weights_are_sorted_with_their_rows(sweep, sort_order):
    rows, actual = (
        json.loads(run_lcrc("weights", sweep, "--format", "json", *options))["weights"]
        for options in ([], ["--sort", sort_order])
    )
    assert actual == sorted(rows, key=lambda row: row["weight"], reverse=sort_order == "descending")
    assert actual != rows


def test_no_csv_contains_a_formula(sweep, queries):
    for command in (["weights", sweep], ["predict", sweep, queries]):
        labels = {row["label"] for row in csv.DictReader(io.StringIO(run_lcrc(*command, "--format", "csv")))}
        assert labels == {"<script>", "'=1+1", *"cdefghij"}


def test_the_report_is_written_to_the_sweep_directory(sweep, studies, tmp_path):
    assert run_lcrc("report", sweep).strip() == str(sweep / "report.html")
    page = (sweep / "report.html").read_text(encoding="utf-8")
    assert "<h1>../x</h1>" in page
    assert "<script" not in page
    run_lcrc("report", sweep, "--out", tmp_path / "elsewhere.html")
    assert (tmp_path / "elsewhere.html").read_text(encoding="utf-8") == page
    assert f"**{100 * studies[1]['test_score']:.2f}**" in run_lcrc("report", sweep, "--table", "markdown")


def test_results_imports_no_slow_library(sweep, tmp_path):
    code = "import sys, sweeps.cli as c; c.main(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    words = run_process(tmp_path, sys.executable, "-c", code, "results", sweep).split()
    assert "validation" in words
    assert not {"numpy", "pandas", "sklearn", "pydantic", "mlflow"} & set(words)


def test_input_errors_are_one_line(sweep, queries, studies, tmp_path):
    np.save(tmp_path / "narrow.npy", X[:5, :10])
    for message, *command in [
        ("Did you mean", "weights", sweep, "--study", "lcrc-eigenface"),
        ("got 3", "weights", sweep, "--repeat", 3),
        ("no sample weights", "weights", sweep, "--study", studies[0]["id"]),
        ("64", "predict", sweep, tmp_path / "narrow.npy"),
        ("not a sweep directory", "predict", tmp_path, queries),
        ("model file", "predict", "model.npz", queries, "--repeat", 1),
        (".html", "report", sweep, "--out", queries),
        ("cannot write", "report", sweep, "--out", tmp_path / "absent" / "report.html"),
    ]:
        (line,) = run_lcrc(*command, status=2).splitlines()
        assert message in line


def test_predict_says_why_there_is_no_model(tmp_path, queries):
    study = make_study(trial_count=1, space={})
    writer = create_sweep(tmp_path, [study])
    assert "no trial" in run_lcrc("predict", tmp_path, queries, status=2)
    add_trial(writer, study, 0, {}, [0.5])
    assert "not been refitted" in run_lcrc("predict", tmp_path, queries, status=2)
    add_refit(writer, study, {}, export_error="contains a lambda")
    assert "contains a lambda" in run_lcrc("predict", tmp_path, queries, status=2)
    add_refit(writer, study, {}, error="MemoryError")
    assert "MemoryError" in run_lcrc("predict", tmp_path, queries, status=2)


@pytest.mark.parametrize("golden", GOLDEN, ids=lambda path: path.name)
def test_sweep_directories_of_every_format_still_open(golden, tmp_path):
    directory, expected = golden / "sweep", json.loads((golden / "results.json").read_text())
    actual = json.loads(run_lcrc("results", directory, "--format", "json"))
    for row, old in zip(actual["studies"], expected["studies"], strict=True):
        assert {key: row[key] for key in old} == old
    run_lcrc("report", directory, "--out", tmp_path / "report.html")
    assert "highest weights" in (tmp_path / "report.html").read_text(encoding="utf-8")

    samples, labels = (np.load(golden / "expected.npz")[name] for name in ("queries", "labels"))
    np.save(tmp_path / "queries.npy", samples)
    for old in expected["studies"]:
        choice = ["--study", old["id"], "--format", "json"]
        rows = json.loads(run_lcrc("predict", directory, tmp_path / "queries.npy", *choice))["predictions"]
        assert np.mean([row["label"] for row in rows] == labels) == old["test_score"]
        assert len(json.loads(run_lcrc("weights", directory, *choice))["weights"]) == 20


def test_the_report_replaces_only_a_report(sweep, tmp_path):
    path = tmp_path / "notes.html"
    path.write_text("<p>mine</p>")
    assert "not a report" in run_lcrc("report", sweep, "--out", path, status=2)
    assert path.read_text() == "<p>mine</p>"


def test_export_has_the_predictions_and_figures_of_the_results(sweep, studies, tmp_path):
    run_lcrc("export", sweep, "--out", tmp_path)
    for study in studies:
        predictions = pd.read_csv(
            tmp_path / "arrays" / to_directory_name(study["id"]) / "predictions-test.csv"
        )
        assert (predictions.label == predictions.predicted).mean() == study["test_score"]
        assert predictions.source.nunique() == len(predictions)
    weights = (tmp_path / "arrays" / studies[1]["id"] / "weights.csv").read_text()
    assert weights == run_lcrc("weights", sweep, "--format", "csv")
    assert (tmp_path / "trials.csv").read_text() == run_lcrc("results", sweep, "--trials", "--format", "csv")
    figure = (tmp_path / "figures" / studies[1]["id"] / "importances.pdf").read_bytes()
    assert figure.startswith(b"%PDF")
    assert b"/Type3" not in figure


@pytest.mark.parametrize("name", ["trials.log", "trials.db"])
def test_optuna_opens_the_exported_storage(sweep, studies, tmp_path, name):
    path = tmp_path / name
    assert "optuna-dashboard" in run_lcrc("export", sweep, "--optuna", path)
    backend = optuna.storages.journal.JournalFileBackend
    storage = (
        f"sqlite:///{path}" if path.suffix == ".db" else optuna.storages.JournalStorage(backend(str(path)))
    )
    study = optuna.load_study(study_name=studies[1]["id"], storage=storage)
    assert (len(study.trials), study.best_value) == (12, studies[1]["validation_score"])
    assert "already exists" in run_lcrc("export", sweep, "--optuna", path, status=2)


@pytest.mark.parametrize("maximize", [True, False])
def test_importances_find_the_parameter_that_determines_the_score(tmp_path, maximize):
    study, constant = make_study(trial_count=80), make_study("constant")
    writer = create_sweep(tmp_path, [study, constant], maximize=maximize, split_count=1)
    rng = np.random.default_rng(0)
    for number in range(study.trial_count):
        params = {name: each.get_value_at(rng.random()) for name, each in study.space.items()}
        loss = np.log10(params["model.theta2"]) ** 2
        add_trial(writer, study, number, params, [-loss if maximize else loss])
        add_trial(writer, constant, number, params, [0.5])
    first, second = json.loads(run_lcrc("results", tmp_path, "--importances", "--format", "json"))[
        "importances"
    ]
    assert (first["study"], first["parameter"]) == (study.id, "model.theta2")
    assert first["importance"] == pytest.approx(1 - second["importance"])
    assert first["importance"] > 0.8


def test_the_exported_sweep_file_reproduces_the_sweep(tmp_path):
    model = {"kind": "sklearn.tree:DecisionTreeClassifier", "max_depth": {"choices": [2, None]}}
    config = {"name": "tree", "data": {"builtin": "digits"}, "model": model, "splits": {"count": 1}}
    expected = sweeps.run(config, tmp_path / "first", overrides={"tracking.mlflow": False}, executor="inline")
    run_lcrc("export", expected.folder, "--out", tmp_path, "--figures", "svg")
    actual = sweeps.run(tmp_path / "sweep.toml", tmp_path / "second", executor="inline")
    assert actual.trials.validation_score.tolist() == expected.trials.validation_score.tolist()
    assert "None" in run_lcrc("results", actual.folder).splitlines()[4].split()


def test_lost_files_give_one_line_or_fewer_figures(sweep, queries, tmp_path):
    directory = shutil.copytree(sweep, tmp_path / "copy")
    shutil.rmtree(directory / "best")
    for command in (["weights", directory], ["predict", directory, queries]):
        (line,) = run_lcrc(*command, status=2).splitlines()
        assert "missing or corrupt" in line
    run_lcrc("report", directory)
    page = (directory / "report.html").read_text(encoding="utf-8")
    assert ("Search history" in page, "Learned weights" in page, "missing or corrupt" in page) == (
        True,
        False,
        True,
    )
