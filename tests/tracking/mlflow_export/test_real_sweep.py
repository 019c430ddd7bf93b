"""Real sweeps, as MLflow's client sees them."""

import numpy as np

import sweeps
from sweeps.config.loading import load_sweep_config
from tests.tracking.mlflow_export.helpers import DIGITS, create_client, get_runs, read_artifacts

STUDY = "lcrc-eigenfaces-20"


def test_runs_metrics_and_weights_are_read_back(digits_sweep, tmp_path):
    result, client = sweeps.load(digits_sweep), create_client(digits_sweep.parent)
    runs = get_runs(client, "digits")
    assert len(runs) == 2 + 16
    for trial in result.trials.itertuples():
        run = runs[f"{trial.study} #{trial.number}"]
        assert run.data.tags["mlflow.parentRunId"] == runs[trial.study].info.run_id
        assert run.data.metrics["validation_score"] == trial.validation_score
        assert [run.data.metrics[f"split_score.{split}"] for split in range(4)] == trial.split_scores
        assert min(run.data.metrics["fit_seconds"], run.data.metrics["predict_seconds"]) > 0
    assert [float(runs[f"{STUDY} #{number}"].data.params["model.lam"]) for number in range(8)] == list(
        result.trials.query("study == @STUDY")["model.lam"]
    )
    trial_info, expected = runs[f"{STUDY} #3"].info, result.weights(STUDY, trial=3)
    with np.load(client.download_artifacts(trial_info.run_id, "weights.npz", tmp_path)) as logged:
        assert np.array_equal(logged["weight"], expected.weight)
        assert np.array_equal(logged["index"], expected["index"])
    preview = read_artifacts(trial_info.artifact_uri)["weights-extremes.csv"].decode().split()[1:]
    sorted_weights = sorted(expected.weight)
    assert [float(row.split(",")[-1]) for row in preview] == sorted_weights[:10] + sorted_weights[-10:]

    study = runs[STUDY]
    assert "export_error" not in study.data.tags
    names = read_artifacts(study.info.artifact_uri).keys()
    assert names >= {"arrays.npz", "provenance.json", "sweep.toml", "weights.csv"}
    [best] = [
        run for run in runs.values() if {"best": "true", "level": "study"}.items() <= run.data.tags.items()
    ]
    assert "figures.svg" in read_artifacts(best.info.artifact_uri)
    resolved = client.download_artifacts(study.info.run_id, "sweep.toml", tmp_path)
    assert load_sweep_config(resolved, {})[0] == load_sweep_config(DIGITS, {})[0]
