"""After any sequence of runs, edits, interruptions and syncs, MLflow agrees with `lcrc results`."""

import itertools
import json
import random
import signal
from contextlib import suppress

import numpy as np
import pytest
from click.testing import CliRunner
from mlflow.exceptions import MlflowException

import sweeps
from lcrc_dist import InputError
from sweeps.cli import main
from sweeps.execution import runner
from tests.support.sweep_helpers import make_blobs, make_small_sweep
from tests.tracking.mlflow_export import helpers
from tracking.storage.writer import JournalWriter

STATUSES = {"finished": "FINISHED", "unfinished": "KILLED", "failed": "FAILED"}
STEP_COUNT = 8


def read_results(directory, *options):
    result = CliRunner().invoke(main, ["results", str(directory), "--format", "json", *options])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def assert_mlflow_agrees(directory):
    client, X = helpers.create_client(directory.parent), make_blobs()[0]
    runs = helpers.get_runs(client, "small")
    studies, trials = read_results(directory)["studies"], read_results(directory, "--trials")["trials"]
    studies = [study for study in studies if study["trials_completed"]]
    expected_trials = [
        (each["study"], each["repeat"], each["number"], each["validation_score"], each["best"])
        for each in trials
    ]
    actual_trials = [
        (
            tags["study"],
            int(tags.get("repeat", 0)),
            int(name.split()[1][1:]),
            run.data.metrics["validation_score"],
            "best" in tags,
        )
        for name, run in runs.items()
        if (tags := run.data.tags)["level"] == "trial"
    ]
    assert sorted(actual_trials) == sorted(expected_trials)
    assert len(runs) == len(studies) + len(trials)
    best_study = max(studies, key=lambda study: study["validation_score"], default=None)
    for study in studies:
        run = runs[study["id"]]
        tags, metrics = run.data.tags, run.data.metrics
        assert (run.info.status, "best" in tags) == (STATUSES[study["state"]], study is best_study)
        assert int(tags["best_trial"]) == study["best_trial"]
        assert float(tags["best.model.lam"]) == study["params"]["model.lam"]
        for key in ("validation_score", "validation_std", "test_score", "test_std", "trials_completed"):
            assert metrics.get(key) == study[key], key
        model_uri = f"runs:/{run.info.run_id}/model"
        try:
            expected = sweeps.load(directory).model(study["id"])
        except InputError:
            with pytest.raises(MlflowException):
                helpers.load_logged_model(directory.parent, model_uri)
        else:
            actual = helpers.load_logged_model(directory.parent, model_uri, suppress_warnings=True)
            assert np.array_equal(actual.get_raw_model().decision_function(X), expected.decision_function(X))


@pytest.mark.parametrize("seed", range(3))
def test_mlflow_agrees_with_the_results_after_every_step(tmp_path, monkeypatch, seed):
    rng, directory = random.Random(seed), tmp_path / "small"
    settings = {
        "search.trials": 3,
        "data.repeats": 1,
        "model": {"kind": ["crc"], "lam": {"low": 1e-3, "high": 1e2}},
    }
    add_trial = JournalWriter.add_trial

    def run_sweep(interrupt_after=None, mlflow=True):
        trial_counts = itertools.count(1)

        def add_trial_and_interrupt(*arguments):
            add_trial(*arguments)
            if next(trial_counts) == interrupt_after:
                signal.raise_signal(signal.SIGINT)

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(JournalWriter, "add_trial", add_trial_and_interrupt)
            patch.setattr(runner, "_FLUSH_TIMEOUT_SECONDS", None)  # so that a busy machine does not matter
            overrides = settings | {"tracking.mlflow": mlflow}
            sweeps.run(make_small_sweep(), tmp_path, overrides=overrides, executor="inline", quiet=True)

    run_sweep()
    assert_mlflow_agrees(directory)
    for _ in range(STEP_COUNT):
        match rng.choice(["none", "trials", "trials", "range", "range", "models", "repeats"]):
            case "trials":
                settings["search.trials"] += 4
            case "range":
                settings["model"]["lam"] = {
                    "low": 10.0 ** rng.randint(-4, 0),
                    "high": 10.0 ** rng.randint(1, 3),
                }
            case "models":
                settings["model"]["kind"] = rng.choice([["crc", "wcrc"], ["wcrc", "crc"]])
            case "repeats":
                settings["data.repeats"] = 2
        is_synced_later = rng.random() < 0.4
        run_sweep(rng.choice([None, 1, 3]), mlflow=not is_synced_later)
        if is_synced_later:
            helpers.export_sweep(directory)
        assert_mlflow_agrees(directory)
