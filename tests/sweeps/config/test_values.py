"""What a sweep file can say, against the same scikit-learn objects built by hand."""

import math

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score, f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.tree import DecisionTreeClassifier

from sweeps import InputError
from sweeps.config.loading import load_sweep_config
from sweeps.execution.plan import make_plan
from tests.support.sweep_helpers import make_blobs, make_function_sweep, make_small_sweep, run_inline

HEADER = '[data]\npath = "blobs.npz"\ntest_fraction = 0.25\n[splits]\ncount = 2\n[tracking]\nmlflow = false\n'


@pytest.fixture
def write_sweep(tmp_path):
    def write_text(text):
        X, y = make_blobs(classes=2, each=40)
        np.savez(tmp_path / "blobs.npz", X=X, y=y)
        (tmp_path / "sweep.toml").write_text(HEADER + text)
        return tmp_path / "sweep.toml"

    return write_text


def test_named_steps_nested_estimators_and_python_values(write_sweep, tmp_path):
    path = write_sweep("""
        [steps.scale]
        kind = "sklearn.preprocessing:MinMaxScaler"
        feature_range = { python = "(-1, 1)" }
        [steps.select]
        kind = "sklearn.feature_selection:SelectKBest"
        score_func = { import = "sklearn.feature_selection:f_classif" }
        k = { low = 5, high = 9 }
        [steps.project]
        kind = "sklearn.decomposition:PCA"
        n_components = 3
        [model]
        kind = "sklearn.ensemble:BaggingClassifier"
        label = "Bagged trees"
        n_estimators = 3
        [model.estimator]
        kind = "sklearn.tree:DecisionTreeClassifier"
        class_weight = { 0 = 1, 1 = 5 }
        max_depth = { choices = [1, { python = "None" }] }
        [search]
        sampler = "grid"
    """)
    result, task = run_inline(path, tmp_path), make_plan(*load_sweep_config(path, {})).task
    assert list(result.studies.id) == ["Bagged trees"]
    assert len(result.trials) == 10
    X, y = task.data.X, task.data.y
    second_seed = int(np.random.SeedSequence([0, 1]).generate_state(1)[0]) >> 1  # PCA gets the first
    for trial in result.trials.itertuples():
        depth = trial.params["model.estimator.max_depth"]
        tree = DecisionTreeClassifier(class_weight={0: 1, 1: 5}, max_depth=depth, random_state=0)
        expected = make_pipeline(
            MinMaxScaler((-1, 1)),
            SelectKBest(f_classif, k=trial.params["select.k"]),
            PCA(3),
            BaggingClassifier(tree, n_estimators=3, random_state=second_seed),
        )
        scores = [
            expected.fit(X[fit], y[fit]).score(X[rows], y[rows]) for fit, rows in task.protocol[0].splits
        ]
        assert trial.split_scores == scores
    assert result.model(trust=True)[-1].estimator.class_weight == {0: 1, 1: 5}


def test_conditions_on_searched_and_compared_parameters(write_sweep):
    path = write_sweep("""
        [[model]]
        kind = "sklearn.svm:SVC"
        degree = { low = 2, high = 5, when = { kernel = ["poly"] } }
        kernel = { choices = ["rbf", "poly"] }
        C = inf
        [[model]]
        kind = "sklearn.svm:NuSVC"
        kernel = ["rbf", "poly"]
        degree = { low = 2, high = 3, when = { kernel = "poly" } }
    """)
    searched, rbf, poly = make_plan(*load_sweep_config(path, {})).studies
    assert list(searched.space) == ["model.kernel", "model.degree"]
    assert searched.fixed["model.C"] == math.inf
    assert [study.trial_count for study in (searched, rbf, poly)] == [5, 1, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('kind = "sklearn.multiclass:OneVsRestClassifier"', "model.estimator: kind .* requires this key"),
        (
            'kind = "sklearn.svm:SVC"\ndegree = { low = 2, high = 3, when = { kernel = "poly" } }',
            "is not set",
        ),
        ('kind = "sklearn.svm:SVC"\nC = { python = "print(1)" }', "not a Python literal"),
        ('kind = "sklearn.svm:SVC"\nkernel = { import = "absent:name" }', "cannot import"),
        ('kind = "crc"\n[steps.model]\nkind = "lda"', "identifier other than"),
        ('kind = "crc"\n[search]\ndirection = "minimize"', "would select the worst rate"),
        ('kind = "crc"\n[search]\npositive_label = 7', "not one of the classes"),
        (f'kind = "crc"\nlam = {"[" * 5000}{"]" * 5000}', "nested too deeply"),
    ],
    ids=lambda value: value[-25:],
)
def test_an_invalid_value_is_an_input_error(write_sweep, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        run_inline(write_sweep(f"[model]\n{text}"), tmp_path)


@pytest.mark.parametrize("positive", ["ill", "well"])
def test_the_positive_label_decides_binary_metrics(tmp_path, positive):
    X, y = make_blobs(classes=3, each=40, features=3)
    y = np.where(y == 0, "ill", "well")
    search = {"metric": ["f1", "average_precision"], "positive_label": positive}
    data = {"x": X[::2], "y": y[::2], "test_x": X[1::2], "test_y": y[1::2]}
    result = run_inline(
        make_small_sweep(data=data, model={"kind": "sklearn.svm:SVC"}, search=search), tmp_path
    )
    model, scores = result.model(trust=True), result.studies.tests[0]["test"]["metrics"]
    assert scores["f1"] == f1_score(y[1::2], model.predict(X[1::2]), pos_label=positive)
    margins = model.decision_function(X[1::2]) * (1 if positive == "well" else -1)
    assert scores["average_precision"] == pytest.approx(average_precision_score(y[1::2] == positive, margins))


def test_a_function_gets_its_splits_data_and_returns_metrics_and_arrays(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 4))
    y = X @ [1.0, 2.0, 0.0, -1.0] + rng.normal(size=60)
    sweep = make_function_sweep(
        "evaluate_ridge", {"metric": "mse", "trials": 3}, alpha={"low": 0.1, "high": 9.0}
    )
    sweep["data"] = {"x": X[:40], "y": y[:40], "test_x": X[40:], "test_y": y[40:]}
    result = run_inline(sweep, tmp_path)
    assert result.studies.validation_score[0] == result.trials.validation_score.min()
    rows = np.isin(y, result.arrays()["y_train"])
    assert (rows[:40].sum(), rows[40:].sum()) == (32, 0)
    expected = Ridge(result.studies["model.alpha"][0], fit_intercept=False).fit(X[rows], y[rows])
    assert result.studies.test_score[0] == pytest.approx(np.mean((expected.predict(X[40:]) - y[40:]) ** 2))
    np.testing.assert_allclose(result.arrays()["coef"], expected.coef_)
    assert list(result.arrays(trial=1)) == [f"coef.{index}" for index in range(4)]


def test_a_splits_seed_is_the_same_for_every_trial(tmp_path):
    result = run_inline(
        make_function_sweep("evaluate_seed", {"trials": 2}, x={"low": 0, "high": 9}), tmp_path
    )
    (state,) = result.storage.states.values()
    first, second = ([metrics["seed"] for metrics in trial.split_metrics] for trial in state.trials.values())
    assert first == second
    assert len(set(first)) == 4
