"""The project in format-2, which release 0.2.0 ran with `tests.golden.project`, opens whole and continues."""

import json
import shutil
import sys
import tarfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow.entities import ViewType

import sweeps
from tests.support.sweep_helpers import run_inline
from tests.tracking.mlflow_export import helpers
from tests.tracking.storage.test_migrations import assert_contains, invoke_cli, read_trial_weights
from tracking.mlflow_export import database
from tracking.storage.reader import SweepStorage

GOLDEN = Path(__file__).parent / "format-2"
NAMES = ["table", "function", "estimator", "search"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.copytree(GOLDEN / "project", tmp_path, dirs_exist_ok=True)
    with tarfile.open(GOLDEN / "project-output.tar.xz") as archive:
        archive.extractall(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


def continue_sweep(project, name, trial_count):
    if name == "search":
        search = import_module("golden_search").fit_search(project, trial_count)
        assert search.score(*np.load(project / "blobs.npz").values()) > 0.5
    else:
        run_inline(project / f"{name}.toml", project / "lcrc-runs", search__trials=trial_count)
    return SweepStorage(project / "lcrc-runs" / name)


def read_customers(project):
    return pd.read_csv(project / "customers.csv").drop(columns="plan")


@pytest.mark.parametrize("name", NAMES)
def test_results_are_those_that_the_release_printed(project, name):
    for level, options in (("studies", []), ("trials", ["--trials"])):
        expected = json.loads((project / f"{name}.{level}.json").read_text())
        actual = json.loads(invoke_cli("results", project / "lcrc-runs" / name, "--format", "json", *options))
        assert_contains(actual[level], expected[level])


def test_saved_models_and_arrays_load(project):
    expected = dict(np.load(project / "predictions.npz"))
    model = sweeps.load(project / "lcrc-runs" / "estimator").model(trust=True)
    labels = model.predict(np.load(project / "blobs.npz")["X"])
    assert np.array_equal(labels.astype(str), expected.pop("estimator"))
    table = sweeps.load(project / "lcrc-runs" / "table")
    assert expected.keys() == set(table.studies.id)
    for study, labels in expected.items():
        assert np.array_equal(table.model(study, trust=True).predict(read_customers(project)), labels)
    function = sweeps.load(project / "lcrc-runs" / "function")
    assert (
        function.arrays()["coefficients"].shape == function.arrays(trial=1)["coefficients.0"].shape == (3, 5)
    )


def test_the_store_opens_and_its_model_predicts(project):
    output_directory = project / "lcrc-runs"
    database.prepare_database(output_directory)
    database.upgrade_database(output_directory, print)
    runs = helpers.get_runs(helpers.create_client(output_directory), "table")
    assert len(runs) == 2 + 6
    expected = np.load(project / "predictions.npz")["lcrc-encode"]
    for model_uri in (f"runs:/{runs['lcrc-encode'].info.run_id}/model", "models:/golden/1"):
        model = helpers.load_logged_model(output_directory, model_uri)
        assert np.array_equal(model.predict(read_customers(project)), expected)


@pytest.mark.parametrize("name", NAMES)
def test_a_sweep_continues_and_keeps_its_trials(project, name):
    stored = SweepStorage(project / "lcrc-runs" / name)
    weights = read_trial_weights(stored.directory)
    extended = continue_sweep(project, name, trial_count=7)
    assert (extended.status, extended.archived_events) == ("finished", [])
    assert extended.states.keys() == stored.states.keys()
    for key, state in extended.states.items():
        assert [trial.state for trial in state.trials.values()] == ["complete"] * 7
        assert {number: state.trials[number] for number in stored.states[key].trials} == stored.states[
            key
        ].trials
    assert read_trial_weights(stored.directory).items() >= weights.items()
    if extended.manifest.config["tracking"]["mlflow"]:
        runs = helpers.get_runs(helpers.create_client(project / "lcrc-runs"), name, ViewType.ALL)
        assert [run.info.lifecycle_stage for run in runs.values()] == ["active"] * 2 * (1 + 7)


@pytest.mark.parametrize("name", NAMES)
def test_an_interrupted_sweep_continues_to_the_scores_that_its_release_got(project, name):
    journal = project / "lcrc-runs" / name / "journal.jsonl"
    expected = SweepStorage(journal.parent).states
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:4]))
    assert sum(len(state.trials) for state in SweepStorage(journal.parent).states.values()) == 2
    actual = continue_sweep(project, name, next(iter(expected.values())).trial_count).states
    for key, state in expected.items():
        for number, trial in state.trials.items():
            assert actual[key].trials[number].params == trial.params
            assert actual[key].trials[number].values == pytest.approx(trial.values)
