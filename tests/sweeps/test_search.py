"""What a sweep computes, against the same scikit-learn calls written directly."""

import numpy as np
import pytest
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline

import sweeps
from lcrc_dist import LCRC, Eigenfaces
from sweeps.config.loading import load_sweep_config
from sweeps.execution.plan import make_plan
from tests.support.sweep_helpers import (
    TOY,
    make_small_sweep,
    read_deterministic_results,
    run_inline,
    run_shuffled,
)


def create_task(sweep):
    return make_plan(*load_sweep_config(sweep, {})).task


def test_scores_and_weights_are_those_of_the_public_estimators(tmp_path):
    sweep = make_small_sweep(features={"kind": "eigenfaces", "dim": {"low": 3, "high": 10}})
    result, task = run_inline(sweep, tmp_path), create_task(sweep)
    X, y, protocol = task.data.X, task.data.y, task.protocol[0]

    def fit_pipeline(params, rows):
        model = LCRC(lam=params["model.lam"], theta2=params["model.theta2"], max_iter=5)
        return make_pipeline(Eigenfaces(dim=params["features.dim"]), model).fit(X[rows], y[rows])

    for trial in result.trials.itertuples():
        stored = result.weights(trial=trial.number)
        for split, (train, validation) in enumerate(protocol.splits):
            model = fit_pipeline(trial.params, train)
            assert trial.split_scores[split] == model.score(X[validation], y[validation])
            assert list(stored[stored.split == split]["index"]) == list(train)
            np.testing.assert_allclose(stored[stored.split == split].weight, model[-1].weights_, rtol=1e-9)
        assert trial.validation_score == pytest.approx(np.mean(trial.split_scores))

    (study,) = result.studies.itertuples()
    assert result.trials.validation_score[study.best_trial] == result.trials.validation_score.max()
    test = protocol.tests["test"]
    assert study.test_score == fit_pipeline(study.params, protocol.train).score(X[test], y[test])
    assert study.test_score == result.model().score(X[test], y[test])
    assert result.optuna_study().best_value == study.validation_score


@pytest.mark.parametrize("sampler", ["tpe", "qmc", "random", "grid"])
def test_trials_do_not_depend_on_the_order_in_which_jobs_end(tmp_path, sampler):
    partly_failing = {"kind": TOY, "shrink": {"low": 0.0, "high": 1.3}}
    sweep = make_small_sweep(
        features={"kind": "lda", "dim": {"choices": [3, 5]}},
        model=[{"kind": "lcrc", "max_iter": 3}, {"kind": "kcrc"}, partly_failing],
        search={"trials": 18, "in_flight": 3, "sampler": sampler},
    )
    in_order = run_inline(sweep, tmp_path / "in_order")
    assert read_deterministic_results(
        run_shuffled(sweep, tmp_path / "shuffled").folder
    ) == read_deterministic_results(in_order.folder)
    assert in_order.trials["model.lam"].nunique() > 3


def test_tpe_concentrates_on_the_best_region(tmp_path):
    model = {"kind": TOY, "shrink": {"low": 0.0, "high": 8.0}, "limit": 9.0}
    shrink = run_inline(make_small_sweep(model=model), tmp_path, search__trials=50).trials["model.shrink"]
    assert shrink[30:].median() < 1.5 < shrink[:10].median()


def test_a_failed_trial_is_recorded_and_the_sweep_continues(tmp_path, capsys):
    result = run_inline(make_small_sweep(model={"kind": TOY, "shrink": {"low": 0.0, "high": 2.0}}), tmp_path)
    failed = result.trials[result.trials.state == "failed"]
    assert list(failed.number) == list(result.trials[result.trials["model.shrink"] > 1].number) != []
    assert set(failed.error) == {"ArithmeticError: shrunk too far"}
    assert f"{len(failed)} trials failed: ArithmeticError" in capsys.readouterr().err
    assert result.studies.test_score[0] > 0.5


def test_a_sweep_in_which_all_fail_raises_and_can_be_fixed_under_the_same_name(tmp_path):
    sweep = make_small_sweep(model={"kind": TOY, "shrink": 2.0})
    with pytest.raises(sweeps.SweepError, match="shrunk too far"):
        run_inline(sweep, tmp_path)
    assert run_inline(sweep, tmp_path, model__shrink=0.1).status == "finished"


def test_warnings_of_fits_are_reported(tmp_path, capsys):
    run_inline(make_small_sweep(model={"kind": TOY, "shrink": 2.0, "fault": "warn"}), tmp_path)
    assert "1 trial warned: UserWarning: did not converge" in capsys.readouterr().err


def test_a_trial_past_its_timeout_fails_alone(tmp_path):
    model = {"kind": TOY, "shrink": {"choices": [0.0, 2.0, 0.5]}, "fault": "hang"}
    trials = run_inline(
        make_small_sweep(model=model, search={"sampler": "grid", "trial_timeout": 1}), tmp_path
    ).trials
    assert list(trials.state) == ["complete", "failed", "complete"]
    assert "trial_timeout" in trials.error[1]


def test_infeasible_combinations_are_skipped_and_listed(tmp_path):
    result = run_inline(make_small_sweep(features={"kind": "lda", "dim": [5, 6]}), tmp_path, search__trials=2)
    assert list(result.studies.id) == ["lcrc-lda-5"]
    assert list(result.storage.manifest.skipped) == ["lcrc-lda-6"]


def test_repeats_have_their_own_searches_and_report_a_standard_deviation(tmp_path):
    result = run_inline(make_small_sweep(), tmp_path, data__repeats=3, search__trials=4)
    (study,) = result.studies.itertuples()
    scores = [repeat["test_scores"]["test"] for repeat in study.repeats]
    assert (study.test_score, study.test_std) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    assert result.trials["model.lam"].nunique() == 12


def test_any_scorer_can_be_optimized(tmp_path):
    result = run_inline(make_small_sweep(), tmp_path, search__metric="f1_macro", search__trials=3)
    arrays = result.arrays()
    expected = f1_score(arrays["test.test.label"], arrays["test.test.predicted"], average="macro")
    assert result.studies.test_score[0] == pytest.approx(expected)


def test_third_party_estimators_are_seeded_and_cannot_modify_the_cache(tmp_path):
    forest = {
        "kind": "sklearn.ensemble:RandomForestClassifier",
        "n_estimators": 3,
        "max_depth": {"choices": [30, 40, 50]},
    }
    sweep = make_small_sweep(preprocess={"kind": "tests.support.toy_models:Scribbler"}, model=forest)
    result = run_inline(sweep, tmp_path, search__trials=3)
    assert result.trials.validation_score.nunique() == 1
    with pytest.raises(sweeps.InputError, match="trust"):
        result.model()
    task = create_task(sweep)
    test = task.protocol[0].tests["test"]
    assert (
        result.model(trust=True).score(task.data.X[test], task.data.y[test]) == result.studies.test_score[0]
    )


def test_a_failed_export_keeps_the_scores(tmp_path, capsys):
    result = run_inline(make_small_sweep(model={"kind": "tests.support.toy_models:Unsaveable"}), tmp_path)
    assert result.studies.test_score[0] > 0.5
    assert "could not be saved" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["../x", "/etc", "..", "mlflow.db", "a/b"])
def test_any_name_stays_inside_the_output_directory(tmp_path, name):
    result = run_inline(make_small_sweep(name=name), tmp_path / "out", search__trials=1)
    assert list(tmp_path.glob("*/*")) == [result.folder]
    assert sweeps.load(result.folder).storage.manifest.name == name
