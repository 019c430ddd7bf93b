"""Scorers by import path, sample weights and resamplers in a sweep file, against scikit-learn."""

import json

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import accuracy_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sweeps import InputError
from tests.support import pipeline_parts
from tests.support.sweep_helpers import make_small_sweep, run_inline
from tests.tracking.storage.test_migrations import invoke_cli

PARTS = pipeline_parts.__name__
X, Y = make_classification(200, 8, n_informative=4, n_classes=3, weights=[0.7, 0.2], random_state=0)
CV = KFold(3)
RIDGE = {"kind": "sklearn.linear_model:RidgeClassifier"}
SCALER = {"kind": "sklearn.preprocessing:StandardScaler"}


def run_sweep(directory, data=(), **tables):
    tables = {"data": {"x": X, "y": Y, **dict(data)}, "splits": {"kind": CV}, "model": RIDGE} | tables
    return run_inline(make_small_sweep(**tables), directory)


@pytest.mark.parametrize("name", ["score_f2", "score_margin"])
def test_a_scorer_by_import_path(tmp_path, name):
    result = run_sweep(tmp_path, preprocess=SCALER, search={"metric": f"{PARTS}:{name}"})
    pipeline = make_pipeline(StandardScaler(), RidgeClassifier())
    expected = cross_val_score(pipeline, X, Y, cv=CV, scoring=getattr(pipeline_parts, name))
    assert result.studies.validation_score[0] == pytest.approx(expected.mean())


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (f"{PARTS}:compute_error", "make_scorer"),
        ("sklearn.metrics:f1_score", "make_scorer"),
        (f"{PARTS}:missing", "cannot import"),
    ],
)
def test_what_is_not_a_scorer_is_rejected(tmp_path, metric, message):
    with pytest.raises(InputError, match=message):
        run_sweep(tmp_path, search={"metric": metric})


def test_sample_weights_apply_to_the_fit_and_the_scores(tmp_path):
    weights = np.random.default_rng(0).uniform(0.1, 5, len(Y))
    result = run_sweep(tmp_path, {"sample_weight": weights, "test_fraction": 0.25})
    test = result.arrays()["test.test.index"]
    train = np.setdiff1d(np.arange(len(Y)), test)
    expected = RidgeClassifier().fit(X[train], Y[train], sample_weight=weights[train])
    np.testing.assert_allclose(result.model(trust=True)[-1].coef_, expected.coef_)
    expected_rate = accuracy_score(Y[test], expected.predict(X[test]), sample_weight=weights[test])
    assert result.studies.test_score[0] == pytest.approx(expected_rate)
    with pytest.raises(InputError, match="the data changed"):
        run_sweep(tmp_path, {"sample_weight": weights[::-1], "test_fraction": 0.25})


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"model": {"kind": "crc"}}, r"CRC\.fit has no argument"),
        ({"search": {"metric": f"{PARTS}:score_margin"}}, "no argument sample_weight"),
        ({"preprocess": {"kind": "imblearn.over_sampling:SMOTE"}}, "a resampler changes the rows"),
    ],
)
def test_weights_are_never_ignored(tmp_path, tables, message):
    with pytest.raises(InputError, match=message):
        run_sweep(tmp_path, {"sample_weight": 1.0 + Y}, **tables)


def test_a_resampler_changes_only_the_training_samples(tmp_path):
    from imblearn.over_sampling import SMOTE

    smote = {"kind": "imblearn.over_sampling:SMOTE", "k_neighbors": 3}
    model = {"kind": "sklearn.linear_model:LogisticRegression"}
    result = run_sweep(
        tmp_path, preprocess=smote, features=SCALER, model=model, search={"metric": "recall_macro"}
    )
    scores = []
    for train, test in CV.split(X):
        resampled = SMOTE(k_neighbors=3, random_state=0).fit_resample(X[train], Y[train])
        predicted = make_pipeline(StandardScaler(), LogisticRegression()).fit(*resampled).predict(X[test])
        scores.append(np.mean([np.mean(predicted[Y[test] == label] == label) for label in range(3)]))
    assert result.studies.validation_score[0] == pytest.approx(np.mean(scores))
    saved = result.model(trust=True)
    assert list(saved.named_steps) == ["features", "model"] and len(saved.predict(X)) == len(X)


@pytest.mark.parametrize(
    "tables",
    [
        {"features": {"kind": f"{PARTS}:ForgetfulTransformer"}},
        {"model": {"kind": f"{PARTS}:ForgetfulClassifier"}},
    ],
)
def test_an_estimator_that_does_not_store_an_argument_runs(tmp_path, tables):
    assert run_sweep(tmp_path, **tables).status == "finished"


def test_positive_label_leaves_a_scorer_of_the_user_its_labels(tmp_path):
    search = {"metric": ["f1", f"{PARTS}:score_rare"], "positive_label": "rare"}
    studies = run_sweep(tmp_path, {"y": np.where(Y, "rare", "common")}, search=search).storage.states.values()
    [trial] = next(iter(studies)).trials.values()
    assert all(each["f1"] == each[f"{PARTS}:score_rare"] > 0 for each in trial.split_metrics)


def test_a_metric_that_is_undefined_on_one_split_has_no_mean(tmp_path):
    y = np.r_[np.zeros(100, int), np.arange(100) % 2]
    result = run_sweep(tmp_path, {"y": y}, search={"metric": ["rate", "roc_auc", "f1_macro"]})
    [study] = json.loads(invoke_cli("results", result.folder, "--format", "json"))["studies"]
    assert "f1_macro" in study["metrics"] and "roc_auc" not in study["metrics"]
