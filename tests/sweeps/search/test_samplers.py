"""The contract that every sampler meets, and what each is good at."""

import itertools
from unittest.mock import patch

import numpy as np
import optuna
import pytest

from lcrc_dist import search_space
from sweeps import InputError
from sweeps.search.rustuna_sampler import RustunaSampler
from tests.support.sweep_helpers import (
    copy_with_truncated_journal,
    make_function_sweep,
    read_deterministic_results,
    run_inline,
    run_shuffled,
)

UNIT = {"low": 0.0, "high": 1.0}
MIXED_SPACE = {
    "x": UNIT,
    "y": {"low": 1e-4, "high": 1.0, "log": True},
    "n": {"low": 1, "high": 5},
    "mode": {"choices": ["plain", "poly", "broken"]},
    "degree": {"low": 0, "high": 2, "when": {"mode": ["poly"]}},
}
SAMPLERS = {
    **{name: name for name in ("tpe", "rustuna", "cmaes", "nsga2", "qmc", "random", "grid")},
    "import path": "optuna.samplers:NSGAIIISampler",
    "object": optuna.samplers.TPESampler(seed=3, n_startup_trials=4),
}
pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


@pytest.fixture(params=SAMPLERS)
def sampler(request):
    return SAMPLERS[request.param]


def test_trials_depend_on_neither_job_order_nor_kills_nor_extension(tmp_path, sampler):
    search = {"sampler": sampler, "trials": 80, "in_flight": 5, "grid_points": 3, "enqueue": [{"x": 0.25}]}
    sweep = make_function_sweep(search=search, **MIXED_SPACE) | {"splits": {"count": 2}}
    expected = read_deterministic_results(run_inline(sweep, tmp_path / "ordered").folder)
    shuffled = run_shuffled(sweep, tmp_path / "shuffled").folder
    assert read_deterministic_results(shuffled) == expected
    for fraction in (0.45, 0.93):
        size = int(fraction * (shuffled / "journal.jsonl").stat().st_size)
        killed = copy_with_truncated_journal(shuffled, tmp_path / str(size), size)
        assert read_deterministic_results(run_inline(sweep, killed.parent).folder) == expected
    run_inline(sweep, tmp_path / "extended", search__trials=37)
    assert read_deterministic_results(run_inline(sweep, tmp_path / "extended").folder) == expected

    trials = run_inline(sweep, tmp_path / "ordered").trials
    assert len(trials) == 80
    assert trials["model.x"][0] == 0.25
    assert (trials["model.degree"].notna() == (trials["model.mode"] == "poly")).all()
    assert trials["model.x"].between(0, 1).all() and trials["model.y"].between(1e-4, 1).all()
    assert set(trials["model.n"]) <= {1, 2, 3, 4, 5}


def test_tpe_continues_a_long_continuous_search_with_rustuna(tmp_path):
    search = {"trials": 170, "enqueue": [{"x": 0.25}]}
    sweep = make_function_sweep(search=search, x=UNIT, y=MIXED_SPACE["y"]) | {"splits": {"count": 1}}
    with patch.object(RustunaSampler, "ask", autospec=True, side_effect=RustunaSampler.ask) as ask:
        result = run_inline(sweep, tmp_path / "ordered")
        assert [call.args[1] for call in ask.call_args_list] == list(range(107, 170))
        ask.reset_mock()
        run_inline(sweep, tmp_path / "options", search__trials=110, search__sampler_options={"group": True})
        run_inline(sweep, tmp_path / "integer", search__trials=110, model__n=MIXED_SPACE["n"])
        assert not ask.called
    assert result.trials["model.x"].tolist().count(0.25) == 1
    expected, shuffled = (
        read_deterministic_results(result.folder),
        run_shuffled(sweep, tmp_path / "shuffled").folder,
    )
    assert read_deterministic_results(shuffled) == expected
    for fraction in (0.62, 0.66, 0.9):
        size = int(fraction * (shuffled / "journal.jsonl").stat().st_size)
        killed = copy_with_truncated_journal(shuffled, tmp_path / str(size), size)
        assert read_deterministic_results(run_inline(sweep, killed.parent).folder) == expected


def test_a_finite_space_is_evaluated_exactly_once_and_ends_the_study(tmp_path, sampler):
    space = {"x": {"choices": [1, 1.0, True]}, "n": {"low": 1, "high": 7, "log": True}}
    search = {"sampler": sampler, "trials": 100, "grid_points": 50, "in_flight": 2}
    result = run_inline(make_function_sweep("evaluate_seed", search, **space), tmp_path)
    settings = [(repr(params["model.x"]), params["model.n"]) for params in result.trials.params]
    assert sorted(settings) == sorted(itertools.product(["1", "1.0", "True"], range(1, 8)))
    is_float = [metrics["is_float"] for metrics in result.trials.metrics]
    assert is_float == [text == "1.0" for text, _ in settings]
    assert result.status == "finished"


@pytest.mark.parametrize("name", ["tpe", "rustuna", "cmaes", "nsga2"])
def test_adaptive_samplers_concentrate_near_the_optimum_across_blocks(tmp_path, name):
    space = {"x": {"low": -5.0, "high": 5.0}, "y": {"low": 1e-8, "high": 1e4, "log": True}}
    sweep = make_function_sweep(search={"sampler": name, "trials": 300}, **space) | {"splits": {"count": 1}}
    scores = run_inline(sweep, tmp_path).trials.validation_score
    assert scores[-60:].median() < 0.2 * scores[:15].median()
    assert scores.min() < 0.05


def test_tpe_avoids_a_choice_that_always_fails(tmp_path):
    space = {"x": UNIT, "mode": {"choices": ["plain", "poly", "broken"]}}
    sweep = make_function_sweep(search={"trials": 100}, **space) | {"splits": {"count": 1}}
    for seed in range(3):
        trials = run_inline(sweep, tmp_path / str(seed), seed=seed).trials
        assert 1 <= (trials["model.mode"] == "broken").sum() <= 20


def test_nsga2_approaches_the_pareto_front(tmp_path):
    sweep = make_function_sweep("evaluate_trade_off", x={"low": -3.0, "high": 3.0}, y=UNIT)
    sweep["search"] = {
        "sampler": "nsga2",
        "trials": 260,
        "objectives": {"left": "minimize", "right": "minimize"},
    }
    result = run_inline(sweep, tmp_path, splits__count=1)
    latest = result.trials[-40:]
    assert latest["model.x"].between(-0.1, 1.1).mean() > 0.5  # 0.2 for uniform points
    assert latest["model.y"].median() < 0.3  # 0.5 for uniform points
    left = [metrics["left"] for metrics in result.trials.metrics]
    assert result.studies.best_trial[0] == np.argmin(left)
    assert len(result.optuna_study().directions) == 2


def test_further_objectives_break_ties_so_that_the_best_trial_is_on_the_front(tmp_path):
    sweep = make_function_sweep("evaluate_seed", x={"choices": [1, 2, 3, 4.0]})
    sweep["search"] = {"sampler": "grid", "objectives": {"value": "minimize", "is_float": "maximize"}}
    assert run_inline(sweep, tmp_path).studies.best_trial[0] == 3


@pytest.mark.parametrize(
    ("search", "cause"),
    [
        ({"sampler": "collections:Counter"}, "not an Optuna BaseSampler"),
        ({"sampler": "tpe", "sampler_options": {"gama": 1}}, "gama"),
        ({"sampler": "qmc", "sampler_options": {"a": 1}}, "takes no sampler_options"),
        ({"pruner": "optuna.pruners:PercentilePruner"}, "percentile"),
        ({"enqueue": [{"x": 7}]}, "entry 1"),
        ({"enqueue": [{"z": 0.5}]}, "fits no study"),
        ({"direction": None}, "search.direction"),
        ({"direction": None, "objectives": {"a": "minimize", "b": "maximize"}, "pruner": "racing"}, "single"),
    ],
)
def test_an_invalid_search_table_is_an_input_error(tmp_path, search, cause):
    with pytest.raises(InputError, match=cause):
        run_inline(make_function_sweep(search=search, x=UNIT), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["random", "rustuna"])
def test_enqueued_entries_cost_linear_time_also_on_resume(tmp_path, name):
    count = 200
    search = {"sampler": name, "enqueue": [{"x": index / count} for index in range(count)]}
    sweep = make_function_sweep(search=search, x=UNIT) | {"splits": {"count": 1}}
    with patch.object(search_space, "to_value_key", wraps=search_space.to_value_key) as to_value_key:
        run_inline(sweep, tmp_path, search__trials=count - 10)
        trials = run_inline(sweep, tmp_path, search__trials=count + 10).trials
    assert list(trials["model.x"][:count]) == [entry["x"] for entry in search["enqueue"]]
    assert to_value_key.call_count < 10 * count


@pytest.mark.parametrize("name", ["random", "grid"])
def test_a_range_of_a_million_steps_is_not_enumerated(tmp_path, name):
    sweep = make_function_sweep(
        search={"sampler": name, "trials": 3}, x={"low": 1e-6, "high": 1.0, "step": 1e-6}
    )
    calls = itertools.count()
    with patch.object(search_space, "round_significant", lambda value: (next(calls), value)[1]):
        assert len(run_inline(sweep, tmp_path).trials) == 3
    assert next(calls) < 100
