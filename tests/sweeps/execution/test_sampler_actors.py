"""Samplers in actors must propose what they would in the driver, whenever actors start, reply or die."""

import logging

import optuna
import pytest

from lcrc_dist.errors import SweepError
from sweeps.execution import search_load
from tests.support.sweep_helpers import (
    ShufflingExecutor,
    copy_with_truncated_journal,
    make_function_sweep,
    read_deterministic_results,
    run_inline,
    run_shuffled,
)

SPACE = {"x": {"low": 0.0, "high": 1.0}, "y": {"low": 1e-4, "high": 1.0, "log": True}, "degree": [0, 1, 2]}
SEARCHES = {
    "tpe": {"sampler": "tpe"},
    "racing": {"sampler": "rustuna", "pruner": "racing", "early_stopping_trials": 40},
    "nsga2": {"sampler": "nsga2", "enqueue": [{"x": 0.25}]},
    "object": {"sampler": optuna.samplers.RandomSampler(seed=3)},
}


class FailingSampler(optuna.samplers.RandomSampler):
    def sample_independent(self, study, trial, *arguments):
        if trial.number == 5:
            raise ArithmeticError("no sixth trial")
        return super().sample_independent(study, trial, *arguments)


def make_sweep(**search):
    sweep = make_function_sweep(search={"trials": 75, "in_flight": 4} | search, **SPACE)
    return sweep | {"splits": {"count": 2}, "resources": {"sampler_actors": 2}}


@pytest.mark.parametrize("name", SEARCHES)
def test_trials_equal_those_of_the_driver_despite_dying_actors_and_a_kill(tmp_path, name):
    sweep = make_sweep(**SEARCHES[name])
    expected = read_deterministic_results(run_inline(sweep, tmp_path / "inline").folder)
    executor = ShufflingExecutor(seed=1, host_failure_rate=0.03)
    directory = run_shuffled(sweep, tmp_path / "hosted", executor=executor).folder
    assert read_deterministic_results(directory) == expected
    assert executor.hosts.dead_ids
    assert executor.hosts.proposal_count > sum(len(trials) for trials, _ in expected.values()) / 2

    size = (directory / "journal.jsonl").stat().st_size // 2
    killed = copy_with_truncated_journal(directory, tmp_path / "killed", size)
    assert read_deterministic_results(run_shuffled(sweep, killed.parent, seed=2).folder) == expected


def test_a_finite_space_ends_its_study(tmp_path):
    sweep = make_sweep() | {"model": make_function_sweep(x=0.3, n={"low": 1, "high": 20})["model"]}
    assert sorted(run_shuffled(sweep, tmp_path).trials["model.n"]) == list(range(1, 21))


def test_the_exception_of_a_sampler_reaches_the_caller(tmp_path):
    with pytest.raises(
        SweepError, match=r"search.sampler failed at trial 5 .*no sixth trial.*test_sampler_actors"
    ):
        run_shuffled(make_sweep(sampler=FailingSampler(seed=0)), tmp_path)


def test_the_driver_samples_if_actors_keep_failing(tmp_path, capsys):
    sweep = make_sweep(sampler="rustuna")
    result = run_shuffled(sweep, tmp_path / "hosted", executor=ShufflingExecutor(0, host_failure_rate=1))
    assert capsys.readouterr().err.count("continues in the driver: the host died") == 1
    expected = read_deterministic_results(run_inline(sweep, tmp_path / "inline").folder)
    assert read_deterministic_results(result.folder) == expected


@pytest.fixture
def saturated_samplers(monkeypatch):
    """Any time in a sampler counts as too much."""
    for name in ("_INTERVAL_SECONDS", "_SCALING_LOAD", "_SATURATED_LOAD"):
        monkeypatch.setattr(search_load, name, 1e-9)
    monkeypatch.setattr(search_load, "_TARGET_LOAD", 1e-6)


@pytest.mark.usefixtures("saturated_samplers")
@pytest.mark.parametrize(("worker_count", "actor_count"), [(7, 0), (8, 2), (100, 3)])
def test_actors_start_by_default_as_far_as_workers_and_studies_allow(tmp_path, worker_count, actor_count):
    sweep = make_sweep(sampler="rustuna") | {"resources": {}}
    executor = ShufflingExecutor(0)
    executor.worker_count = worker_count
    result = run_shuffled(sweep, tmp_path / "hosted", executor=executor)
    assert len(executor.hosts.states) == actor_count
    assert bool(executor.hosts.proposal_count) == bool(actor_count)
    expected = read_deterministic_results(run_inline(sweep, tmp_path / "inline").folder)
    assert read_deterministic_results(result.folder) == expected


@pytest.mark.usefixtures("saturated_samplers")
@pytest.mark.parametrize(
    ("search", "advice"),
    [
        ({"sampler": "tpe"}, 'search.sampler = "rustuna" or "qmc".'),
        ({"sampler": "qmc", "pruner": "optuna.pruners:MedianPruner"}, 'search.pruner = "racing".'),
    ],
)
def test_a_run_names_the_setting_that_limits_its_workers_once(tmp_path, monkeypatch, search, advice):
    messages = []
    monkeypatch.setattr(
        logging.getLogger("lcrc"), "info", lambda text, *values: messages.append(text % values)
    )
    run_shuffled(make_function_sweep(search={"trials": 20} | search, x=SPACE["x"]), tmp_path)
    (message,) = [each for each in messages if "workers wait" in each]
    assert message.endswith(advice)
