"""Optuna's sampler and pruner objects keep their meaning, against plain Optuna."""

from types import SimpleNamespace

import numpy as np
import optuna
import pytest
from optuna.samplers import (
    BruteForceSampler,
    GridSampler,
    NSGAIISampler,
    PartialFixedSampler,
    RandomSampler,
    TPESampler,
)
from scipy import stats
from sklearn.linear_model import Ridge

import sweeps
from tests.support.sweep_helpers import (
    ShufflingExecutor,
    copy_with_truncated_journal,
    make_blobs,
    make_function_sweep,
    read_deterministic_results,
    run_inline,
    run_shuffled,
)
from tests.support.toy_functions import evaluate_bowl

pytestmark = pytest.mark.filterwarnings(
    "ignore::optuna.exceptions.ExperimentalWarning", "ignore:`constraints_func`:FutureWarning"
)

UNIT = {"low": 0.0, "high": 1.0}
SPACE = {"x": UNIT, "n": {"low": 1, "high": 5}}


def make_sweep(sampler, space=SPACE, function="evaluate_bowl", **search):
    return make_function_sweep(function, {"sampler": sampler} | search, **space) | {"splits": {"count": 1}}


def list_points(result):
    return [(params["model.x"], params["model.n"]) for params in result.trials.params]


def run_optuna(sampler, trial_count, step=None):
    def objective(trial):
        params = {"x": trial.suggest_float("x", 0, 1, step=step), "n": trial.suggest_int("n", 1, 5)}
        return evaluate_bowl(params, SimpleNamespace(index=0))

    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, trial_count)
    return study


def assert_same_points(result, study):
    expected = [(trial.params["x"], trial.params["n"]) for trial in study.trials]
    np.testing.assert_allclose(list_points(result), expected, rtol=1e-9)


def run_everywhere(sweep, directory):
    """Return the inline result, which must equal that with sampler actors, and that after a kill."""
    result = run_inline(sweep, directory / "inline")
    expected, executor = read_deterministic_results(result.folder), ShufflingExecutor(seed=1)
    hosted = run_shuffled(sweep, directory / "hosted", executor=executor, resources__sampler_actors=1).folder
    assert executor.hosts.proposal_count
    assert read_deterministic_results(hosted) == expected
    size = int(0.7 * (result.folder / "journal.jsonl").stat().st_size)
    killed = copy_with_truncated_journal(result.folder, directory / "killed", size)
    assert read_deterministic_results(run_inline(sweep, killed.parent).folder) == expected
    return result


def require_large_x(trial):
    return [0.6 - trial.params["x"]]  # the unconstrained minimum is at 0.3


def test_a_grid_is_evaluated_in_optunas_order_and_ends_the_study(tmp_path):
    grid = {"x": np.linspace(0, 1, 14), "n": [1, 2, 3, 5]}  # more points than the default of trials
    result = run_everywhere(make_sweep(GridSampler(grid, seed=1)), tmp_path)
    assert_same_points(result, run_optuna(GridSampler(grid, seed=1), None))
    assert result.status == "finished"


def test_a_grid_applies_to_enqueued_and_conditional_parameters_and_can_be_extended(tmp_path):
    space = SPACE | {"degree": {"low": 0, "high": 2, "when": {"n": [4]}}, "y": UNIT | {"when": {"n": [5]}}}
    for x_values in ([0.5], [0.5, 0.25]):
        sampler = GridSampler({"x": x_values, "n": [1, 4], "degree": [0, 2]})
        result = run_inline(make_sweep(sampler, space, trials=20, enqueue=[{"n": 1}]), tmp_path)
        assert sorted(list_points(result)) == sorted((x, n) for x in x_values for n in (1, 4, 4))


def test_brute_force_evaluates_every_point(tmp_path):
    space = SPACE | {"x": UNIT | {"step": 0.1}}
    result = run_everywhere(make_sweep(BruteForceSampler(seed=0), space, in_flight=1), tmp_path)
    assert_same_points(result, run_optuna(BruteForceSampler(seed=0), None, step=0.1))


def test_fixed_parameters_hold_for_duplicates_and_enqueued_trials(tmp_path):
    sampler = PartialFixedSampler({"x": 0.75}, TPESampler(seed=0))
    result = run_everywhere(make_sweep(sampler, trials=20, enqueue=[{"n": 2}]), tmp_path)
    assert sorted(list_points(result)) == [(0.75, n) for n in range(1, 6)]


def test_a_fixed_value_of_a_scipy_distribution_is_not_a_probability():
    sampler = PartialFixedSampler({"alpha": 0.5}, RandomSampler(0))
    distributions = {"alpha": stats.expon(), "fit_intercept": [True, False]}
    search = sweeps.SweepSearchCV(
        Ridge(), distributions, n_trials=5, sampler=sampler, executor="inline", cv=2
    )
    assert list(search.fit(*make_blobs()).cv_results_["param_alpha"]) == [0.5, 0.5]


class EvenSampler(RandomSampler):
    def sample_independent(self, study, trial, name, distribution):
        return (
            0.5 if name == "x" else super().sample_independent(study, trial, name, distribution) // 4 * 2 + 2
        )


class StoppingSampler(RandomSampler):
    def after_trial(self, study, trial, state, values):
        if trial.number == 6:
            study.stop()


def test_a_users_class_gets_no_random_points_and_can_stop_the_study(tmp_path):
    assert sorted(list_points(run_inline(make_sweep(EvenSampler(0)), tmp_path))) == [(0.5, 2), (0.5, 4)]
    result = run_everywhere(make_sweep(StoppingSampler(0), in_flight=1), tmp_path)
    assert_same_points(result, run_optuna(StoppingSampler(0), 50))


@pytest.mark.parametrize(
    ("create_sampler", "cause"),
    [
        (lambda: GridSampler({"x": [0.5]}), "the grid has no values for 'n'"),
        (lambda: GridSampler({"x": [0.5, 2.0], "n": [1]}), "2.0 of model.x is not in the range"),
        (lambda: PartialFixedSampler({"n": 2.5}, RandomSampler()), "2.5 of model.n is not in the range"),
        (lambda: PartialFixedSampler({"m": 2}, RandomSampler()), r"values for \['m'\]"),
        (BruteForceSampler, "cannot enumerate model.x"),
    ],
)
def test_a_sampler_that_does_not_fit_the_ranges_is_an_input_error(tmp_path, create_sampler, cause):
    with pytest.raises(sweeps.InputError, match=cause):
        run_inline(make_sweep(create_sampler()), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["tpe", "nsga2"])
def test_constraints_give_optunas_trials_and_best_trial(tmp_path, name):
    options = {"seed": 0, "constraints_func": require_large_x}
    if name == "tpe":
        sampler = TPESampler(n_startup_trials=5, **options)
    else:  # blending every child avoids duplicates, which only Optuna would evaluate
        crossover = optuna.samplers.nsgaii.BLXAlphaCrossover()
        sampler = NSGAIISampler(population_size=4, crossover=crossover, crossover_prob=1, **options)
    result = run_everywhere(make_sweep(sampler, trials=12, in_flight=1), tmp_path)
    study = run_optuna(sampler, 12)
    assert_same_points(result, study)
    assert result.studies.best_trial[0] == study.best_trial.number == result.optuna_study().best_trial.number
    assert min(trial.value for trial in study.trials) < study.best_value
    assert list(result.trials.state == "infeasible") == [trial.constraints["0"] > 0 for trial in study.trials]


@pytest.mark.parametrize(("name", "options"), [("tpe", {}), ("nsga2", {"population_size": 6})])
def test_constraints_steer_a_named_sampler_across_blocks(tmp_path, name, options):
    options = options | {"constraints_func": require_large_x}
    space = {"x": UNIT, "y": {"low": 1e-4, "high": 1.0}, "mode": {"choices": ["plain", "broken"]}}
    result = run_everywhere(
        make_sweep(name, space, trials=85, in_flight=3, sampler_options=options), tmp_path
    )
    assert (result.trials.state[66:] == "complete").mean() > 0.4  # 0.2 for uniform points
    assert result.studies.params[0]["model.x"] >= 0.6


def test_constraints_read_metrics_and_apply_to_the_pareto_front(tmp_path):
    sampler = NSGAIISampler(seed=0, constraints_func=lambda trial: [trial.user_attrs["right"] - 0.6])
    objectives = {"left": "minimize", "right": "minimize"}
    sweep = make_sweep(
        sampler, {"x": UNIT, "y": UNIT}, "evaluate_trade_off", direction=None, objectives=objectives
    )
    trials = run_inline(sweep, tmp_path, search__trials=20).trials
    is_feasible = np.array([metrics["right"] <= 0.6 for metrics in trials.metrics])
    assert list(trials.state) == list(np.where(is_feasible, "complete", "infeasible"))
    assert trials.pareto[is_feasible].any() and not trials.pareto[~is_feasible].any()


@pytest.mark.parametrize("pruner", ["racing", optuna.pruners.MedianPruner(n_startup_trials=1)])
def test_an_infeasible_trial_prunes_no_other(tmp_path, pruner):
    sampler = TPESampler(seed=0, constraints_func=require_large_x)
    enqueue = [{"x": x} for x in (0.3, 0.9, 0.7)]
    sweep = make_sweep(sampler, {"x": UNIT}, trials=3, in_flight=1, pruner=pruner, enqueue=enqueue)
    result = run_inline(sweep, tmp_path, splits__count=3)
    assert result.studies.best_trial[0] == 2
    assert list(result.trials.state) == ["infeasible", "complete", "complete"]


def test_a_study_without_a_feasible_trial_fails(tmp_path, capsys):
    with pytest.raises(sweeps.SweepError, match="every study failed"):
        run_inline(make_sweep(TPESampler(constraints_func=lambda _: [1]), trials=3), tmp_path)
    assert "3 trials violated the constraints" in capsys.readouterr().err


class ParameterPruner(optuna.pruners.BasePruner):
    def prune(self, study, trial):
        return trial.params["x"] > max(each.params["x"] for each in study.trials[:1])


def test_a_users_pruner_sees_parameters(tmp_path):
    sweep = make_sweep("grid", {"x": {"choices": [0.5, 0.9, 0.3]}}, pruner=ParameterPruner())
    assert list(run_inline(sweep, tmp_path, splits__count=2).trials.state) == [
        "complete",
        "pruned",
        "complete",
    ]


def test_a_wrapped_wilcoxon_pruner_gets_each_splits_score(tmp_path, monkeypatch):
    reports = []
    monkeypatch.setattr(optuna.Trial, "report", lambda _, value, step: reports.append(value))
    pruner = optuna.pruners.PatientPruner(optuna.pruners.WilcoxonPruner(), patience=1)
    result = run_inline(make_sweep("random", trials=1, pruner=pruner), tmp_path, splits__count=4)
    assert reports == result.trials.split_scores[0][:3]
