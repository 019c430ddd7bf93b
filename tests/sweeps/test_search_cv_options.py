"""SweepSearchCV's failures, metadata, callbacks and saved models, and scikit-learn's own tests."""

import io
import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import sklearn
from click.testing import CliRunner
from sklearn.base import clone
from sklearn.callback import ScoringMonitor
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_iris
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import sweeps
from sweeps import InputError, SweepSearchCV
from sweeps.cli import main
from tests.support.pipeline_parts import ForgetfulClassifier
from tests.support.sweep_helpers import close_idle_ray
from tests.support.tables import make_mixed_table
from tests.tracking.mlflow_export import helpers
from tests.tracking.storage.test_migrations import invoke_cli

X, Y = load_iris(return_X_y=True)
ROOT = Path(__file__).parents[2]


def assert_same_scores(actual, expected):
    for key in (key for key in expected.cv_results_ if key.startswith("split")):
        np.testing.assert_array_equal(actual.cv_results_[key], expected.cv_results_[key])


@pytest.mark.parametrize("error_score", [0, -1.5, np.nan])
def test_a_failed_fit_gets_the_error_score_and_warns(error_score):
    searches = [
        cls(
            SVC(), {"C": [-1, 1]}, scoring=["accuracy", "f1_macro"], refit="accuracy", error_score=error_score
        )
        for cls in (SweepSearchCV, GridSearchCV)
    ]
    for search in searches:
        with pytest.warns(UserWarning) if np.isnan(error_score) else nullcontext():  # noqa: SIM117
            with pytest.warns(
                FitFailedWarning, match="(?s)5 fits failed out of a total of 10.*'C' parameter"
            ):
                search.fit(X, Y)
    assert_same_scores(*searches)


def test_the_exception_of_an_estimator_keeps_its_type():
    pipeline = make_pipeline(FunctionTransformer(lambda X: Path("missing.txt").read_text()), SVC())
    with pytest.raises(FileNotFoundError):
        SweepSearchCV(pipeline, {"svc__C": [1]}).fit(X, Y)


def test_an_estimator_that_does_not_store_an_argument_is_rejected():
    with pytest.raises(InputError, match=r"must store each argument.*label"):
        SweepSearchCV(ForgetfulClassifier(), {"label": [0, 1]}).fit(X, Y)


def test_metadata_is_routed_as_in_grid_search():
    rng = np.random.default_rng(0)
    metadata = {"groups": np.arange(150) % 5, "fit_weight": rng.random(150), "score_weight": rng.random(150)}
    with sklearn.config_context(enable_metadata_routing=True):
        steps = (each.set_fit_request(sample_weight="fit_weight") for each in (StandardScaler(), SVC()))
        scoring = {"weighted": get_scorer("accuracy").set_score_request(sample_weight="score_weight")}
        scoring["plain"] = get_scorer("accuracy")
        pipeline, options = make_pipeline(*steps), {"cv": GroupKFold(3), "scoring": scoring, "refit": "plain"}
        actual, expected = (
            cls(pipeline, {"svc__C": [0.1, 1]}, **options).fit(X, Y, **metadata)
            for cls in (SweepSearchCV, GridSearchCV)
        )
    assert_same_scores(actual, expected)
    np.testing.assert_array_equal(actual.best_estimator_[0].mean_, expected.best_estimator_[0].mean_)


@pytest.mark.parametrize("executor", ["inline", "ray"])
def test_callbacks_see_every_fit(executor):
    def list_scores(search):
        monitor = ScoringMonitor(scoring_train="accuracy")
        search.estimator.set_callbacks(monitor)
        search.set_callbacks(ScoringMonitor(scoring_train="accuracy")).fit(X, Y)
        logs = monitor.get_logs(select="all")
        return sorted((row["task_id_path"], row["accuracy"]) for log in logs for row in log.train_scores)

    grid = {"max_iter": [2, 3]}
    try:
        actual = list_scores(SweepSearchCV(LogisticRegression(), grid, cv=2, refit=False, executor=executor))
    finally:
        close_idle_ray()
    assert actual == list_scores(GridSearchCV(LogisticRegression(), grid, cv=2, refit=False))
    assert len(actual) >= 10


def test_the_configuration_of_scikit_learn_reaches_the_workers():
    select = FunctionTransformer(lambda X: np.asarray(X)[:, [3] if hasattr(X, "columns") else [1]])
    pipeline, grid = make_pipeline(StandardScaler(), select, SVC()), {"svc__C": [1]}
    with sklearn.config_context(transform_output="pandas"):
        try:
            actual = SweepSearchCV(pipeline, grid, executor="ray").fit(X, Y)
        finally:
            close_idle_ray()
        assert_same_scores(actual, GridSearchCV(pipeline, grid).fit(X, Y))
    assert actual.best_score_ > GridSearchCV(pipeline, grid).fit(X, Y).best_score_ + 0.2


def test_a_search_with_a_genetic_sampler_can_be_cloned():
    search = SweepSearchCV(SVC(), {"C": [1, 2, 3]}, n_trials=2, sampler=optuna.samplers.NSGAIISampler(seed=0))
    assert clone(search).fit(X, Y).best_params_ == search.fit(X, Y).best_params_


def test_the_best_estimator_is_saved_and_logged(tmp_path):
    frame, labels = make_mixed_table()
    frame = frame.drop(columns="day").dropna()
    labels = labels[frame.index]
    encoder = make_column_transformer((OneHotEncoder(), ["color"]), remainder="passthrough")
    search = SweepSearchCV(
        make_pipeline(encoder, LogisticRegression()), {"logisticregression__tol": [0.1, 1e-4]}
    )
    for _ in range(2):
        expected = search.set_params(out=tmp_path).fit(frame, labels).predict(frame).tolist()
    assert sweeps.load(tmp_path / "search").model(trust=True).predict(frame).tolist() == expected
    frame.to_csv(tmp_path / "new.csv", index=False)
    lines = invoke_cli(
        "predict", tmp_path / "search", tmp_path / "new.csv", "--trust", "--format", "csv"
    ).splitlines()
    assert [line.rpartition(",")[2] for line in lines[1:]] == expected
    client = helpers.create_client(tmp_path)
    [logged] = client.search_logged_models([client.get_experiment_by_name("search").experiment_id])
    model = helpers.load_logged_model(tmp_path, logged.model_uri, model_config={"trust": True})
    assert model.predict(frame).tolist() == expected


def test_a_saved_model_reads_a_file_with_the_dtypes_of_its_training_frame(tmp_path, without_mlflow):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "count": rng.integers(5, size=80),
            "level": pd.Categorical(rng.integers(3, size=80)),
            "code": rng.choice(["01", "1", "ab", "AB"], 80),
            "flag": rng.random(80) < 0.5,
            "text": [f"note{index} {rng.choice(['red', 'blue'])}" for index in range(80)],
        }
    )
    target = (
        frame["count"]
        + 9.0 * frame.flag
        + frame.code.factorize()[0]
        + frame.text.str.len() * frame.level.cat.codes
    )
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include=["int64", "bool"])),
        (OneHotEncoder(), ["level", "code"]),
        (CountVectorizer(), "text"),
    )
    search = SweepSearchCV(make_pipeline(encoder, Ridge()), {"ridge__alpha": [1]}, out=tmp_path).fit(
        frame, target
    )
    frame.to_csv(tmp_path / "new.csv", index=False)
    output = invoke_cli("predict", tmp_path / "search", tmp_path / "new.csv", "--trust", "--format", "csv")
    np.testing.assert_allclose(pd.read_csv(io.StringIO(output)).prediction, search.predict(frame))
    assert "note7 " not in str(sweeps.load(tmp_path / "search").model(trust=True).layout_)


def test_a_model_of_documents_is_saved(tmp_path, without_mlflow):
    documents, labels = ["red apple", "green apple", "blue sky", "grey sky"] * 3, [0, 0, 1, 1] * 3
    pipeline = make_pipeline(CountVectorizer(), RidgeClassifier())
    SweepSearchCV(pipeline, {"ridgeclassifier__alpha": [1]}, cv=2, out=tmp_path).fit(documents, labels)
    assert sweeps.load(tmp_path / "search").model(trust=True).predict(["sky", "apple"]).tolist() == [1, 0]
    (tmp_path / "new.csv").write_text("text\nsky")
    result = CliRunner().invoke(
        main, ["predict", str(tmp_path / "search"), str(tmp_path / "new.csv"), "--trust"]
    )
    assert (result.exit_code, "takes Python objects" in result.output) == (2, True)


def test_a_model_with_a_lambda_is_reported_and_not_saved(tmp_path, without_mlflow, capsys):
    pipeline = make_pipeline(FunctionTransformer(lambda X: X**2), SVC())
    assert SweepSearchCV(pipeline, {"svc__C": [1]}, out=tmp_path).fit(X, Y).score(X, Y) > 0.9
    assert re.search("could not be saved.*<lambda> must be defined at the top level", capsys.readouterr().err)


# The docs list each of these differences.
DIFFERENCES = {
    "cv_results_ has the key state": [
        "test_grid_search_cv_results",
        "test_random_search_cv_results",
        "test_custom_run_search",
    ],
    "best_score_ exists with a callable refit": ["test_refit_callable", "test_refit_callable_multi_metric"],
    "refit=True selects by the first metric": ["test_no_refit"],
    "a search without a score raises": [
        "test_unsupported_sample_weight_scorer",
        "test_search_cv_results_none_param",
    ],
    "invalid splitters": ["test_empty_cv_iterator_error", "test_random_search_bad_cv"],
    "verbose prints progress": ["test_search_cv_verbose_3"],
    "other random points": ["test_search_with_2d_array"],
}


def test_the_tests_of_scikit_learn_pass():
    options = [
        "-p",
        "tests.support.search_cv_plugin",
        "-p",
        "no:cacheprovider",
        "--tb=no",
        "-qrf",
        "-c",
        os.devnull,
    ]
    output = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--pyargs", "sklearn.model_selection.tests.test_search"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    ).stdout
    expected = {name for names in DIFFERENCES.values() for name in names}
    assert set(re.findall(r"^FAILED \S*::(\w+)", output, re.MULTILINE)) == expected, output
    assert int(re.search(r"(\d+) passed", output)[1]) >= 130
