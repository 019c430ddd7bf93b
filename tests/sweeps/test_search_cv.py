"""SweepSearchCV against scikit-learn's GridSearchCV."""

import subprocess
import sys
import tempfile

import numpy as np
import optuna
import pytest
from scipy import sparse, stats
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_iris
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

import sweeps
from sweeps import InputError, SweepSearchCV

X, Y = load_iris(return_X_y=True)
FRAME = load_iris(as_frame=True).data
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, len(Y))
PIPELINE = Pipeline([("scale", StandardScaler(copy=False)), ("reduce", PCA()), ("svc", SVC())])
GRID = {"reduce__n_components": [1, 3], "svc__C": np.logspace(-1, 1, 3), "svc__class_weight": [None, {0: 9}]}


def score_margin(estimator, X, y):
    return estimator.decision_function(X).max(axis=1).mean() + estimator["scale"].mean_[0]


CASES = {
    "pipeline": (PIPELINE, GRID, {}, (X, Y), {}),
    "train scores": (
        make_pipeline(PCA(2), SVC()),
        {"svc__C": [0.1, 1]},
        {"return_train_score": True},
        (X, Y),
        {},
    ),
    "regressor": (
        Ridge(),
        {"alpha": [0.01, 1, 10]},
        {"cv": TimeSeriesSplit(3)},
        load_diabetes(return_X_y=True),
        {},
    ),
    "groups": (
        PIPELINE,
        GRID,
        {"cv": GroupKFold(3), "scoring": "f1_macro"},
        (X, Y),
        {"groups": np.arange(150) % 7},
    ),
    "weights": (SVC(), {"C": [0.1, 1]}, {}, (sparse.csr_array(X), Y), {"sample_weight": WEIGHTS}),
    "weighted metric": (SVC(), {"C": [0.1, 1]}, {"scoring": "f1_macro"}, (X, Y), {"sample_weight": WEIGHTS}),
    "step weights": (PIPELINE, GRID, {}, (X, Y), {"svc__sample_weight": WEIGHTS}),
    "callable": (PIPELINE, GRID, {"scoring": score_margin}, (X, Y), {}),
    "metrics": (PIPELINE, GRID, {"scoring": ["accuracy", "f1_macro"], "refit": "f1_macro"}, (X, Y), {}),
    "steps": (
        PIPELINE,
        [
            {"reduce": ["passthrough", PCA(1)]},
            {"reduce": [SelectKBest()], "reduce__k": [1, 2], "scale": [None]},
        ],
        {},
        (X, Y),
        {},
    ),
    "frame": (
        make_pipeline(make_column_transformer((StandardScaler(), list(FRAME)[:2])), LogisticRegression()),
        {"logisticregression__alpha": [0.1, 1], "columntransformer__remainder": ["drop", "passthrough"]},
        {"scoring": "neg_log_loss"},
        (FRAME, Y.astype(str)),
        {},
    ),
    "precomputed": (SVC(kernel="precomputed"), {"C": [0.01, 1]}, {}, (X @ X.T, Y), {}),
    "unsupervised": (KMeans(random_state=0), {"n_clusters": [2, 3]}, {}, (X,), {}),
}


@pytest.mark.parametrize("case", CASES)
@threadpool_limits.wrap(1)  # as in a worker: the number of threads changes how sums are rounded
def test_a_grid_equals_grid_search_in_every_split_score(case):
    estimator, grid, options, data, fit_params = CASES[case]
    actual, expected = (
        cls(estimator, grid, **options).fit(*(each.copy() for each in data), **fit_params)
        for cls in (SweepSearchCV, GridSearchCV)
    )
    assert set(actual.cv_results_) == {*expected.cv_results_, "state"}
    for pair in zip(actual.cv_results_["params"], expected.cv_results_["params"], strict=True):
        assert list(map(str, pair[0].values())) == list(map(str, pair[1].values()))
    for key, column in expected.cv_results_.items():
        if key.startswith("split"):
            np.testing.assert_array_equal(actual.cv_results_[key], column)
        elif key.startswith("rank"):  # GridSearchCV lets rounding errors break ties
            means = expected.cv_results_[key.replace("rank", "mean")].round(12)
            np.testing.assert_array_equal(actual.cv_results_[key], stats.rankdata(-means, method="min"))
        elif "_test_" in key or "_train_" in key:
            np.testing.assert_allclose(actual.cv_results_[key], column, atol=1e-12)
    assert actual.best_score_ == pytest.approx(expected.best_score_)
    refitted = GridSearchCV(
        estimator, {name: [value] for name, value in actual.best_params_.items()}, **options
    )
    refitted.fit(*(each.copy() for each in data), **fit_params)
    np.testing.assert_array_equal(actual.predict(data[0].copy()), refitted.predict(data[0].copy()))
    assert actual.score(*(each.copy() for each in data)) == refitted.score(*(each.copy() for each in data))


@parametrize_with_checks(
    [
        SweepSearchCV(LogisticRegression(), {"alpha": [0.1, 1.0]}, cv=2, executor="inline"),
        SweepSearchCV(Ridge(), {"alpha": [0.1, 1.0]}, cv=2, executor="inline"),
    ]
)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_nested_cross_validation_leaves_nothing_on_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    grid = {"C": [0.001, 10]}
    actual, expected = (
        cross_val_score(cls(SVC(), grid), X, Y, cv=3) for cls in (SweepSearchCV, GridSearchCV)
    )
    np.testing.assert_array_equal(actual, expected)
    assert list(tmp_path.iterdir()) == []


class CountingTransformer(TransformerMixin, BaseEstimator):
    fit_count = 0

    def __init__(self, factor=1):
        self.factor = factor

    def fit(self, X, y=None):
        CountingTransformer.fit_count += 1
        return self

    def transform(self, X):
        return X * self.factor


def test_leading_steps_are_fitted_once_per_split_and_setting(monkeypatch):
    monkeypatch.setattr(CountingTransformer, "fit_count", 0)
    pipeline = Pipeline([("first", CountingTransformer()), ("second", CountingTransformer()), ("svc", SVC())])
    space = {"second__factor": [1, 2], "svc__C": stats.loguniform(0.1, 10)}
    SweepSearchCV(pipeline, space, n_trials=12, cv=3, refit=False, executor="inline").fit(X, Y)
    assert CountingTransformer.fit_count == 3 * (1 + 2)


def test_scipy_and_optuna_distributions_are_followed():
    space = {
        "C": stats.expon(scale=10),
        "degree": stats.randint(2, 4),
        "coef0": stats.uniform(1, 2),
        "gamma": optuna.distributions.FloatDistribution(1e-3, 1e-1, log=True),
        "cache_size": stats.poisson(100),
    }
    search = SweepSearchCV(SVC(), space, n_trials=64, sampler="qmc", cv=2, executor="inline").fit(X, Y)
    columns = {name: search.cv_results_[f"param_{name}"].data for name in space}
    for name, expected in {
        "C": space["C"],
        "coef0": space["coef0"],
        "gamma": stats.loguniform(1e-3, 0.1),
    }.items():
        assert stats.kstest(columns[name], expected.cdf).statistic < 0.03
    assert set(columns["degree"]) == {2, 3}
    assert columns["cache_size"].dtype.kind == "i"
    assert search.best_estimator_.get_params() | search.best_params_ == search.best_estimator_.get_params()


@pytest.mark.parametrize("sampler", ["tpe", "rustuna", "cmaes"])
def test_a_stored_trial_has_the_value_that_a_distribution_gave(tmp_path, sampler, monkeypatch):
    monkeypatch.setattr("sweeps.execution.runner.ExporterProcess", lambda _: None)
    space = {"C": stats.expon(scale=100), "degree": stats.poisson(3), "class_weight": [None, {0: 2}]}
    search = SweepSearchCV(
        SVC(), space, n_trials=24, cv=2, sampler=sampler, out=tmp_path, executor="inline"
    ).fit(X, Y)
    assert list(sweeps.load(tmp_path / "search").trials["model.C"]) == list(search.cv_results_["param_C"])


def test_a_sampler_object_sees_the_names_of_the_distributions():
    sampler = optuna.samplers.GridSampler({"C": [0.25, 0.5]}, seed=0)
    search = SweepSearchCV(SVC(), {"C": stats.uniform()}, n_trials=2, sampler=sampler).fit(X, Y)
    assert sorted(search.cv_results_["param_C"]) == [0.25, 0.5]


def test_failed_and_pruned_trials_rank_last():
    search = SweepSearchCV(
        SVC(), {"C": [1, -1, 1e-3]}, pruner="racing", in_flight=1, scoring="neg_mean_squared_error"
    )
    results = search.fit(X[20:], Y[20:]).cv_results_
    assert list(results["state"]) == ["complete", "failed", "pruned"]
    assert list(results["rank_test_score"]) == [1, 2, 2]
    with pytest.raises(ValueError, match="'C' parameter"):
        search.set_params(error_score="raise").fit(X, Y)


def test_with_an_output_directory_it_resumes_grows_and_logs_to_mlflow(tmp_path):
    from mlflow import MlflowClient

    def fit_search(estimator, values, **options):
        return SweepSearchCV(estimator, {"C": values}, out=tmp_path, executor="inline", **options).fit(X, Y)

    first, grown = (fit_search(SVC(), values).cv_results_ for values in ([1, 10], [0.1, 1, 10]))
    assert list(grown["param_C"]) == [0.1, 1, 10]
    np.testing.assert_array_equal(grown["mean_fit_time"][1:], first["mean_fit_time"])
    assert len(sweeps.load(tmp_path / "search").trials) == 3
    client = MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    runs = client.search_runs([client.get_experiment_by_name("search").experiment_id], "tags.level = 'trial'")
    assert sorted(run.data.metrics["validation_score"] for run in runs) == pytest.approx(
        sorted(grown["mean_test_score"])
    )
    with pytest.raises(InputError, match=r"estimator\.gamma was not set and is now 5.*restart=True"):
        fit_search(SVC(gamma=5), [1, 10])


SCRIPT = """
import time, numpy as np, psutil
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from sweeps import SweepSearchCV

class SlowSVC(SVC):
    def fit(self, X, y):
        time.sleep(0.03)
        return super().fit(X, y)

def search(values, executor):
    pipeline = make_pipeline(FunctionTransformer(lambda X: X**2), SlowSVC())
    fitted = SweepSearchCV(pipeline, {"slowsvc__C": values}, executor=executor)
    fitted.fit(*load_iris(return_X_y=True))
    return list(fitted.cv_results_["mean_test_score"])

def list_children():
    return {child.pid for child in psutil.Process().children()}

expected = search([0.01, 1], "auto")
assert not list_children(), "a short search should run inline"
assert search([0.01, 1], "ray") == expected
children = list_children()
assert children
assert search([0.01, 1, *range(2, 20)], "auto")[:2] == expected
assert list_children() == children, "Ray should be reused"
"""


def test_a_script_reuses_ray_between_searches(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
