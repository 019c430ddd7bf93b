"""Which sweeps the default executor starts in this process."""

import time

import pytest

import sweeps
from lcrc_dist.tasks.supervised import SupervisedTask
from sweeps.execution import executors, runner
from tests.support.samples import make_clusters
from tests.support.sweep_helpers import read_deterministic_results, run_inline


class RayStarted(Exception):
    pass


@pytest.fixture
def sweep():
    X, y, _ = make_clusters([12, 12, 12], 6)
    return {
        "data": {"x": X, "y": y},
        "model": {"kind": "lcrc"},
        "search": {"trials": 3},
        "tracking": {"mlflow": False},
    }


@pytest.fixture
def without_ray(monkeypatch):
    def raise_started(*_, **__):
        raise RayStarted

    monkeypatch.setattr(executors, "RayExecutor", raise_started)
    monkeypatch.setattr(executors, "is_ray_connected", lambda: False)
    monkeypatch.setattr(executors, "has_idle_local_ray", lambda: False)


def test_a_short_sweep_of_built_in_models_does_not_start_ray(sweep, tmp_path, without_ray):
    assert len(sweeps.run(sweep, tmp_path, quiet=True).trials) == 3


@pytest.mark.parametrize(
    "options",
    [
        {"executor": "ray"},
        {"address": "127.0.0.1:1"},
        {"overrides": {"search.trials": 101}},
        {"overrides": {"search.trial_timeout": 5}},
        {"overrides": {"resources.cpus": 1}},
        {"overrides": {"model.kind": "sklearn.svm:SVC"}},
    ],
    ids=str,
)
def test_any_other_sweep_starts_ray_at_once(sweep, tmp_path, without_ray, options):
    with pytest.raises(RayStarted):
        sweeps.run(sweep, tmp_path, quiet=True, **options)


def test_a_long_first_job_moves_to_ray_with_the_same_results(sweep, tmp_path, monkeypatch):
    expected = read_deterministic_results(run_inline(sweep, tmp_path / "inline").folder)
    monkeypatch.setattr(runner, "_MAX_INLINE_JOB_SECONDS", 0.05)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    monkeypatch.setattr(SupervisedTask, "evaluate", lambda *_: time.sleep(600))  # only in this process
    result = sweeps.run(sweep, tmp_path / "auto", quiet=True)
    assert read_deterministic_results(result.folder) == expected
