"""Containers, targets, metrics and probabilities in the supervised task."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_digits, make_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer

from lcrc_dist import load_model
from lcrc_dist.errors import InputError
from lcrc_dist.tasks.base import InfeasibleStudyError, TaskConfig
from lcrc_dist.tasks.supervised import SupervisedTask
from lcrc_dist.utils.cache import NULL_CACHE, LRUCache
from tests.support.sweep_helpers import make_blobs, make_small_sweep, run_inline
from tests.support.tables import make_mixed_table

CRC = {"model.kind": "crc", "model.lam": 0.01}
RIDGE = {"model.kind": "sklearn.linear_model:Ridge"}
LOGISTIC = {"model.kind": "sklearn.linear_model:LogisticRegression"}
ENCODE = {"preprocess.kind": "encode"}


class Recorder(ClassifierMixin, BaseEstimator):
    """Records the input of each fit, and predicts the first class."""

    inputs: ClassVar[list] = []

    def __init__(self, accepts_sparse=False, max_query_count=1000):
        self.accepts_sparse, self.max_query_count = accepts_sparse, max_query_count

    def fit(self, X, y):
        self.inputs.append(X)
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        if X.shape[0] > self.max_query_count:
            raise MemoryError("too many queries")
        return np.repeat(self.classes_[0], X.shape[0])

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.accepts_sparse
        return tags


@pytest.fixture
def recorder(monkeypatch):
    monkeypatch.setattr(Recorder, "inputs", [])
    return {"model.kind": f"{__name__}:Recorder"}


def make_task(X, y, metrics=(), **settings):
    data = {"x": X, "y": y, "test_fraction": 0.25, **settings}
    return SupervisedTask(TaskConfig(data, {}, list(metrics), 0, Path()))


def refit_and_load(task, params, directory, trust=False):
    result = task.refit(params, 0, NULL_CACHE)
    assert (result.error, result.export_error) == (None, None)
    (directory / "model.npz").write_bytes(result.model)
    return result, load_model(directory / "model.npz", trust)


def test_a_saved_model_takes_raw_rows_without_trust(tmp_path):
    frame, y = make_mixed_table()
    task = make_task(frame, y)
    result, model = refit_and_load(
        task, ENCODE | CRC | {"model.kind": "kcrc", "model.kernel": "gaussian"}, tmp_path
    )
    rows = task.protocol[0].tests["test"]
    reordered = frame.iloc[rows, ::-1]
    assert np.mean(model.predict(reordered) == y[rows]) == result.tests["test"]["rate"] > 0.85
    assert model.score(reordered, y[rows]) == result.tests["test"]["rate"]
    assert set(model.predict(reordered.assign(color="unseen"))) <= set(y)


def test_encoding_is_fitted_inside_the_split():
    task = make_task(*make_mixed_table())
    params = ENCODE | {"model.kind": "lcrc"}
    expected = task.evaluate(params, 0, 0, NULL_CACHE).weights["weight"]
    X = task.data.X.copy()
    is_held_out = ~np.isin(np.arange(len(X)), task.protocol[0].splits[0][0])
    X["color"] = X["color"].astype(object).mask(is_held_out, "new").astype("category")
    X.loc[is_held_out, "length"] = 1e6
    task.data = replace(task.data, X=X)
    np.testing.assert_array_equal(task.evaluate(params, 0, 0, NULL_CACHE).weights["weight"], expected)


def test_a_custom_step_gets_typed_columns_without_held_out_categories(recorder):
    frame, y = make_mixed_table()
    frame.loc[make_task(frame, y).protocol[0].tests["test"][0], "color"] = "rare"
    make_task(frame, y).evaluate(recorder, 0, 0, NULL_CACHE)
    (X,) = Recorder.inputs
    assert [dtype.kind for dtype in X.dtypes] == ["f", "O", "M"]
    assert sorted(X["color"].cat.categories) == ["blue", "red"]


@pytest.mark.parametrize("params", [CRC, LOGISTIC, CRC | {"features.kind": "eigenfaces"}])
def test_a_table_without_encoding_is_rejected_before_the_search(params):
    with pytest.raises(InfeasibleStudyError, match=r'add \[preprocess\] kind = "encode"'):
        make_task(*make_mixed_table()).check(params, NULL_CACHE)


def test_a_model_that_accepts_a_table_needs_no_encoding():
    frame, y = make_mixed_table()
    task, params = (
        make_task(frame.drop(columns="day"), y),
        {"model.kind": "sklearn.ensemble:HistGradientBoostingClassifier"},
    )
    task.check(params | {"model.max_iter": 2}, NULL_CACHE)
    assert (
        task.evaluate(params | {"model.max_iter": 20, "model.min_samples_leaf": 3}, 0, 0, NULL_CACHE).metrics[
            "rate"
        ]
        > 0.85
    )


@pytest.mark.parametrize("accepts_sparse", [False, True])
def test_sparse_float32_input_is_kept_if_the_model_accepts_it(recorder, accepts_sparse):
    X, y = make_blobs()
    task = make_task(sparse.csr_array(X.astype(np.float32)), y)
    task.evaluate(recorder | {"model.accepts_sparse": accepts_sparse}, 0, 0, NULL_CACHE)
    (fitted,) = Recorder.inputs
    assert (sparse.issparse(fitted), fitted.dtype) == (accepts_sparse, np.float32)


@pytest.mark.parametrize(
    "params", [CRC, CRC | {"features.kind": "eigenfaces", "features.dim": 5}, ENCODE | CRC]
)
def test_built_in_steps_give_the_same_result_for_sparse_input(tmp_path, params):
    X, y = make_blobs()
    X[X < 0] = 0
    dense, _ = refit_and_load(make_task(X, y), params, tmp_path)
    result, model = refit_and_load(make_task(sparse.csr_array(X), y), params, tmp_path)
    assert result.tests == dense.tests
    rows, expected = dense.arrays["test.test.index"], dense.arrays["test.test.predicted"].tolist()
    assert model.predict(X[rows]).tolist() == model.predict(sparse.csr_array(X[rows])).tolist() == expected


@pytest.mark.parametrize(
    "params",
    [
        LOGISTIC | {"features.kind": "sklearn.decomposition:PCA", "features.n_components": 0.95},
        {"model.kind": "sklearn.neighbors:KNeighborsClassifier", "model.metric": "chebyshev"},
    ],
)
def test_parameters_that_reject_sparse_input_get_a_dense_copy(tmp_path, params):
    X, y = make_blobs()
    dense, task = make_task(X, y), make_task(sparse.csr_array(X), y)
    expected_rate = dense.evaluate(params, 0, 0, NULL_CACHE).metrics["rate"]
    assert task.evaluate(params, 0, 0, NULL_CACHE).metrics["rate"] == expected_rate
    assert (
        refit_and_load(task, params, tmp_path, trust=True)[0].tests
        == dense.refit(params, 0, NULL_CACHE).tests
    )


@pytest.mark.parametrize("kind", ["crc", "procrc"])
def test_built_in_classifiers_need_no_dense_copy_of_wide_sparse_input(tmp_path, kind):
    y = np.arange(200) % 2
    X = sparse.hstack([sparse.random_array((200, 5_000_000), density=1e-6, rng=0), 5 * np.eye(2)[y]], "csr")
    task, params = make_task(X, y), {"model.kind": kind}
    assert task.check(params, NULL_CACHE) < 10e6  # the dense samples would take 8 GB
    result, model = refit_and_load(task, params, tmp_path)
    assert result.tests["test"]["rate"] == model.score(X, y) == 1


def test_an_oversized_dense_copy_is_rejected_before_allocation(monkeypatch):
    monkeypatch.setattr("lcrc_dist.features.tabular.MAX_NUMBERS", 100_000)
    X = sparse.random_array((2000, 100), density=0.2, rng=0, format="csr")
    with pytest.raises(InfeasibleStudyError, match=r"1,500×100 sparse matrix exceeds"):
        make_task(X, np.arange(2000) % 2).check({"model.kind": "sklearn.naive_bayes:GaussianNB"}, NULL_CACHE)


def test_a_transformer_may_return_sparse_output(tmp_path):
    X, y = make_blobs()
    task, bins = make_task(X, y), {"preprocess.kind": "sklearn.preprocessing:KBinsDiscretizer"}
    train, validation = task.protocol[0].splits[0]
    expected = make_pipeline(KBinsDiscretizer(), LogisticRegression()).fit(X[train], y[train])
    actual = task.evaluate(bins | LOGISTIC, 0, 0, NULL_CACHE).metrics["rate"]
    assert actual == expected.score(X[validation], y[validation])
    task.check(bins | CRC, NULL_CACHE)
    result, model = refit_and_load(task, bins | CRC, tmp_path, trust=True)
    assert (
        model.predict(X[result.arrays["test.test.index"]]).tolist()
        == result.arrays["test.test.predicted"].tolist()
    )


def test_regression_scores_equal_those_of_scikit_learn(tmp_path):
    X, y = make_regression(80, 5, noise=20, random_state=0)
    task = make_task(X, y)
    assert (task.name, task.metric) == ("regression", "r2")
    train, test = task.protocol[0].train, task.protocol[0].tests["test"]
    expected = Ridge().fit(X[train], y[train]).predict(X[test])
    result, model = refit_and_load(task, RIDGE, tmp_path, trust=True)
    np.testing.assert_allclose(model.predict(X[test]), expected)
    assert result.tests["test"]["r2"] == pytest.approx(r2_score(y[test], expected))
    assert not hasattr(model, "predict_proba")


def test_classifiers_take_ambiguous_integers_as_classes(tmp_path):
    X, y = make_blobs(classes=30, each=8, features=40)
    sweep = make_small_sweep(data={"x": X[1:], "y": 100 + 7 * y[1:], "test_fraction": 0.25})
    assert run_inline(sweep, tmp_path, search__trials=1).model().classes_.tolist() == list(range(100, 310, 7))


def test_the_model_must_suit_the_target():
    with pytest.raises(InputError, match="Ridge is a regressor, but the target was read as class labels"):
        make_task(*make_blobs()).check(RIDGE, NULL_CACHE)
    with pytest.raises(InputError, match="CRC is a classifier, but the target is continuous"):
        make_task(*make_regression(80, 5, random_state=0)).check(CRC, NULL_CACHE)


@pytest.mark.parametrize(
    ("labels", "metrics", "message"),
    [
        (["no", "yes"], ["f1"], "'f1' cannot score Recorder on 2 classes such as 'no'.* 'f1_macro'"),
        ([0, 1, 2], ["rate", "roc_auc"], "'roc_auc' cannot score .* Use 'roc_auc_ovr'"),
        (["no", "yes"], ["r2"], "'r2' cannot score"),
    ],
)
def test_metrics_are_tried_without_a_fit(recorder, labels, metrics, message):
    X, _ = make_blobs()
    with pytest.raises(InputError, match=message):
        make_task(X, np.resize(labels, len(X)), metrics).check(recorder, NULL_CACHE)
    assert not Recorder.inputs


def test_a_failing_secondary_metric_does_not_fail_the_trial():
    X, y = make_regression(80, 5, random_state=0)
    # The targets are positive, but some predictions are below -1, where the logarithm is undefined.
    task = make_task(X, np.exp(y / 30), ["r2", "neg_mean_squared_log_error"])
    task.check(RIDGE, NULL_CACHE)
    with pytest.warns(UserWarning, match="metric 'neg_mean_squared_log_error' failed"):
        metrics = task.evaluate(RIDGE, 0, 0, NULL_CACHE).metrics
    assert np.isfinite(metrics["r2"]) and np.isnan(metrics["neg_mean_squared_log_error"])


def test_a_refit_returns_its_model_if_test_scoring_raises(recorder, tmp_path):
    X, y = make_blobs()
    result = make_task(X, y, test_fraction=0.6).refit(recorder | {"model.max_query_count": 30}, 0, NULL_CACHE)
    assert result.error == "MemoryError: too many queries" and "in predict" in result.traceback
    (tmp_path / "model.npz").write_bytes(result.model)
    assert load_model(tmp_path / "model.npz", trust=True).predict(X[:2]).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("metrics", "fit_count"), [(["balanced_accuracy"], 1), (["neg_log_loss", "roc_auc_ovr"], 6)]
)
def test_only_probability_metrics_calibrate_and_only_on_fitted_rows(recorder, metrics, fit_count):
    X, y = make_blobs()
    task = make_task(X, y, metrics)
    scores = task.evaluate(recorder, 0, 0, LRUCache(1e9)).metrics
    assert len(Recorder.inputs) == fit_count
    assert set(np.vstack(Recorder.inputs)[:, 0]) == set(X[task.protocol[0].splits[0][0], 0])
    if fit_count > 1:  # a constant prediction calibrates to uniform probabilities
        assert scores["neg_log_loss"] == pytest.approx(-np.log(6), abs=1e-3)


@pytest.mark.parametrize("metrics", [[], ["neg_log_loss"]])
def test_log_loss_on_digits(tmp_path, metrics):
    X, y = load_digits(return_X_y=True)
    task = make_task(X, y, metrics)
    params = {"features.kind": "eigenfaces", "features.dim": 30, "model.kind": "lcrc", "model.lam": 0.01}
    result, model = refit_and_load(task, params, tmp_path)
    rows = task.protocol[0].tests["test"]
    probabilities = model.predict_proba(X[rows])
    assert (loss := log_loss(y[rows], probabilities)) <= 0.12
    assert probabilities.argmax(axis=1).tolist() == model.predict(X[rows]).tolist()
    assert not metrics or result.tests["test"]["neg_log_loss"] == pytest.approx(-loss)


def test_calibration_refits_supervised_features():
    # LDA separates random labels in its own training data, so a leak would give confident errors.
    X, y = make_blobs(classes=4, each=30, features=300)
    task = make_task(X, np.random.default_rng(0).permutation(y), ["neg_log_loss"])
    score = task.evaluate(CRC | {"features.kind": "lda"}, 0, 0, NULL_CACHE).metrics["neg_log_loss"]
    assert -score < 1.1 * np.log(4)


def test_binary_roc_auc_uses_the_decision_scores(tmp_path):
    X, y = make_blobs(classes=2, each=60, features=4)
    task = make_task(X, labels := np.array(["no", "yes"])[y], ["roc_auc"])
    result, model = refit_and_load(task, CRC, tmp_path)
    rows = task.protocol[0].tests["test"]
    assert result.tests["test"]["roc_auc"] == roc_auc_score(labels[rows], model.decision_function(X[rows]))


def test_duplicates_with_random_labels_score_at_chance(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 200)), rng.integers(4, size=100)
    data = {"x": np.tile(X, (4, 1)), "y": np.tile(y, 4), "test_fraction": 0.4}
    model = {"kind": "sklearn.neighbors:KNeighborsClassifier", "n_neighbors": 1}
    (study,) = run_inline(make_small_sweep(data=data, model=model), tmp_path).studies.itertuples()
    assert max(study.validation_score, study.test_score) < 0.45


def test_a_sweep_with_format_1_splits_of_duplicates_continues(tmp_path, monkeypatch):
    X, y = make_blobs()
    sweep = make_small_sweep(data={"x": np.vstack([X, X[:20]]), "y": np.r_[y, y[:20]], "test_fraction": 0.25})
    with monkeypatch.context() as patch:
        patch.setattr("lcrc_dist.tasks.partition.get_split_keys", lambda _: None)
        expected = (
            run_inline(sweep, tmp_path / "reference", search__trials=4).trials["validation_score"].tolist()
        )
        run_inline(sweep, tmp_path / "old", search__trials=2)
    assert (
        run_inline(sweep, tmp_path / "old", search__trials=4).trials["validation_score"].tolist() == expected
    )
    assert (
        run_inline(sweep, tmp_path / "new", search__trials=4).trials["validation_score"].tolist() != expected
    )


def test_one_training_sample_per_class_runs_only_without_a_search(tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(30) % 6
    data = {"x": rng.normal(size=(6, 20))[y] + 0.1 * rng.normal(size=(30, 20)), "y": y, "train_per_class": 1}
    result = run_inline(make_small_sweep(data=data, model={"kind": "crc", "lam": 0.01}), tmp_path)
    assert result.studies["test_score"].tolist() == [1]
    with pytest.raises(InputError, match="a search needs 2"):
        run_inline(make_small_sweep(data=data, model={"kind": "crc"}), tmp_path / "search")
