"""Different steps, choices and seeds stay different."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder
from sklearn.svm import SVC

from sweeps import SweepSearchCV
from tests.support import pipeline_parts
from tests.support.sweep_helpers import make_small_sweep, run_inline

PARTS = pipeline_parts.__name__
X, Y = (each[:600] for each in load_digits(return_X_y=True))
RIDGE = {"kind": "sklearn.linear_model:RidgeClassifier"}


def make_digits_sweep(**tables):
    return make_small_sweep(**{"data": {"x": X, "y": Y, "test_fraction": 0.25}, "model": RIDGE} | tables)


def test_steps_with_the_same_repr_have_their_own_scores_and_models(tmp_path):
    dims = [1, 2, 8, 30]
    actual, expected = (
        run_inline(make_digits_sweep(features=table), tmp_path / name)
        for name, table in {
            "factory": {"kind": f"{PARTS}:make_long_transformer", "dim": dims},
            "plain": {"kind": "sklearn.decomposition:PCA", "n_components": dims},
        }.items()
    )
    assert list(actual.studies.validation_score) == list(expected.studies.validation_score)
    assert [actual.model(study, trust=True)[-1].n_features_in_ for study in actual.studies.id] == dims


def test_a_selector_over_a_searched_xgboost_is_fitted_for_each_setting(tmp_path):
    def run_penalties(name, penalties):
        estimator = {"kind": "xgboost:XGBClassifier", "n_estimators": 2, "reg_alpha": {"choices": penalties}}
        table = {"kind": "sklearn.feature_selection:SelectFromModel", "estimator": estimator}
        result = run_inline(make_digits_sweep(features=table), tmp_path / name, search__sampler="grid")
        return list(result.trials.validation_score)

    separate = [*run_penalties("weak", [0]), *run_penalties("strong", [15])]
    assert run_penalties("both", [0, 15]) == separate
    assert separate[0] != separate[1]


def sum_groups(X, groups):
    return np.column_stack([X[:, group].sum(axis=1) for group in groups])


class GroupSum(FunctionTransformer):
    def __init__(self, groups=None):
        super().__init__(sum_groups, kw_args={"groups": groups})
        self.groups = groups

    def transform(self, X):
        return sum_groups(X, self.groups)


IRIS = load_iris(return_X_y=True)
DISTINCT_CHOICES = {
    "nesting": (GroupSum(), {"step__groups": [[[0, 1], [2]], [[0], [1, 2]]]}),
    "default": (FunctionTransformer(), {"step__func": [lambda X, n=n: X[:, :n] for n in (1, 3)]}),
    "frozen": (
        None,
        {"step": [FrozenEstimator(PCA(1).fit(IRIS[0] * scale)) for scale in (1, [1, 99, 1, 1])]},
    ),
    "repeated": (PCA(), {"step__n_components": [1, 3, 1]}),
}


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("case", DISTINCT_CHOICES)
def test_each_position_in_a_list_is_a_candidate(case, is_stored, tmp_path, without_mlflow):
    step, grid = DISTINCT_CHOICES[case]
    pipeline = Pipeline([("step", step), ("model", RidgeClassifier())])
    expected = GridSearchCV(pipeline, grid).fit(*IRIS).cv_results_["mean_test_score"]
    search = SweepSearchCV(pipeline, grid, executor="inline", out=tmp_path if is_stored else None)
    np.testing.assert_array_equal(search.fit(*IRIS).cv_results_["mean_test_score"], expected)
    assert expected[0] != expected[1]


def test_the_trees_of_an_ensemble_get_different_seeds(tmp_path):
    cv, voting = KFold(3, shuffle=True, random_state=0), pipeline_parts.make_voting()
    search = SweepSearchCV(voting, {"voting": ["hard"]}, cv=cv, executor="inline").fit(X, Y)
    assert len({tree.random_state for tree in search.best_estimator_.estimators_}) == 15
    single_score = cross_val_score(voting.estimators[0][1], X, Y, cv=cv).mean()
    assert search.best_score_ > single_score + 0.1
    assert all(tree.random_state is None for _, tree in voting.estimators)


def test_the_estimators_inside_a_factory_are_seeded(tmp_path):
    sweep = make_digits_sweep(model={"kind": f"{PARTS}:make_random_pipeline"}, seed=7)
    first, second = (run_inline(sweep, tmp_path / name) for name in "ab")
    assert first.model(trust=True)[-1][-1].random_state == 7
    assert first.studies.validation_score[0] == second.studies.validation_score[0]


def test_training_scores_use_transform_and_not_fit_transform():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"code": rng.integers(60, size=200)}), rng.normal(size=200)
    pipeline = make_pipeline(TargetEncoder(cv=KFold(3)), Ridge())
    actual, expected = (
        cls(pipeline, {"ridge__alpha": [0.1, 1]}, return_train_score=True).fit(*data).cv_results_
        for cls in (SweepSearchCV, GridSearchCV)
    )
    np.testing.assert_array_equal(actual["split0_train_score"], expected["split0_train_score"])


class Constant(RegressorMixin, BaseEstimator):
    def __init__(self, value=0, other=0):
        self.value, self.other = value, other

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.full(len(X), self.value)


@pytest.mark.parametrize("sampler", ["tpe", "random", "qmc"])
@pytest.mark.parametrize(
    ("distribution", "support"),
    [
        (stats.rv_discrete(values=([0.25, 0.5, 9], [0.5, 0.5, 0]))(loc=1), {1.25, 1.5}),
        (stats.bernoulli(0.5, loc=0.5), {0.5, 1.5}),
    ],
)
def test_a_discrete_distribution_yields_exactly_its_support(distribution, support, sampler):
    space = {"value": distribution, "other": stats.uniform()}
    search = SweepSearchCV(Constant(), space, n_trials=25, cv=2, sampler=sampler, executor="inline")
    assert set(search.fit(*IRIS).cv_results_["param_value"]) == support


def test_a_discrete_distribution_yields_nothing_between_its_values():
    space = {"value": stats.rv_discrete(values=(100 * np.arange(250), np.full(250, 1 / 250)))}
    search = SweepSearchCV(Constant(), space, n_trials=25, cv=2, sampler="qmc", executor="inline")
    assert set(search.fit(*IRIS).cv_results_["param_value"] % 100) == {0}


def test_a_candidate_decides_whether_the_samples_are_a_kernel():
    kernel, grid = IRIS[0] @ IRIS[0].T, {"kernel": ["rbf", "precomputed"]}
    actual, expected = (
        cls(SVC(), grid).fit(kernel, IRIS[1]).cv_results_ for cls in (SweepSearchCV, GridSearchCV)
    )
    np.testing.assert_array_equal(actual["mean_test_score"], expected["mean_test_score"])


def test_a_subclass_that_overrides_predict_is_not_bypassed(tmp_path):
    result = run_inline(make_small_sweep(model={"kind": f"{PARTS}:ConstantCRC"}), tmp_path)
    assert result.studies.validation_score[0] == pytest.approx(1 / 6)


def test_a_scorer_that_refits_its_estimator_leaves_other_trials_alone():
    def score_after_refit(pipeline, X, y):
        score = pipeline.score(X, y)
        pipeline.fit(X[::-1] ** 2, y)
        return score

    pipeline, grid = make_pipeline(PCA(2), LogisticRegression()), {"logisticregression__tol": [1e-4, 1e-3]}
    actual, expected = (
        cls(pipeline, grid, scoring=score_after_refit).fit(*IRIS).cv_results_["mean_test_score"]
        for cls in (SweepSearchCV, GridSearchCV)
    )
    np.testing.assert_array_equal(actual, expected)
