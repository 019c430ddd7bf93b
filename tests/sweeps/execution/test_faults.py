import pytest

from tests.support import faults


def test_a_sweep_resumes_to_the_uninterrupted_result_after_kills_and_corruption(tmp_path):
    faults.run_rounds(tmp_path, ["kill-driver-startup", "kill-worker-refit", "corrupt-file-search"], seed=1)


def test_racing_survives_the_death_of_a_sampler_actor(tmp_path):
    settings = ["search.pruner=racing", "resources.sampler_actors=1"]
    faults.run_rounds(tmp_path, [faults.SAMPLER_FAULT], seed=1, settings=settings)


def test_a_round_fails_if_the_kill_misses(tmp_path, monkeypatch):
    monkeypatch.setattr(faults, "MAX_ATTEMPTS", 1)
    monkeypatch.setattr(faults, "wait_for_phase", lambda run, *_: run.finish())
    settings = ["search.trials=2", "tracking.mlflow=false"]
    with pytest.raises(faults.FaultMissedError, match="reached the phase end"):
        faults.run_rounds(tmp_path, ["kill-worker-search"], seed=1, settings=settings)
