import numpy as np
import pytest

from lcrc_dist.errors import InputError
from tests.support.sweep_helpers import (
    copy_with_truncated_journal,
    make_function_sweep,
    read_deterministic_results,
    run_inline,
    run_shuffled,
)
from tests.support.toy_functions import evaluate_bowl

UNIT = {"low": 0.0, "high": 1.0}


def get_state(result):
    (state,) = result.storage.states.values()
    return state


def test_racing_follows_its_definition(tmp_path):
    window, split_count = 7, 6
    search = {"sampler": "random", "trials": 60, "pruner": "racing", "in_flight": window}
    sweep = make_function_sweep(search=search, x={"low": 0.1, "high": 0.5})
    state = get_state(run_shuffled(sweep, tmp_path, splits__count=split_count))
    splits = [type("Split", (), {"index": index}) for index in range(split_count)]
    losses = np.array(
        [
            [evaluate_bowl({"x": state.trials[n].params["model.x"]}, each) for each in splits]
            for n in range(60)
        ]
    )
    complete = [0]
    for number in range(1, 60):
        visible = [each for each in complete if each <= number - window or each < number / 2]
        incumbent = min(visible, key=lambda each: losses[each].mean())
        order = (number + np.arange(split_count)) % split_count
        differences = (losses[number] - losses[incumbent])[order]
        count = next((count for count in (1, 2, 4) if differences[:count].sum() > 0), split_count)
        trial = state.trials[number]
        assert trial.split_indices == sorted(order[:count])
        assert trial.values[0] == pytest.approx(losses[incumbent].mean() + differences[:count].mean())
        assert trial.state == ("complete" if count == split_count else "pruned")
        complete += [number] * (count == split_count)
    assert {len(trial.split_indices) for trial in state.trials.values()} == {1, 2, 4, 6}
    assert state.best_trial.number == min(complete, key=lambda each: losses[each].mean())


@pytest.mark.parametrize(
    "pruner", ["racing", "optuna.pruners:MedianPruner", "optuna.pruners:SuccessiveHalvingPruner"]
)
def test_pruning_and_early_stopping_depend_on_neither_job_order_nor_kills(tmp_path, pruner):
    search = {"trials": 200, "in_flight": 4, "pruner": pruner, "early_stopping_trials": 25}
    sweep = make_function_sweep(search=search, x=UNIT, mode={"choices": ["plain", "broken"]})
    result = run_inline(sweep, tmp_path / "ordered")
    expected, state = read_deterministic_results(result.folder), get_state(result)
    assert len(state.trials) == state.best_trial.number + 4 + 25 < 200
    assert {trial.state for trial in state.trials.values()} == {"complete", "pruned", "failed"}
    assert result.status == "finished"
    shuffled = run_shuffled(sweep, tmp_path / "shuffled").folder
    assert read_deterministic_results(shuffled) == expected
    for fraction in (0.4, 0.7, 0.9):
        size = int(fraction * (shuffled / "journal.jsonl").stat().st_size)
        killed = copy_with_truncated_journal(shuffled, tmp_path / str(size), size)
        assert read_deterministic_results(run_inline(sweep, killed.parent).folder) == expected
    assert (
        read_deterministic_results(run_inline(sweep, shuffled.parent, search__trials=300).folder) == expected
    )


@pytest.mark.parametrize("pruner", ["none", "racing"])
def test_ties_are_broken_by_their_center(tmp_path, pruner):
    search = {"sampler": "grid", "direction": "maximize", "pruner": pruner, "in_flight": 1}
    sweep = make_function_sweep("evaluate_plateau", search, n={"low": 0, "high": 20})
    for _ in range(2):  # a second run must not complete another trial
        state = get_state(run_inline(sweep, tmp_path))
        assert state.best_trial.params == {"model.n": 6}
        assert state.best_trial.split_indices == [0, 1, 2, 3]
        assert state.refit.number == state.best_trial.number
        assert len(state.replaced_trials) == (pruner == "racing")


@pytest.mark.parametrize("later_pruner", ["racing", "none"])
@pytest.mark.parametrize("choices", [[0.9, 0.8, 0.7, 0.6], [0.8, 0.7, 0.6]])
def test_trials_that_lost_to_a_discarded_trial_can_become_the_best(tmp_path, choices, later_pruner):
    search = {"sampler": "grid", "pruner": "racing", "in_flight": 1}
    sweep = make_function_sweep(search=search, x={"choices": [0.9, 0.3, 0.8, 0.7, 0.6]})
    assert list(run_inline(sweep, tmp_path).trials["state"]) == ["complete"] * 2 + ["pruned"] * 3
    for _ in range(2):  # a second run must not complete another trial
        result = run_inline(sweep, tmp_path, model__x={"choices": choices}, search__pruner=later_pruner)
        state = get_state(result)
        assert result.status == "finished"
        assert state.best_trial.params == {"model.x": 0.6}
        assert [trial.params for trial in state.replaced_trials.values()] == [{"model.x": 0.6}]


@pytest.mark.parametrize(
    "key", ["search.early_stopping_trials", "search.trials", "resources.sampler_actors", "search.timeout"]
)
def test_a_boolean_is_not_a_number(tmp_path, key):
    with pytest.raises(InputError, match=f"{key.partition('.')[2]} should be a number, not true"):
        run_inline(make_function_sweep(x=UNIT), tmp_path, **{key: True})


def test_the_trial_with_the_best_estimate_is_completed_if_all_are_pruned(tmp_path):
    search = {"sampler": "grid", "pruner": "optuna.pruners:ThresholdPruner", "pruner_options": {"upper": -1}}
    state = get_state(
        run_inline(make_function_sweep(search=search, x={"choices": [0.9, 0.3, 0.6]}), tmp_path)
    )
    assert state.best_trial.params == {"model.x": 0.3}
    assert len(state.replaced_trials) == 1
